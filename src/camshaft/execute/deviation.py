"""How far one run's outputs are from another's, summed over samples in constant memory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from camshaft.execute.parts import Part, Span
from camshaft.execute.ranking import Ranking
from camshaft.ir import Array
from camshaft.results import Deviation

__all__ = ["NO_ERROR_DB", "Part", "are_indices", "deviations", "deviations_by_sample"]

Parts: TypeAlias = Sequence[Part | tuple[str, Span]]  # a pair is an output and a slice of it
Outputs: TypeAlias = Mapping[str, Array]
NO_ERROR_DB = 200.0
FEW_VALUES = 16  # the variance of fewer is mostly chance, so the part's own stands in for it
CHUNK = 8192  # values; they stay in the cache, and are too few for BLAS to wake its threads


def are_indices(values: Array) -> bool:
    """Whether these are truth values or wide integers, which are equal or not, and never near."""
    return values.dtype.kind == "b" or (values.dtype.kind in "iu" and values.itemsize > 2)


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
        if are_indices(wanted):
            equal = int((wanted == found).sum())
            self.equal = (self.equal or 0) + equal
            self.worst_sample = max(
                self.worst_sample, 1 - equal / wanted.size if wanted.size else 0
            )
        if not (finite := np.isfinite(wanted)).all():
            wanted, found = wanted[finite], found[finite]
        if not wanted.size:
            return
        self.origin = self.origin if self.count else float(wanted.mean(dtype=np.float64))
        self.count += wanted.size
        self.low = min(self.low, float(wanted.min()))
        self.high = max(self.high, float(wanted.max()))
        wanted, found = wanted.ravel(), found.ravel()
        chunks = (slice(start, start + CHUNK) for start in range(0, wanted.size, CHUNK))
        error = sum(self._add_chunk(wanted[chunk], found[chunk]) for chunk in chunks)
        self.error += error
        if self.equal is None:
            self.worst_sample = max(self.worst_sample, error / wanted.size)

    def _add_chunk(self, wanted: Array, found: Array) -> float:
        """Gives the sum of its squared errors."""
        values, errors = wanted.astype(np.float64), found.astype(np.float64)
        np.abs(np.subtract(errors, values, out=errors), out=errors)
        if not (worst := errors.max()) < np.inf:
            worst = np.nan_to_num(errors, copy=False, nan=1e30, posinf=1e30).max()
        self.worst = max(self.worst, worst)
        values -= self.origin
        self.total += values.sum()
        self.squares += float(values @ values)
        return float(errors @ errors)

    def deviation(self, part: Part) -> Deviation:
        count = max(self.count, 1)
        size, spread = abs(self.origin) or 1, self.high - self.low
        if part.constant or (part.bounds and count < FEW_VALUES):
            signal, spread = count * part.variance, max(spread, part.variance**0.5)
        elif spread > 1e-6 * size:
            signal = self.squares - self.total**2 / count
        else:
            signal, spread = count * size**2, size
        # One wrong index is no worse than another, however far off it is.
        noise = self.error / signal if self.equal is None else 1 - self.equal / count
        worst_noise = self.worst_sample * (count / signal if self.equal is None else 1)
        return Deviation(
            output=part.output,
            slice=part.span,
            subset=part.subset,
            snr_db=_snr_db(noise),
            max_error=self.worst / spread,
            agreement=100 * max(1 - noise, 0),
            worst_snr_db=_snr_db(worst_noise),
        )


def _snr_db(noise: float) -> float:
    return float(-10 * np.log10(max(noise, 10 ** (-NO_ERROR_DB / 10))))


def deviations(parts: Parts, pairs: Iterable[tuple[Outputs, Outputs]]) -> tuple[Deviation, ...]:
    """The deviation of each part, from pairs of (wanted, found) outputs."""
    return deviations_by_sample(parts, pairs)[0]


def deviations_by_sample(
    parts: Parts, pairs: Iterable[tuple[Outputs, Outputs]]
) -> tuple[tuple[Deviation, ...], Array]:
    """The deviations, and the points that each sample (a row) costs each part (a column)."""
    sums = {x if isinstance(x, Part) else Part(*x): _Sums() for x in parts}
    rankings = dict.fromkeys(ranking for part in sums for ranking in part.rankings)
    so_far = [[0.0] * len(sums)]
    for wanted, given in pairs:
        found, counted = _aligned(rankings, wanted, given)
        for part, summed in sums.items():
            a, b = (part.of(np.asarray(outputs[part.output])) for outputs in (wanted, found))
            if part.output in counted:
                a, b = (x[part.of(counted[part.output])] for x in (a, b))
            summed.add(a, b)
        so_far.append([x.error if x.equal is None else x.count - x.equal for x in sums.values()])
    result = tuple(summed.deviation(part) for part, summed in sums.items())
    shares = np.diff(so_far, axis=0) / [total or 1 for total in so_far[-1]]
    return result, shares * [100 - part.agreement for part in result]


def _aligned(
    rankings: Iterable[Ranking], wanted: Outputs, found: Outputs
) -> tuple[Outputs, Outputs]:
    """`found` with its ranked rows in the wanted order, and which of their values count."""
    aligned: dict[str, Array] = {}
    counted: dict[str, Array] = {}
    for ranking in rankings:
        partners, tied = ranking.match(wanted, found)
        for name, places in ranking.positions.items():
            moved = np.take_along_axis(places, partners[..., None], axis=1)
            aligned.setdefault(name, np.array(found[name])).flat[places] = np.ravel(found[name])[
                moved
            ]
            counted.setdefault(name, np.ones(np.shape(found[name]), bool)).flat[places[tied]] = (
                False
            )
    return {**found, **aligned}, counted
