"""The operators that pick values at places which are computed while the model runs.

Their values are floats or plain integers. A negative index counts from the end, and one that is
still out of range stands for the nearest that is not.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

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
from camshaft.ir.types import INDEX, Array, Element, Shape


@dataclass(frozen=True)
class Indexing(VectorOp):
    axis: int

    integer_form = IntegerForm.NONE
    work = Work.GATHER

    def role(self, index: int) -> Role:
        return Role.INDEX if index else Role.VALUE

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


def _inside(indices: Array, length: int) -> Array:
    indices = indices.astype(np.int64)
    return np.asarray(np.where(indices < 0, indices + length, indices).clip(0, length - 1))
