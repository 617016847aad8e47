"""Reading a build's fallbacks back onto its graph."""

from camshaft.cost import uncosted
from camshaft.ir import Graph, Node
from camshaft.partition import Placement
from camshaft.results import Build


def fallen_back(predicted: Placement, build: Build) -> dict[Node, str]:
    """The nodes that `build.fallback` names, and the conversions that it counts with them."""
    reasons = {(x.node, op): x.reason for x in build.fallback for op in (x.op, "Convert")}
    kinds = {x: (predicted.causes.get(x, x).name, x.op.label) for x in predicted.graph.operations}
    return {node: reasons[kind] for node, kind in kinds.items() if kind in reasons}


def counting_unknown_work(graph: Graph, build: Build) -> Build:
    """With each host operator of unknown work as `uncosted`, if its back end has not said so."""
    latency, on_host = build.latency, {entry.node for entry in build.fallback}
    nodes = (node for node in graph.operations if node.name in on_host)
    count = max(latency.uncosted, len(uncosted(nodes, measured=latency.source == "measured")))
    return build.model_copy(update={"latency": latency.model_copy(update={"uncosted": count})})
