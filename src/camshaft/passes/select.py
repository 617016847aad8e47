"""Computing some of a tensor's values alone, so that no tensor on the way holds the rest."""

from bisect import bisect
from dataclasses import replace
from functools import cache
from itertools import accumulate, groupby
from math import prod
from typing import TypeAlias

import numpy as np

from camshaft.ir import FLOAT, Node, Shape, build, ops
from camshaft.passes.weights import is_float_conv, reweighted

Indices: TypeAlias = tuple[tuple[int, ...], ...]  # those to keep on each axis, rising
CHANNEL_WISE = ops.MaxPool | ops.AveragePool | ops.Upsample | ops.Bilinear


class InseparableError(Exception):
    """The values come out of an operator that cannot give some without the others."""


def select(node: Node, axis: int, indices: tuple[int, ...]) -> Node:
    """Those indices of one axis. The last layers are cut down to the channels that give them."""
    try:
        return _Selector().select(node, _with(_all(node.shape), axis, indices))
    except RecursionError:  # hundreds of operators lie after the last layer
        raise InseparableError from None


class _Selector:
    def __init__(self) -> None:
        self.select = cache(self._select)

    def _select(self, node: Node, kept: Indices) -> Node:
        cut = [axis for axis, whole in enumerate(_all(node.shape)) if kept[axis] != whole]
        if not cut:
            return node
        if node.constant and not isinstance(node.element.scale, tuple):
            return build.constant(node.value[np.ix_(*kept)], node.element)
        if _is_alike(node):
            return _sliced(node, kept)
        if node.element != FLOAT:
            raise InseparableError
        if is_float_conv(node) and 3 in cut:  # all the pixels of a channel are alike
            return _sliced(self._channels(node, list(kept[3])), kept[:3])
        if isinstance(node.op, CHANNEL_WISE) and cut == [3]:
            (x,) = node.inputs
            return node.on(self.select(x, _with(_all(x.shape), 3, kept[3])))
        return self._through(node, kept)

    def _channels(self, conv: Node, kept: list[int]) -> Node:
        x, weights, bias = conv.inputs
        if isinstance(conv.op, ops.Conv) and conv.op.groups > 1:
            depth, width = weights.shape[3], conv.shape[3] // conv.op.groups
            read = [c // width * depth + i for c in kept for i in range(depth)]
            x = self._gather(x, _all(x.shape), 3, read)
            inputs = x, build.constant(weights.value[kept]), build.constant(bias.value[kept])
            return replace(conv, op=replace(conv.op, groups=len(kept)), inputs=inputs)
        return reweighted(conv, weights.value[kept], bias.value[kept])

    def _gather(self, x: Node, kept: Indices, axis: int, indices: list[int]) -> Node:
        """On this axis the indices may repeat, and come in any order."""
        rising, places = np.unique(indices, return_inverse=True)
        return build.take(self.select(x, _with(kept, axis, tuple(rising.tolist()))), axis, places)

    def _through(self, node: Node, kept: Indices) -> Node:
        match op := node.op:
            case ops.Unary() | ops.Binary() | ops.Select() | ops.Reduce():
                return node.on(*(self.select(x, _operand(x, node, kept)) for x in node.inputs))
            case ops.Transpose(perm):
                moved = tuple(kept[axis] for axis in build.inverse(perm))
                return node.on(self.select(node.inputs[0], moved))
            case ops.Slice(ranges):
                pairs = zip(ranges, kept, strict=True)
                return self.select(node.inputs[0], tuple(tuple(r[i] for i in k) for r, k in pairs))
            case ops.Gather(axis, indices):
                return self._gather(node.inputs[0], kept, axis, [indices[i] for i in kept[axis]])
            case ops.Reshape():
                (x,) = node.inputs
                fewer = self.select(x, _reshaped(kept, node.shape, x.shape))
                return build.reshape(fewer, [len(each) for each in kept])
            case ops.Concat(axis):
                starts = list(accumulate((x.shape[axis] for x in node.inputs), initial=0))
                pieces = []
                for n, run in groupby(kept[axis], lambda i: bisect(starts, i) - 1):
                    own = _with(kept, axis, tuple(i - starts[n] for i in run))
                    pieces.append(self.select(node.inputs[n], own))
                return build.concat(pieces, op.axis)
        raise InseparableError


def _is_alike(node: Node) -> bool:
    """Whether its values have one scale by their nature, so that a slice of it loses nothing."""
    dequantized = isinstance(node.op, ops.Convert) and node.inputs[0].element.quantized
    return dequantized or isinstance(node.op, ops.Softmax | ops.LayerNorm)


def _sliced(node: Node, kept: Indices) -> Node:
    for axis, indices in enumerate(kept):
        node = build.take(node, axis, indices)
    return node


def _all(shape: Shape) -> Indices:
    return tuple(tuple(range(size)) for size in shape)


def _with(kept: Indices, axis: int, indices: tuple[int, ...]) -> Indices:
    return (*kept[:axis], indices, *kept[axis + 1 :])


def _operand(x: Node, node: Node, kept: Indices) -> Indices:
    """All of an axis that is broadcast or reduced is needed."""
    axes = zip(kept, _all(x.shape), node.shape, strict=True)
    return tuple(own if len(whole) == size else whole for own, whole, size in axes)


def _reshaped(kept: Indices, shape: Shape, other: Shape) -> Indices:
    """The same values, as indices of the other shape."""
    places = np.ravel_multi_index(np.ix_(*kept), shape).ravel()
    found = tuple(tuple(np.unique(x).tolist()) for x in np.unravel_index(places, other))
    if prod(map(len, found)) != len(places):
        raise InseparableError
    return found
