"""Convolutions, pools, resizes and searches in forms that more targets have.

Those that make new weights from nothing apply to float nodes only; the rest keep the integers.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from camshaft.ir import INDEX, Array, Node, Outcome, Rule, Uses, Window, build, ops, quantized, rule
from camshaft.ir.build import concat, reshape, take
from camshaft.ir.window import border
from camshaft.passes.driver import in_floats
from camshaft.passes.lower_rank import MAX_TILES
from camshaft.passes.weights import blank, for_outputs

MAX_DENSE_DEPTH = 64  # the input channels up to which zeros cost less than many small layers
WINDOWED = ops.Conv | ops.MaxPool | ops.AveragePool


def _with_weights(node: Node, op: ops.Op, x: Node, value: Array) -> Node:
    _, weights, bias = node.inputs
    return replace(node, op=op, inputs=(x, build.constant(value, weights.element), bias))


@rule()
def pointwise_as_one_image(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    if op.window != Window():
        return None
    x, *constants = node.inputs
    image = build.as_image(x)
    return None if image is x else reshape(node.on(image, *constants), node.shape)


@rule()
def symmetric_weights(node: Node, op: ops.Conv | ops.ConvTranspose, _: Uses) -> Outcome:
    """Less their zero points, weights may need nine bits: copies of a channel then share them."""
    if node.inputs[1].element.zero_point == 0:
        return None
    x, weights, bias = node.inputs
    centred = weights.value - weights.element.zeros(4)
    copies = max(-(-int(np.abs(centred).max()) // 127), 1)
    shares = np.concatenate([(centred + i) // copies for i in range(copies)], axis=3)
    groups = np.arange(x.shape[3]).reshape(-1, weights.shape[3])
    repeated = take(x, 3, np.tile(groups, copies).ravel())
    symmetric = build.constant(shares, quantized(np.int8, weights.element.scale))
    return replace(node, inputs=(repeated, symmetric, bias))


@rule()
def pad_first(node: Node, op: ops.Conv | ops.MaxPool, _: Uses) -> Outcome:
    if not any(op.window.pads):
        return None
    x, *constants = node.inputs
    x = build.pad(x, border(op.window.pads), 0.0 if isinstance(op, ops.Conv) else -np.inf)
    unpadded = replace(op, window=replace(op.window, pads=(0, 0, 0, 0)))
    return replace(node, op=unpadded, inputs=(x, *constants))


@rule()
def groups_as_dense(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    if op.groups == 1:
        return None
    if node.inputs[0].shape[3] > MAX_DENSE_DEPTH:
        return "with so many channels the zeros would cost too much"
    return _merge_groups(node, op, op.groups)


def _merge_groups(node: Node, op: ops.Conv, together: int) -> Node:
    x, weights, _ = node.inputs
    count, *kernel, depth = weights.shape
    value = blank(weights, (count, *kernel, together * depth))
    for row in range(count):
        start = row // (count // op.groups) % together * depth
        value[row, ..., start : start + depth] = weights.value[row]
    return _with_weights(node, replace(op, groups=op.groups // together), x, value)


@rule()
def multiplier_by_repeats(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    if not 1 < op.groups == node.inputs[0].shape[3] < node.shape[3]:
        return None
    x, *constants = node.inputs
    repeated = take(x, 3, np.arange(node.shape[3]) // (node.shape[3] // op.groups))
    return replace(node, op=replace(op, groups=node.shape[3]), inputs=(repeated, *constants))


@rule()
def groups_apart(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    if op.groups == 1 or node.inputs[1].shape[3] == 1:
        return None
    x, weights, bias = node.inputs
    fitting = range(1, max(MAX_DENSE_DEPTH // 2 // weights.shape[3], 1) + 1)
    together = max(count for count in fitting if op.groups % count == 0)
    if together > 1:
        return _merge_groups(node, op, together)
    if op.groups > MAX_TILES:
        return "it has too many groups"
    channels, rows = (np.split(np.arange(y.shape[3]), op.groups) for y in (x, node))
    inputs = [
        (take(x, 3, part), for_outputs(weights, own), for_outputs(bias, own))
        for part, own in zip(channels, rows, strict=True)
    ]
    return concat([replace(node, op=replace(op, groups=1), inputs=group) for group in inputs], 3)


@rule()
def stride_into_depth(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A block of stride x stride pixels becomes one pixel, and the kernel is cut up to match."""
    if op.window.stride == (1, 1):
        return None
    if op.groups > 1 or op.window.dilation != (1, 1):
        return "it is grouped or dilated"
    (x, weights), (sh, sw), (kh, kw) = node.inputs[:2], op.window.stride, op.window.kernel
    kernel = -(-kh // sh), -(-kw // sw)
    height, width = node.shape[1] + kernel[0] - 1, node.shape[2] + kernel[1] - 1
    top, left = op.window.pads[:2]
    missing = height * sh - top - x.shape[1], width * sw - left - x.shape[2]
    x = build.pad(x, border((top, left, *(max(count, 0) for count in missing))))
    x = take(take(x, 1, range(height * sh)), 2, range(width * sw))
    blocks = build.transpose(reshape(x, (-1, sh, width, sw * x.shape[3])), (0, 2, 1, 3))
    value = blank(weights, (node.shape[3], kernel[0] * sh, kernel[1] * sw, x.shape[3]))
    value[:, :kh, :kw] = weights.value
    value = value.reshape(len(value), kernel[0], sh, kernel[1], -1).swapaxes(2, 3)
    return _with_weights(
        node,
        replace(op, window=Window(kernel)),
        reshape(blocks, (x.shape[0], height, width, -1)),
        value.reshape(len(value), *kernel, -1),
    )


@rule()
def stride_by_slicing(node: Node, op: WINDOWED, _: Uses) -> Outcome:
    """At the largest proper divisor of each stride, and then only every so many results."""
    if op.window.stride == (1, 1):
        return None
    rows, columns = (
        max(d for d in (1, 2, 3) if s % d == 0 and (d == 1 or d < s)) for s in op.window.stride
    )
    dense = replace(node, op=replace(op, window=replace(op.window, stride=(rows, columns))))
    steps = 1, op.window.stride[0] // rows, op.window.stride[1] // columns, 1
    kept = (range(0, size * step, step) for size, step in zip(node.shape, steps, strict=True))
    return build.apply(ops.Slice(tuple(kept)), dense)


@rule()
def dilation_by_zeros(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    if not 1 < max(op.window.dilation) < 8:
        return None
    (x, weights), (dh, dw) = node.inputs[:2], op.window.dilation
    value = blank(weights, (node.shape[3], *op.window.extent, weights.shape[3]))
    value[:, ::dh, ::dw] = weights.value
    window = replace(op.window, kernel=op.window.extent, dilation=(1, 1))
    return _with_weights(node, replace(op, window=window), x, value)


@rule()
def transposed_as_conv(node: Node, op: ops.ConvTranspose, _: Uses) -> Outcome:
    """out[s q + a] is the sum over t of x[q + t] w[a + pad - s t]: a convolution for each phase a.

    The phases of the width go into the channels, and those of the height side by side, so that
    reshaping alone interleaves them.
    """
    x, weights, bias = node.inputs
    (sh, sw), count = op.window.stride, node.shape[3]
    size = -(-node.shape[1] // sh), -(-node.shape[2] // sw)
    rows = np.tile(np.arange(count), sw)

    def offsets(axis: int, phases: Sequence[int]) -> range:
        pad, stride, kernel = op.window.pads[axis], op.window.stride[axis], op.window.kernel[axis]
        first, last = -((kernel - 1 - min(phases) - pad) // stride), (max(phases) + pad) // stride
        # The kernel reaches at least so far that neither pad is negative.
        return range(min(first, 0), max(last, min(first, 0), x.shape[axis + 1] - size[axis]) + 1)

    strips = []
    for a in range(sh):
        down, across = offsets(0, [a]), offsets(1, range(sw))
        value = np.stack([blank(weights, (count, len(down), len(across), x.shape[3]))] * sw)
        for b, i, j in np.ndindex(sw, len(down), len(across)):
            tap = a + op.window.pads[0] - sh * down[i], b + op.window.pads[1] - sw * across[j]
            if all(0 <= k < length for k, length in zip(tap, op.window.kernel, strict=True)):
                value[b, :, i, j] = weights.value[:, tap[0], tap[1]]
        after = size[0] - x.shape[1] + down[-1], size[1] - x.shape[2] + across[-1]
        window = Window((len(down), len(across)), pads=(-down[0], -across[0], *after))
        constants = for_outputs(weights, rows, np.concatenate(value)), for_outputs(bias, rows)
        strips.append(replace(node, op=ops.Conv(window, clamp=op.clamp), inputs=(x, *constants)))
    whole = reshape(concat(strips, 2), (x.shape[0], size[0] * sh, size[1] * sw, count))
    return take(take(whole, 1, range(node.shape[1])), 2, range(node.shape[2]))


def _rounds_alike(pool: Node) -> str | None:
    return None if isinstance(pool.op, ops.MaxPool) else in_floats(pool)


@rule(guard=_rounds_alike)
def pool_by_axes(node: Node, op: ops.MaxPool | ops.AveragePool, _: Uses) -> Outcome:
    if 1 in op.window.kernel:
        return None
    (kh, kw), (sh, sw), (dh, dw) = op.window.kernel, op.window.stride, op.window.dilation
    top, left, bottom, right = op.window.pads
    across = replace(op, window=Window((1, kw), (1, sw), (1, dw), (0, left, 0, right)))
    down = replace(op, window=Window((kh, 1), (sh, 1), (dh, 1), (top, 0, bottom, 0)))
    return build.apply(down, build.apply(across, *node.inputs))


@rule(guard=_rounds_alike)
def whole_pool_as_reduce(node: Node, op: ops.MaxPool | ops.AveragePool, _: Uses) -> Outcome:
    if op.window.kernel != node.inputs[0].shape[1:3] or any(op.window.pads):
        return None
    return build.reduce("max" if isinstance(op, ops.MaxPool) else "mean", node.inputs[0], [1, 2])


@rule(guard=in_floats)
def average_as_conv(node: Node, op: ops.AveragePool, _: Uses) -> Outcome:
    """Zeros count in the convolution's average, so the edges are scaled back up."""
    (x,), area = node.inputs, np.prod(op.window.kernel)
    mean = build.conv(x, np.full((x.shape[3], *op.window.kernel, 1), 1 / area), window=op.window)
    counts = op.sums(np.ones((1, *x.shape[1:3], 1)))[1]
    return build.binary("mul", mean, area / counts) if any(op.window.pads) else mean


@rule()
def average_by_regions(node: Node, op: ops.AveragePool, _: Uses) -> Outcome:
    return op.decompose(node)


@rule(guard=in_floats)
def bilinear_by_upsample(node: Node, op: ops.Bilinear, _: Uses) -> Outcome:
    return bilinear_by_filter(node, op, build.conv)


def bilinear_by_filter(
    node: Node, op: ops.Bilinear, conv: Callable[[Node, Array], Node]
) -> Outcome:
    """Repeating each pixel n times and averaging n neighbours draws the same straight lines."""
    if op.coordinates == "align_corners":
        return "it aligns the corners"
    (x,) = node.inputs
    (fh, over_h), (fw, over_w) = (divmod(node.shape[axis], x.shape[axis]) for axis in (1, 2))
    if over_h or over_w or max(fh, fw) > 8:
        return "its factors are not whole, or are over 8"
    for axis in (1, 2):
        x = concat([take(x, axis, [0]), x, take(x, axis, [x.shape[axis] - 1])], axis)
    x = build.apply(ops.Upsample((fh, fw)), x)
    centred = op.coordinates == "half_pixel"
    halves = [[0.5, 0.5] if centred and n % 2 == 0 else [1.0] for n in (fh, fw)]
    taps = np.outer(
        *(np.convolve(np.ones(n), y) / n for n, y in zip((fh, fw), halves, strict=True))
    )
    x = conv(x, np.tile(taps[None, :, :, None], (x.shape[3], 1, 1, 1)))
    for axis, n in ((1, fh), (2, fw)):
        start = n - (taps.shape[axis - 1] // 2 if centred else 0)
        x = take(x, axis, range(start, start + node.shape[axis]))
    return x


@rule(guard=in_floats)
def bilinear_by_matrices(node: Node, op: ops.Bilinear, _: Uses) -> Outcome:
    (x,) = node.inputs
    for axis in (1, 2):
        matrix = op.matrix(axis, x.shape[axis])
        if not np.array_equal(matrix, np.eye(x.shape[axis])):
            x = build.move_axis(build.dense(build.move_axis(x, axis, -1), matrix), -1, axis)
    return x


@rule(guard=in_floats)
def constant_matmul_as_conv(node: Node, op: ops.MatMul, _: Uses) -> Outcome:
    a, b = node.inputs
    if b.constant and b.size == np.prod(b.shape[-2:]):
        return build.dense(a, b.value.reshape(b.shape[-2:]).T)
    if a.constant and a.size == np.prod(a.shape[-2:]):
        product = build.dense(build.move_axis(b, -1, -2), a.value.reshape(a.shape[-2:]))
        return build.move_axis(product, -1, -2)
    return "neither operand is one constant matrix"


@rule()
def arg_max_by_max(node: Node, op: ops.ArgMax, _: Uses) -> Outcome:
    """Each index scores itself, plus the row's length unless it holds the maximum: least wins."""
    x = node.inputs[0]
    if not x.element.quantized or x.shape[-1] > 1 << 14:
        return "it is not quantized, or its rows are too long for 16 bits"
    length, scale, counts = x.shape[-1], x.element.tensor_scale, quantized(np.int16, 1.0)
    below = build.apply(
        ops.Binary("sub", clamp=(0.0, scale)),
        build.reduce("max", x, [-1]),
        x,
        element=quantized(x.element.dtype, scale),
    )
    shape = (1,) * (x.rank - 1) + (-1,)
    weight = build.constant(np.reshape(length, shape), quantized(np.int16, 1 / scale))
    below = build.convert(below, quantized(np.int16, scale))
    penalty = build.apply(ops.Binary("mul"), below, weight, element=counts)
    scores = build.binary("add", penalty, build.constant(np.arange(length).reshape(shape), counts))
    return build.convert(reshape(build.reduce("min", scores, [-1]), node.shape), INDEX)


RULES: tuple[Rule, ...] = (
    pointwise_as_one_image,
    symmetric_weights,
    pad_first,
    groups_as_dense,
    multiplier_by_repeats,
    groups_apart,
    stride_into_depth,
    dilation_by_zeros,
    transposed_as_conv,
    whole_pool_as_reduce,
    pool_by_axes,
    stride_by_slicing,
    average_as_conv,
    average_by_regions,
    bilinear_by_upsample,
    bilinear_by_matrices,
    constant_matmul_as_conv,
    arg_max_by_max,
)
