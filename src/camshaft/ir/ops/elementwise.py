"""The operators that make each value of the result from the same place in their operands."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from camshaft.ir import integer, litert_unary, spline
from camshaft.ir.build import binary, unary
from camshaft.ir.graph import Node, walk
from camshaft.ir.integer import F32, rescale
from camshaft.ir.ops.base import (
    UNCLAMPED,
    Clamped,
    Coupling,
    Halo,
    IntegerForm,
    Op,
    Role,
    VectorOp,
    Work,
    channelwise,
    is_homogeneous,
    with_clamp,
)
from camshaft.ir.ops.functions import BINARY, EXACT, UNARY
from camshaft.ir.types import BOOL, Array, Element, Rounding, Shape


class Elementwise(VectorOp):
    """The ranks are equal, and axes of size 1 broadcast."""

    def shape(self, *inputs: Shape) -> Shape:
        self.require(len({len(shape) for shape in inputs}) == 1, inputs)
        return inputs[0] if len(inputs) == 1 else np.broadcast_shapes(*inputs)

    def coupling(self, node: Node) -> Coupling:
        return channelwise(node)

    def halo(self, node: Node, axis: int) -> Halo | None:
        return Halo(axis, axis)


@dataclass(frozen=True)
class Convert(Elementwise):
    """The same value in the node's element type: quantize, dequantize, requantize or cast."""

    integer_form = IntegerForm.RESCALES
    work = Work.ARITHMETIC

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        return integer.requantize(node, rounding, centred[0])

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        return gradient


@dataclass(frozen=True)
class Unary(Elementwise):
    """Its integer form is a table, or at 16 bits `by_spline` a close curve: see `ir.spline`."""

    function: str
    parameters: tuple[float, ...] = ()
    by_spline: bool = field(default=False, kw_only=True)

    integer_form = IntegerForm.RESCALES

    @property
    def kind(self) -> str:
        return self.function.title().replace("_", "")

    @property
    def work(self) -> Work:
        return Work.ARITHMETIC if self.function == "clip" else Work.LOOKUP

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(UNARY[self.function].compute(inputs[0], *self.parameters))

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        (x,), source, output = centred, node.inputs[0].element, node.element
        if curve := spline.spline_of(node, rounding):
            return curve(x + source.zero).astype(np.int64) - output.zero
        if rounding is Rounding.TFLITE:
            if form := litert_unary.form(node):
                return form(x, source, output, *self.parameters)
            if composed := litert_unary.composed(node):
                return _in_parts(composed, node.inputs[0], x)
            if self.function == "clip":
                bounds = output.store(np.array(self.parameters), rounding).astype(np.int64)
                return np.asarray(integer.requantize(node, rounding, x).clip(*bounds - output.zero))
        # In float64, so that the table does not depend on the host's float32 library.
        # The parameters are float32, as a saved graph holds them.
        parameters = np.array(self.parameters, F32).tolist()
        real = UNARY[self.function].compute(x * source.tensor_scale, *parameters)
        return output.store(real, rounding).astype(np.int64) - output.zero

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        nudge = F32(1e-2) * (np.abs(inputs[0]) + F32(1e-2))
        return gradient * (self.evaluate(inputs[0] + nudge) - y) / nudge

    def homogeneous_in(self, node: Node) -> Sequence[int]:
        rectifies = self.function == "clip" and is_homogeneous(self.parameters)
        return (0,) if rectifies or UNARY[self.function].homogeneous else ()

    def decompose(self, node: Node) -> Node | None:
        formula = UNARY[self.function].decompose
        return formula(*node.inputs, *self.parameters) if formula else None


def _in_parts(root: Node, source: Node, x: Array) -> Array:
    values = {source: x + source.element.zero}
    for part in walk([root], values):
        values[part] = integer.evaluate(part, [values[y] for y in part.inputs], Rounding.TFLITE)
    return values[root].astype(np.int64) - root.element.zero


