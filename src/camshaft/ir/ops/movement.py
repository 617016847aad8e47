"""The operators that only pick and place values, at places that are known in advance."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from camshaft.ir.build import inverse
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
from camshaft.ir.types import Array, Rounding, Shape
from camshaft.ir.window import Pair


class Movement(VectorOp):
    """Only picks and places values, so its inputs and its output have one element type."""

    integer_form = IntegerForm.PICKS

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        """Each position is followed through the operator."""
        (x,) = inputs
        origins = self.evaluate(np.arange(x.size).reshape(x.shape))
        return np.bincount(origins.ravel(), gradient.ravel(), x.size).reshape(x.shape)

    def homogeneous_in(self, node: Node) -> Sequence[int]:
        return range(len(node.inputs))


@dataclass(frozen=True)
class Reshape(Movement):
    dims: Shape

    work = Work.RESHAPE

    def shape(self, *inputs: Shape) -> Shape:
        self.require(prod(inputs[0]) == prod(self.dims), inputs)
        return self.dims

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.dims)

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        return gradient.reshape(inputs[0].shape)

    def coupling(self, node: Node) -> Coupling:
        return channelwise(node)

    def halo(self, node: Node, axis: int) -> Halo | None:
        (x,) = node.inputs
        if axis >= x.rank or not prod(x.shape[:axis]) == prod(node.shape[:axis]) == 1:
            return None
        length, size = x.shape[axis], node.shape[axis]
        if length % size == 0:
            return Halo(axis, axis, stride=length // size, extent=length // size)
        return Halo(axis, axis, repeat=size // length) if size % length == 0 else None

    def tile(self, node: Node, halo: Halo, wanted: range, given: range) -> tuple[Op, int]:
        made = halo.made_from(given)
        return Reshape(replaced(self.dims, halo.axis, len(made))), made.start


@dataclass(frozen=True)
class Transpose(Movement):
    perm: tuple[int, ...]

    @property
    def work(self) -> Work:
        return Work.TRANSPOSE if self.perm[-1] == len(self.perm) - 1 else Work.SHUFFLE

    def shape(self, *inputs: Shape) -> Shape:
        self.require(sorted(self.perm) == list(range(len(inputs[0]))), inputs)
        return tuple(inputs[0][axis] for axis in self.perm)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.perm)

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        return gradient.transpose(inverse(self.perm))

    def coupling(self, node: Node) -> Coupling:
        return channelwise(node) if self.perm[-1] == node.rank - 1 else {}

    def halo(self, node: Node, axis: int) -> Halo:
        return Halo(axis, self.perm[axis])


@dataclass(frozen=True)
class Slice(Movement):
    """The indices to keep on each axis. Steps are positive; a reversal is a Gather."""

    ranges: tuple[range, ...]

    @property
    def work(self) -> Work:
        return Work.GATHER if any(kept.step > 1 < len(kept) for kept in self.ranges) else Work.MOVE

    def shape(self, *inputs: Shape) -> Shape:
        for kept, size in zip(self.ranges, inputs[0], strict=True):
            inside = len(kept) > 0 and kept.step > 0 and 0 <= kept[0] <= kept[-1] < size
            self.require(inside, inputs)
        return tuple(len(kept) for kept in self.ranges)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0][tuple(slice(kept.start, kept.stop, kept.step) for kept in self.ranges)]

    def coupling(self, node: Node) -> Coupling:
        return {0: (np.arange(node.shape[-1]), np.array(self.ranges[-1]))}

    def halo(self, node: Node, axis: int) -> Halo:
        return Halo(axis, axis, self.ranges[axis].step, -self.ranges[axis].start)

    def tile(self, node: Node, halo: Halo, wanted: range, given: range) -> tuple[Op, int]:
        kept = range(0, len(given), halo.stride)
        return Slice(replaced(self.ranges, halo.axis, kept)), wanted.start


@dataclass(frozen=True)
class Gather(Movement):
    """Fixed indices along one axis: also a shuffle, reversal, repeat or reflected padding."""

    axis: int
    indices: tuple[int, ...]

    work = Work.GATHER

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        self.require(0 <= min(self.indices) <= max(self.indices) < x[self.axis], inputs)
        return (*x[: self.axis], len(self.indices), *x[self.axis + 1 :])

    def evaluate(self, *inputs: Array) -> Array:
        return np.take(inputs[0], self.indices, self.axis)

    def coupling(self, node: Node) -> Coupling:
        if self.axis < node.rank - 1:
            return channelwise(node)
        return {0: (np.arange(len(self.indices)), np.array(self.indices))}

    def halo(self, node: Node, axis: int) -> Halo | None:
        return None if axis == self.axis else Halo(axis, axis)


@dataclass(frozen=True)
class Concat(Movement):
    """One that is `apart` joins unlike values for the caller or the host, and so stays float."""

    axis: int
    apart: bool = field(default=False, kw_only=True, compare=False)

    work = Work.MOVE

    def shape(self, *inputs: Shape) -> Shape:
        ((before, after), *others) = {(x[: self.axis], x[self.axis + 1 :]) for x in inputs}
        self.require(not others, inputs)
        return (*before, sum(x[self.axis] for x in inputs), *after)

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        ends = np.cumsum([part.shape[self.axis] for part in inputs])
        return np.split(gradient, ends, self.axis)[index]

    def coupling(self, node: Node) -> Coupling:
        if self.axis < node.rank - 1:
            return channelwise(node)
        parts = [np.arange(x.shape[-1]) for x in node.inputs]
        starts = list(accumulate(map(len, parts), initial=0))
        return {i: (starts[i] + part, part) for i, part in enumerate(parts)}

    def halo(self, node: Node, axis: int) -> Halo | None:
        return None if axis == self.axis else Halo(axis, axis)


@dataclass(frozen=True)
class Pad(Movement):
    """Puts a real value before and after each axis."""

    widths: tuple[Pair, ...]
    value: float = 0.0

    work = Work.MOVE

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(size + sum(pair) for size, pair in zip(inputs[0], self.widths, strict=True))

    def evaluate(self, *inputs: Array) -> Array:
        return np.pad(inputs[0], self.widths, constant_values=self.value)

    def pick(self, node: Node, rounding: Rounding, *stored: Array) -> Array:
        fill = node.element.store(np.asarray(self.value), rounding)
        return np.pad(stored[0], self.widths, constant_values=fill)

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        sides = zip(self.widths, inputs[0].shape, strict=True)
        return gradient[tuple(slice(before, before + size) for (before, _), size in sides)]

    def coupling(self, node: Node) -> Coupling:
        channels = np.arange(node.inputs[0].shape[-1])
        return {0: (self.widths[-1][0] + channels, channels)}

    def homogeneous_in(self, node: Node) -> Sequence[int]:
        return () if self.value else (0,)

    def halo(self, node: Node, axis: int) -> Halo:
        return Halo(axis, axis, before=self.widths[axis][0])

    def tile(self, node: Node, halo: Halo, wanted: range, given: range) -> tuple[Op, int]:
        start, stop = given.start + halo.before, given.stop + halo.before
        widths = max(start - wanted.start, 0), max(wanted.stop - stop, 0)
        return replace(self, widths=replaced(self.widths, halo.axis, widths)), start - widths[0]
