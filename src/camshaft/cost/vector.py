"""How many passes of the vector unit a node takes, which depends on how its data must move."""

from itertools import accumulate

from camshaft.ir import Node, ops
from camshaft.targets import Engine

_KINDS = {
    ops.Unary: "lookup",
    ops.MaxPool: "pool",
    ops.AveragePool: "pool",
    ops.Reduce: "reduce",
    ops.ArgMax: "reduce",
    ops.Softmax: "softmax",
    ops.LayerNorm: "layer_norm",
    ops.Bilinear: "bilinear",
    ops.Gather: "gather",
}


def passes(node: Node, engine: Engine) -> float:
    op = node.op
    if isinstance(op, ops.Conv):
        dilated, block = op.window.extent != op.window.kernel, engine.channel_block
        group = node.inputs[1].shape[3]
        straddles = op.groups > 1 and bool(group % block and block % group)
        return 1 + engine.passes.dilation * dilated + engine.passes.realign * straddles
    if isinstance(op, ops.Reshape):
        before, after = ([size for size in x.shape if size > 1] for x in (*node.inputs, node))
        return engine.passes.reshape * (before != after)
    kind = _kind(node, engine.channel_block)
    return float(getattr(engine.passes, kind)) if kind else 1


def _kind(node: Node, block: int) -> str | None:
    op = node.op
    if isinstance(op, ops.Unary) and op.function == "clip":
        return None
    if type(op) in _KINDS:
        return _KINDS[type(op)]
    if isinstance(op, ops.Transpose):
        return "transpose" if op.perm[-1] == node.rank - 1 else "shuffle"
    if isinstance(op, ops.Slice) and any(kept.step > 1 < len(kept) for kept in op.ranges):
        return "gather"
    if isinstance(op, ops.Concat | ops.Slice | ops.Pad):
        return "realign" if any(cut % block for cut in _channel_cuts(node)) else "move"
    return None


def _channel_cuts(node: Node) -> list[int]:
    """How far along the last axis each part of the data moves."""
    op = node.op
    if isinstance(op, ops.Concat) and op.axis == node.rank - 1:
        return list(accumulate(x.shape[-1] for x in node.inputs[:-1]))
    if isinstance(op, ops.Slice):
        return [kept.start for kept in op.ranges[-1:]]
    if isinstance(op, ops.Pad):
        return [before for before, _ in op.widths[-1:]]
    return []
