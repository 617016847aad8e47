"""Building the tiles of a region, and putting them in its place."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, product
from typing import TypeAlias

from camshaft.ir import Graph, Node, Rounding, build, ending_in, ops, walk
from camshaft.passes.tiling.check import find_fault
from camshaft.passes.tiling.reach import COLUMNS, DIRECTIONS, ROWS, Reaches, images

Box: TypeAlias = tuple[range, ...]  # a part of a tensor: the indices on each axis


@dataclass(frozen=True)
class Grid:
    """Neighbouring tiles each compute their halo, unless they are `streamed` strips.

    Then every row is computed once, and is kept for as long as a later strip needs it.
    """

    rows: int
    columns: int = 1
    streamed: bool = False

    def __str__(self) -> str:
        if self.columns > 1:
            return f"{self.rows} x {self.columns} tiles"
        return f"{self.rows} {'streamed ' * self.streamed}strips"


@dataclass(frozen=True)
class Region:
    """Nodes that run a tile at a time, each after those that it reads. `outputs` are made whole."""

    nodes: tuple[Node, ...]
    outputs: tuple[Node, ...]
    grid: Grid
    reaches: Reaches = field(compare=False, repr=False)


@dataclass(frozen=True)
class Tiles:
    """`steps` read the region's own operands, and are in the order to run in."""

    steps: tuple[Node, ...]
    joined: Mapping[Node, Node]  # what stands for each output


def checked_tiles(region: Region, rounding: Rounding) -> Tiles:
    cutter = _Cutter(region)
    joined = cutter.stream() if region.grid.streamed else cutter.overlap()
    if fault := find_fault(joined, rounding):
        raise AssertionError(f"A tiling in {region.grid} is wrong: {fault}.")
    outside = {x for node in region.nodes for x in node.inputs}
    return Tiles(tuple(walk([*cutter.made, *joined.values()], outside)), joined)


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


class _Cutter:
    def __init__(self, region: Region) -> None:
        self.made: list[Node] = []
        self._region = region
        self._counts = region.grid.rows, region.grid.columns
        self._reaches: dict[Node, dict[int, ops.Halo]] = {}
        for node in region.nodes:
            cuts = {way: region.reaches[node][way] for way in DIRECTIONS if self._counts[way] > 1}
            self._reaches[node] = {way: reach for way, reach in cuts.items() if reach}
            assert self._reaches[node] == cuts, (node, region.grid)
        self._pieces: dict[Node, list[tuple[Box, Node]]] = {}
        self._read: dict[tuple[Node, Box], Node] = {}

    def overlap(self) -> dict[Node, Node]:
        nodes, outputs = self._region.nodes, self._region.outputs
        parts: dict[Node, list[Node]] = {node: [] for node in outputs}
        for cell in product(*map(range, self._counts)):
            shares = {node: self._share(node, cell) for node in outputs}
            boxes = dict(shares)
            for node in reversed(nodes):
                for x, box in self._needs(node, boxes[node]):
                    boxes[x] = tuple(map(_hull, box, boxes.get(x, box)))
            self._pieces, self._read = {}, {}
            for node in nodes:
                self._make(node, boxes[node])
            for node, share in shares.items():
                parts[node].append(self._part(node, share))
                self.made.append(parts[node][-1])
        return {node: self._join(node, parts[node]) for node in outputs}

    def stream(self) -> dict[Node, Node]:
        done = dict.fromkeys(self._region.nodes, 0)
        for fronts in reversed(list(self._fronts())):
            for node, start in done.items():
                axis = self._reaches[node][ROWS].axis
                if (stop := min(fronts[node], node.shape[axis])) > start:
                    self._make(node, _box(node, {axis: range(start, stop)}))
                    done[node] = stop
        return {node: self._part(node, _box(node, {})) for node in self._region.outputs}

    def _fronts(self) -> Iterator[dict[Node, int]]:
        """The row that each node has reached after each round, the last round first.

        Early layers run ahead of late ones. The first rounds make no output, so that no strip is
        taller for it.
        """
        nodes, strips = self._region.nodes, self._counts[ROWS]
        for strip in count(strips, -1):
            fronts = {
                node: strip * node.shape[self._reaches[node][ROWS].axis] // strips
                for node in self._region.outputs
            }
            for node in reversed(nodes):
                reach, front = self._reaches[node][ROWS], fronts[node]
                stop = max(reach.stop(front), 1) if front > 0 else reach.stop(front)
                for x in images(node):
                    fronts[x] = max(stop, fronts.get(x, stop))
            if all(fronts[node] <= 0 for node in nodes):
                return
            yield fronts

    def _share(self, node: Node, cell: Sequence[int]) -> Box:
        spans = {}
        for way, reach in self._reaches[node].items():
            ends = ((cell[way] + i) * node.shape[reach.axis] // self._counts[way] for i in (0, 1))
            spans[reach.axis] = range(*ends)
        return _box(node, spans)

    def _needs(self, node: Node, box: Box) -> list[tuple[Node, Box]]:
        reaches = self._reaches[node].values()
        return [
            (x, _box(x, {reach.operand_axis: reach.span(box[reach.axis], x) for reach in reaches}))
            for x in images(node)
        ]

    def _make(self, node: Node, box: Box) -> None:
        needs, op, starts = self._needs(node, box), node.op, [0] * node.rank
        for reach in self._reaches[node].values():
            given = needs[0][1][reach.operand_axis]
            op, starts[reach.axis] = op.tile(node, reach, box[reach.axis], given)
        inputs = (*(self._part(*need) for need in needs), *node.inputs[len(needs) :])
        idle = isinstance(op, ops.Slice | ops.Pad) and op.shape(inputs[0].shape) == inputs[0].shape
        tile = inputs[0] if idle else replace(node, op=op, inputs=inputs)
        self.made.append(_crop(tile, starts, box, node))
        self._pieces.setdefault(node, []).append((box, self.made[-1]))

    def _part(self, node: Node, box: Box) -> Node:
        """From the pieces that hold it. A node from outside the region is in one piece."""
        if (node, box) not in self._read:
            parts = []
            for held, piece in self._pieces.get(node, [(_box(node, {}), node)]):
                if all(shared := tuple(map(_shared, held, box))):
                    parts.append(_crop(piece, [span.start for span in held], shared, node))
            self._read[node, box] = self._concat(node, parts, ROWS)
        return self._read[node, box]

    def _join(self, node: Node, tiles: Sequence[Node]) -> Node:
        across = self._counts[COLUMNS]
        strips = [tiles[i : i + across] for i in range(0, len(tiles), across)]
        return self._concat(node, [self._concat(node, strip, COLUMNS) for strip in strips], ROWS)

    def _concat(self, node: Node, parts: Sequence[Node], way: int) -> Node:
        if len(parts) == 1:
            return parts[0]
        return replace(node, op=ops.Concat(self._reaches[node][way].axis), inputs=tuple(parts))


def _box(node: Node, spans: Mapping[int, range]) -> Box:
    return tuple(spans.get(axis, range(size)) for axis, size in enumerate(node.shape))


def _hull(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop))


def _shared(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _crop(piece: Node, starts: Sequence[int], box: Box, whole: Node) -> Node:
    if tuple(map(len, box)) == piece.shape:
        return piece
    kept = (range(x.start - start, x.stop - start) for x, start in zip(box, starts, strict=True))
    op = ops.Slice(tuple(kept))
    if piece.constant:
        return build.constant(op.evaluate(piece.value), piece.element)
    return Node(op, (piece,), piece.element, whole.sources)
