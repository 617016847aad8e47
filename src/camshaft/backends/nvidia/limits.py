"""What the DLA cannot run, by NVIDIA's documented rules for TensorRT 8.6 to 10.x.

A node is accepted if `planes.py` can lower it to layers that keep those rules. Where the versions
differ, the narrowest rule holds.
"""

from math import inf

import numpy as np

from camshaft.backends.nvidia import cbuf
from camshaft.ir import Node, Shape, Window, integer, ops

MAX_BATCH, MAX_SIZE = 4096, 8192
MAX_KERNEL, MAX_STRIDE, MAX_DILATION = 32, 8, 32
MAX_POOL, MAX_POOL_STRIDE = 8, 16
LONG_DECONVOLUTIONS, SLOW_SQUARES = (64, 96, 128), range(23, 33)
MAX_NEAREST, MAX_LINEAR = 32, 4
MAX_SOFTMAX = 1024  # unless it is the only row
MAX_CLIP = 127
LARGEST_HALF = 65504.0
ACTIVATIONS = ("abs", "clip", "leaky_relu", "sigmoid", "silu", "tanh")
ELEMENTWISE = ("add", "sub", "mul", "max", "prelu")


def image(shape: Shape) -> Shape:
    """The shape as NHWC. The DLA's tensors all have four axes."""
    return (1,) * (4 - len(shape)) + shape


def overflows_half(node: Node) -> bool:
    """Whether a tensor, as it was calibrated, is beyond FP16."""
    element = node.element
    if node.constant:
        return bool(np.abs(element.real(node.value)).max(initial=0) > LARGEST_HALF)
    return element.quantized and element.tensor_scale * element.limits[1] > LARGEST_HALF


def check_support(node: Node) -> str | None:
    op = node.op
    if isinstance(op, ops.Input | ops.Constant):
        return None
    if isinstance(op, ops.Opaque):
        return f"the DLA has no {op.label} layer"
    return _tensors(node) or _layer(node) or _clamp(op) or _range(node)


def _tensors(node: Node) -> str | None:
    tensors = [node, *(x for x in node.inputs if not x.constant)]
    for x in tensors:
        if x.rank > 4:
            return f"a tensor has {x.rank} axes, and the DLA takes 4"
        if not x.size:
            return "a tensor is empty"
        batch, *sizes = image(x.shape)
        if batch > MAX_BATCH or max(sizes) > MAX_SIZE:
            return f"the DLA takes a batch of {MAX_BATCH}, and {MAX_SIZE} along any other axis"
        if not x.element.quantized and x.element.dtype.kind != "f":
            return f"the DLA has no {x.element.dtype.name} tensors"
    if len({image(x.shape)[0] for x in tensors}) > 1:
        return "a DLA layer cannot change the batch"
    if node.inputs[0].constant and not isinstance(node.op, ops.Binary):
        return "a constant can only scale or shift a tensor on the DLA"
    return None


def _layer(node: Node) -> str | None:
    match op := node.op:
        case ops.Conv():
            return _weights(node) or _conv(node, op.window)
        case ops.ConvTranspose():
            return _weights(node) or _deconvolution(op.window)
        case ops.MaxPool() | ops.AveragePool():
            return _pool(op.window, isinstance(op, ops.AveragePool))
        case ops.Unary("clip", bounds):
            return _clip(*bounds)
        case ops.Unary(function) if function in ACTIVATIONS:
            return None
        case ops.Binary(function) if function in ELEMENTWISE:
            return _elementwise(node, function)
        case ops.MatMul():
            return "the DLA multiplies only by a constant matrix"
        case ops.Softmax() if node.shape[-1] > MAX_SOFTMAX and max(image(node.shape)[1:3]) > 1:
            return f"the DLA's Softmax takes rows of {MAX_SOFTMAX} at most, unless there is one"
        case ops.Upsample(factors) if max(factors) > MAX_NEAREST:
            return f"the DLA repeats pixels {MAX_NEAREST} times at most"
        case ops.Bilinear() if not _is_whole_zoom(node, op):
            return f"the DLA's bilinear resize is half-pixel, by a whole factor up to {MAX_LINEAR}"
        case ops.Slice(ranges) if any(len(kept) > 1 and kept.step > 1 for kept in ranges):
            return "the DLA's Slice has no stride"
        case ops.Concat() if any(x.constant for x in node.inputs):
            return "the DLA cannot join a constant"
        case ops.Transpose(perm) if node.rank == 4 and perm[0] and node.shape[0] > 1:
            return "the DLA cannot transpose the batch"
        case ops.Pad(_, value) if value:
            return "the DLA pads only with zeros"
        case ops.Softmax() | ops.Upsample() | ops.Bilinear() | ops.Slice() | ops.Concat():
            return None
        case ops.Pad() | ops.Convert() | ops.Reshape() | ops.Transpose():
            return None
    return f"the DLA has no {op.label} layer"


