"""The operators that sum products."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from camshaft.ir import integer
from camshaft.ir.graph import Node
from camshaft.ir.ops.base import Clamped, Coupling, Halo, IntegerForm, Op, Role, Work
from camshaft.ir.ops.spatial import batch_halo, padded_halo, padded_tile
from camshaft.ir.types import Array, Rounding, Shape
from camshaft.ir.window import Window


class Weighted(Clamped):
    """Inputs: x, constant weights [out, height, width, in / groups] and a constant bias [out].

    On integers the weights are int8, and the bias is int32 at the input's scale x the weights'.
    """

    integer_form = IntegerForm.RESCALES
    work = Work.ARITHMETIC

    def role(self, index: int) -> Role:
        return Role.WEIGHTS if index else Role.VALUE

    @abstractmethod
    def products(self, x: Array, weights: Array) -> Array:
        """The sums of products, before the bias."""

    def evaluate(self, *inputs: Array) -> Array:
        x, weights, bias = inputs
        return self.clamped(self.products(x, weights) + bias)

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        x, weights, bias = centred
        # float64 holds these sums exactly, and has fast matrix products.
        total = self.products(x.astype(np.float64), weights.astype(np.float64)).astype(np.int64)
        factor, wide = _factor(node), node.element.width > 8
        if integer.rounds_once(node, rounding):
            steps = (total + bias).astype(np.int64 if wide else np.int32) * factor
            return np.asarray(np.trunc(steps + np.copysign(np.nextafter(0.5, 0), steps)))
        return integer.rescale(total + bias, factor, rounding, wide)

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        x, weights, _ = inputs
        if index == 2:
            return gradient.sum(axis=(0, 1, 2))
        if index == 1:
            return self.weight_gradient(x, gradient)
        return self.input_gradient(x.shape, weights, gradient)

    @abstractmethod
    def input_gradient(self, shape: Shape, weights: Array, gradient: Array) -> Any: ...

    @abstractmethod
    def weight_gradient(self, x: Array, gradient: Array) -> Array: ...

    def coupling(self, node: Node) -> Coupling:
        channels = np.arange(node.shape[3])
        return {2: (channels, channels)}


@dataclass(frozen=True)
class Conv(Weighted):
    """A product with a constant matrix is a 1x1 convolution.

    One that was LiteRT's FULLY_CONNECTED `rounds_once` under Rounding.TFLITE: by a float64
    product, not by the fixed-point steps.
    """

    window: Window = field(default_factory=Window)
    groups: int = 1
    rounds_once: bool = field(default=False, kw_only=True)

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, bias = inputs
        self.require(len(x) == 4 and x[3] == weights[3] * self.groups, inputs)
        self.require(weights[1:3] == self.window.kernel and bias == weights[:1], inputs)
        self.require(self.groups == 1 or not self.rounds_once, inputs)
        return (x[0], *self.window.output(x), weights[0])

    def products(self, x: Array, weights: Array) -> Array:
        shape = self.shape(x.shape, weights.shape, weights.shape[:1])
        total = np.zeros((self.groups, prod(shape[:3]), shape[3] // self.groups), x.dtype)
        for i, j, tap in self.window.taps(x, 0):
            rows = tap.reshape(-1, self.groups, weights.shape[3]).swapaxes(0, 1)
            matrix = weights[:, i, j].reshape(self.groups, -1, weights.shape[3]).swapaxes(1, 2)
            total += rows * matrix if weights.shape[3] == 1 else rows @ matrix
        return total.swapaxes(0, 1).reshape(shape)

    def input_gradient(self, shape: Shape, weights: Array, gradient: Array) -> Any:
        rows = gradient.reshape(-1, self.groups, len(weights) // self.groups).swapaxes(0, 1)

        def tap(i: int, j: int) -> Any:
            if self.groups == shape[3] == len(weights):
                return gradient * weights[:, i, j, 0]
            matrix = weights[:, i, j].reshape(self.groups, -1, weights.shape[3])
            return (rows @ matrix).swapaxes(0, 1).reshape(*gradient.shape[:3], -1)

        return self.window.scatter(shape, tap)

    def weight_gradient(self, x: Array, gradient: Array) -> Array:
        outputs, depth = gradient.shape[3], x.shape[3] // self.groups
        result = np.empty((outputs, *self.window.kernel, depth), np.float32)
        by_group = gradient.reshape(-1, self.groups, outputs // self.groups).transpose(1, 2, 0)
        for i, j, tap in self.window.taps(x, 0):
            if self.groups == x.shape[3] == outputs:
                result[:, i, j, 0] = np.einsum("nhwc,nhwc->c", tap, gradient)
            else:
                rows = tap.reshape(-1, self.groups, depth).swapaxes(0, 1)
                result[:, i, j] = (by_group @ rows).reshape(outputs, -1)
        return result

    def coupling(self, node: Node) -> Coupling:
        coupling, channels = super().coupling(node), np.arange(node.shape[3])
        if self.groups == node.inputs[0].shape[3]:
            coupling[0] = channels, channels // (len(channels) // self.groups)
        return coupling

    def halo(self, node: Node, axis: int) -> Halo | None:
        return padded_halo(self.window, axis)

    def tile(self, node: Node, halo: Halo, wanted: range, given: range) -> tuple[Op, int]:
        return replace(self, window=padded_tile(self.window, halo, wanted, given)), wanted.start

    def macs(self, *inputs: Shape) -> int:
        return prod(self.shape(*inputs)) * prod(inputs[1][1:])


@dataclass(frozen=True)
class ConvTranspose(Weighted):
    """In one group. Pixel p adds tap k into position p x stride + k.

    The pads are cropped from that result; a negative pad extends it. There is no dilation.
    """

    window: Window

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, _ = inputs
        self.require(x[3] == weights[3] and weights[1:3] == self.window.kernel, inputs)
        self.require(self.window.dilation == (1, 1), inputs)
        (sh, sw), (kh, kw) = self.window.stride, self.window.kernel
        top, left, bottom, right = self.window.pads
        height, width = (x[1] - 1) * sh + kh - top - bottom, (x[2] - 1) * sw + kw - left - right
        return (x[0], height, width, weights[0])

    def products(self, x: Array, weights: Array) -> Array:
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

    def input_gradient(self, shape: Shape, weights: Array, gradient: Array) -> Any:
        return sum(tap @ weights[:, i, j] for i, j, tap in self._landings(gradient, shape))

    def weight_gradient(self, x: Array, gradient: Array) -> Array:
        result = np.empty((gradient.shape[3], *self.window.kernel, x.shape[3]), np.float32)
        for i, j, tap in self._landings(gradient, x.shape):
            result[:, i, j] = tap.reshape(-1, len(result)).T @ x.reshape(-1, x.shape[3])
        return result

    def _landings(self, gradient: Array, shape: Shape) -> Iterator[tuple[int, int, Array]]:
        """For each tap, the gradient where every input pixel lands."""
        top, left, bottom, right = self.window.pads
        inside = gradient[:, max(-top, 0) :, max(-left, 0) :]
        pads = (max(top, 0), max(left, 0), max(bottom, 0), max(right, 0))
        for i, j, tap in replace(self.window, pads=pads).taps(inside, 0):
            yield i, j, tap[:, : shape[1], : shape[2]]

    def halo(self, node: Node, axis: int) -> Halo | None:
        if axis not in (1, 2):
            return batch_halo(axis)
        stride, pad = self.window.stride[axis - 1], self.window.pads[axis - 1]
        overlap = max(self.window.kernel[axis - 1] - stride, 0)
        return Halo(axis, axis, before=overlap - pad, extent=overlap + 1, repeat=stride)

    def tile(self, node: Node, halo: Halo, wanted: range, given: range) -> tuple[Op, int]:
        side, made = halo.axis - 1, halo.made_from(given)
        start = made.start - self.window.pads[side]
        stop = start + len(made) - halo.repeat + self.window.kernel[side]
        window = self.window.padded(side, wanted.start - start, stop - wanted.stop)
        return replace(self, window=window) if halo.axis else self, wanted.start

    def macs(self, *inputs: Shape) -> int:
        return prod(inputs[0][:3]) * prod(inputs[1])


@dataclass(frozen=True)
class MatMul(Op):
    """[..., m, k] by [..., k, n]. The ranks are equal, and leading axes broadcast."""

    integer_form = IntegerForm.RESCALES
    work = Work.ARITHMETIC

    def shape(self, *inputs: Shape) -> Shape:
        a, b = inputs
        self.require(len(a) == len(b) >= 2 and a[-1] == b[-2], inputs)
        return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])

    def role(self, index: int) -> Role:
        return Role.VALUE

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0] @ inputs[1])

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        a, b = (x.astype(np.float64) for x in centred)
        total = (a @ b).astype(np.int64)
        return integer.rescale(total, _factor(node), rounding, wide=node.element.width > 8)

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        a, b = inputs
        return a.swapaxes(-1, -2) @ gradient if index else gradient @ b.swapaxes(-1, -2)

    def coupling(self, node: Node) -> Coupling:
        channels = np.arange(node.shape[-1])
        return {1: (channels, channels)}

    def halo(self, node: Node, axis: int) -> Halo | None:
        if axis == node.rank - 1:
            return None
        return Halo(axis, axis, whole=(1,) if axis == node.rank - 2 else ())

    def macs(self, *inputs: Shape) -> int:
        return prod(self.shape(*inputs)) * inputs[0][-1]


def _factor(node: Node) -> Array:
    return integer.product_factor(node.inputs[0].element, node.inputs[1].element, node.element)
