"""The closed set of operators: each one's shape, real-valued reference and work.

Every operator has one output. Spatial operators take NHWC. Axes are never negative. Truth values
are the floats 0 and 1, except to `Exact`. `integer.py` says what each does on quantized tensors.
"""

from dataclasses import dataclass, field
from math import inf, prod
from typing import Literal, TypeAlias

import numpy as np

from camshaft.ir.functions import BINARY, EXACT, REDUCTIONS, UNARY
from camshaft.ir.types import Array, Shape
from camshaft.ir.window import Pair, Window
from camshaft.ir.workload import UNKNOWN, Workload

Clamp: TypeAlias = tuple[float, float]
UNCLAMPED: Clamp = (-inf, inf)


@dataclass(frozen=True)
class Op:
    @property
    def label(self) -> str:
        """What to call it in messages and reports."""
        return type(self).__name__

    def shape(self, *inputs: Shape) -> Shape:
        """The output's shape. Raises ValueError where the inputs do not fit."""
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        raise NotImplementedError(self.label)

    def macs(self, *inputs: Shape) -> int:
        return 0


@dataclass(frozen=True)
class Movement(Op):
    """Only picks and places values, so its inputs and its output have one element type."""


@dataclass(frozen=True)
class Clamped(Op):
    """Has a fused activation: the result is held between two real values."""

    clamp: Clamp = field(default=UNCLAMPED, kw_only=True)

    def clamped(self, result: Array) -> Array:
        return result if self.clamp == UNCLAMPED else np.clip(result, *self.clamp)


@dataclass(frozen=True)
class Input(Op):
    name: str
    dims: Shape

    def shape(self, *inputs: Shape) -> Shape:
        return self.dims


@dataclass(frozen=True)
class Constant(Op):
    """Holds stored values: integers, where the node's element type is quantized."""

    value: Array = field(repr=False)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def shape(self, *inputs: Shape) -> Shape:
        return self.value.shape

    def evaluate(self, *inputs: Array) -> Array:
        return self.value


@dataclass(frozen=True)
class Convert(Op):
    """The same value in the node's element type: quantize, dequantize, requantize or cast."""

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


@dataclass(frozen=True)
class Opaque(Op):
    """One output of a source operator that has no form here, and so runs on the host.

    `model` is a serialized model in the source's format. Its inputs are this node's, in order.
    """

    format: Literal["onnx", "tflite"]
    op_type: str
    model: bytes = field(repr=False)
    output: int
    dims: Shape
    reason: str
    workload: Workload = UNKNOWN

    @property
    def label(self) -> str:
        return self.op_type

    def shape(self, *inputs: Shape) -> Shape:
        return self.dims

    def macs(self, *inputs: Shape) -> int:
        return self.workload.macs


