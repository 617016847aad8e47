"""Lowering convolutions, each by the algorithm that suits it."""

from dataclasses import dataclass, replace

import numpy as np

from camshaft.codegen import across, depthwise, direct, fields, movement, winograd
from camshaft.codegen.fields import item, strides
from camshaft.codegen.filters import (
    Filters,
    filters_of,
)
from camshaft.codegen.program import Builder
from camshaft.ir import Array, Node, Outcome, Shape, Uses, Window, build, integer, ops, rule
from camshaft.ir.window import Pads


@rule()
def on_bytes(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A 16-bit layer reads the bytes themselves, where they were widened with their steps kept."""
    narrow = integer.widened_bytes(node)
    return node.on(narrow, *node.inputs[1:]) if narrow and fields.is_byte(narrow) else None


def conv(builder: Builder, node: Node, op: ops.Conv) -> None:
    x, filters, window, groups = node.inputs[0], filters_of(node), op.window, op.groups
    if groups > 1 and x.shape[3] <= builder.isa.lanes // 2 and window.stride[1] > 1:
        filters, groups = _ungrouped(filters, groups), 1  # too few channels to fill a vector
    per_group, group_depth = node.shape[3] // groups, filters.weights.shape[3]
    per_channel = groups > 1 and group_depth == 1
    if per_channel and per_group > 1:
        repeat = ops.Gather(3, tuple(channel // per_group for channel in range(node.shape[3])))
        x = build.apply(repeat, x)
        movement.gather(builder, x, repeat)
    if per_channel and across.takes(builder, node, filters):
        return across.depthwise(builder, node, x, filters, window)
    method = direct.method_for(builder, node, filters, per_channel, any(window.pads))
    if per_channel and item(x) == 2 and not method.wide:
        return depthwise.lower_wide(builder, node, x, filters, window)
    if item(node) == filters.weights.itemsize == 1 and not method.wide:
        if per_channel:
            return depthwise.lower(builder, node, x, filters, window)
        method, cost = direct.on_the_better_unit(builder, node, method, per_group, group_depth)
        if form := winograd.best_form(builder, node, filters, window, cost):
            return winograd.lower(builder, node, filters, window, form)
    elif item(x) == 2 and filters.weights.itemsize == 1:
        cost = node.macs / (2 * builder.isa.lanes) * method.step_cost
        if form := winograd.best_form(builder, node, filters, window, cost):
            return winograd.lower(builder, node, filters, window, form)
    image, x_strides = direct.padded_input(builder, x, window.pads, method)
    y, y_strides = builder.result(node), strides(node.shape, item(node))
    grid = fields.grid(node.shape, fields.window_strides(window, x_strides), y_strides)
    taps = fields.tap_offsets(window, x_strides)
    if per_channel:
        return direct.emit(builder, node, method, filters, image, taps, y, grid)
    for group in range(groups):
        part = filters.take(slice(group * per_group, (group + 1) * per_group))
        x_at, y_at = group * group_depth * x_strides[3], group * per_group * y_strides[3]
        direct.emit(builder, node, method, part, image + x_at, taps, y + y_at, grid, groups == 1)
    if groups == 1 and not method.wide:
        builder.movable[y] = len(builder.steps) - 1
    return None


def _ungrouped(filters: Filters, groups: int) -> Filters:
    channels, *kernel, depth = filters.weights.shape
    own = np.arange(channels)[:, None] // (channels // groups) == np.arange(groups)
    spread = filters.weights[:, :, :, None] * own[:, None, None, :, None]
    return replace(filters, weights=spread.reshape(channels, *kernel, groups * depth))


def conv_transpose(builder: Builder, node: Node, op: ops.ConvTranspose) -> None:
    """Lowers it to a plain convolution for the output pixels at each offset within the stride.

    Where a row's offsets all read the same inputs, they are the channels of one convolution.
    """
    x, filters, window = node.inputs[0], filters_of(node), op.window
    rows, columns, pads = phases(node, window)
    method = direct.method_for(builder, node, filters, per_channel=False, padded=any(pads))
    image, x_strides = direct.padded_input(builder, x, pads, method)
    y, y_strides = builder.result(node), strides(node.shape, item(node))
    weights = np.pad(filters.weights, [(0, 0), (0, 1), (0, 1), (0, 0)])  # tap -1 is all zeros
    alike = len({(column.count, column.start, len(column.taps)) for column in columns}) == 1
    for i, row in enumerate(rows):
        for j, together in enumerate([columns] if alike else [[column] for column in columns]):
            column = together[0]
            parts = [weights[:, row.taps][:, :, each.taps] for each in together]
            part = replace(filters.repeated(len(parts)), weights=np.concatenate(parts))
            taps = phase_offsets(row, column, pads, x_strides)
            shape = (node.shape[0], row.count, column.count)
            grid = fields.grid(shape, x_strides, fields.window_strides(window, y_strides))
            y_at = i * y_strides[1] + j * y_strides[2]
            direct.emit(builder, node, method, part, image, taps, y + y_at, grid)


@dataclass(frozen=True)
class Phase:
    """`count` outputs along one axis. The first has `taps` on the inputs from `start` on."""

    count: int
    start: int
    taps: list[int]


def phases(node: Node, window: Window) -> tuple[list[Phase], list[Phase], Pads]:
    """Splits a ConvTranspose into its rows' and its columns' phases, and gives the input's pads."""
    _, height, width, _ = node.inputs[0].shape
    rows, columns = (
        _axis_phases(
            node.shape[axis + 1], window.kernel[axis], window.stride[axis], window.pads[axis]
        )
        for axis in (0, 1)
    )
    (top, bottom), (left, right) = _margins(rows, height), _margins(columns, width)
    return rows, columns, (top, left, bottom, right)


def phase_offsets(row: Phase, column: Phase, pads: Pads, x_strides: Shape) -> Array:
    """Where each tap of the first output lies in the padded input."""
    return np.add.outer(
        (pads[0] + row.start + np.arange(len(row.taps))) * x_strides[1],
        (pads[1] + column.start + np.arange(len(column.taps))) * x_strides[2],
    )


def _axis_phases(size: int, kernel: int, stride: int, crop: int) -> list[Phase]:
    phases = []
    for offset in range(min(stride, size)):
        last_input, first_tap = divmod(offset + crop, stride)
        taps = list(reversed(range(first_tap, kernel, stride))) or [-1]
        phases.append(Phase(len(range(offset, size, stride)), last_input + 1 - len(taps), taps))
    return phases


def _margins(phases: list[Phase], length: int) -> tuple[int, int]:
    stop = max(phase.start + len(phase.taps) + phase.count - 1 for phase in phases)
    return max(0, *(-phase.start for phase in phases)), max(0, stop - length)
