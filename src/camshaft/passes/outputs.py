"""An output that joins unlike values is made a Concat of them, so that each can have its scale."""

from dataclasses import replace
from math import prod

from camshaft.ir import FLOAT, Graph, Node, build, credit, ops

MOST_PARTS = 16  # more are alike, such as the steps of a sequence, and would swamp the caller


def split_outputs(graph: Graph) -> Graph:
    known = set(graph.nodes)
    outputs = {
        name: credit(_split(node), node.sources, known) for name, node in graph.outputs.items()
    }
    return replace(graph, outputs=outputs)


def output_parts(output: Node) -> tuple[int, tuple[Node, ...]]:
    """The axis along which a split output is joined, and its parts."""
    while isinstance(output.op, ops.Convert) and not output.inputs[0].element.quantized:
        (output,) = output.inputs
    few = len(output.inputs) <= MOST_PARTS
    if isinstance(output.op, ops.Concat) and few and not output.element.quantized:
        return output.op.axis, output.inputs
    return 0, (output,)


def _split(output: Node) -> Node:
    if isinstance(output.op, ops.Convert) and output.inputs[0].element == FLOAT:
        return output.on(_split(output.inputs[0]))
    if output.element != FLOAT:
        return output
    ways = [(axis, _parts(output, axis)) for axis in reversed(range(output.rank))]
    ways = [(axis, parts) for axis, parts in ways if 1 < len(parts) <= MOST_PARTS]
    if not ways:
        return output
    axis, parts = max(ways, key=lambda way: len({_makers(part) for part in way[1]}))
    return build.concat(parts, axis)


def _parts(node: Node, axis: int) -> list[Node]:
    """Nodes that give this one when joined along `axis`."""
    op = node.op
    if isinstance(op, ops.Transpose):
        return [node.on(part) for part in _parts(node.inputs[0], op.perm[axis])]
    if isinstance(op, ops.Reshape):
        (x,), before, after = node.inputs, node.shape[:axis], node.shape[axis + 1 :]
        for same in range(x.rank):
            if (prod(x.shape[:same]), x.shape[same]) == (prod(before), node.shape[axis]):
                return [build.reshape(part, (*before, -1, *after)) for part in _parts(x, same)]
    if isinstance(op, ops.Concat):
        rows = [_parts(x, axis) for x in node.inputs]
        if op.axis == axis:
            return [part for row in rows for part in row]
        if len({tuple(part.shape[axis] for part in row) for row in rows}) == 1:
            return [node.on(*column) for column in zip(*rows, strict=True)]
    return [node]


def _makers(node: Node) -> frozenset[str]:
    """The operators that computed a node's values."""
    if isinstance(node.op, ops.Reshape | ops.Transpose | ops.Concat):
        return frozenset().union(*map(_makers, node.inputs))
    return frozenset([node.op.label])
