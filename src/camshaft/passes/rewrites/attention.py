"""Attention on some of its queries at a time, so that the scores are never held whole."""

import numpy as np

from camshaft.ir import Array, Node, Outcome, Uses, build, ops, rule
from camshaft.passes.rewrites.rewrite import Rewrite, by_rule

FEWEST_ROWS = 64  # in a tile


def attention_in_tiles(most_scores: int) -> Rewrite:
    """In two tiles, or in as many as keep each one's scores under that number."""

    @rule()
    def tile_queries(node: Node, op: ops.MatMul, uses: Uses) -> Outcome:
        steps = _from_scores(node.inputs[0], uses)
        rows = node.shape[-2]
        count = min(max(-(-node.inputs[0].size // most_scores), 2), rows // FEWEST_ROWS)
        if count < 2 or not any(isinstance(step.op, ops.Softmax) for step in steps):
            return None
        tiles = [_tile([*steps, node], kept) for kept in np.array_split(np.arange(rows), count)]
        return build.concat(tiles, -2)

    return Rewrite("attention in row tiles", by_rule(tile_queries), exact=True)


def _from_scores(x: Node, uses: Uses) -> list[Node]:
    """A product, and the steps from it to x, if they work row by row and have no other reader."""
    if uses[x] > 1 or not x.inputs:
        return []
    if isinstance(x.op, ops.MatMul):
        return [x]
    if isinstance(x.op, ops.Reshape | ops.Softmax | ops.Unary | ops.Binary | ops.Convert):
        for operand in x.inputs:
            alike = operand.size == x.size and operand.shape[-2:] == x.shape[-2:]
            if alike and (steps := _from_scores(operand, uses)):
                return [*steps, x]
    return []


def _tile(steps: list[Node], kept: Array) -> Node:
    made: dict[Node, Node] = {}

    def rows(x: Node) -> Node:
        if x in made or x.shape[-2] == 1:
            return made.get(x, x)
        if x.constant:
            return build.constant(x.value.take(kept, -2), x.element)
        return build.take(x, -2, kept)

    for step in steps:
        first, *others = step.inputs
        if isinstance(step.op, ops.Reshape):
            made[step] = build.reshape(made[first], (*step.shape[:-2], len(kept), step.shape[-1]))
        elif isinstance(step.op, ops.MatMul):
            made[step] = step.on(rows(first), *others)
        else:
            made[step] = step.on(*map(rows, step.inputs))
    return made[steps[-1]]
