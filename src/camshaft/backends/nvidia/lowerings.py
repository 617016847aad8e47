"""Decompositions of what the DLA refuses. Those that do new arithmetic are for float nodes."""

from dataclasses import replace
from math import inf, isfinite, prod

import numpy as np

from camshaft.backends.nvidia import cbuf
from camshaft.backends.nvidia.limits import MAX_CLIP, MAX_KERNEL, MAX_POOL, MAX_SIZE, MAX_STRIDE
from camshaft.ir import Element, Node, Outcome, Rule, Uses, Window, build, ops, quantized, rule
from camshaft.ir.build import binary, take, unary
from camshaft.ir.tiles import even_spans, tiles_of
from camshaft.passes.driver import in_floats, in_integers, is_float
from camshaft.passes.rewrites.pooling import step_by_pool
from camshaft.passes.weights import blank
from camshaft.quantize.weights import bias_constant, weight_constant

MOST_TILES = 16


def _relu(x: Node) -> Node:
    return unary("clip", x, 0, inf)


def _negated(x: Node) -> Node:
    return build.constant(-x.value) if x.constant else binary("mul", x, -1)


@rule(guard=in_floats)
def clamp_apart(node: Node, op: ops.Clamped, _: Uses) -> Outcome:
    if op.clamp == ops.UNCLAMPED:
        return None
    return unary("clip", ops.with_clamp(node, *ops.UNCLAMPED), *op.clamp)


