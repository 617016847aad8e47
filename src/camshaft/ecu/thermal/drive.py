"""A board through a drive's changing ambient, under a governor that polls."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from camshaft.ecu.thermal.governor import Governor
from camshaft.ecu.thermal.noise import Vector
from camshaft.errors import InputError
from camshaft.logs import read_typed
from camshaft.units import COLDEST_C, HOTTEST_C

POLL_S = 0.1
LONGEST_H = 24
EXAMPLE = "Give a CSV file of two rows or more under 'time_s,ambient_c'."


@dataclass(frozen=True)
class Profile:
    """The ambient moves in a straight line from one row to the next."""

    time_s: Vector
    ambient_c: Vector


@dataclass(frozen=True)
class Course:
    """A row for each poll, up to the end or a shutdown."""

    time_s: Vector
    ambient_c: Vector
    temperature_c: Vector
    power_w: Vector
    level: Vector


def read_profile(path: Path) -> Profile:
    unlike = InputError(f"{path} is not a profile of one ambient against time. {EXAMPLE}")
    if (blocks := read_typed(path)) is None:
        raise unlike
    parts = []
    for block in blocks:
        names = list(block.temperatures_c)
        names = [name for name in names if "amb" in name.lower()] or names
        if len(names) != 1 or not block.stamped:
            raise unlike
        if block.seconds[-1] > 3600 * LONGEST_H:
            raise InputError(f"{path} lasts over {LONGEST_H} hours. Shorten it, or check its unit.")
        parts.append(np.column_stack([block.seconds, block.temperatures_c[names[0]]]))
    time_s, ambient_c = np.vstack([np.empty((0, 2)), *parts]).T
    if not len(time_s) or time_s[-1] == 0:
        raise InputError(f"{path} covers no time. {EXAMPLE}")
    if np.isnan(ambient_c).any():
        gap_s = time_s[np.isnan(ambient_c)][0]
        raise InputError(f"{path} has no ambient at {gap_s:g} s. Fill it in, or remove that row.")
    if ambient_c.min() < COLDEST_C or ambient_c.max() > HOTTEST_C:
        raise InputError(
            f"{path} has an ambient outside {COLDEST_C} to {HOTTEST_C} °C. Check its unit."
        )
    return Profile(time_s, ambient_c)


def follow(governor: Governor, profile: Profile) -> Course:
    """Simulates a drive from power-on, with everything at the first ambient."""
    duration_s = profile.time_s[-1]
    time_s, step_s = np.linspace(0, duration_s, math.ceil(duration_s / POLL_S) + 1, retstep=True)
    ambient_c = np.interp(time_s, profile.time_s, profile.ambient_c)
    rows = np.fromiter(_polls(governor, ambient_c.tolist(), float(step_s)), (float, 3))
    return Course(time_s[: len(rows)], ambient_c[: len(rows)], *rows.T)


def _polls(
    governor: Governor, ambients_c: list[float], step_s: float
) -> Iterator[tuple[float, float, int]]:
    """Each branch's step is exact for a power that is held over it."""
    board, deepest = governor.heaters[0], len(governor.heaters) - 1
    branches = [
        (resistance, -math.expm1(-step_s / lag_s))
        for resistance, lag_s in zip(board.resistances_k_per_w, board.time_constants_s, strict=True)
    ]
    rises_k, level = [0.0] * len(branches), 0
    for ambient_c in ambients_c:
        temperature_c = ambient_c + governor.heaters[level].ripple_k + sum(rises_k)
        while level < deepest and temperature_c >= governor.trips_c[level + 1]:
            level += 1
        while temperature_c < governor.releases_c[level]:
            level -= 1
        power_w = governor.heaters[level].power_w(min(temperature_c, governor.shutdown_c))
        yield temperature_c, power_w, level
        if temperature_c >= governor.shutdown_c:
            return
        rises_k = [
            rise_k + share * (resistance * power_w - rise_k)
            for rise_k, (resistance, share) in zip(rises_k, branches, strict=True)
        ]
