"""An ONNX graph as it is written: its nodes, constants and names, and Q and DQ around them."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from camshaft.ir import Array, Element, Shape
from camshaft.ir.types import unsigned


@dataclass(frozen=True)
class DraftTensor:
    """A value in the file, with the type in which the file stores it."""

    name: str
    element: Element


def declaration(name: str, dtype: np.dtype[Any], shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


class Draft:
    """What is added is named after `stem`, so that a runtime's messages lead back to the node."""

    def __init__(self, reserved: Iterable[str], opset: int) -> None:
        self.graph = onnx.GraphProto(name="camshaft")
        self.opsets = {"": opset}
        self.functions: dict[tuple[str, str], onnx.FunctionProto] = {}
        self.results: dict[Hashable, list[str]] = {}  # of an operator with several, by its call
        self.stem = ""
        self._taken = set(reserved)
        self._counts: Counter[str] = Counter()
        self._parameters: dict[Element, tuple[str, str]] = {}

    def fresh(self, role: str) -> str:
        name = first = f"{self.stem}:{role}"
        while name in self._taken:
            self._counts[first] += 1
            name = f"{first}{self._counts[first]}"
        self._taken.add(name)
        return name

    def add(self, op_type: str, /, *inputs: str, **attributes: Any) -> str:
        """Adds a node, and gives the name of its output, which is also the node's."""
        name = self.fresh(op_type)
        self.graph.node.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: Any = np.int64, role: str = "constant") -> str:
        name = self.fresh(role)
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def cast(self, name: str, dtype: Any) -> str:
        return self.add("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def real(self, tensor: DraftTensor) -> str:
        """Each reader gets a DQ of its own: runtimes find an integer node by that pattern."""
        if not tensor.element.quantized:
            return tensor.name
        return self.add("DequantizeLinear", tensor.name, *self._scale_and_zero(tensor.element))

    def store(self, real: str, element: Element) -> DraftTensor:
        if not element.quantized:
            return DraftTensor(real, element)
        name = self.add("QuantizeLinear", real, *self._scale_and_zero(element))
        return DraftTensor(name, element)

    def operand(self, stored: Array, element: Element) -> DraftTensor:
        """A constant that is read as an activation is."""
        target = unsigned(element)
        if target != element:
            stored = stored.astype(np.int64) + (target.zero - element.zero)
        return DraftTensor(self.constant(stored, target.dtype), target)

    def weights(self, stored: Array, element: Element, axis: int = 0) -> str:
        """The real value of weights or a bias, whose output channels run along `axis`."""
        if element.quantized and element.width <= 4:
            element = replace(element, dtype=helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
        name = self.constant(stored, element.dtype, "weights")
        if not any(isinstance(part, tuple) for part in (element.scale, element.zero_point)):
            return self.real(DraftTensor(name, element))
        scales, zeros = np.broadcast_arrays(element.scales(), element.zeros())
        scale = self.constant(scales, np.float32, "scale")
        zero = self.constant(zeros, element.dtype, "zero")
        return self.add("DequantizeLinear", name, scale, zero, axis=axis)

    def _scale_and_zero(self, element: Element) -> tuple[str, str]:
        if element not in self._parameters:
            self._parameters[element] = (
                self.constant(element.tensor_scale, np.float32, "scale"),
                self.constant(element.zero, element.dtype, "zero"),
            )
        return self._parameters[element]


class LendingDraft(Draft):
    """Float weights are inputs of the model, whose values are in `lent`."""

    def __init__(self, reserved: Iterable[str], opset: int) -> None:
        super().__init__(reserved, opset)
        self.lent: dict[str, Array] = {}

    def weights(self, stored: Array, element: Element, axis: int = 0) -> str:
        if element.quantized or stored.ndim < 2:
            return super().weights(stored, element, axis)
        name = self.fresh("weights")
        self.graph.input.append(declaration(name, element.dtype, stored.shape))
        self.lent[name] = np.ascontiguousarray(stored)
        return name