@rule("clip", guard=in_floats)
def clip_from_zero(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    (x,), (low, high) = node.inputs, op.parameters
    if not (isfinite(low) and low < high < inf):
        return None  # the common lowering makes it a Max or a Min
    shares = binary("add", binary("mul", x, 1 / (high - low)), -low / (high - low))
    return binary("add", binary("mul", ops.with_clamp(shares, 0, 1), high - low), low)


@rule(guard=in_integers)
def quantized_clamp_apart(node: Node, op: ops.Clamped, _: Uses) -> Outcome:
    if op.clamp == ops.UNCLAMPED:
        return None
    return unary("clip", replace(node, op=replace(op, clamp=ops.UNCLAMPED)), *op.clamp)


@rule("clip", guard=in_integers)
def clip_in_steps(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """A narrow width, as training sets it: counts steps from the lower bound, and clips those."""
    element = node.element
    low, high = element.store(np.array(op.parameters)).tolist()
    if element.zero or not 1 <= high - low <= MAX_CLIP:
        return "it has a zero point, or keeps more than 7 bits"
    x = build.as_image(node.inputs[0])
    counted = _affine(x, 1 / element.tensor_scale, -low, quantized(np.int8, 1), (0, high - low))
    restored = _affine(counted, element.tensor_scale, low * element.tensor_scale, element)
    return build.reshape(restored, node.shape)


def _affine(
    x: Node, gain: float, shift: float, element: Element, clamp: tuple[float, float] = ops.UNCLAMPED
) -> Node:
    channels = x.shape[3]
    weights = weight_constant(np.full((channels, 1, 1, 1), 127), np.array(gain / 127), 8)
    bias = bias_constant(np.full(channels, shift), x.element, weights.element)
    return Node(ops.Conv(groups=channels, clamp=clamp), (x, weights, bias), element)


@rule()
def cameras_as_batch(node: Node, op: ops.Convert, _: Uses) -> Outcome:
    """Axes that come before whole images are one batch, which a port takes as it lies."""
    if node.rank <= 4:
        return None
    images = build.reshape(node.inputs[0], (-1, *node.shape[-3:]))
    return build.reshape(node.on(images), node.shape)


@rule("max", "min", guard=in_floats)
def extreme_by_relu(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """max(x, c) = relu(x - c) + c, and min(a, b) = -max(-a, -b)."""
    if op == ops.Binary("min"):
        return _negated(binary("max", *map(_negated, node.inputs)))
    if op != ops.Binary("max"):
        return None
    x, bound = sorted(node.inputs, key=lambda operand: operand.constant)
    if not bound.constant:
        return None
    if not bound.value.any() and x.shape == node.shape:
        return _relu(x)
    return binary("add", ops.with_clamp(binary("add", x, _negated(bound)), 0, inf), bound)


@rule()
def channels_repeated(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """An operand with one value for each pixel, as a spatial gate has, is given every channel."""
    if not node.rank:
        return None
    channels = node.shape[-1]
    thin = [x for x in node.inputs if not x.constant and x.shape[-1] < channels]
    inputs = [take(x, -1, [0] * channels) if x in thin else x for x in node.inputs]
    return node.on(*inputs) if thin else None


@rule(guard=in_floats)
def pad_with_zeros(node: Node, op: ops.Pad, _: Uses) -> Outcome:
    if not 0 < abs(op.value) < inf:
        return None
    lowered = binary("add", node.inputs[0], -op.value)
    return binary("add", build.pad(lowered, op.widths), op.value)


@rule()
def stride_by_pool(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A convolution keeps the largest factor of each stride that it can."""
    if max(op.window.stride) <= MAX_STRIDE:
        return None
    rows, columns = (
        max(x for x in range(1, MAX_STRIDE + 1) if stride % x == 0) for stride in op.window.stride
    )
    dense = replace(node, op=replace(op, window=replace(op.window, stride=(rows, columns))))
    rest = op.window.stride[0] // rows, op.window.stride[1] // columns
    return build.apply(ops.MaxPool(Window(stride=rest)), dense)


@rule()
def dilated_rows_as_channels(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """The convolution buffer then holds only the rows that the kernel reads, not those between."""
    if op.groups > 1 or cbuf.holds_conv(node):
        return None
    (x, weights, bias), window = node.inputs, op.window
    if window.dilation[0] == 1 or not weights.constant:
        return "its rows are not dilated, or its weights vary"
    top, left, bottom, right = window.pads
    x = build.pad(x, [(0, 0), (top, bottom), (0, 0), (0, 0)])
    height = x.shape[1] - window.extent[0] + 1
    starts = range(0, window.extent[0], window.dilation[0])
    x = build.concat([take(x, 1, range(start, start + height)) for start in starts], 3)
    value = weights.value.transpose(0, 2, 1, 3).reshape(node.shape[3], 1, -1, x.shape[3])
    row = Window((1, window.kernel[1]), window.stride, (1, window.dilation[1]), (0, left, 0, right))
    inputs = x, build.constant(value, weights.element), bias
    return replace(node, op=replace(op, window=row), inputs=inputs)


@rule()
def conv_in_columns(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """The fewest tiles, side by side, whose rows fit in the convolution buffer."""
    if cbuf.holds_conv(node):
        return None
    if not op.halo(node, 2):
        return "its padding is wider than its window"
    for count in range(2, min(node.shape[2], MOST_TILES) + 1):
        tiles = tiles_of([node], ({2: span} for span in even_spans(node.shape[2], count)))
        if all(map(cbuf.holds_conv, tiles)):
            return build.concat(tiles, 2)
    return "too many tiles would be needed"


@rule()
def deconvolution_then_crop(node: Node, op: ops.ConvTranspose, _: Uses) -> Outcome:
    """A negative pad, which extends the result, becomes taps of zero."""
    if not any(op.window.pads):
        return None
    x, weights, bias = node.inputs
    if not weights.constant:
        return "its weights vary"
    top, left, bottom, right = (max(-pad, 0) for pad in op.window.pads)
    rows, columns = op.window.kernel
    kernel = top + rows + bottom, left + columns + right
    value = blank(weights, (node.shape[3], *kernel, x.shape[3]))
    value[:, top : top + rows, left : left + columns] = weights.value
    unpadded = replace(op, window=Window(kernel, op.window.stride))
    whole = replace(node, op=unpadded, inputs=(x, build.constant(value, weights.element), bias))
    for axis in (1, 2):
        start = max(op.window.pads[axis - 1], 0)
        whole = take(whole, axis, range(start, start + node.shape[axis]))
    return whole


@rule()
def dense_as_window(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A flattened image that is too long for the channels is read whole by one kernel."""
    if (op.window, op.groups) != (Window(), 1):
        return None
    x, weights, bias = node.inputs
    before = x.inputs[0].shape if isinstance(x.op, ops.Reshape) else ()
    if x.shape[3] <= MAX_SIZE or len(before) != 4 or prod(before[1:]) != x.shape[3]:
        return None
    if x.shape[1:3] != (1, 1) or not weights.constant:
        return "it has several pixels, or its weights vary"
    # Channels-first images end in their height and width, which are the short axes there.
    perm = (0, 2, 3, 1) if max(before[1:3]) > MAX_KERNEL else (0, 1, 2, 3)
    value = weights.value.reshape(-1, *before[1:]).transpose(perm)
    whole = replace(op, window=Window((value.shape[1], value.shape[2])))
    image = build.transpose(build.reshape(x, before), perm)
    return replace(node, op=whole, inputs=(image, build.constant(value, weights.element), bias))


@rule()
def reduce_as_pool(node: Node, op: ops.Reduce, _: Uses) -> Outcome:
    if node.rank != 4:
        return None
    (x,) = node.inputs
    if op.function in ("mean", "sum") and op.axes == (3,) and is_float(node):
        share = 1 / x.shape[3] if op.function == "mean" else 1
        return build.conv(x, np.full((1, 1, 1, x.shape[3]), share))
    if not set(op.axes) <= {1, 2} or op.function not in ("mean", "max"):
        return "it is no mean or maximum over pixels"
    window = Window((x.shape[1] // node.shape[1], x.shape[2] // node.shape[2]))
    pool = ops.MaxPool(window) if op.function == "max" else ops.AveragePool(window)
    return replace(node, op=pool)


@rule()
def pool_in_steps(node: Node, op: ops.MaxPool | ops.AveragePool, _: Uses) -> Outcome:
    """Small pools in a row: each takes what it can of both axes."""
    if op.window.dilation != (1, 1):
        return None
    averages = isinstance(op, ops.AveragePool)
    if max(op.window.kernel) <= MAX_POOL or (averages and any(op.window.pads)):
        return None
    (x,), rest = node.inputs, op.window
    while max(rest.kernel) > MAX_POOL:
        axes = [_first_pool(rest, axis, node.shape[axis + 1] == 1, averages) for axis in (0, 1)]
        first, after = (_window(*pair) for pair in zip(*axes, strict=True))
        if first.kernel == (1, 1):
            return "no small pool divides its window"
        x, rest = build.apply(type(op)(first), x), after
    return replace(node, op=type(op)(rest), inputs=(x,))


@rule(guard=in_floats)
def mean_of_padded(node: Node, op: ops.AveragePool, _: Uses) -> Outcome:
    """A length with no small factor is summed eight at a time, with zeros after its end."""
    if node.shape[1:3] != (1, 1):
        return None
    (x,) = node.inputs
    if op.window.kernel != x.shape[1:3] or any(op.window.pads):
        return None
    while x.shape[1:3] != (1, 1):
        rows, columns = (min(size, MAX_POOL) for size in x.shape[1:3])
        window = Window(
            stride=(rows, columns), pads=(0, 0, -x.shape[1] % rows, -x.shape[2] % columns)
        )
        size = replace(window, kernel=(rows, columns)).output(x.shape)
        share = prod(size) / prod(x.shape[1:3])
        x = build.conv(x, np.full((x.shape[3], rows, columns, 1), share), window=window)
    return x


_Axis = tuple[int, int, int, int]  # kernel, stride, and the pads before and after


def _window(rows: _Axis, columns: _Axis) -> Window:
    kernel, stride, before, after = zip(rows, columns, strict=True)
    return Window(kernel, stride, pads=(*before, *after))


def _first_pool(window: Window, axis: int, whole: bool, averages: bool) -> tuple[_Axis, _Axis]:
    """Blocks that tile the window if there are any. Else maxima may overlap; averages may not."""
    kernel, stride = window.kernel[axis], window.stride[axis]
    before, after = window.pads[axis::2]
    unchanged = (1, 1, 0, 0), (kernel, stride, before, after)
    if kernel <= MAX_POOL:
        return unchanged
    for block in range(MAX_POOL, 1, -1) if not before + after else ():
        if kernel % block == 0 and (whole or stride % block == 0):
            return (block, block, 0, 0), (kernel // block, 1 if whole else stride // block, 0, 0)
    if averages:
        return unchanged
    size = min(kernel // 2 + 1, MAX_POOL)
    taken = min(before, size - 1), min(after, size - 1)
    return (size, 1, *taken), (kernel - size + 1, stride, before - taken[0], after - taken[1])


LOWERINGS: tuple[Rule, ...] = (
    clamp_apart,
    clip_from_zero,
    quantized_clamp_apart,
    clip_in_steps,
    cameras_as_batch,
    extreme_by_relu,
    channels_repeated,
    pad_with_zeros,
    step_by_pool,
    stride_by_pool,
    dilated_rows_as_channels,
    conv_in_columns,
    deconvolution_then_crop,
    dense_as_window,
    reduce_as_pool,
    pool_in_steps,
    mean_of_padded,
)
