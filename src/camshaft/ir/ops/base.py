"""What every operator must say about itself.

The abstract parts have no default. The others have one that only forgoes an optimization.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from math import inf
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from camshaft.ir.types import Array, Element, Rounding, Shape

if TYPE_CHECKING:
    from camshaft.ir.graph import Node

Clamp: TypeAlias = tuple[float, float]
UNCLAMPED: Clamp = (-inf, inf)

Coupling: TypeAlias = dict[int, tuple[Array, Array]]
"""By operand: channels of the result, and the one channel of the operand that each is made from.

Channels lie along the last axis. An operand whose channels are mixed or broadcast has no entry.
"""


class Role(Enum):
    """What an operand is to its operator, which decides how exact it must be."""

    VALUE = auto()  # data, which may be quantized
    WEIGHTS = auto()  # a layer's weights or bias, which every tile reads whole
    MASK = auto()  # only whether it is zero matters
    INDEX = auto()  # plain integers, which are never rounded
    COORDINATE = auto()  # a position between pixels, for which 8 bits are too few


PLACES = (Role.INDEX, Role.COORDINATE)  # they say where, and have types of their own


class IntegerForm(Enum):
    """What an operator does with quantized operands."""

    NONE = auto()  # nothing: it stays in float, between Converts
    PICKS = auto()  # each result is one of the stored values, so all have one element type
    STORED = auto()  # its result has a type of its own, and no scale enters it
    RESCALES = auto()  # `steps` brings it to the result's scale


class Work(StrEnum):
    """The kinds of work for a vector unit. A target gives the passes that each takes."""

    ARITHMETIC = auto()  # one pass, as an Add is
    LOOKUP = auto()
    POOL = auto()
    REDUCE = auto()
    SOFTMAX = auto()
    LAYER_NORM = auto()
    BILINEAR = auto()
    MOVE = auto()
    RESHAPE = auto()
    TRANSPOSE = auto()
    SHUFFLE = auto()
    GATHER = auto()


@dataclass(frozen=True)
class Halo:
    """What a tile of a node reads, along an `axis` that is `operand_axis` in its operands.

    Index i reads `extent` places from i x stride - before on, and an operand's index has `repeat`
    places.
    """

    axis: int
    operand_axis: int
    stride: int = 1
    before: int = 0
    extent: int = 1
    repeat: int = 1
    whole: tuple[int, ...] = ()  # the operands that every tile reads all of, besides weights

    def start(self, start: int) -> int:
        return (start * self.stride - self.before) // self.repeat

    def stop(self, stop: int) -> int:
        return ((stop - 1) * self.stride - self.before + self.extent - 1) // self.repeat + 1

    def span(self, wanted: range, operand: Node) -> range:
        """Never empty, so that an axis of size 1 broadcasts."""
        length = operand.shape[self.operand_axis]
        start = min(max(self.start(wanted.start), 0), length - 1)
        return range(start, min(max(self.stop(wanted.stop), start + 1), length))

    def made_from(self, given: range) -> range:
        """The indices that an operator with no padding makes of those of its operand."""
        first = given.start * self.repeat // self.stride
        return range(first, first + len(given) * self.repeat // self.stride)


@dataclass(frozen=True)
class Op(ABC):
    @property
    def kind(self) -> str:
        """Its name in target files and in tables of support."""
        return type(self).__name__

    @property
    def label(self) -> str:
        """What to call it in messages and reports. Nothing may depend on it."""
        return self.kind

    @abstractmethod
    def shape(self, *inputs: Shape) -> Shape:
        """The result's shape. Raises ValueError where the operands do not fit."""

    def element(self, *inputs: Element) -> Element:
        """The result's element type, short of quantization: that of its first value."""
        return next(x for index, x in enumerate(inputs) if self.role(index) is Role.VALUE)

    @abstractmethod
    def role(self, index: int) -> Role:
        """The role of an operand."""

    @abstractmethod
    def evaluate(self, *inputs: Array) -> Array:
        """The result, from real values."""

    @property
    @abstractmethod
    def integer_form(self) -> IntegerForm: ...

    def pick(self, node: Node, rounding: Rounding, *stored: Array) -> Array:
        """The stored result under IntegerForm.PICKS or STORED."""
        return self.evaluate(*stored)

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        """The result under IntegerForm.RESCALES. Values are less their zero points; places real."""
        raise NotImplementedError(f"{self.label} has no integer kernel")

    @abstractmethod
    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        """An operand's gradient from that of the result y. It may be left broadcast."""

    @abstractmethod
    def coupling(self, node: Node) -> Coupling:
        """Which channels of its operands go with which of its own. The node is no scalar."""

    def homogeneous_in(self, node: Node) -> Sequence[int]:
        """The operands for which f(s x) = s f(x), where all get one s > 0 in coupled channels."""
        return ()

    @abstractmethod
    def halo(self, node: Node, axis: int) -> Halo | None:
        """What a tile along an axis reads of each operand but weights; None if it has no tiles."""

    def tile(self, node: Node, halo: Halo, wanted: range, given: range) -> tuple[Op, int]:
        """The operator for operands that hold only `given`, and the first index that it makes.

        It makes `wanted` at least. It may be the node's own, or a tile of that on another axis.
        """
        return self, wanted.start

    @abstractmethod
    def macs(self, *inputs: Shape) -> int: ...

    def values(self, *inputs: Shape) -> int:
        """Its steps other than MACs, where they are more than one pass over its tensors."""
        return 0

    @property
    @abstractmethod
    def work(self) -> Work:
        """What it asks of a vector unit, besides its MACs."""

    def decompose(self, node: Node) -> Node | None:
        """The node's real value by simpler operators, for a target or a format that lacks it."""
        return None

    def require(self, fits: bool, inputs: tuple[Shape, ...]) -> None:
        if not fits:
            shapes = ", ".join(map(str, inputs))
            raise ValueError(f"{self.label} cannot take inputs of shapes {shapes}")


