"""LiteRT's own integer forms of the one-input functions, which Rounding.TFLITE follows.

Each form takes the stored values less their zero point, and gives the output's steps.
"""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any, TypeAlias

import numpy as np

from camshaft.ir import build, fixed_point, ops
from camshaft.ir.graph import Node
from camshaft.ir.types import Array, Element, quantized

Form: TypeAlias = Callable[..., Array]
F32 = np.float32

RELUS = {
    (0.0, inf): "RELU",
    (0.0, 6.0): "RELU6",
    (-1.0, 1.0): "RELU_N1_TO_1",
}


def fixed_output(kind: str, width: int) -> Element:
    """The one output type that LiteRT has for Sigmoid, Softmax or Tanh."""
    if width > 8:
        return quantized(np.int16, 2.0**-15)
    return quantized(np.int8, 2.0**-7) if kind == "Tanh" else quantized(np.int8, 2.0**-8, -128)


def form(node: Node) -> Form | None:
    """What LiteRT's operator computes for a quantized Unary node, if it has one for these types."""
    op, source, output = node.op, node.inputs[0].element, node.element
    assert isinstance(op, ops.Unary)
    wide = output.width > 8
    usable = {
        "clip": op.parameters in RELUS and not (wide and op.parameters[0] < 0),
        "elu": op.parameters == (1.0,),
        "hardswish": source.tensor_scale < 128 * output.tensor_scale,
        # At 16 bits the input's scale must fit a 15-bit multiplier.
        "sigmoid": output == fixed_output("Sigmoid", output.width)
        and (not wide or source.tensor_scale < 2),
        "tanh": not wide or (output == fixed_output("Tanh", 16) and source.tensor_scale < 2),
    }.get(op.function, True)
    if not usable or (wide and (source.zero or output.zero)):
        return None
    return (_WIDE if wide else _NARROW).get(op.function)


def composed(node: Node) -> Node | None:
    """A quantized Unary or Softmax node as several operators that LiteRT has, where it needs them.

    A function with neither this nor a `form` is a plain table of its rounded values.
    """
    op, (x,) = node.op, node.inputs
    function = op.function if isinstance(op, ops.Unary) else "softmax"
    if node.element.width > 8 and (x.element.zero or node.element.zero):
        return None
    if function == "silu":
        gate = replace(
            node, op=ops.Unary("sigmoid"), element=fixed_output("Sigmoid", x.element.width)
        )
        return replace(node, op=ops.Binary("mul"), inputs=(x, gate))
    if function == "softmax" or (function in ("sigmoid", "tanh") and not form(node)):
        fixed = fixed_output(op.kind, node.element.width)
        if node.element != fixed:
            return build.convert(replace(node, element=fixed), node.element)
    return None


def round_away(x: Any) -> Array:
    exact = np.asarray(x, np.float64)
    return np.asarray(np.trunc(exact + np.copysign(0.5, exact)), np.asarray(x).dtype)


def knots(function: Callable[[Array], Array], low: Any, high: Any, per_unit: Any) -> Array:
    """The 513 points of a 16-bit table, each moved to halve the error midway to the next."""
    step = (high - low) / 512
    points = low + np.arange(513, dtype=np.asarray(low).dtype) * step
    values = function(points) * per_unit
    midway = round_away(function(points[:-1] + step / 2) * per_unit)
    error = round_away((values[1:] + round_away(values[:-1])) / 2) - midway
    last = round_away(function(np.asarray([high])) * per_unit)
    table = np.concatenate([round_away(values[:-1]) - round_away(error / 2), last])
    return np.asarray(np.fmin(np.fmax(table, -32768), 32767), np.int64)


def interpolate(table: Array, x: Array) -> Array:
    index = 256 + (x >> 7)
    slope = (table[index + 1] - table[index]).astype(np.int16)
    return np.asarray((table[index] + ((slope * (x & 127) + 64) >> 7)).astype(np.int16), np.int64)


def _scaled(x: Array, factor: Any) -> Array:
    return fixed_point.scale(x, *fixed_point.split(factor))


def _libm(name: str, x: Array) -> Array:
    """As a float32 C library gives it, whatever NumPy's own float32 code would."""
    return np.asarray(ops.UNARY[name].compute(x.astype(np.float64)), F32)


def _looked_up(function: Callable[[Array, Element], Array]) -> Form:
    def steps(x: Array, source: Element, output: Element, *_: float) -> Array:
        if output.width > 8:
            span = output.scales() * F32(32767) + output.scales() * F32(32768)
            low, high = source.scales() * F32(-32768), source.scales() * F32(32767)
            return interpolate(knots(lambda v: function(v, output), low, high, 65536 / span), x)
        real = function(x.astype(F32) * source.scales(), output)
        return np.asarray(round_away(real * (1 / output.scales())).clip(-512, 512), np.int64)

    return steps


def _log(x: Array, output: Element) -> Array:
    lowest = F32(output.limits[0] - output.zero) * output.scales()
    return np.where(x > 0, _libm("log", x), lowest)


def _wide_rsqrt(x: Array, source: Element, output: Element) -> Array:
    table = _looked_up(lambda v, _: np.where(v > 0, 1 / np.sqrt(v), F32(32767) * output.scales()))
    return table(np.maximum(x, 0), source, output)


