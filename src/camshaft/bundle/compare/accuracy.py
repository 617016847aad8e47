"""Whether a loss of accuracy counts: it is more than the samples' luck, or too large to risk."""

import numpy as np

from camshaft.bundle.compare.rules import Limits, Side, outcome, unlike
from camshaft.bundle.store import read_scored
from camshaft.results.comparison import Check

TESTED_DROP, UNTESTED_DROP = 0.1, 1.0  # points; a small set's score moves up to 1 by chance
LARGE_DROP = 2.0  # fails even where the samples are too few to rule chance out


def accuracy(old: Side, new: Side, limits: Limits) -> Check:
    before, after = old.manifest.accuracy, new.manifest.accuracy
    change = round(after.result - before.result, 9)
    interval, basis = _interval(old, new, change)
    limit = (TESTED_DROP if interval else UNTESTED_DROP) if limits.drop is None else limits.drop
    check = Check(
        name="accuracy",
        unit="points",
        old=before.result,
        new=after.result,
        change=change,
        interval=interval,
        limit=limit,
        outcome=outcome(
            -change, limit, sure=not interval or interval[1] < 0 or -change > LARGE_DROP
        ),
        basis=f"{after.metric}, {basis}.",
    )
    if before.metric != after.metric:
        return unlike(check, f"the old score is {before.metric}, the new {after.metric}", limits)
    if before.labelled != after.labelled:
        return unlike(check, "only one of the two is scored on labels", limits)
    return check


def _interval(old: Side, new: Side, change: float) -> tuple[tuple[float, float] | None, str]:
    first, second = (read_scored(side.folder, side.manifest) for side in (old, new))
    if not (first and second and first.resampled and second.resampled):
        return None, "with no test of chance, as there are no results by sample"
    before, after = np.array(first.resampled), np.array(second.resampled)
    if first.pairing == second.pairing:
        basis = f"by a paired bootstrap on the same {new.manifest.accuracy.samples} samples"
    else:
        count = min(len(before), len(after))
        before, after = before[:count], np.roll(after[:count], 1)  # so that no draw meets itself
        basis = "on DIFFERENT samples, so by an unpaired bootstrap"
    low, high = np.percentile(change + after - before, [2.5, 97.5]).round(6).tolist()
    return (low, high), basis
