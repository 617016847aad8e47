"""Tiles give the whole's bits in any grid, and the checker finds those that do not."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.execute import reference
from camshaft.execute.native import Native
from camshaft.ir import Graph, Rounding, build, ops
from camshaft.passes.tiling.check import find_fault
from camshaft.passes.tiling.cut import Grid, Region, checked_tiles, splice
from camshaft.passes.tiling.halos import find_halos
from tests.passes.tiling.images import Maker, random_network, sample
from tests.test_random_graphs import quantized, source

GRIDS = st.one_of(
    st.builds(Grid, st.integers(2, 4), st.integers(1, 3)),
    st.builds(Grid, st.just(1), st.integers(2, 4)),
    st.builds(Grid, st.integers(2, 8), streamed=st.just(True)),
)


def regions(graph, grid):
    """Every longest run of nodes that can be cut so."""
    halos, ends = find_halos(graph), set(graph.outputs.values())

    def can_cut(node):
        cuts = zip((grid.rows, grid.columns), halos[node], strict=True)
        return all(count == 1 or (way and node.shape[way.axis] >= count) for count, way in cuts)

    for nodes in (tuple(run) for fits, run in groupby(graph.operations, can_cut) if fits):
        outputs = tuple(x for x in nodes if x in ends or set(graph.readers[x]) - set(nodes))
        yield Region(nodes, outputs, grid, halos)


def cut_everywhere(graph, grid):
    tiles = {region: checked_tiles(region, graph.rounding) for region in regions(graph, grid)}
    return splice(graph, graph.operations, tiles)


def assert_same_bits(graph, tiled, feeds):
    expected = reference.run(graph, feeds)
    np.testing.assert_equal(reference.run(tiled, feeds), expected)
    np.testing.assert_equal(Native(tiled).run(feeds), expected)


@settings(max_examples=100)
@given(st.integers(0, 10**6), GRIDS)
def test_image_layers_keep_their_bits(seed, grid):
    graph = random_network(seed)
    assert_same_bits(graph, cut_everywhere(graph, grid), sample(graph))


@pytest.mark.parametrize("seed", range(12))
def test_random_models_keep_their_bits(seed):
    graph, _ = quantized(seed, ("cpu", "ethos-u55-128")[seed % 2])
    for grid in (Grid(2), Grid(1, 2), Grid(3, streamed=True)):
        assert_same_bits(graph, cut_everywhere(graph, grid), source(seed)[1])


def test_every_kind_of_layer_is_cut():
    graphs = map(random_network, range(60))
    cut = {type(x.op) for graph in graphs for part in regions(graph, Grid(2)) for x in part.nodes}
    assert cut >= {
        *(ops.Conv, ops.ConvTranspose, ops.MaxPool, ops.AveragePool, ops.Upsample, ops.Bilinear),
        *(ops.Pad, ops.Slice, ops.Reshape, ops.Transpose, ops.Concat, ops.Gather),
        *(ops.Binary, ops.Unary, ops.Convert, ops.Reduce),
    }


def two_layers():
    m = Maker()
    x = m.image(16, 16, 4)
    return Graph((x,), {"y": m.conv(m.conv(x, 4), 4)})


def test_a_stream_computes_nothing_twice_and_tiles_share_their_weights():
    graph = two_layers()
    streamed, overlapped = (cut_everywhere(graph, Grid(4, streamed=x)) for x in (True, False))
    assert graph.macs == streamed.macs < overlapped.macs
    for tiled in (streamed, overlapped):
        assert {x for x in tiled.nodes if x.constant} == {x for x in graph.nodes if x.constant}


def halves(y, top, bottom):
    """The upper and lower 8 rows of y, each made from those rows of the input."""
    first = y.inputs[0]

    def part(rows):
        x = build.take(first.inputs[0], 1, rows)
        return y.on(first.on(x, *first.inputs[1:]), *y.inputs[1:])

    return [
        build.take(part(top), 1, range(8)),
        build.take(part(bottom), 1, range(len(bottom))[-8:]),
    ]


def test_the_checker_accepts_a_right_tiling_and_names_wrong_ones():
    y = two_layers().outputs["y"]

    def fault(parts):
        return find_fault({y: build.concat(parts, 1)}, Rounding.FLOAT)

    right = halves(y, range(10), range(6, 16))
    assert fault(right) is None
    assert "differs at [0, 7," in fault(halves(y, range(9), range(6, 16)))
    assert "differs at [0, 8," in fault(halves(y, range(10), range(7, 16)))
    assert "differs at [0, 0," in fault(right[::-1])
    assert "shape" in fault(right[:1])
    assert "do not read" in fault([build.constant(np.zeros(y.shape), y.element)])


def test_a_short_halo_never_leaves_the_tiler(monkeypatch):
    true_halo = ops.Conv.halo
    monkeypatch.setattr(ops.Conv, "halo", lambda *x: replace(true_halo(*x), before=0))
    with pytest.raises(AssertionError, match="4 row tiles is wrong"):
        cut_everywhere(two_layers(), Grid(4))
