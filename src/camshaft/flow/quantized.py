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
from camshaft.passes.driver import to_fixed_point
from camshaft.passes.fuse import fuse_quantized_clip
from camshaft.quantize import conform
from camshaft.quantize.complete import (
    integer_layers,
    left_in_float,
    proved_ranges,
    sharing_quantizers,
)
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
        return as_imported(context, source)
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
    if model.job.recipe.precision == "fp16":
        return legal(quantizer.to_half(), backend)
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


def as_imported(context: Context, source: Checked, *, wide: bool = False) -> Quantized:
    """Quantizes only what the model leaves in float: to 8 bits, or else `wide`.

    That needs real samples, except on a target that runs floats between its integer layers.
    """
    graph, backend, rules = source.graph, context.backend, context.backend.target.rules
    detail, notes, precision = "the model's own numbers are kept", [], Precision(name="as imported")
    floats = len(left_in_float(graph))
    if floats and (context.job.calibrated or rules.float_epilogues):
        graph, widened = _completed(context, graph, wide)
        precision = precision.model_copy(update={"wide_nodes": widened})
        kind = "run in FP16" if rules.wide_as_fp16 else "have 16 bits"
        detail += f"; {floats} nodes that it leaves in float "
        detail += kind if wide or rules.float_epilogues else "are quantized"
    elif floats:
        notes = [f"The model leaves {floats} nodes in float. Give --calibration to quantize them."]
    if conform.changes_numbers(context.job.source.graph, rules):
        notes += [
            "This target takes only symmetric scales, and may round weights again, so the model's "
            "own numbers can change. The float model would lose less."
        ]
    graph = legal(graph, backend)
    steps = *source.steps, context.step("quantize", detail, graph)
    return Quantized(graph, steps, precision, (), tuple(notes))


def _completed(context: Context, graph: Graph, wide: bool) -> tuple[Graph, tuple[str, ...]]:
    """Gives the graph with its float nodes quantized, and the names of those that are wide."""
    quantizer = _with_ranges(context, graph)
    if quantizer.rules.float_epilogues:
        # A wide layer on 8-bit values is an INT8 one with an FP16 result, which needs no samples.
        layers = integer_layers(quantizer.graph)
        ranges = {
            **quantizer.statistics,
            **({} if context.job.calibrated else proved_ranges(layers)),
        }
        quantizer = Quantizer(quantizer.graph, ranges, quantizer.sensitivity, quantizer.rules)
        plan = PrecisionPlan(quantizer.node_set, half=quantizer.node_set.difference(layers))
    elif wide:
        plan = PrecisionPlan(quantizer.node_set)
    else:
        quantizer = _with_ranges(context, sharing_quantizers(quantizer.graph, quantizer.statistics))
        plan = PrecisionPlan(plans.for_unlike_values(quantizer, context.model.parts))
    plan = plans.accepted(plan, quantizer, context.backend)
    completed = to_fixed_point(quantizer.convert(plan, clip=False).graph, fuse_quantized_clip)
    return completed, plans.describe(plan, quantizer, "auto").wide_nodes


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
