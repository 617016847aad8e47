"""The same operator on tensors of rank 4 with a batch of one, or on tiles of its tensors."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import groupby
from math import prod

from camshaft.ir import Node, Outcome, Rule, Shape, Uses, build, ops, rule
from camshaft.ir.build import reshape
from camshaft.ir.tiles import tiled

MAX_TILES = 64
_BY_INDEX = (ops.Unary | ops.Binary | ops.Select | ops.Transpose) | (
    ops.Softmax | ops.LayerNorm | ops.ArgMax | ops.Reduce
)
BY_ROWS = ops.Unary | ops.Convert | ops.Softmax | ops.LayerNorm | ops.ArgMax


def _padded(shape: Sequence[int]) -> Shape:
    return (1,) * (4 - len(shape)) + tuple(shape)


def _viewed(node: Node, op: ops.Op, shapes: Sequence[Shape]) -> Outcome:
    """`op` on the node's inputs in these shapes, unless that changes nothing."""
    inputs = tuple(reshape(x, shape) for x, shape in zip(node.inputs, shapes, strict=True))
    if inputs == node.inputs:
        return "its tensors have those shapes already"
    return reshape(replace(node, op=op, inputs=inputs), node.shape)


def _runs(shape: Shape, kind: Callable[[int], Hashable]) -> list[list[int]]:
    """The axes longer than 1, grouped where neighbours are of one kind and so can be merged."""
    wide = (axis for axis, size in enumerate(shape) if size > 1)
    return [list(run) for _, run in groupby(wide, kind)]


def _merged(shape: Shape, runs: Sequence[Sequence[int]]) -> Shape:
    return tuple(prod(shape[axis] for axis in run) for run in runs)


def around(shape: Shape, axis: int) -> tuple[Shape, int]:
    """A shape of rank 4 that keeps this axis whole, and where it is there."""
    before, after = prod(shape[:axis]), prod(shape[axis + 1 :])
    return ((1, before, shape[axis], after), 2) if after > 1 else ((1, 1, before, shape[axis]), 3)


@rule()
def rows_as_image(node: Node, op: BY_ROWS, _: Uses) -> Outcome:
    if not node.inputs[0].rank:
        return None
    return _viewed(node, op, [build.as_image(node.inputs[0]).shape])


@rule()
def merge_broadcast_axes(node: Node, op: ops.Binary | ops.Select | ops.MatMul, _: Uses) -> Outcome:
    own = node.rank - 2 if isinstance(op, ops.MatMul) else node.rank - 1
    runs = _runs(node.shape[:own], lambda axis: tuple(x.shape[axis] > 1 for x in node.inputs))
    shapes = [_padded(_merged(x.shape, runs) + x.shape[own:]) for x in node.inputs]
    return _viewed(node, op, shapes)


@rule()
def merge_reduced_axes(node: Node, op: ops.Reduce, _: Uses) -> Outcome:
    (x,) = node.inputs
    runs = _runs(x.shape, lambda axis: axis in op.axes)
    reduced = [run for run in runs if run[0] in op.axes]
    if len(reduced) > 1:
        kept = [axis for axis in range(x.rank) if axis not in op.axes]
        moved = build.transpose(x, (*kept, *op.axes))
        last = replace(op, axes=tuple(range(len(kept), x.rank)))
        return reshape(replace(node, op=last, inputs=(moved,)), node.shape)
    if not reduced:
        return build.convert(x, node.element)
    shape, axis = around(_merged(x.shape, runs), runs.index(reduced[0]))
    return _viewed(node, replace(op, axes=(axis,)), [shape])


@rule()
def reduce_over_image(node: Node, op: ops.Reduce, _: Uses) -> Outcome:
    """One long reduced axis as the height and width of an image, whose channels are kept."""
    (x,) = node.inputs
    kept = [axis for axis in range(x.rank) if axis not in op.axes]
    order = (*op.axes, *kept)
    wide = [axis for axis in order if x.shape[axis] > 1]
    moved = x if wide == sorted(wide) else build.transpose(x, order)
    image = build.as_image(reshape(moved, (-1, node.size)))
    if (image.shape, op.axes) == (x.shape, (1, 2)):
        return "it is over an image already"
    return reshape(replace(node, op=replace(op, axes=(1, 2)), inputs=(image,)), node.shape)


