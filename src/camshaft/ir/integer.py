"""Running a node on stored values, and the fixed-point factors and tables that operators share.

With each operator's `steps`, this is the specification of the generated C. A node is an integer
node when it and all of its inputs are quantized, but for indices and coordinates. Activations into
and out of one have one width; only Convert changes it. Under Rounding.FLOAT every float step is a
single float32 operation, never fused.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from camshaft.ir import fixed_point, litert_unary, ops
from camshaft.ir.graph import Node
from camshaft.ir.types import Array, Element, Rounding, quantized

F32 = np.float32
SOFTMAX_ONE = 1 << 15  # e^0 in the table of Rounding.FLOAT


def evaluate(node: Node, inputs: list[Array], rounding: Rounding) -> Array:
    """A node's stored values from its inputs'. Opaque nodes need a runtime: see `execute`."""
    op, form = node.op, node.op.integer_form
    with np.errstate(all="ignore"):
        if form in (ops.IntegerForm.PICKS, ops.IntegerForm.STORED):
            result = op.pick(node, rounding, *inputs)
        elif form is ops.IntegerForm.RESCALES and is_integer(node):
            centred = [
                operand.element.real(x)
                if op.role(index) in ops.PLACES
                else x.astype(np.int64) - operand.element.zeros(x.ndim)
                for index, (x, operand) in enumerate(zip(inputs, node.inputs, strict=True))
            ]
            steps = op.steps(node, rounding, *centred)
            result = np.clip(steps + node.element.zero, *output_limits(node, rounding))
        else:
            reals = [
                operand.element.real(x) for x, operand in zip(inputs, node.inputs, strict=True)
            ]
            result = node.element.store(op.evaluate(*reals), rounding)
    return np.asarray(result, node.element.dtype)


def only_picks(op: ops.Op) -> bool:
    """Whether every output value is one of the input values, so that no scale may change."""
    return op.integer_form is ops.IntegerForm.PICKS


def has_integer_form(op: ops.Op) -> bool:
    return op.integer_form is not ops.IntegerForm.NONE


def is_integer(node: Node) -> bool:
    return node.element.quantized and all(operand.element.quantized for operand in node.data)


def widened_bytes(layer: Node) -> Node | None:
    """The bytes behind a dense convolution's 16-bit input, if that has their very steps."""
    if not isinstance(layer.op, ops.Conv) or layer.op.groups > 1:
        return None
    x = layer.inputs[0]
    if not isinstance(x.op, ops.Convert):
        return None
    narrow = x.inputs[0].element
    is_byte = narrow.dtype == np.int8 and isinstance(narrow.scale, float)
    return x.inputs[0] if is_byte and x.element == quantized("int16", narrow.scale) else None


def output_limits(node: Node, rounding: Rounding) -> tuple[int, int]:
    """The lowest and highest stored value, with the fused activation."""
    low, high = node.element.store(np.array(ops.clamp_of(node.op)), rounding)
    return int(low), int(high)


def product_factor(a: Element, b: Element, output: Element) -> Array:
    """The output steps in one step of a product."""
    return np.asarray(a.scales().astype(np.float64) * b.scales() / output.scales(), np.float64)


def rescale(total: Array, factor: Any, rounding: Rounding, wide: bool = False) -> Array:
    """An accumulator in output steps. `wide` is LiteRT's rule for 64-bit accumulators."""
    if rounding is Rounding.FLOAT:
        return np.asarray(np.rint(total.astype(F32) * np.asarray(factor, F32)))
    scale = fixed_point.scale_wide if wide else fixed_point.scale
    return scale(total, *fixed_point.split(factor))


def rounds_once(node: Node, rounding: Rounding) -> bool:
    """Whether a convolution's sums take one float64 product, with ties away from zero."""
    return rounding is Rounding.TFLITE and isinstance(node.op, ops.Conv) and node.op.rounds_once


