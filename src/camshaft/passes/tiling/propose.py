"""A few tilings for a limit. The model of memory is rough, so the back end judges them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from camshaft.ir import Graph
from camshaft.passes.tiling.choose import Chooser, TilePlan
from camshaft.passes.tiling.cut import checked_tiles, splice
from camshaft.passes.tiling.footprint import Runtime
from camshaft.passes.tiling.order import best_order
from camshaft.passes.tiling.recompute import with_skip_recomputed

# Later proposals leave room for gaps in the arena and for the runtime's own buffers. Each goes this
# far from the limit towards the most frugal, which is at FRUGAL_SHARE of it.
LADDER = (0.0, 0.15, 0.35, 0.6, 1.0)
CASCADED_LADDER = (0.0, 0.35, 0.6)
FRUGAL_SHARE = 0.6
NEAR_MISS = 1.15  # of the least that can be reached: the limit, where the real one is out of reach


def tilings(graph: Graph, limit_bytes: int, runtime: Runtime) -> Iterator[tuple[str, Graph]]:
    """At most 8 graphs with the same outputs, the mildest first, and what was done to each."""
    limit_bytes -= runtime.reserved_bytes(graph)
    plans = _plans(graph, limit_bytes, runtime) if graph.operations else []
    tiles_of = cache(checked_tiles)
    for plan in dict.fromkeys(plans):
        tiled = {region: tiles_of(region, graph.rounding) for region in plan.regions}
        yield _describe(plan, graph), splice(plan.graph, plan.order, tiled)


def _plans(graph: Graph, limit_bytes: int, runtime: Runtime) -> list[TilePlan]:
    cautious = replace(runtime, cascades=False)
    footprint = best_order(graph, cautious)
    choosers = [Chooser(footprint)]
    if recomputed := with_skip_recomputed(footprint):
        choosers.append(Chooser(best_order(recomputed, cautious)))
    plans = _ladder(choosers, limit_bytes, LADDER)
    if runtime.cascades:  # milder ones will do wherever it does
        hopeful = Chooser(best_order(graph, runtime))
        plans = [*_ladder([hopeful], limit_bytes, CASCADED_LADDER), *plans]
    changed = (x for x in plans if x.regions or x.graph is not graph or _reorders(x, runtime))
    return list(dict.fromkeys(changed))


def _ladder(
    choosers: Sequence[Chooser], limit_bytes: int, depths: Sequence[float]
) -> list[TilePlan]:
    least = min(chooser.least_bytes for chooser in choosers)
    top = limit_bytes if limit_bytes >= least else NEAR_MISS * least
    bottom = max(FRUGAL_SHARE * top, least)
    plans = []
    for depth in depths:
        size = bottom + (1 - depth) * (top - bottom)
        found = (chooser.within(size) for chooser in choosers if chooser.least_bytes <= size)
        plans.append(min(found, key=lambda plan: plan.time))
    return plans


def _reorders(plan: TilePlan, runtime: Runtime) -> bool:
    return runtime.ours and plan.order != plan.graph.operations


def _describe(plan: TilePlan, graph: Graph) -> str:
    """Layers are numbered in the order in which they run."""
    parts = []
    for region in plan.regions:
        first = plan.order.index(region.nodes[0]) + 1
        last = first + len(region.nodes) - 1
        layers = f"layers {first}-{last}" if last > first else f"layer {first}"
        parts.append(f"{layers} in {region.grid}")
    if len(parts) > 3:
        tiles = sum(region.grid.rows * region.grid.columns for region in plan.regions)
        layers = f"{sum(len(region.nodes) for region in plan.regions)} layers"
        parts = [f"{layers} in {len(parts)} regions, with {tiles} tiles in all"]
    if plan.graph is not graph:
        parts.append("a skip connection computed twice")
    return ", ".join(parts) or "the layers in another order"
