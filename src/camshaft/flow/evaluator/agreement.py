"""Scoring with no labels, by how near the outputs are to the source model's."""

from functools import cached_property

import numpy as np

from camshaft.data import drop
from camshaft.execute.deviation import deviations, deviations_by_sample
from camshaft.execute.floating import Floating
from camshaft.execute.runner import Run
from camshaft.flow.evaluator.base import Evaluation, Evaluator, Score
from camshaft.flow.job import LEAST_HELD_OUT
from camshaft.ir import Array
from camshaft.passes.unrounded import unrounded
from camshaft.results import Deviation, Estimate

AGREEMENT = (
    "Agreement with the source model is the share of an output's variance that the build keeps "
    "(for indices, the share that is equal), on the worst output or part of one; 1 point is 20 dB."
)


class ByAgreement(Evaluator):
    @property
    def least_samples(self) -> int:
        return LEAST_HELD_OUT

    @property
    def name(self) -> str:
        return "agreement"

    @property
    def rule(self) -> str:
        measured = f"Measured on {self.samples} {self._kind_of_samples} samples."
        return f"There are no labels. {AGREEMENT} {measured}"

    @cached_property
    def reference(self) -> Score:
        samples = self.scored_on.for_source
        for _ in self.job.results(self._witness.run, samples, "Running the source model"):
            pass
        return Score(100.0)

    def score(self, run: Run, label: str) -> Score:
        return Score(self.evaluate(run, label).score)

    def resampled(self, evaluation: Evaluation, counts: Array) -> Array:
        losses = (counts @ np.array(evaluation.records)).max(axis=1)
        return np.asarray(100 - losses * (counts.shape[1] / counts.sum(axis=1)))

    def evaluate(self, run: Run, label: str, *, outputs: bool = False) -> Evaluation:
        pairs = (pair[1:] for pair in self.job.pairs(run, self.scored_on, label))
        found, losses = deviations_by_sample(self.parts, pairs)
        estimates = list(map(self._estimate, found, losses.T))
        score = min(part.agreement for part in found)
        expected = max(estimates, key=lambda x: x.high).model_copy(
            update={"drop": 100 - score, "low": max(x.low for x in estimates)}
        )
        if self.keeps_numbers and expected.high > self.job.recipe.max_drop:
            expected = max(map(_beyond_rounding, estimates, self._own_drops), key=lambda x: x.high)
            score = 100 - expected.drop
        return Evaluation(score, round(100 - score, 9), expected, list(losses), found)

    @cached_property
    def _own_drops(self) -> list[float]:
        """For each part, how far a quantized source's rounding puts it from its float form."""
        in_float = Floating(unrounded(self.job.source.graph))
        pairs = (pair[1:] for pair in self.job.pairs(in_float.run, self.scored_on, "Scoring"))
        return [100 - part.agreement for part in deviations(self.parts, pairs)]

    def _estimate(self, part: Deviation, losses: Array) -> Estimate:
        losses = np.bincount(self.scored_on.blocks, losses)
        estimate, output = drop.from_noise(losses), self.job.source.graph.outputs[part.output]
        if self.smooth or self.keeps_numbers or output.element.dtype.kind == "f":
            return estimate
        counted = drop.from_count(estimate.drop, 100 / (len(losses) * output.size))
        return max(estimate, counted, key=lambda x: x.high)


def _beyond_rounding(gap: Estimate, own: float) -> Estimate:
    """Two roundings of one value are twice as far from each other as from the value."""
    if 2 * own >= 100:  # so much would excuse anything
        return gap
    allowed = min(2 * own + gap.high - gap.low, 3 * own)  # both figures have their chance
    less = {key: max(getattr(gap, key) - allowed, 0.0) for key in ("drop", "low", "high")}
    return gap.model_copy(update=less | {"method": f"{gap.method}, less the model's own rounding"})
