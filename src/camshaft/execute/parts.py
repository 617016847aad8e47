"""The parts of a model's outputs that are judged apart, each against its own variance."""

from dataclasses import dataclass
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from camshaft.execute.ranking import Ranking
from camshaft.ir import Array, Shape

Span: TypeAlias = tuple[int, int, int] | None  # axis, start, stop
INDICES_SHOWN = 6


@dataclass(frozen=True, eq=False)
class Part:
    """Values of one output that are alike. The figures are the source model's, on samples."""

    output: str
    span: Span = None
    mask: Array | None = None  # in the output's shape, where statistics and not a Concat found it
    rankings: tuple[Ranking, ...] = ()
    kind: int = 0  # the parts of an output that are of one kind can share a scale
    bounds: tuple[float, float] | None = None  # None where it holds no real values that vary
    variance: float = 1.0  # of its stored values
    constant: bool = False  # if so, its errors are held against its size

    def where(self, shape: Shape) -> Array:
        """Which values of the output are its own."""
        if self.mask is not None:
            return self.mask
        own = np.zeros(shape, bool)
        own[_index(self.span)] = True
        return own

    def of(self, output: Array) -> Array:
        return output[_index(self.span) if self.mask is None else self.mask]

    @property
    def subset(self) -> str | None:
        """Its place as a subscript, where the span does not tell it."""
        if self.mask is None or self.mask[_index(self.span)].all():
            return None
        axis = only_axis(self.mask)
        if axis is None:
            return f".flat[{_in_words(np.flatnonzero(self.mask))}]"
        return f"[{':, ' * axis}{_in_words(np.flatnonzero(along(self.mask, axis)))}]"


def along(labels: Array, axis: int) -> Array:
    """The first line of values along an axis."""
    return labels[tuple(slice(None) if each == axis else 0 for each in range(labels.ndim))]


def only_axis(labels: Array) -> int | None:
    """The axis along which the values change, if there is just one."""
    axes = [axis for axis in range(labels.ndim) if (labels != labels.take([0], axis)).any()]
    return axes[0] if len(axes) == 1 else None


def span_of(mask: Array) -> Span:
    """The slice that holds all of a mask, if that lies along one axis."""
    if (axis := only_axis(mask)) is None:
        return None
    indices = np.flatnonzero(along(mask, axis))
    return axis, int(indices[0]), int(indices[-1]) + 1


def _index(span: Span) -> tuple[slice, ...] | EllipsisType:
    return (*[slice(None)] * span[0], slice(*span[1:])) if span else ...


def _in_words(indices: Array) -> str:
    steps = set(np.diff(indices).tolist())
    if len(steps) == 1:
        return f"{indices[0]}:{indices[-1] + 1}:{steps.pop()}"
    more = ", ..." if len(indices) > INDICES_SHOWN else ""
    return f"[{', '.join(map(str, indices[:INDICES_SHOWN]))}{more}]"
