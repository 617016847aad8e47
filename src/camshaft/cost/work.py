"""What each node asks of an engine: of its MAC array, its vector unit and its DMA.

These are counts. No rate enters them, so that rates can be fitted to measurements.
"""

from collections.abc import Container
from math import prod
from typing import Literal, TypeAlias

import numpy as np

from camshaft.cost.product import Product, occupied_macs, product_of, runs, whole
from camshaft.cost.tiles import Operands, best_tiling
from camshaft.cost.timing import Work
from camshaft.cost.vector import passes
from camshaft.ir import Graph, Node, ops
from camshaft.targets import Target

Precision: TypeAlias = Literal["w8a8", "w8a16", "w4a8", "fp16"]

BITS: dict[Precision, tuple[int, int]] = {  # of weights, and of activations
    "w8a8": (8, 8),
    "w8a16": (8, 16),
    "w4a8": (4, 8),
    "fp16": (16, 16),
}
_VIEWS = (ops.Reshape, ops.Concat, ops.Slice, ops.Pad)
_GLOBAL = (ops.Transpose, ops.Reshape, ops.MatMul)
SPARSE_SHARE = 0.625  # half of the weights, and a bit for each place


def count_work(
    graph: Graph, target: Target, on_host: Container[Node], sram_bytes: int, precision: Precision
) -> dict[Node, Work]:
    """The work of each node on the engine. A float graph is costed as if it had `precision`."""
    return _Counter(graph, target, on_host, sram_bytes, precision).run()


