"""Convolutions, matrix products, pools and resizes."""

import struct
from dataclasses import replace

import numpy as np

from camshaft.formats.formulas import stacked_planes
from camshaft.formats.tflite.call import TfliteCall, clipped, lowers, require
from camshaft.ir import Node, Shape, Window, build, ops, quantized
from camshaft.ir.window import Pair

SAME = 0  # the schema's Padding


def _window(call: TfliteCall, x: Node, kernel: Pair) -> Window:
    window = Window(
        kernel,
        (call.option("strideH"), call.option("strideW")),
        (call.option("dilationHFactor", 1), call.option("dilationWFactor", 1)),
    )
    same = call.option("padding") == SAME
    return window.same(x.shape[1:3]) if same else window


def _bias(call: TfliteCall, index: int, x: Node, weights: Node) -> Node:
    zeros = np.zeros(weights.shape[0])
    if not weights.element.quantized:
        return build.constant(call.real_values(index).ravel() if call.has(index) else zeros)
    stored = call.stored(index).ravel() if call.has(index) else zeros
    require(np.array_equal(stored, stored.astype(np.int32)), "its bias does not fit 32 bits")
    return build.constant(
        stored, quantized(np.int32, x.element.scales() * weights.element.scales())
    )


def _convolve(call: TfliteCall, x: Node, weights: Node) -> Node:
    window = _window(call, x, (weights.shape[1], weights.shape[2]))
    op = ops.Conv(window, x.shape[3] // weights.shape[3], clamp=call.clamp)
    return call.apply(op, x, weights, _bias(call, 2, x, weights))


@lowers("CONV_2D")
def _conv(call: TfliteCall) -> Node:
    return _convolve(call, call.x(), call.weights(1, (0, 1, 2, 3)))


@lowers("DEPTHWISE_CONV_2D")
def _depthwise(call: TfliteCall) -> Node:
    return _convolve(call, call.x(), call.weights(1, (3, 1, 2, 0)))


@lowers("CONV_3D")
def _conv_volume(call: TfliteCall) -> Node:
    x, weights = call.real(), call.real_values(1)  # [depth, height, width, in, out]
    steps = (call.option("strideD"), 1), (call.option("dilationDFactor", 1), 1)
    planes = Window((len(weights), 1), *steps)
    images = stacked_planes(
        x, planes.same(x.shape[1:3]) if call.option("padding") == SAME else planes
    )
    side_by_side = weights.transpose(4, 1, 2, 0, 3).reshape(
        -1, *weights.shape[1:3], images.shape[3]
    )
    result = _convolve(call, images, build.constant(side_by_side))
    return build.reshape(result, (x.shape[0], -1, *result.shape[1:]))


def _spread(call: TfliteCall, x: Node, window: Window, size: Shape, bias_index: int) -> Node:
    """A transposed convolution that gives `size`. The window's top and left pads are kept."""
    weights = call.weights(1, (0, 1, 2, 3))
    top, left, _, _ = window.pads
    rows, columns = (
        (x.shape[axis + 1] - 1) * window.stride[axis] + window.kernel[axis] - size[axis]
        for axis in (0, 1)
    )
    window = replace(window, pads=(top, left, rows - top, columns - left))
    op = ops.ConvTranspose(window, clamp=call.clamp)
    return call.apply(op, x, weights, _bias(call, bias_index, x, weights))


@lowers("TRANSPOSE_CONV")
def _transpose_conv(call: TfliteCall) -> Node:
    size = tuple(call.ints(0)[1:3])
    _, height, width, _ = call.stored(1).shape
    window = Window((height, width), (call.option("strideH"), call.option("strideW")))
    if call.option("padding") == SAME:
        window = window.same(size)
    return _spread(call, call.x(2), window, size, bias_index=3)


@lowers("Convolution2DTransposeBias")
def _mediapipe_transpose_conv(call: TfliteCall) -> Node:
    """MediaPipe's custom operator. Its options are a C struct, in which 1 is SAME."""
    padding, stride_w, stride_h = struct.unpack_from("<3i", bytes(call.operator.customOptions))
    x = call.x()
    _, height, width, _ = call.stored(1).shape
    window = Window((height, width), (stride_h, stride_w))
    size = ops.ConvTranspose(window).shape(x.shape, call.stored(1).shape, ())[1:3]
    if padding == 1:
        size = (x.shape[1] * stride_h, x.shape[2] * stride_w)
        window = window.same(size)
    return _spread(call, x, window, size, bias_index=2)


def _dense(call: TfliteCall, x: Node, matrix: Node, rounds_once: bool = False) -> Node:
    """Along the last axis, for a constant matrix [out, in]."""
    stored = matrix.value[:, None, None, :]
    weights = build.constant(stored, matrix.element)
    image = build.as_image(x)
    op = ops.Conv(clamp=call.clamp, rounds_once=rounds_once)
    result = call.apply(op, image, weights, _bias(call, 2, x, weights))
    return build.reshape(result, (*x.shape[:-1], len(stored)))


def _matmul(call: TfliteCall, a: Node, b: Node) -> Node:
    require(a.element.width == b.element.width, "its inputs differ in width")
    rank = max(a.rank, b.rank)
    return call.apply(ops.MatMul(), build.with_rank(a, rank), build.with_rank(b, rank))


@lowers("FULLY_CONNECTED")
def _fully_connected(call: TfliteCall) -> Node:
    require(call.option("weightsFormat") == 0, "its weights are shuffled")
    matrix = call.weights(1, (0, 1)) if call.is_constant(1) else call.x(1)
    x = call.x() if call.option("keepNumDims") else build.reshape(call.x(), (-1, matrix.shape[1]))
    if matrix.constant:
        return _dense(call, x, matrix, rounds_once=matrix.element.quantized)
    product = _matmul(call, x, build.transpose(matrix, (1, 0)))
    if call.has(2) and not (call.is_constant(2) and not call.stored(2).any()):
        product = build.binary("add", product, call.real(2))
    return clipped(product, call.clamp)


@lowers("BATCH_MATMUL")
def _batch_matmul(call: TfliteCall) -> Node:
    a = build.move_axis(call.x(), -1, -2) if call.option("adjX") else call.x()
    if call.is_constant(1) and call.stored(1).ndim == 2 and call.declared(1).dtype != np.int16:
        return _dense(call, a, call.weights(1, (0, 1) if call.option("adjY") else (1, 0)))
    hybrid = call.is_constant(1) and not a.element.quantized
    b = build.constant(call.real_values(1)) if hybrid else call.x(1)
    return _matmul(call, a, build.move_axis(b, -1, -2) if call.option("adjY") else b)


@lowers("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def _pool(call: TfliteCall) -> Node:
    x = call.x()
    window = _window(call, x, (call.option("filterHeight"), call.option("filterWidth")))
    if call.op_type == "MAX_POOL_2D":
        pooled = build.apply(ops.MaxPool(window), call.like_output())
    elif call.op_type == "AVERAGE_POOL_2D":
        pooled = call.apply(ops.AveragePool(window), x)
    else:
        squares = build.binary("mul", call.real(), x)
        pooled = build.unary("sqrt", build.apply(ops.AveragePool(window), squares))
    return clipped(pooled, call.clamp)


@lowers("RESIZE_BILINEAR")
def _resize_bilinear(call: TfliteCall) -> Node:
    height, width = call.ints(1)
    if call.option("halfPixelCenters"):
        return call.apply(ops.Bilinear((height, width), "half_pixel"), call.x())
    if call.option("alignCorners"):
        return call.apply(ops.Bilinear((height, width), "align_corners"), call.x())
    return call.apply(ops.Bilinear((height, width), "asymmetric"), call.x())


@lowers("RESIZE_NEAREST_NEIGHBOR")
def _resize_nearest(call: TfliteCall) -> Node:
    x = call.like_output()
    corners, centres = call.option("alignCorners"), call.option("halfPixelCenters")
    factors = [1, 1]
    for axis, size in enumerate(call.ints(1), start=1):
        length, inset = x.shape[axis], int(corners and size > 1)
        # In float32, as LiteRT has it: a position may fall on either side of a whole number.
        step = np.float32(length - inset) / np.float32(size - inset)
        position = (np.arange(size, dtype=np.float32) + np.float32(0.5 * centres)) * step
        indices = np.minimum(np.floor(position.astype(np.float64) + 0.5 * corners), length - 1)
        if np.array_equal(indices, np.arange(length).repeat(size // length)):
            factors[axis - 1] = size // length
        else:
            x = build.take(x, axis, indices)
    return x if factors == [1, 1] else build.apply(ops.Upsample((factors[0], factors[1])), x)
