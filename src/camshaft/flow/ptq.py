"""Post-training quantization, technique by technique. Each stays only if it lessens the noise."""

from collections import Counter
from dataclasses import dataclass, replace

from camshaft.backends import Backend
from camshaft.backends.legal import legal
from camshaft.flow import plans
from camshaft.flow.calibrate import Calibration, calibrate, equalised, inherit, with_sensitivity
from camshaft.flow.context import Context
from camshaft.flow.fits import fit, fits_weights, fitter_for, with_biases_corrected
from camshaft.flow.ledger import Checked
from camshaft.flow.model import Model, stage
from camshaft.ir import Graph, Node
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.refit import Fitter
from camshaft.results import Step

# Before biases are corrected, much of the noise is an offset that comes and goes by chance.
TOLERATED = 1.5


@dataclass(frozen=True)
class Planned:
    """A calibrated float graph, and the precision that each of its nodes is to have."""

    quantizer: Quantizer
    plan: PrecisionPlan
    plain: Calibration | None = None  # before equalisation, if that was kept
    fitter: Fitter | None = None  # that of its first build, once there is one
    fit_harmed: bool = False  # so that the first build went without it

    def rounded(self, *, clip: bool = True) -> Graph:
        """Quantizes it, with each weight rounded to nearest."""
        return self.quantizer.convert(self.plan, clip=clip).graph


def post_training(context: Context, source: Checked) -> tuple[Planned, Checked]:
    """Quantizes a float graph at the precision that the recipe asks for."""
    job, effort = context.job, context.model.effort
    planned, steps = _equalise(context, source.graph)
    quantizer, plan = planned.quantizer, planned.plan

    with job.progress.doing("Choosing ranges"):
        methods = Counter(choice.method for choice in quantizer.tensors.values()).most_common()
    detail = ", ".join(f"{count} {method}" for method, count in methods)
    detail += f"; from {min(effort.calibration_samples, len(job.calibration))} samples"
    graph = planned.rounded()
    best = Checked(graph, (*source.steps, *steps, context.step("choose ranges", detail, graph)))

    dense, dense_plan = None, replace(plan, sparse=frozenset())
    fitter = fitter_for(context, quantizer, dense_plan)
    if fits_weights(context, dense_plan):
        dense = fit(context, fitter, quantizer, dense_plan)
    # Fitting the weights fits the biases too, so correcting them alone is only for the ledger.
    itemised = len(context.evaluator.scored_on) <= effort.itemised_samples
    if itemised or not dense or not _is_better(context, dense, best.graph):
        corrected = with_biases_corrected(context, quantizer, fitter.first)
        detail = f"on {len(job.fitting(effort.bias_samples, ''))} samples"
        best = _if_better(context, best, "correct biases", detail, corrected)
    detail = f"by the Hessian, on {len(job.fitting(effort.rounding_samples, ''))} samples"
    if dense:
        best = _if_better(context, best, "round weights", detail, dense)
    fit_harmed = bool(dense) and not best.steps[-1].kept
    if plan.sparse:
        sparse, detail = (
            fit(context, fitter, quantizer, plan),
            f"2:4 in {len(plan.sparse)} layers, {detail}",
        )
        best = best.then(context.step("make sparse", detail, sparse), sparse)
    return replace(planned, fitter=fitter, fit_harmed=fit_harmed), best


def plan_equalised(
    context: Context,
    plain: Calibration,
    dropped: frozenset[Node] = frozenset(),
    products: frozenset[Node] = frozenset(),
) -> Planned:
    model, backend = context.model, context.backend
    even = equalised(model, plain, dropped, products)
    found = inherit(model, legal(even.graph, backend), even, backend.target.rules.symmetric_8_bit)
    return replace(_plan(context, with_sensitivity(model, found, True)), plain=plain)


def _equalise(context: Context, graph: Graph) -> tuple[Planned, tuple[Step, Step]]:
    """Gives the steps for the plain build, against which each technique is seen, and for this."""
    model, rules = context.model, context.backend.target.rules
    found = inherit(model, graph, calibrate(model), rules.symmetric_8_bit)
    plain = with_sensitivity(model, found, False)
    before = _plan(context, plain).rounded(clip=False)
    baseline = context.step("quantize", "min-max ranges, rounding to nearest", before)

    even = plan_equalised(context, plain)
    after = even.rounded(clip=False)
    kept = model.steering.noise(after) <= TOLERATED * model.steering.noise(before)
    added = len(even.quantizer.graph.operations) - len(graph.operations)
    detail = "a factor for each channel" + (f", and {added} more operators" if added else "")
    steps = baseline, context.step("equalise", detail, after, kept=kept)
    return even if kept else _plan(context, with_sensitivity(model, found, True)), steps


def _plan(context: Context, found: Calibration) -> Planned:
    model, backend = context.model, context.backend
    quantizer = _quantizer(model, found, backend)
    return Planned(quantizer, plans.requested(model.job.recipe, quantizer, backend, model.parts))


@stage
def _quantizer(_: Model, found: Calibration, backend: Backend) -> Quantizer:
    """A stage, as it keeps the ranges that it chooses."""
    return Quantizer(found.graph, found.statistics, found.sensitivity, backend.target.rules)


def _is_better(context: Context, new: Graph, old: Graph) -> bool:
    return context.model.steering.noise(new) <= context.model.steering.noise(old)


def _if_better(context: Context, best: Checked, name: str, detail: str, new: Graph) -> Checked:
    kept = _is_better(context, new, best.graph)
    return best.then(context.step(name, detail, new, kept=kept), new)
