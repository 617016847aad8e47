"""Temperature, power and clocks against time, whatever wrote them."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Column: TypeAlias = NDArray[np.float64]

BLOCK = 4096
DAY_S = 86_400.0
SENSOR_OFF_C = -200.0  # a Jetson writes -256 for a sensor that is powered down

# The module's or the board's input, which holds every other rail.
_TOTALS = ("VDD_IN", "POM_5V_IN", "VIN")
# Not connected, and an AGX Orin's memory, which is a part of VIN_SYS_5V0.
_NOT_ADDED = ("NC", "VDDQ_VDD2_1V8AO")
_CLOCK = re.compile(r"(.*?\d\d?:\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([AP]M|Z|UTC|[+-]\d\d:?\d\d)?")
_DATES = ("%Y-%m-%d", "%Y/%m/%d")


@dataclass(frozen=True)
class Readings:
    """Some consecutive samples of a log. NaN stands for what a sample lacks."""

    seconds: Column  # since the log's first sample; they never go back
    power_w: Column  # the total
    temperatures_c: dict[str, Column]
    clocks_mhz: dict[str, Column]
    rails_w: dict[str, Column]
    power_from: tuple[str, ...]  # the rails that make the total
    stamps: Column  # as the log gives them, in seconds since 1970 if it has dates

    @property
    def stamped(self) -> bool:
        """False if the log has no times, and `seconds` count an assumed interval."""
        return not np.isnan(self.stamps).all()


def rails_of_total(rails: Collection[str]) -> tuple[str, ...]:
    total = next((rail for rail in _TOTALS if rail in rails), None)
    return (total,) if total else tuple(rail for rail in rails if rail not in _NOT_ADDED)


def total(rails: list[Column], samples: int) -> Column:
    return np.sum(rails, axis=0) if rails else np.full(samples, np.nan)


def clock_seconds(text: str) -> float:
    """Seconds at a date and time, or NaN. A date such as 01/02/2024 is left out, as ambiguous."""
    match = _CLOCK.fullmatch(text)
    if not match:
        return np.nan
    return _minute(match[1], match[3] or "") + float((match[2] or "0").replace(",", "."))


@lru_cache(maxsize=16)
def _minute(text: str, suffix: str) -> float:
    date, _, time = re.sub(r"(?<=\d)[T_](?=\d)", " ", text).rpartition(" ")
    if not (found := re.fullmatch(r"(\d\d?):(\d\d)", time)):
        return np.nan
    hour = int(found[1])
    if suffix.endswith("M"):
        hour = hour % 12 + (12 if suffix == "PM" else 0)
    midnight = 0.0
    for form in _DATES:
        with suppress(ValueError):
            midnight = datetime.strptime(date.strip(), form).replace(tzinfo=UTC).timestamp()
    return midnight + 3600 * hour + 60 * int(found[2])


class Timeline:
    """Turns a log's stamps into seconds since its start, block by block."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._stamp: float | None = None
        self._now = 0.0

    def advance(self, stamps: Column) -> Column:
        steps = np.diff(stamps, prepend=np.nan if self._stamp is None else self._stamp)
        steps[(steps < -DAY_S / 2) & (steps > -DAY_S)] += DAY_S  # a time of day passed midnight
        if (steps > 0).any():
            self._interval_s = float(np.median(steps[steps > 0]))
        steps[~(steps >= 0)] = self._interval_s  # no stamp, or the clock was set back
        if self._stamp is None:
            steps[0] = 0
        seconds = self._now + np.cumsum(steps)
        self._stamp, self._now = stamps[-1], seconds[-1]
        return seconds


def spread(stamps: Column) -> Column:
    """Samples that share a stamp of whole seconds are spaced evenly over that second."""
    if (stamps % 1 > 0).any():
        return stamps
    starts = np.flatnonzero(np.diff(stamps, prepend=np.nan) != 0)
    sizes = np.diff(starts, append=len(stamps))
    place = np.arange(len(stamps)) - np.repeat(starts, sizes)
    return np.asarray(stamps + place / np.repeat(sizes, sizes))
