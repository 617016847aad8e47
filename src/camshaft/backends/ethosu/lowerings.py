"""The rewrites of quantized nodes that only an Ethos-U needs."""

from dataclasses import replace
from itertools import product

import numpy as np

from camshaft.ir import Node, Rounding, Rule, Uses, Window, build, integer, ops, quantized
from camshaft.ir.build import concat, reshape, take
from camshaft.ir.litert_unary import fixed_output
from camshaft.passes.lower_movement import integer_conv
from camshaft.passes.rewrites.staging import copy_by_maximum

BRICK = 16  # the channels that the NPU moves at a time
STRIP_VALUES = 49152  # their 32-bit products take half of a 384 KiB cache


def ramp_by_depthwise(node: Node, _: Uses) -> Node | None:
    """An 8-bit HardSigmoid, by the first weight whose roundings give all 256 of its results."""
    op = node.op
    if not isinstance(op, ops.Unary) or op.function != "hardsigmoid":
        return None
    (x,), (slope, shift) = node.inputs, op.parameters
    if not integer.is_integer(node) or node.element.width > 8 or slope <= 0:
        return None

    def ramp(image: Node, weight: int, nudge: int) -> Node:
        depth, unit = image.shape[3], x.element.step * slope / weight
        gain = build.constant(np.full((depth, 1, 1, 1), weight), quantized("i1", slope / weight))
        bias = build.constant(np.full(depth, round(shift / unit) + nudge), quantized("i4", unit))
        conv = ops.Conv(clamp=(0, 1), groups=depth)
        return build.apply(conv, image, gain, bias, element=node.element)

    every = build.constant(np.arange(-128, 128).reshape(1, 1, -1, 1), x.element)
    table = integer.evaluate(node, [every.value], Rounding.TFLITE)
    for weight, nudge in product(range(127, 63, -1), (0, -1, 1)):  # a nudge settles a tie
        trial = ramp(every, weight, nudge)
        found = integer.evaluate(trial, [part.value for part in trial.inputs], Rounding.TFLITE)
        if np.array_equal(found, table):
            return reshape(ramp(build.as_image(x), weight, nudge), node.shape)
    return None


def table_by_thresholds(node: Node, _: Uses) -> Node | None:
    """Any 8-bit function: one convolution says which thresholds x reaches, one sums their rises."""
    if not isinstance(node.op, ops.Unary) or not integer.is_integer(node) or node.element.width > 8:
        return None
    (x,) = node.inputs
    table = integer.evaluate(node, [np.arange(-128, 128)], Rounding.TFLITE).astype(np.int64)
    rises = np.diff(table)
    counts = np.maximum(np.abs(rises) // 127 + (np.abs(rises) % 127 > 0), np.arange(255) == 0)
    below = np.repeat(np.arange(-128, 127), counts)
    shares = [(rise + i) // n for rise, n in zip(rises, counts, strict=True) for i in range(n)]
    column = build.as_image(reshape(x, (-1, 1)))
    flags = quantized(np.int8, 1.0, -128)
    reached = integer_conv(column, np.ones((len(below), 1)), x.element.zero - below, flags)
    first = table[:1] - node.element.zero
    summed = integer_conv(ops.with_clamp(reached, 0, 1), np.array([shares]), first, node.element)
    return reshape(summed, node.shape)


def softmax_at_16_bits(node: Node, _: Uses) -> Node | None:
    if not isinstance(node.op, ops.Softmax) or not integer.is_integer(node):
        return None
    (x,), output = node.inputs, fixed_output("Softmax", 16)
    if node.element == output:
        return None
    if x.element.width == 8:
        x = build.convert(x, quantized(np.int16, x.element.step))
    return build.convert(replace(node, inputs=(x,), element=output), node.element)


def dilation_by_folding(node: Node, _: Uses) -> Node | None:
    """With d rows laid side by side, rows that were d apart are neighbours.

    Vela would fill the kernel with zeros. Along the width, shifted copies of the input go into
    the channels; where those are too few to copy quickly, Vela keeps that axis and fills it.
    """
    op = node.op
    if not isinstance(op, ops.Conv) or op.groups > 1 or op.window.stride != (1, 1):
        return None
    (x, weights, bias), (dh, dw), (kh, kw) = node.inputs, op.window.dilation, op.window.kernel
    top, left, _bottom, right = op.window.pads
    if dh == 1 or top % dh:
        return None
    (batch, height, width, count), rows = node.shape, -(-x.shape[1] // dh)
    down = -(-height // dh)
    below = down + kh - 1 - top // dh - rows
    x = build.pad(x, [(0, 0), (0, rows * dh - x.shape[1]), (left, right), (0, 0)])
    if x.shape[3] >= BRICK:
        x = concat([take(x, 2, range(i * dw, i * dw + width)) for i in range(kw)], 3)
        weights = build.constant(weights.value.reshape(count, kh, 1, -1), weights.element)
        kw = dw = 1
    window = Window((kh, kw), dilation=(1, dw), pads=(top // dh, 0, below, (kw - 1) * dw))
    folded = reshape(x, (batch, rows, -1, x.shape[3]))
    result = replace(node, op=replace(op, window=window), inputs=(folded, weights, bias))
    unfolded = reshape(result, (batch, down * dh, x.shape[2], count))
    return take(take(unfolded, 1, range(height)), 2, range(width))


def deep_max_by_pool(node: Node, _: Uses) -> Node | None:
    """Vela compares channels one at a time, but pools a brick of them at once."""
    if node.op != ops.Reduce("max", (node.rank - 1,)) or node.inputs[0].shape[-1] <= BRICK:
        return None
    (x,) = node.inputs
    x = build.pad(x, [(0, 0)] * (x.rank - 1) + [(0, -x.shape[-1] % BRICK)], -np.inf)
    bricks = reshape(x, (1, node.size, -1, BRICK))
    pooled = build.apply(ops.MaxPool(Window((1, bricks.shape[2]))), bricks)
    return reshape(build.reduce("max", pooled, [3]), node.shape)


def matmul_in_strips(node: Node, _: Uses) -> Node | None:
    """The U55 and U65 write out the 32-bit products of all the rows, which should stay in SRAM."""
    if not isinstance(node.op, ops.MatMul) or not integer.is_integer(node):
        return None
    a, b = node.inputs
    rows, length = max(STRIP_VALUES // a.shape[-1], 1), a.shape[-2]
    if rows >= length:
        return None
    spans = (range(start, min(start + rows, length)) for start in range(0, length, rows))
    # Vela reads a slice where it lies; a maximum that changes nothing brings it into SRAM.
    strips = (copy_by_maximum(take(a, -2, span)) for span in spans)
    return concat([node.on(strip, b) for strip in strips], -2)


RULES: tuple[Rule, ...] = (
    ramp_by_depthwise,
    table_by_thresholds,
    softmax_at_16_bits,
    dilation_by_folding,
    deep_max_by_pool,
    matmul_in_strips,
)
