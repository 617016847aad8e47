"""The operators with no operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from camshaft.ir.ops.base import Coupling, IntegerForm, VectorOp, Work
from camshaft.ir.types import Array, Shape

if TYPE_CHECKING:
    from camshaft.ir.graph import Node


class Leaf(VectorOp):
    integer_form = IntegerForm.STORED
    work = Work.MOVE

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        raise IndexError(f"{self.label} has no operands")

    def coupling(self, node: Node) -> Coupling:
        return {}

    def halo(self, node: Node, axis: int) -> None:
        return None


@dataclass(frozen=True)
class Input(Leaf):
    name: str
    dims: Shape

    def shape(self, *inputs: Shape) -> Shape:
        return self.dims

    def evaluate(self, *inputs: Array) -> Array:
        raise LookupError(f"The input '{self.name}' was not fed")


@dataclass(frozen=True)
class Constant(Leaf):
    """Holds stored values: integers, where the node's element type is quantized."""

    value: Array = field(repr=False)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def shape(self, *inputs: Shape) -> Shape:
        return self.value.shape

    def evaluate(self, *inputs: Array) -> Array:
        return self.value
