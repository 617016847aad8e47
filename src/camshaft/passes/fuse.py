"""Folding a convolution's neighbours into it. With y = W x + b and per-channel s and t:

    s y + t = (s W) x + (s b + t)          W (s x + t) + b = (W s) x + (W t + b)

The second needs a convolution with no padding, which would be zero and not t.
"""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from camshaft.ir import Array, Node, Outcome, Rule, Uses, Window, build, ops, rule
from camshaft.ir.integer import is_integer
from camshaft.passes.driver import by_constant, in_floats, in_integers, is_float, remake
from camshaft.passes.sentinels import HUGE, sentinels_in
from camshaft.passes.weights import in_float_weights, is_float_conv, per_input, reweighted

LARGEST_FILTER = 49  # taps; a larger average is quicker as a pool
LARGEST_BIAS = 1e6  # a larger one is a sentinel


@rule("mul", "add")
def into_producer(node: Node, op: ops.Binary, uses: Uses) -> Outcome:
    found = _per_channel(node, op.function)
    if not found or not is_float_conv(found[0]):
        return None
    conv, factor = found
    if ops.clamp_of(conv.op) != ops.UNCLAMPED:
        return "an activation lies between it and the convolution"
    if uses[conv] > 1:
        return "the convolution has another reader"
    weights, bias = conv.inputs[1].value, conv.inputs[2].value
    if op.function == "add":
        return reweighted(conv, weights, bias + factor)
    return reweighted(conv, weights * factor[:, None, None, None], bias * factor)


@rule(guard=in_float_weights)
def into_reader(node: Node, op: ops.Conv, uses: Uses) -> Outcome:
    scaled, shifted = (_per_channel(node.inputs[0], function) for function in ("mul", "add"))
    if not (found := scaled or shifted):
        return None
    if uses[node.inputs[0]] > 1:
        return "the product or sum has another reader"
    weights, bias = node.inputs[1].value, node.inputs[2].value
    if scaled:
        return reweighted(node, weights * per_input(node, found[1]), bias, found[0])
    if any(op.window.pads):
        return "its padding would not be shifted"
    shift = (weights * per_input(node, found[1])).sum(axis=(1, 2, 3))
    return reweighted(node, weights, bias + shift, found[0])


@rule(guard=in_float_weights)
def sentinel_out_of_bias(node: Node, op: ops.Conv | ops.ConvTranspose, _: Uses) -> Outcome:
    """A bias that masks some channels becomes a sum of its own, so that it sets no range."""
    weights, bias = (x.value for x in node.inputs[1:])
    if np.abs(bias).max(initial=0) < LARGEST_BIAS:
        return None
    masked = (np.abs(bias) >= LARGEST_BIAS) & np.isin(bias, sentinels_in(bias))
    if not masked.any():
        return None
    unclamped = replace(node, op=replace(op, clamp=ops.UNCLAMPED))
    conv = reweighted(unclamped, weights, np.where(masked, 0, bias))
    total = build.binary("add", conv, np.where(masked, bias, 0))
    return replace(total, op=ops.Binary("add", clamp=op.clamp))


@rule("mul", "add")
def merge_affine(node: Node, op: ops.Binary, uses: Uses) -> Outcome:
    """Any run of per-channel products and sums becomes one product, then one sum."""
    for outer, inner in (("mul", "mul"), ("add", "add"), ("mul", "add")):
        last = _per_channel(node, outer)
        first = last and uses[last[0]] == 1 and _per_channel(last[0], inner)
        if last and first:
            x = first[0] if outer == inner else build.binary("mul", first[0], last[1])
            merged = first[1] * last[1] if outer == "mul" else first[1] + last[1]
            return replace(build.binary(inner, x, merged), sources=last[0].sources)
    return None


