"""Running rules until none applies."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from camshaft.ir import FLOAT, Array, Graph, Node, Rule, Uses, ops, rewrite

MAX_SWEEPS = 200  # every sweep leaves a correct graph, so stopping early costs only speed
SMALL_CONSTANT = 4096


def exhaust(graph: Graph, rules: Sequence[Rule]) -> Graph:
    def first_that_applies(node: Node, uses: Uses) -> Node | None:
        return next((new for rule in rules if (new := rule(node, uses)) is not None), None)

    for _ in range(MAX_SWEEPS):
        swept = share_duplicates(rewrite(graph, first_that_applies))
        if swept is graph:
            break
        graph = swept
    return graph


def share_duplicates(graph: Graph) -> Graph:
    """Common subexpressions, and small constants, are kept once."""
    seen: dict[Hashable, Node] = {}

    def first_of_its_kind(node: Node, _: Uses) -> Node:
        if node.constant and node.size <= SMALL_CONSTANT:
            return seen.setdefault((node.value.tobytes(), node.shape, node.element), node)
        return seen.setdefault((node.op, node.inputs, node.element), node)

    return rewrite(graph, first_of_its_kind)


def is_float(node: Node) -> bool:
    """Only such nodes may have their arithmetic changed: a quantized model keeps its numbers."""
    return all(x.element == FLOAT for x in (node, *node.inputs))


def by_constant(node: Node, function: str) -> tuple[Node, Array] | None:
    """(x, c), if the node is the float `function`(x, c) of x's own shape, with no clamp."""
    if node.op == ops.Binary(function) and is_float(node):
        x, operand = node.inputs
        if operand.constant and x.shape == node.shape:
            return x, operand.value
    return None


def remake(node: Node, op: ops.Op, *inputs: Node) -> Node:
    """Another operator in a node's place, with its element type and its sources."""
    return replace(node, op=op, inputs=inputs)
