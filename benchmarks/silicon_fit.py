"""Fitting a few constants to published latencies, and scoring them on what was left out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from camshaft.cost import fit

PULL = 0.1


@dataclass(frozen=True)
class Row:
    model: str
    family: str
    precision: str
    ms: float


@dataclass(frozen=True)
class Study:
    """`predict` gives every row's milliseconds from constants, by their keys in `[engine]`.

    Each stage is some precisions, and the constants that their rows fix, with first guesses.
    """

    label: str
    rows: list[Row]
    predict: Callable[[Mapping[str, float]], np.ndarray]
    stages: dict[tuple[str, ...], dict[str, float]] = field(default_factory=dict)
    tails: float | None = 0.05  # the share of the rows that the band leaves out at each end

    def column(self, name):
        return np.array([getattr(row, name) for row in self.rows])

    def fit(self, seen=True):
        constants = {key: x for guesses in self.stages.values() for key, x in guesses.items()}
        for precisions, guesses in self.stages.items():
            used = seen & np.isin(self.column("precision"), precisions)
            constants |= self._fit_stage(used, constants, guesses)
        return fit.rounded(constants)

    def _fit_stage(self, used, constants, guesses):
        times_ms = self.column("ms")
        return fit.fit(
            lambda x: np.log(self.predict(constants | x) / times_ms)[used], guesses, PULL
        )

    def left_out(self):
        """Each row's estimate over its time, by a fit that saw no row of its family."""
        families, estimates_ms = self.column("family"), np.zeros(len(self.rows))
        for family in set(families):
            seen = families != family
            estimates_ms[~seen] = self.predict(self.fit(seen))[~seen]
        return estimates_ms / self.column("ms")

    def band(self, ratios):
        """Silicon's time over the estimate."""
        ends = np.quantile(1 / ratios, (self.tails, 1 - self.tails))
        return tuple(round(float(end), 2) for end in ends)

    def inside(self, ratios):
        """Whether each row is inside the band of the other families' rows."""
        families = self.column("family")
        low, high = np.transpose([self.band(ratios[families != x]) for x in families])
        return (low <= 1 / ratios) & (1 / ratios <= high)
