"""RMSNorm by the LayerNorm kernel.

A row that is joined with its negative has mean zero, and its variance is the row's mean square. So

    x / sqrt(mean(x^2) + epsilon) = the first half of LayerNorm([x, -x])

and no square or reciprocal has to be held in integers.
"""

from camshaft.ir import Node, Outcome, Uses, build, ops, rule
from camshaft.passes.driver import by_constant, in_floats
from camshaft.passes.rewrites.rewrite import Rewrite, by_rule


@rule("mul", "div", guard=in_floats)
def _as_layer_norm(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    for x, factor in (node.inputs, node.inputs[::-1])[: 1 + (op.function == "mul")]:
        guarded = _under_root(factor, op.function == "div")
        found = guarded and by_constant(guarded, "add")
        if not found or found[1].size > 1 or op.clamp != ops.UNCLAMPED or x.shape != node.shape:
            continue
        mean, rows = found[0].behind(ops.Reshape), x.behind(ops.Reshape)
        if mean.op != ops.Reduce("mean", (mean.rank - 1,)) or _squared(mean.inputs[0]) is not rows:
            continue
        if factor.shape != (*x.shape[:-1], 1) or mean.size != factor.size:
            return "it is not over the last axis"
        image = build.as_image(rows if rows.shape[-1:] == x.shape[-1:] else x)
        both = build.concat([image, build.binary("mul", image, -1)], 3)
        normed = build.apply(ops.LayerNorm(found[1].item()), both)
        return build.reshape(build.take(normed, 3, range(x.shape[-1])), node.shape)
    return None


def _under_root(factor: Node, divides: bool) -> Node | None:
    """v, if multiplying or dividing by the factor divides by sqrt(v)."""
    factor = factor.behind(ops.Reshape)
    if factor.op == ops.Unary("reciprocal") and not divides:
        return _under_root(factor.inputs[0], True)
    matches = factor.op == ops.Unary("sqrt" if divides else "rsqrt")
    return factor.inputs[0].behind(ops.Reshape) if matches else None


def _squared(node: Node) -> Node | None:
    node = node.behind(ops.Reshape)
    operands = {x.behind(ops.Reshape) for x in node.inputs}
    squares = node.op in (ops.Unary("power", (2,)), ops.Binary("mul")) and len(operands) == 1
    return operands.pop() if squares and node.size == node.inputs[0].size else None


RMS_AS_LAYER_NORM = Rewrite("RMSNorm as LayerNorm", by_rule(_as_layer_norm), exact=False)
