"""What the NPU cannot run, and rewrites for it. Each limit was found on the real compiler."""

from dataclasses import replace

import numpy as np

from camshaft.ir import Node, Uses, build, integer, ops, quantized

MAX_RANK = 5
# At rank 5 these are rejected, crash the compiler, give wrong values or take a scalar kernel.
_RANK_4_ONLY = (ops.ArgMax, ops.LayerNorm, ops.MatMul, ops.Pad, ops.Reduce, ops.Transpose)

_FUNCTIONS = {
    "div": "division has no integer form",
    "mish": "QNN has no Mish",
    "silu": "QNN has no integer SiLU",
}


def refusal(node: Node) -> str | None:
    op = node.op
    if isinstance(op, ops.Opaque):
        return op.reason
    if isinstance(op, ops.Input | ops.Constant):
        return None
    if any(x.size == 0 for x in (node, *node.inputs)):
        return "a tensor is empty"
    function = op.function if isinstance(op, ops.Unary | ops.Binary) else ""
    rank = max(x.rank for x in (node, *node.inputs))
    limit = 4 if isinstance(op, _RANK_4_ONLY) or function == "prelu" else MAX_RANK
    if rank > limit:
        return f"it has {rank} axes, and Hexagon takes {limit}"
    if isinstance(op, ops.Select):
        return "Select has no integer form"
    if isinstance(op, ops.MaxPool) and op.window.dilation != (1, 1):
        return "QNN has no dilated pooling"
    if function == "prelu" and not _slope_is_per_channel(node):
        return "the slope must be a constant for each channel"
    if _has_zero_points_per_channel(node):
        return "per-channel weights must be symmetric"
    return _FUNCTIONS.get(function)


def _slope_is_per_channel(node: Node) -> bool:
    slope = node.inputs[1]
    return slope.constant and slope.size == (slope.shape or (1,))[-1]


def _has_zero_points_per_channel(node: Node) -> bool:
    if not isinstance(node.op, ops.Conv | ops.ConvTranspose):
        return False
    weights = node.inputs[1].element
    per_channel = isinstance(weights.scale, tuple) or isinstance(weights.zero_point, tuple)
    return per_channel and bool(weights.zeros().any())


def symmetric_weights(node: Node, uses: Uses) -> Node | None:
    """Centred weights outgrow int8, so each is split into parts that meet copies of its input."""
    if not _has_zero_points_per_channel(node):
        return None
    x, weights, bias = node.inputs
    centred = weights.value - weights.element.zeros(4)
    count = max(-(-int(np.abs(centred).max()) // 127), 1)
    parts = np.stack([(centred + i) // count for i in range(count)], axis=-1)
    element = quantized(np.int8, np.broadcast_to(weights.element.scales(), len(centred)))
    copies = build.take(x, 3, np.arange(x.shape[3]).repeat(count))
    return node.on(copies, build.constant(parts.reshape(*centred.shape[:3], -1), element), bias)


def mish(node: Node, uses: Uses) -> Node | None:
    """x tanh(softplus(x)). In a quantized graph the gate spans its range, 0 to 1."""
    if node.op != ops.Unary("mish"):
        return None
    (x,) = node.inputs
    if not integer.is_integer(node):
        return build.binary("mul", x, build.unary("tanh", build.unary("softplus", x)))
    lowest, highest = x.element.limits
    # Past 4, the gate is 1 to within a 1,000th.
    soft, gate = (quantized(x.element.dtype, top / (highest - lowest), lowest) for top in (4, 1))
    gated = replace(
        build.unary("tanh", replace(build.unary("softplus", x), element=soft)), element=gate
    )
    return replace(build.binary("mul", x, gated), element=node.element)


LOWERINGS = (symmetric_weights, mish)
