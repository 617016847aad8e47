"""The geometry of an operator that slides over height and width."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from camshaft.ir.types import Array, Shape

Pair: TypeAlias = tuple[int, int]  # height, width
Pads: TypeAlias = tuple[int, int, int, int]  # top, left, bottom, right


@dataclass(frozen=True)
class Window:
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)

    @property
    def extent(self) -> Pair:
        """The rows and columns that one placing of the kernel spans."""
        (kh, kw), (dh, dw) = self.kernel, self.dilation
        return (kh - 1) * dh + 1, (kw - 1) * dw + 1

    def same(self, size: Shape) -> "Window":
        """With the pads that give the size over the stride. An odd pixel goes after."""
        rows, columns = (
            max((-(-length // stride) - 1) * stride + extent - length, 0)
            for length, stride, extent in zip(size, self.stride, self.extent, strict=True)
        )
        return replace(
            self, pads=(rows // 2, columns // 2, rows - rows // 2, columns - columns // 2)
        )

    def padded(self, side: int, before: int, after: int) -> "Window":
        """With these pads on the rows (side 0) or on the columns."""
        top, left, bottom, right = self.pads
        pads = (top, before, bottom, after) if side else (before, left, after, right)
        return replace(self, pads=pads)

    def output(self, shape: Shape) -> Pair:
        """The output's height and width, for an NHWC input."""
        top, left, bottom, right = self.pads
        return (
            (shape[1] + top + bottom - self.extent[0]) // self.stride[0] + 1,
            (shape[2] + left + right - self.extent[1]) // self.stride[1] + 1,
        )

    def taps(self, x: Array, fill: float) -> Iterator[tuple[int, int, Array]]:
        """For each kernel row and column, the input that it meets at every output position."""
        padded = np.pad(x, border(self.pads), constant_values=fill)
        height, width = self.output(x.shape)
        (sh, sw), (dh, dw) = self.stride, self.dilation
        for i, j in np.ndindex(self.kernel):
            yield i, j, padded[:, i * dh :: sh, j * dw :: sw][:, :height, :width]

    def scatter(self, shape: Shape, tap: Callable[[int, int], Array]) -> Array:
        """The opposite of `taps`: each one is added where it came from, in an input of `shape`."""
        (top, left, bottom, right), (sh, sw), (dh, dw) = self.pads, self.stride, self.dilation
        batch, rows, columns, channels = shape
        total = np.zeros((batch, top + rows + bottom, left + columns + right, channels), np.float32)
        height, width = self.output(shape)
        for i, j in np.ndindex(self.kernel):
            total[:, i * dh :: sh, j * dw :: sw][:, :height, :width] += tap(i, j)
        return total[:, top : top + rows, left : left + columns]


def border(pads: Sequence[int] | Array) -> tuple[Pair, ...]:
    """A window's pads, as the widths before and after each axis of an NHWC tensor."""
    top, left, bottom, right = pads
    return (0, 0), (top, bottom), (left, right), (0, 0)
