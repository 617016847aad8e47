"""One operator of a model, as a lowering function sees it, and the table of those functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, TypeAlias

import numpy as np

from camshaft.formats.tflite.flatbuffer import (
    Operator,
    Tensor,
    UnsupportedError,
    Value,
    channel_axis,
    element_of,
    enum_names,
    listed,
    text,
)
from camshaft.ir import FLOAT, Array, Element, Node, Rounding, Shape, build, exact, ops, quantized
from camshaft.ir.types import signed

CLAMPS: dict[str, ops.Clamp] = {
    "NONE": ops.UNCLAMPED,
    "RELU": (0.0, inf),
    "RELU6": (0.0, 6.0),
    "RELU_0_TO_1": (0.0, 1.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}


@dataclass(frozen=True)
class TfliteCall:
    """An operator to lower. An input that is left out is None, and so is a variable's value."""

    op_type: str
    operator: Operator
    inputs: Sequence[tuple[Tensor, Value | None] | None]
    outputs: Sequence[Tensor]
    intermediates: Sequence[Tensor]
    convert: Callable[[Node, Element], Node]
    """As `build.convert`, but every reader of a tensor shares the one node."""

    def option(self, name: str, default: Any = 0) -> Any:
        return getattr(self.operator.builtinOptions, name, default)

    @property
    def element(self) -> Element:
        """The first output's type in the graph."""
        return inner(element_of(self.outputs[0]))

    @property
    def activation(self) -> str:
        return enum_names("ActivationFunctionType")[self.option("fusedActivationFunction")]

    @property
    def clamp(self) -> ops.Clamp:
        require(self.activation in CLAMPS, f"it has a fused {self.activation}")
        return CLAMPS[self.activation]

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    @property
    def values(self) -> list[Value]:
        return [entry[1] for entry in self.inputs if entry is not None and entry[1] is not None]

    def shape(self, index: int) -> Shape:
        tensor, value = self._input(index)
        return tuple(listed(tensor.shape)) if value is None else value.shape

    def is_constant(self, index: int) -> bool:
        return isinstance(self._input(index)[1], np.ndarray)

    def declared(self, index: int) -> Element:
        return element_of(self._input(index)[0])

    def stored(self, index: int) -> Array:
        """A constant's values as the model stores them."""
        tensor, value = self._input(index)
        if not isinstance(value, np.ndarray):
            raise UnsupportedError(f"its input '{text(tensor.name)}' is not a constant")
        return value

    def ints(self, index: int) -> list[int]:
        return listed(self.stored(index).ravel())

    def real_values(self, index: int) -> Array:
        axis = channel_axis(self._input(index)[0])
        stored = self.stored(index)
        if axis == 0:
            return np.asarray(self.declared(index).real(stored), np.float32)
        return self.declared(index).real(stored.swapaxes(0, axis)).swapaxes(0, axis)

    def x(self, index: int = 0) -> Node:
        """An input as float32, int8 or int16."""
        require(not is_wide_integer(self.declared(index)), "its integers must stay exact")
        return self._held(index)

    def integers(self, index: int = 0) -> Node:
        """An input of plain integers or truth values, as such."""
        value = self._input(index)[1]
        if not isinstance(value, Node):
            return build.constant(self.stored(index), self.declared(index))
        if exact.is_plain_integer(value.element):
            return value
        return self.convert(value, self.declared(index))

    def _held(self, index: int) -> Node:
        tensor, value = self._input(index)
        declared = element_of(tensor)
        require(not isinstance(declared.scale, tuple), "an input has a scale for each channel")
        if isinstance(value, Node):
            return self.convert(value, inner(declared))
        return inner_constant(self.stored(index), declared)

    def real(self, index: int = 0) -> Node:
        """An input of an operator that has only a float form here."""
        require(not self.declared(index).quantized, "it has no integer form")
        return self.x(index)

    def like_output(self, index: int = 0) -> Node:
        """An input in the output's type, for an operator that only picks values."""
        x = self._held(index)
        if x.constant and x.element != self.element:
            stored = self.element.store(x.real, Rounding.TFLITE)
            return build.constant(stored, self.element)
        return self.convert(x, self.element)

    def weights(self, index: int, perm: Sequence[int]) -> Node:
        """Constant weights, transposed to put the output channels first."""
        if not self.element.quantized:
            return build.constant(self.real_values(index).transpose(perm))
        declared = self.declared(index)
        require(declared.quantized and declared.width <= 8, "its weights are not 8-bit integers")
        if isinstance(declared.scale, tuple):
            axis = channel_axis(self._input(index)[0])
            require(axis == perm[0], "its weights' scales do not follow the output channels")
        return inner_constant(self.stored(index).transpose(perm), declared)

    def apply(self, op: ops.Op, *inputs: Node) -> Node:
        """The node that gives the output."""
        widths = {inputs[0].element.width, self.element.width}
        require(len(widths) == 1, "its input and its output differ in width")
        return build.apply(op, *inputs, element=self.element)

    def _input(self, index: int) -> tuple[Tensor, Value | None]:
        entry = self.inputs[index]
        if entry is None:
            raise ValueError(f"input {index} is missing")
        return entry


Lowering: TypeAlias = Callable[[TfliteCall], Node | Array | Sequence[Node]]

OPERATORS: dict[str, Lowering] = {}
"""The operators that have a form in the IR, by their names in the schema."""


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        OPERATORS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def require(holds: object, reason: str) -> None:
    if not holds:
        raise UnsupportedError(reason)


def is_wide_integer(declared: Element) -> bool:
    """Whether it is a plain integer of over a byte. Bytes are held as floats, as images are."""
    return exact.is_plain_integer(declared) and declared.dtype.itemsize > 1


def inner(declared: Element) -> Element:
    """The type that holds a tensor inside the graph."""
    require(declared.dtype.kind != "c", "it works on complex numbers")
    if not declared.quantized:
        return declared if is_wide_integer(declared) else FLOAT
    if declared.dtype == np.uint8:
        return signed(declared)
    require(declared.dtype in (np.int8, np.int16), f"it works on quantized {declared.dtype}")
    return declared


def inner_constant(stored: Array, declared: Element) -> Node:
    if declared.quantized and declared.dtype == np.uint8:
        stored = stored.astype(np.int16) - 128
    return build.constant(stored, inner(declared))


def clipped(x: Node, clamp: ops.Clamp) -> Node:
    """Clips to the clamp, unless the type cannot hold a value outside it."""
    if x.element.quantized:
        bounds = x.element.store(np.array(clamp), Rounding.TFLITE)
        clamp = ops.UNCLAMPED if tuple(bounds) == x.element.limits else clamp
    return x if clamp == ops.UNCLAMPED else build.unary("clip", x, *clamp)


def scaled(x: Node, factor: float) -> Node:
    """x times a number, with no rounding: a quantized result's scale takes up the factor."""
    source = x.element
    if factor == 1 or not source.quantized:
        return x if factor == 1 else build.binary("mul", x, factor)
    mirrored = factor < 0 and source.width == 8
    zero = -1 - source.zero if mirrored else source.zero
    by = build.constant(
        np.full((1,) * x.rank, np.sign(factor)), quantized(source.dtype, abs(factor))
    )
    element = quantized(source.dtype, source.tensor_scale * abs(factor), zero)
    return build.apply(ops.Binary("mul"), x, by, element=element)
