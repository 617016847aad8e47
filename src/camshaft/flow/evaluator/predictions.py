"""Scoring by a metric with no labels: the source model's own predictions stand for them."""

from collections.abc import Sequence
from typing import Any

from camshaft.backends import Tensors
from camshaft.data import Sample, drop
from camshaft.data.precision import AveragePrecision
from camshaft.execute.runner import Run
from camshaft.flow.evaluator import doubts
from camshaft.flow.evaluator.base import Score
from camshaft.flow.evaluator.breakdown import pooled_high
from camshaft.flow.evaluator.labels import ByLabels
from camshaft.results import Estimate


class ByPredictions(ByLabels):
    @property
    def rule(self) -> str:
        return (
            f"There are no labels, so {self.name} takes the source model's own predictions for "
            f"them, on {self.samples} {self._kind_of_samples} samples."
        )

    def score(self, run: Run, label: str) -> Score:
        records = [self._record(*pair) for pair in self.job.pairs(run, self.scored_on, label)]
        return Score(self.metric.score(records), records)

    def _record(self, sample: Sample, wanted: Tensors, found: Tensors) -> Any:
        return self.metric.record_against(sample, wanted, found)

    @property
    def _gains(self) -> tuple[int, ...]:
        return ()

    def _doubt_reference(self) -> doubts.Doubt | None:
        guessed = self._guessed
        chance = guessed.points if guessed else None
        return doubts.of_predictions(self.job, self.reference.points, chance)

    def _unamplified(
        self, run: Run, records: Sequence[Any], measured: float, label: str
    ) -> Estimate:
        count, blocks = self.metric.counted(records), self.scored_on.independent
        repeats = len(records) / blocks  # a thing may be lost in every frame of its block
        counted = self._counted(run, measured, 100 * repeats / count, label) if count else None
        if counted and self.name == "top1":
            return counted
        resampled = drop.from_losses(measured, self._drops(records)[1:], blocks)
        if not (counted and isinstance(self.metric, AveragePrecision)):
            return resampled
        pooled = pooled_high(self.metric, self.reference.records, records, self._counts, blocks)
        high = max(resampled.high, counted.high, pooled)
        method = f"{resampled.method}, by class and pooled, and the count of objects"
        return resampled.model_copy(update={"high": high, "method": method})
