"""What it costs to run some nodes on the host."""

from collections.abc import Container, Mapping

from camshaft.cost.roofline import node_ms
from camshaft.ir import Graph, Node
from camshaft.results import Fallback
from camshaft.targets import Target


def turns(graph: Graph, on_host: Container[Node]) -> dict[Node, int]:
    """When each node runs, with the fewest hand-overs: even on the target, and odd on the host."""
    turn: dict[Node, int] = {}
    for node in graph.nodes:
        earliest = max((turn[operand] for operand in node.inputs), default=0)
        turn[node] = earliest + (earliest % 2 != (node in on_host))
    return turn


def in_turns(graph: Graph, on_host: Container[Node]) -> list[Node]:
    """The operations, in the order in which they then run."""
    return sorted(graph.operations, key=turns(graph, on_host).__getitem__)


def islands(graph: Graph, on_host: Container[Node]) -> dict[Node, int]:
    """For each host node, the turn of the host in which it runs."""
    return {node: turn // 2 for node, turn in turns(graph, on_host).items() if node in on_host}


def cost_fallbacks(
    graph: Graph, on_host: Mapping[Node, str], target: Target
) -> tuple[Fallback, ...]:
    """One entry for each source node among `on_host`, which maps nodes to reasons.

    Each pays for its work and for the tensors that cross to or from the target; the first of an
    island also pays for the call to the host, and for the call back.
    """
    entries: dict[tuple[str, int], Fallback] = {}
    for node, island in islands(graph, on_host).items():
        crossing = [x for x in set(node.inputs) if x not in on_host and not x.constant]
        crossing += [node] if any(x not in on_host for x in graph.readers[node]) else []
        boundary_bytes = sum(x.nbytes for x in crossing)
        cost_ms = node_ms(node, target.host) + boundary_bytes / (target.host.bandwidth_gb_s * 1e6)
        if all(island != seen for _, seen in entries):
            cost_ms += target.host.call_ms + target.engine.call_ms
        entry = Fallback(
            node=node.name,
            op=node.op.label,
            reason=on_host[node],
            cost_ms=cost_ms,
            boundary_bytes=boundary_bytes,
            macs=node.macs,
            island=island,
        )
        earlier = entries.get((node.name, island))
        entries[node.name, island] = _together(earlier, entry) if earlier else entry
    return tuple(entries.values())


def _together(first: Fallback, second: Fallback) -> Fallback:
    """Conversions around a host node are part of it, and give it neither its name nor reason."""
    sums = {
        key: getattr(first, key) + getattr(second, key)
        for key in ("cost_ms", "boundary_bytes", "macs")
    }
    return (
        second
        if first.op in ("Convert", "Reshape", "Transpose") and second.op != "Convert"
        else first
    ).model_copy(update=sums)
