"""Operators that sample an image between its pixels: all become a GridSample."""

from math import prod

import numpy as np

from camshaft.formats.onnx.call import NoFormError, OnnxCall, lowers
from camshaft.formats.onnx.lower.spatial import convolve, kernel_of, to_image, window_of
from camshaft.ir import Array, Node, Window, build, ops
from camshaft.ir.build import binary, unary

MOST_PLANES = 16  # of a volume, all of which are sampled


@lowers("GridSample", "com.microsoft.GridSample")
def _grid_sample(call: OnnxCall) -> Node:
    x, grid = call.node(), call.node(1)
    mode = call.get("mode", "linear").removeprefix("bi")
    padding = call.get("padding_mode", "zeros")
    if mode not in ("linear", "nearest") or padding not in ("zeros", "border", "reflection"):
        raise NoFormError(f"its interpolation is {mode}, and its padding '{padding}'")
    if padding == "reflection":
        grid, padding = _reflected(grid), "border"
    op = ops.GridSample(mode, padding, bool(call.get("align_corners", 0)))
    if x.rank == 5:
        return _sample_volume(op, x, grid)
    if x.rank != 4:
        raise NoFormError(f"it samples {x.rank - 2} dimensions")
    return build.transpose(build.apply(op, to_image(x), grid), build.TO_NCHW)


def _reflected(grid: Node) -> Node:
    """The triangle wave that is the identity from -1 to 1."""
    periods = unary("floor", binary("mul", binary("sub", grid, 1), 1 / 4))
    return binary(
        "sub", unary("abs", binary("sub", binary("sub", grid, 3), binary("mul", periods, 4))), 1
    )


def _sample_volume(op: ops.GridSample, x: Node, grid: Node) -> Node:
    """Samples every plane, and weighs each by how near it lies."""
    batch, channels, depth, height, width = x.shape
    if depth > MOST_PLANES:
        raise NoFormError(f"it samples a volume of more than {MOST_PLANES} planes")
    places = build.reshape(grid, (batch, -1, grid.shape[3], 3))
    planes = build.reshape(build.transpose(x, (0, 3, 4, 2, 1)), (batch, height, width, -1))
    sampled = build.apply(op, planes, build.take(places, 3, [0, 1]))
    gain, inset = op.pixel_map(depth)
    plane = binary("add", binary("mul", build.take(places, 3, [2]), gain), gain - inset)
    plane = unary("clip", plane, *op.pixel_limits(depth))
    plane = unary("round", plane) if op.mode == "nearest" else plane
    distances = unary("abs", binary("sub", plane, np.arange(depth)))
    weights = build.reshape(unary("clip", binary("sub", 1, distances), 0, 1), (batch, -1, depth, 1))
    terms = binary("mul", build.reshape(sampled, (batch, -1, depth, channels)), weights)
    total = build.reshape(build.reduce("sum", terms, [2]), (*grid.shape[:4], channels))
    return build.move_axis(total, -1, 1)


@lowers("AffineGrid")
def _affine_grid(call: OnnxCall) -> Node:
    """Each row of the map times each pixel's place, term by term. No layer rounds the map."""
    theta, (batch, _, *sizes) = call.node(), call.ints(1, "size")
    rank, corners = len(sizes), call.get("align_corners", 0)

    def column(index: int) -> Node:
        return build.reshape(build.take(theta, 2, [index]), (batch, *[1] * rank, rank))

    grid = column(rank)
    for axis, size in enumerate(sizes):
        places = np.linspace(-1, 1, size) if corners else (2 * np.arange(size) + 1) / size - 1
        places = places.reshape(size, *[1] * (rank - axis))
        grid = binary("add", grid, binary("mul", column(rank - 1 - axis), places))
    return grid


@lowers("DeformConv")
def _deformable_conv(call: OnnxCall) -> Node:
    """Samples each tap, and lays the taps side by side for a convolution that strides over them."""
    if len(call.value().shape) != 4:
        raise NoFormError(f"it slides over {len(call.value().shape) - 2} dimensions")
    image, weights = to_image(call.node()), kernel_of(call.known(1, "weights"))
    window, groups = window_of(call, image, weights.shape[1:3]), call.get("offset_group", 1)
    (batch, height, width, _), taps = image.shape, prod(window.kernel)
    rows, columns = window.output(image.shape)

    def by_group(x: Node) -> list[Node]:
        """From [batch, group x tap x n, rows, columns] to [batch, rows, columns x tap, n] each."""
        x, count = to_image(x), x.shape[1] // groups
        parts = (build.take(x, 3, range(i * count, (i + 1) * count)) for i in range(groups))
        return [build.reshape(part, (batch, rows, columns * taps, -1)) for part in parts]

    sizes = np.array([width, height])
    base = (2 * _tap_pixels(window, rows, columns) + 1) / sizes - 1
    across_first = build.take(call.node(2), 1, np.arange(2 * groups * taps) ^ 1)
    depth, sampled = image.shape[3] // groups, []
    for group, offsets in enumerate(by_group(across_first)):
        grid = binary("add", binary("mul", offsets, 2 / sizes), base)
        part = build.take(image, 3, range(group * depth, (group + 1) * depth))
        sampled.append(build.apply(ops.GridSample(), part, grid))
    if call.has(4):
        sampled = [
            binary("mul", *pair) for pair in zip(sampled, by_group(call.node(4)), strict=True)
        ]
    in_a_row = weights.moved(lambda part: part.reshape(len(part), 1, taps, -1))
    op = ops.Conv(Window((1, taps), (1, taps)), call.get("group", 1))
    result = convolve(op, build.concat(sampled, 3), in_a_row, call.optional(3))
    return build.transpose(result, build.TO_NCHW)


def _tap_pixels(window: Window, rows: int, columns: int) -> Array:
    """Where each tap lies without an offset, across and down: [rows, columns x tap, 2]."""
    row, column, i, j = np.indices((rows, columns, *window.kernel))
    down = row * window.stride[0] + i * window.dilation[0] - window.pads[0]
    across = column * window.stride[1] + j * window.dilation[1] - window.pads[1]
    return np.stack([across, down], -1).reshape(rows, -1, 2)
