"""A model of the memory that a graph's activations take, step by step."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod

from camshaft.ir import Graph, Node, ops


@dataclass(frozen=True)
class Runtime:
    """How the thing that runs a graph uses memory.

    `ours` is the generated C: it runs the nodes in the graph's order, leaves inputs and outputs to
    its caller, and copies an image to pad it. Any other runs depth first from the last operand on.
    """

    ours: bool
    channel_multiple: int = 1
    chained_share: float = 1.0  # of a tensor that only the next layer reads


GENERATED_C = Runtime(ours=True)
VELA = Runtime(ours=False, channel_multiple=16)

_IN_PLACE = ops.Unary | ops.Binary | ops.Convert | ops.Reshape
_CHAINED = ops.Conv | ops.MaxPool | ops.AveragePool | ops.Unary | ops.Binary


class Footprint:
    """Step i runs order[i]. `held[i]` is the bytes in use before it, and `peaks[i]` during it."""

    def __init__(self, graph: Graph, order: Sequence[Node], runtime: Runtime) -> None:
        self.graph, self.order, self.runtime = graph, order, runtime
        self.step = {node: i for i, node in enumerate(order)}
        self.last = {x: i for i, node in enumerate(order) for x in node.inputs if not x.constant}
        self.last.update({x: len(order) for x in graph.outputs.values() if not x.constant})
        self.edges = _edges(graph)
        self.sizes = {x: self._size(x) for x in self.last}
        self.scratch = [self._scratch(node) for node in order]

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
        if self.last.get(x) != self.step[node]:
            return False
        if not self.runtime.ours and (node in self.edges or isinstance(node.op, ops.Concat)):
            return True
        return isinstance(node.op, _IN_PLACE) and (x.size, x.nbytes) == (node.size, node.nbytes)

    def _size(self, x: Node) -> float:
        is_output, readers = self.last[x] == len(self.order), self.graph.readers[x]
        if self.runtime.ours and (not x.inputs or (is_output and not readers)):
            return 0
        if x in self.edges:  # values are rearranged where they are narrow
            return x.nbytes if x.element.quantized else x.size
        if x.rank < 4 or is_output:
            return x.nbytes
        size = x.nbytes + prod(x.shape[:3]) * x.element.dtype.itemsize * (
            -x.shape[3] % self.runtime.channel_multiple
        )
        chained = all(isinstance(node.op, _CHAINED) for node in (x, *readers))
        chained &= self.last[x] == self.step[x] + 1
        return size * self.runtime.chained_share if chained else size

    def _scratch(self, node: Node) -> int:
        if not (self.runtime.ours and isinstance(node.op, ops.Conv | ops.MaxPool)):
            return 0
        x, (top, left, bottom, right) = node.inputs[0], node.op.window.pads
        batch, height, width, channels = x.shape
        values = batch * (top + height + bottom) * (left + width + right) * channels
        return values * x.element.dtype.itemsize if values > x.size else 0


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
