"""Lowering a max pool, in one step or else down and then across."""

from math import ceil, inf, prod

import numpy as np

from camshaft.codegen import fields
from camshaft.codegen.fields import item, strides
from camshaft.codegen.movement import padded_image
from camshaft.codegen.program import Builder, Ref
from camshaft.ir import Node, Shape, Window, ops


def lower(builder: Builder, node: Node, op: ops.MaxPool) -> None:
    lowest = -inf if node.element.dtype.kind == "f" else np.iinfo(node.element.dtype).min
    fill = np.array(lowest, node.element.dtype)
    x, x_strides = padded_image(builder, node.inputs[0], op.window.pads, fill)
    window, y = op.window, builder.result(node)
    rows, columns = window.kernel
    shape = (*node.shape[:2], x_strides[1] // x_strides[2], node.shape[3])  # after going down
    down = Window((rows, 1), (window.stride[0], 1), window.dilation)
    across = Window((1, columns), (1, window.stride[1]), window.dilation)
    apart = _cost(builder, shape, down) + _cost(builder, node.shape, across)
    if apart < _cost(builder, node.shape, window) and not builder.isa.across:
        tall = builder.scratch(prod(shape) * item(node))
        _emit(builder, x, x_strides, tall, shape, down)
        x, x_strides, window = tall, strides(shape, item(node)), across
    _emit(builder, x, x_strides, y, node.shape, window)


def _cost(builder: Builder, shape: Shape, window: Window) -> float:
    """In loads for each row. At stride 1, vectors run along the whole of it."""
    vectors = shape[3] / (4 * builder.isa.lanes)
    vectors = vectors if window.stride[1] == 1 else ceil(vectors)
    return shape[2] * vectors * (prod(window.kernel) + 2)


def _emit(builder: Builder, x: Ref, x_strides: Shape, y: Ref, shape: Shape, window: Window) -> None:
    taps, channels, item_bytes = fields.tap_offsets(window, x_strides), shape[3], x_strides[3]
    y_strides = strides(shape, item_bytes)
    grid = fields.grid(shape, fields.window_strides(window, x_strides), y_strides)
    if grid["x_pixel"] == grid["y_pixel"]:  # a whole row is then one pixel's channels
        channels, grid = channels * grid["width"], grid | {"width": 1}
    builder.emit(
        "max_pool",
        shape[0] * shape[1],
        x=x,
        y=y,
        taps=builder.constant(taps, np.int32),
        tap_count=taps.size,
        item=item_bytes,
        channels=channels,
        grid=grid,
    )
