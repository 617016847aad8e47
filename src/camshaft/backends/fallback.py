"""What back ends share about the nodes on the host."""

from camshaft.cost import uncosted
from camshaft.errors import InputError
from camshaft.ir import Graph, Node, ops
from camshaft.partition import Placement
from camshaft.results import Build


def refuse_tflite_operators(graph: Graph, npu: str) -> None:
    """Refuses a carried operator that ONNX Runtime, on the NPU's host, could not run."""
    for node in graph.operations:
        if isinstance(op := node.op, ops.Opaque) and op.format == "tflite":
            raise InputError(
                f"Node '{node.name}' ({op.op_type}) runs neither on {npu} ({op.reason}) nor in "
                "ONNX Runtime beside it. Export the model as ONNX, or without that operator."
            )


def fallen_back(predicted: Placement, build: Build) -> dict[Node, str]:
    """The nodes that `build.fallback` names, and the conversions that it counts with them."""
    reasons = {(x.node, op): x.reason for x in build.fallback for op in (x.op, "Convert")}
    kinds = {x: (predicted.owner(x).name, x.op.label) for x in predicted.graph.operations}
    return {node: reasons[kind] for node, kind in kinds.items() if kind in reasons}


def counting_unknown_work(graph: Graph, build: Build) -> Build:
    """Marks each host operator of unknown work as `uncosted`, if its back end has not."""
    latency, on_host = build.latency, {entry.node for entry in build.fallback}
    nodes = (node for node in graph.operations if node.name in on_host)
    count = max(latency.uncosted, len(uncosted(nodes, measured=latency.source == "measured")))
    return build.model_copy(update={"latency": latency.model_copy(update={"uncosted": count})})
