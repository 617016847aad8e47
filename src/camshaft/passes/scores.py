"""Which values of an output are scores: a sigmoid's or a softmax's, times constants."""

import numpy as np

from camshaft.ir import FLOAT, Array, Graph, Node, ops, walk

BOUNDED = ("sigmoid", "hardsigmoid")
SPATIAL = ops.MaxPool | ops.AveragePool | ops.Bilinear | ops.GridSample
KEEP_SCALE = SPATIAL | ops.Reduce | ops.Take | ops.GatherElements | ops.TopK
PICKERS = ("Gather", "TopK", "TOPK", "GATHER", "Resize", "GridSample")


def is_score(node: Node) -> bool:
    if node.op == ops.Binary("div"):  # a softmax that is decomposed
        x, total = node.inputs[0], node.inputs[1].behind(ops.Reshape)
        sums = isinstance(total.op, ops.Reduce) and total.op.function == "sum"
        return sums and total.inputs == (x,) and x.op == ops.Unary("exp")
    bounded = isinstance(node.op, ops.Unary) and node.op.function in BOUNDED
    return bounded or isinstance(node.op, ops.Softmax)


def is_embedding(output: Node) -> bool:
    """Whether it is rectified features, pooled. They are alike, though some are seldom active."""
    node = output.behind(ops.Reshape | ops.Transpose | ops.Convert)
    if not isinstance(node.op, ops.AveragePool | ops.Reduce):
        return False
    op = node.inputs[0].op
    clips = isinstance(op, ops.Unary) and op.function == "clip" and op.parameters[0] == 0
    return clips or ops.clamp_of(op)[0] == 0


def full_scales(graph: Graph) -> dict[str, Array]:
    """For each value of each output, what a score of 1 would make it; 0 if it is no score."""
    ends = {node for node in graph.nodes if is_score(node) or node.macs or not node.inputs}
    found = {node: np.array(is_score(node), np.float32) for node in ends}
    for node in walk(graph.outputs.values(), ends):
        found[node] = _full_scale(node, [found[x] for x in node.inputs])
    return {name: np.broadcast_to(found[x], x.shape) for name, x in graph.outputs.items()}


def _full_scale(node: Node, scales: list[Array]) -> Array:
    """A scalar stands for all the values."""
    op, first, none = node.op, scales[0], np.zeros((), np.float32)
    if op == ops.Unary("sign"):  # as a comparison is written, which may mask scores
        return none + 1
    if not any(x.any() for x in scales):
        return none
    if isinstance(op, ops.Binary):
        pairs = zip(map(_constant, node.inputs), scales, strict=True)
        a, b = (scale if value is None else value for value, scale in pairs)
        by_constant = _constant(node.inputs[1]) is not None
        if op.function == "mul" or (by_constant and op.function in ("div", "pow")):
            return np.nan_to_num(op.evaluate(a, b), posinf=0, neginf=0)
        if op.function in ("add", "max", "min"):
            return np.where((first != 0) & (scales[1] != 0), op.evaluate(a, b), 0)
        if op.function == "sub" and _constant(node.inputs[0]) is not None:
            return np.where(a == b, b, 0)
    elif isinstance(op, ops.Select) and any(x.constant for x in node.inputs[1:]):
        return np.asarray(scales[1] + scales[2])
    elif isinstance(op, ops.Unary) and op.function in ("abs", "clip", "power", "sqrt"):
        return np.where(first > 0, op.evaluate(first), 0)
    elif isinstance(op, KEEP_SCALE) or (
        isinstance(op, ops.Opaque) and op.op_type.startswith(PICKERS)
    ):
        by_channel = node.shape[-1:] == node.inputs[0].shape[-1:]
        kept = first.min(axis=tuple(range(first.ndim - 1)) if by_channel else None)
        return np.asarray(kept) if node.element == FLOAT or node.element.quantized else none
    elif isinstance(op, ops.Movement | ops.Convert):
        if len(scales) == 1 and not first.ndim:
            return first
        moved = op.evaluate(*map(np.broadcast_to, scales, (x.shape for x in node.inputs)))
        return np.nan_to_num(moved, posinf=0, neginf=0)
    return none


def _constant(node: Node) -> Array | None:
    """The real values of a constant, or of a dequantized one."""
    source = node.inputs[0] if isinstance(node.op, ops.Convert) else node
    return source.real if source.constant else None
