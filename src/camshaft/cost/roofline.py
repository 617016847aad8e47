"""A node takes as long as the slower of its arithmetic and its memory traffic."""

from collections.abc import Iterable

from camshaft.ir import Graph, Node, ops
from camshaft.targets import Engine


def stored_bytes(node: Node) -> int:
    return -(-node.size * node.element.width // 8)


def weight_bytes(graph: Graph) -> int:
    return sum(stored_bytes(node) for node in graph.nodes if node.constant)


def node_ms(node: Node, engine: Engine, sram_bytes: int = 0) -> float:
    """Activations cost no traffic where those of the node fit in `sram_bytes` together."""
    if isinstance(node.op, ops.Reshape | ops.Input | ops.Constant):
        return 0.0
    activations = [x for x in (node, *node.inputs) if not x.constant]
    activation_bytes = sum(x.nbytes for x in activations)
    traffic = sum(stored_bytes(x) for x in node.inputs if x.constant)
    if isinstance(node.op, ops.Take | ops.GatherElements):  # it reads only what it takes
        traffic = min(traffic, node.nbytes)
    traffic += activation_bytes if activation_bytes > sram_bytes else 0
    elements = max(x.size for x in activations)
    if isinstance(node.op, ops.MaxPool | ops.AveragePool):
        elements = max(elements, node.size * node.op.window.kernel[0] * node.op.window.kernel[1])
    elements = max(elements, node.op.values(*(x.shape for x in node.inputs)))
    cycles = max(node.macs / engine.macs_per_cycle, elements / engine.elements_per_cycle)
    cycles *= max(x.element.dtype.itemsize for x in activations)  # wider values fill more lanes
    cycles_per_ms = engine.clock_mhz * 1e3
    busy_ms = max(cycles / cycles_per_ms, traffic / (engine.bandwidth_gb_s * 1e6))
    return engine.layer_cycles / cycles_per_ms + busy_ms


def graph_ms(nodes: Iterable[Node], engine: Engine, sram_bytes: int = 0) -> float:
    """One call that runs these nodes in turn."""
    return engine.call_ms + sum(node_ms(node, engine, sram_bytes) for node in nodes)