@dataclass(frozen=True)
class Conv(Clamped):
    """Inputs: x, constant weights [out, height, width, in / groups] and a constant bias [out].

    A product with a constant matrix is a 1x1 convolution. One that was LiteRT's FULLY_CONNECTED
    `rounds_once` under Rounding.TFLITE: by a float64 product, not by the fixed-point steps.
    """

    window: Window = field(default_factory=Window)
    groups: int = 1
    rounds_once: bool = field(default=False, kw_only=True)

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, bias = inputs
        _require(len(x) == 4 and x[3] == weights[3] * self.groups, self, inputs)
        _require(weights[1:3] == self.window.kernel and bias == weights[:1], self, inputs)
        _require(self.groups == 1 or not self.rounds_once, self, inputs)
        return (x[0], *self.window.output(x), weights[0])

    def products(self, x: Array, weights: Array) -> Array:
        """The sums of products, before the bias."""
        shape = self.shape(x.shape, weights.shape, weights.shape[:1])
        total = np.zeros((self.groups, prod(shape[:3]), shape[3] // self.groups), x.dtype)
        for i, j, tap in self.window.taps(x, 0):
            rows = tap.reshape(-1, self.groups, weights.shape[3]).swapaxes(0, 1)
            matrix = weights[:, i, j].reshape(self.groups, -1, weights.shape[3]).swapaxes(1, 2)
            total += rows * matrix if weights.shape[3] == 1 else rows @ matrix
        return total.swapaxes(0, 1).reshape(shape)

    def evaluate(self, *inputs: Array) -> Array:
        x, weights, bias = inputs
        return self.clamped(self.products(x, weights) + bias)

    def macs(self, *inputs: Shape) -> int:
        return prod(self.shape(*inputs)) * prod(inputs[1][1:])


@dataclass(frozen=True)
class ConvTranspose(Clamped):
    """Inputs as for Conv, in one group. Pixel p adds tap k into position p x stride + k.

    The pads are cropped from that result; a negative pad extends it. There is no dilation.
    """

    window: Window

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, _ = inputs
        _require(x[3] == weights[3] and weights[1:3] == self.window.kernel, self, inputs)
        _require(self.window.dilation == (1, 1), self, inputs)
        (sh, sw), (kh, kw) = self.window.stride, self.window.kernel
        top, left, bottom, right = self.window.pads
        height, width = (x[1] - 1) * sh + kh - top - bottom, (x[2] - 1) * sw + kw - left - right
        return (x[0], height, width, weights[0])

    def products(self, x: Array, weights: Array) -> Array:
        """The sums of products, before the bias."""
        batch, height, width, channels = self.shape(x.shape, weights.shape, ())
        (sh, sw), (top, left, _, _) = self.window.stride, self.window.pads
        total = np.zeros((batch, height, width, channels), x.dtype)
        for i, j in np.ndindex(self.window.kernel):
            rows = np.arange(x.shape[1]) * sh + i - top
            columns = np.arange(x.shape[2]) * sw + j - left
            in_rows, in_columns = (rows >= 0) & (rows < height), (columns >= 0) & (columns < width)
            landing = x[:, in_rows][:, :, in_columns] @ weights[:, i, j].T
            total[:, rows[in_rows, None], columns[in_columns]] += landing
        return total

    def evaluate(self, *inputs: Array) -> Array:
        x, weights, bias = inputs
        return self.clamped(self.products(x, weights) + bias)

    def macs(self, *inputs: Shape) -> int:
        return prod(inputs[0][:3]) * prod(inputs[1])


@dataclass(frozen=True)
class MatMul(Op):
    """[..., m, k] by [..., k, n]. The ranks are equal, and leading axes broadcast."""

    def shape(self, *inputs: Shape) -> Shape:
        a, b = inputs
        _require(len(a) == len(b) >= 2 and a[-1] == b[-2], self, inputs)
        return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0] @ inputs[1])

    def macs(self, *inputs: Shape) -> int:
        return prod(self.shape(*inputs)) * inputs[0][-1]


@dataclass(frozen=True)
class MaxPool(Movement):
    """Padding never wins."""

    window: Window

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        return (x[0], *self.window.output(x), x[3])

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        lowest = -inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        result = np.full(self.shape(x.shape), lowest, x.dtype)
        for _, _, tap in self.window.taps(x, lowest):
            np.maximum(result, tap, out=result)
        return result


@dataclass(frozen=True)
class AveragePool(Op):
    """Padding is left out of the average. There is no dilation."""

    window: Window

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require(self.window.dilation == (1, 1), self, inputs)
        return (x[0], *self.window.output(x), x[3])

    def sums(self, x: Array) -> tuple[Array, Array]:
        """Each window's sum, and how many values went into it."""
        total = sum(tap for _, _, tap in self.window.taps(x, 0))
        count = sum(tap for _, _, tap in self.window.taps(np.ones_like(x[:1, :, :, :1]), 0))
        return np.asarray(total), np.asarray(count)

    def evaluate(self, *inputs: Array) -> Array:
        total, count = self.sums(inputs[0])
        return np.asarray(total / count)


