"""The look-ups and scatters of both readers, in terms of those that work on whole rows."""

from collections.abc import Sequence
from math import prod

import numpy as np

from camshaft.ir import INDEX, Node, build, exact, ops


def as_indices(x: Node) -> Node:
    """In int32, which holds every place in a tensor, and which NPUs have."""
    return exact.cast(x, INDEX)


def unrepeated(x: Node) -> Node:
    """Integers that broadcast to x, with a size of 1 on each axis along which x only repeats."""
    if x.constant:
        value = x.value
        for axis in range(x.rank):
            first = value.take([0], axis)
            value = first if np.all(value == first) else value
        return build.constant(value, x.element)
    if isinstance(x.op, ops.Gather) and len(set(x.op.indices)) == 1:
        inner = unrepeated(x.inputs[0])
        return build.take(inner, x.op.axis, x.op.indices[:1] if inner.shape[x.op.axis] > 1 else [0])
    if isinstance(x.op, ops.Convert) and exact.is_plain_integer(x.inputs[0].element):
        return x.on(unrepeated(x.inputs[0]))
    if isinstance(x.op, ops.Reshape) and x.shape == (*x.inputs[0].shape, 1):
        inner = unrepeated(x.inputs[0])
        return build.reshape(inner, (*inner.shape, 1))
    return x


def gather_elements(x: Node, indices: Node, axis: int) -> Node:
    """A Take, where every row along the axis has the same indices."""
    few = unrepeated(indices)
    if few.size == few.shape[axis] == indices.shape[axis]:
        return build.apply(ops.Take(axis), x, as_indices(build.reshape(few, [-1])))
    return build.apply(ops.GatherElements(axis), x, as_indices(indices))


def gather_nd(x: Node, tuples: Node, batch: int = 0) -> Node:
    """A look-up among the rows that tuples of indices can name."""
    depth = batch + tuples.shape[-1]
    rows = _row_numbers(tuples, x.shape[batch:depth], x.shape[:batch])
    return build.apply(ops.Take(0), build.reshape(x, (-1, *x.shape[depth:])), rows)


def scatter_nd(op: ops.Scatter, x: Node, tuples: Node, updates: Node) -> Node:
    depth = tuples.shape[-1]
    if found := _whole_axis(x, tuples):  # it joins the rows
        axis, along, others = found
        x = build.move_axis(x, axis, depth - 1)
        updates = build.move_axis(updates, along, tuples.rank - 2)
        return build.move_axis(scatter_nd(op, x, others, updates), depth - 1, axis)
    rows = build.reshape(_row_numbers(tuples, x.shape[:depth]), [-1])
    table, updates = (build.reshape(y, (-1, prod(x.shape[depth:]))) for y in (x, updates))
    return build.reshape(build.apply(op, table, rows, updates), x.shape)


def _whole_axis(x: Node, tuples: Node) -> tuple[int, int, Node] | None:
    """An axis of x that the tuples only count through, as those of `x[:, cells] = updates` do.

    It also gives their axis along which they count, and the tuples without either.
    """
    if tuples.op != ops.Concat(tuples.rank - 1) or len(tuples.inputs) != tuples.shape[-1]:
        return None
    parts = [unrepeated(part) for part in tuples.inputs]
    for axis, along in np.ndindex(len(parts), tuples.rank - 1):
        own, others, count = parts[axis], parts[:axis] + parts[axis + 1 :], x.shape[axis]
        counts = own.constant and np.array_equal(own.value.ravel(), range(count))
        rest = (*tuples.shape[:along], 1, *tuples.shape[along + 1 : -1], 1)
        counts = counts and tuples.shape[along] == own.shape[along] == count
        if counts and {other.shape for other in others} == {rest}:
            shape = (*rest[:along], *rest[along + 1 : -1], len(others))
            return axis, along, build.reshape(build.concat(others, -1), shape)
    return None


def scatter_elements(op: ops.Scatter, x: Node, indices: Node, updates: Node, axis: int) -> Node:
    """The axes along which the indices only repeat go last, and make up the rows."""
    few = unrepeated(indices)
    whole = (i for i in range(x.rank) if few.shape[i] == 1 and indices.shape[i] == x.shape[i])
    inner = [i for i in whole if i != axis]
    outer = [i for i in range(x.rank) if i not in inner]
    x, few, updates = (_transposed(y, outer + inner) for y in (x, few, updates))
    axis, depth = outer.index(axis), len(outer)
    places = np.indices(updates.shape[:depth])
    places[axis] = 0
    starts = np.ravel_multi_index(tuple(places), x.shape[:depth])
    rows = as_indices(build.reshape(few, few.shape[:depth]))
    if depth > 1 or rows.shape != starts.shape:
        steps = _apply("mul", _from_front(rows, [x.shape[axis]]), prod(x.shape[axis + 1 : depth]))
        rows = _apply("add", steps, build.constant(starts, INDEX))
    table, updates = (build.reshape(y, (-1, prod(x.shape[depth:]))) for y in (x, updates))
    done = build.apply(op, table, build.reshape(rows, [-1]), updates)
    return build.transpose(build.reshape(done, x.shape), build.inverse(outer + inner))


def _transposed(x: Node, perm: Sequence[int]) -> Node:
    return (
        build.constant(x.value.transpose(perm), x.element)
        if x.constant
        else build.transpose(x, perm)
    )


def _row_numbers(tuples: Node, sizes: Sequence[int], batch: Sequence[int] = ()) -> Node:
    """For each tuple, its row among those of an array [*batch, *sizes]."""
    shape, rows = tuples.shape[:-1], as_indices(tuples)
    if len(sizes) > 1 or prod(batch) > 1:
        places = _from_front(rows, sizes)
        rows = build.take(places, -1, [0])
        for axis, size in enumerate(sizes[1:], 1):
            rows = _apply("add", _apply("mul", rows, size), build.take(places, -1, [axis]))
    rows = build.reshape(rows, shape)
    if prod(batch) > 1:
        starts = np.arange(prod(batch)).reshape(*batch, *[1] * (len(shape) - len(batch)))
        rows = _apply("add", rows, build.constant(starts * prod(sizes), INDEX))
    return rows


def _from_front(indices: Node, sizes: Sequence[int]) -> Node:
    return exact.from_front(indices, np.array(sizes))


def _apply(function: str, a: Node, b: Node | int) -> Node:
    return exact.apply(function, INDEX.dtype, a, b)
