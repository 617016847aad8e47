"""Building the tiles of a region, and putting them in its place."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, product

from camshaft.ir import Graph, Node, Rounding, ending_in, ops, walk
from camshaft.ir.tiles import Cutter, Tile, even_spans, joined
from camshaft.passes.tiling.check import find_fault
from camshaft.passes.tiling.halos import COLUMNS, ROWS, Halos, tiled_operands


@dataclass(frozen=True)
class Grid:
    """Neighbouring tiles each compute their halo, unless they are `streamed`.

    Then every row is computed once, and is kept for as long as a later tile needs it.
    """

    rows: int
    columns: int = 1
    streamed: bool = False

    def __str__(self) -> str:
        if self.columns > 1:
            return f"{self.rows} x {self.columns} tiles"
        return f"{self.rows} streamed row tiles" if self.streamed else f"{self.rows} row tiles"


@dataclass(frozen=True)
class Region:
    """Nodes that run a tile at a time, each after those that it reads. `outputs` are made whole."""

    nodes: tuple[Node, ...]
    outputs: tuple[Node, ...]
    grid: Grid
    halos: Halos = field(compare=False, repr=False)

    def halo(self, node: Node, direction: int) -> ops.Halo:
        halo = self.halos[node][direction]
        assert halo, (node, self.grid)
        return halo


@dataclass(frozen=True)
class Tiles:
    """`steps` read the region's own operands, and are in the order to run in."""

    steps: tuple[Node, ...]
    joined: Mapping[Node, Node]  # what stands for each output


def checked_tiles(region: Region, rounding: Rounding) -> Tiles:
    cutter = Cutter()
    outputs = (_streamed if region.grid.streamed else _overlapped)(region, cutter)
    became = dict(zip(region.outputs, outputs, strict=True))
    if fault := find_fault(became, rounding):
        raise AssertionError(f"A tiling in {region.grid} is wrong: {fault}.")
    outside = {x for node in region.nodes for x in node.inputs}
    return Tiles(tuple(walk([*cutter.made, *outputs], outside)), became)


def splice(graph: Graph, order: Sequence[Node], tiled: Mapping[Region, Tiles]) -> Graph:
    """The graph that runs in `order`, in which each region's nodes are neighbours."""
    inside = {node for region in tiled for node in region.nodes}
    ending = {region.nodes[-1]: tiles for region, tiles in tiled.items()}
    became: dict[Node, Node] = {}
    turns = count(1)

    def place(node: Node) -> None:
        inputs = tuple(became.get(x, x) for x in node.inputs)
        became[node] = replace(node, inputs=inputs, turn=next(turns)) if inputs else node

    for node in order:
        if node in ending:
            for step in ending[node].steps:
                place(step)
            became.update({whole: became[x] for whole, x in ending[node].joined.items()})
        elif node not in inside:
            place(node)
    return ending_in(graph, became)


def _overlapped(region: Region, cutter: Cutter) -> list[Node]:
    """The outputs, from tiles that each compute their own halo."""
    counts = {ROWS: region.grid.rows, COLUMNS: region.grid.columns}
    ways = [way for way in counts if counts[way] > 1]
    axes = {x: [region.halo(x, way).axis for way in ways] for x in region.outputs}

    def tile(x: Node, cell: Sequence[int]) -> Tile:
        cuts = zip(ways, axes[x], strict=True)
        return {axis: even_spans(x.shape[axis], counts[way])[cell[way]] for way, axis in cuts}

    cells = product(*map(range, counts.values()))
    tiles = [cutter.cut(region.nodes, {x: tile(x, cell) for x in axes}) for cell in cells]
    outputs = []
    for x, parts in zip(region.outputs, zip(*tiles, strict=True), strict=True):
        across = region.grid.columns
        rows = [joined(x, parts[i : i + across], axes[x][-1]) for i in range(0, len(parts), across)]
        outputs.append(joined(x, rows, axes[x][0]))
    return outputs


def _streamed(region: Region, cutter: Cutter) -> list[Node]:
    """The outputs, from row tiles that compute no row twice."""
    done = dict.fromkeys(region.nodes, 0)
    axes = {x: region.halo(x, ROWS).axis for x in region.nodes}
    for fronts in reversed(list(_fronts(region))):
        for node, start in done.items():
            if (stop := min(fronts[node], node.shape[axes[node]])) > start:
                cutter.make(node, {axes[node]: range(start, stop)})
                done[node] = stop
    return [cutter.read(x, {axes[x]: range(x.shape[axes[x]])}, x) for x in region.outputs]


def _fronts(region: Region) -> Iterator[dict[Node, int]]:
    """The row that each node has reached after each round, the last round first.

    Early layers run ahead of late ones. The first rounds make no output, so that no tile is taller
    for it.
    """
    tiles = region.grid.rows
    for done in count(tiles, -1):
        fronts = {x: done * x.shape[region.halo(x, ROWS).axis] // tiles for x in region.outputs}
        for node in reversed(region.nodes):
            halo, front = region.halo(node, ROWS), fronts[node]
            stop = max(halo.stop(front), 1) if front > 0 else halo.stop(front)
            for x in tiled_operands(node):
                fronts[x] = max(stop, fronts.get(x, stop))
        if all(fronts[node] <= 0 for node in region.nodes):
            return
        yield fronts
