"""Finding residual streams: the tensors that can be rotated together, as a norm is blind to it.

A rotation R of the channels that keeps the vector of ones keeps each row's mean and length, so
LayerNorm(R x) = R LayerNorm(x). It also passes through sums, and through whatever moves whole rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd

from camshaft.ir import Graph, Node, ops, remap, trace
from camshaft.passes.driver import is_float
from camshaft.passes.weights import is_float_conv, per_input, reweighted

SQUARES = (ops.Binary("mul"), ops.Unary("power", (2,)))
# A gain that becomes a dense layer adds no operator, and often serves the streams on both sides.
AFFINE_SHARE = 0.25


@dataclass(frozen=True)
class Stream:
    tensors: tuple[Node, ...]
    channels: int  # where rows are joined, as in patch merging, a tensor has a multiple of them
    macs: int  # of the layers that write and read it
    added_macs: float  # of those that a rotation adds, where it has no weights to go into


def is_dense(node: Node) -> bool:
    """Whether it is a float layer in which every output reads every input channel."""
    return is_float_conv(node) and node.inputs[1].shape[3] == node.inputs[0].shape[3]


def is_affine(node: Node) -> bool:
    """Whether it is a gain and a shift for each channel."""
    plain = is_float_conv(node) and node.op == ops.Conv(groups=node.shape[3])
    return plain and node.shape == node.inputs[0].shape


def writes_linearly(node: Node) -> bool:
    return is_affine(node) or (is_dense(node) and ops.clamp_of(node.op) == ops.UNCLAMPED)


def reads_linearly(node: Node) -> bool:
    return is_affine(node) or is_dense(node)


def rotated_operands(node: Node) -> tuple[Node, ...]:
    """The operands for which f(R x) = R f(x), where all get the same R."""
    op, last = node.op, node.rank - 1
    if not node.inputs or not node.rank or not is_float(node) or ops.clamp_of(op) != ops.UNCLAMPED:
        return ()
    wide = tuple(x for x in node.inputs if x.shape[-1:] == node.shape[-1:])
    match op:
        case ops.Reshape():
            passes = node.inputs[0].rank > 0 and node.shape[-1] % node.inputs[0].shape[-1] == 0
            return node.inputs if passes and node.inputs[0].shape[-1] > 1 else ()
        case ops.Concat():
            return node.inputs
        case ops.Transpose():
            passes = op.perm[-1] == last
        case ops.Slice():
            passes = op.ranges[-1].step > 0
        case ops.Gather():
            passes = op.axis != last
        case ops.Pad():
            passes = not op.value
        case ops.Reduce():
            passes = op.function in ("mean", "sum")
        case ops.Binary("add" | "sub"):
            passes = len(wide) == 2
        case ops.Binary("mul" | "div"):  # by one number for each row
            first = wide == node.inputs[:1]
            passes = len(wide) == 1 and (first or op.function == "mul")
        case _:
            passes = isinstance(op, ops.LayerNorm | ops.AveragePool | ops.Bilinear)
    return wide if passes else ()


def measures_length(graph: Graph, node: Node) -> bool:
    """Whether it is a square that is only summed along each row, as in an RMSNorm."""
    if node.op not in SQUARES or len(set(node.inputs)) > 1 or node in graph.outputs.values():
        return False
    sums = [ops.Reduce(function, (node.rank - 1,)) for function in ("mean", "sum")]
    return all(x.op in sums for x in graph.readers[node])


def streams_of(graph: Graph) -> Iterator[Stream]:
    """Each set of connected tensors of which one is normalised."""
    seen: set[Node] = set()
    for norm in graph.operations:
        if not (isinstance(norm.op, ops.LayerNorm) or measures_length(graph, norm)):
            continue
        if norm.inputs[0] in seen or not is_float(norm) or not norm.rank:
            continue
        tensors = [norm.inputs[0]]
        seen.update(tensors)
        for node in tensors:
            readers = (x for x in graph.readers[node] if node in rotated_operands(x))
            for x in (*rotated_operands(node), *readers):
                if x not in seen and not x.constant:
                    seen.add(x)
                    tensors.append(x)
        yield _stream(graph, tensors)


def _stream(graph: Graph, tensors: list[Node]) -> Stream:
    operands = (x for node in tensors for x in rotated_operands(node))
    channels, macs, added = gcd(*(x.shape[-1] for x in (*tensors, *operands))), 0, 0.0
    for node in tensors:
        ends = [x for x in graph.readers[node] if node not in rotated_operands(x)]
        ends = [x for x in ends if not measures_length(graph, x)]
        ends += [] if rotated_operands(node) else [node]
        layers = [x for x in ends if is_dense(x) and (x is not node or writes_linearly(x))]
        macs += sum(x.macs for x in layers)
        unfolded = sum(AFFINE_SHARE if is_affine(x) else 1 for x in ends if x not in layers)
        unfolded += node in graph.outputs.values()
        added += unfolded * node.size * node.shape[-1]
    return Stream(tuple(tensors), channels, macs, added)


@trace.named_pass("fold the norms' gains")
def fold_gains(graph: Graph) -> Graph:
    """A norm's gain and shift go into the layers that read it, where nothing else does."""
    tensors = {x for stream in streams_of(graph) for x in stream.tensors if rotated_operands(x)}
    affines = (x for x in graph.operations if is_affine(x) and x.inputs[0] in tensors)
    affine_of = {layer: x for x in affines for layer in _only_layers_after(graph, x)}
    gone = set(affine_of.values())

    def folded(node: Node, old: Node) -> Node:
        if old in gone:
            return node.inputs[0]
        if old not in affine_of:
            return node
        _, gains, shifts = affine_of[old].inputs
        weights, bias = (x.value for x in old.inputs[1:])
        bias = bias + (weights @ shifts.value).sum(axis=(1, 2))
        return reweighted(node, weights * per_input(old, gains.value), bias)

    return remap(graph, folded) if gone else graph


def _only_layers_after(graph: Graph, affine: Node) -> list[Node]:
    """The unpadded layers that read its rows, wherever they move; none, if anything else does."""
    moved, layers = [affine], []
    for node in moved:
        for x in graph.readers[node]:
            moves = isinstance(x.op, ops.Movement) and not isinstance(x.op, ops.Pad)
            if moves and rotated_operands(x) and x.shape[-1] == affine.shape[-1]:
                moved += [] if x in moved else [x]
            elif is_dense(x) and isinstance(x.op, ops.Conv) and not any(x.op.window.pads):
                layers.append(x)
            else:
                return []
    alone = all(x in moved for node in moved[1:] for x in node.inputs)
    return layers if alone and set(moved).isdisjoint(graph.outputs.values()) else []
