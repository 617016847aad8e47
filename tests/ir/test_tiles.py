"""Tiles, joined, are the whole: for every operator, along every axis on which it has a halo."""

import numpy as np
import pytest

from camshaft.execute import reference
from camshaft.ir import build, ops
from camshaft.ir.tiles import even_spans, spans_of, tiled, tiles_of
from tests import zoo

OPERATORS = zoo.operators()


def assert_same(whole, joined):
    graph = zoo.graph_of({"whole": whole, "joined": joined})
    found = reference.run(graph, zoo.feeds(graph))
    np.testing.assert_allclose(found["joined"], found["whole"], rtol=1e-5, atol=1e-5)


def tiled_axes(node):
    return [axis for axis, size in enumerate(node.shape) if size > 1 and node.op.halo(node, axis)]


@pytest.mark.parametrize("name", [name for name, node in OPERATORS.items() if tiled_axes(node)])
def test_an_operators_tiles_make_up_its_result(name):
    node = OPERATORS[name]
    for axis in tiled_axes(node):
        assert_same(node, tiled([node], axis, min(node.shape[axis], 3)))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_halos_add_up_along_a_run_of_layers(axis):
    first = zoo.conv(build.placeholder("x", (2, 9, 8, 4)), 4, pads=(1, 1, 1, 1))
    second = zoo.conv(first, 4, dilation=(2, 2), pads=(2, 2, 2, 2))
    total = build.binary("add", first, second)
    assert_same(total, tiled([first, second, total], axis, 2))


def test_the_row_tiles_of_a_product_share_their_slice_of_its_second_operand():
    a, b = build.placeholder("a", (2, 7, 3)), build.placeholder("b", (2, 3, 5))
    product = build.apply(ops.MatMul(), a, b)
    tiles = tiles_of([product], ({0: range(1, 2), 1: rows} for rows in spans_of(7, 3)))
    assert len({tile.inputs[1] for tile in tiles}) == 1
    assert_same(build.take(product, 0, [1]), build.concat(tiles, 1))


def test_spans_cover_the_length_once():
    assert even_spans(7, 3) == [range(2), range(2, 4), range(4, 7)]
    assert spans_of(7, 3) == [range(3), range(3, 6), range(6, 7)]
