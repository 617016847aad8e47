"""What an ONNX tensor is while a model is read: known already, or computed when it runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from camshaft.ir import FLOAT, Array, Node, Shape, build, exact, ops, plain, quantized
from camshaft.ir.types import signed

DType: TypeAlias = np.dtype[Any]
BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)


@dataclass(frozen=True, eq=False)
class Known:
    """A constant. A dequantized one keeps its integers, with a scale and zero point for each.

    That lets it go through any transpose or reshape on its way to becoming weights. The scale is
    0 where zeros were put in between.
    """

    stored: Array
    scale: Array | None = None
    zero_point: Array | None = None
    bits: int | None = None
    cast_to: DType | None = None  # another float type than its scale's

    @property
    def shape(self) -> Shape:
        return self.stored.shape

    @property
    def dtype(self) -> DType:
        return self.cast_to or (self.stored if self.scale is None else self.scale).dtype

    @property
    def array(self) -> Array:
        if self.scale is None or self.zero_point is None:
            return self.stored
        centred = (self.stored.astype(np.int64) - self.zero_point).astype(np.float32)
        return np.asarray(centred * self.scale, self.dtype)

    def moved(self, move: Callable[[Array], Array]) -> "Known":
        """After a function that only picks and places values, or adds zeros."""
        if self.scale is None or self.zero_point is None:
            return Known(move(self.stored))
        stored, scale, zero_point = map(move, (self.stored, self.scale, self.zero_point))
        return replace(self, stored=stored, scale=scale, zero_point=zero_point)

    def picked(self, positions: Array) -> "Known":
        return self.moved(lambda part: np.asarray(part.ravel()[positions]))

    def times(self, factor: float) -> "Known":
        if factor == 1:
            return self
        if self.scale is None or factor <= 0:
            return Known(self.array * factor)
        return replace(self, scale=self.scale * factor)

    @property
    def node(self) -> Node:
        """In float: a Convert of the integers, if their scale varies along the first axis alone."""
        if self.scale is not None and self.zero_point is not None:
            rows = self.shape[0] if self.shape else 1
            stored, scales, zeros = (
                part.reshape(rows, -1) for part in (self.stored, self.scale, self.zero_point)
            )
            first = np.arange(rows), scales.argmax(axis=1)
            scale, zero, used = scales[first][:, None], zeros[first][:, None], scales != 0
            if np.all(scale > 0) and np.all(~used | ((scales == scale) & (zeros == zero))):
                scale = scale if np.ptp(scale) or np.ptp(zero.astype(np.int64)) else scale[0]
                element = quantized(stored.dtype, scale, zero, self.bits)
                integers = np.where(used, stored, zero).reshape(self.shape)
                return build.convert(build.constant(integers, element), FLOAT)
        with np.errstate(over="ignore"):
            return build.constant(self.array)


@dataclass(frozen=True)
class Computed:
    """A computed tensor, with the dtype that ONNX gives it.

    Plain integers may be held in a narrower type than the dtype. Those of 8 or 16 bits, and truth
    values, may be held as floats. What a QuantizeLinear made is signed even where the dtype is not.
    """

    held: Node
    dtype: DType

    @property
    def shape(self) -> Shape:
        return self.held.shape

    @property
    def node(self) -> Node:
        """ONNX's values in float: for a quantized tensor, those are its integers."""
        real, element = build.convert(self.held, FLOAT), self.held.element
        if not element.quantized:
            return real
        steps = build.unary("round", build.binary("div", real, element.tensor_scale))
        return build.binary("add", steps, element.zero + offset(self.dtype))


Value: TypeAlias = Known | Computed
Values: TypeAlias = tuple[Value, ...]
"""An ONNX sequence."""


def type_of(value: Value) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def offset(dtype: DType) -> int:
    """What is taken off a quantized type's values to make them signed."""
    if not dtype.name.startswith("uint"):
        return 0
    return 1 << (bit_width(dtype) - 1)


def bit_width(dtype: DType) -> int:
    return int(dtype.name.removeprefix("u").removeprefix("int"))


def enter(node: Node) -> Computed:
    """A model's input or an opaque result, in the form that it has inside the graph."""
    element = node.element
    if element.quantized:
        return Computed(build.convert(node, signed(element)), element.dtype)
    indices = element.dtype.kind in "iu" and element.dtype.itemsize >= 4
    return Computed(node if indices else build.convert(node, FLOAT), element.dtype)


def integers_of(value: Value) -> Node:
    """Integers or truth values as such: in their dtype, or in a narrower one that holds them."""
    if isinstance(value, Known):
        return build.constant(value.array, plain(value.dtype))
    if exact.is_plain_integer(value.held.element):
        return value.held
    return exact.from_floats(value.node, plain(value.dtype))


def leave(value: Value, dtype: DType) -> Node:
    """A node that stores ONNX's values in the given dtype."""
    if isinstance(value, Known):
        if dtype == FLOAT.dtype:
            return value.node
        return build.constant(value.array, plain(dtype))
    node = value.node if value.held.element.quantized else value.held
    if value.dtype.kind in "biu" and dtype.kind in "biu":
        return exact.cast(integers_of(value), plain(dtype))
    if isinstance(node.op, ops.Convert) and node.inputs[0].element == plain(dtype):
        return node.inputs[0]
    return build.convert(node, plain(dtype))


def as_output(value: Value, dtype: DType) -> Node:
    """As `leave`, but quantized values go on saying what they stand for."""
    if isinstance(value, Known) or not value.held.element.quantized or dtype != value.dtype:
        return leave(value, dtype)
    inner = value.held.element
    return build.convert(value.held, quantized(dtype, inner.scale, inner.zero + offset(dtype)))
