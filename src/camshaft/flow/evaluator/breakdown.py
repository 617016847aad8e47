"""The drop for each class, and for each slice that a recipe names."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from camshaft.data import Metric, Samples, drop
from camshaft.data.labels import plain_name
from camshaft.data.precision import AveragePrecision
from camshaft.data.slices import EACH, Slice
from camshaft.errors import InputError, suggest
from camshaft.ir import Array
from camshaft.results.subscore import Subscore

LEAST_SAMPLES = 10  # fewer prove nothing


@dataclass(frozen=True)
class _Group:
    """One score of a slice: of all its classes, or of one."""

    name: str
    number: int | None
    cases: int
    samples: int  # that hold a case, and are independent
    step: float  # what a case is worth, which may be lost in every frame of its block
    drawn: Array  # which resamples hold a case
    references: Array  # the source model's score on each resample


class Breakdown:
    """Scores one slice. `counts` has the samples as they are, and then resampled."""

    def __init__(
        self, part: Slice, metric: Metric, samples: Samples, reference: Sequence[Any], counts: Array
    ) -> None:
        self.part, self._metric = part, metric
        self._own = [i for i, entry in enumerate(samples.entries) if entry.index in part.chosen]
        self._blocks, counts = samples.blocks[self._own], counts[:, self._own]
        self._counts = counts[counts.any(axis=1)]
        self._reference = self._narrowed(reference)
        self._groups = list(self._grouped(self._reference)) if self._own else []

    @property
    def names(self) -> list[str]:
        return [group.name for group in self._groups]

    def subscores(
        self, records: Sequence[Any], *, all_or_nothing: bool, kept: bool
    ) -> Iterator[Subscore]:
        """`kept` says that the build has the source model's own numbers, and so loses nothing."""
        all_or_nothing &= not kept
        metric, records = self._metric, self._narrowed(records)
        scores = self._scores(records) if self._groups else {}
        if self.part.key and not self._groups:  # or the others of a "*" would meet its budget
            yield self._unscored(kept)
        for group in self._groups:
            found = np.nan_to_num(scores.get(group.number, np.zeros(len(self._counts))))
            drops = (group.references - found)[group.drawn].round(9)
            measured = float(drops[0])
            bound = drop.from_resamples if metric.labelled else drop.from_losses
            estimates = [bound(measured, drops, group.samples)]
            if all_or_nothing:  # no loss in a few cases does not mean none
                estimates.append(drop.from_count(measured, group.step))
            low, high = min(x.low for x in estimates), max(x.high for x in estimates)
            if isinstance(metric, AveragePrecision) and not (metric.labelled or self.part.class_):
                counts = self._counts[group.drawn]
                high = max(
                    high, pooled_high(metric, self._reference, records, counts, group.samples)
                )
            yield Subscore(
                name=group.name,
                key=self.part.key or None,
                cases=group.cases,
                samples=group.samples,
                ample=kept or group.samples >= LEAST_SAMPLES,
                reference=float(group.references[0]),
                result=float(found[0]),
                drop=measured,
                interval=(max(low, min(measured, -100)), min(high, max(measured, 100))),
                resolution=drop.from_count(0, group.step).high if all_or_nothing else 0,
                max_drop=self.part.max_drop,
            )

    def _unscored(self, kept: bool) -> Subscore:
        part = self.part
        return Subscore(
            name=": ".join((part.key, *part.words)),
            key=part.key,
            cases=0,
            samples=0,
            ample=kept,
            reference=0,
            result=0,
            drop=0,
            interval=(0, 0 if kept else 100),
            resolution=0 if kept else 100,
            max_drop=part.max_drop,
        )

    def _narrowed(self, records: Sequence[Any]) -> list[Any]:
        own, metric, extent = [records[i] for i in self._own], self._metric, self.part.extent
        if extent and isinstance(metric, AveragePrecision):
            return [metric.within(record, *extent) for record in own]
        return own

    def _scores(self, records: Sequence[Any]) -> dict[int | None, Array]:
        if self.part.class_:
            return dict(self._metric.class_scores(records, self._counts).items())
        return {None: self._metric.weighted_scores(records, self._counts)}

    def _grouped(self, records: Sequence[Any]) -> Iterator[_Group]:
        part, metric, references = self.part, self._metric, self._scores(records)
        cases: defaultdict[int | None, dict[int, int]] = defaultdict(dict)  # by class and sample
        for position, record in enumerate(records):
            if part.class_:
                for each, count in metric.class_sizes(record).items():
                    cases[each][position] = count
            elif (whole := metric.counted([record])) != 0:
                cases[None][position] = whole or 1
        for number in sorted(cases, key=lambda x: x or 0):
            word = "" if number is None else metric.class_name(number)
            if part.class_ and plain_name(part.class_) not in (EACH, plain_name(word), str(number)):
                continue
            words = part.key, *part.words, word if part.class_ == EACH else ""
            holders, total = list(cases[number]), sum(cases[number].values())
            samples = len(np.unique(self._blocks[holders]))
            step, drawn = (
                100 * len(holders) / (samples * total),
                self._counts[:, holders].any(axis=1),
            )
            name = ": ".join(filter(None, words))
            yield _Group(name, number, total, samples, step, np.asarray(drawn), references[number])


def pooled_high(
    metric: AveragePrecision,
    reference: Sequence[Any],
    records: Sequence[Any],
    counts: Array,
    samples: int,
) -> float:
    """The bound on a drop without labels, with all classes in one ranking.

    A class with few objects has few boxes to be ranked wrongly among, so on a small set the mean
    over classes loses less than it will on a large one.
    """
    before, after = (
        metric.weighted_scores([*map(metric.pooled, each)], counts) for each in (reference, records)
    )
    drops = before - after
    return drop.from_losses(float(drops[0]), drops[1:], samples).high


def breakdowns(
    slices: Sequence[Slice],
    metric: Metric,
    samples: Samples,
    reference: Sequence[Any],
    counts: Array,
) -> list[Breakdown]:
    """One for the classes, and then one for each slice."""
    everything = frozenset(entry.index for entry in samples.entries)
    parts = [Slice("", (), everything, None, EACH, None), *slices]
    return [Breakdown(part, metric, samples, reference, counts) for part in parts]


def require_cases(found: Sequence[Breakdown], metric: Metric) -> None:
    classes, scored = found[0].names, {each.part.key for each in found if each.names}
    for part in (each.part for each in found[1:] if each.part.key not in scored):
        hint = "Check its conditions."
        if part.class_ and not classes:
            hint = f"{metric.name} has no classes."
        elif part.class_ not in (None, EACH, *classes):
            hint = suggest(str(part.class_), classes)[:200]
        raise InputError(f"[slices]: '{part.key}' has no case among the scored samples. {hint}")


def worsened(subscore: Subscore, ratio: float) -> Subscore:
    """As the build's errors would leave it, if they were `ratio` times as powerful."""
    low, lost, high = (
        x + min(max(x, 0) * (ratio - 1), abs(subscore.result))
        for x in (subscore.interval[0], subscore.drop, subscore.interval[1])
    )
    update = {"drop": lost, "result": subscore.reference - lost, "interval": (low, high)}
    return subscore.model_copy(update=update)
