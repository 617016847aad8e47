"""Which passes of the vector unit a node takes, which depends on how its data must move."""

from itertools import accumulate

from camshaft.ir import Node, ops
from camshaft.targets import Engine

_VIEWS = (ops.Reshape, ops.Concat, ops.Slice, ops.Pad)
_FURTHER = {"prelu": ["prelu"], "div": ["divide"], "silu": ["silu"]}


def kinds(node: Node, engine: Engine) -> list[str]:
    """The keys of `engine.passes` that each of its elements pays for."""
    op, block = node.op, engine.channel_block
    if isinstance(op, ops.Conv):
        group, found = node.inputs[1].shape[3], ["result"]
        found += ["dilation"] if op.window.extent != op.window.kernel else []
        return found + (["realign"] if op.groups > 1 and group % block and block % group else [])
    if isinstance(op, ops.ConvTranspose | ops.MatMul):
        return ["result"]
    if isinstance(op, ops.Unary | ops.Binary):
        return [op.work, *_FURTHER.get(op.function, ())]
    if isinstance(op, ops.Reshape):
        before, after = ([size for size in x.shape if size > 1] for x in (*node.inputs, node))
        return ["reshape"] if before != after else []
    if isinstance(op, ops.Reduce) and node.rank - 1 not in op.axes:
        return ["reduce_pixels"]
    if isinstance(op, ops.ArgMax):
        return ["argmax"]
    return ["realign"] if op.work is ops.Work.MOVE and cuts_blocks(node, block) else [op.work]


def is_view(node: Node, engine: Engine) -> bool:
    """Whether it works in place."""
    if not isinstance(node.op, _VIEWS):
        return False
    return not any(getattr(engine.passes, kind) for kind in kinds(node, engine))


def cuts_blocks(node: Node, block: int) -> bool:
    """Whether some of its data moves along the last axis, by other than whole blocks."""
    op, cuts = node.op, []
    if isinstance(op, ops.Concat) and op.axis == node.rank - 1:
        cuts = list(accumulate(x.shape[-1] for x in node.inputs[:-1]))
    elif isinstance(op, ops.Slice):
        cuts = [kept.start for kept in op.ranges[-1:]]
    elif isinstance(op, ops.Pad):
        cuts = [before for before, _ in op.widths[-1:]]
    return any(cut % block for cut in cuts)
