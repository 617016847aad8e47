"""Cuts on random models and on small transformers: CAMSHAFT_SEEDS=500 runs more."""

import os
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from camshaft import passes
from camshaft.compress.groups import channel_groups, mixes_channels
from camshaft.compress.heads import head_groups
from camshaft.compress.order import find_cuts, survey_of
from camshaft.compress.refit import refit, with_weights
from camshaft.compress.resolution import periods, shrunk
from camshaft.compress.student import Cut, cut_down, simulated
from camshaft.execute import reference
from camshaft.formats import onnx
from camshaft.ir import FLOAT, Window, build, ops, remap
from camshaft.ir.attention import decompose_attention
from camshaft.ir.verifier import verify
from camshaft.passes.weights import per_input, reweighted
from camshaft.quantize import sensitivity, statistics
from camshaft.quantize.refit import untracked
from camshaft.targets import load_target
from tests import transformers, zoo
from tests.graphs import FIRST_LOCATED, random_model
from tests.models import kernel

SEEDS = range(*map(int, os.environ.get("CAMSHAFT_SEEDS", "24").split(":")))
TRANSFORMERS = {x.__name__: x for x in (transformers.vit, transformers.detr, transformers.swin)}
TRANSFORMERS["segformer"] = transformers.segformer
MODELS = [*SEEDS, *(FIRST_LOCATED + seed for seed in SEEDS[: len(SEEDS) // 4]), *TRANSFORMERS]


def mixed(x):
    """A layer on the source's channels, so that those of the model inside are free."""
    if x.element != FLOAT or x.rank < 2 or not x.size:
        return x
    axis = 1 if x.rank == 4 else -1
    last = build.move_axis(x, axis, -1)
    return build.move_axis(build.dense(last, kernel(x.shape[axis], x.shape[axis])), -1, axis)


@cache
def model(name):
    """A graph as pruning gets it, and some samples."""
    if name in TRANSFORMERS:
        return decompose_attention(TRANSFORMERS[name]()), transformers.FEEDS[:3]
    source, feeds = random_model(name)
    read = onnx.read(source)
    graph = remap(read, lambda x, old: mixed(x) if old in read.inputs else x)
    graph = replace(graph, outputs={name: mixed(x) for name, x in graph.outputs.items()})
    return decompose_attention(passes.simplify(graph)), [feeds(sample) for sample in range(3)]


def random_cuts(graph, random):
    groups = (*channel_groups(graph), *head_groups(graph))
    removed = (random.permutation(x.size)[: random.integers(1, x.size)] for x in groups)
    return [Cut(x.kind, x, 0, kept=x.masks(gone)) for x, gone in zip(groups, removed, strict=True)]


def deadened(graph, cuts):
    """No layer gives the channels that would be cut any weight."""

    def change(node, old):
        for cut in cuts if mixes_channels(old) else ():
            if (mask := cut.kept.get((old.inputs[0], 3))) is not None:
                weights, bias = (x.value for x in node.inputs[1:])
                node = reweighted(node, weights * per_input(node, mask), bias)
        return node

    return remap(graph, change)


@pytest.mark.parametrize("name", MODELS)
def test_removing_dead_channels_and_heads_changes_nothing(name):
    graph, (feeds, *_) = model(name)
    graph = deadened(graph, random_cuts(graph, np.random.default_rng(0)))
    left = cut_down(graph, random_cuts(graph, np.random.default_rng(0))).graph
    wanted, found = reference.run(graph, feeds), reference.run(verify(left, "pruning"), feeds)
    for output, values in wanted.items():
        np.testing.assert_allclose(found[output], values, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", MODELS[1::2])
def test_any_cuts_leave_a_valid_graph_that_can_be_refitted(name):
    (graph, samples), random = model(name), np.random.default_rng(1)
    with np.errstate(all="ignore"):
        found = sensitivity.measure(graph, statistics.calibrate(graph, samples), samples[:1])
        survey = survey_of(graph, found, samples)
        cuts = [*find_cuts(survey, load_target("cpu"), untracked), *random_cuts(graph, random)]
        chosen = {cuts[index].site: cuts[index] for index in random.permutation(len(cuts))[::2]}
        groups = {frozenset(cut.kept) or site: cut for site, cut in chosen.items()}
        for cut in groups.values():
            verify(simulated(graph, cut), "measuring a cut")
        student = cut_down(graph, groups.values())
        fitted = refit(student, survey.rows, samples)
        left = verify(passes.simplify(with_weights(student.graph, fitted)), "pruning")
        outputs = reference.run(onnx.read(onnx.write(left)), samples[0])
    assert all(np.isfinite(value).all() for value in fitted.values())
    assert {name: x.shape for name, x in outputs.items()} == {
        name: x.shape for name, x in graph.outputs.items()
    }


@pytest.mark.parametrize("name", MODELS)
def test_fewer_rows_leave_a_valid_graph_with_the_same_ports(name):
    graph, _ = model(name)
    for period in periods(graph):
        left = verify(shrunk(graph, period, 16), "shrinking")
        assert left.macs <= graph.macs and left.inputs == graph.inputs
        assert [x.shape for x in left.outputs.values()] == [x.shape for x in graph.outputs.values()]


def test_many_random_models_have_channels_to_remove():
    assert np.mean([bool(channel_groups(model(seed)[0])) for seed in SEEDS]) > 1 / 3


@pytest.mark.parametrize(
    ("name", "blocks"), [("vit", 2), ("detr", 2), ("swin", 1), ("segformer", 2)]
)
def test_each_block_of_a_transformer_has_heads_and_units_to_remove(name, blocks):
    graph, _ = model(name)
    assert [x.size for x in head_groups(graph)] == [transformers.HEADS] * blocks
    assert [x.size for x in channel_groups(graph)].count(4 * transformers.WIDTH) == blocks


def test_channels_are_coupled_through_sums_splits_and_grouped_layers():
    x = zoo.conv(build.placeholder("x", (1, 6, 6, 4)), 16)
    kept, changed = build.take(x, 3, range(4)), build.take(x, 3, range(4, 16))
    inner = zoo.conv(zoo.conv(changed, 15, (1, 1)), 18, (1, 1), groups=3)
    depthwise = build.conv(zoo.conv(inner, 12, (1, 1)), kernel(12, 1, 1, 1), window=Window())
    joined = build.concat([kept, build.binary("add", changed, depthwise)], 3)
    graph = zoo.graph_of({"y": zoo.conv(joined, 3)})
    assert sorted(group.size for group in channel_groups(graph)) == [4, 5, 6, 12]


def test_channels_that_reach_an_output_or_a_softmax_stay():
    x = zoo.conv(build.placeholder("x", (1, 6, 6, 4)), 8)
    shares = build.apply(ops.Softmax(), zoo.conv(x, 8))
    assert not channel_groups(zoo.graph_of({"x": build.unary("tanh", x), "y": zoo.conv(shares)}))
