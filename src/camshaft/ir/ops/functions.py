"""The elementwise functions, by name. A function's parameters follow its argument.

A function of one input needs no more than its row: its integer form is a table of its values,
and its gradient a difference quotient. In a decomposition, no intermediate value grows far beyond
the result, so that the parts quantize well.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from math import inf
from typing import Any

import numpy as np

from camshaft.ir import signs
from camshaft.ir.build import binary, unary
from camshaft.ir.graph import Node
from camshaft.ir.ops.base import with_clamp
from camshaft.ir.types import Array

TINY = 1e-10  # keeps a logarithm finite, and with it the range that is calibrated


@dataclass(frozen=True)
class Function:
    compute: Callable[..., Any]
    decompose: Callable[..., Node] | None = None
    _: KW_ONLY
    never_negative: bool = False
    homogeneous: bool = False  # f(s x) = s f(x) for s > 0


def _erf(x: Array) -> Any:
    from scipy.special import erf

    return erf(x)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _times(a: Node, b: Node | float) -> Node:
    return binary("mul", a, b)


def _log(x: Node) -> Node:
    return unary("log", unary("clip", x, TINY, inf))


def _odd_polynomial(x: Node, *coefficients: float) -> Node:
    """c0 x + c1 x^3 + ..."""
    square = _times(x, x)
    total = binary("add", _times(square, coefficients[-1]), coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = binary("add", _times(total, square), coefficient)
    return _times(total, x)


def _clip_by_bounds(x: Node, low: float, high: float) -> Node:
    x = binary("max", x, low) if low > -inf else x
    return binary("min", x, high) if high < inf else x


def _elu_by_exp(x: Node, alpha: float) -> Node:
    below = binary("sub", unary("exp", unary("clip", x, -inf, 0)), 1)
    return binary("add", unary("clip", x, 0, inf), _times(below, alpha))


def _erf_by_tanh(x: Node) -> Node:
    """Within 4e-5. The polynomial turns back beyond the clip, where erf is already 1."""
    return unary("tanh", _odd_polynomial(unary("clip", x, -3, 3), 1.128143, 0.104081, -0.00178648))


def _gelu_by_sigmoid(x: Node) -> Node:
    return _times(x, unary("sigmoid", _odd_polynomial(unary("clip", x, -5, 5), 1.595769, 0.071355)))


def _power_by_cases(x: Node, exponent: float) -> Node:
    if exponent == -0.5:
        return unary("rsqrt", x)
    if exponent < 0:
        return unary("reciprocal", x if exponent == -1 else unary("power", x, -exponent))
    if exponent == 0.5:
        return unary("sqrt", x)
    if exponent in range(1, 9):
        return reduce(_times, [x] * int(exponent))
    return unary("exp", _times(_log(x), exponent))


def _reciprocal_by_rsqrt(x: Node) -> Node:
    positive = signs.never_negative(x)
    root = unary("rsqrt", x if positive else unary("abs", x))
    return _times(root, root) if positive else _times(_times(root, root), unary("sign", x))


def _softplus_by_sigmoid(x: Node) -> Node:
    return binary("sub", unary("clip", x, 0, inf), unary("log", unary("sigmoid", unary("abs", x))))


def _pow_by_exp(x: Node, exponent: Node) -> Node:
    if exponent.constant and exponent.size == 1:
        return unary("power", x, exponent.value.item())
    return unary("exp", _times(_log(x), exponent))


def _prelu_by_clips(x: Node, slope: Node) -> Node:
    return binary("add", unary("clip", x, 0, inf), _times(unary("clip", x, -inf, 0), slope))


UNARY: dict[str, Function] = {
    "abs": Function(
        np.abs, lambda x: binary("max", x, _times(x, -1)), never_negative=True, homogeneous=True
    ),
    "atan": Function(np.arctan),
    "ceil": Function(np.ceil, lambda x: _times(unary("floor", _times(x, -1)), -1)),
    "clip": Function(lambda x, low, high: np.minimum(np.maximum(x, low), high), _clip_by_bounds),
    "cos": Function(np.cos),
    "elu": Function(lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)), _elu_by_exp),
    "erf": Function(_erf, _erf_by_tanh),
    "exp": Function(np.exp, never_negative=True),
    "floor": Function(np.floor),
    "gelu": Function(
        lambda x: 0.5 * x * (1 + _erf(x / 2**0.5)),
        lambda x: _times(x, binary("add", _times(unary("erf", _times(x, 0.5**0.5)), 0.5), 0.5)),
    ),
    "gelu_tanh": Function(
        lambda x: 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        _gelu_by_sigmoid,
    ),
    "hardsigmoid": Function(
        lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
        lambda x, alpha, beta: with_clamp(binary("add", _times(x, alpha), beta), 0, 1),
        never_negative=True,
    ),
    "hardswish": Function(
        lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
        lambda x: _times(x, unary("hardsigmoid", x, 1 / 6, 0.5)),
    ),
    "leaky_relu": Function(
        lambda x, alpha: np.where(x >= 0, x, alpha * x),
        lambda x, alpha: binary("prelu", x, alpha),
        homogeneous=True,
    ),
    "log": Function(np.log),
    "mish": Function(
        lambda x: x * np.tanh(np.logaddexp(x, 0)),
        lambda x: _times(x, unary("tanh", unary("softplus", unary("clip", x, -inf, 7)))),
    ),
    "power": Function(np.power, _power_by_cases),
    "reciprocal": Function(lambda x: 1 / x, _reciprocal_by_rsqrt),
    "round": Function(np.rint),
    "rsqrt": Function(lambda x: 1 / np.sqrt(x), never_negative=True),
    "sigmoid": Function(_sigmoid, never_negative=True),
    "sign": Function(np.sign, lambda x: unary("tanh", _times(x, 1e9))),
    "silu": Function(lambda x: x * _sigmoid(x), lambda x: _times(x, unary("sigmoid", x))),
    "sin": Function(np.sin),
    "softplus": Function(lambda x: np.logaddexp(x, 0), _softplus_by_sigmoid, never_negative=True),
    "sqrt": Function(np.sqrt, lambda x: unary("exp", _times(_log(x), 0.5)), never_negative=True),
    "tanh": Function(
        np.tanh, lambda x: binary("sub", _times(unary("sigmoid", _times(x, 2)), 2), 1)
    ),
}

BINARY: dict[str, Function] = {
    "add": Function(np.add, homogeneous=True),
    "sub": Function(np.subtract, lambda a, b: binary("add", a, _times(b, -1)), homogeneous=True),
    "mul": Function(np.multiply),
    "div": Function(np.divide, lambda a, b: _times(a, unary("reciprocal", b))),
    "pow": Function(np.power, _pow_by_exp),
    "max": Function(np.maximum, homogeneous=True),
    "min": Function(np.minimum, homogeneous=True),
    "prelu": Function(lambda x, slope: np.where(x >= 0, x, slope * x), _prelu_by_clips),
}

EXACT: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,  # towards zero
    "mod": np.mod,  # with the divisor's sign
    "max": np.maximum,
    "min": np.minimum,
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "select": np.where,
    "sum": np.sum,
    "largest": np.max,
    "smallest": np.min,
}

REDUCTIONS: dict[str, Callable[..., Any]] = {
    "mean": np.mean,
    "sum": np.sum,
    "max": np.max,
    "min": np.min,
}
