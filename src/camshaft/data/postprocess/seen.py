"""A model's outputs on a few samples, seen as tables with a row for each candidate."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from camshaft.data.postprocess.decoding import Outputs, read
from camshaft.data.preprocess import Size
from camshaft.errors import InputError
from camshaft.results.decoder import Columns
from camshaft.units import format_shape

STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)
PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (8, 16, 32, 64, 128))
_ROUNDING = 0.02  # by which a quantized probability may leave 0..1


@dataclass(frozen=True)
class Seen:
    examples: Sequence[Outputs]
    size: Size | None  # of the input image
    batch: int = 1
    scales: Mapping[str, tuple[float, int]] = field(default_factory=dict)  # and zero points
    told_size: float | None = None  # what an input says that the image's sides are

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of one item of the batch."""
        whole = {name: value.shape for name, value in self.examples[0].items()}
        return {k: v[1:] if len(v) > 1 and v[0] in (1, self.batch) else v for k, v in whole.items()}

    def misfit(self, problem: str, remedy: str) -> InputError:
        listed = ", ".join(f"'{k}' {format_shape(v.shape)}" for k, v in self.examples[0].items())
        return InputError(f"[postprocess]: {problem}. The outputs are {listed}. {remedy}")

    def values(self, columns: Columns) -> np.ndarray:
        """By sample, candidate and column."""
        stacked = np.stack([read(columns, outputs) for outputs in self.examples])
        return np.asarray(np.nan_to_num(stacked, posinf=0, neginf=0))

    def are_shares(self, columns: Columns) -> np.ndarray:
        """Whether each column lies in 0..1, as logits do not."""
        values = self.values(columns)
        return np.asarray(((values >= -_ROUNDING) & (values <= 1 + _ROUNDING)).all(axis=(0, 1)))

    def are_classes(self, columns: Columns) -> bool:
        values = self.values(columns)
        return columns.width == 1 and bool((values == values.round()).all())

    def table(self, name: str, shape: Sequence[int], cells: range) -> Columns:
        """`cells` are axes of `shape`. The last of the others has the columns, and any before it
        the anchors.
        """
        axes = [(size, prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]
        others = [each for axis, each in enumerate(axes) if axis not in cells]
        anchors, columns = [(1, 0), (1, 0), *others][-2:]
        scale, zero_point = self.scales.get(name, (1.0, 0))
        return Columns(
            output=name,
            shape=(anchors[0], prod(shape[axis] for axis in cells), columns[0]),
            steps=(anchors[1], prod(shape[cells.stop :]), columns[1]),
            scale=scale,
            zero_point=zero_point,
        )

    def grids(self, stride: int) -> list[Size]:
        """Padded layers round a size up, and others down."""
        height, width = self.size or (0, 0)
        return [(-(-height // stride), -(-width // stride)), (height // stride, width // stride)]

    def stride_of(self, grid: Sequence[int], strides: Sequence[int] | None) -> int | None:
        return next((x for x in strides or STRIDES if tuple(grid) in self.grids(x)), None)

    def levels(self, rows: int, anchors: int, pyramids: Sequence[Sequence[int]]) -> dict[int, Size]:
        """The grid at each stride, of the first pyramid that has as many candidates."""
        for strides in pyramids:
            for grids in zip(*map(self.grids, strides), strict=True):
                if anchors * sum(map(prod, grids)) == rows:
                    return dict(zip(strides, grids, strict=True))
        return {}

    def maps(self, strides: Sequence[int] | None) -> Iterator[tuple[Size, Columns]]:
        """The outputs that have a grid over the image, with it.

        80 classes on 80x80 cells could be first or last, so the other outputs have a say.
        """
        places = {
            name: {x for x in range(len(shape) - 1) if self.stride_of(shape[x : x + 2], strides)}
            for name, shape in self.shapes.items()
            if len(shape) in (3, 4)
        }
        for name, own in places.items():
            if own:
                shape = self.shapes[name]
                axis = max(own, key=lambda x: (sum(x in each for each in places.values()), x))
                yield (shape[axis], shape[axis + 1]), self.table(name, shape, range(axis, axis + 2))


def cut(columns: Columns, start: int, width: int | None = None) -> Columns:
    shape = *columns.shape[:2], columns.width - start if width is None else width
    offset = columns.offset + start * columns.steps[2]
    return columns.model_copy(update={"shape": shape, "offset": offset})


def named(tables: Sequence[Columns], pattern: str) -> list[Columns]:
    """Those whose names say so, or else all."""
    return [x for x in tables if re.search(pattern, x.output, re.IGNORECASE)] or list(tables)