@dataclass(frozen=True)
class Binary(Elementwise, Clamped):
    function: str
    pinned: bool = False  # whether its last bit matters, so that it stays as it is, in float

    work = Work.ARITHMETIC

    @property
    def kind(self) -> str:
        return self.function.title()

    @property
    def integer_form(self) -> IntegerForm:
        if self.function in ("add", "sub", "mul", "prelu"):
            return IntegerForm.RESCALES
        return IntegerForm.PICKS if self.function in ("max", "min") else IntegerForm.NONE

    def evaluate(self, *inputs: Array) -> Array:
        return self.clamped(np.asarray(BINARY[self.function].compute(*inputs)))

    def pick(self, node: Node, rounding: Rounding, *stored: Array) -> Array:
        if not node.element.quantized:
            return self.evaluate(*stored)
        picked = BINARY[self.function].compute(*stored)
        return np.asarray(np.clip(picked, *integer.output_limits(node, rounding)))

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        (a, b), (first, second) = centred, (operand.element for operand in node.inputs)
        if self.function in ("mul", "prelu"):
            product = rescale(a * b, integer.product_factor(first, second, node.element), rounding)
            if self.function == "mul":
                return product
            return np.where(
                a >= 0, rescale(a, first.scales() / node.element.scales(), rounding), product
            )
        sign = {"add": 1, "sub": -1}[self.function]
        if rounding is Rounding.FLOAT:
            factor_a, factor_b = (x.scales() / node.element.scales() for x in (first, second))
            return np.asarray(np.rint(a.astype(F32) * factor_a + (sign * b).astype(F32) * factor_b))
        bits, of_a, of_b, of_sum = integer.add_factors(node)
        total = rescale(a << bits, of_a, rounding) + sign * rescale(b << bits, of_b, rounding)
        return rescale(total, of_sum, rounding)

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        (a, b), compute = inputs, BINARY[self.function].compute
        match self.function:
            case "add" | "sub":
                return -gradient if index and self.function == "sub" else gradient
            case "mul":
                return gradient * inputs[1 - index]
            case "max" | "min":
                return gradient * ((a == y) != index)
            case "prelu":
                return gradient * (np.minimum(a, 0) if index else np.where(a >= 0, F32(1), b))
        nudge = 1e-3 * (np.abs(inputs[index]) + 1e-3)
        nudged = compute(a, b + nudge) if index else compute(a + nudge, b)
        return gradient * (nudged - compute(a, b)) / nudge

    def homogeneous_in(self, node: Node) -> Sequence[int]:
        if not is_homogeneous(self.clamp):
            return ()
        if self.function in ("mul", "prelu"):
            return (0,)
        return (0, 1) if BINARY[self.function].homogeneous else ()

    def decompose(self, node: Node) -> Node | None:
        formula = BINARY[self.function].decompose
        if formula is None or self.pinned:
            return None
        result = formula(*node.inputs)
        if self.clamp == UNCLAMPED:
            return result
        fusable = isinstance(result.op, Clamped)
        return with_clamp(result, *self.clamp) if fusable else unary("clip", result, *self.clamp)


@dataclass(frozen=True)
class Select(Elementwise):
    """Inputs: a truth value, what to take where it holds, and what to take elsewhere."""

    integer_form = IntegerForm.NONE
    work = Work.ARITHMETIC

    def role(self, index: int) -> Role:
        return Role.VALUE if index else Role.MASK

    def evaluate(self, *inputs: Array) -> Array:
        return np.where(inputs[0] != 0, inputs[1], inputs[2])

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        return gradient * [0, inputs[0] != 0, inputs[0] == 0][index]

    def decompose(self, node: Node) -> Node:
        """Only for finite branches, as 0 x inf is not 0."""
        truth, taken, other = node.inputs
        terms = [(truth, taken), (binary("sub", 1, truth), other)]
        return binary("add", *(binary("mul", value, where) for where, value in terms))


@dataclass(frozen=True)
class Exact(Elementwise):
    """Arithmetic on plain integers and truth values. It wraps as C's does, and runs on the host.

    A reduction keeps its `axes`, with size 1.
    """

    function: str
    axes: tuple[int, ...] = ()

    integer_form = IntegerForm.NONE
    work = Work.ARITHMETIC

    @property
    def kind(self) -> str:
        return f"Integer{self.function.title().replace('_', '')}"

    def shape(self, *inputs: Shape) -> Shape:
        sizes = super().shape(*inputs)
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(sizes))

    def element(self, *inputs: Element) -> Element:
        return BOOL if self.function in ("equal", "less", "less_equal") else inputs[-1]

    def role(self, index: int) -> Role:
        masks = {"and": 2, "or": 2, "not": 1, "select": 1}.get(self.function, 0)
        return Role.MASK if index < masks else Role.VALUE

    def evaluate(self, *inputs: Array) -> Array:
        if self.axes:
            return np.asarray(EXACT[self.function](inputs[0], axis=self.axes, keepdims=True))
        return np.asarray(EXACT[self.function](*inputs))

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        return np.zeros(inputs[index].shape)

    def halo(self, node: Node, axis: int) -> Halo | None:
        return None if axis in self.axes else Halo(axis, axis)


def applies(op: Op, *functions: str) -> bool:
    """Whether it is a Unary or a Binary with one of these functions."""
    return isinstance(op, Unary | Binary) and op.function in functions


def is_pinned(op: Op) -> bool:
    return isinstance(op, Binary) and op.pinned
