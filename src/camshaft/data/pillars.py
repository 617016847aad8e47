"""A lidar sweep as the pillars that PointPillars and CenterPoint take."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, PositiveFloat, field_validator, model_validator

from camshaft.config import Settings
from camshaft.errors import InputError
from camshaft.feeds import Feeds, InputSpec
from camshaft.units import format_shape

Feature = Literal["xyz", "intensity", "time", "from_mean", "from_center", "from_center_xy"]
Axis = Literal["batch", "z", "y", "x"]

_WIDTHS = {
    "xyz": 3,
    "intensity": 1,
    "time": 1,
    "from_mean": 3,
    "from_center": 3,
    "from_center_xy": 2,
}
_USUAL: tuple[tuple[Feature, ...], ...] = (
    ("xyz", "intensity"),
    ("xyz", "intensity", "time"),
    ("xyz", "intensity", "from_mean", "from_center_xy"),
    ("xyz", "intensity", "from_mean", "from_center"),
    ("xyz", "intensity", "time", "from_mean", "from_center_xy"),
    ("xyz", "intensity", "time", "from_mean", "from_center"),
)
_AXES: tuple[Axis, ...] = ("batch", "z", "y", "x")
_MOST_CELLS = 1 << 16  # along an axis


class Pillars(Settings):
    """A recipe's [preprocess.pillars] table. Lengths are in metres."""

    size: tuple[PositiveFloat, PositiveFloat]
    range: tuple[FiniteFloat, ...]  # the least x, y and z, then the most
    features: tuple[Feature, ...] | None = None
    cells: tuple[Axis, ...] | None = None
    empty_cell: int = 0
    intensity_scale: FiniteFloat = 1
    columns: int | None = Field(default=None, ge=4)
    sensor: str | None = None

    @field_validator("size", mode="before")
    @classmethod
    def _square(cls, value: Any) -> Any:
        return (value, value) if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.range) != 6 or not np.less(self.range[:3], self.range[3:]).all():
            raise ValueError("'range' is the least x, y and z, and then the most x, y and z")
        if not all(1 <= count <= _MOST_CELLS for count in self.grid):
            raise ValueError(f"'range' should span 1 to {_MOST_CELLS} pillars of this 'size'")
        return self

    @property
    def grid(self) -> tuple[int, int]:
        """The number of cells along x and y."""
        x, y = (round((self.range[i + 3] - self.range[i]) / self.size[i]) for i in (0, 1))
        return x, y

    def inputs(self, specs: Sequence[InputSpec]) -> dict[str, InputSpec]:
        """Those that a sweep feeds, by role: points, and any cells, counts and total."""
        points = [x for x in specs if len(_sizes(x)) == 3 and x.dtype.kind == "f"]
        if len(points) != 1 or _sizes(points[0])[0] < max(_sizes(points[0])):
            raise InputError(
                "[preprocess.pillars] needs one float input of pillars x points x features, but "
                f"the model takes { {x.name: format_shape(x.shape) for x in specs} }. Give the "
                "number of pillars with --input-shape if it is dynamic, or else give arrays."
            )
        most = _sizes(points[0])[0]
        roles = {(most,): "counts", (): "total"} | {(most, n): "cells" for n in (2, 3, 4)}
        found = {"points": points[0]}
        for spec in specs:
            role = roles.get(_sizes(spec))
            if role and (role != "total" or spec.dtype.kind in "iu"):
                found.setdefault(role, spec)
        return found

    def features_for(self, spec: InputSpec) -> tuple[Feature, ...]:
        width = _sizes(spec)[-1]
        fitting = [
            features
            for features in ([self.features] if self.features else _USUAL)
            if sum(_WIDTHS[name] for name in features) == width
        ]
        if len(fitting) != 1:
            choices = " or ".join(str(list(features)) for features in fitting)
            raise InputError(
                f"Input '{spec.name}' takes {width} values for each point. Say which, with "
                "features under [preprocess.pillars]: "
                f"{choices or f'a list of names whose widths add up to that, from {_WIDTHS}'}."
            )
        return fitting[0]

    def make(self, points: np.ndarray, inputs: dict[str, InputSpec], label: str) -> Feeds:
        """Pillars and points that do not fit are left out, last in the sweep first."""
        most_pillars, most_points, _ = _sizes(inputs["points"])
        low = np.array(self.range[:3], np.float32)
        size = np.array([*self.size, self.range[5] - self.range[2]], np.float32)
        cells = np.floor((points[:, :3] - low) / size)
        inside = ((cells >= 0) & (cells < (*self.grid, 1))).all(axis=1)
        if len(points) and not inside.any():
            raise InputError(f"{label} has no point within range under [preprocess.pillars].")
        points, cells = points[inside], cells[inside].astype(np.int64)

        flat = cells[:, 1] * self.grid[0] + cells[:, 0]
        _, firsts, owners = np.unique(flat, return_index=True, return_inverse=True)
        pillar = np.argsort(np.argsort(firsts))[owners]
        order = np.argsort(pillar, kind="stable")
        slot = np.empty_like(order)
        slot[order] = np.arange(len(order)) - np.searchsorted(pillar[order], pillar[order])
        kept = (pillar < most_pillars) & (slot < most_points)
        points, cells, pillar, slot = points[kept], cells[kept], pillar[kept], slot[kept]

        counts, xyz = np.bincount(pillar, minlength=most_pillars), points[:, :3]
        sums = np.stack([np.bincount(pillar, column) for column in xyz.T], axis=1)
        from_center = xyz - (low + (cells + 0.5) * size)
        columns = {
            "xyz": xyz,
            "intensity": points[:, 3:] * self.intensity_scale,
            "time": np.zeros((len(points), 1)),  # the age of a point, in a single sweep
            "from_mean": xyz - sums[pillar] / counts[pillar, None],
            "from_center": from_center,
            "from_center_xy": from_center[:, :2],
        }
        values = np.zeros(_sizes(inputs["points"]), np.float32)
        values[pillar, slot] = np.hstack([columns[x] for x in self.features_for(inputs["points"])])
        made: Feeds = {"points": values, "counts": counts, "total": np.array((counts > 0).sum())}
        if "cells" in inputs:
            made["cells"] = self._cells(inputs["cells"], pillar, cells)
        return {spec.name: made[role].reshape(spec.shape) for role, spec in inputs.items()}

    def _cells(self, spec: InputSpec, pillar: np.ndarray, cells: np.ndarray) -> np.ndarray:
        width = _sizes(spec)[-1]
        axes = self.cells or _AXES[-width:]
        if len(axes) != width:
            raise InputError(
                f"Input '{spec.name}' takes {width} numbers for each pillar, but cells under "
                f"[preprocess.pillars] names {len(axes)}."
            )
        table = np.full((prod(spec.shape) // width, width), self.empty_cell)
        table[pillar] = cells[:, [{"x": 0, "y": 1}.get(axis, 2) for axis in axes]]  # z is 0
        return table

    def describe(self, spec: InputSpec) -> str:
        most_pillars, most_points, _ = _sizes(spec)
        return (
            f"Sweeps become up to {most_pillars} pillars of {most_points} points "
            f"({', '.join(self.features_for(spec))}), on {format_shape(self.grid)} cells."
        )


def _sizes(spec: InputSpec) -> tuple[int, ...]:
    return tuple(size for size in spec.shape if size != 1)
