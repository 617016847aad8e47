"""The operators that read whole axes: reductions, and normalisations of the last axis."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from camshaft.ir import fixed_point, integer, litert_unary
from camshaft.ir.build import apply, binary, move_axis, reduce, reshape, unary
from camshaft.ir.graph import Node
from camshaft.ir.integer import F32, rescale
from camshaft.ir.ops.base import Coupling, Halo, IntegerForm, VectorOp, Work, channelwise
from camshaft.ir.ops.functions import REDUCTIONS
from camshaft.ir.types import INDEX, Array, Element, Rounding, Shape


@dataclass(frozen=True)
class Reduce(VectorOp):
    """The reduced axes stay, with size 1."""

    function: str
    axes: tuple[int, ...]

    work = Work.REDUCE

    @property
    def kind(self) -> str:
        return f"Reduce{self.function.title()}"

    @property
    def integer_form(self) -> IntegerForm:
        if self.function in ("mean", "sum"):
            return IntegerForm.RESCALES
        return IntegerForm.PICKS if self.function in ("max", "min") else IntegerForm.NONE

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(inputs[0]))

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(REDUCTIONS[self.function](inputs[0], axis=self.axes, keepdims=True))

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        (x,) = centred
        total = x.sum(axis=self.axes, keepdims=True)
        if rounding is Rounding.TFLITE:
            return fixed_point.scale(total, *integer.mean_factor(node))
        count = prod(x.shape[axis] for axis in self.axes) if self.function == "mean" else 1
        return integer.divide(node, rounding, total, count)

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        if self.function in ("max", "min"):
            return gradient * (inputs[0] == y)
        return gradient * {"mean": y.size / inputs[0].size, "sum": 1}[self.function]

    def coupling(self, node: Node) -> Coupling:
        return channelwise(node)

    def homogeneous_in(self, node: Node) -> Sequence[int]:
        return (0,)

    def halo(self, node: Node, axis: int) -> Halo | None:
        return None if axis in self.axes else Halo(axis, axis)

    def decompose(self, node: Node) -> Node | None:
        """A sum or a mean, as the other times a constant."""
        if self.function not in ("mean", "sum"):
            return None
        count = node.inputs[0].size / node.size
        other, factor = ("sum", 1 / count) if self.function == "mean" else ("mean", count)
        return binary("mul", replace(node, op=replace(self, function=other)), factor)


class Rowwise(VectorOp):
    """Mixes the values along the last axis, and treats every such row alike."""

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def coupling(self, node: Node) -> Coupling:
        return {}

    def halo(self, node: Node, axis: int) -> Halo | None:
        return Halo(axis, axis) if axis < node.inputs[0].rank - 1 else None


@dataclass(frozen=True)
class ArgMax(Rowwise):
    """The first index of the largest value along the last axis, which goes."""

    integer_form = IntegerForm.STORED
    work = Work.REDUCE

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0][:-1]

    def element(self, *inputs: Element) -> Element:
        return INDEX

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(np.argmax(inputs[0], axis=-1))

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        return np.zeros(inputs[0].shape)


@dataclass(frozen=True)
class Softmax(Rowwise):
    """Along the last axis."""

    integer_form = IntegerForm.RESCALES
    work = Work.SOFTMAX

    def evaluate(self, *inputs: Array) -> Array:
        powers = np.exp(inputs[0] - inputs[0].max(axis=-1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=-1, keepdims=True))

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        (x,), source = centred, node.inputs[0].element
        rounding = integer.softmax_rounding(node, rounding)
        powers = integer.softmax_powers(source, rounding)[x.max(axis=-1, keepdims=True) - x]
        total = powers.sum(axis=-1, keepdims=True)
        if rounding is Rounding.FLOAT:
            return rescale(powers, F32(1 / node.element.tensor_scale) / total.astype(F32), rounding)
        if source.width > 8:  # the sum is brought into [1, 2), with 16 fraction bits
            bits = np.frexp(total)[1].astype(np.int64) - 1
            fraction = np.minimum((((total << 17) >> bits) + 1 >> 1) - (3 << 15), 32767)
            reciprocal = litert_unary.interpolate(integer.softmax_reciprocals(), fraction)
            return fixed_point.shift_right(powers * reciprocal, bits)
        # LiteRT's output always has the scale 1/256; the sum has 12 whole bits.
        total = fixed_point.shift_right(powers, 12).sum(axis=-1, keepdims=True)
        headroom = 32 - np.frexp(total)[1].astype(np.int64)
        reciprocal = fixed_point.reciprocal_of_one_plus((total << headroom) - fixed_point.ONE)
        return fixed_point.shift_right(fixed_point.high_product(reciprocal, powers), 35 - headroom)

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        return y * (gradient - (gradient * y).sum(axis=-1, keepdims=True))

    def decompose(self, node: Node) -> Node:
        (x,) = node.inputs
        powers = unary("exp", binary("sub", x, reduce("max", x, [-1])))
        return binary("div", powers, reduce("sum", powers, [-1]))


@dataclass(frozen=True)
class Norm(VectorOp):
    """(x - mean) / sqrt(variance + epsilon) over `axes`. Gain and shift are other nodes."""

    epsilon: float

    integer_form = IntegerForm.RESCALES
    work = Work.LAYER_NORM

    @property
    @abstractmethod
    def axes(self) -> tuple[int, ...]: ...

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        centred = x - x.mean(self.axes, keepdims=True)
        return np.asarray(centred / np.sqrt(x.var(self.axes, keepdims=True) + self.epsilon))

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        """With n values: (n x - sum) / sqrt(n sum of squares - sum^2 + n^2 epsilon).

        The whole part of the mean is taken off first, and n times the squares need not fit int64.
        """
        (x,), count = centred, prod(node.shape[axis] for axis in self.axes)
        x = x - x.sum(self.axes, keepdims=True) // count
        total = x.sum(self.axes, keepdims=True)
        spread = float(count) * (x * x).sum(self.axes, keepdims=True) - total * total
        floor = F32(self.epsilon * (count / node.inputs[0].element.tensor_scale) ** 2)
        root = np.sqrt(np.maximum(spread.astype(F32) + floor, F32(1)))
        return rescale(count * x - total, F32(1 / node.element.tensor_scale) / root, Rounding.FLOAT)

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        along = (gradient * y).mean(self.axes, keepdims=True)
        kept = gradient - gradient.mean(self.axes, keepdims=True) - y * along
        return kept / np.sqrt(inputs[0].var(self.axes, keepdims=True) + self.epsilon)

    def decompose(self, node: Node) -> Node:
        (x,) = node.inputs
        centred = binary("sub", x, reduce("mean", x, self.axes))
        variance = reduce("mean", binary("mul", centred, centred), self.axes)
        return binary("mul", centred, unary("rsqrt", binary("add", variance, self.epsilon)))


@dataclass(frozen=True)
class LayerNorm(Norm, Rowwise):
    """Along the last axis."""

    axes = (-1,)


@dataclass(frozen=True)
class InstanceNorm(Norm):
    """Over the pixels of each channel of an NHWC image."""

    axes = (1, 2)

    def shape(self, *inputs: Shape) -> Shape:
        self.require(len(inputs[0]) == 4, inputs)
        return inputs[0]

    def coupling(self, node: Node) -> Coupling:
        return channelwise(node)

    def halo(self, node: Node, axis: int) -> Halo | None:
        return None if axis in self.axes else Halo(axis, axis)

    def as_layer_norm(self, node: Node) -> Node:
        """The same bits, with each channel's pixels in a row."""
        (x,) = node.inputs
        rows = move_axis(reshape(x, (x.shape[0], -1, x.shape[3])), 1, 2)
        normal = apply(LayerNorm(self.epsilon), rows, element=node.element)
        return reshape(move_axis(normal, 1, 2), node.shape)
