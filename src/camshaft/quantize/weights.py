"""A convolution's weights and bias as integers."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from camshaft.ir import Array, Element, Node, build, quantized

INT32_SPARE = 2.0**30  # of the accumulator, for the bias; the rest is for the products
SHRINKS = np.linspace(1, 0.4, 13, dtype=np.float32)


def largest(bits: int) -> int:
    return (1 << bits - 1) - 1


def to_steps(steps: Array, bits: int) -> Array:
    """Rounds and clips. At 8 bits -128 is left out, as TFLite asks; fewer bits need every level."""
    return np.asarray(np.rint(steps).clip(-largest(bits) - (bits < 8), largest(bits)))


def channel_scales(weights: Array, bits: int, importance: Array | float = 1.0) -> Array:
    """Each channel's best scale, for weights [out, in]. Only narrow weights gain by clipping."""
    widest = np.maximum(np.abs(weights).max(axis=1, keepdims=True), 1e-30) / largest(bits)
    if bits == 8:
        return np.asarray(widest[:, 0])
    steps, errors = (weights / widest).astype(np.float32), []
    importance = np.broadcast_to(np.asarray(importance, np.float32), steps.shape)
    for shrink in SHRINKS:
        error = to_steps(steps / shrink, bits) * shrink - steps
        errors.append(np.einsum("ij,ij,ij->i", error, error, importance))
    return np.asarray(widest[:, 0] * SHRINKS[np.argmin(errors, axis=0)])


def with_headroom(scales: Array, weights: Array, bias: Array, x: Element, output: Element) -> Array:
    """The scales, widened where an int32 could overflow or a multiplier would vanish."""
    return _for_layer(np.maximum(scales, _for_products(weights)), bias, x, output)


def has_headroom(weights: Element, bias: Array, x: Element, output: Element) -> bool:
    """Whether weights that were rounded for another input and output are safe between these."""
    return bool(np.all(_for_layer(weights.scales(), bias, x, output) == weights.scales()))


def _for_products(weights: Array) -> Array:
    """An 8-bit input is at most 255 from its zero point. 16-bit inputs are summed in 64 bits."""
    spare = INT32_SPARE - 255 * weights.shape[1] / 2
    return np.asarray(np.abs(weights).sum(axis=1) * 255 / spare)


def _for_layer(scales: Array, bias: Array, x: Element, output: Element) -> Array:
    for_bias = np.abs(bias) / (x.tensor_scale * INT32_SPARE)
    for_multiplier = output.tensor_scale / x.tensor_scale * 2.0**-24
    return np.asarray(np.maximum(scales, np.maximum(for_bias, for_multiplier)), np.float32)


def weight_constant(steps: Array, scales: Array, bits: int) -> Node:
    return build.constant(steps, quantized("int8", scales, bits=bits))


def bias_constant(bias: Array, x: Element, weights: Element) -> Node:
    scales = x.scales() * weights.scales()
    steps = np.rint(bias.astype(np.float64) / scales).clip(-(2.0**31) + 1, 2.0**31 - 1)
    return build.constant(steps, quantized("int32", scales))


@dataclass(frozen=True)
class Rounded:
    scales: Array
    steps: Array


_ROUNDED: WeakKeyDictionary[Node, dict[int, Rounded]] = WeakKeyDictionary()


def nearest(weights: Node, bits: int) -> Rounded:
    """A float constant, rounded. It is remembered, as a search converts each layer many times."""
    known = _ROUNDED.setdefault(weights, {})
    if bits not in known:
        rows = weights.value.reshape(weights.shape[0], -1)
        scales = np.maximum(channel_scales(rows, bits), _for_products(rows)).astype(np.float32)
        steps = to_steps(rows / scales[:, None], bits).astype(np.int8)
        known[bits] = Rounded(scales, steps.reshape(weights.shape))
    return known[bits]


def round_to_nearest(weights: Node, bias: Array, x: Element, output: Element, bits: int) -> Node:
    rounded = nearest(weights, bits)
    scales, steps = _for_layer(rounded.scales, bias, x, output), rounded.steps
    if (widened := scales != rounded.scales).any():
        steps = steps.copy()
        steps[widened] = to_steps(weights.value[widened] / scales[widened, None, None, None], bits)
    return weight_constant(steps, scales, bits)
