"""Lowering depthwise convolutions."""

import numpy as np

from camshaft.codegen import fields, movement
from camshaft.codegen.epilogue import epilogue
from camshaft.codegen.fields import Fields, item
from camshaft.codegen.filters import Filters
from camshaft.codegen.program import Builder, round_up
from camshaft.ir import Node, Shape, Window

TILE_BYTES = 1 << 14  # of the output at a time, so that its inputs stay in the first-level cache
LEAST_TILE_ROWS = 14
MOST_PERIOD_VECTORS = 10
SETUP_COST = 2  # of each vector in a period, in output vectors


def lower(builder: Builder, node: Node, x: Node, filters: Filters, window: Window) -> None:
    """Emits an 8-bit depthwise convolution. `x` has a channel for each of the node's."""
    isa, (batch, height, _, channels) = builder.isa, node.shape
    group, offset = 2 if isa.dot4_saturates else 4, isa.dot4_offset
    # The input gains its offset where it is copied, or else where it is made.
    gained = offset if any(window.pads) or movement.maker(builder, x) is not None else 0
    fill = np.array(x.element.zero + gained).astype(np.int8)
    image, x_strides = movement.padded_image(builder, x, window.pads, fill, gained, spread=False)
    layout = _layout(builder, node, window, x_strides)
    period = layout["grid"]["y_pixel"]

    dealt = filters.take(_zipped_order(period, isa.lanes) % channels)
    weights, taps = dealt.weights[..., 0], fields.tap_offsets(window, x_strides)
    plain = (window.kernel, window.dilation[0], gained) == ((3, 3), 1, offset)
    slide = window.stride[0] if plain and group == 4 and window.stride[0] <= 2 else 0
    if slide:
        weights, taps = np.pad(weights, [(0, 0), (0, 0), (0, 1)]), np.pad(taps, [(0, 0), (0, 1)])
    weights = weights.reshape(len(weights), -1).astype(f"i{4 // group}")
    weights = np.pad(weights, [(0, 0), (0, -weights.shape[1] % group)])
    builder.emit(
        "depthwise",
        batch * height,
        4,
        x=image,
        y=builder.result(node),
        weights=builder.constant(
            weights.reshape(-1, 4 * isa.lanes, weights.shape[1] // group, group).swapaxes(1, 2)
        ),
        taps=builder.constant(np.resize(taps, weights.shape[1]), np.int32),
        tap_count=taps.size,
        x_flip=gained - offset,
        slide=slide,
        epilogue=epilogue(builder, node, dealt, x.element.zero + offset),
        **layout,
    )
    builder.movable[builder.values[node]] = len(builder.steps) - 1


def lower_wide(builder: Builder, node: Node, x: Node, filters: Filters, window: Window) -> None:
    """Emits a 16-bit one, whose vectors are the even channels and then the odd ones."""
    lanes, fill = builder.isa.lanes, np.array(x.element.zero, np.int16)
    image, x_strides = movement.padded_image(builder, x, window.pads, fill, spread=False)
    layout, taps = _layout(builder, node, window, x_strides), fields.tap_offsets(window, x_strides)
    places = np.arange(round_up(layout["grid"]["y_pixel"] // 2, 2 * lanes))
    dealt = filters.take(places.reshape(-1, lanes, 2).swapaxes(1, 2).ravel() % node.shape[3])
    weights = dealt.weights.reshape(-1, 2, lanes, taps.size).transpose(0, 3, 1, 2)
    builder.emit(
        "depthwise",
        node.shape[0] * node.shape[1],
        4,
        x=image,
        y=builder.result(node),
        weights=builder.constant(weights[..., None] * np.eye(2, dtype=int)[:, None], np.int16),
        taps=builder.constant(taps, np.int32),
        tap_count=taps.size,
        epilogue=epilogue(builder, node, dealt, x.element.zero),
        **layout,
    )


def _layout(builder: Builder, node: Node, window: Window, x_strides: Shape) -> Fields:
    """The rows of a tile, and a grid whose pixel is a period."""
    (_, height, width, _), pixel_bytes = node.shape, node.shape[3] * item(node)
    x_image, x_row, x_pixel = fields.window_strides(window, x_strides)
    row_bytes, pixels = width * pixel_bytes, 1
    tile_rows = max(TILE_BYTES // row_bytes, LEAST_TILE_ROWS)
    if window.stride[1] == 1:
        vector_bytes = 4 * builder.isa.lanes
        pixels = _pixels_in_a_period(min(tile_rows, height), width, pixel_bytes, vector_bytes)
    y_strides = height * row_bytes, row_bytes, pixels * pixel_bytes
    grid = fields.grid(node.shape, (x_image, x_row, pixels * x_pixel), y_strides)
    return {"tile_rows": tile_rows, "grid": grid}


def _pixels_in_a_period(rows: int, width: int, pixel_bytes: int, vector_bytes: int) -> int:
    """At stride 1 a vector may span pixels, if it has weights for each place that it starts at."""

    def cost(pixels: int) -> int:
        periods, rest = divmod(width, pixels)
        whole, last = (-(-count * pixel_bytes // vector_bytes) for count in (pixels, rest))
        return rows * (periods * whole + last) + SETUP_COST * whole

    most = min(max(MOST_PERIOD_VECTORS * vector_bytes // pixel_bytes, 1), width, vector_bytes)
    return min(range(1, most + 1), key=cost)


def _zipped_order(count: int, lanes: int) -> np.ndarray:
    """The channel in each lane: of every 16, each of four vectors is dealt four."""
    return (
        np.arange(round_up(count, 4 * lanes)).reshape(-1, lanes // 4, 4, 4).swapaxes(1, 2).ravel()
    )