@dataclass(frozen=True)
class Unary(Op):
    function: str
    parameters: tuple[float, ...] = ()

    @property
    def label(self) -> str:
        return self.function.title().replace("_", "")

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(UNARY[self.function](inputs[0], *self.parameters))


@dataclass(frozen=True)
class Binary(Clamped):
    """The ranks are equal, and axes of size 1 broadcast."""

    function: str
    pinned: bool = False  # whether its last bit matters, so that it stays as it is, in float

    @property
    def label(self) -> str:
        return self.function.title()

    def shape(self, *inputs: Shape) -> Shape:
        _require(len(inputs[0]) == len(inputs[1]), self, inputs)
        return np.broadcast_shapes(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        return self.clamped(np.asarray(BINARY[self.function](*inputs)))


@dataclass(frozen=True)
class Select(Op):
    """Inputs: a truth value, what to take where it holds, and what to take elsewhere."""

    def shape(self, *inputs: Shape) -> Shape:
        _require(len({len(shape) for shape in inputs}) == 1, self, inputs)
        return np.broadcast_shapes(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        return np.where(inputs[0] != 0, inputs[1], inputs[2])


@dataclass(frozen=True)
class Reduce(Op):
    """The reduced axes stay, with size 1."""

    function: str
    axes: tuple[int, ...]

    @property
    def label(self) -> str:
        return f"Reduce{self.function.title()}"

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(inputs[0]))

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(REDUCTIONS[self.function](inputs[0], axis=self.axes, keepdims=True))


@dataclass(frozen=True)
class Exact(Op):
    """Arithmetic on plain integers and truth values. It wraps as C's does, and runs on the host.

    The ranks are equal, and axes of size 1 broadcast. A reduction keeps its `axes`, with size 1.
    """

    function: str
    axes: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        return f"Integer{self.function.title().replace('_', '')}"

    def shape(self, *inputs: Shape) -> Shape:
        _require(len({len(shape) for shape in inputs}) == 1, self, inputs)
        sizes = np.broadcast_shapes(*inputs)
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(sizes))

    def evaluate(self, *inputs: Array) -> Array:
        if self.axes:
            return np.asarray(EXACT[self.function](inputs[0], axis=self.axes, keepdims=True))
        return np.asarray(EXACT[self.function](*inputs))


@dataclass(frozen=True)
class ArgMax(Op):
    """The first index of the largest value along the last axis, which goes. Its type is INDEX."""

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0][:-1]

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(np.argmax(inputs[0], axis=-1))


@dataclass(frozen=True)
class Softmax(Op):
    """Along the last axis."""

    def evaluate(self, *inputs: Array) -> Array:
        powers = np.exp(inputs[0] - inputs[0].max(axis=-1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class LayerNorm(Op):
    """(x - mean) / sqrt(variance + epsilon) along the last axis. Gain and shift are other nodes."""

    epsilon: float

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        centred = x - x.mean(axis=-1, keepdims=True)
        return np.asarray(centred / np.sqrt(x.var(axis=-1, keepdims=True) + self.epsilon))


@dataclass(frozen=True)
class Reshape(Movement):
    dims: Shape

    def shape(self, *inputs: Shape) -> Shape:
        _require(prod(inputs[0]) == prod(self.dims), self, inputs)
        return self.dims

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.dims)


@dataclass(frozen=True)
class Transpose(Movement):
    perm: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        _require(sorted(self.perm) == list(range(len(inputs[0]))), self, inputs)
        return tuple(inputs[0][axis] for axis in self.perm)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.perm)


@dataclass(frozen=True)
class Slice(Movement):
    """The indices to keep on each axis. Steps are positive; a reversal is a Gather."""

    ranges: tuple[range, ...]

    def shape(self, *inputs: Shape) -> Shape:
        for kept, size in zip(self.ranges, inputs[0], strict=True):
            _require(
                len(kept) > 0 and kept.step > 0 and 0 <= kept[0] <= kept[-1] < size, self, inputs
            )
        return tuple(len(kept) for kept in self.ranges)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0][tuple(slice(kept.start, kept.stop, kept.step) for kept in self.ranges)]


