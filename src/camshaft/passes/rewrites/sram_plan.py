"""Which runs of layers to cut into tiles for speed, and into how many.

A region is a root, and nodes that only the region reads. It saves the trips to DRAM of the tensors
inside it, and pays for its weights in each tile and for the rows that two tiles both compute.
The times only say where regions end: the compiler judges the result.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from camshaft.cost import Work, serial_ms, time_ms
from camshaft.ir import Graph, Node, integer, ops
from camshaft.ir.tiles import hull
from camshaft.passes.rewrites.dilation import is_wide
from camshaft.passes.rewrites.staging import LANES, comes_in, goes_out
from camshaft.passes.tiling.cut import Grid, Region
from camshaft.passes.tiling.halos import ROWS, find_halos, tiled_operands
from camshaft.targets import Engine

ROW_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48)
MOST_NODES = 64
USABLE = 0.9  # of the SRAM; the rest is for weights
UNSTAGED_TRIPS = 3  # what staging saves on an input or an output


@dataclass(frozen=True)
class Sram:
    size_bytes: int
    whole_share: float  # the most that a tensor which is not cut may take of it
    engine: Engine

    def is_crowded_by(self, x: Node) -> bool:
        return stored_bytes(x) > self.whole_share * self.size_bytes


def plan_tiles(graph: Graph, sram: Sram) -> tuple[Region, ...]:
    """The regions that save most, of those that do not overlap in the order of the nodes."""
    planner = _Planner(graph, sram)
    best = _Plan(0, ())
    before: dict[Node, _Plan] = {}
    for root in planner.rows:
        nodes = planner.largest_region(root, reversed(before))
        before[root] = best
        for length, tiles, saved in planner.choices(nodes):
            earlier = before[nodes[length - 1]]
            if earlier.saved_ms + saved > best.saved_ms:
                region = Region(nodes[:length][::-1], (root,), Grid(tiles), planner.halos)
                best = _Plan(earlier.saved_ms + saved, (*earlier.regions, region))
    return best.regions


def stored_bytes(x: Node) -> int:
    """A tensor's size, with its channels in whole bricks unless they have to be in order."""
    return x.nbytes if isinstance(x.op, ops.Reshape) or comes_in(x) else _brick_bytes(x)


def _brick_bytes(x: Node) -> int:
    return x.nbytes // x.shape[3] * (x.shape[3] + -x.shape[3] % LANES)


@dataclass(frozen=True)
class _Plan:
    saved_ms: float
    regions: tuple[Region, ...]


