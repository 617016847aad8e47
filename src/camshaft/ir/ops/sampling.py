"""Sampling an image at places between its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np

from camshaft.ir import integer
from camshaft.ir.graph import Node
from camshaft.ir.ops.base import Coupling, Halo, IntegerForm, Role, VectorOp, Work
from camshaft.ir.types import Array, Element, Rounding, Shape, quantized

F32 = np.float32


@dataclass(frozen=True)
class GridSample(VectorOp):
    """Inputs: x in NHWC, and a grid [batch, rows, columns, 2] of places in it, across and down.

    The image spans -1 to 1: from the centres of its outer pixels if `align_corners`, and else from
    their edges. The grid has a type of its own, whatever that of x is. NaN lies before the image.
    """

    mode: Literal["linear", "nearest"] = "linear"
    padding: Literal["zeros", "border"] = "zeros"
    align_corners: bool = False

    integer_form = IntegerForm.RESCALES
    work = Work.BILINEAR

    def shape(self, *inputs: Shape) -> Shape:
        x, grid = inputs
        self.require(len(x) == len(grid) == 4 and (grid[0], grid[3]) == (x[0], 2), inputs)
        return (*grid[:3], x[3])

    def role(self, index: int) -> Role:
        return Role.COORDINATE if index else Role.VALUE

    def pixel_map(self, size: int) -> tuple[float, float]:
        """Gain and inset along an axis: a place g is the pixel (g + 1) x gain - inset."""
        return ((size - 1) / 2, 0.0) if self.align_corners else (size / 2, 0.5)

    def pixel_limits(self, size: int) -> tuple[int, int]:
        """The pixels beyond which the result no longer changes."""
        return (-1, size) if self.padding == "zeros" else (0, size - 1)

    def grid_type(self, x: Shape) -> Element:
        """The finest 16-bit type for the grid. It saturates only where that changes nothing."""
        size = max(min(x[1:3]), 2)
        gain, inset = self.pixel_map(size)
        return quantized(np.int16, ((size + inset) / gain - 1) / 32767)

    def neighbours(self, places: Array, size: int) -> tuple[Array, Array]:
        """Along one axis: the pixels around each place, on a new first axis, and their weights."""
        (gain, inset), (low, high) = self.pixel_map(size), self.pixel_limits(size)
        pixel = (places.astype(F32) + F32(1)) * F32(gain) - F32(inset)
        pixel = np.fmin(np.fmax(pixel, F32(low)), F32(high))
        if self.mode == "nearest":
            pixels, weights = np.rint(pixel)[None], np.ones((1, *pixel.shape), F32)
        else:
            first = np.floor(pixel)
            share = pixel - first
            pixels, weights = np.stack([first, first + 1]), np.stack([1 - share, share])
        inside = (pixels >= 0) & (pixels < size)
        return pixels.astype(np.int64).clip(0, size - 1), weights * inside

    def taps(self, grid: Array, height: int, width: int) -> tuple[Array, Array, Array]:
        """The row, column and weight of each pixel that a place reads, on a new first axis."""
        rows, down = self.neighbours(grid[..., 1], height)
        columns, across = self.neighbours(grid[..., 0], width)
        pairs = np.broadcast_arrays(rows[:, None], columns, down[:, None] * across)
        rows, columns, weights = (x.reshape(-1, *grid.shape[:-1]) for x in pairs)
        return rows, columns, weights

    def evaluate(self, *inputs: Array) -> Array:
        x, grid = inputs
        images = np.arange(len(x))[:, None, None]
        total = np.zeros(self.shape(x.shape, grid.shape), np.result_type(x, F32))
        for rows, columns, weights in zip(*self.taps(grid, *x.shape[1:3]), strict=True):
            total += (
                np.where(weights[..., None] != 0, x[images, rows, columns], 0) * weights[..., None]
            )
        return total

    def steps(self, node: Node, rounding: Rounding, *centred: Array) -> Array:
        """In float32 under either rounding, as LiteRT has no such operator."""
        x, grid = centred
        return integer.requantize(node, Rounding.FLOAT, self.evaluate(x.astype(F32), grid))

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        x, grid = inputs
        if index:
            return np.stack([self._slope(axis, gradient, x, grid) for axis in (0, 1)], -1)
        from scipy.sparse import coo_array

        rows, columns, weights = self.taps(grid, *x.shape[1:3])
        images = np.arange(len(x))[:, None, None]
        pixels = np.ravel_multi_index((images, rows, columns), x.shape[:3]).ravel()
        places = np.tile(np.arange(weights[0].size), len(weights))
        size = prod(x.shape[:3]), weights[0].size
        matrix = coo_array((weights.ravel(), (pixels, places)), shape=size)
        return (matrix @ gradient.reshape(-1, x.shape[3])).reshape(x.shape)

    def _slope(self, axis: int, gradient: Array, x: Array, grid: Array) -> Array:
        """The result is linear between the two whole pixels around a place.

        So is the mean of the nearest pixel, under noise.
        """
        gain, inset = self.pixel_map(x.shape[2 - axis])
        if not gain:
            return np.zeros(grid.shape[:3], F32)
        first, ends = np.floor((grid[..., axis] + 1) * gain - inset), []
        for pixel in (first, first + 1):
            moved = grid.copy()
            moved[..., axis] = (pixel + inset) / gain - 1
            ends.append(self.evaluate(x, moved))
        return np.asarray(((ends[1] - ends[0]) * gradient).sum(axis=3) * gain)

    def coupling(self, node: Node) -> Coupling:
        channels = np.arange(node.shape[3])
        return {0: (channels, channels)}

    def homogeneous_in(self, node: Node) -> Sequence[int]:
        return (0,)

    def halo(self, node: Node, axis: int) -> Halo | None:
        return Halo(axis, axis, whole=((), (0,), (0,), (1,))[axis])

    def values(self, *inputs: Shape) -> int:
        return prod(self.shape(*inputs)) * (4 if self.mode == "linear" else 1)
