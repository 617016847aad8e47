"""Operators that pick and place values, and those that only look at shapes."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from camshaft.formats.formulas import tiled
from camshaft.formats.onnx.call import OnnxCall, Result, axis_of, lowers
from camshaft.formats.onnx.lower.indexing import looked_up, scattered
from camshaft.formats.onnx.values import INT64, Computed, Known, Value, Values, leave, offset
from camshaft.ir import Array, Node, build, exact

MOVE_ONLY = frozenset(
    {"Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
    | {"Transpose", "Unsqueeze"}
)
"""Each value of their output is one from their first input."""

CONSTANT_TYPES = {"value_int": np.int64, "value_float": np.float32, "value_string": object}


@lowers("Constant")
def _constant(call: OnnxCall) -> Known:
    ((name, value),) = call.attributes.items()
    return Known(np.asarray(value, CONSTANT_TYPES.get(name.removesuffix("s"))))


@lowers("Shape")
def _shape(call: OnnxCall) -> Known:
    sizes = call.value().shape[call.get("start", 0) : call.get("end", None)]
    return Known(np.array(sizes, INT64))


@lowers("Size")
def _size(call: OnnxCall) -> Known:
    return Known(np.array(prod(call.value().shape), INT64))


@lowers("Reshape")
def _reshape(call: OnnxCall) -> Node:
    x = call.held()
    sizes = call.known(1, "shape").array.tolist()
    return build.reshape(x, [size or x.shape[axis] for axis, size in enumerate(sizes)])


@lowers("Flatten")
def _flatten(call: OnnxCall) -> Node:
    x = call.held()
    return build.reshape(x, (prod(x.shape[: call.get("axis", 1)]), -1))


@lowers("Squeeze")
def _squeeze(call: OnnxCall) -> Node:
    x = call.held()
    axes = [axis_of(axis, x.rank) for axis in call.ints(1, "axes", [])]
    axes = axes or [axis for axis, size in enumerate(x.shape) if size == 1]
    return build.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@lowers("Unsqueeze")
def _unsqueeze(call: OnnxCall) -> Node:
    x, axes = call.held(), call.ints(1, "axes")
    shape = list(x.shape)
    for axis in sorted(axis_of(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return build.reshape(x, shape)


@lowers("Transpose")
def _transpose(call: OnnxCall) -> Node:
    x = call.held()
    return build.transpose(x, call.get("perm", range(x.rank)[::-1]))


def join(values: Sequence[Value], axis: int) -> Value:
    if all(isinstance(value, Known) for value in values):
        return Known(np.concatenate([x.array for x in values if isinstance(x, Known)], axis))
    values = [value for value in values if 0 not in value.shape]
    parts = [x.held if isinstance(x, Computed) else x.node for x in values]
    elements = {part.element for part in parts}
    if len(elements) > 1 and any(map(exact.is_plain_integer, elements)):
        parts = [leave(value, value.dtype) for value in values]
    elif len(elements) > 1:
        parts = [value.node for value in values]
    return Computed(build.concat(parts, axis_of(axis, parts[0].rank)), values[0].dtype)


def pick(value: Value, axis: int, indices: Sequence[int] | Array) -> Value:
    """Those indices of one axis. An empty result needs no computing, so it is known."""
    if isinstance(value, Known):
        return value.moved(lambda part: part.take(np.asarray(indices, INT64), axis))
    if len(indices) == 0:
        return Known(np.zeros((*value.shape[:axis], 0, *value.shape[axis + 1 :]), value.dtype))
    return Computed(build.take(value.held, axis, indices), value.dtype)


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    if isinstance(value, Known):
        return value.moved(lambda part: part.reshape(shape))
    return Computed(build.reshape(value.held, shape), value.dtype)


@lowers("Concat")
def _concat(call: OnnxCall) -> Value:
    return join(call.values, call.get("axis"))


@lowers("Slice")
def _slice(call: OnnxCall) -> Value:
    value = call.value()
    starts, ends = call.ints(1, "starts"), call.ints(2, "ends")
    axes, steps = call.ints(3, "axes", range(len(starts))), call.ints(4, "steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_of(axis, len(value.shape))
        size = value.shape[axis]
        # Unlike Python, a backward slice that starts before the front still takes the front.
        value = pick(value, axis, range(size)[max(start, -size) : end : step])
    return value


def _pieces(value: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if sum(sizes) != value.shape[axis]:
        raise ValueError(f"parts of {list(sizes)} do not make up {value.shape[axis]}")
    return [pick(value, axis, range(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


@lowers("Split")
def _split(call: OnnxCall) -> list[Result]:
    value, count = call.value(), len(call.wanted)
    axis = axis_of(call.get("axis", 0), len(value.shape))
    size = value.shape[axis]
    even = np.diff(np.minimum(np.arange(count + 1) * -(-size // count), size))
    return [*_pieces(value, axis, call.ints(1, "split", even))]


@lowers("Gather")
def _gather(call: OnnxCall) -> Value:
    value, shape = call.value(), call.value().shape
    axis = axis_of(call.get("axis", 0), len(shape))
    if isinstance(call.value(1), Computed):
        return looked_up(call, value, axis)
    indices = call.known(1, "indices").array
    picked = pick(value, axis, _from_front(indices, shape[axis]).ravel())
    return reshaped(picked, (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


@lowers("GatherElements")
def _gather_elements(call: OnnxCall) -> Value:
    value, axis = call.value(), axis_of(call.get("axis", 0), len(call.value().shape))
    if isinstance(call.value(1), Computed):
        for other, size in enumerate(call.value(1).shape):
            value = value if other == axis else pick(value, other, range(size))
        return looked_up(call, value, axis)
    indices = call.known(1, "indices").array
    places: list[Array] = [*np.indices(indices.shape)]
    places[axis] = _from_front(indices, value.shape[axis])
    flat = np.ravel_multi_index(places, value.shape).ravel()
    return reshaped(pick(reshaped(value, [-1]), 0, flat), indices.shape)


@lowers("GatherND")
def _gather_nd(call: OnnxCall) -> Value:
    value, batch = call.value(), call.get("batch_dims", 0)
    if isinstance(call.value(1), Computed):
        return looked_up(call, value, batch)
    indices = call.known(1, "indices").array
    depth = batch + indices.shape[-1]
    given = np.moveaxis(_from_front(indices, np.array(value.shape[batch:depth])), -1, 0)
    places = [*np.indices(indices.shape[:-1])[:batch], *given]
    flat = np.ravel_multi_index(places, value.shape[:depth]).ravel()
    rows = pick(reshaped(value, [-1, *value.shape[depth:]]), 0, flat)
    return reshaped(rows, (*indices.shape[:-1], *value.shape[depth:]))


@lowers("ScatterND")
def _scatter_nd(call: OnnxCall) -> Value:
    """An assignment to a slice is a Concat; to other fixed rows, a pick from old and new ones."""
    if call.get("reduction", "none") != "none" or isinstance(call.value(1), Computed):
        return scattered(call)
    value, indices = call.value(), call.known(1, "indices").array
    outer, inner = value.shape[: indices.shape[-1]], value.shape[indices.shape[-1] :]
    places = _from_front(indices, np.array(outer)).reshape(-1, len(outer)).T
    for axis, size in enumerate(outer):
        start, stop = places[axis, 0], places[axis, -1] + 1
        slab = (*outer[:axis], max(stop - start, 0), *outer[axis + 1 :])
        corner = start * np.eye(len(outer), dtype=int)[:, [axis]]
        if np.array_equal(places, corner + np.indices(slab).reshape(len(outer), -1)):
            before, after = pick(value, axis, range(start)), pick(value, axis, range(stop, size))
            return join([before, reshaped(call.value(2), slab + inner), after], axis)
    rows = np.arange(prod(outer)).reshape(outer)
    rows[tuple(places)] = rows.size + np.arange(places.shape[1])
    both = join([reshaped(x, [-1, *inner]) for x in (value, call.value(2))], 0)
    return reshaped(pick(both, 0, rows.ravel()), value.shape)


def _from_front(indices: Array, size: int | Array) -> Array:
    return np.where(indices < 0, indices + size, indices)


@lowers("Tile")
def _tile(call: OnnxCall) -> Node:
    return tiled(call.held(), call.ints(1, "repeats"))


@lowers("Expand")
def _expand(call: OnnxCall) -> Node:
    shape = np.broadcast_shapes(call.value().shape, tuple(call.ints(1, "shape", [])))
    x = build.with_rank(call.held(), len(shape))
    return tiled(x, [after // before for after, before in zip(shape, x.shape, strict=True)])


@lowers("Pad")
def _pad(call: OnnxCall) -> Node:
    x, mode, pads = call.held(), call.get("mode", "constant"), call.ints(1, "pads")
    axes = [axis_of(axis, x.rank) for axis in call.ints(3, "axes", range(x.rank))]
    widths = np.zeros((x.rank, 2), int)
    widths[axes] = np.reshape(pads, (2, -1)).T
    added, cropped = np.maximum(widths, 0), np.maximum(-widths, 0)
    if mode == "constant":
        if exact.is_plain_integer(x.element):  # it may be held in a type too narrow for the fill
            x = leave(call.value(), call.value().dtype)
        x = build.pad(x, added.tolist(), _fill(call))
    for axis, (front, back) in enumerate(cropped):
        kept = np.arange(front, x.shape[axis] - back)
        x = build.take(x, axis, kept if mode == "constant" else np.pad(kept, added[axis], mode))
    return x


def _fill(call: OnnxCall) -> float:
    """The real value that a constant Pad puts in."""
    fill: float = call.array(2, "value", 0.0).item()  # an integer stays one, and so exact
    element = call.held().element
    if not element.quantized:
        return fill
    return (fill - offset(call.value().dtype) - element.zero) * element.tensor_scale


@lowers("DepthToSpace")
def _depth_to_space(call: OnnxCall) -> Node:
    x, block = call.held(), call.get("blocksize")
    batch, _, height, width = x.shape
    if call.get("mode", "DCR") == "DCR":
        split, perm = (batch, block, block, -1, height, width), (0, 3, 4, 1, 5, 2)
    else:
        split, perm = (batch, -1, block, block, height, width), (0, 1, 4, 2, 5, 3)
    moved = build.transpose(build.reshape(x, split), perm)
    return build.reshape(moved, (batch, -1, height * block, width * block))


@lowers("SpaceToDepth")
def _space_to_depth(call: OnnxCall) -> Node:
    x, block = call.held(), call.get("blocksize")
    batch, channels, height, width = x.shape
    split = build.reshape(x, (batch, channels, height // block, block, width // block, block))
    perm = (0, 3, 5, 1, 2, 4) if call.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return build.reshape(build.transpose(split, perm), (batch, -1, height // block, width // block))


@lowers("Trilu")
def _trilu(call: OnnxCall) -> Node:
    x, diagonal = call.node(), int(call.number(1, "k", 0))
    ones = np.ones(x.shape[-2:])
    kept = np.triu(ones, diagonal) if call.get("upper", 1) else np.tril(ones, diagonal)
    # Not a product: an attention mask holds infinities.
    return call.lower("Where", Known(kept), x, Known(np.zeros(())))


def _sequence(call: OnnxCall) -> Values:
    if not isinstance(call.inputs[0], tuple):
        raise ValueError("input 0 must be a sequence")
    return call.inputs[0]


@lowers("SequenceConstruct", "SequenceEmpty")
def _sequence_construct(call: OnnxCall) -> Values:
    return tuple(call.values)


@lowers("SequenceAt")
def _sequence_at(call: OnnxCall) -> Value:
    return _sequence(call)[int(call.number(1, "position"))]


@lowers("SequenceLength")
def _sequence_length(call: OnnxCall) -> Known:
    return Known(np.array(len(_sequence(call)), INT64))


@lowers("SequenceInsert")
def _sequence_insert(call: OnnxCall) -> Values:
    values = _sequence(call)
    position = int(call.number(2, "position", len(values)))
    return (*values[:position], call.value(1), *values[position:])


@lowers("SplitToSequence")
def _split_to_sequence(call: OnnxCall) -> Values:
    value, split = call.value(), call.array(1, "split", 1)
    axis = axis_of(call.get("axis", 0), len(value.shape))
    size = value.shape[axis]
    sizes = split if split.ndim else np.diff([*range(0, size, int(split)), size])
    parts = _pieces(value, axis, sizes.tolist())
    if call.has(1) or call.get("keepdims", 1):
        return tuple(parts)
    return tuple(reshaped(part, value.shape[:axis] + value.shape[axis + 1 :]) for part in parts)


@lowers("ConcatFromSequence")
def _concat_from_sequence(call: OnnxCall) -> Value:
    values, axis = _sequence(call), call.get("axis")
    if call.get("new_axis", 0):
        axis = axis_of(axis, len(values[0].shape) + 1)
        values = tuple(reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in values)
    return join(values, axis)
