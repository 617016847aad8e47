"""Attention on some of its queries at a time, so that the scores are never held whole."""

from math import prod

import numpy as np

from camshaft.ir import Graph, Node, Outcome, Uses, build, ops, rule
from camshaft.ir.attention import rewrite_attention
from camshaft.ir.tiles import tiles_of
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite

FEWEST_ROWS = 64  # in a tile


def attention_in_tiles(most_scores: int) -> Rewrite:
    """Cuts attention into two tiles, or as many as keep each one's scores under that number."""

    @rule()
    def tile_queries(node: Node, op: ops.Attention, _: Uses) -> Outcome:
        rows, scores = node.shape[-2], prod(node.shape[:-1]) * node.inputs[1].shape[-1]
        count = min(max(-(-scores // most_scores), 2), rows // FEWEST_ROWS)
        if count < 2:
            return "it has too few queries"
        spans = (range(x[0], x[-1] + 1) for x in np.array_split(np.arange(rows), count))
        return build.concat(tiles_of([node], ({node.rank - 2: span} for span in spans)), -2)

    def apply(graph: Graph, chosen: Chosen) -> Graph:
        return rewrite_attention(graph, tile_queries, chosen=chosen)

    return Rewrite("attention in row tiles", apply, exact=True)
