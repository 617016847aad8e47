"""What each operator computes on stored values. This is the specification of the generated C.

A node is an integer node when it and all of its inputs are quantized. Then:

- A Movement, and max and min (Binary or Reduce), have one element type throughout.
- Conv and ConvTranspose have int8 weights, and an int32 bias at the input's scale x the weights'.
- Activations into and out of one node have one width; only Convert changes it.
- div, pow, Select and Opaque have no integer form: they stay float, between Converts.
- Exact works on plain integers, which are never quantized.

Under Rounding.FLOAT every float step is a single float32 operation, never fused.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from camshaft.ir import fixed_point, litert_unary, ops
from camshaft.ir.graph import Node, walk
from camshaft.ir.types import Array, Element, Rounding

F32 = np.float32
SOFTMAX_ONE = 1 << 15  # e^0 in the table of Rounding.FLOAT


def evaluate(node: Node, inputs: list[Array], rounding: Rounding) -> Array:
    """A node's stored values from its inputs'. Opaque nodes need a runtime: see `execute`."""
    op = node.op
    with np.errstate(all="ignore"):
        if isinstance(op, ops.Pad):
            fill = node.element.store(np.asarray(op.value), rounding)
            return np.pad(inputs[0], op.widths, constant_values=fill)
        if only_picks(op) or isinstance(op, ops.Constant | ops.ArgMax):
            result = _pick(node, inputs, rounding)
        elif is_integer(node):
            centred = [
                x.astype(np.int64) - operand.element.zeros(x.ndim)
                for x, operand in zip(inputs, node.inputs, strict=True)
            ]
            steps = _KERNELS[type(op)](node, rounding, *centred)
            result = np.clip(steps + node.element.zero, *output_limits(node, rounding))
        else:
            reals = [
                operand.element.real(x) for x, operand in zip(inputs, node.inputs, strict=True)
            ]
            result = node.element.store(op.evaluate(*reals), rounding)
    return np.asarray(result, node.element.dtype)


def only_picks(op: ops.Op) -> bool:
    """Whether every output value is one of the input values, so that no scale may change."""
    if isinstance(op, ops.Binary | ops.Reduce):
        return op.function in ("max", "min")
    return isinstance(op, ops.Movement)


def has_integer_form(op: ops.Op) -> bool:
    if isinstance(op, ops.Binary):
        return op.function not in ("div", "pow")
    return not isinstance(op, ops.Select | ops.Exact | ops.Opaque)


def is_integer(node: Node) -> bool:
    return node.element.quantized and all(operand.element.quantized for operand in node.inputs)


def output_limits(node: Node, rounding: Rounding) -> tuple[int, int]:
    """The lowest and highest stored value, with the fused activation."""
    low, high = node.element.store(np.array(ops.clamp_of(node.op)), rounding)
    return int(low), int(high)


def product_factor(a: Element, b: Element, output: Element, precision: type = np.float64) -> Array:
    """The output steps in one step of a product. LiteRT works some of these out in float32."""
    return np.asarray(a.scales().astype(precision) * b.scales() / output.scales(), np.float64)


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
    a, b = (operand.element.step for operand in node.inputs)
    bits = 20 if node.element.width == 8 else 15
    common = 2 * max(a, b)
    return bits, a / common, b / common, common / ((1 << bits) * node.element.step)


def mean_factor(node: Node) -> tuple[Array, Array]:
    """LiteRT's multiplier and shift for a Reduce: a mean divides the multiplier by the count."""
    assert isinstance(node.op, ops.Reduce)
    (x,) = node.inputs
    multiplier, shift = fixed_point.split(x.element.step / node.element.step)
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
        return np.asarray(np.rint(np.exp(-below * x.step) * SOFTMAX_ONE), np.int64)
    if x.width > 8:  # interpolated in a table that ends at e^-10
        exp = litert_unary.knots(np.exp, -10.0, 0.0, SOFTMAX_ONE)
        steps = rescale(-below, min(x.step / (10 / 65535), 1 << 14), rounding)
        return litert_unary.interpolate(exp, np.maximum(steps + 32767, -32768))
    multiplier, shift = fixed_point.split(min(x.step * (1 << 26), fixed_point.ONE - 1))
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


