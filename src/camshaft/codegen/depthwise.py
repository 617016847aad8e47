"""Lowering depthwise convolutions."""

import numpy as np

from camshaft.codegen import fields, movement
from camshaft.codegen.epilogue import epilogue
from camshaft.codegen.fields import Fields, item
from camshaft.codegen.filters import Filters
from camshaft.codegen.program import Builder, round_up
from camshaft.ir import Array, Node, Shape, Window

TILE_BYTES = 1 << 14  # of the output at a time, so that its inputs stay in the first-level cache
LEAST_TILE_ROWS = 14
MOST_PERIOD_VECTORS = 10
SETUP_COST = 2  # of each vector in a period, in output vectors


def lower(builder: Builder, node: Node, x: Node, filters: Filters, window: Window) -> None:
    """Emits an 8-bit depthwise convolution. `x` has a channel for each of the node's."""
    isa, (batch, height, _, channels) = builder.isa, node.shape
    (group, rows), offset = (2, 2) if isa.dot4_saturates else (4, 4), isa.dot4_offset
    # The input gains its offset where it is made or copied. One tap can add it as it goes.
    alone = window.kernel == (1, 1)
    as_it_is = alone and not any(window.pads) and movement.maker(builder, x) is None
    gained = 0 if as_it_is else offset
    fill = np.array(x.element.zero + gained).astype(np.int8)
    image, x_strides = movement.padded_image(builder, x, window.pads, fill, gained, spread=False)
    layout = _layout(builder, node, window, x_strides)
    layout["tile_rows"] = round_up(layout["tile_rows"], rows)

    dealt = filters.take(_zipped_order(layout["grid"]["y_pixel"], isa.lanes, 4) % channels)
    taps = fields.tap_offsets(window, x_strides)
    plain = (window.kernel, window.dilation[0]) == ((3, 3), 1)
    slide = window.stride[0] if plain and group == 4 and window.stride[0] <= 2 else 0
    if slide or alone:
        places = np.arange(taps.size).reshape(taps.shape)
        picks = np.pad(places, [(0, 0), (0, group - taps.shape[1])], constant_values=-1)
        taps = np.pad(taps, [(0, 0), (0, 1)])
    else:
        groups, used, picks = _tap_groups(window, x_strides, group, min(rows, height))
        used = np.pad(used, [(0, 0), (0, rows - used.shape[1])], constant_values=-1)
        taps = np.concatenate([groups, used * 16 * isa.lanes], axis=1)
    weights = np.pad(dealt.weights.reshape(len(dealt.bias), -1), [(0, 0), (0, 1)])[:, picks]
    weights = weights.reshape(-1, 4 * isa.lanes, *picks.shape).swapaxes(1, 2)
    builder.emit(
        "depthwise",
        batch * height,
        rows,
        x=image,
        y=builder.result(node),
        weights=builder.constant(weights, f"i{4 // group}"),
        weight_vectors=4 * len(picks),
        taps=builder.constant(taps, np.int32),
        tap_count=0 if alone else len(taps),
        x_flip=gained - offset,
        slide=slide,
        epilogue=epilogue(builder, node, dealt, x.element.zero + offset),
        **layout,
    )
    builder.movable[builder.values[node]] = len(builder.steps) - 1


def _tap_groups(window: Window, x_strides: Shape, size: int, rows: int) -> tuple[Array, ...]:
    """Groups the taps of `rows` outputs, one below the other.

    It gives each group's offsets; for each group and output, a row of the third result or else -1;
    and such rows, which say which of the window's taps each offset is, or -1.
    """
    (height, width), down = window.kernel, window.stride[0]
    own = [
        {
            (row * down + i * window.dilation[0], j): i * width + j
            for i, j in np.ndindex(height, width)
        }
        for row in range(rows)
    ]
    # Columns that fill no group across are grouped down.
    places = sorted(set().union(*own), key=lambda place: (place[1] // size, place))
    groups = [places[i : i + size] for i in range(0, len(places), size)]
    picks = np.full((len(groups), rows, size), -1)
    offsets = np.zeros((len(groups), size), int)
    for index, group in enumerate(groups):
        picks[index, :, : len(group)] = [[taps.get(place, -1) for place in group] for taps in own]
        offsets[index, : len(group)] = np.dot(
            group, (x_strides[1], window.dilation[1] * x_strides[2])
        )
    used = picks.max(axis=2) >= 0
    distinct, which = np.unique(picks[used], axis=0, return_inverse=True)
    numbers = np.full(used.shape, -1)
    numbers[used] = which.ravel()
    return offsets, numbers, distinct


def lower_wide(builder: Builder, node: Node, x: Node, filters: Filters, window: Window) -> None:
    """Emits a 16-bit one, whose taps go in pairs."""
    lanes, fill = builder.isa.lanes, np.array(x.element.zero, np.int16)
    image, x_strides = movement.padded_image(builder, x, window.pads, fill, spread=False)
    layout, taps = _layout(builder, node, window, x_strides), fields.tap_offsets(window, x_strides)
    dealt = filters.take(_zipped_order(layout["grid"]["y_pixel"] // 2, lanes, 2) % node.shape[3])
    weights = np.pad(dealt.weights.reshape(-1, taps.size), [(0, 0), (0, taps.size % 2)])
    builder.emit(
        "depthwise",
        node.shape[0] * node.shape[1],
        4,
        x=image,
        y=builder.result(node),
        weights=builder.constant(
            weights.reshape(-1, 2 * lanes, weights.shape[1] // 2, 2).swapaxes(1, 2), np.int16
        ),
        weight_vectors=weights.shape[1],
        taps=builder.constant(np.resize(taps, weights.shape[1]), np.int32),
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


def _zipped_order(count: int, lanes: int, vectors: int) -> Array:
    """The channel in each lane: of those in 16 bytes, each of the vectors is dealt four."""
    places = np.arange(round_up(count, vectors * lanes))
    return places.reshape(-1, lanes // 4, vectors, 4).swapaxes(1, 2).ravel()
