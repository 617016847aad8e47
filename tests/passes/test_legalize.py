from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from camshaft.execute import reference
from camshaft.ir import Window, build, ops, quantized, walk
from camshaft.passes.legalize import LOWERINGS, agree, legalize
from camshaft.quantize import masks
from tests.quantized_nodes import KINDS, Maker, as_float, graph_of, random_feeds

X = build.placeholder("x", (1, 6, 6, 8))


def without(*labels):
    return lambda node: "no" if node.op.label in labels else None


def labels(graph):
    return [node.op.label for node in graph.operations]


def assert_same(before, after, feeds=None):
    feeds = feeds or random_feeds(before)
    found = reference.run(after, feeds)
    for name, expected in reference.run(before, feeds).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=2e-4)


def examples():
    for seed in range(10):
        for kind, make in KINDS.items():
            node = make(Maker(seed, 16 if seed % 4 == 3 else 8))
            yield from [node] if kind == "convert" else [node, as_float(node)]
    y, positive = build.placeholder("y", X.shape), build.unary("abs", X)
    yield from (build.binary("div", X, y), build.binary("pow", positive, y))
    yield from (build.unary("reciprocal", positive), build.apply(ops.LayerNorm(1e-5), X))
    yield build.apply(ops.Select(), build.placeholder("truth", (1, 6, 1, 8)), X, y)
    yield build.apply(ops.InstanceNorm(1e-5), X)
    yield build.apply(ops.AveragePool(Window((6, 6))), X)
    yield build.reduce("mean", build.placeholder("x", (3, 301)), [1])
    yield build.transpose(build.placeholder("x", (70001, 2)), (1, 0))
    yield build.apply(ops.Upsample((4, 6)), X)
    yield build.conv(build.placeholder("x", (3, 2, 2, 4)), np.ones((2, 1, 1, 4)))
    yield build.apply(ops.MatMul(), build.constant(np.arange(18).reshape(1, 1, 3, 6)), X)
    rng = np.random.default_rng(0)
    for depth in (4, 40):
        yield build.conv(build.placeholder("x", (1, 4, 4, 80)), rng.random((80, 3, 3, depth)))
    for coordinates in ("half_pixel", "asymmetric"):
        yield build.apply(ops.Bilinear((18, 24), coordinates), X)


def test_every_lowering_applies_somewhere_and_is_right_wherever_it_does():
    applied = set()
    for node in examples():
        for rule in LOWERINGS:
            if (lowered := rule(node, Counter())) is not None:
                applied.add(rule)
                assert agree(node, lowered, graph_of(node).rounding), (rule, node, node.inputs)
    assert applied == set(LOWERINGS)


def test_parts_are_lowered_in_turn_and_keep_the_source_name():
    graph = graph_of(replace(build.unary("mish", X), sources=("act",)))
    lowered = legalize(graph, without("Mish", "Softplus", "Tanh"))
    assert not {"Mish", "Softplus", "Tanh"} & set(labels(lowered))
    assert {node.name for node in lowered.operations} == {"act"}
    assert_same(graph, lowered)


def test_a_node_stays_where_no_lowering_is_accepted():
    graph = graph_of(build.unary("silu", X))
    assert legalize(graph, without("Silu", "Sigmoid")) is graph
    assert legalize(graph, without()) is graph


def test_a_quantized_node_keeps_its_arithmetic():
    graph = graph_of(build.unary("silu", build.placeholder("x", (9,), quantized("i1", 0.1))))
    assert legalize(graph, without("Silu")) is graph


def test_a_back_ends_lowering_comes_first_unless_it_is_wrong():
    def by_tanh(factor):
        def rule(node, _):
            half = build.binary("mul", node.inputs[0], factor)
            return build.binary("mul", half, build.binary("add", build.unary("tanh", half), 1))

        return rule

    graph = graph_of(build.unary("silu", X))
    assert "Tanh" in labels(legalize(graph, without("Silu"), [by_tanh(0.5)]))
    assert labels(legalize(graph, without("Silu"), [by_tanh(0.501)])) == ["Sigmoid", "Mul"]


def test_the_macs_move_even_if_some_copying_stays_behind():
    m = Maker(1, 8)
    node = m.weighted(ops.ConvTranspose(Window((2, 2), (2, 2))), m.image(3), (4, 2, 2, 3))
    lowered = legalize(graph_of(node), without("ConvTranspose", "Concat"))
    assert labels(lowered) == ["Conv", "Conv", "Concat", "Reshape"]


@pytest.mark.parametrize("fill", [-np.inf, -1e9])
def test_an_attention_mask_becomes_a_sum(fill):
    mask = build.placeholder("mask", (1, 1, 1, 8))
    masked = build.apply(ops.Select(), mask, build.constant(np.full((1, 1, 1, 1), fill)), X)
    graph = graph_of(build.apply(ops.Softmax(), masked))
    lowered = legalize(masks.tame(graph), without("Select"))
    assert labels(lowered) == ["Mul", "Add", "Softmax"]
    truth = (np.arange(8) % 3 == 0).astype("f4").reshape(mask.shape)
    assert_same(graph, lowered, random_feeds(graph) | {"mask": truth})


@pytest.mark.parametrize("fill", [-np.inf, -1e4, 1e9])
def test_a_select_of_a_sentinel_that_no_softmax_reads_stays(fill):
    truth = build.unary("clip", build.unary("sign", X), 0, 1)
    graph = graph_of(build.apply(ops.Select(), truth, build.constant(np.full([1] * 4, fill)), X))
    assert legalize(masks.tame(graph), without("Select")) is graph


def test_a_select_that_guards_a_logarithm_stays():
    truth = build.unary("clip", build.unary("sign", X), 0, 1)
    graph = graph_of(build.apply(ops.Select(), truth, build.unary("log", X), X))
    assert legalize(graph, without("Select")) is graph


def test_a_chain_of_high_rank_leaves_none_behind():
    def check_support(node):
        return "rank" if max(x.rank for x in (node, *node.inputs)) > 4 else None

    x = build.transpose(build.reshape(X, (2, 3, 2, 3, 2, 4)), (4, 2, 0, 5, 3, 1))
    x = build.pad(build.take(build.unary("tanh", x), 3, [1, 2]), [(0, 0)] * 5 + [(1, 0)])
    graph = graph_of(build.reshape(build.concat([x, x], 1), (-1,)))
    lowered = legalize(graph, check_support)
    assert max(node.rank for node in walk(lowered.outputs.values())) == 4
    assert_same(graph, lowered)