class _Counter:
    """Walks the graph in order. A result stays in SRAM if it fits beside those that are there."""

    def __init__(
        self,
        graph: Graph,
        target: Target,
        on_host: Container[Node],
        sram_bytes: int,
        precision: Precision,
    ) -> None:
        self.graph, self.engine, self.rules = graph, target.engine, target.rules
        self.on_host, self.sram_bytes = on_host, sram_bytes
        self.float_as: Precision = "fp16" if graph.quantized else precision
        self.outputs = set(graph.outputs.values())
        self.resident: dict[Node, int] = {}
        self.unread = {node: len(readers) for node, readers in graph.readers.items()}
        self.turn = {node: turn for turn, node in enumerate(graph.operations, 1)}
        self.joined: dict[Node, Node] = {}  # a node that is fused, and the one that it follows
        for node in graph.operations:
            if before := self._fused_with(node):
                self.joined[node] = before

    def run(self) -> dict[Node, Work]:
        found, passed_on = {}, set(self.joined.values())
        for node in self.graph.operations:
            if node not in self.on_host:
                found[node] = self._work(node, stored=node not in passed_on)
            for operand in set(node.inputs):
                self.unread[operand] -= 1
                if not self.unread[operand]:
                    self.resident.pop(operand, None)
        return found

    def _fused_with(self, node: Node) -> Node | None:
        if node.op.kind not in self.engine.fuses or node in self.on_host:
            return None
        last = max(
            (x for x in node.inputs if not x.constant),
            key=lambda x: self.turn.get(x, 0),
            default=node,
        )
        follows = last in self.joined or (last.macs and last not in self.on_host)
        alone = len(self.graph.readers[last]) == 1 and last not in self.outputs
        return last if follows and alone and last.shape == node.shape else None

    def _work(self, node: Node, stored: bool) -> Work:
        if not passes(node, self.engine) and isinstance(node.op, _VIEWS):
            return self._view(node)
        operands = [x for x in dict.fromkeys(node.inputs) if x is not self.joined.get(node)]
        sizes = {x: self._bytes(x) for x in operands}
        if isinstance(node.op, ops.Slice | ops.Gather | ops.Take | ops.GatherElements):
            sizes = {x: min(size, self._bytes(node)) for x, size in sizes.items()}
        loaded = {x: size for x, size in sizes.items() if x not in self.resident}
        result_bytes = self._bytes(node) if stored else 0
        room_bytes = self.sram_bytes - sum(self.resident.values())
        # Half of the SRAM at least is left for the tiles that pass through it.
        held_bytes = self._held_bytes(node) if stored else 0
        if held_bytes <= room_bytes - self.sram_bytes // 2 and not self._leaves(node):
            self.resident[node] = held_bytes
            room_bytes -= held_bytes
        written_bytes = 0 if node in self.resident else result_bytes
        touched_bytes = sum(sizes.values()) + result_bytes
        if product := product_of(node):
            return self._product(node, product, loaded, written_bytes, room_bytes, touched_bytes)
        return Work(
            array_macs=node.macs / self.engine.speed.fp16,  # a carried operator's, in float
            elements=0 if node in self.joined else self._elements(node),
            traffic_bytes=sum(loaded.values()) + written_bytes,
            touched_bytes=touched_bytes,
            launches=node not in self.joined,
        )

    def _view(self, node: Node) -> Work:
        """Its operands were written where it needs them, so at most it leaves the SRAM."""
        if not all(x in self.resident for x in node.inputs):
            return Work()
        if self._leaves(node):
            return Work(traffic_bytes=self._bytes(node))
        self.resident[node] = self._held_bytes(node)
        return Work()

    def _product(
        self,
        node: Node,
        product: Product,
        loaded: dict[Node, int],
        written_bytes: int,
        room_bytes: int,
        touched_bytes: int,
    ) -> Work:
        engine, (x, weights, *_) = self.engine, node.inputs
        input_bytes = loaded.get(x, 0)
        weight_bytes, speed = sum(loaded.values()) - input_bytes, self._speed(node)
        if self.rules.sparsity and is_sparse(weights):
            weight_bytes = round(weight_bytes * SPARSE_SHARE)
            # Half of a block of inputs takes the array as long as a whole one.
            speed *= engine.speed.sparse if product.inputs > engine.array.inputs else 1
        tile, traffic_bytes = None, float(input_bytes + weight_bytes + written_bytes)
        if self.sram_bytes and traffic_bytes > room_bytes:
            tiling = best_tiling(
                product,
                Operands(input_bytes, weight_bytes, written_bytes),
                room_bytes // (2 if engine.double_buffering else 1),
                engine.array.outputs,
                engine.dataflow == "weight-stationary",
            )
            read_bytes = input_bytes * tiling.input_reads + weight_bytes * tiling.weight_reads
            tile, traffic_bytes = tiling.tile, read_bytes + written_bytes
        apart = product.depthwise and engine.depthwise_macs_per_cycle
        return Work(
            array_macs=0 if apart else occupied_macs(product, engine, self._bits(x) > 8) / speed,
            depthwise_macs=node.macs * self._bits(x) / 8 if apart else 0,
            elements=self._elements(node),
            traffic_bytes=traffic_bytes,
            touched_bytes=touched_bytes,
            launches=1,
            groups=runs(product, engine) - 1,
            tile=tile,
        )

    def _speed(self, node: Node) -> float:
        x, weights, *_ = node.inputs
        speed = self.engine.speed
        in_float = not x.element.quantized and self.float_as == "fp16"
        if in_float or (self.rules.wide_as_fp16 and self._bits(x) > 8):
            return speed.fp16
        narrow = speed.w4a8 if self._bits(weights) <= 4 else 1
        return narrow * (speed.w8a16 if self._bits(x) > 8 else 1)

    def _elements(self, node: Node) -> float:
        op, tensors = node.op, [node, *(x for x in node.data if not x.constant)]
        # Indices are few beside the values that they are found in.
        lanes = max(map(self._bits, tensors[isinstance(op, ops.ArgMax) :]), default=8) / 8
        if isinstance(op, ops.Convert):
            return self._size(node) * self.engine.conversion_passes
        if isinstance(op, ops.Slice | ops.Gather | ops.Take | ops.GatherElements):
            elements = self._size(node)
        else:
            elements = max(map(self._size, tensors))
        if isinstance(op, ops.MaxPool | ops.AveragePool):  # rows first, and then columns
            elements = max(elements, self._size(node) * sum(op.window.kernel))
        elements = max(elements, op.values(*(x.shape for x in node.inputs)))
        wide_table = op.work is ops.Work.LOOKUP and lanes > 1
        further = self.engine.passes.wide_lookup if wide_table else 0
        return elements * (lanes * passes(node, self.engine) + further)

    def _held_bytes(self, node: Node) -> int:
        """The SRAM that a result holds. With row tiles, it is one for each layer that it awaits."""
        readers, rows = self.graph.readers[node], self.engine.stripe_rows
        if not rows or node.rank != 4 or not readers or not all(map(self._runs_in_tiles, readers)):
            return self._bytes(node)
        waits = max(self.turn[x] for x in readers) - self.turn[node]
        return round(self._bytes(node) * min(waits * rows / max(node.shape[1], 1), 1))

    def _runs_in_tiles(self, node: Node) -> bool:
        """Whether it runs on row tiles. Each needs all of the weights, which must stay in SRAM."""
        weight_bytes = sum(self._bytes(x) for x in node.inputs if x.constant)
        return not isinstance(node.op, _GLOBAL) and weight_bytes <= self.sram_bytes // 4

    def _leaves(self, node: Node) -> bool:
        return node in self.outputs or any(x in self.on_host for x in self.graph.readers[node])

    def _size(self, node: Node) -> int:
        """With the padding of the engine's own layout, which its inputs and outputs lack."""
        if node.rank < 3 or not node.inputs or node in self.outputs:
            return node.size
        return prod(node.shape[:-1]) * whole(node.shape[-1], self.engine.channel_block)

    def _bits(self, node: Node) -> int:
        element = node.element
        if element.quantized or element.dtype.kind != "f":
            bits = element.width if node.constant else 8 * element.dtype.itemsize
        elif node.constant:
            bits = BITS[self.float_as][0] if node.rank > 1 else 32
        else:
            bits = BITS[self.float_as][1]
        # Narrow weights are stored at the nearest width that the target has.
        return min((x for x in self.rules.weight_bits if x >= bits), default=max(bits, 8))

    def _bytes(self, node: Node) -> int:
        return -(-self._size(node) * self._bits(node) // 8)


def is_sparse(weights: Node) -> bool:
    """Two zeros in every four input channels."""
    if not weights.constant or weights.rank != 4 or weights.shape[3] % 4:
        return False
    return all(
        np.count_nonzero(part.reshape(-1, 4), axis=1).max() <= 2
        for part in (weights.value[:1], weights.value)  # most are dense in their first filter
    )
