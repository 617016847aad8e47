"""The pools and resizes. They take NHWC, and treat each channel apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import inf
from typing import Any, Literal

import numpy as np

from camshaft.ir import integer
from camshaft.ir.build import concat, take
from camshaft.ir.graph import Node
from camshaft.ir.ops.base import (
    Coupling,
    Halo,
    IntegerForm,
    Op,
    VectorOp,
    Work,
    channelwise,
    replaced,
)
from camshaft.ir.ops.movement import Movement
from camshaft.ir.types import Array, Rounding, Shape
from camshaft.ir.window import Pair, Window


def batch_halo(axis: int) -> Halo | None:
    """The halo along the batch, whose images are independent. None for any other axis."""
    return None if axis else Halo(0, 0)


def padded_halo(window: Window, axis: int) -> Halo | None:
    """The halo of a window whose tiles can each be given pads of their own."""
    if axis not in (1, 2):
        return batch_halo(axis)
    side = axis - 1
    extent, pads = window.extent[side], window.pads[side::2]
    fits = 0 <= min(pads) <= max(pads) < extent
    return Halo(axis, axis, window.stride[side], pads[0], extent) if fits else None


def padded_tile(window: Window, halo: Halo, wanted: range, given: range) -> Window:
    """The window with the pads that stand for what a tile reads beyond `given`."""
    before, after = given.start - halo.start(wanted.start), halo.stop(wanted.stop) - given.stop
    return window.padded(halo.axis - 1, before, after) if halo.axis else window


class Spatial(VectorOp):
    def coupling(self, node: Node) -> Coupling:
        return channelwise(node)

    def homogeneous_in(self, node: Node) -> Sequence[int]:
        return (0,)


@dataclass(frozen=True)
class Pool(Spatial):
    window: Window

    work = Work.POOL

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        return (x[0], *self.window.output(x), x[3])

    def halo(self, node: Node, axis: int) -> Halo | None:
        return padded_halo(self.window, axis)

    def tile(self, node: Node, halo: Halo, wanted: range, given: range) -> tuple[Op, int]:
        return replace(self, window=padded_tile(self.window, halo, wanted, given)), wanted.start


@dataclass(frozen=True)
class MaxPool(Pool, Movement):
    """Padding never wins."""

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        lowest = -inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        result = np.full(self.shape(x.shape), lowest, x.dtype)
        for _, _, tap in self.window.taps(x, lowest):
            np.maximum(result, tap, out=result)
        return result

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        taps = {(i, j): tap for i, j, tap in self.window.taps(inputs[0], -inf)}
        unclaimed = np.ones(y.shape, bool)

        def tap(i: int, j: int) -> Any:
            wins = (taps[i, j] == y) & unclaimed
            unclaimed[wins] = False
            return gradient * wins

        return self.window.scatter(inputs[0].shape, tap)


@dataclass(frozen=True)
class AveragePool(Pool):
    """Padding is left out of the average. There is no dilation."""

    integer_form = IntegerForm.RESCALES

    def shape(self, *inputs: Shape) -> Shape:
        self.require(self.window.dilation == (1, 1), inputs)
        return super().shape(*inputs)

    def sums(self, x: Array) -> tuple[Array, Array]:
        """Each window's sum, and how many values went into it."""
        total = sum(tap for _, _, tap in self.window.taps(x, 0))
        count = sum(tap for _, _, tap in self.window.taps(np.ones_like(x[:1, :, :, :1]), 0))
        return np.asarray(total), np.asarray(count)

    def evaluate(self, *inputs: Array) -> Array:
        total, count = self.sums(inputs[0])
        return np.asarray(total / count)

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        return integer.divide(node, rounding, *self.sums(centred[0]))

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        share = gradient / self.sums(inputs[0][..., :1])[1]
        return self.window.scatter(inputs[0].shape, lambda i, j: share)

    def halo(self, node: Node, axis: int) -> Halo | None:
        """NPUs leave padding out only where both sides have theirs, so a tile keeps the pads."""
        halo = super().halo(node, axis)
        if halo is None or not any(self.window.pads):
            return halo
        # So a tile starts and ends in step with the whole.
        before, after = (-(-x // halo.stride) * halo.stride for x in (halo.before, halo.extent))
        rest = node.inputs[0].shape[axis] % halo.stride
        return replace(halo, before=before, extent=before + after + rest)

    def tile(self, node: Node, halo: Halo, wanted: range, given: range) -> tuple[Op, int]:
        if any(self.window.pads):
            return self, halo.made_from(given).start
        return super().tile(node, halo, wanted, given)

    def decompose(self, node: Node) -> Node | None:
        """As pools with no padding: each edge has its own, with the kernel that fits there."""
        (x,), window = node.inputs, self.window
        if not any(window.pads):
            return None

        def runs(side: int) -> list[tuple[range, int]]:
            """For each run of equally long windows, the inputs that it covers and that length."""
            whole, length = window.kernel[side], x.shape[side + 1]
            starts = np.arange(node.shape[side + 1]) * window.stride[side] - window.pads[side]
            spans = [range(max(s, 0), min(s + whole, length)) for s in starts.tolist()]
            grouped = groupby(enumerate(spans), lambda pair: len(pair[1]) == whole or -1 - pair[0])
            groups = [[span for _, span in group] for _, group in grouped]
            return [(range(group[0].start, group[-1].stop), len(group[0])) for group in groups]

        def region(rows: range, columns: range, kernel: Pair) -> Node:
            op = replace(self, window=Window(kernel, window.stride))
            return replace(node, op=op, inputs=(take(take(x, 1, rows), 2, columns),))

        tiles = [
            concat([region(rows, columns, (height, width)) for columns, width in runs(1)], 2)
            for rows, height in runs(0)
        ]
        return concat(tiles, 1)


@dataclass(frozen=True)
class Upsample(Spatial, Movement):
    """Repeats each pixel a whole number of times. Any other nearest resize is a Gather."""

    factors: Pair

    work = Work.ARITHMETIC

    def shape(self, *inputs: Shape) -> Shape:
        batch, height, width, channels = inputs[0]
        return (batch, height * self.factors[0], width * self.factors[1], channels)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].repeat(self.factors[0], axis=1).repeat(self.factors[1], axis=2)

    def halo(self, node: Node, axis: int) -> Halo:
        return Halo(axis, axis, repeat=(1, *self.factors, 1)[axis])

    def tile(self, node: Node, halo: Halo, wanted: range, given: range) -> tuple[Op, int]:
        return self, halo.made_from(given).start


@dataclass(frozen=True)
class Bilinear(Spatial):
    """A bilinear resize. Other filters and coordinate rules are products with constant matrices."""

    size: Pair
    coordinates: Literal["half_pixel", "align_corners", "asymmetric"]

    integer_form = IntegerForm.RESCALES
    work = Work.BILINEAR

    def shape(self, *inputs: Shape) -> Shape:
        return (inputs[0][0], *self.size, inputs[0][3])

    def neighbours(self, axis: int, length: int) -> tuple[Array, Array, Array]:
        """For each output index on axis 1 or 2: the two input indices, and the second's share."""
        size = self.size[axis - 1]
        index = np.arange(size)
        position = {
            "half_pixel": (index + 0.5) * length / size - 0.5,
            "align_corners": index * (length - 1) / max(size - 1, 1),
            "asymmetric": index * length / size,
        }[self.coordinates].clip(0, length - 1)
        first = position.astype(np.int64)
        return first, np.minimum(first + 1, length - 1), position - first

    def matrix(self, axis: int, length: int) -> Array:
        """The same as weights [output index, input index]."""
        first, second, share = self.neighbours(axis, length)
        picks = np.eye(length)
        return np.asarray(picks[first] * (1 - share[:, None]) + picks[second] * share[:, None])

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        for axis in (1, 2):
            first, second, share = self.neighbours(axis, x.shape[axis])
            share = share.astype(x.dtype).reshape(-1, *[1] * (3 - axis))
            x = x.take(first, axis) * (1 - share) + x.take(second, axis) * share
        return x

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        (x,) = centred
        for axis in (1, 2):
            first, second, share = integer.bilinear_taps(node, axis, rounding)
            share = share.reshape(-1, *[1] * (3 - axis))
            x = x.take(first, axis) * (1024 - share) + x.take(second, axis) * share
        return integer.divide(node, rounding, x, 1 << 20)

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        for axis in (1, 2):
            matrix = self.matrix(axis, inputs[0].shape[axis]).T.astype(np.float32)
            gradient = np.moveaxis(np.tensordot(matrix, gradient, (1, axis)), 0, axis)
        return gradient

    def halo(self, node: Node, axis: int) -> Halo | None:
        # Only with such factors do the shares repeat exactly from one pixel to the next.
        factor, rest = divmod(node.shape[axis], node.inputs[0].shape[axis])
        regular = not rest and factor.bit_count() == 1 and factor <= 256
        if axis not in (1, 2) or not regular or self.coordinates == "align_corners":
            return batch_halo(axis)
        return Halo(axis, axis, before=factor, extent=2 * factor + 1, repeat=factor)

    def tile(self, node: Node, halo: Halo, wanted: range, given: range) -> tuple[Op, int]:
        made = halo.made_from(given)
        size = replaced(self.size, halo.axis - 1, len(made)) if halo.axis else self.size
        return replace(self, size=size), made.start
