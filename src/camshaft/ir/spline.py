"""A smooth function of 16-bit values as a cubic spline, whose every step has 16 bits.

Its table would have 65,536 entries, which no vector can look up. The spline covers only the inputs
on which the function bends: below them it is constant, and above them a straight line.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from camshaft.ir import ops
from camshaft.ir.graph import Node
from camshaft.ir.types import Array, Element, Rounding

FUNCTIONS = frozenset(
    ["elu", "erf", "gelu", "gelu_tanh", "hardswish", "mish", "sigmoid", "silu", "softplus", "tanh"]
)
SIDE_SEGMENTS = 7  # on each side of the middle one; all of them fit a table of 16
MOST_ERROR_STEPS = 16  # a sixteenth of a step at 8 bits
STRAIGHT_STEPS = 1.5  # how near to its asymptote the function counts as straight
CHEBYSHEV_NODES = np.array([0.0381, 0.3087, 0.6913, 0.9619])
LOWEST, HIGHEST, ONE = -32768, 32767, 1 << 15


@dataclass(frozen=True)
class Spline:
    """It bends from `low` to `high`, and then rises to `top` by `whole` + `fraction` / 2^15 a step.

    An input's distance from `middle`, times `rate` / 2^15, is its segment and its place in that.
    `coefficients` has a row for each power of the place. Sums wrap at 16 bits.
    """

    low: int
    high: int
    top: int
    middle: int
    rate: int
    whole: int
    fraction: int
    coefficients: Array

    def __call__(self, x: Array) -> Array:
        return self.unwrapped(x.astype(np.int32)).astype(np.int16)

    def segments(self, x: Array) -> Array:
        return _product(x.clip(self.low, self.high) - self.middle, self.rate) & 15

    def line(self, x: Any) -> Array:
        past = np.clip(x, self.high, self.top)
        return np.asarray(past * self.whole + _product(past, self.fraction))

    def unwrapped(self, x: Array) -> Array:
        place = ((x.clip(self.low, self.high) - self.middle) * 2 * self.rate).astype(np.int16)
        *lower, y = self.coefficients.take(self.segments(x), axis=1)
        for coefficient in reversed(lower):
            y = coefficient + _product(y, place)
        return np.asarray(y + self.line(x))


def asked_for(node: Node) -> Node:
    """The node, marked as `by_spline` if its function suits one."""
    if isinstance(node.op, ops.Unary) and node.op.function in FUNCTIONS:
        return replace(node, op=replace(node.op, by_spline=True))
    return node


def spline_of(node: Node, rounding: Rounding) -> Spline | None:
    """The spline that a node asks for, if one is near enough to the function's table."""
    op = node.op
    if not isinstance(op, ops.Unary) or not op.by_spline or rounding is Rounding.TFLITE:
        return None
    types = node.inputs[0].element, node.element
    wide = all(x.quantized and x.dtype == np.int16 for x in types)
    return _fitted(op.function, op.parameters, *types) if wide else None


def _product(a: Any, b: Any) -> Array:
    """a b / 2^15, with ties up."""
    return np.asarray((a * b + ONE // 2) >> 15)


@lru_cache(maxsize=1024)
def _fitted(
    name: str, parameters: tuple[float, ...], source: Element, output: Element
) -> Spline | None:
    def exact(x: Any) -> Array:
        real = (np.asarray(x, np.float64) - source.zero) * source.tensor_scale
        with np.errstate(all="ignore"):
            y = ops.UNARY[name].compute(real, *np.array(parameters, np.float32).tolist())
        return np.asarray(y / output.tensor_scale + output.zero)

    x = np.arange(LOWEST, HIGHEST + 1, dtype=np.int32)
    table = exact(x).clip(LOWEST, HIGHEST)
    top = int(x[table < HIGHEST].max(initial=LOWEST))
    slope = float(exact(top) - exact(top - 1))
    bent = np.abs(table - exact(top) - slope * (x - top)) > STRAIGHT_STEPS
    low = int(x[np.abs(table - table[0]) > STRAIGHT_STEPS].min(initial=HIGHEST)) - 1
    high = int(x[bent & (x <= top)].max(initial=low + 2 * SIDE_SEGMENTS + 1))
    middle = (low + high + 1) // 2
    if high > top or not abs(slope) < ONE:
        return None
    rate = ((2 * SIDE_SEGMENTS + 1) * ONE // 2 - 1) // (middle - low)
    coefficients = np.zeros((4, 16), np.int32)
    spline = Spline(low, high, top, middle, rate, *divmod(round(slope * ONE), ONE), coefficients)

    # A place runs from -1 to 1. The outermost segments end early, where the bend does.
    segments = np.arange(-SIDE_SEGMENTS, SIDE_SEGMENTS + 1)[:, None]
    ends = 2 * ((np.array([low, high]) - middle) * rate / ONE - segments)
    first, last = ends.clip(-1, 1).T[..., None]
    places = first + np.maximum(last - first, 0.01) * CHEBYSHEV_NODES
    values = exact(middle + (segments + places / 2) * ONE / rate)
    cubics = np.linalg.solve(places[..., None] ** np.arange(4), values[..., None])[..., 0].T
    if not np.abs(cubics[1:]).sum(axis=0).max() < HIGHEST - 4:
        return None
    coefficients[:, segments[:, 0]] = np.rint(cubics).clip(-2 * ONE, 2 * ONE)
    coefficients[0] -= spline.line(high)

    # A segment that would leave the range, and so wrap, is moved back.
    y, where = spline.unwrapped(x), spline.segments(x)
    excess = y - y.clip(LOWEST, HIGHEST)
    for segment in np.unique(where[excess != 0]):
        own = excess[where == segment]
        coefficients[0, segment] -= own[np.abs(own).argmax()]
    return spline if np.abs(spline(x) - table).max() <= MOST_ERROR_STEPS else None