def add_factors(node: Node) -> tuple[int, float, float, float]:
    """LiteRT's sum: the bits that both inputs are raised by, their factors, and the sum's."""
    a, b = (operand.element.tensor_scale for operand in node.inputs)
    bits = 20 if node.element.width == 8 else 15
    common = 2 * max(a, b)
    return bits, a / common, b / common, common / ((1 << bits) * node.element.tensor_scale)


def mean_factor(node: Node) -> tuple[Array, Array]:
    """LiteRT's multiplier and shift for a Reduce: a mean divides the multiplier by the count."""
    assert isinstance(node.op, ops.Reduce)
    (x,) = node.inputs
    multiplier, shift = fixed_point.split(x.element.tensor_scale / node.element.tensor_scale)
    if node.op.function == "sum":
        return multiplier, shift
    count = x.size // node.size
    bits = min(count.bit_length() - 1, 32, 31 + int(shift))
    return (multiplier << bits) // count, shift - bits


def softmax_rounding(node: Node, rounding: Rounding) -> Rounding:
    """LiteRT's softmax has one output type at each width. Any other follows the float rule."""
    foreign = node.element != litert_unary.fixed_output("Softmax", node.element.width)
    return Rounding.FLOAT if foreign else rounding


def softmax_reciprocals() -> Array:
    """The 513 points of 1 / (1 + x) over [0, 1], with which LiteRT divides at 16 bits."""
    return litert_unary.knots(lambda x: 1 / (1 + x), 0.0, 1.0, SOFTMAX_ONE)


def softmax_powers(x: Element, rounding: Rounding) -> Array:
    """The table of e^-d, indexed by the steps d below the row's maximum."""
    below = np.arange(1 << x.width)
    if rounding is Rounding.FLOAT:
        return np.asarray(np.rint(np.exp(-below * x.tensor_scale) * SOFTMAX_ONE), np.int64)
    if x.width > 8:  # interpolated in a table that ends at e^-10
        exp = litert_unary.knots(np.exp, -10.0, 0.0, SOFTMAX_ONE)
        steps = rescale(-below, min(x.tensor_scale / (10 / 65535), 1 << 14), rounding)
        return litert_unary.interpolate(exp, np.maximum(steps + 32767, -32768))
    multiplier, shift = fixed_point.split(min(x.tensor_scale * (1 << 26), fixed_point.ONE - 1))
    reach = (31 << 26) >> shift
    powers = fixed_point.exp_of_negative(fixed_point.high_product(-below << shift, multiplier))
    return np.where(below <= reach, powers, 0)


def bilinear_taps(node: Node, axis: int, rounding: Rounding) -> tuple[Array, Array, Array]:
    """For each output index: the two input indices, and the second's share in 1024ths."""
    op = node.op
    assert isinstance(op, ops.Bilinear)
    length, size = node.inputs[0].shape[axis], node.shape[axis]
    if rounding is Rounding.FLOAT:
        first, second, share = op.neighbours(axis, length)
        return first, second, np.rint(share * 1024).astype(np.int64)
    inset = op.coordinates == "align_corners" and size > 1
    step = (1024 * (length - inset) + (size - inset) // 2) // (size - inset)
    position = np.arange(size) * step + (step // 2 - 512 if op.coordinates == "half_pixel" else 0)
    first = np.clip(position // 1024, 0, length - 1)
    return first, np.clip((position + 1023) // 1024, 0, length - 1), position - first * 1024


def requantize(node: Node, rounding: Rounding, x: Array) -> Array:
    return rescale(x, node.inputs[0].element.tensor_scale / node.element.tensor_scale, rounding)


def divide(node: Node, rounding: Rounding, total: Array, count: Any) -> Array:
    """A weighted mean in output steps. LiteRT rounds the stored mean, and keeps the scale."""
    source = node.inputs[0].element
    if rounding is Rounding.FLOAT:
        factor = F32(source.tensor_scale / node.element.tensor_scale) / np.asarray(count, F32)
        return rescale(total, factor, rounding)
    stored = total + source.zero * count
    mean = np.sign(stored) * ((np.abs(stored) + count // 2) // count)
    return requantize(node, rounding, mean - source.zero)
