"""The record of a bundle that is compiled in parts, for a plan that splits it."""

from typing import Any

from camshaft.results.build import Build
from camshaft.results.figures import Record


class Tensor(Record):
    name: str
    dtype: str
    shape: tuple[int, ...]


class SplitPart(Record):
    """A model of its own, whose inputs are the whole model's or the outputs of earlier parts."""

    place: int  # among the engines that it was cut for
    last_layer: str
    cameras: tuple[int, int] | None  # the start and stop of those that it sees; None for a join
    slices: dict[str, tuple[str, tuple[int, int, int]]]  # inputs that lie within the model's own
    outputs: tuple[Tensor, ...]
    target: dict[str, Any]
    build: Build


class SplitRecord(Record):
    parts: tuple[SplitPart, ...]
    outputs: tuple[str, ...]  # the whole model's
    rounding: str  # of floats that the host quantizes between parts
    gap_db: float  # between the parts' outputs and the bundle's artifact's; 200 is none at all
    sound: bool
