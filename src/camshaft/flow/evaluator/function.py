"""Scoring by the user's `evaluate`, which keeps its samples to itself."""

from math import isclose, isfinite

from camshaft import data
from camshaft.errors import InputError
from camshaft.execute.runner import Run
from camshaft.flow.evaluator import doubts
from camshaft.flow.evaluator.base import Evaluation, Evaluator, Score
from camshaft.results import Estimate


class ByFunction(Evaluator):
    @property
    def least_samples(self) -> int:
        return data.Metric.least_samples

    @property
    def name(self) -> str:
        return "evaluate"

    @property
    def rule(self) -> str:
        return "The points that your evaluate function gives."

    @property
    def samples(self) -> None:
        return None

    def score(self, run: Run, label: str) -> Score:
        job = self.job
        assert job.evaluate
        with job.progress.doing(label):
            points = job.evaluate(lambda x: dict(run(data.as_feeds(x, job.calibration.inputs))))
        try:
            if isfinite(score := float(points)):
                return Score(score)
        except (TypeError, ValueError):
            pass
        raise InputError(f"'evaluate' gave {points!r}. It must give one finite number, in points.")

    def evaluate(self, run: Run, label: str, *, outputs: bool = False) -> Evaluation:
        points = self.score(run, label).points
        drop = self._drop(points)
        if step := self._step(points):
            return Evaluation(points, drop, self._counted(run, drop, step, label))
        method = "your evaluate function alone, which gives no spread"
        return Evaluation(points, drop, Estimate(drop=drop, low=drop, high=drop, method=method))

    def _doubt_reference(self) -> doubts.Doubt | None:
        points = self.reference.points
        guessed = self._attempt(self._guesser(), "Scoring guesses") if self._witness.calls else None
        chance, spread = None if guessed is None else guessed.points, 0.0
        if chance is not None and (step := self._step(chance)):
            spread = (step * sum(max(x * (1 - x / 100), 0) for x in (points, chance))) ** 0.5
        return doubts.of_reference(self.job, points, chance, spread)

    def _step(self, points: float) -> float | None:
        """What a sample is worth, if the scores look like a count of right answers."""
        step = 100 / max(self._witness.calls, 1)
        counts = (x / step for x in (points, self.reference.points))
        return step if all(isclose(x, round(x), abs_tol=1e-3) for x in counts) else None