@dataclass(frozen=True)
class Gather(Movement):
    """Fixed indices along one axis: also a shuffle, reversal, repeat or reflected padding."""

    axis: int
    indices: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require(0 <= min(self.indices) <= max(self.indices) < x[self.axis], self, inputs)
        return (*x[: self.axis], len(self.indices), *x[self.axis + 1 :])

    def evaluate(self, *inputs: Array) -> Array:
        return np.take(inputs[0], self.indices, self.axis)


@dataclass(frozen=True)
class Concat(Movement):
    """One that is `apart` joins unlike values for the caller or the host, and so stays float."""

    axis: int
    apart: bool = field(default=False, kw_only=True, compare=False)

    def shape(self, *inputs: Shape) -> Shape:
        ((before, after), *others) = {(x[: self.axis], x[self.axis + 1 :]) for x in inputs}
        _require(not others, self, inputs)
        return (*before, sum(x[self.axis] for x in inputs), *after)

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)


@dataclass(frozen=True)
class Pad(Movement):
    """Puts a real value before and after each axis."""

    widths: tuple[Pair, ...]
    value: float = 0.0

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(size + sum(pair) for size, pair in zip(inputs[0], self.widths, strict=True))

    def evaluate(self, *inputs: Array) -> Array:
        return np.pad(inputs[0], self.widths, constant_values=self.value)


@dataclass(frozen=True)
class Upsample(Movement):
    """Repeats each pixel a whole number of times. Any other nearest resize is a Gather."""

    factors: Pair

    def shape(self, *inputs: Shape) -> Shape:
        batch, height, width, channels = inputs[0]
        return (batch, height * self.factors[0], width * self.factors[1], channels)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].repeat(self.factors[0], axis=1).repeat(self.factors[1], axis=2)


@dataclass(frozen=True)
class Bilinear(Op):
    """A bilinear resize. Other filters and coordinate rules are products with constant matrices."""

    size: Pair
    coordinates: Literal["half_pixel", "align_corners", "asymmetric"]

    def shape(self, *inputs: Shape) -> Shape:
        return (inputs[0][0], *self.size, inputs[0][3])

    def neighbours(self, axis: int, length: int) -> tuple[Array, Array, Array]:
        """For each output index on axis 1 or 2: the two input indices, and the second's share."""
        size = self.size[axis - 1]
        index = np.arange(size)
        position = {
            "half_pixel": (index + 0.5) * length / size - 0.5,
            "align_corners": index * (length - 1) / max(size - 1, 1),
            "asymmetric": index * length / size,
        }[self.coordinates].clip(0, length - 1)
        first = position.astype(np.int64)
        return first, np.minimum(first + 1, length - 1), position - first

    def matrix(self, axis: int, length: int) -> Array:
        """The same as weights [output index, input index]."""
        first, second, share = self.neighbours(axis, length)
        picks = np.eye(length)
        return np.asarray(picks[first] * (1 - share[:, None]) + picks[second] * share[:, None])

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        for axis in (1, 2):
            first, second, share = self.neighbours(axis, x.shape[axis])
            share = share.astype(x.dtype).reshape(-1, *[1] * (3 - axis))
            x = x.take(first, axis) * (1 - share) + x.take(second, axis) * share
        return x


SPATIAL: TypeAlias = Conv | ConvTranspose | MaxPool | AveragePool | Upsample | Bilinear


def is_pinned(op: Op) -> bool:
    return isinstance(op, Binary) and op.pinned


def clamp_of(op: Op) -> Clamp:
    return op.clamp if isinstance(op, Clamped) else UNCLAMPED


def _require(fits: bool, op: Op, inputs: tuple[Shape, ...]) -> None:
    if not fits:
        raise ValueError(f"{op.label} cannot take inputs of shapes {', '.join(map(str, inputs))}")
