"""The operators that pick or put values at places which are computed while the model runs.

A negative index counts from the end. To a look-up, one that is still out of range stands for the
nearest that is not.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Literal

import numpy as np

from camshaft.ir.graph import Node
from camshaft.ir.ops.base import (
    Coupling,
    IntegerForm,
    MultiResult,
    Role,
    VectorOp,
    Work,
    channelwise,
    replaced,
)
from camshaft.ir.types import INDEX, Array, Element, Rounding, Shape


@dataclass(frozen=True)
class Indexing(VectorOp):
    axis: int

    integer_form = IntegerForm.PICKS
    work = Work.GATHER

    def role(self, index: int) -> Role:
        return Role.INDEX if index == 1 else Role.VALUE

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        x = inputs[index]
        origins = self.picked(np.arange(x.size).reshape(x.shape), *inputs)
        return np.bincount(origins.ravel(), gradient.ravel(), x.size).reshape(x.shape)

    def picked(self, values: Array, *inputs: Array) -> Array:
        """What it would take from `values`, were they in the first operand's place."""
        return self.evaluate(values, *inputs[1:])

    def coupling(self, node: Node) -> Coupling:
        keeps_channels = self.axis < node.inputs[0].rank - 1
        return {0: channelwise(node)[0]} if keeps_channels else {}

    def halo(self, node: Node, axis: int) -> None:
        return None


@dataclass(frozen=True)
class Take(Indexing):
    """Inputs: x, and indices whose axes take the place of `axis`. Fixed ones make a Gather."""

    @property
    def label(self) -> str:
        return "Gather"

    def shape(self, *inputs: Shape) -> Shape:
        x, indices = inputs
        return (*x[: self.axis], *indices, *x[self.axis + 1 :])

    def evaluate(self, *inputs: Array) -> Array:
        x, indices = inputs
        return np.asarray(np.take(x, _inside(indices, x.shape[self.axis]), self.axis))


@dataclass(frozen=True)
class GatherElements(Indexing):
    """Inputs: x, and an index along `axis` for each value of the result."""

    def shape(self, *inputs: Shape) -> Shape:
        x, indices = inputs
        self.require(replaced(x, self.axis, 0) == replaced(indices, self.axis, 0), inputs)
        return indices

    def evaluate(self, *inputs: Array) -> Array:
        x, indices = inputs
        return np.take_along_axis(x, _inside(indices, x.shape[self.axis]), self.axis)


@dataclass(frozen=True)
class TopK(Indexing, MultiResult):
    """The first k values along `axis` in sorted order, and their indices.

    Of equal values the earlier comes first, and NaN is the largest.
    """

    k: int
    largest: bool = True
    output: int = 0

    integer_form = IntegerForm.NONE  # rounding would tie values that differ
    work = Work.ARITHMETIC

    @property
    def call(self) -> Hashable:
        return replace(self, output=0)

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        self.require(0 < self.k <= x[self.axis], inputs)
        return tuple(replaced(x, self.axis, self.k))

    def element(self, *inputs: Element) -> Element:
        return INDEX if self.output else inputs[0]

    def results(self, *inputs: Array) -> Sequence[Array]:
        rows = np.moveaxis(inputs[0], self.axis, -1)
        if self.largest:  # not by negation, which integers may not survive
            order = rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(rows, kind="stable")
        indices = np.moveaxis(order[..., : self.k], -1, self.axis)
        return np.take_along_axis(inputs[0], indices, self.axis), indices

    def picked(self, values: Array, *inputs: Array) -> Array:
        return np.take_along_axis(values, self.results(*inputs)[1], self.axis)

    def values(self, *inputs: Shape) -> int:
        return prod(inputs[0]) * self.k.bit_length()


@dataclass(frozen=True)
class Scatter(Indexing):
    """Inputs: x [rows, channels], indices [n] and updates [n, channels].

    In their order, the updates replace the rows that their indices name, or are combined with
    them. One whose index is out of range is left out.
    """

    axis: int = field(default=0, init=False, repr=False)
    reduction: Literal["none", "add", "mul", "max", "min"] = "none"

    @property
    def integer_form(self) -> IntegerForm:  # type: ignore[override]
        forms = {"add": IntegerForm.RESCALES, "mul": IntegerForm.NONE}
        return forms.get(self.reduction, IntegerForm.PICKS)

    def shape(self, *inputs: Shape) -> Shape:
        x, indices, updates = inputs
        self.require(len(x) == 2 and len(indices) == 1 and updates == (*indices, x[1]), inputs)
        return x

    def evaluate(self, *inputs: Array) -> Array:
        x, indices, updates = inputs
        result, (kept, rows) = x.copy(), _landing(indices, len(x))
        if self.reduction == "none":
            last = len(rows) - 1 - np.unique(rows[::-1], return_index=True)[1]
            result[rows[last]] = updates[kept[last]]
        else:
            places = np.add.outer(rows * x.shape[1], np.arange(x.shape[1]))
            _COMBINE[self.reduction].at(result.reshape(-1), places.ravel(), updates[kept].ravel())
        return result

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        """The updates' exact sums, brought to scale in float32 under either rounding."""
        x, indices, updates = centred
        terms = x, self.evaluate(np.zeros_like(x), indices, updates)
        a, b = (
            term.astype(np.float32) * np.float32(y.element.tensor_scale / node.element.tensor_scale)
            for term, y in zip(terms, node.data, strict=True)
        )
        return np.asarray(np.rint(a + b))

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        x, indices, updates = inputs
        given, (kept, rows) = inputs[index], _landing(indices, len(x))
        if index:
            reaching, result = np.zeros(updates.shape, np.float32), np.zeros_like(updates)
            reaching[kept], result[kept] = gradient[rows], y[rows]
            gradient, y = reaching, result
        if self.reduction == "none":
            origins = self.evaluate(
                np.full((len(x), 1), -1), indices, np.arange(len(updates))[:, None]
            )
            return gradient * (
                np.isin(np.arange(len(updates)), origins)[:, None] if index else origins < 0
            )
        if self.reduction == "add":
            return gradient
        return gradient * (y / given if self.reduction == "mul" else y == given)

    def coupling(self, node: Node) -> Coupling:
        channels = np.arange(node.shape[1])
        return dict.fromkeys((0, 2), (channels, channels))

    def values(self, *inputs: Shape) -> int:
        return prod(inputs[0]) + prod(inputs[2])


_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _landing(indices: Array, length: int) -> tuple[Array, Array]:
    """The updates that land, and their rows."""
    indices = indices.astype(np.int64)
    kept = np.flatnonzero((indices >= -length) & (indices < length))
    return kept, indices[kept] % length


def _inside(indices: Array, length: int) -> Array:
    indices = indices.astype(np.int64)
    return np.asarray(np.where(indices < 0, indices + length, indices).clip(0, length - 1))
