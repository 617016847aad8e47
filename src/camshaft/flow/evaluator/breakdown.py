"""The drop for each class, and for each slice that a recipe names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from camshaft.data import Metric, Samples, drop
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
    cases: Array  # in each of the slice's samples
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
        self._groups = list(self._grouped(self._narrowed(reference))) if self._own else []

    @property
    def names(self) -> list[str]:
        return [group.name for group in self._groups]

    def subscores(
        self, records: Sequence[Any], *, all_or_nothing: bool, kept: bool
    ) -> Iterator[Subscore]:
        """`kept` says that the build has the source model's own numbers, and so loses nothing."""
        all_or_nothing &= not kept
        scores = self._scores(self._narrowed(records)) if self._groups else {}
        for group in self._groups:
            found = np.nan_to_num(scores.get(group.number, np.zeros(len(self._counts))))
            drops = (group.references - found)[self._counts @ group.cases > 0].round(9)
            cases, measured = int(group.cases.sum()), float(drops[0])
            independent = len(np.unique(self._blocks[group.cases > 0]))
            bound = drop.from_resamples if self._metric.labelled else drop.from_losses
            estimates = [bound(measured, drops, independent)]
            # A case may be lost in every frame of its block.
            step = 100 * np.count_nonzero(group.cases) / (independent * cases)
            if all_or_nothing:  # no loss in a few cases does not mean none
                estimates.append(drop.from_count(measured, step))
            low, high = min(x.low for x in estimates), max(x.high for x in estimates)
            yield Subscore(
                name=group.name,
                key=self.part.key or None,
                cases=cases,
                samples=independent,
                ample=kept or independent >= LEAST_SAMPLES,
                reference=float(group.references[0]),
                result=float(found[0]),
                drop=measured,
                interval=(max(low, min(measured, -100)), min(high, max(measured, 100))),
                resolution=drop.from_count(0, step).high if all_or_nothing else 0,
                max_drop=self.part.max_drop,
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
        part, metric = self.part, self._metric
        references, sizes = self._scores(records), list(map(metric.class_sizes, records))
        names = {x: metric.class_name(x) for x in sorted({x for each in sizes for x in each})}
        name = ": ".join(filter(None, (part.key, *part.words)))
        if not part.class_:
            cases = [metric.counted([record]) for record in records]
            cases = [1 if count is None else count for count in cases]
            if any(cases):
                yield _Group(name, None, np.array(cases), references[None])
            return
        for number, word in names.items():
            if part.class_.strip().casefold() in (EACH, word.casefold(), str(number)):
                full = ": ".join(filter(None, (name, word))) if part.class_ == EACH else name
                cases = [each.get(number, 0) for each in sizes]
                yield _Group(full, number, np.array(cases), references[number])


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
