"""The rewrites of quantized nodes that only an Ethos-U needs."""

from dataclasses import replace
from itertools import product

import numpy as np

from camshaft.ir import Node, Rounding, Window, build, integer, ops, quantized
from camshaft.ir.build import concat, reshape, take
from camshaft.ir.litert_unary import fixed_output
from camshaft.ir.rules import Outcome, Rule, Uses, rule
from camshaft.ir.tiles import spans_of, tiles_of
from camshaft.passes.driver import in_integers
from camshaft.passes.lower_movement import integer_conv
from camshaft.passes.rewrites.staging import copy_by_maximum

BRICK = 16  # the channels that the NPU moves at a time
TILE_VALUES = 49152  # their 32-bit products take half of a 384 KiB cache


@rule("hardsigmoid", guard=in_integers)
def ramp_by_depthwise(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """An 8-bit HardSigmoid, by the first weight whose roundings give all 256 of its results."""
    (x,), (slope, shift) = node.inputs, op.parameters
    if node.element.width > 8 or slope <= 0:
        return "it has over 8 bits, or does not rise"

    def ramp(image: Node, weight: int, nudge: int) -> Node:
        depth, unit = image.shape[3], x.element.tensor_scale * slope / weight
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
    return "no weight gives all of its results"


@rule(guard=in_integers)
def table_by_thresholds(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """Any 8-bit function: one convolution says which thresholds x reaches, one sums their rises."""
    if node.element.width > 8:
        return "it has over 8 bits"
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


@rule(guard=in_integers)
def softmax_at_16_bits(node: Node, op: ops.Softmax, _: Uses) -> Outcome:
    (x,), output = node.inputs, fixed_output("Softmax", 16)
    if node.element == output:
        return "it has the NPU's own output type already"
    if x.element.width == 8:
        x = build.convert(x, quantized(np.int16, x.element.tensor_scale))
    return build.convert(replace(node, inputs=(x,), element=output), node.element)


@rule()
def dilation_by_folding(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """With d rows laid side by side, rows that were d apart are neighbours.

    Vela would fill the kernel with zeros. Along the width, shifted copies of the input go into
    the channels; where those are too few to copy quickly, Vela keeps that axis and fills it.
    """
    if op.window.dilation[0] == 1:
        return None
    if op.groups > 1 or op.window.stride != (1, 1):
        return "it is grouped or strided"
    (x, weights, bias), (dh, dw), (kh, kw) = node.inputs, op.window.dilation, op.window.kernel
    top, left, _bottom, right = op.window.pads
    if top % dh:
        return "its padding is no multiple of its dilation"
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


@rule("max")
def deep_max_by_pool(node: Node, op: ops.Reduce, _: Uses) -> Outcome:
    """Vela compares channels one at a time, but pools a brick of them at once."""
    if op.axes != (node.rank - 1,) or node.inputs[0].shape[-1] <= BRICK:
        return None
    (x,) = node.inputs
    x = build.pad(x, [(0, 0)] * (x.rank - 1) + [(0, -x.shape[-1] % BRICK)], -np.inf)
    bricks = reshape(x, (1, node.size, -1, BRICK))
    pooled = build.apply(ops.MaxPool(Window((1, bricks.shape[2]))), bricks)
    return reshape(build.reduce("max", pooled, [3]), node.shape)


@rule(guard=in_integers)
def batch_as_channels(node: Node, op: ops.AveragePool | ops.MaxPool, _: Uses) -> Outcome:
    """A pool treats its channels apart, as it does its images."""
    (x,), batch = node.inputs, node.shape[0]
    if batch == 1:
        return None
    images_last = build.transpose(reshape(x, (batch, -1)), (1, 0))
    pooled = node.on(reshape(images_last, (1, *x.shape[1:3], -1)))
    return reshape(build.transpose(reshape(pooled, (-1, batch)), (1, 0)), node.shape)


@rule(guard=in_integers)
def matmul_in_tiles(node: Node, op: ops.MatMul, _: Uses) -> Outcome:
    """The U55 and U65 write out the 32-bit products of all the rows, which should stay in SRAM."""
    a, b = node.inputs
    spans = spans_of(a.shape[-2], max(TILE_VALUES // a.shape[-1], 1))
    if len(spans) < 2:
        return "its products fit as they are"
    tiles = tiles_of([node], ({node.rank - 2: span} for span in spans))
    # Vela reads a slice where it lies; a maximum that changes nothing brings it into SRAM.
    return concat([tile.on(copy_by_maximum(tile.inputs[0]), b) for tile in tiles], -2)


RULES: tuple[Rule, ...] = (
    ramp_by_depthwise,
    table_by_thresholds,
    softmax_at_16_bits,
    dilation_by_folding,
    deep_max_by_pool,
    batch_as_channels,
    matmul_in_tiles,
)
