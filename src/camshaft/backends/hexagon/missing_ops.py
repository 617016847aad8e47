"""Workarounds for the kernels that QNN has no cost for, which it counts as `Missing Ops`.

Such a kernel can be a thousand times slower than its neighbours. Each form was found on the real
compiler, and each replacement is as close to the reference as the NPU's own kernel would be.
"""

from dataclasses import replace
from math import prod

import numpy as np

from camshaft.backends.hexagon.support import check_support, is_staged_pool
from camshaft.ir import Array, Element, Graph, Node, Window, build, ops, quantized
from camshaft.ir.rules import Outcome, Rule, Uses, rule
from camshaft.ir.trace import named_pass
from camshaft.passes.driver import in_integers, in_turn
from camshaft.passes.rewrites.lanes import unit_conv
from camshaft.passes.rewrites.pooling import step_by_pool

_BLOCK_CHANNELS = 32  # of the NPU's tensor layout
_THIN = 8  # channels; a ConvTranspose to fewer leaves its result flat
_LONGEST_KERNEL = 32  # a side of a Conv that has a cost
# The square pools that have kernels of their own, as (side, stride).
_PADDED_POOLS = {(2, 2), (3, 1), (3, 2), (5, 1), (5, 2)}
_UNPADDED_POOLS = {*_PADDED_POOLS, (5, 3), (7, 1), (7, 2)}
_UNCOSTED_AT_16_BITS = ("ceil", "cos", "round", "sign", "sin")
_KEEPS_LAYOUT = (ops.Binary, ops.Convert, ops.Movement, ops.Unary)


@named_pass("kernels without a cost")
def with_costed_kernels(graph: Graph) -> Graph:
    graph = in_turn(graph, _WORKAROUNDS, in_integers, check_support)
    return in_turn(graph, _FP16_WORKAROUNDS, _in_fp16, check_support)


def may_lack_cost(node: Node) -> bool:
    """Whether it is of a known form that has no workaround. Many of those in FP16 do have costs."""
    if node.element.quantized:
        return node.element.width == 16 and ops.applies(node.op, *_UNCOSTED_AT_16_BITS)
    return node.element.dtype.kind == "f" and not isinstance(node.op, ops.Convert | ops.Reshape)


@rule()
def _average_by_other_kernels(node: Node, op: ops.AveragePool, _: Uses) -> Outcome:
    """The 16-bit pool takes most windows, but comes last: on v81 it is a scalar kernel."""
    window, (x,) = op.window, node.inputs
    if _has_pool_kernel(window, x) and not is_staged_pool(node):  # a Conv rounds only once
        return "QNN has a kernel for its window"
    if window.kernel in ((x.shape[1], 1), (1, x.shape[2])) and window == Window(window.kernel):
        return replace(node, op=ops.Reduce("mean", (1 if window.kernel[1] == 1 else 2,)))
    if max(window.kernel) > _LONGEST_KERNEL:
        return build.convert(at_16_bits(node), node.element)
    if not any(window.pads):
        return _average_by_conv(node, window)
    # The padding counts in a Conv's average. At 16 bits, scaling the edges back up loses nothing.
    mean = _average_by_conv(at_16_bits(node), window)
    factors = prod(window.kernel) / op.sums(np.ones((1, *x.shape[1:3], 1)))[1]
    return build.convert(
        _with_constant(ops.Binary("mul"), mean, factors, mean.element), node.element
    )


def _has_pool_kernel(window: Window, x: Node) -> bool:
    (height, width), (down, across) = window.kernel, window.stride
    square = (height, down) if (height, down) == (width, across) else None
    if any(window.pads):
        return square in _PADDED_POOLS
    return square in _UNPADDED_POOLS or window.kernel in (window.stride, x.shape[1:3])


def _average_by_conv(pool: Node, window: Window) -> Node:
    (x,), area = pool.inputs, prod(window.kernel)
    weights = np.ones((x.shape[3], *window.kernel, 1))
    return replace(unit_conv(x, weights, window, gain=1 / area), element=pool.element)