def _pick(node: Node, inputs: list[Array], rounding: Rounding) -> Array:
    if isinstance(node.op, ops.Binary) and node.element.quantized:
        picked = ops.Binary(node.op.function).evaluate(*inputs)
        return np.clip(picked, *output_limits(node, rounding))
    return node.op.evaluate(*inputs)


def _conv(node: Node, rounding: Rounding, x: Array, weights: Array, bias: Array) -> Array:
    assert isinstance(node.op, ops.Conv | ops.ConvTranspose)
    # float64 holds these sums exactly, and has fast matrix products.
    total = node.op.products(x.astype(np.float64), weights.astype(np.float64)).astype(np.int64)
    factor = product_factor(node.inputs[0].element, node.inputs[1].element, node.element)
    if rounds_once(node, rounding):
        total = (total + bias).astype(np.int64 if node.element.width > 8 else np.int32)
        steps = total * factor
        return np.asarray(np.trunc(steps + np.copysign(np.nextafter(0.5, 0), steps)))
    return rescale(total + bias, factor, rounding, wide=node.element.width > 8)


def _matmul(node: Node, rounding: Rounding, a: Array, b: Array) -> Array:
    total = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
    factor = product_factor(node.inputs[0].element, node.inputs[1].element, node.element)
    return rescale(total, factor, rounding, wide=node.element.width > 8)


def _binary(node: Node, rounding: Rounding, a: Array, b: Array) -> Array:
    assert isinstance(node.op, ops.Binary)
    first, second = (operand.element for operand in node.inputs)
    if node.op.function in ("mul", "prelu"):
        product = rescale(a * b, product_factor(first, second, node.element), rounding)
        if node.op.function == "mul":
            return product
        return np.where(
            a >= 0, rescale(a, first.scales() / node.element.scales(), rounding), product
        )
    sign = 1 if node.op.function == "add" else -1
    if rounding is Rounding.FLOAT:
        factor_a, factor_b = (x.scales() / node.element.scales() for x in (first, second))
        return np.asarray(np.rint(a.astype(F32) * factor_a + (sign * b).astype(F32) * factor_b))
    bits, of_a, of_b, of_sum = add_factors(node)
    total = rescale(a << bits, of_a, rounding) + sign * rescale(b << bits, of_b, rounding)
    return rescale(total, of_sum, rounding)


def _unary(node: Node, rounding: Rounding, x: Array) -> Array:
    assert isinstance(node.op, ops.Unary)
    source = node.inputs[0].element
    if rounding is Rounding.TFLITE:
        if form := litert_unary.form(node):
            return form(x, source, node.element, *node.op.parameters)
        if composed := litert_unary.composed(node):
            return _in_parts(composed, node.inputs[0], x)
        if node.op.function == "clip":
            bounds = node.element.store(np.array(node.op.parameters), rounding).astype(np.int64)
            return np.asarray(_convert(node, rounding, x).clip(*bounds - node.element.zero))
    # In float64, so that the table does not depend on the host's float32 library.
    # The parameters are float32, as a saved graph holds them.
    parameters = np.array(node.op.parameters, F32).tolist()
    real = ops.Unary(node.op.function, tuple(parameters)).evaluate(x * source.step)
    return node.element.store(real, rounding).astype(np.int64) - node.element.zero


def _in_parts(root: Node, source: Node, x: Array) -> Array:
    values = {source: x + source.element.zero}
    for part in walk([root], values):
        values[part] = evaluate(part, [values[y] for y in part.inputs], Rounding.TFLITE)
    return values[root].astype(np.int64) - root.element.zero


def _convert(node: Node, rounding: Rounding, x: Array) -> Array:
    return rescale(x, node.inputs[0].element.step / node.element.step, rounding)


