"""Float arithmetic in other operators. These change the rounding, so they precede quantization."""

import numpy as np

from camshaft.ir import Node, Rule, Uses, build, ops
from camshaft.ir.build import binary, unary
from camshaft.passes.driver import is_float
from camshaft.passes.sentinels import is_huge


def _may_be_undefined(node: Node, depth: int = 3) -> bool:
    """Whether it comes from a pole, a limited domain or a sentinel, as a Select may guard."""
    if is_huge(node):
        return True
    if ops.applies(node.op, "div", "pow") or _has_limited_domain(node.op):
        return not node.inputs[-1].constant
    elementwise = isinstance(node.op, ops.Unary | ops.Binary | ops.Movement)
    return depth > 0 and elementwise and any(_may_be_undefined(x, depth - 1) for x in node.inputs)


def _has_limited_domain(op: ops.Op) -> bool:
    with np.errstate(all="ignore"):
        return isinstance(op, ops.Unary) and not np.isfinite(op.evaluate(np.arange(-2.0, 3))).all()


def by_division(node: Node, _: Uses) -> Node | None:
    if not ops.applies(node.op, "reciprocal", "rsqrt") or not is_float(node):
        return None
    (x,) = node.inputs
    return binary("div", 1, unary("sqrt", x) if ops.applies(node.op, "rsqrt") else x)


def by_decomposition(node: Node, _: Uses) -> Node | None:
    """The operator's own. Those of a softmax and of a pool come later, after better lowerings."""
    if isinstance(node.op, ops.Softmax | ops.AveragePool) or not is_float(node):
        return None
    if isinstance(node.op, ops.Select) and any(map(_may_be_undefined, node.inputs[1:])):
        return None
    return node.op.decompose(node)


def softmax_in_parts(node: Node, _: Uses) -> Node | None:
    return node.op.decompose(node) if isinstance(node.op, ops.Softmax) and is_float(node) else None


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


RULES: tuple[Rule, ...] = (by_division, by_decomposition)
LAST_RULES: tuple[Rule, ...] = (reduce_in_steps, softmax_in_parts)
"""These cost accuracy, so reshaping and splitting are tried before them."""
