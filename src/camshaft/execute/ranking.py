"""Comparing the rows after a TopK as a set, as the least noise swaps rows of near-equal score."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from camshaft.ir import Array

# The distance of two rows is their mean squared difference, as a share of the variance.
SAME_ROW, OTHER_ROW = 0.003, 0.05
TIE = 4.0  # standard deviations of the build's own noise in the scores, or in the ranks
TIED_WITH_SCORES, TIED_WITHOUT = 0.9, 0.25  # the most of the rows that can count as near the end


@dataclass(frozen=True, eq=False)
class Ranking:
    """The values that one TopK puts in order, in all the outputs."""

    positions: Mapping[str, Array]  # in each flattened output: [list, row, column]
    spreads: Array  # of each column; 0 for indices, which are equal or not
    score: int | None  # the column by which the rows are ordered, if it is an output

    def match(self, wanted: Mapping[str, Array], found: Mapping[str, Array]) -> tuple[Array, Array]:
        """For each wanted [list, row]: the found row, and whether a tie at the cut-off lost it."""
        pairs = zip(rows_of(self.positions, wanted), rows_of(self.positions, found), strict=True)
        partners, tied = zip(*(self._match(a, b) for a, b in pairs), strict=True)
        return np.array(partners), np.array(tied)

    def _match(self, wanted: Array, found: Array) -> tuple[Array, Array]:
        from scipy.optimize import linear_sum_assignment

        distances, count = self._distances(wanted, found), len(wanted)
        ranks = np.arange(count)
        # Concave, or one lost row would push a chain of others off their true partners.
        costs = np.log1p(distances / SAME_ROW) + 1e-6 * ((ranks - ranks[:, None]) / count) ** 2
        partners = linear_sum_assignment(costs)[1]
        paired = distances[ranks, partners] < OTHER_ROW
        if self.score is None:
            ours, theirs, share = partners, ranks, TIED_WITHOUT
        else:
            ours, theirs, share = (
                found[partners, self.score],
                wanted[:, self.score],
                TIED_WITH_SCORES,
            )
        errors = (ours - theirs)[paired]
        errors = errors[len(errors) // 2 :]  # the noise is that of the rows near the end
        noise = np.sqrt(np.mean(errors**2)) if len(errors) else 0
        margin = TIE * (max(noise, 0.5) if self.score is None else noise)
        near = np.maximum(np.abs(theirs - theirs[-1]), np.abs(ours - theirs[-1])) <= margin
        return partners, ~paired & near & (ranks >= count - int(share * count))

    def _distances(self, wanted: Array, found: Array) -> Array:
        from scipy.spatial.distance import cdist

        real = self.spreads > 0
        total = cdist(*(x[:, real] / self.spreads[real] for x in (wanted, found)), "sqeuclidean")
        differ = cdist(wanted[:, ~real], found[:, ~real], "hamming") if not real.all() else 0
        return np.asarray(total / max(real.sum(), 1) + differ)


def rows_of(positions: Mapping[str, Array], outputs: Mapping[str, Array]) -> Array:
    """[list, row, column], with the columns of all the outputs side by side."""
    columns = [np.ravel(outputs[name])[own].astype(np.float64) for name, own in positions.items()]
    return np.nan_to_num(np.concatenate(columns, axis=2), nan=1e30, posinf=1e30, neginf=-1e30)


def score_column(rows: Array, spreads: Array) -> int | None:
    """The first column of real values that only falls, or only rises, in each of these lists."""
    steps = np.diff(rows, axis=1)
    falls, rises = (steps < 0).any(axis=(0, 1)), (steps > 0).any(axis=(0, 1))
    return next(iter(np.flatnonzero((falls != rises) & (spreads > 0)).tolist()), None)
