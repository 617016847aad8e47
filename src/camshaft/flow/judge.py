"""Scoring a build against the source model: by the user's function, a metric, or agreement."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from camshaft import data
from camshaft.backends import Backend
from camshaft.errors import InputError
from camshaft.execute.deviation import Part, deviations_by_sample
from camshaft.flow.job import Job, Run
from camshaft.flow.ledger import runner
from camshaft.ir import Array, Graph

AGREEMENT = (
    "Agreement with the source model is the share of an output's variance that the build keeps "
    "(for indices, the share that is equal), on the worst output or part of one; 1 point is 20 dB."
)


@dataclass(frozen=True)
class Verdict:
    score: float
    drop: float
    records: Sequence[Any] = ()


class Judge:
    def __init__(self, job: Job, parts: Sequence[Part], backend: Backend) -> None:
        self._backend = backend
        self._job, self.parts = job, parts
        self.metric = None if job.evaluate else job.metric
        self.scored_on = job.validation or (job.calibration if job.recipe.state else job.held_out)
        self.samples = None if job.evaluate else len(self.scored_on)
        self._verdicts: WeakKeyDictionary[Graph, Verdict] = WeakKeyDictionary()
        self.labelled = self.metric is not None

    @property
    def name(self) -> str:
        return (
            "evaluate" if self._job.evaluate else self.metric.name if self.metric else "agreement"
        )

    @property
    def rule(self) -> str:
        if self._job.evaluate:
            return "The points that your evaluate function gives."
        if self.metric:
            return f"{self.name} on {self.samples} labelled validation samples."
        kind = "calibration" if self._job.calibrated else "random"
        if self._job.validation:
            kind = "validation"
        elif len(self.scored_on) < len(self._job.calibration):
            kind = "held-out calibration"
        return f"There are no labels. {AGREEMENT} Measured on {self.samples} {kind} samples."

    @cached_property
    def reference(self) -> Verdict:
        if not self._job.evaluate and not self.metric:
            return Verdict(100.0, 0.0)
        score, records = self._score(self._job.source.run, "Scoring the source model")
        return Verdict(score, 0.0, records)

    def verdict(self, run: Run, label: str = "Scoring") -> Verdict:
        score, records = self._score(run, label)
        # Rounded, or 80.4 - 79.4 would miss a budget of 1.
        return Verdict(score, round(self.reference.score - score, 9), records)

    def of(self, graph: Graph, label: str = "Scoring") -> Verdict:
        if graph not in self._verdicts:
            run, _ = runner(self._backend.simulated(graph))
            self._verdicts[graph] = self.verdict(run, label)
        return self._verdicts[graph]

    def interval(self, verdict: Verdict) -> tuple[float, float] | None:
        if not self.metric:
            return None
        return data.drop_interval(self.metric, self.reference.records, verdict.records)

    def resampled(self, verdict: Verdict, counts: Array) -> Array:
        """A score for each row of `counts`, which says how many times each sample is drawn."""
        if self.metric:
            return self.metric.weighted_scores(verdict.records, counts)
        return np.asarray(100 - (counts @ np.array(verdict.records)).max(axis=1))

    def _score(self, run: Run, label: str) -> tuple[float, Sequence[Any]]:
        job = self._job
        if job.evaluate:
            with job.progress.doing(label):
                points = job.evaluate(lambda x: dict(run(data.as_feeds(x, job.calibration.inputs))))
            return _as_points(points), ()
        results = job.results(run, self.scored_on, label)
        if self.metric:
            records = [self.metric.record(sample, outputs) for sample, outputs in results]
            return self.metric.score(records), records
        wanted = job.results(job.source.run, self.scored_on, "Running the source model")
        pairs = ((a, b) for (_, a), (_, b) in zip(wanted, results, strict=True))
        found, losses = deviations_by_sample(self.parts, pairs)
        return min(part.agreement for part in found), list(losses)


def _as_points(points: Any) -> float:
    try:
        if isfinite(score := float(points)):
            return score
    except (TypeError, ValueError):
        pass
    raise InputError(f"'evaluate' gave {points!r}. It must give one finite number, in points.")
