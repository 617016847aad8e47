"""Attention heads: an axis of a product, followed to the layers that write and read it."""

from collections.abc import Iterator

import numpy as np

from camshaft.compress.groups import Axis, Group, mixes_channels
from camshaft.ir import Array, Graph, Node, ops
from camshaft.ir.build import inverse
from camshaft.passes.rewrites.lanes import is_dense

Labels = tuple[int, Array]  # an axis, and the head of each index along it


class _EntangledError(Exception):
    """Something other than a layer mixes the heads, or they reach an input or an output."""


def head_groups(graph: Graph) -> list[Group]:
    """Attention must be decomposed."""
    groups: list[Group] = []
    seen: set[Axis] = set()
    for node in graph.operations:
        for axis in range(node.rank - 2) if isinstance(node.op, ops.MatMul) else ():
            if node.shape[axis] > 1 and (node, axis) not in seen:
                try:
                    units = _follow(graph, node, axis)
                except _EntangledError:
                    continue
                seen.update(units)
                groups.append(Group("heads", node.shape[axis], units))
    return groups


def _follow(graph: Graph, start: Node, axis: int) -> dict[Axis, Array]:
    found = {start: (axis, np.arange(start.shape[axis]))}
    waiting = [start]
    while waiting:
        node = waiting.pop()
        if node in graph.inputs or node in graph.outputs.values():
            raise _EntangledError
        for other, (axis, heads) in _neighbours(graph, node, found[node]):
            if other not in found:
                found[other] = axis, heads
                waiting.append(other)
            elif found[other][0] != axis or not np.array_equal(found[other][1], heads):
                raise _EntangledError
    return {(node, axis): heads for node, (axis, heads) in found.items()}


def _neighbours(graph: Graph, node: Node, labels: Labels) -> Iterator[tuple[Node, Labels]]:
    axis, _ = labels
    for reader in graph.readers[node]:
        if not _is_projection(reader, axis):
            yield reader, _across(reader, labels, node, reader)
    for x in () if _is_projection(node, axis) else node.inputs:
        own = _across(node, labels, node, x)
        if not x.constant and x.shape[own[0]] == len(own[1]):  # or else it is broadcast
            yield x, own


def _is_projection(node: Node, axis: int) -> bool:
    return axis == 3 and mixes_channels(node) and is_dense(node)


def _across(node: Node, labels: Labels, start: Node, end: Node) -> Labels:
    """The labels on one side of an operator, from those on its other side."""
    op, (axis, heads) = node.op, labels
    if isinstance(op, ops.Transpose):
        return (inverse(op.perm) if end is node else op.perm)[axis], heads
    if isinstance(op, ops.Reshape):
        spread = heads.reshape(-1, *[1] * (start.rank - 1 - axis))
        return _along_one_axis(np.broadcast_to(spread, start.shape).reshape(end.shape))
    whole = isinstance(op, ops.Reduce | ops.Slice | ops.Concat | ops.Pad) and all(
        x.shape[axis] == node.shape[axis] for x in node.inputs
    )
    if isinstance(op, ops.Elementwise) or whole:
        return labels
    mixed_axes = 2 if isinstance(op, ops.MatMul) else 1
    if isinstance(op, ops.MatMul | ops.Softmax | ops.LayerNorm) and axis < node.rank - mixed_axes:
        return labels
    raise _EntangledError


def _along_one_axis(heads: Array) -> Labels:
    varying = [axis for axis in range(heads.ndim) if np.diff(heads, axis=axis).any()]
    if len(varying) != 1:
        raise _EntangledError
    return varying[0], np.moveaxis(heads, varying[0], -1).reshape(-1, heads.shape[varying[0]])[0]