class VectorOp(Op):
    """Has no MACs, and all its operands are values unless it says otherwise."""

    def role(self, index: int) -> Role:
        return Role.VALUE

    def macs(self, *inputs: Shape) -> int:
        return 0


@dataclass(frozen=True)
class Clamped(Op):
    """Has a fused activation: the result is held between two real values."""

    clamp: Clamp = field(default=UNCLAMPED, kw_only=True)

    def clamped(self, result: Array) -> Array:
        return result if self.clamp == UNCLAMPED else np.clip(result, *self.clamp)


class MultiResult(Op):
    """One of an operator's several results. Each has a node, and the operator runs once for all."""

    output: int

    @property
    @abstractmethod
    def call(self) -> Hashable:
        """What the nodes of one operator have in common, besides their operands."""

    @abstractmethod
    def results(self, *inputs: Array) -> Sequence[Array]:
        """All of them, in the order of `output`."""

    def evaluate(self, *inputs: Array) -> Array:
        return self.results(*inputs)[self.output]


def clamp_of(op: Op) -> Clamp:
    return op.clamp if isinstance(op, Clamped) else UNCLAMPED


def with_clamp(node: Node, low: float, high: float) -> Node:
    assert isinstance(node.op, Clamped)
    return replace(node, op=replace(node.op, clamp=(low, high)))


def is_homogeneous(bounds: Sequence[float]) -> bool:
    """Whether clipping to them commutes with a positive factor."""
    return all(bound in (0, inf, -inf) for bound in bounds)


def channelwise(node: Node) -> Coupling:
    """The coupling of an operator that treats each channel apart."""
    channels = np.arange(node.shape[-1])
    alike = (i for i, x in enumerate(node.inputs) if x.shape[-1:] == node.shape[-1:])
    return dict.fromkeys(alike, (channels, channels))


def replaced(values: tuple[Any, ...], index: int, value: Any) -> Any:
    return (*values[:index], value, *values[index + 1 :])
