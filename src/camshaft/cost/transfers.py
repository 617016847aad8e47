"""The bytes that a node moves, by the kind of transfer: short ones waste most of each burst."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from camshaft.cost.demand import Counts
from camshaft.cost.product import Product, parts
from camshaft.cost.vector import cuts_blocks
from camshaft.ir import Graph, Node, ops
from camshaft.targets import Engine

WIDEST_STRIDE = 3


@dataclass(frozen=True)
class Dma:
    graph: Graph
    engine: Engine
    padded_size: Callable[[Node], int]

    def count(
        self,
        counts: Counts,
        node: Node,
        product: Product | None,
        sizes: Mapping[Node, int],
        loaded: Mapping[Node, float],
        reads: Mapping[Node, float],
        written_bytes: int,
    ) -> None:
        """`sizes` are all its operands' bytes. Those `loaded` from DRAM are so often in `reads`."""

        def count(kind: str, size: float) -> None:
            counts["traffic_bytes", f"transfers.{kind}"] += size

        block = self.engine.output_block
        for x, size in loaded.items():
            if x.constant:
                count("weights", size * reads.get(x, 1))
                if block and product:
                    pixels = product.images * product.height * product.width
                    count("weights_again", size * (parts(pixels, block[0]) - 1))
            else:
                times = parts(product.outputs, block[1]) if block and product else reads.get(x, 1)
                count(self._read(x), size * times * self._stored_share(x))
        if block and node.op.work is ops.Work.TRANSPOSE:
            count("transpose", sum(sizes.values()) * parts(node.shape[-1], block[1]))
        if product and max(product.stride) > WIDEST_STRIDE:
            count("wide_stride", sizes[node.inputs[0]])
        written = "flat_write" if self._is_flat(node) else "write"
        count(written, written_bytes * self._stored_share(node))

    def _read(self, x: Node) -> str:
        """Pixels of exactly one block are read as one run."""
        channels, block = (1, *x.shape)[-1], self.engine.channel_block
        if not self._is_flat(x):
            return "read"
        return "thin_read" if channels <= 2 * block and channels != block else "flat_read"

    def _is_flat(self, x: Node) -> bool:
        """Whether it lies in plain rows, as a port does, and what a Reshape reads or gives."""
        block, users = self.engine.channel_block, (x, *self.graph.readers[x])
        viewed = any(isinstance(y.op, ops.Reshape) or cuts_blocks(y, block) for y in users)
        return viewed or not x.inputs or x in self.graph.outputs.values()

    def _stored_share(self, x: Node) -> float:
        return x.size / max(self.padded_size(x), 1) if self._is_flat(x) else 1
