"""Quantizing a float graph, technique by technique. Each stays only if it lessens the noise."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from camshaft.backends import Backend
from camshaft.flow import plans
from camshaft.flow.effort import Effort
from camshaft.flow.fits import kept_fit
from camshaft.flow.job import Inputs, Job
from camshaft.flow.judge import Judge
from camshaft.flow.ledger import Ledger, Probe
from camshaft.flow.prepare import legal
from camshaft.ir import Array, Graph, Node
from camshaft.quantize import rescales, sensitivity, statistics
from camshaft.quantize.equalise import equalise
from camshaft.quantize.precision import noise_of
from camshaft.quantize.quantizer import FEEDBACK_GAIN, PrecisionPlan, Quantizer
from camshaft.quantize.refit import refit
from camshaft.quantize.weights import largest

SCORED_STEPS_UP_TO = 1000  # validation samples; a larger set is spent on the finalists alone
# Before biases are corrected, much of the noise is an offset that comes and goes by chance.
TOLERATED = 1.5


@dataclass(frozen=True)
class Techniques:
    job: Job
    backend: Backend
    effort: Effort
    judge: Judge
    ledger: Ledger
    steering: Probe  # of held-out calibration samples, so that the validation set steers nothing
    _origins: dict[Quantizer, tuple[Quantizer, Mapping[Node, Array]]] = field(default_factory=dict)
    _leaner: dict[Hashable, tuple[Quantizer, PrecisionPlan]] = field(default_factory=dict)

    def quantize(self, graph: Graph) -> tuple[Quantizer, PrecisionPlan, Graph]:
        """The build at the precision that was asked for, and the quantizer that made it."""
        quantizer, plan = self._equalise(graph)
        converted = quantizer.convert(plan)
        methods = Counter(choice.method for choice in quantizer.tensors.values()).most_common()
        chosen = ", ".join(f"{count} {method}" for method, count in methods)
        best = converted.graph
        samples = self._used(self.effort.calibration_samples)
        self.enter("choose ranges", f"{chosen}; from {samples} samples", best)

        inputs = self.job.fitting(self.effort.bias_samples, "Running the float model")
        track = self.job.progress.track
        corrected = refit(quantizer.graph, converted, inputs, weights=False, track=track)
        best = self._better("correct biases", f"on {len(inputs)} samples", corrected, best)

        detail = f"by the Hessian, on {len(self._rounding_inputs)} samples"
        if self.effort.finalists or plan.weight_bits:
            dense = self.fit(quantizer, replace(plan, sparse=frozenset()))
            best = self._better("round weights", detail, dense, best)
        if plan.sparse:
            best = self.fit(quantizer, plan)
            self.enter("make sparse", f"2:4 in {len(plan.sparse)} layers, {detail}", best)
        return quantizer, plan, best

    def fit(self, quantizer: Quantizer, plan: PrecisionPlan) -> Graph:
        """A plan's graph, with every technique."""
        inputs, converted = self._rounding_inputs, quantizer.convert(plan)
        track = self.job.progress.track
        sparse = [layer in plan.sparse for layer in quantizer.layers]
        fit = partial(
            refit, quantizer.graph, converted, inputs, weights=True, sparse=plan.sparse, track=track
        )
        return kept_fit(converted.graph, quantizer.graph, inputs, sparse, fit)

    def without_idle_rescales(
        self, quantizer: Quantizer, plan: PrecisionPlan
    ) -> tuple[Quantizer, PrecisionPlan]:
        """At 16 bits most rescales can go, or be one product. Carries the plan to such a graph."""
        if quantizer not in self._origins:
            return quantizer, plan
        (plain, rescaled), wide = self._origins[quantizer], set(map(_identity, plan.wide))
        inside = frozenset(x for x in rescaled if _identity(x) in wide)
        measured, noise = (plain.statistics, plain.sensitivity), noise_of(quantizer, plan)
        needed = {x for x in inside if rescales.needed_at_16_bits(x, *measured)}
        products = frozenset(x for x in needed if rescales.can_be_a_product(x, *measured, noise))
        dropped = inside - needed
        if not dropped and not products:
            return quantizer, plan
        if (dropped, products) not in self._leaner:
            kept = {x: groups for x, groups in rescaled.items() if x not in dropped}
            self._leaner.clear()
            self._leaner[dropped, products] = self._equalised(plain, kept, products)
        lean, asked = self._leaner[dropped, products]
        nodes = frozenset(node for node in lean.nodes if _identity(node) in wide)
        carried = replace(asked, wide=nodes, wide_tensors=plan.wide_tensors)
        return lean, plans.accepted(carried, lean, self.backend)

    def enter(self, step: str, detail: str, graph: Graph, kept: bool = True) -> None:
        judge, score = self.judge, None
        if self.effort.finalists and judge.metric and (judge.samples or 0) <= SCORED_STEPS_UP_TO:
            score = judge.points(graph, f"Scoring: {step}")
        measured = self.ledger.measure(step, detail, self.backend.simulated(graph))
        self.ledger.enter(measured, score=score, kept=kept)

    def _equalise(self, graph: Graph) -> tuple[Quantizer, PrecisionPlan]:
        """Enters the plain build, against which every technique is seen, and the equalised one."""
        effort, progress = self.effort, self.job.progress
        plain, plain_plan = self._calibrate(graph, effort.survey_samples)
        baseline = plain.convert(plain_plan, clip=False).graph
        self.enter("quantize", "min-max ranges, rounding to nearest", baseline)

        rescaled = rescales.worth_building(graph, plain.statistics, plain.sensitivity)
        even, even_plan = self._equalised(plain, rescaled)
        with progress.doing("Choosing ranges"):
            noise = self.steering.noise(even.convert(even_plan).graph)
            kept = noise <= TOLERATED * self.steering.noise(plain.convert(plain_plan).graph)
        added = len(even.graph.operations) - len(graph.operations)
        detail = "a factor for each channel" + (f", and {added} more operators" if added else "")
        self.enter("equalise", detail, even.convert(even_plan, clip=False).graph, kept)
        if kept:
            self._origins[even] = plain, rescaled
            return even, even_plan
        if self._used(effort.survey_samples) == self._used(effort.calibration_samples):
            return plain, plain_plan
        return self._calibrate(graph, effort.calibration_samples)

    def _equalised(
        self, plain: Quantizer, rescaled: Mapping[Node, Array], wide: Collection[Node] = ()
    ) -> tuple[Quantizer, PrecisionPlan]:
        with self.job.progress.doing("Equalising channels"):
            step = FEEDBACK_GAIN**0.5 / largest(4 if self.job.recipe.precision == "w4a8" else 8)
            scaled = equalise(
                plain.graph, plain.statistics, plain.sensitivity, step, rescaled, wide
            )
        return self._calibrate(legal(scaled, self.backend), self.effort.calibration_samples)

    def _better(self, step: str, detail: str, new: Graph, old: Graph) -> Graph:
        kept = self.steering.noise(new) <= self.steering.noise(old)
        self.enter(step, detail, new, kept)
        return new if kept else old

    @property
    def _rounding_inputs(self) -> Inputs:
        return self.job.fitting(self.effort.rounding_samples, "Running the float model")

    def _used(self, samples: int) -> int:
        return min(samples, len(self.job.calibration))

    def _calibrate(self, graph: Graph, samples: int) -> tuple[Quantizer, PrecisionPlan]:
        symmetric = self.backend.target.rules.symmetric_8_bit
        found = statistics.calibrate(graph, self.job.inputs(samples, "Calibrating"), symmetric)
        inputs = self.job.inputs(self.effort.gradient_samples, "Measuring sensitivity")
        repeats = self.effort.gradient_samples // len(inputs)
        quantizer = Quantizer(
            graph,
            found,
            sensitivity.measure(graph, found, inputs, repeats, self.steering.parts),
            self.backend.target.rules,
        )
        plan = plans.requested(self.job.recipe, quantizer, self.backend, self.steering.parts)
        return quantizer, plan


def _identity(node: Node) -> Hashable:
    """What equalising leaves of a node."""
    return node.sources, node.shape
