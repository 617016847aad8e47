"""Lowering convolutions for a core whose dot product sums across a vector: see across.h."""

from typing import NamedTuple

import numpy as np

from camshaft.codegen import fields, movement
from camshaft.codegen.abi import ENUMS
from camshaft.codegen.epilogue import epilogue
from camshaft.codegen.fields import Fields, item
from camshaft.codegen.filters import INT32_LIMIT, Filters
from camshaft.codegen.program import Builder, Ref, round_up
from camshaft.ir import Array, Node, Rounding, Window, fixed_point, integer

PATCH_BYTES = 4096  # of a block of pixels: it is SRAM, and more would save few instructions
MOST_WIDE_FACTOR = 0.2  # under a quarter, so that a bit is left to round by
RUN_COST = 3  # of starting to copy a run, in vectors


class Runs(NamedTuple):
    """A window as runs of `run` bytes, with the weights in their order: see `struct patch_conv`."""

    weights: Array
    taps: Array
    run: int
    fresh: int


def takes(builder: Builder, node: Node, filters: Filters) -> bool:
    """Whether these kernels give a layer's bits. Their sums have 32."""
    if not builder.isa.across or filters.weights.itemsize > 1:
        return False
    if builder.rounding is Rounding.FLOAT:
        return filters.fit_32_bits()
    if item(node) == 1:  # LiteRT's sums wrap, as ours do
        return True
    small = filters.factors.max() < MOST_WIDE_FACTOR and filters.sums_stay_under(INT32_LIMIT)
    return small and not integer.rounds_once(node, builder.rounding)


def conv(
    builder: Builder,
    node: Node,
    filters: Filters,
    x: Ref,
    taps: Array,
    y: Ref,
    grid: Fields,
) -> None:
    """Emits a convolution by im2col. `taps` has the offset in x of each kernel row and column."""
    lanes, channels, vector = builder.isa.lanes, len(filters.bias), 4 * builder.isa.lanes
    runs = _runs(filters.weights, item(node), taps, grid["x_pixel"], vector)
    weights, values = runs.weights.reshape(channels, -1), vector // item(node)
    weights = np.pad(weights, [(0, -channels % lanes), (0, -weights.shape[1] % values)])
    depth, rows = weights.shape[1] // values, ENUMS["PATCH_ROWS"]
    block, room = ENUMS["MOST_PATCHES"], Fields()
    if runs.taps.size > 1:
        while block > rows and _room_bytes(runs, block, grid) > PATCH_BYTES:
            block -= rows
        room["patches"] = builder.scratch(_room_bytes(runs, block, grid) + vector)
    builder.emit(
        "patch_conv",
        1,
        x=x,
        y=y,
        weights=builder.constant(weights.reshape(-1, 2, depth, values).swapaxes(1, 2)),
        taps=builder.constant(runs.taps, np.int32),
        channels=channels,
        tap_count=runs.taps.size,
        fresh=runs.fresh,
        run=runs.run,
        depth=depth,
        block=block,
        grid=grid,
        **room,
        **_epilogue(builder, node, filters),
    )


def _runs(weights: Array, item_bytes: int, taps: Array, x_pixel: int, vector: int) -> Runs:
    """The window by rows, or by columns where neighbours share enough of those."""
    (rows, columns), depth = taps.shape, weights.shape[3] * item_bytes
    ways = [Runs(weights, taps.ravel(), depth, taps.size)]
    if np.all(np.diff(taps) == depth):
        ways.append(Runs(weights, taps[:, 0], columns * depth, rows))
    for step in range(1, columns):
        if np.all(taps[:, step:] == taps[:, :-step] + x_pixel):
            ways.append(Runs(weights.swapaxes(1, 2), taps.T.ravel(), depth, step * rows))
    return min(ways, key=lambda x: (x.taps.size > 1) * x.fresh * (RUN_COST - x.run // -vector))


def _room_bytes(runs: Runs, block: int, grid: Fields) -> int:
    """For a block's patches. The first in each row shares nothing."""
    pixels = min(block, grid["pixels"])
    rows = min(1 - (pixels - 1) // -grid["width"], pixels)
    return int(runs.run * (rows * runs.taps.size + (pixels - rows) * runs.fresh))


def depthwise(builder: Builder, node: Node, x: Node, filters: Filters, window: Window) -> None:
    """Emits a depthwise convolution. `x` has a channel for each of the node's."""
    fill = np.array(x.element.zero, x.element.dtype)
    image, x_strides = movement.padded_image(builder, x, window.pads, fill)
    lanes, channels, y = builder.isa.lanes, node.shape[3], builder.result(node)
    taps = fields.tap_offsets(window, x_strides)
    groups = np.arange(round_up(channels, 2 * lanes)).reshape(-1, 2 * lanes) % channels
    dealt = filters.take(groups.reshape(-1, lanes, 2).swapaxes(1, 2).ravel())
    weights = filters.weights.reshape(channels, -1)[groups].swapaxes(1, 2)
    x_steps, y_steps = (
        fields.window_strides(window, x_strides),
        fields.strides(node.shape, item(node)),
    )
    builder.emit(
        "paired_depthwise",
        node.shape[0] * node.shape[1],
        x=image,
        y=y,
        weights=builder.constant(weights, np.int16),
        taps=builder.constant(taps, np.int32),
        channels=channels,
        tap_count=taps.size,
        grid=fields.grid(node.shape, x_steps, y_steps),
        **_epilogue(builder, node, dealt),
    )
    builder.movable[y] = len(builder.steps) - 1


def _epilogue(builder: Builder, node: Node, filters: Filters) -> Fields:
    """The step's epilogue, and the shortest path through it."""
    made = epilogue(builder, node, filters, node.inputs[0].element.zero)
    output, path = made["output"], "ANY_RULE"
    if output["rule"] == "RULE_FLOAT":
        path = "IN_FLOAT_16" if item(node) == 2 else "IN_FLOAT"
    elif item(node) == 2:  # LiteRT keeps 15 bits of the multiplier, and rounds once
        factors = np.pad(filters.factors, (0, -len(filters.bias) % builder.isa.lanes))
        multipliers, shifts = fixed_point.split(factors)
        reduced = np.minimum((multipliers + (1 << 15)) >> 16, 0x7FFF)
        made["factors"] = builder.constant(reduced << 16, np.int32)
        made["shifts"] = builder.constant(np.minimum(shifts + 1, -1), np.int32)
        path = "FIXED_16"
    elif output["rule"] == "RULE_FIXED" and fixed_point.split(filters.factors)[1].max() <= 0:
        path = "ALSO_RECTIFIED" if output["low"] >= output["zero"] else "ONLY_SCALED_DOWN"
    return {"epilogue": made, "path": path}
