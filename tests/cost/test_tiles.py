"""The tile arithmetic, against a walk over the tiles."""

from itertools import product as each_of

import pytest
from hypothesis import given
from hypothesis import strategies as st

from camshaft.cost.product import Product
from camshaft.cost.tiles import Operands, best_tiling

BLOCK = 8


def walk(layer, tile, weights_stay):
    """The most that is in SRAM at once, and the bytes read."""
    rows, columns, channels = tile
    patches = list(each_of(range(0, layer.height, rows), range(0, layer.width, columns)))
    slices = range(0, layer.outputs, channels)
    order = [(p, s) for s in slices for p in patches] if weights_stay else each_of(patches, slices)
    halo = layer.kernel[0] - 1
    patch_bytes = min(rows + halo, layer.height) * min(columns + halo, layer.width) * layer.inputs
    filter_bytes = layer.kernel[0] ** 2 * layer.inputs
    read, last = 0, (None, None)
    for patch, start in order:
        read += patch_bytes * (patch != last[0])
        read += filter_bytes * min(channels, layer.outputs - start) * (start != last[1])
        last = patch, start
    return patch_bytes + channels * (filter_bytes + rows * columns), read


@given(
    sides=st.tuples(st.integers(1, 24), st.integers(1, 24)),
    channels=st.tuples(st.integers(1, 64), st.integers(1, 96)),
    kernel=st.sampled_from([1, 3, 5]),
    spare_bytes=st.integers(0, 30_000),
    weights_stay=st.booleans(),
)
def test_a_tile_fits_and_its_traffic_is_that_of_its_loops(
    sides, channels, kernel, spare_bytes, weights_stay
):
    (inputs, outputs), pixels = channels, sides[0] * sides[1]
    layer = Product(1, *sides, *channels, kernel=(kernel, kernel), extent=(kernel, kernel))
    operands = Operands(pixels * inputs, kernel**2 * inputs * outputs, pixels * outputs)
    room_bytes = walk(layer, (1, 1, BLOCK), weights_stay)[0] + 1 + spare_bytes
    found = best_tiling(layer, operands, room_bytes, BLOCK, weights_stay)
    held_bytes, read_bytes = walk(layer, found.tile, weights_stay)
    assert held_bytes <= room_bytes
    counted = found.input_reads * operands.input_bytes + found.weight_reads * operands.weight_bytes
    assert counted == pytest.approx(read_bytes)
    assert read_bytes <= walk(layer, (1, 1, BLOCK), weights_stay)[1]
