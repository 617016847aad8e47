"""What a node asks of a plain core, which has no MAC array and no SRAM of its own."""

from collections.abc import Iterable

from camshaft.cost.timing import Work, time_ms
from camshaft.ir import Graph, Node, ops
from camshaft.targets import Engine


def stored_bytes(node: Node) -> int:
    return -(-node.size * node.element.width // 8)


def weight_bytes(graph: Graph) -> int:
    return sum(stored_bytes(node) for node in graph.nodes if node.constant)


def core_work(node: Node) -> Work:
    if isinstance(node.op, ops.Reshape | ops.Input | ops.Constant):
        return Work()
    activations = [x for x in (node, *node.inputs) if not x.constant]
    if isinstance(node.op, ops.Slice) and node.op.work is ops.Work.MOVE:
        activations = [node, node]  # it reads only what it keeps
    traffic = sum(stored_bytes(x) for x in node.inputs if x.constant)
    if isinstance(node.op, ops.Take | ops.GatherElements):  # it reads only what it takes
        traffic = min(traffic, node.nbytes)
    traffic += sum(x.nbytes for x in activations)
    elements = max(x.size for x in activations)
    if isinstance(node.op, ops.MaxPool | ops.AveragePool):
        elements = max(elements, node.size * node.op.window.kernel[0] * node.op.window.kernel[1])
    elements = max(elements, node.op.values(*(x.shape for x in node.inputs)))
    # Wider values fill more lanes. Indices and coordinates are few beside them.
    read = [x.element.dtype.itemsize for x in node.data if not x.constant]
    lanes = max([node.element.dtype.itemsize, *read])
    multiplied = read if isinstance(node.op, ops.Conv) else []  # it may write more than it reads
    return Work(
        array_macs=node.macs * max(multiplied, default=lanes),
        elements=elements * lanes,
        traffic_bytes=traffic,
        launches=1,
    )


def node_ms(node: Node, engine: Engine) -> float:
    return float(time_ms(core_work(node), engine))


def graph_ms(nodes: Iterable[Node], engine: Engine) -> float:
    """One call that runs these nodes in turn."""
    return engine.call_ms + sum(node_ms(node, engine) for node in nodes)
