"""What a tensor holds: its element type and, if it is quantized, what the integers mean."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class Rounding(StrEnum):
    """How an integer operator brings its accumulator to the output's scale."""

    FLOAT = "float"  # one float32 product, ties to even: ONNX's rule
    TFLITE = "tflite"  # the fixed-point steps of LiteRT's reference kernels


@dataclass(frozen=True)
class Element:
    """A tensor's element type. With a scale it is quantized: real = (stored - zero_point) x scale.

    Tuples give a value for each index of the first axis; only weights and biases have them.
    Activations are int8 or int16, and uint8 appears only at a source model's own edges.
    `bits` is set where weights use fewer bits than their dtype has.
    """

    dtype: np.dtype[Any]
    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] = 0
    bits: int | None = None

    @property
    def quantized(self) -> bool:
        return self.scale is not None

    @property
    def width(self) -> int:
        """The bits in use."""
        return self.bits or 8 * self.dtype.itemsize

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and highest integer that can be stored."""
        lowest = 0 if self.dtype.kind == "u" else -(1 << (self.width - 1))
        return lowest, lowest + (1 << self.width) - 1

    @property
    def tensor_scale(self) -> float:
        """The per-tensor scale, of a type that is not quantized by channel."""
        assert isinstance(self.scale, float), self
        return self.scale

    @property
    def zero(self) -> int:
        """The zero point of a tensor that has only one."""
        assert isinstance(self.zero_point, int), self
        return self.zero_point

    def scales(self, rank: int = 1) -> Array:
        """The scale as float32, shaped to broadcast over a tensor of this rank."""
        return _along_first_axis(np.asarray(self.scale, np.float32), rank)

    def zeros(self, rank: int = 1) -> Array:
        """The zero point as int64, shaped to broadcast over a tensor of this rank."""
        return _along_first_axis(np.asarray(self.zero_point, np.int64), rank)

    def real(self, stored: Array) -> Array:
        """The values that `stored` stands for."""
        if not self.quantized:
            return stored
        centred = stored.astype(np.float32) - self.zeros(stored.ndim).astype(np.float32)
        return np.asarray(centred * self.scales(stored.ndim))

    def store(self, real: Array, rounding: Rounding = Rounding.FLOAT) -> Array:
        """The nearest that this type has to `real`. NaN becomes the lowest integer."""
        real = np.asarray(real)
        if not self.quantized:
            return real.astype(self.dtype, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            steps = (real.astype(np.float32) / self.scales(real.ndim)).astype(np.float64)
            if rounding is Rounding.TFLITE:
                steps = np.trunc(steps + np.copysign(0.5, steps))
        lowest, highest = self.limits
        stored = np.fmin(np.fmax(np.rint(steps) + self.zeros(real.ndim), lowest), highest)
        return np.asarray(stored, self.dtype)


FLOAT = Element(np.dtype(np.float32))
HALF = Element(np.dtype(np.float16))
INDEX = Element(np.dtype(np.int32))
BOOL = Element(np.dtype(bool))


def plain(dtype: DTypeLike) -> Element:
    return Element(np.dtype(dtype))


def quantized(
    dtype: DTypeLike, scale: Any, zero_point: Any = 0, bits: int | None = None
) -> Element:
    """A quantized type in canonical form, so that equal types compare equal."""
    scales = np.asarray(scale, np.float32).ravel().tolist()
    zeros = np.asarray(zero_point, np.int64).ravel().tolist()
    return Element(
        np.dtype(dtype),
        scales[0] if len(scales) == 1 else tuple(scales),
        zeros[0] if len(set(zeros)) == 1 else tuple(zeros),
        None if bits == 8 * np.dtype(dtype).itemsize else bits,
    )


def signed(element: Element) -> Element:
    """The same real values in a signed type, if it is quantized."""
    return _as_kind(element, "i", -1)


def unsigned(element: Element) -> Element:
    """The same real values in an unsigned type, if it is quantized."""
    return _as_kind(element, "u", 1)


def _as_kind(element: Element, kind: str, sign: int) -> Element:
    if not element.quantized or element.dtype.kind == kind:
        return element
    size = element.dtype.itemsize
    return quantized(f"{kind}{size}", element.scale, element.zeros() + sign * (1 << 8 * size - 1))


def _along_first_axis(values: Array, rank: int) -> Array:
    return values.reshape(-1, *[1] * (rank - 1)) if values.ndim else values
