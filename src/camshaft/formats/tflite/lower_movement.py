"""Operators that only pick and place values, and those that ask about shapes."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

import numpy as np

from camshaft.formats import indexing
from camshaft.formats.formulas import tiled
from camshaft.formats.tflite.call import TfliteCall, clipped, lowers, require
from camshaft.formats.tflite.flatbuffer import dtype_of, listed
from camshaft.ir import Array, Node, build, ops


@lowers("SHAPE", "RANK")
def _shape(call: TfliteCall) -> Array:
    shape = call.shape(0)
    return np.array(shape if call.op_type == "SHAPE" else len(shape), dtype_of(call.outputs[0]))


@lowers("ZEROS_LIKE")
def _zeros_like(call: TfliteCall) -> Array:
    return np.zeros(call.shape(0), dtype_of(call.outputs[0]))


@lowers("RESHAPE")
def _reshape(call: TfliteCall) -> Node:
    if call.has(1) and len(call.shape(1)) == 1:
        return build.reshape(call.like_output(), call.ints(1))
    shape = listed(call.option("newShape", None))
    return build.reshape(call.like_output(), [] if shape == [0] else shape)  # an old way to say ()


@lowers("SQUEEZE")
def _squeeze(call: TfliteCall) -> Node:
    x = call.like_output()
    named = {axis % x.rank for axis in listed(call.option("squeezeDims", None))}
    gone = named or {axis for axis, size in enumerate(x.shape) if size == 1}
    return build.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


def _with_axis(x: Node, axis: int) -> Node:
    axis %= x.rank + 1
    return build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _without_axis(x: Node, axis: int) -> Node:
    axis %= x.rank
    return build.reshape(x, x.shape[:axis] + x.shape[axis + 1 :])


@lowers("EXPAND_DIMS")
def _expand_dims(call: TfliteCall) -> Node:
    return _with_axis(call.like_output(), call.ints(1)[0])


@lowers("TRANSPOSE")
def _transpose(call: TfliteCall) -> Node:
    x = call.like_output()
    return build.transpose(x, [axis % x.rank for axis in call.ints(1)])


@lowers("CONCATENATION")
def _concatenation(call: TfliteCall) -> Node:
    parts = [call.like_output(i) for i in range(len(call.inputs)) if prod(call.shape(i))]
    return clipped(build.concat(parts, call.option("axis")), call.clamp)


@lowers("PACK")
def _pack(call: TfliteCall) -> Node:
    axis = call.option("axis")
    return build.concat(
        [_with_axis(call.like_output(i), axis) for i in range(len(call.inputs))], axis
    )


def _pieces(x: Node, axis: int, sizes: Sequence[int]) -> list[Node]:
    require(all(sizes), "one of its outputs is empty")
    return [build.take(x, axis, range(*ends)) for ends in pairwise(np.cumsum([0, *sizes]))]


@lowers("UNPACK")
def _unpack(call: TfliteCall) -> list[Node]:
    x, axis = call.like_output(), call.option("axis")
    return [_without_axis(piece, axis) for piece in _pieces(x, axis, [1] * x.shape[axis])]


@lowers("SPLIT")
def _split(call: TfliteCall) -> list[Node]:
    x, (axis,), count = call.like_output(1), call.ints(0), len(call.outputs)
    if x.shape[axis] % count:
        raise ValueError(f"{x.shape[axis]} values do not split into {count} equal parts")
    return _pieces(x, axis, [x.shape[axis] // count] * count)


@lowers("SPLIT_V")
def _split_v(call: TfliteCall) -> list[Node]:
    x, sizes, (axis,) = call.like_output(), call.ints(1), call.ints(2)
    rest = x.shape[axis] - sum(size for size in sizes if size != -1)
    return _pieces(x, axis, [rest if size == -1 else size for size in sizes])


def _take_each(x: Node, indices: Sequence[Sequence[int] | Array]) -> Node:
    """The indices to keep on each of the leading axes."""
    for axis, kept in enumerate(indices):
        require(len(kept), "its output is empty")
        x = build.take(x, axis, kept)
    return x


@lowers("SLICE")
def _slice(call: TfliteCall) -> Node:
    x = call.like_output()
    bounds = zip(call.ints(1), call.ints(2), x.shape, strict=True)
    return _take_each(
        x, [range(at, full if size == -1 else at + size) for at, size, full in bounds]
    )


@lowers("STRIDED_SLICE")
def _strided_slice(call: TfliteCall) -> Node:
    """As a NumPy subscript. Bit i of each mask says how to read entry i."""
    x = call.like_output()
    entries = list(zip(call.ints(1), call.ints(2), call.ints(3), strict=True))
    begin_mask, end_mask, ellipsis, new_axis, shrink = (
        [call.option(f"{name}Mask") >> bit & 1 for bit in range(len(entries))]
        for name in ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
    )
    named = sum(not (dots or new) for dots, new in zip(ellipsis, new_axis, strict=True))
    indices: list[range] = []
    shape: list[int] = []
    for i, (begin, end, stride) in enumerate(entries):
        rest = x.shape[len(indices) :]
        if ellipsis[i]:
            indices += map(range, rest[: x.rank - named])
            shape += rest[: x.rank - named]
        elif new_axis[i]:
            shape.append(1)
        else:
            end += begin * call.option("offset")
            start, stop = (None if begin_mask[i] else begin), (None if end_mask[i] else end)
            kept = range(rest[0])[start : None if shrink[i] else stop : stride]
            indices.append(kept[:1] if shrink[i] else kept)
            shape += [] if shrink[i] else [len(kept)]
    return build.reshape(_take_each(x, indices), (*shape, *x.shape[len(indices) :]))


@lowers("GATHER")
def _gather(call: TfliteCall) -> Node:
    require(not call.option("batchDims"), "it has batch dimensions")
    x = call.like_output()
    axis = call.option("axis") % x.rank
    if not call.is_constant(1):
        return build.apply(ops.Take(axis), x, indexing.as_indices(call.integers(1)))
    indices = call.stored(1)
    picked = build.take(x, axis, indices.ravel())
    return build.reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@lowers("GATHER_ND")
def _gather_nd(call: TfliteCall) -> Node:
    if not call.is_constant(1):
        return indexing.gather_nd(call.like_output(), call.integers(1))
    indices, x = call.stored(1), call.like_output()
    depth = indices.shape[-1]
    rows = np.ravel_multi_index(tuple(indices.reshape(-1, depth).T), x.shape[:depth])
    picked = build.take(build.reshape(x, (-1, *x.shape[depth:])), 0, np.asarray(rows))
    return build.reshape(picked, indices.shape[:-1] + x.shape[depth:])


@lowers("REVERSE_V2")
def _reverse(call: TfliteCall) -> Node:
    x = call.like_output()
    for axis in call.ints(1):
        x = build.take(x, axis, range(x.shape[axis])[::-1])
    return x


@lowers("TILE")
def _tile(call: TfliteCall) -> Node:
    return tiled(call.like_output(), call.ints(1))


@lowers("BROADCAST_TO")
def _broadcast_to(call: TfliteCall) -> Node:
    shape = call.ints(1)
    x = build.with_rank(call.like_output(), len(shape))
    return tiled(x, [full // size for full, size in zip(shape, x.shape, strict=True)])


@lowers("PAD", "PADV2")
def _pad(call: TfliteCall) -> Node:
    value = call.declared(2).real(call.stored(2)).item() if call.has(2) else 0.0
    return build.pad(call.like_output(), call.stored(1).tolist(), value)


@lowers("MIRROR_PAD")
def _mirror_pad(call: TfliteCall) -> Node:
    x = call.like_output()
    widths = list(zip(x.shape, call.stored(1), strict=True))
    if any(max(pair) > size for size, pair in widths):
        raise ValueError("it mirrors more than the tensor holds")
    if call.option("mode"):
        return _take_each(x, [np.pad(range(size), pair, "symmetric") for size, pair in widths])
    return _take_each(x, [np.pad(range(size), pair, "reflect") for size, pair in widths])


def _shuffle(x: Node, split: Sequence[int], perm: Sequence[int], joined: Sequence[int]) -> Node:
    return build.reshape(build.transpose(build.reshape(x, split), perm), joined)


@lowers("SPACE_TO_DEPTH")
def _space_to_depth(call: TfliteCall) -> Node:
    x, block = call.like_output(), call.option("blockSize")
    batch, height, width = x.shape[0], x.shape[1] // block, x.shape[2] // block
    split = (batch * height, block, width, block * x.shape[3])
    return _shuffle(x, split, (0, 2, 1, 3), (batch, height, width, -1))


@lowers("DEPTH_TO_SPACE")
def _depth_to_space(call: TfliteCall) -> Node:
    x, block = call.like_output(), call.option("blockSize")
    batch, height, width, _ = x.shape
    joined = (batch, height * block, width * block, -1)
    return _shuffle(x, (batch * height, width, block, -1), (0, 2, 1, 3), joined)


@lowers("SPACE_TO_BATCH_ND")
def _space_to_batch(call: TfliteCall) -> Node:
    blocks = call.ints(1)
    x = build.pad(call.like_output(), [(0, 0), *call.stored(2).tolist(), (0, 0)])
    sizes = [size // block for size, block in zip(x.shape[1:-1], blocks, strict=True)]
    pairs = [size for pair in zip(sizes, blocks, strict=True) for size in pair]
    last = len(pairs) + 1
    perm = (*range(2, last, 2), 0, *range(1, last, 2), last)
    return _shuffle(x, (x.shape[0], *pairs, x.shape[-1]), perm, (-1, *sizes, x.shape[-1]))


@lowers("BATCH_TO_SPACE_ND")
def _batch_to_space(call: TfliteCall) -> Node:
    x, blocks = call.like_output(), call.ints(1)
    sizes = [size * block for size, block in zip(x.shape[1:-1], blocks, strict=True)]
    last = 2 * len(blocks) + 1
    perm = build.inverse((*range(2, last, 2), 0, *range(1, last, 2), last))
    x = _shuffle(x, (*blocks, -1, *x.shape[1:]), perm, (-1, *sizes, x.shape[-1]))
    crops = zip(sizes, call.stored(2).tolist(), strict=True)
    return _take_each(x, [range(x.shape[0]), *(range(a, size - b) for size, (a, b) in crops)])
