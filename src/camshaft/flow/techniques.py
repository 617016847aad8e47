"""Quantizing a float graph, one technique after another. Each stays only if it lessens the noise."""

from collections import Counter
from dataclasses import dataclass

from camshaft.backends import Backend
from camshaft.flow import plans
from camshaft.flow.effort import Effort
from camshaft.flow.job import Job
from camshaft.flow.judge import Judge
from camshaft.flow.ledger import Ledger, Probe, runner
from camshaft.flow.prepare import legal
from camshaft.ir import Graph
from camshaft.quantize import sensitivity, statistics
from camshaft.quantize.equalise import equalise
from camshaft.quantize.quantizer import FEEDBACK_GAIN, Plan, Quantizer
from camshaft.quantize.refit import refit
from camshaft.quantize.weights import largest

SCORED_STEPS_UP_TO = 1000  # validation samples; a larger set is spent on the finalists alone


@dataclass(frozen=True)
class Techniques:
    job: Job
    backend: Backend
    effort: Effort
    judge: Judge
    ledger: Ledger
    steering: Probe  # of calibration samples, so that nothing is fitted to the validation set

    def quantize(self, graph: Graph) -> tuple[Quantizer, Plan, Graph]:
        """The build at the precision that was asked for, and the quantizer that made it."""
        quantizer, plan = self._calibrate(graph, self.effort.survey_samples)
        self.enter(
            "quantize",
            "min-max ranges, rounding to nearest",
            quantizer.convert(plan, clip=False).graph,
        )

        bits = (
            min(plan.weight_bits.values(), default=8) if self.job.recipe.precision == "w4a8" else 8
        )
        step = FEEDBACK_GAIN**0.5 / largest(bits)
        with self.job.progress.doing("Equalising channels"):
            even = (
                graph
                if graph.quantized
                else equalise(graph, quantizer.statistics, quantizer.sensitivity, step)
            )
            even = legal(even, self.backend)
        evened, even_plan = self._calibrate(even, self.effort.calibration_samples)
        with self.job.progress.doing("Choosing ranges"):
            noise, even_noise = (
                self.steering.noise(q.convert(p).graph)
                for q, p in ((quantizer, plan), (evened, even_plan))
            )
        added = len(even.operations) - len(graph.operations)
        detail = "a factor for each channel" + (f", and {added} more operators" if added else "")
        kept = even_noise <= 1.1 * noise  # the first quantizer saw fewer samples
        self.enter("equalise", detail, evened.convert(even_plan, clip=False).graph, kept)
        quantizer, plan = (
            (evened, even_plan) if kept else self._calibrate(graph, self.effort.calibration_samples)
        )

        converted = quantizer.convert(plan)
        methods = Counter(choice.method for choice in quantizer.tensors.values()).most_common()
        chosen = ", ".join(f"{count} {method}" for method, count in methods)
        samples = min(self.effort.calibration_samples, len(self.job.calibration))
        best = converted.graph
        self.enter("choose ranges", f"{chosen}; from {samples} samples", best)

        if not plan.sparse:
            inputs = self.job.inputs(self.effort.bias_samples, "Running the float model")
            corrected = refit(
                quantizer.graph, converted, inputs, weights=False, track=self.job.progress.track
            )
            best = self._better("correct biases", f"on {len(inputs)} samples", corrected, best)
        if self.effort.finalists or plan.weight_bits or plan.sparse:
            samples = min(self.effort.rounding_samples, len(self.job.calibration))
            detail = f"by the Hessian{', 2:4 sparse' if plan.sparse else ''}, on {samples} samples"
            best = self._better(
                "round weights", detail, self.fit(quantizer, plan), None if plan.sparse else best
            )
        return quantizer, plan, best

    def fit(self, quantizer: Quantizer, plan: Plan) -> Graph:
        """A plan's graph, with every technique."""
        inputs = self.job.inputs(self.effort.rounding_samples, "Running the float model")
        converted = quantizer.convert(plan)
        track = self.job.progress.track
        return refit(
            quantizer.graph, converted, inputs, weights=True, sparse=plan.sparse, track=track
        )

    def enter(self, step: str, detail: str, graph: Graph, kept: bool = True) -> None:
        judge, score = self.judge, None
        if self.effort.finalists and judge.labelled and (judge.samples or 0) <= SCORED_STEPS_UP_TO:
            score = judge.verdict(runner(graph)[0], f"Scoring: {step}").score
        self.ledger.enter(self.ledger.measure(step, detail, graph), score=score, kept=kept)

    def _better(self, step: str, detail: str, new: Graph, old: Graph | None) -> Graph:
        kept = old is None or self.steering.noise(new) <= self.steering.noise(old)
        self.enter(step, detail, new, kept)
        return new if kept or old is None else old

    def _calibrate(self, graph: Graph, samples: int) -> tuple[Quantizer, Plan]:
        found = statistics.calibrate(graph, self.job.inputs(samples, "Calibrating"))
        inputs = self.job.inputs(self.effort.gradient_samples, "Measuring sensitivity")
        repeats = self.effort.gradient_samples // len(inputs)
        quantizer = Quantizer(
            graph,
            found,
            sensitivity.measure(graph, found, inputs, repeats),
            self.backend.target.rules,
        )
        return quantizer, plans.requested(self.job.recipe, quantizer, self.backend)
