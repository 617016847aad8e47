"""How many passes of the vector unit a node takes, which depends on how its data must move."""

from itertools import accumulate

from camshaft.ir import Node, ops
from camshaft.targets import Engine


def passes(node: Node, engine: Engine) -> float:
    op = node.op
    if isinstance(op, ops.Conv):
        dilated, block = op.window.extent != op.window.kernel, engine.channel_block
        group = node.inputs[1].shape[3]
        straddles = op.groups > 1 and bool(group % block and block % group)
        return 1 + engine.passes.dilation * dilated + engine.passes.realign * straddles
    if isinstance(op, ops.Reshape):
        before, after = ([size for size in x.shape if size > 1] for x in (*node.inputs, node))
        return engine.passes.reshape if before != after else 0.0
    if op.work is ops.Work.MOVE and any(cut % engine.channel_block for cut in _channel_cuts(node)):
        return engine.passes.realign
    return 1 if op.work is ops.Work.ARITHMETIC else float(getattr(engine.passes, op.work))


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
