"""Scoring by a metric, on labelled samples."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from camshaft import data
from camshaft.backends import Tensors
from camshaft.data import Metric, Sample, SelfLabelling, drop
from camshaft.errors import InputError
from camshaft.execute.deviation import deviations
from camshaft.execute.runner import Run
from camshaft.flow.evaluator.base import KEPT, Evaluation, Evaluator, Score, amplified
from camshaft.flow.evaluator.breakdown import Breakdown, breakdowns, require_cases
from camshaft.flow.evaluator.doubts import Doubt, of_reference
from camshaft.flow.job import fingerprint
from camshaft.ir import Array
from camshaft.results import Estimate

RESAMPLES = 400
KINDS_OF_ANSWER = 4  # right or wrong, of either class

Both: TypeAlias = tuple[Any, Any]  # a record by the labels, and one by the source's predictions


class ByLabels(Evaluator):
    @property
    def metric(self) -> Metric:
        assert self.job.metric
        return self.job.metric

    @property
    def name(self) -> str:
        return self.metric.name

    @property
    def least_samples(self) -> int:
        return self.metric.least_samples

    @cached_property
    def doubts(self) -> tuple[Doubt, ...]:
        found = super().doubts
        if not any(doubt.blind for doubt in found):  # which is the likelier cause of an empty slice
            require_cases(self._breakdowns, self.metric)
        return found

    @property
    def rule(self) -> str:
        return f"{self.name} on {self.samples} labelled validation samples."

    def score(self, run: Run, label: str) -> Score:
        results = self.job.results(run, self.scored_on, label)
        records = [self.metric.record(sample, outputs) for sample, outputs in results]
        return Score(self.metric.score(records), records)

    def evaluate(self, run: Run, label: str, *, outputs: bool = False) -> Evaluation:
        records: list[Any] = []
        louder: defaultdict[int, list[Both]] = defaultdict(list)
        gains, equal, seen = self._gains, list[bool](), hashlib.sha256()

        def recorded() -> Iterator[tuple[Tensors, Tensors]]:
            for sample, wanted, found in self.job.pairs(run, self.scored_on, label):
                seen.update(fingerprint(found))
                with suppress(InputError):  # a hook may refuse outputs that no model gives
                    versions = (amplified(wanted, found, gain) for gain in gains)
                    for gain, both in zip(
                        gains, self._both(sample, wanted, versions), strict=False
                    ):
                        louder[gain].append(both)
                scored = len(louder[1]) > len(records)
                records.append(louder[1][-1][0] if scored else self._record(sample, wanted, found))
                equal.append(all(np.array_equal(x, found[name]) for name, x in wanted.items()))
                yield wanted, found

        if gains or outputs or self.keeps_numbers:
            found = deviations(self.parts if outputs else (), recorded())
        else:
            found, records = (), list(self.score(run, label).records)
        points = self.metric.score(records)
        if self.keeps_numbers and equal and all(equal):
            expected = KEPT
        elif gains and all(len(louder[gain]) == len(records) for gain in gains):
            losses = {gain: self._loss(louder[gain]) for gain in gains}
            step = self._step(records) or 0
            expected = drop.from_gains(losses, self._chance_loss, self.scored_on.independent, step)
        else:
            expected = self._unamplified(run, records, self._drop(points), label)
        counts = self.metric.counted(records) is not None or bool(self._step(records))
        classes, *slices = (
            tuple(x.subscores(records, all_or_nothing=counts, kept=expected is KEPT))
            for x in self._breakdowns
        )
        return Evaluation(
            *(points, self._drop(points), expected, records, found, seen.digest()),
            classes=classes,
            slices=sum(slices, ()),
            max_drop=self.job.recipe.max_drop,
        )

    def confirm(self, run: Run, label: str, earlier: Evaluation | None) -> Evaluation:
        if earlier and self._gains:
            seen = hashlib.sha256()

            def hashed() -> Iterator[tuple[Tensors, Tensors]]:
                for _, wanted, found in self.job.pairs(run, self.scored_on, label):
                    seen.update(fingerprint(found))
                    yield wanted, found

            outputs = deviations(self.parts, hashed())
            if seen.digest() == earlier.digest:
                return replace(earlier, outputs=outputs)
        return super().confirm(run, label, earlier)

    def resampled(self, evaluation: Evaluation, counts: Array) -> Array:
        return self.metric.weighted_scores(evaluation.records, counts)

    def interval(self, evaluation: Evaluation) -> tuple[float, float]:
        return data.drop_interval(
            self.metric, self.reference.records, evaluation.records, self.scored_on.blocks
        )

    def _record(self, sample: Sample, wanted: Tensors, found: Tensors) -> Any:
        return self.metric.record(sample, found)

    def _doubt_reference(self) -> Doubt | None:
        chance, spread = None, 0.0
        if guessed := self._guessed:
            chance, spread = guessed.points, float(self._drops(guessed.records).std())
        # Wrong preprocessing can leave a model's own guesses far under those of the labels.
        if (prior := self.metric.prior_score()) is not None and prior > self.reference.points:
            chance = prior
        return of_reference(self.job, self.reference.points, chance, spread)

    def _unamplified(
        self, run: Run, records: Sequence[Any], measured: float, label: str
    ) -> Estimate:
        resampled = drop.from_resamples(
            measured, self._drops(records)[1:], self.scored_on.independent
        )
        if not (step := self._step(records)):
            return resampled
        counted = self._counted(run, measured, step, label)
        # Where as many samples gain as lose, a count of the net change says too little.
        return counted if counted.high > resampled.high or counted.drop != measured else resampled

    def _step(self, records: Sequence[Any]) -> float | None:
        """What a block of samples is worth, if each is all or nothing."""
        if isinstance(self.metric, SelfLabelling):
            return 100 / self.scored_on.independent if self.name == "top1" else None
        seen = (*records, *self.reference.records, *(self._guessed or self.reference).records)
        kinds: set[str] = set()
        for record in seen:
            kinds.add(repr(record))
            if len(kinds) > KINDS_OF_ANSWER:
                return None
        return 100 / self.scored_on.independent

    @property
    def _gains(self) -> tuple[int, ...]:
        if not (isinstance(self.metric, SelfLabelling) and self.smooth and self._guessed):
            return ()
        return tuple(sign * gain for gain in self.metric.gains for sign in (1, -1))

    def _both(self, sample: Sample, wanted: Tensors, versions: Iterable[Tensors]) -> Iterator[Both]:
        metric = self.metric
        if isinstance(metric, SelfLabelling):
            labels = metric.label(sample), metric.as_label(metric.predict(sample, wanted))
            for outputs in versions:
                predicted = metric.predict(sample, outputs)
                yield (
                    metric.match(sample, predicted, labels[0]),
                    metric.match(sample, predicted, labels[1]),
                )

    def _loss(self, records: Sequence[Both]) -> drop.Loss:
        labelled, own = zip(*records, strict=True)
        return drop.Loss(
            self._drops(labelled), 100 - self.metric.weighted_scores(own, self._counts)
        )

    def _drops(self, records: Sequence[Any]) -> Array:
        return np.asarray(self._references - self.metric.weighted_scores(records, self._counts))

    @cached_property
    def _counts(self) -> Array:
        """The samples as they are, and then resampled."""
        draws = data.draws(self.scored_on.blocks)[:RESAMPLES]
        return np.vstack([np.ones_like(draws[0]), draws])

    @cached_property
    def _breakdowns(self) -> list[Breakdown]:
        reference = self.reference.records
        return breakdowns(self.job.slices, self.metric, self.scored_on, reference, self._counts)

    @cached_property
    def _references(self) -> Array:
        return self.metric.weighted_scores(self.reference.records, self._counts)

    @cached_property
    def _guessed(self) -> Score | None:
        return self._attempt(self._guesser(), "Scoring guesses")

    @cached_property
    def _chance_loss(self) -> drop.Loss:
        pairs = self.job.pairs(self._guesser(), self.scored_on, "Scoring guesses")
        return self._loss([next(self._both(x, wanted, [guess])) for x, wanted, guess in pairs])