def _divide(node: Node, rounding: Rounding, total: Array, count: Any) -> Array:
    """A weighted mean in output steps. LiteRT rounds the stored mean, and keeps the scale."""
    source = node.inputs[0].element
    if rounding is Rounding.FLOAT:
        factor = F32(source.step / node.element.step) / np.asarray(count, F32)
        return rescale(total, factor, rounding)
    stored = total + source.zero * count
    mean = np.sign(stored) * ((np.abs(stored) + count // 2) // count)
    return _convert(node, rounding, mean - source.zero)


def _average_pool(node: Node, rounding: Rounding, x: Array) -> Array:
    assert isinstance(node.op, ops.AveragePool)
    return _divide(node, rounding, *node.op.sums(x))


def _bilinear(node: Node, rounding: Rounding, x: Array) -> Array:
    for axis in (1, 2):
        first, second, share = bilinear_taps(node, axis, rounding)
        share = share.reshape(-1, *[1] * (3 - axis))
        x = x.take(first, axis) * (1024 - share) + x.take(second, axis) * share
    return _divide(node, rounding, x, 1 << 20)


def _reduce(node: Node, rounding: Rounding, x: Array) -> Array:
    assert isinstance(node.op, ops.Reduce)
    total = x.sum(axis=node.op.axes, keepdims=True)
    if rounding is Rounding.TFLITE:
        return fixed_point.scale(total, *mean_factor(node))
    count = prod(x.shape[axis] for axis in node.op.axes) if node.op.function == "mean" else 1
    return _divide(node, rounding, total, count)


def _softmax(node: Node, rounding: Rounding, x: Array) -> Array:
    source = node.inputs[0].element
    rounding = softmax_rounding(node, rounding)
    powers = softmax_powers(source, rounding)[x.max(axis=-1, keepdims=True) - x]
    total = powers.sum(axis=-1, keepdims=True)
    if rounding is Rounding.FLOAT:
        return rescale(powers, F32(1 / node.element.step) / total.astype(F32), rounding)
    if source.width > 8:  # the sum is brought into [1, 2), with 16 fraction bits
        bits = np.frexp(total)[1].astype(np.int64) - 1
        fraction = np.minimum((((total << 17) >> bits) + 1 >> 1) - (3 << 15), 32767)
        reciprocal = litert_unary.interpolate(softmax_reciprocals(), fraction)
        return fixed_point.shift_right(powers * reciprocal, bits)
    # LiteRT's output always has the scale 1/256; the sum has 12 whole bits.
    total = fixed_point.shift_right(powers, 12).sum(axis=-1, keepdims=True)
    headroom = 32 - np.frexp(total)[1].astype(np.int64)
    reciprocal = fixed_point.reciprocal_of_one_plus((total << headroom) - fixed_point.ONE)
    return fixed_point.shift_right(fixed_point.high_product(reciprocal, powers), 35 - headroom)


def _layer_norm(node: Node, rounding: Rounding, x: Array) -> Array:
    """With n values in a row: (n x - sum) / sqrt(n sum of squares - sum^2 + n^2 epsilon)."""
    assert isinstance(node.op, ops.LayerNorm)
    count = x.shape[-1]
    total = x.sum(axis=-1, keepdims=True)
    spread = count * (x * x).sum(axis=-1, keepdims=True) - total * total
    floor = F32(node.op.epsilon * (count / node.inputs[0].element.step) ** 2)
    factor = F32(1 / node.element.step) / np.sqrt(np.maximum(spread.astype(F32) + floor, F32(1)))
    return rescale(count * x - total, factor, Rounding.FLOAT)


_KERNELS: dict[type[ops.Op], Callable[..., Array]] = {
    ops.AveragePool: _average_pool,
    ops.Bilinear: _bilinear,
    ops.Binary: _binary,
    ops.Conv: _conv,
    ops.ConvTranspose: _conv,
    ops.Convert: _convert,
    ops.LayerNorm: _layer_norm,
    ops.MatMul: _matmul,
    ops.Reduce: _reduce,
    ops.Softmax: _softmax,
    ops.Unary: _unary,
}
