"""An axis: its range, its ticks, and where a value lies on it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """An end that is None follows the data. With `names`, the value i is the row names[i]."""

    label: str = ""
    low: float | None = None
    high: float | None = None
    log: bool = False
    whole: bool = False  # ticks only at whole numbers
    names: Sequence[str] = ()

    def takes(self, value: float) -> bool:
        return math.isfinite(value) and (value > 0 or not self.log)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    log: bool = False

    def share(self, value: float) -> float:
        """From 0 at the low end to 1 at the high one."""
        low, high = self.low, self.high
        if self.log:
            low, high, value = map(math.log10, (low, high, value))
        return (value - low) / (high - low)


def fit(axis: Axis, values: Iterable[float], most_ticks: int) -> Scale:
    if axis.names:  # the first is on top
        return Scale(len(axis.names) - 0.5, -0.5, list(enumerate(axis.names)))
    ends = [end for end in (axis.low, axis.high) if end is not None]
    known = [value for value in (*values, *ends) if axis.takes(value)] or [1.0]
    low = min(known) if axis.low is None else axis.low
    high = max(known) if axis.high is None else axis.high
    return (_decades if axis.log else _even)(axis, low, high, most_ticks)


def _decades(axis: Axis, low: float, high: float, most_ticks: int) -> Scale:
    first = math.floor(math.log10(low))
    last = max(math.ceil(math.log10(high)), first + 1)
    powers = range(first, last + 1, math.ceil((last - first) / most_ticks))
    ticks = [(10.0**n, f"{10**n:,}" if 0 <= n < 7 else f"{10.0**n:g}") for n in powers]
    return Scale(10.0**first, 10.0**last, ticks, log=True)


def _even(axis: Axis, low: float, high: float, most_ticks: int) -> Scale:
    if high - low <= 1e-9 * abs(high):
        margin = abs(low) / 10 or 1.0
        low, high = low - margin if axis.low is None else low, max(low, high) + margin
    rough = max((high - low) / most_ticks, float(axis.whole))
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-9))
    if axis.low is None:
        low = step * math.floor(low / step + 1e-9)
    if axis.high is None:
        high = step * math.ceil(high / step - 1e-9)
    decimals = max(0, -math.floor(math.log10(step) + 1e-9))
    counts = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return Scale(low, high, [(n * step, f"{n * step:,.{decimals}f}") for n in counts])
