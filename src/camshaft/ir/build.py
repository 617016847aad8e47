"""Short ways to make nodes. Those that would do nothing return their input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from camshaft.ir import ops
from camshaft.ir.graph import Node
from camshaft.ir.types import FLOAT, Array, Element
from camshaft.ir.window import Window

TO_NHWC = (0, 2, 3, 1)
TO_NCHW = (0, 3, 1, 2)


def apply(op: ops.Op, *inputs: Node, element: Element | None = None) -> Node:
    """A node whose element type is, unless given, the one that its operator gives."""
    return Node(op, inputs, element or op.element(*(x.element for x in inputs)))


def placeholder(name: str, shape: Sequence[int], element: Element = FLOAT) -> Node:
    return Node(ops.Input(name, tuple(shape)), (), element)


def constant(stored: Any, element: Element = FLOAT) -> Node:
    return Node(ops.Constant(np.asarray(stored, element.dtype, order="C")), (), element)


def convert(x: Node, element: Element) -> Node:
    return x if x.element == element else apply(ops.Convert(), x, element=element)


def as_type(x: Node, element: Element) -> Node:
    """As `convert`, but a constant gives a constant."""
    if x.constant and x.element != element:
        return constant(element.store(x.real), element)
    return convert(x, element)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    """Reshapes x. One size may be -1."""
    known = prod(size for size in shape if size != -1)
    dims = tuple(int(x.size // max(known, 1) if size == -1 else size) for size in shape)
    if dims == x.shape:
        return x
    if x.constant and not isinstance(x.element.scale, tuple):
        return replace(x, op=ops.Constant(x.value.reshape(dims)))
    return apply(ops.Reshape(dims), x)


def with_rank(x: Node, rank: int) -> Node:
    """Adds leading axes of size 1, as broadcasting does."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def transpose(x: Node, perm: Sequence[int]) -> Node:
    axes = tuple(int(axis) for axis in perm)
    return x if axes == tuple(range(x.rank)) else apply(ops.Transpose(axes), x)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def move_axis(x: Node, source: int, destination: int) -> Node:
    perm = [axis for axis in range(x.rank) if axis != source % x.rank]
    perm.insert(destination % x.rank, source % x.rank)
    return transpose(x, perm)


def take(x: Node, axis: int, indices: Sequence[int] | Array) -> Node:
    """Those indices of one axis: a Slice where they rise evenly, and otherwise a Gather."""
    # A range is never written out: a damaged model may ask for billions of indices.
    kept = indices if isinstance(indices, range) else np.asarray(indices, np.int64).tolist()
    axis %= x.rank
    step = kept[1] - kept[0] if len(kept) > 1 else 1
    run = range(kept[0], kept[-1] + 1, max(step, 1))
    if step <= 0 or len(run) != len(kept) or (isinstance(kept, list) and kept != list(run)):
        return apply(ops.Gather(axis, tuple(kept)), x)
    if run == range(x.shape[axis]):
        return x
    ranges = tuple(run if i == axis else range(size) for i, size in enumerate(x.shape))
    return apply(ops.Slice(ranges), x)


def concat(parts: Sequence[Node], axis: int) -> Node:
    return parts[0] if len(parts) == 1 else apply(ops.Concat(axis % parts[0].rank), *parts)


def pad(x: Node, widths: Sequence[Sequence[int]], value: float = 0.0) -> Node:
    pairs = tuple((int(before), int(after)) for before, after in widths)
    return apply(ops.Pad(pairs, value), x) if any(map(any, pairs)) else x


def unary(function: str, x: Node, *parameters: float) -> Node:
    return apply(ops.Unary(function, tuple(float(value) for value in parameters)), x)


def binary(function: str, a: Node | Array | float, b: Node | Array | float) -> Node:
    """Broadcasts as NumPy does. Arrays and numbers become float constants."""
    nodes = [x if isinstance(x, Node) else constant(x) for x in (a, b)]
    rank = max(node.rank for node in nodes)
    return apply(ops.Binary(function), *(with_rank(node, rank) for node in nodes))


def reduce(function: str, x: Node, axes: Sequence[int]) -> Node:
    wide = tuple(sorted(axis % x.rank for axis in axes if x.shape[axis] > 1))
    return apply(ops.Reduce(function, wide), x) if wide else x


def conv(x: Node, weights: Array, bias: Array | None = None, window: Window | None = None) -> Node:
    """A float convolution. The weights [out, height, width, in] give the kernel and the groups."""
    window = replace(window or Window(), kernel=(weights.shape[1], weights.shape[2]))
    op = ops.Conv(window, x.shape[3] // weights.shape[3])
    return apply(
        op, x, constant(weights), constant(np.zeros(len(weights)) if bias is None else bias)
    )


def as_image(x: Node) -> Node:
    """Reshapes to NHWC with the same last axis, for an operator that treats every row alike."""
    if x.rank == 4 and x.shape[0] == 1:
        return x
    rows = prod(x.shape[:-1])
    # NPUs tile over both height and width, so a squarish image keeps them busiest.
    width = max(size for size in range(1, int(rows**0.5) + 1) if rows % size == 0)
    return reshape(x, (1, rows // width, width, x.shape[-1]))


def dense(x: Node, matrix: Array, bias: Array | None = None) -> Node:
    """x @ matrix.T + bias along the last axis, for a float matrix [out, in]."""
    return reshape(conv(as_image(x), matrix[:, None, None, :], bias), (*x.shape[:-1], len(matrix)))
