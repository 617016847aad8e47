"""A few tilings for a limit. The model of memory is rough, so the back end judges them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

from camshaft.ir import Graph, Node, Rounding
from camshaft.passes.tiling.check import find_fault
from camshaft.passes.tiling.choose import Chooser
from camshaft.passes.tiling.cut import Region, Tiles, cut, splice
from camshaft.passes.tiling.footprint import GENERATED_C, VELA, Runtime
from camshaft.passes.tiling.order import best_order
from camshaft.passes.tiling.reach import find_reaches

MOST_PROPOSALS = 8
LIMIT_SHARES = (1.0, 0.93, 0.85, 0.72, 0.0)  # the rest is for fragments and the runtime's buffers
CHAINED_SHARES = (0.25, 0.5)  # Vela can pass rows from layer to layer by itself


def tilings(
    graph: Graph, limit_bytes: int, runtime: Runtime | None = None
) -> Iterator[tuple[str, Graph]]:
    """Graphs with the same outputs and what was done to each, from the mildest to the most frugal.

    With no `runtime`, they are for each that could run a graph of that rounding, Vela first.
    """
    if not graph.operations:
        return
    runtimes = [VELA, GENERATED_C] if graph.rounding is Rounding.TFLITE else [GENERATED_C]
    runtimes = [runtime] if runtime else runtimes
    reaches = find_reaches(graph)

    @cache
    def chooser(runtime: Runtime) -> Chooser:
        return Chooser(best_order(graph, runtime), reaches)

    @cache
    def checked(region: Region) -> Tiles:
        tiles = cut(region, reaches)
        if fault := find_fault(tiles.joined, graph.rounding):
            raise AssertionError(f"A tiling in {region.grid} is wrong: {fault}.")
        return tiles

    room = MOST_PROPOSALS
    for runtime in runtimes:
        plans: dict[tuple[Region, ...], Sequence[Node]] = {}
        for model, share in _attempts(runtime):
            order, regions = (
                chooser(model).footprint.order,
                chooser(model).within(share * limit_bytes),
            )
            if regions or (runtime.ours and tuple(order) != graph.operations):
                plans[regions] = order
        chosen = [*plans] if len(plans) <= room else [*islice(plans, room - 1), [*plans][-1]]
        for regions in chosen[:room]:
            tiled = {region: checked(region) for region in regions}
            yield _describe(regions), splice(graph, plans[regions], tiled)
        room -= len(chosen[:room])


def _attempts(runtime: Runtime) -> list[tuple[Runtime, float]]:
    hopeful = [replace(runtime, chained_share=x) for x in CHAINED_SHARES if not runtime.ours]
    return [*((model, 1.0) for model in hopeful), *((runtime, share) for share in LIMIT_SHARES)]


def _describe(regions: Sequence[Region]) -> str:
    parts = [
        f"{len(x.nodes)} layer{'s' * (len(x.nodes) > 1)} from '{x.nodes[0].name}' in {x.grid}"
        for x in regions
    ]
    if len(parts) > 2:
        counts = [x.grid.rows * x.grid.columns for x in regions]
        layers = sum(len(x.nodes) for x in regions)
        return f"{layers} layers in {len(regions)} regions of {', '.join(map(str, counts))} tiles"
    return ", and ".join(parts) or "the operators in another order"
