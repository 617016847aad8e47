"""Float arithmetic in other operators. These change the rounding, so they precede quantization."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce as fold
from math import inf

import numpy as np

from camshaft.ir import Node, Rule, Uses, build, formulas, ops
from camshaft.ir.build import binary, unary
from camshaft.passes.driver import is_float
from camshaft.passes.sentinels import is_huge

TINY = 1e-10  # keeps a logarithm finite, and with it the range that is calibrated

_NEVER_NEGATIVE = ("abs", "exp", "hardsigmoid", "rsqrt", "sigmoid", "softplus", "sqrt")


def never_negative(node: Node, depth: int = 8) -> bool:
    """Whether the last few operators prove it."""
    op = node.op
    if node.constant:
        return bool(np.all(node.element.real(node.value) >= 0))
    if ops.clamp_of(op)[0] >= 0:
        return True
    if isinstance(op, ops.Unary):
        clipped = op.function == "clip" and min(op.parameters) >= 0
        even = op.function == "power" and op.parameters[0] % 2 == 0
        if clipped or even or op.function in _NEVER_NEGATIVE:
            return True
    if isinstance(op, ops.Softmax) or (op.label == "Mul" and len(set(node.inputs)) == 1):
        return True
    keeps_sign = isinstance(op, ops.Movement | ops.Reduce | ops.AveragePool | ops.Convert)
    keeps_sign |= op.label in ("Add", "Mul", "Div", "Max", "Min", "Reciprocal", "Power")
    if not depth or not keeps_sign or (isinstance(op, ops.Pad) and op.value < 0):
        return False
    either = any if op.label == "Max" else all
    return either(never_negative(x, depth - 1) for x in node.inputs)


def _may_be_undefined(node: Node, depth: int = 3) -> bool:
    """Whether it comes from a pole, a limited domain or a sentinel, as a Select may guard."""
    if is_huge(node):
        return True
    if node.op.label in ("Log", "Sqrt", "Rsqrt", "Reciprocal", "Div", "Pow"):
        return not node.inputs[-1].constant
    elementwise = isinstance(node.op, ops.Unary | ops.Binary | ops.Movement)
    return depth > 0 and elementwise and any(_may_be_undefined(x, depth - 1) for x in node.inputs)


def _log(x: Node) -> Node:
    return unary("log", unary("clip", x, TINY, inf))


def _reciprocal(x: Node) -> Node:
    root = unary("rsqrt", x if never_negative(x) else unary("abs", x))
    size = binary("mul", root, root)
    return size if never_negative(x) else binary("mul", size, unary("sign", x))


def _power(x: Node, exponent: float) -> Node:
    if exponent == -0.5:
        return unary("rsqrt", x)
    if exponent < 0:
        return unary("reciprocal", x if exponent == -1 else unary("power", x, -exponent))
    if exponent == 0.5:
        return unary("sqrt", x)
    if exponent in range(1, 9):
        return fold(lambda a, b: binary("mul", a, b), [x] * int(exponent))
    return unary("exp", binary("mul", _log(x), exponent))


def _clip(x: Node, low: float, high: float) -> Node:
    x = binary("max", x, low) if low > -inf else x
    return binary("min", x, high) if high < inf else x


_FUNCTIONS: dict[str, Callable[..., Node]] = {
    **formulas.FUNCTIONS,
    "abs": lambda x: binary("max", x, binary("mul", x, -1)),
    "ceil": lambda x: binary("mul", unary("floor", binary("mul", x, -1)), -1),
    "clip": _clip,
    "leaky_relu": lambda x, alpha: binary("prelu", x, alpha),
    "power": _power,
    "reciprocal": _reciprocal,
    "sign": lambda x: unary("tanh", binary("mul", x, 1e9)),
    "sqrt": lambda x: unary("exp", binary("mul", _log(x), 0.5)),
    "tanh": lambda x: binary("sub", binary("mul", unary("sigmoid", binary("mul", x, 2)), 2), 1),
}
_BY_DIVISION: dict[str, Callable[..., Node]] = {
    "reciprocal": lambda x: binary("div", 1, x),
    "rsqrt": lambda x: binary("div", 1, unary("sqrt", x)),
}


def _pow(x: Node, exponent: Node) -> Node:
    if exponent.constant and exponent.size == 1:
        return unary("power", x, exponent.value.item())
    return unary("exp", binary("mul", _log(x), exponent))


_PAIRS: dict[str, Callable[[Node, Node], Node]] = {
    "div": lambda a, b: binary("mul", a, unary("reciprocal", b)),
    "pow": _pow,
    "prelu": lambda x, slope: binary(
        "add", unary("clip", x, 0, inf), binary("mul", unary("clip", x, -inf, 0), slope)
    ),
    "sub": lambda a, b: binary("add", a, binary("mul", b, -1)),
}


def _from_table(table: dict[str, Callable[..., Node]]) -> Rule:
    def lower(node: Node, _: Uses) -> Node | None:
        op = node.op
        if not isinstance(op, ops.Unary) or op.function not in table or not is_float(node):
            return None
        return table[op.function](*node.inputs, *op.parameters)

    return lower


def pair_by_formula(node: Node, _: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Binary) or op.function not in _PAIRS or not is_float(node):
        return None
    if op.pinned:
        return None
    result = _PAIRS[op.function](*node.inputs)
    if op.clamp == ops.UNCLAMPED:
        return result
    fusable = isinstance(result.op, ops.Clamped)
    return formulas.clamped(result, *op.clamp) if fusable else unary("clip", result, *op.clamp)


def select_by_arithmetic(node: Node, _: Uses) -> Node | None:
    """Only for finite branches, as 0 x inf is not 0."""
    if not isinstance(node.op, ops.Select) or not is_float(node):
        return None
    truth, taken, other = node.inputs
    if _may_be_undefined(taken) or _may_be_undefined(other):
        return None
    terms = [(truth, taken), (binary("sub", 1, truth), other)]
    return binary("add", *(binary("mul", value, where) for where, value in terms))


def layer_norm_in_parts(node: Node, _: Uses) -> Node | None:
    if not isinstance(node.op, ops.LayerNorm) or not is_float(node):
        return None
    return formulas.layer_norm(node.inputs[0], node.op.epsilon)


def softmax_in_parts(node: Node, _: Uses) -> Node | None:
    if not isinstance(node.op, ops.Softmax) or not is_float(node):
        return None
    (x,) = node.inputs
    powers = unary("exp", binary("sub", x, build.reduce("max", x, [-1])))
    return binary("div", powers, build.reduce("sum", powers, [-1]))


def sum_for_mean(node: Node, _: Uses) -> Node | None:
    """Either one, as the other times a constant."""
    op = node.op
    if not isinstance(op, ops.Reduce) or op.function in ("max", "min") or not is_float(node):
        return None
    count = node.inputs[0].size / node.size
    other, factor = ("sum", 1 / count) if op.function == "mean" else ("mean", count)
    return binary("mul", replace(node, op=replace(op, function=other)), factor)


def reduce_in_steps(node: Node, _: Uses) -> Node | None:
    """One axis after another, or the two halves of one."""
    op = node.op
    if not isinstance(op, ops.Reduce) or not (is_float(node) or op.function in ("max", "min")):
        return None
    (x,), (*others, axis) = node.inputs, op.axes
    if others:
        return build.reduce(op.function, build.reduce(op.function, x, [axis]), others)
    length = x.shape[axis]
    if length < 256:
        return None
    spans = range(length // 2), range(length // 2, length)
    halves = [build.reduce(op.function, build.take(x, axis, span), [axis]) for span in spans]
    if op.function == "mean":
        halves = [binary("mul", y, len(s) / length) for y, s in zip(halves, spans, strict=True)]
    return binary(op.function if op.function in ("max", "min") else "add", *halves)


RULES: tuple[Rule, ...] = (
    _from_table(_BY_DIVISION),
    _from_table(_FUNCTIONS),
    pair_by_formula,
    select_by_arithmetic,
    layer_norm_in_parts,
    sum_for_mean,
)
LAST_RULES: tuple[Rule, ...] = (reduce_in_steps, softmax_in_parts)
"""These cost accuracy, so reshaping and splitting are tried before them."""
