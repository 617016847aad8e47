"""From the model as read to a graph that the target can run, checked after each group."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from camshaft.backends import Backend
from camshaft.flow.ledger import Ledger
from camshaft.ir import Graph, Node, Rounding, Uses, ops, rewrite
from camshaft.passes import GROUPS, separate_parts, split_outputs
from camshaft.passes.legalize import legalize
from camshaft.passes.offsets import add_offsets_last
from camshaft.quantize import conform, masks

SAMPLES = 2
TOLERANCE = 1e-3  # of an output's range; float32's own noise is a hundred times less


def legal(graph: Graph, backend: Backend) -> Graph:
    rules = backend.target.rules
    if rules.rounding == "tflite" and graph.quantized:
        graph = rewrite(graph, _in_fixed_point)
    imposed = rules.rounding == "tflite" or rules.symmetric_8_bit
    if imposed and graph.quantized and graph.rounding != rules.rounding:
        graph = replace(graph, rounding=Rounding(rules.rounding))
    graph = conform.symmetric(graph) if rules.symmetric_8_bit else graph
    graph = legalize(masks.tame(graph), backend.check_support, backend.lowerings)
    graph = conform.spanning_weights(graph) if rules.requantizes_weights else graph
    return conform.unrounded_epilogues(graph) if rules.float_epilogues else graph


def _in_fixed_point(node: Node, uses: Uses) -> Node | None:
    """Such a target rounds a dense layer as it does a convolution, like TFLite Micro."""
    if isinstance(node.op, ops.Conv) and node.op.rounds_once:
        return replace(node, op=replace(node.op, rounds_once=False))
    return None


def prepare(graph: Graph, backend: Backend, ledger: Ledger, rescaled: bool = True) -> Graph:
    """A group that changes the result is undone, and the ledger says so.

    Unlike values are computed apart only if the outputs will be `rescaled` to integers of ours.
    """
    parts = ledger.probe.parts if rescaled else ()
    last = ledger.measure("read", f"{len(graph.operations)} operators", graph, SAMPLES)
    ledger.enter(last)
    groups: dict[str, Callable[[Graph], Graph]] = {
        **GROUPS,
        "legalize": lambda graph: split_outputs(
            legal(add_offsets_last(separate_parts(graph, parts), parts), backend)
        ),
    }
    for name, group in groups.items():
        changed = group(graph)
        step = ledger.measure(name, _difference(graph, changed), changed, SAMPLES)
        pairs = zip(last.outputs, step.outputs, strict=True)
        same = all(
            now.max_error <= 2 * before.max_error + TOLERANCE or now.agreement > 99.999
            for before, now in pairs
        )
        # A target's rounding moves a quantized model's results, and cannot be declined.
        kept = same or (name == "legalize" and graph.quantized)
        ledger.enter(step, kept=kept)
        graph, last = (changed, step) if kept else (graph, last)
    return graph


def _difference(before: Graph, after: Graph) -> str:
    counts = Counter(node.op.label for node in after.operations)
    counts.subtract(node.op.label for node in before.operations)
    most = sorted(counts.items(), key=lambda item: -abs(item[1]))[:4]
    changes = ", ".join(f"{count:+} {label}" for label, count in most if count)
    return f"{len(after.operations)} operators" + (f" ({changes})" if changes else "")
