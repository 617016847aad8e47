"""Backpropagation in NumPy: how a change to any tensor reaches the outputs."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from camshaft.ir import FLOAT, Array, Graph, Node, Shape, ops


def needed_for(tensors: Collection[Node]) -> list[Node]:
    """The tensors and what else their gradients depend on, such as indices."""
    passing = (node for node in tensors if any(x in tensors for x in node.inputs))
    operands = (x for node in passing for x in node.inputs if _constant(x) is None)
    return list(dict.fromkeys([*tensors, *operands]))


def backpropagate(
    graph: Graph, values: Mapping[Node, Array], seeds: Mapping[Node, Array]
) -> Iterator[tuple[Node, Array]]:
    """Each float node of `values`, last first, with the gradient of the sum of seeds x values."""
    gradients = dict(seeds)
    for node in reversed(graph.nodes):
        if node not in gradients:
            continue
        gradient = gradients.pop(node)
        if ops.clamp_of(node.op) != ops.UNCLAMPED:
            low, high = ops.clamp_of(node.op)
            gradient = gradient * ((values[node] > low) & (values[node] < high))
        yield node, gradient
        for index, x in enumerate(node.inputs):
            if x in values and x.element == FLOAT:
                inputs = [values[y] if y in values else _real(y) for y in node.inputs]
                part = operand_gradient(node.op, index, gradient, values[node], inputs)
                gradients[x] = gradients[x] + part if x in gradients else part


def operand_gradient(
    op: ops.Op, index: int, gradient: Array, y: Array, inputs: Sequence[Array]
) -> Array:
    """The operator's own, as finite float32 values in the operand's shape."""
    with np.errstate(all="ignore"):
        part = np.asarray(op.gradient(index, gradient, y, inputs), np.float32)
        part = _sum_to(part, inputs[index].shape)
        return part if np.isfinite(part.sum()) else np.nan_to_num(part, posinf=0, neginf=0)


def _constant(node: Node) -> Node | None:
    """The node if it is a constant, or the constant that it converts."""
    source = node.inputs[0] if isinstance(node.op, ops.Convert) else node
    return source if source.constant else None


def _real(node: Node) -> Array:
    source = _constant(node)
    assert source is not None, node
    return source.real


def _sum_to(gradient: Array, shape: Shape) -> Array:
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1 < gradient.shape[axis])
    return np.broadcast_to(gradient.sum(axes, keepdims=True) if axes else gradient, shape)