@rule("min")
def _minimum_at_16_bits(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """At 8 bits it may only be against a constant for each channel."""
    if node.element.width != 8:
        return None
    if any(x.constant and x.size == prod(x.shape[-1:]) for x in node.inputs):
        return None
    return build.convert(at_16_bits(node), node.element)


@rule("prelu")
def _prelu_on_blocks(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    if node.element.width != 8:
        return None
    x, slope = node.inputs
    if slope.size == 1 or not _is_flat(x):
        return None
    image = x if x.rank == 4 else build.as_image(x)
    slope = build.reshape(slope, (1, 1, 1, -1))
    return build.reshape(node.on(_in_blocks(image), slope), node.shape)


@rule()
def _thin_matmul_on_blocks(node: Node, op: ops.MatMul, _: Uses) -> Outcome:
    if node.element.width != 8:
        return None
    a, b = node.inputs
    if a.constant or a.shape[-1] >= _BLOCK_CHANNELS or not (_is_flat(a) and _is_flat(b)):
        return None
    image = build.reshape(a, (1, -1, *a.shape[-2:]))
    return node.on(build.reshape(_in_blocks(image), a.shape), b)


@rule("hardswish")
def _hardswish_as_product(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    if node.element.width != 16:
        return None
    (x,) = node.inputs
    if not _is_flat(x):
        return None
    gate = build.apply(ops.Unary("hardsigmoid", (1 / 6, 0.5)), x, element=_spanning(0, 1))
    return replace(node, op=ops.Binary("mul"), inputs=(x, gate))


@rule("hardsigmoid")
def _hardsigmoid_as_line(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """clip(alpha x + beta, 0, 1). The product may saturate where the clip would act anyway."""
    if node.element.width != 16:
        return None
    (x,), (alpha, beta) = node.inputs, op.parameters
    line = _with_constant(ops.Binary("mul"), x, alpha, _spanning(-beta, 1 - beta))
    return _with_constant(ops.Binary("add", clamp=(0, 1)), line, beta, node.element)


@rule("elu")
def _elu_by_exp(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """max(x, 0) + alpha (exp(min(x, 0)) - 1)."""
    if node.element.width != 16:
        return None
    (x,), (alpha,) = node.inputs, op.parameters
    zero = build.constant(x.element.zero, x.element)
    above, below = (build.binary(side, x, zero) for side in ("max", "min"))
    below = build.apply(ops.Unary("exp"), below, element=_spanning(0, 1))
    below = _with_constant(ops.Binary("add"), below, -1, _spanning(-1, 0))
    if alpha != 1:
        below = _with_constant(ops.Binary("mul"), below, alpha, _spanning(-abs(alpha), abs(alpha)))
    return replace(node, op=ops.Binary("add"), inputs=(above, below))


@rule()
def _strides_without_slice(node: Node, op: ops.Slice, uses: Uses) -> Outcome:
    """At 16 bits, an image's Slice may skip columns. A Gather skips channels, and a pool rows."""
    if node.rank != 4 or node.element.width != 16:
        return None
    (x,), (batch, rows, columns, channels) = node.inputs, op.ranges
    skips_rows = rows.step > 1 and columns.step == 1
    if channels.step == 1:
        return step_by_pool(node, uses) if skips_rows else None
    pixels = ops.Slice((batch, rows, columns, range(x.shape[3])))
    if pixels.shape(x.shape) != x.shape:
        x = build.apply(pixels, x)
        x = _strides_without_slice(x, uses) or x
    return build.apply(ops.Gather(3, tuple(channels)), x)


@rule()
def _channels_padded_by_conv(node: Node, op: ops.Pad, _: Uses) -> Outcome:
    """At 16 bits, a Pad may add only whole blocks of channels."""
    if node.rank != 4 or node.element.width != 16:
        return None
    (x,), before = node.inputs, op.widths[-1][0]
    channels = x.shape[-1]
    blocks = -(-np.array([channels, node.shape[-1]]) // _BLOCK_CHANNELS)
    aligned = not before % _BLOCK_CHANNELS and not channels % _BLOCK_CHANNELS
    if aligned or (not before and blocks[0] == blocks[1]):
        return None
    fill = int(x.element.store(np.asarray(op.value))) - x.element.zero
    weights = np.eye(node.shape[-1], channels, -before)
    fills = np.where(weights.any(axis=1), 0, fill)
    wide = unit_conv(x, weights[:, None, None, :], Window(), bias_steps=fills)
    return build.pad(wide, [*op.widths[:-1], (0, 0)], op.value)


@rule()
def _copy_input_before_window(node: Node, op: ops.Conv | ops.MaxPool, _: Uses) -> Outcome:
    """In FP16, what enters the NPU cannot be padded as it lies."""
    x, *constants = node.inputs
    source = x.behind(ops.Convert | ops.Pad)
    padded = any(op.window.pads) or isinstance(x.op, ops.Pad)
    if not padded or not (isinstance(source.op, ops.Input) or check_support(source)):
        return None
    if isinstance(x.op, ops.Pad):
        return node.on(x.on(build.unary("leaky_relu", x.inputs[0], 1)), *constants)
    return node.on(build.unary("leaky_relu", x, 1), *constants)


@rule("min")
def _minimum_by_maximum(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """min(a, b) = -max(-a, -b)."""

    def negated(x: Node) -> Node:
        if x.constant:
            return build.constant(-x.value, x.element)
        return build.binary("mul", x, build.constant(-1, x.element))

    result = negated(build.binary("max", *map(negated, node.inputs)))
    return replace(result, op=ops.Binary("mul", clamp=op.clamp))


def _in_fp16(node: Node) -> str | None:
    """The NPU runs float32 in FP16 too."""
    in_floats = all(x.element.dtype.kind == "f" for x in (node, *node.inputs))
    return None if in_floats else "it is not in floats"


def _is_flat(x: Node) -> bool:
    """Whether QNN may hold it in plain rows, and not in the blocks that a Conv or a pool writes."""
    pending, seen = {x}, set[Node]()
    while pending:
        seen.add(node := pending.pop())
        op = node.op
        thin = isinstance(op, ops.ConvTranspose) and node.shape[3] < _THIN
        if thin or isinstance(op, ops.Input | ops.Reshape) or check_support(node):
            return True
        if isinstance(op, _KEEPS_LAYOUT) and not isinstance(op, ops.MaxPool):
            pending |= set(node.inputs) - seen
    return False


def _in_blocks(image: Node) -> Node:
    return unit_conv(image, np.ones((image.shape[3], 1, 1, 1)), Window())


def at_16_bits(node: Node) -> Node:
    """Each 8-bit value is one of the wider type's."""
    if node.element.width == 16:
        return node

    def wider(narrow: Element) -> Element:
        return quantized(np.int16, narrow.tensor_scale / 257, (narrow.zero + 128) * 257 - 32768)

    def widened(x: Node) -> Node:
        if x.constant:
            return build.constant(x.value.astype(np.int32) * 257 + 128, wider(x.element))
        return build.convert(x, wider(x.element))

    return replace(node, inputs=tuple(map(widened, node.inputs)), element=wider(node.element))


def _spanning(low: float, high: float) -> Element:
    """The 16-bit type for this range and zero."""
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / 65535 or 1
    return quantized(np.int16, scale, round(-low / scale) - 32768)


def _with_constant(op: ops.Binary, x: Node, real: Array | float, result: Element) -> Node:
    element = _spanning(float(np.min(real)), float(np.max(real)))
    constant = build.constant(element.store(np.asarray(real)), element)
    return build.apply(op, x, build.with_rank(constant, x.rank), element=result)


_WORKAROUNDS: tuple[Rule, ...] = (
    _average_by_other_kernels,
    _minimum_at_16_bits,
    _prelu_on_blocks,
    _thin_matmul_on_blocks,
    _hardswish_as_product,
    _hardsigmoid_as_line,
    _elu_by_exp,
    _strides_without_slice,
    _channels_padded_by_conv,
)
_FP16_WORKAROUNDS: tuple[Rule, ...] = (_copy_input_before_window, _minimum_by_maximum)
