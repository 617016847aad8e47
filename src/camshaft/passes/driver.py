"""The orders in which rules are swept, and the guards and patterns that many rules share."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from camshaft.ir import FLOAT, Array, Graph, Node, integer, ops, remap, rewrite
from camshaft.ir.rules import Guard, Rule

MAX_SWEEPS = 200  # every sweep leaves a correct graph, so stopping early costs only speed
SMALL_CONSTANT = 4096


def to_fixed_point(graph: Graph, *rules: Rule) -> Graph:
    """Sweeps the rules, with CSE after each sweep, until none applies."""
    for sweep in range(MAX_SWEEPS):
        swept = rewrite(graph, *rules)
        if swept is not graph or not sweep:
            swept = cse(swept)
        if swept is graph:
            break
        graph = swept
    return graph


def in_turn(graph: Graph, rules: Sequence[Rule], *guards: Guard) -> Graph:
    """Sweeps each rule once, under these further guards, so that it sees what those before made."""
    for rule in rules:
        graph = rewrite(graph, rule.guarded(*guards))
    return graph


def cse(graph: Graph) -> Graph:
    """Eliminates common subexpressions, and keeps small constants once."""
    seen: dict[Hashable, Node] = {}

    def first_of_its_kind(node: Node, _: Node) -> Node:
        if node.constant and node.size <= SMALL_CONSTANT:
            return seen.setdefault((node.value.tobytes(), node.shape, node.element), node)
        return seen.setdefault((node.op, node.inputs, node.element), node)

    return remap(graph, first_of_its_kind)


def in_floats(node: Node) -> str | None:
    return None if is_float(node) else "it is not all in float32, so its arithmetic must stay"


def in_integers(node: Node) -> str | None:
    return None if integer.is_integer(node) else "it is not quantized"


def is_float(node: Node) -> bool:
    """Whether a node is all float32, so its arithmetic may change. Quantized ones keep theirs."""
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
