"""Dividing a model by camera: a branch for each group of cameras, and what joins them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from camshaft.ir import Graph, Node, Shape, build, ops, walk
from camshaft.ir.tiles import Cutter, joined
from camshaft.partition.cuts import entries
from camshaft.partition.policy import LAYOUT_ONLY

IMAGE_RANK = 3
Span = tuple[int, int, int]  # an axis, and the start and stop on it


@dataclass(frozen=True)
class Branched:
    """The same function, in which an input that holds several cameras is one for each group."""

    graph: Graph
    runs: list[list[Node]]  # each branch, and then the join if there is one
    slices: dict[str, tuple[str, Span]]  # for each such input, where it lies in the model's own


class Cameras:
    """A model's cameras: the images of its largest input, or else the inputs of that shape."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._entries = graph, entries(graph)
        inputs = [x for x in walk(graph.outputs.values()) if x in graph.inputs]
        largest = max(inputs, key=lambda x: x.size)
        self._apart = [x for x in inputs if x.shape == largest.shape and _images(x) == 1]
        self.count = len(self._apart) or _images(largest)
        self._axes = {x: _leading(x.shape) for x in inputs if _images(x) == self.count > 1}
        for node in graph.operations:
            if (axis := self._axis(node)) is not None:
                self._axes[node] = axis
        for node in reversed(graph.operations):  # a branch hands on what its last layer made
            last = self._axes.keys().isdisjoint(graph.readers[node])
            if last and _only_spreads(node):
                self._axes.pop(node, None)

    def branched(self, counts: Sequence[int]) -> Branched:
        """With so many cameras in each branch."""
        groups = [range(*ends) for ends in pairwise([0, *accumulate(counts)])]
        graph, tiles = self.graph, [self._tiles(group) for group in groups]
        became: dict[Node, Node] = {}
        for node in graph.nodes:
            if node in self._axes and node not in self._entries:
                became[node] = joined(node, [x[node] for x in tiles], self._axes[node])
            else:
                became[node] = node.on(*(became[x] for x in node.inputs))
        owners = {x: n for n, group in enumerate(groups) for x in self._apart[_slice(group)]}
        slices = {}
        for x in (x for x in graph.inputs if x in self._axes):
            for n, (group, own) in enumerate(zip(groups, tiles, strict=True)):
                owners[own[x]] = n
                slices[own[x].name] = x.name, (self._axes[x], group.start, group.stop)
        inputs = tuple(dict.fromkeys([*graph.inputs, *owners]))
        outputs = {name: became[y] for name, y in graph.outputs.items()}
        graph = replace(graph, inputs=inputs, outputs=outputs)
        for node in graph.operations:
            read = {owners.get(x, -1) for x in node.inputs if not x.constant}
            owners[node] = read.pop() if len(read) == 1 else -1
        for node in reversed(graph.operations):
            if _only_spreads(node) and {owners[x] for x in graph.readers[node]} == {-1}:
                owners[node] = -1
        runs = [[x for x in graph.operations if owners[x] == n] for n in (*range(len(groups)), -1)]
        return Branched(graph, runs if runs[-1] else runs[:-1], slices)

    def _axis(self, node: Node) -> int | None:
        """The axis along which it holds the cameras, if it treats each of them apart."""
        operands, op = [x for x in node.inputs if not x.constant], node.op
        if isinstance(op, ops.Concat) and self._stacks(node):
            return op.axis if op.axis == _leading(node.shape) else None
        if not all(x in self._axes for x in operands) or len(self.graph.results[node]) > 1:
            return None
        if isinstance(op, ops.Reshape):
            (x,), axis = operands, _leading(node.shape)
            kept = self._axes[x] == _leading(x.shape) and node.shape[axis] % self.count == 0
            return axis if kept else None
        for axis in range(node.rank):
            halo = op.halo(node, axis)
            if halo and halo == ops.Halo(axis, halo.operand_axis, whole=halo.whole):
                cut = [x for n, x in enumerate(node.inputs) if n not in halo.whole]
                if all(
                    x in cut
                    and halo.operand_axis % x.rank == self._axes[x]
                    and x.shape[self._axes[x]] == node.shape[axis]
                    for x in operands
                ) and all(node.inputs[n].constant for n in halo.whole if n < len(node.inputs)):
                    return axis
        return None

    def _stacks(self, node: Node) -> bool:
        """Whether it joins the cameras' own inputs, in their order."""
        sources = [x.behind(LAYOUT_ONLY) for x in node.inputs]
        return sources == self._apart and len({x.shape for x in node.inputs}) == 1

    def _tiles(self, cameras: range) -> dict[Node, Node]:
        cutter, tiles = Cutter(), dict[Node, Node]()
        for node, axis in self._axes.items():
            each = node.shape[axis] // self.count
            tile = {axis: range(each * cameras.start, each * cameras.stop)}
            shape = (*node.shape[:axis], len(tile[axis]), *node.shape[axis + 1 :])
            if isinstance(node.op, ops.Input):
                name = f"{node.name}_{cameras.start}_to_{cameras.stop - 1}"
                cutter.hold(node, tile, build.placeholder(name, shape, node.element))
            elif isinstance(node.op, ops.Reshape):
                own = replace(node, op=ops.Reshape(shape), inputs=(tiles[node.inputs[0]],))
                cutter.hold(node, tile, own)
            elif isinstance(node.op, ops.Concat) and self._stacks(node):
                cutter.hold(node, tile, joined(node, node.inputs[_slice(cameras)], axis))
            else:
                cutter.make(node, tile)
            tiles[node] = cutter.read(node, tile, node)
        return tiles


def _only_spreads(node: Node) -> bool:
    """Whether the join does better to make it, as it only moves, converts or broadcasts values."""
    widens = isinstance(node.op, ops.Binary) and node.size > sum(x.size for x in node.inputs)
    return widens or isinstance(node.op, ops.Movement | ops.Convert)


def _leading(shape: Shape) -> int:
    """The first axis that is longer than 1."""
    return next((axis for axis, size in enumerate(shape) if size > 1), 0)


def _images(x: Node) -> int:
    return x.shape[axis] if (axis := _leading(x.shape)) < x.rank - IMAGE_RANK else 1


def _slice(span: range) -> slice:
    return slice(span.start, span.stop)
