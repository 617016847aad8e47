"""What each node asks of an engine: of its MAC array, its vector unit and its DMA.

These are counts. No rate enters them, so that rates can be fitted to measurements.
"""

from collections import defaultdict
from collections.abc import Container
from math import prod
from typing import Literal, TypeAlias

import numpy as np

from camshaft.cost.demand import Counts, Demand
from camshaft.cost.product import Product, forms, occupied_macs, product_of, runs, whole
from camshaft.cost.tiles import Operands, best_tiling
from camshaft.cost.transfers import Dma
from camshaft.cost.vector import is_view, kinds
from camshaft.ir import Graph, Node, Shape, integer, ops
from camshaft.targets import Target

Precision: TypeAlias = Literal["w8a8", "w8a16", "w4a8", "fp16"]

BITS: dict[Precision, tuple[int, int]] = {  # of weights, and of activations
    "w8a8": (8, 8),
    "w8a16": (8, 16),
    "w4a8": (4, 8),
    "fp16": (16, 16),
}
_PICKS = (ops.Slice, ops.Gather, ops.Take, ops.GatherElements)  # they read only what they keep
_GLOBAL = (ops.Transpose, ops.Reshape, ops.MatMul)
SPARSE_SHARE = 0.625  # half of the weights, and a bit for each place


