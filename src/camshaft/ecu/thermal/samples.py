"""One sensor and one power of a log, at a size that can be fitted."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from camshaft.ecu.thermal.noise import Vector
from camshaft.errors import InputError, suggest
from camshaft.logs import Readings, read_series
from camshaft.logs.text import Skipped

MOST_SAMPLES = 20_000
AMBIENT_WORDS = ("amb", "room", "chamber", "inlet")


@dataclass(frozen=True)
class Samples:
    time_s: Vector  # from 0, rising
    power_w: Vector
    temperature_c: Vector
    ambient_c: Vector | None  # where the log has a column for it
    sensor: str
    rail: str
    count: int  # in the log; a long one is averaged down to fewer
    stamped: bool
    notes: tuple[str, ...] = ()  # of what the log holds and these do not


def read_samples(path: Path, sensor: str | None, rail: str | None, interval_s: float) -> Samples:
    sensor, ambient, first = _survey(path, sensor, interval_s)
    rail = rail and _named(path, "rail", rail, first.rails_w)
    names = [sensor, *filter(None, [ambient])]
    # A row holds the sums of `stride` samples, then their count.
    sums, stride, count = np.empty((0, 3 + len(names))), 1, 0
    skipped, incomplete = Skipped(), 0
    for block in read_series(path, interval_s, skipped):
        missing = np.full(len(block.seconds), np.nan)
        power_w = block.rails_w.get(rail, missing) if rail else block.power_w
        sensors = [block.temperatures_c.get(name, missing) for name in names]
        rows = np.column_stack([block.seconds, power_w, *sensors, np.ones(len(missing))])
        rows = rows[np.isfinite(rows).all(axis=1)]
        count, incomplete = count + len(rows), incomplete + len(missing) - len(rows)
        sums = np.vstack([sums, _merged(rows, stride)])
        while len(sums) > MOST_SAMPLES:
            sums, stride = _merged(sums, 2), 2 * stride
    means = sums[:, :-1] / sums[:, -1:]
    time_s, power_w, temperature_c, *rest = means[np.unique(means[:, 0], return_index=True)[1]].T
    notes = list(skipped.notes)
    if incomplete:
        notes.append(
            f"{incomplete:,} of the samples lack a temperature or the power, and are left out."
        )
    if repeated := len(means) - len(time_s):
        notes.append(f"{repeated:,} of the samples repeat the time before them, and are left out.")
    return Samples(
        time_s=time_s - time_s[:1],
        power_w=power_w,
        temperature_c=temperature_c,
        ambient_c=next(iter(rest), None),
        sensor=sensor,
        rail=rail or " + ".join(first.power_from),
        count=count,
        stamped=first.stamped,
        notes=tuple(notes),
    )


def _merged(rows: Vector, stride: int) -> Vector:
    return np.add.reduceat(rows, np.arange(0, len(rows), stride))


def _survey(path: Path, sensor: str | None, interval_s: float) -> tuple[str, str | None, Readings]:
    """The junction's sensor, the ambient's, and a block that has power."""
    spans_c: dict[str, tuple[float, float]] = {}
    powered = None
    for block in read_series(path, interval_s):
        powered = powered or (block if block.rails_w else None)
        for name, column in block.temperatures_c.items():
            if np.isfinite(column).any():
                seen = np.append(column, spans_c.get(name, ()))
                spans_c[name] = np.nanmin(seen), np.nanmax(seen)
    ambient = next((name for name in spans_c if _is_ambient(name)), None)
    moving = [name for name, (low, high) in spans_c.items() if high > low and name != ambient]
    if not powered or not (moving or sensor):
        lacks = "temperature that changes" if powered else "power"
        raise InputError(
            f"{path} has no {lacks}. A fit needs temperature and power in one log: tegrastats "
            "(with sudo, if it leaves the rails out), or CSV as in 'time_s,temperature_c,power_w'."
        )
    if sensor:
        return _named(path, "sensor", sensor, spans_c), ambient, powered
    return max(moving, key=lambda name: (name.lower() == "tj", spans_c[name][1])), ambient, powered


def _is_ambient(sensor: str) -> bool:
    return any(word in sensor.lower() for word in AMBIENT_WORDS)


def _named(path: Path, kind: str, wanted: str, found: Mapping[str, object]) -> str:
    for name in found:
        if name.casefold() == wanted.casefold():
            return name
    raise InputError(f"{path} has no {kind} '{wanted}'. {suggest(wanted, found)}")
