"""What the last few operators prove about a node's sign."""

import numpy as np

from camshaft.ir import ops
from camshaft.ir.graph import Node


def never_negative(node: Node, depth: int = 8) -> bool:
    op = node.op
    if node.constant:
        return bool(np.all(node.real >= 0))
    if ops.clamp_of(op)[0] >= 0:
        return True
    if isinstance(op, ops.Unary):
        clipped = op.function == "clip" and min(op.parameters) >= 0
        even = op.function == "power" and op.parameters[0] % 2 == 0
        if clipped or even or ops.UNARY[op.function].never_negative:
            return True
    if isinstance(op, ops.ArgMax) or (isinstance(op, ops.TopK) and op.output):
        return True
    if isinstance(op, ops.Softmax) or (ops.applies(op, "mul") and len(set(node.inputs)) == 1):
        return True
    if isinstance(op, ops.Scatter) and op.reduction == "none":
        return depth > 0 and all(never_negative(x, depth - 1) for x in node.data)
    keeps_sign = isinstance(op, ops.Movement | ops.Reduce | ops.AveragePool | ops.Convert)
    keeps_sign |= ops.applies(op, "add", "mul", "div", "max", "min", "reciprocal", "power")
    keeps_sign |= op in (ops.Exact("max"), ops.Exact("min"))
    if not depth or not keeps_sign or (isinstance(op, ops.Pad) and op.value < 0):
        return False
    either = any if ops.applies(op, "max") or op == ops.Exact("max") else all
    return either(never_negative(x, depth - 1) for x in node.inputs)