class _Planner:
    def __init__(self, graph: Graph, sram: Sram) -> None:
        self._graph, self._sram = graph, sram
        self.halos = find_halos(graph)
        ways = {x: self.halos[x][ROWS] for x in graph.operations if self._may_cut(x)}
        self.rows = {x: halo for x, halo in ways.items() if halo}
        self._times_ms = {x: _times_ms(x, sram.engine) for x in self.rows}
        self._byte_ms: float = serial_ms(Work(traffic_bytes=1), sram.engine)

    def largest_region(self, root: Node, earlier: Iterable[Node]) -> tuple[Node, ...]:
        """The root first, and each node after its readers. Any first so many are a region too."""
        moves = isinstance(root.op, ops.Movement) and not isinstance(root.op, ops.MaxPool)
        if isinstance(root.op, ops.Reshape) or (moves and not goes_out(self._graph, root)):
            return ()  # each tile would be copied once more
        nodes, outputs = {root: None}, set(self._graph.outputs.values())
        for node in earlier:
            if node not in outputs and all(x in nodes for x in self._graph.readers[node]):
                nodes[node] = None
            if len(nodes) == MOST_NODES:
                break
        return tuple(nodes)

    def choices(self, nodes: tuple[Node, ...]) -> Iterator[tuple[int, int, float]]:
        """How many of the nodes, the tiles and the time saved, of each choice that fits."""
        for tiles in (count for count in ROW_COUNTS if nodes and count <= nodes[0].shape[1]):
            length = 0
            for length, saved in self._savings(nodes, tiles):
                yield length, tiles, saved
            if length == len(nodes):
                return

    def _may_cut(self, node: Node) -> bool:
        if not integer.is_integer(node) or isinstance(node.op, ops.Transpose):
            return False
        tensors = node, *tiled_operands(node)
        if not all(x.rank == 4 and x.shape[0] == 1 and x.element.dtype != "u1" for x in tensors):
            return False
        if isinstance(node.op, ops.Reshape):  # free on a whole tensor, but not on a slice of one
            (x,) = node.inputs
            alone = len(self._graph.readers[x]) == 1 and not comes_in(x)
            return alone and node.shape[1] % x.shape[1] == 0
        return True

    def _savings(self, nodes: tuple[Node, ...], tiles: int) -> Iterator[tuple[int, float]]:
        """For the first so many nodes, while they fit, judged by a tile from the middle."""
        root, members, room = nodes[0], set(nodes), USABLE * self._sram.size_bytes
        start = root.shape[1] * ((tiles - 1) // 2) // tiles
        needed = {root: range(start, start - (-root.shape[1] // tiles))}
        leaves = goes_out(self._graph, root)
        staged = leaves and root.shape[3] != LANES
        saved, peak = UNSTAGED_TRIPS * self._spill_ms(root) if staged else 0.0, 0.0
        for length, node in enumerate(nodes, start=1):
            rows = needed.pop(node)
            for x in (x for x in tiled_operands(node) if not x.constant):
                own = self.rows[node].span(rows, x)
                needed[x] = hull(own, needed.get(x, own))
            share, apart = len(rows) / node.shape[1], node is not root or staged
            peak = max(
                peak, _waiting_bytes(node, needed, members) + share * _own_bytes(node, apart)
            )
            if peak > room:
                return
            saved += self._saved_ms(node, node is not root, tiles, share)
            whole = needed if leaves else (*needed, root)
            held = (x for x in whole if not self._sram.is_crowded_by(x) and not comes_in(x))
            if peak + sum(map(stored_bytes, held)) <= room and not isinstance(node.op, ops.Reshape):
                yield length, saved

    def _spill_ms(self, x: Node) -> float:
        """One trip of what is in DRAM untiled: all from half the SRAM up, and little below."""
        size = stored_bytes(x)
        return self._byte_ms * size * min(2 * size / self._sram.size_bytes, 1) ** 4

    def _saved_ms(self, node: Node, inner: bool, tiles: int, share: float) -> float:
        if isinstance(node.op, ops.Slice):
            return 0
        saved = 2 * self._spill_ms(node) if inner else 0
        if isinstance(node.op, ops.Reshape):
            return saved
        saved += sum(UNSTAGED_TRIPS * self._spill_ms(x) for x in filter(comes_in, node.inputs))
        whole_ms, start_ms = self._times_ms[node]
        return saved - max(tiles * share - 1, 0) * whole_ms - (tiles - 1) * start_ms


def _times_ms(node: Node, engine: Engine) -> tuple[float, float]:
    """That of the node's work, and that of starting each tile of it with its weights."""
    moved = max(stored_bytes(node), stored_bytes(node.inputs[0]))
    # Zeros compress to almost nothing.
    weights = sum(int(np.count_nonzero(x.value)) for x in node.inputs if x.constant)
    whole, start = Work(node.macs, traffic_bytes=moved), Work(traffic_bytes=weights, launches=1)
    return float(time_ms(whole, engine)), float(time_ms(start, engine))


def _waiting_bytes(node: Node, needed: Mapping[Node, range], members: Collection[Node]) -> float:
    """The tiles in SRAM while a node runs: the region's own, and its staged operands."""

    def in_sram(x: Node) -> bool:
        if isinstance(x.op, ops.Slice) and x.inputs[0] not in members:
            return False  # it is read where it lies
        return x in members or (
            x in node.inputs and (comes_in(x) or isinstance(node.op, ops.Binary))
        )

    return sum(stored_bytes(x) * len(needed[x]) / x.shape[1] for x in needed if in_sram(x))


def _own_bytes(node: Node, apart: bool) -> int:
    """What a node would add on whole tensors: its result, and the copy that it reads."""
    op, x = node.op, node.inputs[0]
    in_place = not apart or isinstance(op, ops.Reshape | ops.Concat | ops.Slice)
    size = 0 if in_place else stored_bytes(node)
    if isinstance(op, ops.Conv) and is_wide(node):
        return size + x.nbytes * op.window.kernel[0]
    bordered = isinstance(op, ops.MaxPool) and any(op.window.pads)
    return size + (_brick_bytes(x) if bordered and isinstance(x.op, ops.Reshape) else 0)
