"""Lowering convolutions and matrix products in float32."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from camshaft.codegen import convolutions, fields, movement
from camshaft.codegen.abi import ENUMS
from camshaft.codegen.fields import Fields, Loop, strides
from camshaft.codegen.plain import is_float
from camshaft.codegen.program import Builder
from camshaft.ir import Array, Node, ops

ZERO = np.zeros((), np.float32)


def is_layer(node: Node) -> bool:
    return is_float(node) and all(x.constant for x in node.inputs[1:])


def conv(builder: Builder, node: Node, op: ops.Conv) -> None:
    x, weights, bias = node.inputs
    image, x_strides = movement.padded_image(builder, x, op.window.pads, ZERO)
    per_channel = x.shape[3] == op.groups == node.shape[3] > 1
    _emit_layer(
        builder,
        node,
        weights.value,
        bias.value,
        1 if per_channel else op.groups,
        fields.tap_offsets(op.window, x_strides),
        fields.grid(
            node.shape, fields.window_strides(op.window, x_strides), strides(node.shape, 4)
        ),
        x=image,
        y=builder.result(node),
        per_channel=per_channel,
    )


def conv_transpose(builder: Builder, node: Node, op: ops.ConvTranspose) -> None:
    """Lowers it to a plain convolution for the output pixels at each offset within the stride."""
    x, weights, bias = node.inputs
    rows, columns, pads = convolutions.phases(node, op.window)
    image, x_strides = movement.padded_image(builder, x, pads, ZERO)
    y, y_strides = builder.result(node), strides(node.shape, 4)
    padded = np.pad(weights.value, [(0, 0), (0, 1), (0, 1), (0, 0)])  # tap -1 is all zeros
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            shape = (node.shape[0], row.count, column.count)
            _emit_layer(
                builder,
                node,
                padded[:, row.taps][:, :, column.taps],
                bias.value,
                1,
                convolutions.phase_offsets(row, column, pads, x_strides),
                fields.grid(shape, x_strides, fields.window_strides(op.window, y_strides)),
                x=image,
                y=y + i * y_strides[1] + j * y_strides[2],
            )


def matmul(builder: Builder, node: Node, op: ops.MatMul) -> None:
    """Lowers a MatMul. The second matrix is packed, as rows far apart would miss the cache."""
    a, b = node.inputs
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    width = min(columns, _panel_width(builder))
    shape = (*b.shape[:-2], -(-columns // width), depth, width)
    weights, (matrix, panel, row, _) = (
        builder.scratch(4 * prod(shape)),
        strides((1, *shape[-3:]), 4),
    )
    whole, rest = divmod(columns, width)
    for first, count, run in ((0, whole, row), (whole, 1, 4 * rest)):
        if run:
            loops = [(prod(b.shape[:-2]), 4 * depth * columns, matrix), (count, row, panel)]
            loops += [(depth, 4 * columns, row), (run, 1, 1)]
            movement.copy(builder, builder.exact(b) + first * row, weights + first * panel, loops)
    steps = (fields.broadcast_strides(x, 4) for x in (a.shape, shape, node.shape))
    _emit(
        builder,
        node,
        list(zip(node.shape[:-2], *steps, strict=False)),
        columns,
        np.zeros(1),
        fields.grid((1, 1, rows), (0, 0, 4 * depth), (0, 0, 4 * columns)),
        x=builder.exact(a),
        weights=weights,
        y=builder.result(node),
        depth=depth,
        weight_row=row,
        weight_panel=panel,
    )


def _emit_layer(
    builder: Builder,
    node: Node,
    weights: Array,
    bias: Array,
    groups: int,
    taps: Array,
    grid: Fields,
    **arguments: Any,
) -> None:
    """Packs the weights as [group, panel, row, channel]. A panel's first row is its bias."""
    channels, depth = len(bias) // groups, weights.shape[3]
    width = min(channels, _panel_width(builder))
    filters = np.column_stack([bias, weights.reshape(len(bias), -1)]).reshape(groups, channels, -1)
    filters = np.pad(filters, [(0, 0), (0, -channels % width), (0, 0)])
    panels = filters.reshape(groups, -1, width, filters.shape[2]).swapaxes(2, 3)
    _emit(
        builder,
        node,
        [(groups, 4 * depth, panels[0].nbytes, 4 * channels)],
        channels,
        taps,
        grid,
        weights=builder.constant(panels),
        depth=depth,
        biased=True,
        weight_row=4 * width,
        weight_panel=panels[0, 0].nbytes,
        **arguments,
    )


def _emit(
    builder: Builder,
    node: Node,
    loops: Sequence[Loop],
    channels: int,
    taps: Array,
    grid: Fields,
    **arguments: Any,
) -> None:
    """Each loop is a count, and the strides of x, the weights and y."""
    blocks = -(-grid["pixels"] // ENUMS["CONV_BLOCK"])
    panels = -(-channels // _panel_width(builder))
    low, high = ops.clamp_of(node.op)
    builder.emit(
        "float_gemm",
        prod(loop[0] for loop in loops) * blocks * panels,
        channels=channels,
        taps=builder.constant(taps, np.int64),
        tap_count=taps.size,
        low=low,
        high=high,
        grid=grid,
        nest=builder.nest(loops),
        **arguments,
    )


def _panel_width(builder: Builder) -> int:
    return 2 * builder.isa.lanes