def _weights(node: Node) -> str | None:
    fixed = all(x.constant for x in node.inputs[1:])
    return None if fixed else "the DLA's convolutions take constant weights"


def _conv(node: Node, window: Window) -> str | None:
    if max(window.kernel) > MAX_KERNEL or max(window.dilation) > MAX_DILATION:
        return f"the DLA's kernels and dilations end at {MAX_KERNEL}"
    if max(window.stride) > MAX_STRIDE:
        return f"the DLA's strides end at {MAX_STRIDE}"
    padded = np.add(node.inputs[0].shape[1:3], window.pads[:2]) + window.pads[2:]
    if any(np.greater_equal(window.pads, window.kernel * 2)) and padded.max() > MAX_SIZE:
        return f"its padded input is longer than the DLA's {MAX_SIZE}"
    return None if cbuf.holds_conv(node) else cbuf.TOO_LARGE


def _deconvolution(window: Window) -> str | None:
    if any(window.pads):
        return "the DLA's deconvolution has no padding"
    for pair in (window.kernel, window.stride):
        long = min(pair) == 1 and max(pair) in LONG_DECONVOLUTIONS
        if (max(pair) > MAX_KERNEL and not long) or (pair[0] == pair[1] in SLOW_SQUARES):
            return f"the DLA's deconvolution has no kernel or stride of {pair[0]}x{pair[1]}"
    return None


def _pool(window: Window, averages: bool) -> str | None:
    if window.dilation != (1, 1):
        return "the DLA has no dilated pooling"
    if max(window.kernel) > MAX_POOL or max(window.stride) > MAX_POOL_STRIDE:
        return f"the DLA's pools have windows up to {MAX_POOL} and strides up to {MAX_POOL_STRIDE}"
    if any(np.greater_equal(window.pads, window.kernel * 2)):
        return "the padding is as wide as the window"
    if averages and any(window.pads):
        return "the DLA's average counts the padding"
    return None


def _elementwise(node: Node, function: str) -> str | None:
    first, second = node.inputs
    if function == "prelu" and not second.constant:
        return "the DLA's PRelu takes constant slopes"
    if first.constant or second.constant:
        x, constant = (second, first) if first.constant else (first, second)
        in_order = function in ("add", "mul") or (function != "max" and x is first)
        if x.constant or not in_order or x.shape != node.shape or image(constant.shape)[0] > 1:
            return "a constant can only scale or shift each image alike on the DLA"
        return None
    batch, _, _, channels = whole = image(node.shape)
    shapes = {image(x.shape) for x in node.inputs}
    if not shapes <= {whole, (batch, 1, 1, channels), (batch, 1, 1, 1)}:
        return "the DLA broadcasts only one value, or one for each channel"
    return None


def _is_whole_zoom(node: Node, op: ops.Bilinear) -> bool:
    factors, rests = np.divmod(op.size, node.inputs[0].shape[1:3])
    return op.coordinates == "half_pixel" and not rests.any() and factors.max() <= MAX_LINEAR


def _clamp(op: ops.Op) -> str | None:
    return _clip(*op.clamp) if isinstance(op, ops.Clamped) and op.clamp != ops.UNCLAMPED else None


def _clip(low: float, high: float) -> str | None:
    if low == 0 and (high == inf or 1 <= high <= MAX_CLIP):
        return None
    return f"the DLA clips only from 0 to between 1 and {MAX_CLIP}"


def _range(node: Node) -> str | None:
    """Only 8-bit layers with weights, and those that pick values, are free of FP16's range."""
    narrow = node.element.quantized and node.element.width == 8
    if isinstance(node.op, ops.Convert) or (narrow and (node.macs or integer.only_picks(node.op))):
        return None
    if any(map(overflows_half, (node, *node.inputs[:2]))):
        return "its values are too large for FP16"
    return None
