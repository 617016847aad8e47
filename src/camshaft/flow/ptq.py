"""Post-training quantization, technique by technique. Each stays only if it lessens the noise."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from camshaft.backends.legal import legal
from camshaft.flow import plans
from camshaft.flow.calibrate import Calibration, calibrate, equalised
from camshaft.flow.context import Context
from camshaft.flow.fits import fit
from camshaft.flow.ledger import Checked
from camshaft.ir import Array, Graph, Node
from camshaft.quantize import rescales
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.refit import refit
from camshaft.results import Step

# Before biases are corrected, much of the noise is an offset that comes and goes by chance.
TOLERATED = 1.5


@dataclass(frozen=True)
class Planned:
    """A calibrated float graph, and the precision that each of its nodes is to have."""

    quantizer: Quantizer
    plan: PrecisionPlan
    plain: Calibration | None = None  # before equalisation, if that was kept
    rescaled: Mapping[Node, Array] | None = None  # its activations that got operators for that

    def rounded(self, *, clip: bool = True) -> Graph:
        """Quantizes it, with each weight rounded to nearest."""
        return self.quantizer.convert(self.plan, clip=clip).graph


def post_training(context: Context, source: Checked) -> tuple[Planned, Checked]:
    """Quantizes a float graph at the precision that the recipe asks for."""
    job, effort = context.job, context.model.effort
    planned, steps = _equalise(context, source.graph)
    quantizer, plan = planned.quantizer, planned.plan

    methods = Counter(choice.method for choice in quantizer.tensors.values()).most_common()
    detail = ", ".join(f"{count} {method}" for method, count in methods)
    detail += f"; from {min(effort.calibration_samples, len(job.calibration))} samples"
    graph = planned.rounded()
    best = Checked(graph, (*source.steps, *steps, context.step("choose ranges", detail, graph)))

    dense = None
    if effort.precisions or plan.weight_bits:
        dense = fit(context, quantizer, replace(plan, sparse=frozenset()))
    # Fitting the weights fits the biases too.
    if (
        not dense
        or effort.itemised_samples >= len(context.evaluator.scored_on)
        or (not _is_better(context, dense, best.graph))
    ):
        inputs = job.fitting(effort.bias_samples, "Running the float model")
        converted, track = quantizer.convert(plan), job.progress.track
        corrected = refit(quantizer.graph, converted, inputs, weights=False, track=track)
        best = _if_better(context, best, "correct biases", f"on {len(inputs)} samples", corrected)
    detail = f"by the Hessian, on {len(job.fitting(effort.rounding_samples, ''))} samples"
    if dense:
        best = _if_better(context, best, "round weights", detail, dense)
    if plan.sparse:
        sparse, detail = (
            fit(context, quantizer, plan),
            f"2:4 in {len(plan.sparse)} layers, {detail}",
        )
        best = best.then(context.step("make sparse", detail, sparse), sparse)
    return planned, best


def plan_equalised(
    context: Context,
    plain: Calibration,
    rescaled: Mapping[Node, Array],
    wide: Collection[Node] = (),
) -> Planned:
    graph = legal(equalised(context.model, plain, rescaled, wide), context.backend)
    calibration = _calibrate(context, graph, context.model.effort.calibration_samples)
    return replace(_plan(context, calibration), plain=plain, rescaled=rescaled)


def _equalise(context: Context, graph: Graph) -> tuple[Planned, tuple[Step, Step]]:
    """Gives the steps for the plain build, against which each technique is seen, and for this."""
    effort, steering = context.model.effort, context.model.steering
    survey = _calibrate(context, graph, effort.survey_samples)
    plain = _plan(context, survey)
    detail = "min-max ranges, rounding to nearest"
    baseline = context.step("quantize", detail, plain.rounded(clip=False))

    rescaled = rescales.worth_building(survey.graph, survey.statistics, survey.sensitivity)
    even = plan_equalised(context, survey, rescaled)
    with context.job.progress.doing("Choosing ranges"):
        kept = steering.noise(even.rounded()) <= TOLERATED * steering.noise(plain.rounded())
    added = len(even.quantizer.graph.operations) - len(graph.operations)
    detail = "a factor for each channel" + (f", and {added} more operators" if added else "")
    steps = baseline, context.step("equalise", detail, even.rounded(clip=False), kept=kept)
    if kept:
        return even, steps
    return _plan(context, _calibrate(context, graph, effort.calibration_samples)), steps


def _calibrate(context: Context, graph: Graph, samples: int) -> Calibration:
    samples, rules = min(samples, len(context.job.calibration)), context.backend.target.rules
    return calibrate(context.model, graph, samples, rules.symmetric_8_bit)


def _plan(context: Context, found: Calibration) -> Planned:
    backend = context.backend
    quantizer = Quantizer(found.graph, found.statistics, found.sensitivity, backend.target.rules)
    plan = plans.requested(context.job.recipe, quantizer, backend, context.model.parts)
    return Planned(quantizer, plan)


def _is_better(context: Context, new: Graph, old: Graph) -> bool:
    return context.model.steering.noise(new) <= context.model.steering.noise(old)


def _if_better(context: Context, best: Checked, name: str, detail: str, new: Graph) -> Checked:
    kept = _is_better(context, new, best.graph)
    return best.then(context.step(name, detail, new, kept=kept), new)
