"""A graph in the target's numbers, by whichever way the recipe and the model call for."""

from dataclasses import dataclass

from camshaft.backends.legal import legal
from camshaft.errors import InputError
from camshaft.flow import plans
from camshaft.flow.calibrate import calibrate, inherit
from camshaft.flow.context import Context
from camshaft.flow.ledger import Checked
from camshaft.flow.ptq import Planned, post_training
from camshaft.ir import Graph, exact
from camshaft.quantize import statistics
from camshaft.quantize.draft import draft, draft_quantizer
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.scales import integer_nodes
from camshaft.quantize.unquantized import following, following_settings, holds_flags
from camshaft.results import Precision, Sensitive


@dataclass(frozen=True)
class Quantized(Checked):
    precision: Precision
    sensitivity: tuple[Sensitive, ...] = ()
    notes: tuple[str, ...] = ()
    planned: Planned | None = None  # where the integers are ours


def quantize(context: Context, source: Checked) -> Quantized:
    if source.graph.quantized:
        return _as_imported(context, source)
    if context.job.recipe.precision == "fp16":
        return as_fp16(context, source)
    return of_plan(context, *post_training(context, source))


def of_plan(context: Context, planned: Planned, fitted: Checked) -> Quantized:
    quantizer = planned.quantizer
    return Quantized(
        legal(fitted.graph, context.backend),
        fitted.steps,
        plans.describe(planned.plan, quantizer, context.job.recipe.precision),
        plans.sensitivities(quantizer),
        _setting_notes(quantizer),
        planned,
    )


def drafted(context: Context, graph: Graph) -> Graph:
    """Quantizes in a moment. The result is good only for asking the compiler what it costs."""
    model, backend = context.model, context.backend
    quantizer = draft_quantizer(graph, backend.target.rules, calibrate(model).statistics)
    plan = plans.requested(model.job.recipe, quantizer, backend, model.parts)
    return legal(draft(quantizer, plan), backend)


def as_fp16(context: Context, source: Checked) -> Quantized:
    quantizer = _with_ranges(context, source.graph)
    halved = {x for node in quantizer.nodes for x in (node, *node.inputs)}
    for node, seen in quantizer.statistics.items():
        if node in halved and max(map(abs, seen.bounds)) > plans.LARGEST_HALF:
            raise InputError(
                f"Node '{node.name}' gives values too large for FP16. Use --precision auto."
            )
    graph = quantizer.to_half()
    steps = *source.steps, context.step("quantize", "to FP16", graph)
    return Quantized(legal(graph, context.backend), steps, Precision(name="fp16"))


def _as_imported(context: Context, source: Checked) -> Quantized:
    """Quantizes only what the model leaves in float, and only on real samples."""
    graph, backend = source.graph, context.backend
    detail, notes = "the model's own numbers are kept", []
    floats = len(integer_nodes(graph, statistics.activations(graph)))
    if floats and context.job.calibrated:
        quantizer = _with_ranges(context, graph)
        wide = plans.for_unlike_values(quantizer, context.model.parts)
        plan = plans.accepted(PrecisionPlan(wide), quantizer, backend)
        graph = quantizer.convert(plan, clip=False).graph
        detail += f"; {floats} nodes that it leaves in float are quantized"
    elif floats:
        notes = [f"The model leaves {floats} nodes in float. Give --calibration to quantize them."]
    rules = backend.target.rules
    if rules.symmetric_8_bit or rules.requantizes_weights:
        notes += [
            "This target takes only symmetric scales, and may round weights again, so the model's "
            "own numbers can change. The float model would lose less."
        ]
    steps = *source.steps, context.step("quantize", detail, graph)
    return Quantized(legal(graph, backend), steps, Precision(name="as imported"), (), tuple(notes))


def _setting_notes(quantizer: Quantizer) -> tuple[str, ...]:
    graph, notes = quantizer.graph, []
    quantizable = set(integer_nodes(graph, quantizer.statistics))
    for setting, nodes in following_settings(graph, quantizer.statistics).items():
        if nodes & quantizable:
            notes.append(
                f"The samples cannot show the range of input '{setting.name}', so the nodes "
                "that follow it stay in float. To quantize them, make it a constant, or a float "
                "input whose samples span its range."
            )
    for x in graph.inputs:
        wide = exact.is_plain_integer(x.element) and x.element.width > 8
        data = wide and not holds_flags(x, graph, quantizer.statistics)
        if data and following(x, graph, quantizer.statistics) & quantizer.node_set:
            notes.append(
                f"The integers of input '{x.name}' are taken for an image or a signal, and are "
                "quantized. Like floats, they saturate beyond the range of the calibration samples."
            )
    return tuple(notes)


def _with_ranges(context: Context, graph: Graph) -> Quantizer:
    found = inherit(context.model, graph, calibrate(context.model), False)
    return Quantizer(found.graph, found.statistics, found.sensitivity, context.backend.target.rules)