def _relu(x: Array, source: Element, output: Element, low: float, high: float) -> Array:
    bounds = round_away(np.array([low, high], F32) / output.scales()).clip(-(2**17), 2**17)
    return _scaled(x, source.tensor_scale / output.tensor_scale).clip(*bounds.astype(np.int64))


def _leaky_relu(x: Array, source: Element, output: Element, alpha: float) -> Array:
    below = _scaled(x, source.tensor_scale * float(F32(alpha)) / output.tensor_scale)
    return np.where(x >= 0, _scaled(x, source.tensor_scale / output.tensor_scale), below)


def _abs(x: Array, source: Element, output: Element) -> Array:
    return _scaled(np.abs(x), source.tensor_scale / output.tensor_scale)


def _rsqrt(x: Array, source: Element, output: Element) -> Array:
    """The root has 20 fraction bits. What is not positive gives the highest value."""
    root = _scaled(np.ones_like(x), 2.0**20 / np.sqrt(np.maximum(x, 1)))
    factor = 2.0**-20 / float(np.sqrt(source.scales()) * output.scales())
    return np.where(x > 0, _scaled(root, factor), 255)


def _hardswish(x: Array, source: Element, output: Element) -> Array:
    """x times a ramp from 0 to 1, all in 16-bit fixed point."""

    def times(value: Array, multiplier: Array) -> Array:
        return np.asarray((value * min((int(multiplier) + 32768) >> 16, 32767) + 16384) >> 15)

    def raised(value: Array, bits: Any) -> Array:
        return np.asarray((value << max(bits, 0)).clip(-32768, 32767))

    fine, fine_scale = x << 7, source.scales() / F32(128)
    multiplier, shift = fixed_point.split(fine_scale / F32(3 / 32768))
    ramp = raised(times(raised(fine, shift - 1), multiplier), min(int(shift), 1))
    ramp = (fixed_point.shift_right(ramp, max(-int(shift), 0)) + 32768) >> 1
    multiplier, shift = fixed_point.split(fine_scale / output.scales())
    product = ramp * times(fine, multiplier)
    return fixed_point.shift_right(np.sign(product) * (np.abs(product) >> 15), -shift)


def _sigmoid_curve(x: Array, source: Element, bits: int, top: int) -> Array:
    """The upper half of the sigmoid at |x| (8 `bits`: at |2x|), with 16 + `bits` fraction bits."""
    multiplier, shift = source.tensor_scale * 3 * 4096, 0
    octaves = np.log2(source.tensor_scale) + 12
    if abs(octaves - round(octaves)) < 1e-3 and 0 <= round(octaves) <= 9 - bits:
        multiplier = 3 << round(octaves)  # LiteRT takes a scale this near a power of two for one
    else:
        while multiplier <= 32767 / 2 and shift <= 30:
            multiplier, shift = multiplier * 2, shift + 1
    position = (x * int(multiplier) + (1 << shift >> 1)) >> shift
    index, within = np.divmod(np.abs(position), 1 << bits)
    table = _sigmoid_knots()
    base, following = table[np.minimum(index, 255)], table[np.minimum(index + 1, 255)]
    curve = np.where(index < 255, (base << bits) + within * (following - base), top)
    return np.where(position >= 0, curve, (1 << (16 + bits)) - curve - 1)


def _sigmoid_knots() -> Array:
    points = np.arange(257) / 24
    sigmoid = ops.UNARY["sigmoid"].compute
    values = sigmoid(points) * 65536
    error = (values[:-1] + values[1:]) / 2 - sigmoid(points[:-1] + 1 / 48) * 65536
    return np.append(np.rint(values[:255] - error[:255] / 2).astype(np.int64), 65535)


def _wide_sigmoid(x: Array, source: Element, output: Element) -> Array:
    return np.asarray((_sigmoid_curve(x, source, 9, 0x7FFF << 10) + 512) >> 10)


def _wide_tanh(x: Array, source: Element, output: Element) -> Array:
    return np.asarray((_sigmoid_curve(x, source, 8, 0xFFFF << 8) - (1 << 23) + 128) >> 8)


_EITHER: dict[str, Form] = {
    "abs": _abs,
    "clip": _relu,
    "exp": _looked_up(lambda x, _: _libm("exp", x)),
    "leaky_relu": _leaky_relu,
    "log": _looked_up(_log),
}
_NARROW: dict[str, Form] = {
    **_EITHER,
    "elu": _looked_up(lambda x, _: np.where(x < 0, np.expm1(x.astype(float)).astype(F32), x)),
    "gelu": _looked_up(lambda x, _: _libm("gelu", x)),
    "gelu_tanh": _looked_up(lambda x, _: _libm("gelu_tanh", x)),
    "hardswish": _hardswish,
    "rsqrt": _rsqrt,
    "sigmoid": _looked_up(lambda x, _: 1 / (1 + _libm("exp", -x))),
    "tanh": _looked_up(lambda x, _: _libm("tanh", x)),
}
_WIDE: dict[str, Form] = {
    **_EITHER,
    "rsqrt": _wide_rsqrt,
    "sigmoid": _wide_sigmoid,
    "tanh": _wide_tanh,
}
