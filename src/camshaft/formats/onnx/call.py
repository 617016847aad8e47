"""One ONNX node as a lowering function sees it, and the registry of those functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from camshaft.formats.onnx.values import Computed, Known, Value, Values
from camshaft.ir import Array, Node

Result: TypeAlias = Node | Value | Values
"""A bare node has the dtype of the first input."""

Lowering: TypeAlias = Callable[["OnnxCall"], Result | list[Result]]
"""Gives the one output, or a list of them."""

LOWERINGS: dict[str, Lowering] = {}
"""By operator name. Outside the standard domain the name is `domain.Operator`."""

_REQUIRED: Any = object()


class NoFormError(Exception):
    """This use of an operator has no form in the graph. The message is the reason, in words."""


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


@dataclass(frozen=True)
class OnnxCall:
    """A node to lower. `opset` is the standard domain's; `wanted` says which outputs are read."""

    op_type: str
    opset: int
    inputs: Sequence[Value | Values | None]
    attributes: Mapping[str, Any]
    wanted: tuple[bool, ...] = (True,)

    def has(self, index: int) -> bool:
        """Whether an optional input is there. Exporters also leave one out as an empty tensor."""
        value = self.inputs[index] if index < len(self.inputs) else None
        return value is not None and not (isinstance(value, Known) and value.stored.size == 0)

    def value(self, index: int = 0) -> Value:
        value = self.inputs[index] if index < len(self.inputs) else None
        if not isinstance(value, Known | Computed):
            raise ValueError(f"input {index} must be a tensor")
        return value

    def optional(self, index: int) -> Value | None:
        return self.value(index) if self.has(index) else None

    @property
    def values(self) -> list[Value]:
        return [self.value(index) for index in range(len(self.inputs))]

    def node(self, index: int = 0) -> Node:
        """An input in float."""
        return self.value(index).node

    def held(self, index: int = 0) -> Node:
        """An input as it is stored, for an operator that only moves values."""
        value = self.value(index)
        return value.held if isinstance(value, Computed) else value.node

    def known(self, index: int, role: str) -> Known:
        value = self.value(index)
        if not isinstance(value, Known):
            raise NoFormError(f"its input '{role}' is computed while the model runs")
        return value

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        if default is _REQUIRED and name not in self.attributes:
            raise ValueError(f"'{name}' is missing")
        return self.attributes.get(name, default)

    def array(self, index: int, name: str, default: Any = _REQUIRED) -> Array:
        """A constant input, or else the attribute that it was in earlier opsets."""
        if self.has(index):
            return self.known(index, name).array
        return np.asarray(self.get(name, default))

    def ints(self, index: int, name: str, default: Any = _REQUIRED) -> list[int]:
        return [int(number) for number in self.array(index, name, default).ravel()]

    def number(self, index: int, name: str, default: Any = _REQUIRED) -> float:
        return float(self.array(index, name, default).item())

    def lower(self, op_type: str, *inputs: Node | Value | None, **attributes: Any) -> Node:
        """Another operator's first output. It inherits this one's attributes."""
        values = [Computed(x, x.element.dtype) if isinstance(x, Node) else x for x in inputs]
        attributes = {**self.attributes, **attributes}
        inner = replace(self, op_type=op_type, inputs=values, attributes=attributes, wanted=(True,))
        result = LOWERINGS[op_type](inner)
        first = result[0] if isinstance(result, list) else result
        assert not isinstance(first, tuple)
        return first if isinstance(first, Node) else first.node


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank
