"""Lowering convolutions with several pixels in each vector: see thin.h."""

from typing import NamedTuple

import numpy as np

from camshaft.codegen.epilogue import epilogue
from camshaft.codegen.fields import Fields
from camshaft.codegen.filters import Filters, packed
from camshaft.codegen.program import Builder, Ref, round_up
from camshaft.ir import Array, Node

LANES, VECTOR_BYTES = 16, 64
VECTORS = range(2, 6)
# In multiplications' time: picking a step's inputs, and the least that loading them takes.
PICK_COST, LOAD_COST = 0.6, 3.1


class Layout(NamedTuple):
    """A group is so many pixels, in so many vectors. A pixel has `lanes` in each of them."""

    pixels: int
    vectors: int
    lanes: int
    groups: int  # in a row

    def step_cost(self, width: int) -> float:
        """For one pixel, of four inputs."""
        return max(self.vectors + PICK_COST, LOAD_COST) * self.groups / width


def layouts(builder: Builder, channels: int, grid: Fields) -> list[Layout]:
    """Those in which one load reaches the inputs of all of a group's pixels."""
    if builder.isa.lanes != LANES:
        return []
    found = []
    for vectors in VECTORS:
        lanes = -(-channels // vectors)
        pixels = min(LANES // lanes, (VECTOR_BYTES - 4) // grid["x_pixel"] + 1, grid["width"])
        if pixels > 1:
            found.append(Layout(pixels, vectors, lanes, -(-grid["width"] // pixels)))
    return found


def emit(
    builder: Builder,
    node: Node,
    layout: Layout,
    filters: Filters,
    x: Ref,
    taps: Array,
    y: Ref,
    grid: Fields,
    *,
    signed: bool,
) -> None:
    """`filters` has a run of weights for each of the `taps`. A `signed` x has no offset yet."""
    (pixels, vectors, lanes, _), channels = layout, len(filters.bias)
    owners, places = np.divmod(np.arange(LANES), lanes)
    dealt = filters.take(np.add.outer(np.arange(vectors) * lanes, places).ravel() % channels)
    weights = dealt.weights.reshape(vectors * LANES, taps.size, -1)
    steps = np.add.outer(taps.ravel(), np.arange(0, weights.shape[2], 4))
    spread = np.add.outer(np.minimum(owners, pixels - 1) * grid["x_pixel"], np.arange(4))
    builder.emit(
        "thin_conv",
        grid["pixels"] // grid["width"],
        x=x,
        y=y,
        weights=builder.constant(packed(weights, 4, LANES, vectors)),
        taps=builder.constant(steps, np.int32),
        picks=builder.constant([spread.ravel(), *_orders(layout, channels)], np.int8),
        tap_count=steps.size,
        pixels=pixels,
        vectors=vectors,
        x_flip=signed,
        grid=grid,
        epilogue=epilogue(builder, node, dealt, node.inputs[0].element.zero + 128),
    )


def _orders(layout: Layout, channels: int) -> list[Array]:
    """For each vector of a group's results, its picks from each that `saturate_bytes` gave."""
    pixel, channel = np.divmod(np.arange(layout.pixels * channels), channels)
    vector, place = np.divmod(channel, layout.lanes)
    lane, count = pixel * layout.lanes + place, round_up(layout.vectors, 4) // 4
    picks = lane // 4 * 16 + vector % 4 * 4 + lane % 4
    parts = [
        np.resize(np.where(vector // 4 == i, picks, -1), (count, VECTOR_BYTES))
        for i in range(count)
    ]
    return [part[i] for i in range(count) for part in parts]
