"""Convolutions and pools. A line becomes an image of height 1, and a volume a batch of planes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from camshaft.formats.formulas import stacked_planes
from camshaft.formats.onnx.call import NoFormError, OnnxCall, lowers
from camshaft.formats.onnx.values import Known, Value
from camshaft.ir import Array, Node, Window, build, ops
from camshaft.ir.window import Pair, border


def to_image(x: Node) -> Node:
    if x.rank not in (3, 4):
        raise NoFormError(f"it slides over {x.rank - 2} dimensions")
    if x.rank == 3:
        x = build.reshape(x, (*x.shape[:2], 1, x.shape[2]))
    return build.transpose(x, build.TO_NHWC)


def from_image(image: Node, call: OnnxCall) -> Node:
    x = build.transpose(image, build.TO_NCHW)
    return x if len(call.value().shape) == 4 else build.reshape(x, (*x.shape[:2], -1))


def _pair(values: Sequence[int], fill: int) -> Pair:
    height, width = (fill, fill, *values)[-2:]
    return height, width


def window_of(call: OnnxCall, image: Node, kernel: Sequence[int]) -> Window:
    """With the pads that the node states or that `auto_pad` implies."""
    stride, dilation = (_pair(call.get(name, ()), 1) for name in ("strides", "dilations"))
    window = Window(_pair(kernel, 1), stride, dilation)
    mode, pads = call.get("auto_pad", "NOTSET"), call.get("pads", ())
    before, after = _pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0)
    if mode == "VALID":
        before = after = (0, 0)
    elif mode.startswith("SAME"):
        top, left, bottom, right = window.same(image.shape[1:3]).pads
        fewer, more = (top, left), (bottom, right)
        before, after = (fewer, more) if mode == "SAME_UPPER" else (more, fewer)
    return replace(window, pads=(*before, *after))


def _rounded_up(call: OnnxCall, image: Node, window: Window) -> Window:
    """With more padding at the end for `ceil_mode`, unless its last window would start there."""
    if not call.get("ceil_mode", 0):
        return window
    sizes, stride = np.array(image.shape[1:3]), np.array(window.stride)
    before, after = np.array(window.pads[:2]), np.array(window.pads[2:])
    room = sizes + before + after - window.extent
    last = -(-room // stride) * stride
    extra = np.where(last < sizes + before, last - room, 0)
    return replace(window, pads=(*window.pads[:2], *_pair((after + extra).tolist(), 0)))


def kernel_of(weights: Known) -> Known:
    """As [first, height, width, second] from ONNX's [first, second, (height,) width]."""
    shape = (*weights.shape[:2], *_pair(weights.shape[2:], 1))
    return weights.moved(lambda part: part.reshape(shape).transpose(build.TO_NHWC))


def convolve(op: ops.Op, image: Node, weights: Known, bias: Value | None) -> Node:
    built_in = bias if isinstance(bias, Known) else Known(np.zeros(weights.shape[0]))
    result = build.apply(op, image, weights.node, built_in.node)
    if bias is not None and bias is not built_in:
        result = build.binary("add", result, bias.node)
    return result


@lowers("Conv")
def _conv(call: OnnxCall) -> Node:
    if len(call.value().shape) == 5:
        return _conv_volume(call)
    image = to_image(call.node())
    weights = kernel_of(call.known(1, "weights"))
    window = window_of(call, image, weights.shape[1:3])
    op = ops.Conv(window, call.get("group", 1), rounds_once=call.get("rounds_once", False))
    return from_image(convolve(op, image, weights, call.optional(2)), call)


def _by_side(call: OnnxCall) -> tuple[OnnxCall, OnnxCall]:
    """A volume's attributes as an image's: those within a plane, and those across the planes."""
    fills = {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 0}
    given = {name: np.reshape(call.get(name), (-1, 3)) for name in fills if name in call.attributes}
    within = {name: values[:, 1:].ravel().tolist() for name, values in given.items()}
    across = {
        name: [number for row in values.tolist() for number in (row[0], fills[name])]
        for name, values in given.items()
    }
    first, second = (replace(call, attributes={**call.attributes, **x}) for x in (within, across))
    return first, second


def _conv_volume(call: OnnxCall) -> Node:
    x, weights = build.move_axis(call.node(), 1, -1), call.known(1, "weights")
    within, across = _by_side(call)
    planes = window_of(across, x, (weights.shape[2], 1))
    window = window_of(within, build.reshape(x, (-1, *x.shape[2:])), weights.shape[3:])
    images = stacked_planes(x, planes, call.get("group", 1))
    side_by_side = weights.moved(
        lambda part: part.transpose(0, 3, 4, 2, 1).reshape(len(part), *window.kernel, -1)
    )
    result = convolve(
        ops.Conv(window, call.get("group", 1)), images, side_by_side, call.optional(2)
    )
    return build.move_axis(build.reshape(result, (x.shape[0], -1, *result.shape[1:])), -1, 1)


