"""Recognising attention, and decomposing it again. The two together change no node."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from camshaft.ir import ops
from camshaft.ir.graph import Graph, Node
from camshaft.ir.ops.attention import Step
from camshaft.ir.rewrite import remap, rewrite
from camshaft.ir.rules import Outcome, Rule, Uses, rule

BY_ROWS = ops.Softmax | ops.Unary | ops.Binary | ops.Select | ops.Convert | ops.Reshape
MOST_STEPS = 24


@rule()
def recognise_attention(node: Node, op: ops.MatMul, uses: Uses) -> Outcome:
    weights, values = node.inputs
    chain = _from_scores(weights, MOST_STEPS)
    if not any(isinstance(x.op, ops.Softmax | ops.Unary) for x in chain):
        return None
    if any(uses[x] > 1 for x in chain):
        return "its scores or its weights have another reader"
    if weights.shape[:-1] != node.shape[:-1]:
        return "its weights are broadcast over the values' heads"
    inputs, body = [*chain[0].inputs, values], [_step(chain[0], 0, 1)]
    for before, x in pairwise(chain):
        operands: list[int | None] = []
        for operand in x.inputs:
            operands.append(None if operand is before else len(inputs))
            if operand is not before:
                inputs.append(operand)
        body.append(_step(x, *operands))
    return replace(node, op=ops.Attention((*body, _step(node, None, 2))), inputs=tuple(inputs))


def _step(node: Node, *operands: int | None) -> Step:
    return Step(node.op, operands, node.element, node.sources, node.id)


def _from_scores(x: Node, depth: int) -> list[Node]:
    """A product, and the nodes from it to x, if they work row by row."""
    if isinstance(x.op, ops.MatMul):
        return [x]
    for operand in dict.fromkeys(x.inputs) if depth and isinstance(x.op, BY_ROWS) else ():
        alike = operand.size == x.size and operand.shape[-2:] == x.shape[-2:]
        if alike and (chain := _from_scores(operand, depth - 1)):
            return [*chain, x]
    return []


def decompose_attention(graph: Graph) -> Graph:
    """The inner tensors come back with their own ids and sources."""
    if not any(isinstance(x.op, ops.Attention) for x in graph.nodes):
        return graph
    return remap(graph, lambda x, _: x.op.decompose(x) if isinstance(x.op, ops.Attention) else x)


def rewrite_attention(
    graph: Graph, *rules: Rule, chosen: Callable[[Node], bool] | None = None
) -> Graph:
    """Applies rules for Attention nodes to a graph in which they are decomposed."""
    whole = rewrite(graph, recognise_attention)
    changed = rewrite(whole, *rules, chosen=chosen)
    return decompose_attention(graph if changed is whole else changed)