@rule()
def merge_transposed_axes(node: Node, op: ops.Transpose, _: Uses) -> Outcome:
    (x,) = node.inputs
    order = [axis for axis in op.perm if x.shape[axis] > 1]
    wide = sorted(order)
    runs = _runs(x.shape, lambda axis: order.index(axis) - wide.index(axis))
    if len(runs) < 2:
        return reshape(x, node.shape)
    shape = _padded(_merged(x.shape, runs))
    ones = len(shape) - len(runs)
    moved = sorted(range(len(runs)), key=lambda i: order.index(runs[i][0]))
    return _viewed(node, ops.Transpose((*range(ones), *(ones + i for i in moved))), [shape])


@rule()
def transpose_in_steps(node: Node, op: ops.Transpose, _: Uses) -> Outcome:
    """Each step brings one axis forward, which is a swap of the middle two of four."""
    if op.perm == (0, 2, 1, 3):
        return "it is one step already"
    (x,) = node.inputs
    sizes, order = x.shape, list(range(x.rank))
    for place, axis in enumerate(op.perm):
        now = order.index(axis)
        shape = _merged(sizes, [order[:place], order[place:now], [axis], order[now + 1 :]])
        if min(shape[1:3]) > 1:
            x = build.transpose(reshape(x, shape), (0, 2, 1, 3))
        order.insert(place, order.pop(now))
    return reshape(x, node.shape)


@rule()
def merge_around_axis(node: Node, op: ops.Concat | ops.Gather, _: Uses) -> Outcome:
    shapes, axes = zip(*(around(x.shape, op.axis) for x in node.inputs), strict=True)
    return _viewed(node, replace(op, axis=axes[0]), shapes)


@rule()
def one_axis_at_a_time(node: Node, op: ops.Slice | ops.Pad, _: Uses) -> Outcome:
    (x,) = node.inputs
    changed = [axis for axis in range(x.rank) if x.shape[axis] != node.shape[axis]]
    if len(changed) == 1 and around(x.shape, changed[0])[0] == x.shape:
        return "it has that form already"
    for axis in changed:
        shape, place = around(x.shape, axis)
        if isinstance(op, ops.Slice):
            done = build.take(reshape(x, shape), place, op.ranges[axis])
        else:
            widths = [op.widths[axis] if i == place else (0, 0) for i in range(4)]
            done = build.pad(reshape(x, shape), widths, op.value)
        x = reshape(done, (*node.shape[: axis + 1], *x.shape[axis + 1 :]))
    return x


def _free_axes(node: Node) -> list[int]:
    """The axes along which results do not depend on each other."""
    axes = range(node.rank)
    if isinstance(node.op, ops.SPATIAL | ops.MatMul):
        return [*axes[: -2 if isinstance(node.op, ops.MatMul) else 1]]
    return [axis for axis in axes if isinstance(node.op, _BY_INDEX) and node.op.halo(node, axis)]


@rule()
def in_halves(node: Node, op: ops.Op, _: Uses) -> Outcome:
    """Along the longest axis."""
    axis = max(_free_axes(node), key=node.shape.__getitem__, default=None)
    if axis is None or node.shape[axis] < 2:
        return None
    if node.inputs[0].size < 1 << 16:
        return "so small a tensor is never refused for its size"
    return tiled([node], axis, 2)


@rule()
def one_by_one(node: Node, op: ops.Op, _: Uses) -> Outcome:
    """Along the first axis that is longer than 1: a batch."""
    axis = next((axis for axis, size in enumerate(node.shape) if size > 1), None)
    batched = axis is not None and axis < node.rank - (2 if isinstance(op, ops.MatMul) else 3)
    if axis is None or not batched or axis not in _free_axes(node):
        return None
    if node.shape[axis] > MAX_TILES:
        return "the batch is too large"
    return tiled([node], axis, node.shape[axis])


RULES: tuple[Rule, ...] = (
    rows_as_image,
    merge_broadcast_axes,
    merge_reduced_axes,
    reduce_over_image,
    merge_transposed_axes,
    transpose_in_steps,
    merge_around_axis,
    one_axis_at_a_time,
)
SPLITTING_RULES: tuple[Rule, ...] = (one_by_one, in_halves)
