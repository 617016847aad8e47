"""Tiling for speed, on an NPU that keeps in DRAM whatever does not fit its cache."""

from math import inf

import numpy as np

from camshaft.ir import Array, Graph
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite
from camshaft.passes.tiling.choose import Chooser
from camshaft.passes.tiling.cut import checked_tiles, splice
from camshaft.passes.tiling.estimate import Estimates, work
from camshaft.passes.tiling.footprint import VELA
from camshaft.passes.tiling.order import best_order

DRAM_COST = 100  # the multiply-adds that take as long as a byte
TILE_SHARE = 0.75  # of the cache; the rest is for weights


def tile_for_cache(cache_bytes: int) -> Rewrite:
    room = TILE_SHARE * cache_bytes

    def apply(graph: Graph, chosen: Chosen) -> Graph:
        if not graph.operations:
            return graph
        footprint = best_order(graph, VELA)
        order, sizes, step = footprint.order, footprint.sizes, footprint.step
        untiled = np.zeros(len(order))  # how long each step waits for DRAM
        for i, node in enumerate(order):
            traffic = sum(sizes.get(x, 0) for x in dict.fromkeys((node, *node.inputs)))
            untiled[i] = max(DRAM_COST * traffic - work(node), 0) if traffic > room else 0

        def tiled(found: Estimates) -> Array:
            """What comes from outside the region, and its output, are still in DRAM."""
            steps = found.end - np.arange(len(found.tile_bytes))
            waits = np.zeros(len(steps))
            for back, i in enumerate(steps.tolist()):
                node, starts = order[i], steps[back:]
                traffic = np.full(len(starts), sizes[node] * (back == 0), float)
                for x in dict.fromkeys(node.inputs):
                    traffic += sizes.get(x, 0) * (step.get(x, -1) < starts)
                waits[back:] += (DRAM_COST * traffic - work(node)).clip(0, untiled[i])
            return np.where(found.tile_bytes <= room, found.extra_time + waits[:, None], inf)

        regions = Chooser(footprint).fastest(untiled.tolist(), tiled).regions
        tiles = {x: checked_tiles(x, graph.rounding) for x in regions if chosen(x.outputs[0])}
        return splice(graph, order, tiles) if tiles else graph

    return Rewrite("tile to stay in the cache", apply, exact=True)
