"""Cutting nodes into tiles, by their operators' halos. The callers only choose where to cut."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias

from camshaft.ir import build, ops
from camshaft.ir.graph import Node

Tile: TypeAlias = Mapping[int, range]
"""A part of a tensor: its indices on each axis that is cut."""

_Box: TypeAlias = tuple[range, ...]  # the same, on every axis


def even_spans(length: int, count: int) -> list[range]:
    return [range(*ends) for ends in pairwise(i * length // count for i in range(count + 1))]


def spans_of(length: int, size: int) -> list[range]:
    """Cuts a length into spans of that size, but for the last."""
    return [range(start, min(start + size, length)) for start in range(0, length, size)]


def hull(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop))


def tiles_of(nodes: Sequence[Node], tiles: Iterable[Tile]) -> list[Node]:
    """Those tiles of the last node. The others lead to it, and are computed anew for each."""
    cutter = Cutter()
    return [cutter.cut(nodes, {nodes[-1]: tile})[0] for tile in tiles]


def serving(node: Node, tile: Tile, uses: Mapping[Node, int]) -> list[Node]:
    """The nodes that only this one needs, and its tile only in part. It comes last."""
    found, needed, readers = [node], {node: tile}, Counter[Node]()
    for reader in found:
        for x, part in zip(reader.inputs, _operand_tiles(reader, needed[reader]), strict=True):
            needed[x] = _covering(part, needed.get(x, part))
        for x in dict.fromkeys(reader.inputs):
            readers[x] += 1
            is_part = any(len(span) < x.shape[axis] for axis, span in needed[x].items())
            cuts = x.inputs and all(x.op.halo(x, axis) for axis in needed[x])
            if readers[x] == uses[x] and is_part and cuts:
                found.append(x)
    return found[::-1]


def tiled(nodes: Sequence[Node], axis: int, count: int) -> Node:
    """The last node, joined from that many tiles along an axis."""
    spans = even_spans(nodes[-1].shape[axis], count)
    return joined(nodes[-1], tiles_of(nodes, ({axis: span} for span in spans)), axis)


def joined(node: Node, tiles: Sequence[Node], axis: int) -> Node:
    if len(tiles) == 1:
        return tiles[0]
    return replace(node, op=ops.Concat(axis), inputs=tuple(tiles), turn=0)


class Cutter:
    """Builds each tile from those that it holds. A node of which it holds none is sliced."""

    def __init__(self) -> None:
        self.made: list[Node] = []  # in the order to run in
        self._held: dict[Node, list[tuple[_Box, Node]]] = {}
        self._read: dict[tuple[Node, Node, _Box], Node] = {}

    def cut(self, nodes: Sequence[Node], wanted: Mapping[Node, Tile]) -> list[Node]:
        """The wanted tiles, which compute their own halos. `nodes` come after their operands."""
        needed = dict(wanted)
        for node in reversed(nodes):
            for x, tile in zip(node.inputs, _operand_tiles(node, needed[node]), strict=True):
                needed[x] = _covering(tile, needed.get(x, tile))
        self._held = {}
        for node in nodes:
            self.make(node, needed[node])
        tiles = [self.read(node, tile, node) for node, tile in wanted.items()]
        self.made += tiles
        return tiles

    def make(self, node: Node, tile: Tile) -> None:
        """Computes a tile, and holds it for the node's readers."""
        needs, op, starts = _operand_tiles(node, tile), node.op, [0] * node.rank
        for halo in _halos(node, tile):
            first = next(index for index in range(len(needs)) if index not in halo.whole)
            given = needs[first][halo.operand_axis % node.inputs[first].rank]
            op, starts[halo.axis] = op.tile(node, halo, tile[halo.axis], given)
        inputs = tuple(self.read(*need, node) for need in zip(node.inputs, needs, strict=True))
        idle = isinstance(op, ops.Slice | ops.Pad) and op.shape(inputs[0].shape) == inputs[0].shape
        made = inputs[0] if idle else replace(node, op=op, inputs=inputs, turn=0)
        self.made.append(_cropped(made, starts, _box(node, tile), node))
        self.hold(node, tile, self.made[-1])

    def hold(self, node: Node, tile: Tile, made: Node) -> None:
        """Has the node's readers take that tile from `made`."""
        self._held.setdefault(node, []).append((_box(node, tile), made))

    def read(self, node: Node, tile: Tile, reader: Node) -> Node:
        """A tile, put together from those that overlap it. These lie along its one axis."""
        box, held = _box(node, tile), self._held.get(node, [(_box(node, {}), node)])
        if (key := (node, held[0][1], box)) not in self._read:
            owner = node if node in self._held else reader
            parts = [
                _cropped(part, [span.start for span in spans], shared, owner)
                for spans, part in held
                if all(shared := tuple(map(_overlap, spans, box))) or not node.size
            ]
            self._read[key] = joined(node, parts, min(tile, default=0))
        return self._read[key]


def _covering(a: Tile, b: Tile) -> Tile:
    return {axis: hull(a[axis], b[axis]) for axis in a if axis in b}


def _halos(node: Node, tile: Tile) -> list[ops.Halo]:
    halos = [halo for axis in tile if (halo := node.op.halo(node, axis))]
    assert len(halos) == len(tile), (node, tile)
    return halos


def _operand_tiles(node: Node, tile: Tile) -> list[Tile]:
    """What a tile reads of each operand."""
    halos = _halos(node, tile)
    return [
        {
            halo.operand_axis % x.rank: halo.span(tile[halo.axis], x)
            for halo in halos
            if node.op.role(index) is not ops.Role.WEIGHTS and index not in halo.whole
        }
        for index, x in enumerate(node.inputs)
    ]


def _box(node: Node, tile: Tile) -> _Box:
    return tuple(tile.get(axis, range(size)) for axis, size in enumerate(node.shape))


def _overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _cropped(part: Node, starts: Sequence[int], box: _Box, owner: Node) -> Node:
    """`part` begins at `starts`. The slice counts as work of the `owner`."""
    if tuple(map(len, box)) == part.shape:
        return part
    kept = (range(x.start - start, x.stop - start) for x, start in zip(box, starts, strict=True))
    op = ops.Slice(tuple(kept))
    if part.constant:
        return build.constant(op.evaluate(part.value), part.element)
    return Node(op, (part,), part.element, owner.sources)