@lowers("ConvTranspose")
def _conv_transpose(call: OnnxCall) -> Node:
    image = to_image(call.node())
    weights, groups = kernel_of(call.known(1, "weights")), call.get("group", 1)
    window = window_of(call, image, weights.shape[1:3])

    def spread(part: Array) -> Array:
        """One group and no dilation: the groups on a diagonal, and zeros between the taps."""
        inputs, outputs = len(part) // groups, part.shape[3]
        full = np.zeros((groups, outputs, *window.extent, groups, inputs), part.dtype)
        rows, columns = window.dilation
        for group, block in enumerate(np.split(part, groups)):
            full[group, :, ::rows, ::columns, group] = block.swapaxes(0, 3)
        return full.reshape(groups * outputs, *window.extent, -1)

    sizes, mode = np.array(image.shape[1:3]), call.get("auto_pad", "NOTSET")
    reach = (sizes - 1) * window.stride + window.extent
    padded = reach + _pair(call.get("output_padding", ()), 0)
    if "output_shape" in call.attributes or mode.startswith("SAME"):
        stated = call.get("output_shape", (sizes * window.stride).tolist())
        wanted = np.array(_pair(stated[2 - len(call.value().shape) :], 1))
        total = np.maximum(padded - wanted, 0)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    else:
        before = np.array(window.pads[:2])
        wanted = padded - before - window.pads[2:]
    pads = (*_pair(before.tolist(), 0), *_pair((reach - before - wanted).tolist(), 0))
    op = ops.ConvTranspose(Window(window.extent, window.stride, pads=pads))
    return from_image(convolve(op, image, weights.moved(spread), call.optional(2)), call)


def _pool_volume(call: OnnxCall, x: Node) -> Node:
    """Every pool is separable: first within each plane, then across the planes."""
    within, across = _by_side(call)
    planes = within.lower(call.op_type, build.reshape(x, (x.shape[0], -1, *x.shape[3:])))
    pooled = across.lower(call.op_type, build.reshape(planes, (*x.shape[:3], -1)))
    return build.reshape(pooled, (*pooled.shape[:3], *planes.shape[2:]))


@lowers("MaxPool")
def _max_pool(call: OnnxCall) -> Node:
    if len(call.value().shape) == 5:
        return _pool_volume(call, call.held())
    image = to_image(call.held())
    window = _rounded_up(call, image, window_of(call, image, call.get("kernel_shape")))
    return from_image(build.apply(ops.MaxPool(window), image), call)


def _window_sums(image: Node, window: Window) -> Node:
    return build.conv(image, np.ones((image.shape[3], *window.kernel, 1)), window=window)


@lowers("AveragePool")
def _average_pool(call: OnnxCall) -> Node:
    if len(call.value().shape) == 5:
        return _pool_volume(call, call.node())
    image = to_image(call.node())
    stated = window_of(call, image, call.get("kernel_shape"))
    window = _rounded_up(call, image, stated)
    if call.get("count_include_pad", 0):
        _, _, bottom, right = stated.pads
        image = build.pad(image, border(stated.pads))
        window = replace(window, pads=(0, 0, window.pads[2] - bottom, window.pads[3] - right))
    if window.dilation == (1, 1):
        return from_image(build.apply(ops.AveragePool(window), image), call)
    counts = sum(tap for _, _, tap in window.taps(np.ones((1, *image.shape[1:3], 1)), 0))
    return from_image(build.binary("mul", _window_sums(image, window), 1 / counts), call)


@lowers("LpPool")
def _lp_pool(call: OnnxCall) -> Node:
    if len(call.value().shape) == 5:
        return _pool_volume(call, call.node())
    image, p = to_image(call.node()), call.get("p", 2)
    window = _rounded_up(call, image, window_of(call, image, call.get("kernel_shape")))
    sums = _window_sums(build.unary("power", build.unary("abs", image), p), window)
    return from_image(build.unary("power", sums, 1 / p), call)


@lowers("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(call: OnnxCall) -> Node:
    x = call.node()
    axes = range(2, x.rank)
    if call.op_type != "GlobalLpPool":
        return build.reduce("max" if call.op_type == "GlobalMaxPool" else "mean", x, axes)
    p = call.get("p", 2)
    sums = build.reduce("sum", build.unary("power", build.unary("abs", x), p), axes)
    return build.unary("power", sums, 1 / p)