def count_work(
    graph: Graph, target: Target, on_host: Container[Node], sram_bytes: int, precision: Precision
) -> dict[Node, Demand]:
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
        self.dma = Dma(graph, self.engine, self._size)
        self.resident: dict[Node, int] = {}
        self.unread = {node: len(readers) for node, readers in graph.readers.items()}
        self.turn = {node: turn for turn, node in enumerate(graph.operations, 1)}
        self.joined: dict[Node, Node] = {}  # a node that is fused, and the one that it follows
        for node in graph.operations:
            if before := self._fused_with(node):
                self.joined[node] = before

    def run(self) -> dict[Node, Demand]:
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

    def _work(self, node: Node, stored: bool) -> Demand:
        if is_view(node, self.engine):
            return self._view(node)
        operands = [x for x in dict.fromkeys(node.inputs) if x is not self.joined.get(node)]
        sizes = {x: self._bytes(x) for x in operands}
        if isinstance(node.op, _PICKS):
            sizes = {x: min(size, self._bytes(node)) for x, size in sizes.items()}
        loaded: dict[Node, float] = {x: size for x, size in sizes.items() if x not in self.resident}
        result_bytes = self._bytes(node) if stored else 0
        room_bytes = self.sram_bytes - sum(self.resident.values())
        # Half of the SRAM at least is left for the tiles that pass through it.
        held_bytes = self._held_bytes(node) if stored else 0
        if held_bytes <= room_bytes - self.sram_bytes // 2 and not self._leaves(node):
            self.resident[node] = held_bytes
            room_bytes -= held_bytes
        written_bytes = 0 if node in self.resident else result_bytes
        counts: Counts = defaultdict(float)
        tile, reads = None, dict[Node, float]()
        if product := product_of(node):
            sparse = self.rules.sparsity and is_sparse(node.inputs[1])
            if sparse:
                loaded |= {x: size * SPARSE_SHARE for x, size in loaded.items() if x.constant}
            tile, reads = self._tiled(node, product, loaded, written_bytes, room_bytes)
            self._count_product(counts, node, product, sparse)
        elif node.macs:
            counts["array_macs", "speed.fp16"] = node.macs  # a carried operator's, in float
        if node in self.joined:
            counts["elements", "passes.fused"] = node.size * self._bits(node) / 8
        else:
            self._count_passes(counts, node)
        self.dma.count(counts, node, product, sizes, loaded, reads, written_bytes)
        traffic_bytes = sum(size * reads.get(x, 1) for x, size in loaded.items()) + written_bytes
        return Demand(counts, traffic_bytes, sum(sizes.values()) + result_bytes, tile)

    def _view(self, node: Node) -> Demand:
        """Its operands were written where it needs them, so at most it leaves the SRAM."""
        if not all(x in self.resident for x in node.inputs):
            return Demand()
        if self._leaves(node):
            size = self._bytes(node)
            return Demand({("traffic_bytes", "transfers.flat_write"): size}, size)
        self.resident[node] = self._held_bytes(node)
        return Demand()

    def _tiled(
        self,
        node: Node,
        product: Product,
        loaded: dict[Node, float],
        written_bytes: int,
        room_bytes: int,
    ) -> tuple[tuple[int, int, int] | None, dict[Node, float]]:
        """The tile of a product that does not fit, and how often each operand is then read."""
        engine, x = self.engine, node.inputs[0]
        if not self.sram_bytes or sum(loaded.values()) + written_bytes <= room_bytes:
            return None, {}
        input_bytes = round(loaded.get(x, 0))
        tiling = best_tiling(
            product,
            Operands(input_bytes, round(sum(loaded.values())) - input_bytes, written_bytes),
            room_bytes // (2 if engine.double_buffering else 1),
            engine.array.outputs,
            engine.dataflow == "weight-stationary",
        )
        return tiling.tile, dict.fromkeys(loaded, tiling.weight_reads) | {x: tiling.input_reads}

    def _count_product(self, counts: Counts, node: Node, product: Product, sparse: bool) -> None:
        engine, bits = self.engine, self._bits(self._multiplied(node))
        counts["groups",] += runs(product, engine) - 1
        if product.depthwise and engine.depthwise_macs_per_cycle:
            counts["depthwise_macs",] = node.macs * bits / 8
            return
        speeds = [*self._precisions(node), *forms(node, product)]
        # Half of a block of inputs takes the array as long as a whole one.
        speeds += ["sparse"] if sparse and product.inputs > engine.array.inputs else []
        macs = occupied_macs(product, engine, bits > 8)
        counts["array_macs", *(f"speed.{name}" for name in speeds)] = macs

    def _multiplied(self, node: Node) -> Node:
        """A product's left side, as the array takes it."""
        narrow = integer.widened_bytes(node) if self.rules.widening_layers else None
        return narrow or node.inputs[0]

    def _precisions(self, node: Node) -> list[str]:
        """The keys of `engine.speed` that its types call for."""
        x, weights = self._multiplied(node), node.inputs[1]
        if self._in_float(x) or (self.rules.wide_as_fp16 and self._bits(x) > 8):
            return ["fp16"]
        narrow = ["w4a8"] if self._bits(weights) <= 4 else []
        return narrow + (["w8a16"] if self._bits(x) > 8 else [])

    def _count_passes(self, counts: Counts, node: Node) -> None:
        op, tensors = node.op, [node, *(x for x in node.data if not x.constant)]
        counts["launches",] = 1
        if not isinstance(op, ops.Reshape):
            counts["groups",] += max(x.shape[0] if x.rank > 3 else 1 for x in tensors) - 1
        if isinstance(op, ops.Convert):
            counts["elements", "conversion_passes"] = self._size(node)
            return
        # Indices are few beside the values that they are found in.
        values = tensors[isinstance(op, ops.ArgMax) :]
        lanes = max(map(self._bits, values), default=8) / 8
        width = ["passes.wide"] if lanes > 1 else []
        width = ["passes.floats"] if any(map(self._in_float, values)) else width

        def count(kind: str, elements: float) -> None:
            counts["elements", f"passes.{kind}", *width] += elements * lanes

        elements = self._size(node) if isinstance(op, _PICKS) else max(map(self._size, tensors))
        if isinstance(op, ops.MaxPool | ops.AveragePool):  # rows first, and then columns
            elements = max(elements, self._size(node) * sum(op.window.kernel))
        if isinstance(op, ops.GridSample):  # its lanes lie along a row of places
            batch, rows, columns, channels = node.shape
            flattened = (self._size(x) for x in tensors if not self._stays_flat(x))
            elements = max([self._padded((batch, rows, channels, columns)), *flattened])
        elements = max(elements, op.values(*(x.shape for x in node.inputs)))
        for kind in kinds(node, self.engine):
            count(kind, elements)
        block = self.engine.channel_block
        if isinstance(op, ops.Softmax):
            count("softmax_row", prod(node.shape[:-1]) * min(node.shape[-1], block))
        for x in tensors if isinstance(op, ops.MatMul) else ():
            count("ragged" if x.shape[-1] % block else "operand", self._size(x))
        if op.work is ops.Work.LOOKUP and lanes > 1:
            counts["elements", "passes.wide_lookup"] = elements

    def _in_float(self, node: Node) -> bool:
        return node.element.dtype.kind == "f" and self.float_as == "fp16"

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
        if node.rank < 3 or not node.inputs or node in self.outputs or self._stays_flat(node):
            return node.size
        return self._padded(node.shape)

    def _stays_flat(self, node: Node) -> bool:
        """A sampler takes and gives flat tensors, so one that is only reshaped gets no padding."""
        touching = {type(x.op) for x in (node, *self.graph.readers[node])}
        return touching == {ops.Reshape, ops.GridSample}

    def _padded(self, shape: Shape) -> int:
        *outer, rows, columns, channels = shape
        side = self.engine.pixel_block if len(shape) == 4 and rows > 1 else 1
        pixels = prod(outer) * whole(rows, side) * whole(columns, side)
        return pixels * whole(channels, self.engine.channel_block)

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
