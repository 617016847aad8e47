"""How far one run's outputs are from another's, summed over samples in constant memory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from camshaft.ir import Array
from camshaft.results import Deviation

Span: TypeAlias = tuple[int, int, int] | None  # axis, start, stop
Part: TypeAlias = tuple[str, Span]
Outputs: TypeAlias = Mapping[str, Array]
NO_ERROR_DB = 200.0


@dataclass
class _Sums:
    count: int = 0
    origin: float = 0.0  # sums are taken about this, or a large mean would swamp the variance
    total: float = 0.0
    squares: float = 0.0
    error: float = 0.0
    worst: float = 0.0
    worst_sample: float = 0.0  # its mean squared error; for indices, the share that differs
    low: float = np.inf
    high: float = -np.inf
    equal: int | None = None

    def add(self, wanted: Array, found: Array) -> None:
        if wanted.dtype.kind == "b" or (wanted.dtype.kind in "iu" and wanted.itemsize > 2):
            equal = int((wanted == found).sum())
            self.equal = (self.equal or 0) + equal
            self.worst_sample = max(
                self.worst_sample, 1 - equal / wanted.size if wanted.size else 0
            )
        finite = np.isfinite(wanted)
        wanted, found = (x[finite].astype(np.float64) for x in (wanted, found))
        if not wanted.size:
            return
        self.origin = self.origin if self.count else float(wanted.mean())
        errors = np.nan_to_num(np.abs(found - wanted), nan=1e30, posinf=1e30)
        centred = wanted - self.origin
        self.count += wanted.size
        self.total += centred.sum()
        self.squares += float(centred @ centred)
        self.error += float(errors @ errors)
        self.worst = max(self.worst, errors.max())
        if self.equal is None:
            self.worst_sample = max(self.worst_sample, float(errors @ errors) / wanted.size)
        self.low, self.high = min(self.low, wanted.min()), max(self.high, wanted.max())

    def deviation(self, output: str, span: Span) -> Deviation:
        count = max(self.count, 1)
        size = abs(self.origin) or 1
        varies = self.high - self.low > 1e-6 * size
        signal = self.squares - self.total**2 / count if varies else count * size**2
        # One wrong index is no worse than another, however far off it is.
        noise = self.error / signal if self.equal is None else 1 - self.equal / count
        worst_noise = self.worst_sample * (count / signal if self.equal is None else 1)
        return Deviation(
            output=output,
            slice=span,
            snr_db=_snr_db(noise),
            max_error=self.worst / (self.high - self.low if varies else size),
            agreement=100 * max(1 - noise, 0),
            worst_snr_db=_snr_db(worst_noise),
        )


def _snr_db(noise: float) -> float:
    return float(-10 * np.log10(max(noise, 10 ** (-NO_ERROR_DB / 10))))


def deviations(
    parts: Sequence[Part], pairs: Iterable[tuple[Outputs, Outputs]]
) -> tuple[Deviation, ...]:
    """For each part, from pairs of (wanted, found) outputs."""
    return deviations_by_sample(parts, pairs)[0]


def deviations_by_sample(
    parts: Sequence[Part], pairs: Iterable[tuple[Outputs, Outputs]]
) -> tuple[tuple[Deviation, ...], Array]:
    """Also the points of agreement that each sample (a row) costs each part (a column)."""
    sums = {part: _Sums() for part in parts}
    so_far = [[0.0] * len(sums)]
    for pair in pairs:
        for (name, span), summed in sums.items():
            index = (*[slice(None)] * span[0], slice(*span[1:])) if span else ...
            summed.add(*(np.asarray(outputs[name])[index] for outputs in pair))
        so_far.append([x.error if x.equal is None else x.count - x.equal for x in sums.values()])
    found = tuple(summed.deviation(*part) for part, summed in sums.items())
    shares = np.diff(so_far, axis=0) / [total or 1 for total in so_far[-1]]
    return found, shares * [100 - part.agreement for part in found]