@rule("clip", guard=in_floats)
def fuse_clip(node: Node, op: ops.Unary, uses: Uses) -> Outcome:
    """Clipping a clipped value clips its bounds: [0, 1] then [2, 3] is [2, 2]."""
    (x,) = node.inputs
    if isinstance(x.op, ops.Unary) and x.op.function == "clip":
        bounds = op.evaluate(np.array(x.op.parameters)).tolist()
        return replace(x, op=ops.Unary("clip", tuple(bounds)))
    affine = _per_channel(x, "add") or _per_channel(x, "mul")  # it has yet to fold
    fusable = ops.applies(x.op, "add", "sub", "mul") or not isinstance(x.op, ops.Binary)
    if not isinstance(x.op, ops.Clamped) or not fusable or affine:
        return None
    if uses[x] != 1:
        return "its operand has another reader"
    low, high = op.evaluate(np.array(x.op.clamp)).tolist()
    return replace(x, op=replace(x.op, clamp=(low, high)))


@rule("clip", guard=in_integers)
def fuse_quantized_clip(node: Node, op: ops.Unary, uses: Uses) -> Outcome:
    """Training writes a narrow width as a Clip on the integers, which a layer's clamp can do."""
    (x,), element = node.inputs, node.element
    if x.element != element:
        return None
    if tuple(element.store(np.array(op.parameters))) == element.limits:
        return x
    if isinstance(x.op, ops.Unary) and x.op.function == "clip" and is_integer(x):
        return replace(
            x, op=ops.Unary("clip", tuple(op.evaluate(np.array(x.op.parameters)).tolist()))
        )
    fusable = ops.applies(x.op, "add", "sub", "mul") or not isinstance(x.op, ops.Binary)
    if not isinstance(x.op, ops.Clamped) or not fusable or not is_integer(x):
        return None
    if uses[x] != 1:
        return "its operand has another reader"
    return ops.with_clamp(x, *op.evaluate(np.array(x.op.clamp)).tolist())


@rule()
def fuse_pad(node: Node, op: ops.Conv | ops.MaxPool | ops.AveragePool, _: Uses) -> Outcome:
    """Exact on quantized nodes too, where padding is the zero point either way."""
    padding = node.inputs[0].op
    if not isinstance(padding, ops.Pad) or any(padding.widths[0] + padding.widths[3]):
        return None
    (x,), ((top, bottom), (left, right)) = node.inputs[0].inputs, padding.widths[1:3]
    sums = np.add(op.window.pads, (top, left, bottom, right)).tolist()
    window = replace(op.window, pads=tuple(sums))
    if isinstance(op, ops.MaxPool):
        floor = x.op.clamp[0] if isinstance(x.op, ops.Clamped) else np.finfo(np.float32).min
        meets_input = max(sums[::2]) < window.kernel[0] and max(sums[1::2]) < window.kernel[1]
        loses = padding.value <= floor and meets_input and window.dilation == (1, 1)
        return remake(node, replace(op, window=window), x) if loses else "the padding could win"
    if padding.value != 0:
        return "the padding is not zero"
    if isinstance(op, ops.Conv):
        return remake(node, replace(op, window=window), x, *node.inputs[1:])
    taps = window.kernel[0] * window.kernel[1]
    if any(op.window.pads) or not is_float(node) or taps > LARGEST_FILTER:
        return "the pool is padded, quantized or too large for a convolution"
    return build.conv(x, np.full((x.shape[3], *window.kernel, 1), 1 / taps), window=window)


