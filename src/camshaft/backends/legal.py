"""Legalization: a graph in the operators and the arithmetic that a target has."""

from dataclasses import replace

from camshaft.backends.protocol import Backend
from camshaft.ir import Graph, Node, Outcome, Rounding, Uses, ops, rewrite, rule
from camshaft.ir.rules import Guard
from camshaft.passes.legalize import legalize
from camshaft.quantize import conform, masks
from camshaft.quantize.scales import from_input


def legal(graph: Graph, backend: Backend) -> Graph:
    rules = backend.target.rules
    if rules.rounding == "tflite" and graph.quantized:
        graph = rewrite(graph, _in_fixed_point)
    if not rules.splines and graph.quantized:
        graph = rewrite(graph, _by_table)
    imposed = rules.rounding == "tflite" or rules.symmetric_8_bit
    if imposed and graph.quantized and graph.rounding != rules.rounding:
        graph = replace(graph, rounding=Rounding(rules.rounding))
    graph = conform.symmetric(graph) if rules.symmetric_8_bit else graph
    graph = legalize(masks.tame(graph), _but_for_edges(graph, backend), backend.lowerings)
    graph = conform.spanning_weights(graph) if rules.requantizes_weights else graph
    return conform.unrounded_epilogues(graph) if rules.float_epilogues else graph


def _but_for_edges(graph: Graph, backend: Backend) -> Guard:
    """The support check, which passes the caller's transposes. Lowered, they would be the NPU's."""
    ends = {x.id for x in graph.outputs.values() if not graph.readers[x]}

    def check_support(node: Node) -> str | None:
        turns = isinstance(node.op, ops.Transpose) and node.rank > 4
        at_edge = turns and (node.id in ends or from_input(node))
        return None if at_edge else backend.check_support(node)

    return check_support


@rule()
def _in_fixed_point(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """Such a target rounds a dense layer as it does a convolution, like TFLite Micro."""
    return replace(node, op=replace(op, rounds_once=False)) if op.rounds_once else None


@rule()
def _by_table(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """A model that was quantized for a CPU may ask for splines, which this target does not run."""
    return replace(node, op=replace(op, by_spline=False)) if op.by_spline else None
