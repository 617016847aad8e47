"""A model of the memory that a graph's activations take, step by step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from math import prod

from camshaft.cost import Work, serial_ms
from camshaft.ir import Graph, Node, Window, ops
from camshaft.targets import Engine


def _nothing(graph: Graph) -> int:
    return 0  # not a lambda, as a back end is pickled for a cluster


@dataclass(frozen=True)
class Runtime:
    """How a back end's code uses memory, and the engine that it runs on.

    `ours` is the generated C: it runs the nodes in the graph's order, and leaves inputs and outputs
    to its caller. Any other runs depth first from the last operand on.
    """

    engine: Engine
    scratch_bytes: Callable[[Node], int]  # what a node needs besides its operands and its result
    ours: bool
    channel_multiple: int = 1
    cascades: bool = False  # whether a chain of layers may pass its wide tensors on row by row
    reserved_bytes: Callable[[Graph], int] = _nothing  # of the limit, beside the arena
    stripped: bool = False  # whether our code leaves the boundary's conversions to its caller too


_IN_PLACE = ops.Unary | ops.Binary | ops.Convert | ops.Reshape


class Footprint:
    """Step i runs order[i]. `held[i]` is the bytes in use before it, and `peaks[i]` during it."""

    def __init__(self, graph: Graph, order: Sequence[Node], runtime: Runtime) -> None:
        self.graph, self.order, self.runtime = graph, order, runtime
        self.step = {node: i for i, node in enumerate(order)}
        self.last = {x: i for i, node in enumerate(order) for x in node.inputs if not x.constant}
        self.last.update({x: len(order) for x in graph.outputs.values() if not x.constant})
        self.edges = _edges(graph)
        self.sizes = {x: self._size(x) for x in self.last}
        self.rolling: set[Node] = set()
        if runtime.cascades:
            self._cascade()
        self.scratch = [runtime.scratch_bytes(node) for node in order]
        self.times_ms = [serial_ms(Work(x.macs, elements=x.size), runtime.engine) for x in order]

        changes = [0.0] * (len(order) + 2)
        for x, size in self.sizes.items():
            changes[self.step.get(x, -1) + 1] += size
            changes[self.last[x] + 1] -= size
        self.held = list(accumulate(changes))
        self.peaks = []
        for i, node in enumerate(order):
            reused = sum(self.sizes[x] for x in set(node.inputs) if self.overwrites(node, x))
            self.peaks.append(self.held[i] + max(self.sizes[node] - reused, 0) + self.scratch[i])

    def overwrites(self, node: Node, x: Node) -> bool:
        """Whether the node's result takes the place of that operand."""
        if self.last.get(x) != self.step[node] or x in self.rolling:
            return False
        if not self.runtime.ours and (node in self.edges or isinstance(node.op, ops.Concat)):
            return True
        return isinstance(node.op, _IN_PLACE) and (x.size, x.nbytes) == (node.size, node.nbytes)

    def _size(self, x: Node) -> float:
        is_output, readers = self.last[x] == len(self.order), self.graph.readers[x]
        if self.runtime.ours and (not x.inputs or (is_output and not readers)):
            return 0
        if x in self.edges and self.runtime.stripped:
            return 0
        if x in self.edges:
            # An NPU never sees the floats, and the generated C transposes the narrow form.
            transposed = any(isinstance(node.op, ops.Transpose) for node in (x, *readers))
            narrow = not x.element.quantized and (transposed or not self.runtime.ours)
            return x.size if narrow else x.nbytes
        if x.rank < 4 or is_output:
            return x.nbytes
        spare = -x.shape[3] % self.runtime.channel_multiple
        return x.nbytes + prod(x.shape[:3]) * spare * x.element.dtype.itemsize

    def _cascade(self) -> None:
        """What is wider than both ends of its chain is held only a few rows at a time."""
        for linked, run in groupby(self.order, self._feeds_next):
            chain = list(run)
            if linked:
                ends = (*chain[0].inputs, self.graph.readers[chain[-1]][0])
                widest = max(self.sizes.get(x, 0) for x in ends)
                self.rolling.update(x for x in chain if self.sizes[x] > widest)
        for node in reversed(self.order):
            if node in self.rolling:
                window = getattr(self.graph.readers[node][0].op, "window", Window())
                self.sizes[node] *= min((window.extent[0] + window.stride[0]) / node.shape[1], 1)
                for x in filter(self.last.__contains__, node.inputs):
                    self.last[x] = max(self.last[x], self.last[node])

    def _feeds_next(self, x: Node) -> bool:
        chained = all(map(_can_cascade, (x, *self.graph.readers[x])))
        return chained and x.rank == 4 and self.last[x] == self.step[x] + 1 < len(self.order)


def _can_cascade(node: Node) -> bool:
    if isinstance(node.op, ops.MaxPool | ops.AveragePool):
        return not any(node.op.window.pads)  # those may become an operator of their own
    return isinstance(node.op, ops.Conv | ops.Unary | ops.Binary)


def _edges(graph: Graph) -> set[Node]:
    """The inputs, and the changes of type and layout that follow them or lead to an output."""
    edges = set(graph.inputs)
    for node in graph.operations:
        if isinstance(node.op, ops.Convert | ops.Transpose) and node.inputs[0] in edges:
            edges.add(node)
    for node in reversed(graph.operations):
        moves = isinstance(node.op, ops.Convert | ops.Transpose)
        moves |= isinstance(node.op, ops.Concat) and not node.element.quantized
        if moves and edges.issuperset(graph.readers[node]):
            edges.add(node)
    return edges