@rule(guard=in_float_weights)
def fuse_space_to_depth(node: Node, op: ops.Conv, uses: Uses) -> Outcome:
    """Strided slices stacked on the channels, then a convolution, are one strided convolution."""
    if op.groups > 1:
        return None
    stack, window = node.inputs[0], op.window
    if stack.op != ops.Concat(3) or uses[stack] > 1 or window.dilation != (1, 1):
        return None
    slices = [part.op.ranges for part in stack.inputs if isinstance(part.op, ops.Slice)]
    if len(slices) < len(stack.inputs) or len({part.inputs for part in stack.inputs}) > 1:
        return None
    (x,), sh, sw = stack.inputs[0].inputs, slices[0][1].step, slices[0][2].step
    batch, height, width, channels = x.shape
    if sh * sw != len(slices) or height % sh or width % sw:
        return "the slices are not one for each pixel of a block"
    old = node.inputs[1].value
    weights = np.zeros((len(old), old.shape[1] * sh, old.shape[2] * sw, channels), np.float32)
    for ranges, start in zip(slices, accumulate([0] + [channels] * len(slices)), strict=False):
        i, j = ranges[1].start, ranges[2].start
        phase = (range(batch), range(i, height, sh), range(j, width, sw), range(channels))
        if ranges != phase or i >= sh or j >= sw:
            return "a slice is not a whole phase of the image"
        weights[:, i::sh, j::sw] += old[..., start : start + channels]
    top, left, bottom, right = window.pads
    wide = Window(
        kernel=(weights.shape[1], weights.shape[2]),
        stride=(window.stride[0] * sh, window.stride[1] * sw),
        pads=(top * sh, left * sw, bottom * sh, right * sw),
    )
    return remake(node, replace(op, window=wide), x, build.constant(weights), node.inputs[2])


@rule()
def fuse_channel_order(
    node: Node, op: ops.Conv | ops.ConvTranspose | ops.Gather, uses: Uses
) -> Outcome:
    """A reordering of channels goes into the weights of the convolution after or before it."""
    if is_float_conv(node) and isinstance(gather := node.inputs[0].op, ops.Gather):
        (x,), (weights, bias) = node.inputs[0].inputs, (w.value for w in node.inputs[1:])
        whole = gather.axis == 3 and sorted(gather.indices) == list(range(x.shape[3]))
        if whole and weights.shape[3] == x.shape[3]:
            return reweighted(node, weights[..., np.argsort(gather.indices)], bias, x)
        return "it is grouped, or the Gather is no permutation of its channels"
    if isinstance(op, ops.Gather) and op.axis == 3 and is_float_conv(node.inputs[0]):
        (conv,), kept = node.inputs, list(op.indices)
        weights, bias = (w.value for w in conv.inputs[1:])
        dense = weights.shape[3] == conv.inputs[0].shape[3]
        if uses[conv] == 1 and dense and node.size <= conv.size:
            return reweighted(conv, weights[kept], bias[kept])
        return "the convolution is grouped, has another reader, or would grow"
    return None


@rule("mul", "add")
def affine_as_depthwise(node: Node, op: ops.Binary, uses: Uses) -> Outcome:
    """What no convolution could take in becomes one: a single rounding, and exact factors."""
    summed = _per_channel(node, "add")
    x, bias = summed or (node, None)
    scaled = _per_channel(x, "mul") if x is node or uses[x] == 1 else None
    if not (summed or scaled) or (node.inputs[1].size == 1 and not (summed and scaled)):
        return None
    x, factor = scaled or (x, np.ones(node.shape[-1]))
    conv = build.conv(build.as_image(x), factor.reshape(-1, 1, 1, 1), bias)
    return build.reshape(conv, node.shape)


def _per_channel(node: Node, function: str) -> tuple[Node, Array] | None:
    """(x, a value for each channel). A mask's huge constants are left for the quantizer to see."""
    found = by_constant(node, function)
    if not found or not node.rank or found[1].size != found[1].shape[-1]:
        return None
    if not np.all((found[1] > -HUGE) & (found[1] < LARGEST_BIAS)):
        return None
    return found[0], np.broadcast_to(found[1].ravel(), node.shape[-1:])


RULES: tuple[Rule, ...] = (
    sentinel_out_of_bias,
    into_producer,
    merge_affine,
    into_reader,
    fuse_clip,
    fuse_quantized_clip,
    fuse_pad,
    fuse_space_to_depth,
    fuse_channel_order,
)
