"""The rewrites of quantized nodes that only an Ethos-U needs."""

from dataclasses import replace

import numpy as np

from camshaft.ir import Node, Rounding, Rule, Uses, build, formulas, integer, ops, quantized
from camshaft.ir.litert_unary import fixed_output
from camshaft.passes.lower_movement import integer_conv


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
    column = build.as_image(build.reshape(x, (-1, 1)))
    flags = quantized(np.int8, 1.0, -128)
    reached = integer_conv(column, np.ones((len(below), 1)), x.element.zero - below, flags)
    first = table[:1] - node.element.zero
    summed = integer_conv(formulas.clamped(reached, 0, 1), np.array([shares]), first, node.element)
    return build.reshape(summed, node.shape)


def softmax_at_16_bits(node: Node, _: Uses) -> Node | None:
    if not isinstance(node.op, ops.Softmax) or not integer.is_integer(node):
        return None
    (x,), output = node.inputs, fixed_output("Softmax", 16)
    if node.element == output:
        return None
    if x.element.width == 8:
        x = build.convert(x, quantized(np.int16, x.element.step))
    return build.convert(replace(node, inputs=(x,), element=output), node.element)


RULES: tuple[Rule, ...] = (table_by_thresholds, softmax_at_16_bits)
