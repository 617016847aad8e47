"""Float arithmetic in other operators. These change the rounding, so they precede quantization."""

import numpy as np

from camshaft.ir import Node, Outcome, Rule, Uses, build, ops, rule
from camshaft.ir.build import binary, unary
from camshaft.passes.driver import in_floats, is_float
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


@rule("reciprocal", "rsqrt", guard=in_floats)
def by_division(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    (x,) = node.inputs
    return binary("div", 1, unary("sqrt", x) if op.function == "rsqrt" else x)


@rule(guard=in_floats)
def by_decomposition(node: Node, op: ops.Op, _: Uses) -> Outcome:
    """The operator's own. Those of a softmax and of a pool come later, after better lowerings."""
    if isinstance(op, ops.Softmax | ops.AveragePool):
        return None
    if isinstance(op, ops.Select) and any(map(_may_be_undefined, node.inputs[1:])):
        return "a branch may be infinite, and 0 x inf is not 0"
    return op.decompose(node)


@rule()
def instance_norm_by_rows(node: Node, op: ops.InstanceNorm, _: Uses) -> Outcome:
    return op.as_layer_norm(node)


@rule(guard=in_floats)
def softmax_in_parts(node: Node, op: ops.Softmax, _: Uses) -> Outcome:
    return op.decompose(node)


@rule()
def reduce_in_steps(node: Node, op: ops.Reduce, _: Uses) -> Outcome:
    """One axis after another, or the two halves of one."""
    if not (is_float(node) or op.function in ("max", "min")):
        return "a quantized sum would round twice"
    (x,), (*others, axis) = node.inputs, op.axes
    if others:
        return build.reduce(op.function, build.reduce(op.function, x, [axis]), others)
    length = x.shape[axis]
    if length < 256:
        return "the axis is short"
    spans = range(length // 2), range(length // 2, length)
    halves = [build.reduce(op.function, build.take(x, axis, span), [axis]) for span in spans]
    if op.function == "mean":
        halves = [binary("mul", y, len(s) / length) for y, s in zip(halves, spans, strict=True)]
    return binary(op.function if op.function in ("max", "min") else "add", *halves)


RULES: tuple[Rule, ...] = (by_division, by_decomposition, instance_norm_by_rows)
LAST_RULES: tuple[Rule, ...] = (reduce_in_steps, softmax_in_parts)
"""These cost accuracy, so reshaping and splitting are tried before them."""
