"""A model that is cut, in turn or by camera, computes what it did."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.execute import reference
from camshaft.ir import FLOAT, Graph, build, ops
from camshaft.partition import cuts
from camshaft.partition.cameras import Cameras
from tests.formats.onnx.making import noise
from tests.partition.test_partition import INT8, WEIGHTS, X, cases

IMAGE = (4, 5, 2)


def feeds_of(graph):
    return {x.name: noise(*x.shape, seed=n) for n, x in enumerate(graph.inputs)}


def in_turn(pieces, tensors):
    for piece in pieces:
        tensors = tensors | reference.run(piece, {x.name: tensors[x.name] for x in piece.inputs})
    return tensors


@settings(max_examples=30)
@given(cases(), st.randoms(use_true_random=False))
def test_pieces_cut_between_any_blocks_compute_the_graph(case, random):
    graph, blocks = case[0], cuts.blocks(case[0])
    starts = [0, *(n for n in range(1, len(blocks)) if random.random() < 0.7), len(blocks)]
    runs = [[x for block in blocks[a:b] for x in block.nodes] for a, b in pairwise(starts)]
    found = in_turn(cuts.pieces(graph, runs), feeds_of(graph))
    for name, wanted in reference.run(graph, feeds_of(graph)).items():
        np.testing.assert_array_equal(found[name], wanted)


def test_a_cut_is_where_least_is_handed_on_and_shuns_a_transpose():
    small = build.reduce("mean", build.unary("sin", build.conv(X, WEIGHTS)), (1,))
    turned = build.transpose(build.conv(build.unary("cos", small), WEIGHTS), (0, 2, 1, 3))
    again = build.transpose(build.conv(turned, WEIGHTS), (0, 2, 1, 3))
    blocks = cuts.blocks(Graph((X,), {"y": build.conv(again, WEIGHTS)}))
    assert [len(x.nodes) for x in blocks] == [4, 4, 1]
    assert [x.handed_on_bytes for x in blocks] == [small.nbytes, cuts.CONVERTED * small.nbytes, 0]


def test_no_part_is_left_to_pass_the_floats_of_an_output_through():
    stem = build.conv(X, WEIGHTS)
    heads = [build.conv(build.unary(name, stem), WEIGHTS) for name in ("sin", "cos")]
    blocks = cuts.blocks(Graph((X,), {"y": build.concat(heads, 3)}))
    assert {*heads} <= {*blocks[-1].nodes} and len(blocks) == 2


def test_a_later_piece_takes_the_models_input_itself():
    entered = build.convert(build.convert(X, INT8), FLOAT)
    y = build.binary("add", build.conv(build.conv(entered, WEIGHTS), WEIGHTS), entered)
    graph = Graph((X,), {"y": y})
    first, second = cuts.pieces(graph, [x.nodes for x in cuts.blocks(graph)])
    assert len(first.outputs) == 1 and [x.name for x in second.inputs] == ["x", *first.outputs]


def backbone(images):
    return build.conv(build.unary("tanh", build.conv(images, WEIGHTS)), WEIGHTS)


def fused(features):
    return build.conv(build.reduce("max", features, (0,)), WEIGHTS)


def rig():
    """Its cameras are behind a batch axis, each has an embedding, and rows become tokens."""
    x = build.placeholder("x", (1, 3, *IMAGE))
    features = build.binary("add", backbone(build.reshape(x, (3, *IMAGE))), noise(3, 1, 1, 2))
    rows = build.conv(build.reshape(features, (12, 1, 5, 2)), WEIGHTS)
    return Graph((x,), {"y": fused(rows), "seen": features}), 3


def stacked():
    inputs = tuple(build.placeholder(name, (1, *IMAGE)) for name in "abc")
    return Graph(inputs[::-1], {"y": fused(backbone(build.concat(inputs, 0)))}), 2


def towers():
    """Its further input, and the first camera itself, are read after the join."""
    inputs = tuple(build.placeholder(name, (1, *IMAGE)) for name in "abc")
    gain = build.placeholder("gain", (1, 1, 1, 1))
    spread = [build.pad(backbone(x), [(0, 2), (0, 0), (0, 0), (0, 0)]) for x in inputs]
    y = build.binary("mul", fused(build.concat(spread, 0)), gain)
    return Graph((*inputs, gain), {"y": build.binary("add", y, inputs[0])}), 2


@pytest.mark.parametrize("model", [rig, stacked, towers])
def test_branches_share_the_cameras_layers_and_need_nothing_of_each_other(model):
    graph, layers = model()
    feeds, cameras = feeds_of(graph), Cameras(graph)
    branched = cameras.branched([2, 1])
    left, right, join = pieces = cuts.pieces(branched.graph, branched.runs)
    assert cameras.count == 3 and left.macs == 2 * right.macs
    assert left.macs + right.macs + join.macs == graph.macs
    assert [sum(isinstance(x.op, ops.Conv) for x in y.nodes) for y in pieces[1:]] == [layers, 1]
    assert [y.size for y in right.outputs.values()] in ([40], [40, 40])  # one camera's own
    assert left.outputs.keys().isdisjoint(x.name for x in right.inputs)
    for name, (source, (axis, start, stop)) in branched.slices.items():
        feeds[name] = feeds[source].take(range(start, stop), axis)
    found = in_turn(pieces, feeds)
    for name, wanted in reference.run(graph, feeds_of(graph)).items():
        np.testing.assert_allclose(found[name], wanted, atol=1e-6)
