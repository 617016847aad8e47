"""What it costs to run some nodes on the host."""

from camshaft.cost.roofline import node_ms
from camshaft.cost.timing import Work, serial_ms
from camshaft.partition import Placement
from camshaft.results import Fallback
from camshaft.targets import Target


def cost_fallbacks(placement: Placement, target: Target) -> tuple[Fallback, ...]:
    """One entry for each source node on the host. An island is a part on the host.

    Each pays for its work and for the tensors that cross to or from the target; the first of an
    island also pays for the call to the host, and for a further call if it cuts the target's work.
    """
    graph, on_host = placement.graph, placement.on_host
    islands = enumerate(part for part in placement.parts if part.on_host)
    between = {node for part in placement.parts[1:-1] for node in part.nodes}
    entries: dict[tuple[str, int], Fallback] = {}
    for node, island in ((x, number) for number, part in islands for x in part.nodes):
        runs = node is graph.results[node][0]  # further results come of the same run
        crossing = [x for x in set(node.inputs) if runs and x not in on_host and not x.constant]
        crossing += [node] if any(x not in on_host for x in graph.readers[node]) else []
        boundary_bytes = sum(x.nbytes for x in crossing)
        cost_ms = serial_ms(Work(traffic_bytes=boundary_bytes), target.host)
        cost_ms += node_ms(node, target.host) if runs else 0
        if all(island != seen for _, seen in entries):
            cost_ms += target.host.call_ms
            cost_ms += target.engine.call_ms if node in between else 0
        entry = Fallback(
            node=placement.owner(node).name,
            op=node.op.label,
            kind=node.op.kind,
            reason=on_host[node],
            cost_ms=cost_ms,
            boundary_bytes=boundary_bytes,
            macs=node.macs if runs else 0,
            island=island,
        )
        earlier = entries.get((entry.node, island))
        entries[entry.node, island] = _together(earlier, entry) if earlier else entry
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
