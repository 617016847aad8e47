"""A graph in the target's numbers, by whichever way the recipe and the model call for."""

from dataclasses import dataclass

from camshaft.errors import InputError
from camshaft.flow import plans
from camshaft.flow.prepare import legal
from camshaft.flow.techniques import Techniques
from camshaft.ir import Graph, exact
from camshaft.quantize import statistics
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.scales import integer_nodes
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.unquantized import following, following_settings, holds_flags
from camshaft.results import Precision, Sensitive, Step

LARGEST_HALF = 65504.0
DRAFT_SAMPLES = 2


@dataclass(frozen=True)
class Quantized:
    """`steps` are its ledger so far."""

    graph: Graph
    precision: Precision
    steps: tuple[Step, ...]
    sensitivity: tuple[Sensitive, ...] = ()
    notes: tuple[str, ...] = ()
    quantizer: Quantizer | None = None


def of_plan(
    techniques: Techniques, quantizer: Quantizer, plan: PrecisionPlan, graph: Graph
) -> Quantized:
    return Quantized(
        legal(graph, techniques.backend),
        plans.describe(plan, quantizer, techniques.job.recipe.precision),
        tuple(techniques.ledger.steps),
        plans.sensitivities(quantizer),
        _setting_notes(quantizer),
        quantizer=quantizer,
    )


def draft(graph: Graph, techniques: Techniques) -> Graph:
    """Made in a moment, and good only for asking the compiler what the graph would cost."""
    seen = statistics.calibrate(graph, techniques.steering.feeds[:DRAFT_SAMPLES])
    quantizer = Quantizer(graph, seen, Sensitivity(), techniques.backend.target.rules)
    plan = plans.requested(
        techniques.job.recipe, quantizer, techniques.backend, techniques.steering.parts
    )
    return legal(quantizer.convert(plan, clip=False).graph, techniques.backend)


def as_fp16(graph: Graph, techniques: Techniques) -> Quantized:
    quantizer = _with_ranges(graph, techniques)
    halved = {x for node in quantizer.nodes for x in (node, *node.inputs)}
    for node, seen in quantizer.statistics.items():
        if node in halved and max(map(abs, seen.bounds)) > LARGEST_HALF:
            raise InputError(
                f"Node '{node.name}' gives values too large for FP16. Use --precision auto."
            )
    techniques.enter("quantize", "to FP16", result := quantizer.to_half())
    result = legal(result, techniques.backend)
    return Quantized(result, Precision(name="fp16"), tuple(techniques.ledger.steps))


def as_imported(graph: Graph, techniques: Techniques) -> Quantized:
    """Only what the model leaves in float is quantized, and only on real samples."""
    detail, notes = "the model's own numbers are kept", []
    floats = len(integer_nodes(graph, statistics.activations(graph)))
    if floats and techniques.job.calibrated:
        quantizer = _with_ranges(graph, techniques)
        wide = plans.for_unlike_values(quantizer, techniques.steering.parts)
        plan = plans.accepted(PrecisionPlan(wide), quantizer, techniques.backend)
        graph = quantizer.convert(plan, clip=False).graph
        detail += f"; {floats} nodes that it leaves in float are quantized"
    elif floats:
        notes = [f"The model leaves {floats} nodes in float. Give --calibration to quantize them."]
    rules = techniques.backend.target.rules
    if rules.symmetric_8_bit or rules.requantizes_weights:
        notes += [
            "This target takes only symmetric scales, and may round weights again, so the model's "
            "own numbers can change. The float model would lose less."
        ]
    techniques.enter("quantize", detail, graph)
    graph, steps = legal(graph, techniques.backend), tuple(techniques.ledger.steps)
    return Quantized(graph, Precision(name="as imported"), steps, notes=tuple(notes))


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
                f"The integers of input '{x.name}' are taken for a picture or a signal, and are "
                "quantized. Like floats, they saturate beyond the range of the calibration samples."
            )
    return tuple(notes)


def _with_ranges(graph: Graph, techniques: Techniques) -> Quantizer:
    inputs = techniques.job.inputs(techniques.effort.calibration_samples, "Calibrating")
    seen = statistics.calibrate(graph, inputs)
    return Quantizer(graph, seen, Sensitivity(), techniques.backend.target.rules)
