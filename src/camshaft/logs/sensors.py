"""A log of temperature or power, summed up in constant memory."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from camshaft.errors import InputError
from camshaft.logs.readings import Column, Readings
from camshaft.logs.series import read_series
from camshaft.logs.text import Skipped
from camshaft.results.measurement import Log

TEGRASTATS, METER = "tegrastats", "power-csv"
# A gap that is longer than both is a pause in the logging, not a long sample.
PAUSE_S, PAUSE_STEPS = 60.0, 20


@dataclass
class _Sum:
    weight: float = 0.0
    total: float = 0.0
    low: float = np.inf
    high: float = -np.inf

    def add(self, values: Column, weights: Column) -> None:
        known = ~np.isnan(values) & (weights > 0)
        values, weights = values[known], weights[known]
        self.weight += weights.sum()
        self.total += float(values @ weights)
        self.low, self.high = values.min(initial=self.low), values.max(initial=self.high)

    @property
    def mean(self) -> float:
        return self.total / self.weight


class _Sums(defaultdict[str, _Sum]):
    def add(self, columns: Mapping[str, Column], weights: Column) -> None:
        for name, values in columns.items():
            self[name].add(values, weights)

    def known(self) -> dict[str, _Sum]:
        return {name: one for name, one in self.items() if one.weight}


def summary(path: Path, form: str, period: tuple[float, float] | None = None) -> Log | None:
    """Sums up the samples whose stamps lie in `period`, or all. None if there is no such sample."""
    power, temperatures, rails, clocks = _Sum(), _Sums(_Sum), _Sums(_Sum), _Sums(_Sum)
    samples, last, skipped = 0, None, Skipped()
    for block in read_series(path, skipped=skipped):
        # tegrastats samples evenly, whatever its whole-second stamps say.
        weights = _durations(block) if form == METER else np.ones(len(block.seconds))
        if period:
            weights *= (block.stamps >= period[0]) & (block.stamps < period[1])
        samples += int(np.count_nonzero(weights))
        power.add(block.power_w, weights)
        temperatures.add(block.temperatures_c, weights)
        rails.add(block.rails_w, weights)
        clocks.add(block.clocks_mhz, weights)
        last = block
    if not last or not samples:
        return None

    sensors = temperatures.known()
    silent = [name for name, one in sensors.items() if one.low == one.high == 0]
    peaks = {name: one.high for name, one in sensors.items() if name not in silent}
    notes = [f"'{name}' is 0 throughout, so it is taken for a missing sensor." for name in silent]
    if len(last.power_from) > 1:
        notes.append(f"No rail holds the total, so power is {' + '.join(last.power_from)}.")
    return Log(
        file=path.name,
        format=form,
        samples=samples,
        duration_s=float(last.seconds[-1]) if last.stamped and not period else None,
        max_temperature_c=max(peaks.values(), default=None),
        mean_power_w=power.mean if power.weight else None,
        max_power_w=power.high if power.weight else None,
        power_from=last.power_from or None,
        max_temperatures_c=peaks or None,
        mean_rails_w={name: one.mean for name, one in rails.known().items()} or None,
        mean_clocks_mhz={name: one.mean for name, one in clocks.known().items()} or None,
        notes=(*notes, *skipped.notes),
    )


def read(path: Path, form: str) -> Log:
    if log := summary(path, form):
        return log
    raise InputError(f"{path} holds no whole sample. Let the logger run for longer.")


def _durations(block: Readings) -> Column:
    """The time that each sample stands for: up to half-way to its neighbours."""
    steps = np.diff(block.seconds)
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 1e-9
    steps[steps > max(PAUSE_S, PAUSE_STEPS * usual)] = usual
    edged = np.pad(steps, 1, "edge") if len(steps) else np.full(2, usual)
    return np.asarray(np.maximum((edged[:-1] + edged[1:]) / 2, 1e-9))
