"""The layers of a profile, from the best figures that there are for each."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate

from camshaft.cost import LayerCost, layer_costs
from camshaft.ir import Graph, Node, ops
from camshaft.memory import lifetimes
from camshaft.partition import Placement
from camshaft.results import Fallback, Latency
from camshaft.results.profile import LayerProfile
from camshaft.targets import Engine, Target

_AROUND = ops.Convert | ops.Reshape | ops.Transpose


def peak_macs_per_s(engine: Engine) -> float:
    return engine.macs_per_cycle * engine.clock_mhz * 1e6


def layers_of(
    placement: Placement,
    target: Target,
    latency: Latency,
    fallback: Sequence[Fallback],
    sram_bytes: int | None,
) -> dict[Node, LayerProfile]:
    """Their times add up to the latency, less its call."""
    graph, on_host = placement.graph, placement.on_host
    costs = layer_costs(graph, target, on_host=on_host, sram_bytes=sram_bytes)
    times_ms = _times_ms(placement, costs, latency, fallback)
    layers, names, order = {}, _names(placement), placement.order
    reasons = _reasons(placement, fallback)
    for node, live_bytes, handed_on in zip(order, *_live(graph, order), strict=True):
        cost, figure, ms = costs[node], placement.figures.get(node), times_ms[node]
        engine = target.host if node in on_host else target.engine
        peak = (node not in on_host and placement.peak_macs_per_s) or peak_macs_per_s(engine)
        held_bytes = live_bytes if sram_bytes is None else min(live_bytes, sram_bytes)
        layers[node] = LayerProfile(
            name=names[node],
            sources=placement.owner(node).sources,
            op=node.op.label,
            shape=node.shape,
            macs=node.macs,
            bytes=cost.touched_bytes,
            intensity=node.macs / max(cost.touched_bytes, 1),
            ms=ms,
            source=figure.source if figure else "model-estimate",
            utilisation=min(node.macs / (ms * 1e-3 * peak), 1) if ms else 0,
            bound=(figure and figure.bound) or cost.bound,
            live_bytes=live_bytes,
            sram_bytes=held_bytes if not figure or figure.sram_bytes is None else figure.sram_bytes,
            handed_on_bytes=handed_on,
            placement=engine.name,
            on_target=node not in on_host,
            reason=reasons.get(node),
        )
    return layers


def _reasons(placement: Placement, fallback: Sequence[Fallback]) -> dict[Node, str]:
    """The conversions around a host node are there for the same reason as it is."""
    listed = {entry.node: entry.reason for entry in fallback}
    return {
        node: listed.get(placement.owner(node).name, own) if isinstance(node.op, _AROUND) else own
        for node, own in placement.on_host.items()
    }


def _names(placement: Placement) -> dict[Node, str]:
    """Of the nodes that came from one source node, the one with most work gets its bare name."""
    names: dict[Node, str] = {}
    taken: set[str] = set()
    counts: Counter[str] = Counter()
    for node in sorted(
        placement.graph.operations, key=lambda x: (-x.macs, isinstance(x.op, _AROUND))
    ):
        name = stem = placement.owner(node).name
        while name in taken:
            counts[stem] += 1
            name = f"{stem}#{counts[stem] + 1}"
        names[node] = name
        taken.add(name)
    return names


def _times_ms(
    placement: Placement,
    costs: Mapping[Node, LayerCost],
    latency: Latency,
    fallback: Sequence[Fallback],
) -> dict[Node, float]:
    untimed = {x: placement.owner(x).name for x in placement.on_host if x not in placement.figures}
    alike = Counter(untimed.values())
    on_host = {
        node: sum(entry.cost_ms for entry in fallback if entry.node == name) / alike[name]
        for node, name in untimed.items()
    }
    others = {
        node: placement.figures.get(node, cost).ms
        for node, cost in costs.items()
        if node not in on_host
    }
    host_ms = latency.fallback_ms if on_host else 0
    return _shared(on_host, host_ms) | _shared(others, latency.ms - latency.call_ms - host_ms)


def _shared(weights: Mapping[Node, float], total_ms: float) -> dict[Node, float]:
    total = sum(weights.values())
    return {
        node: max(total_ms, 0) * (weight / total if total else 1 / len(weights))
        for node, weight in weights.items()
    }


def _live(graph: Graph, order: Sequence[Node]) -> tuple[list[int], list[int]]:
    """For each operation, the bytes of activations that exist while it runs, and after it."""
    stored_as: dict[Node, Node] = {}
    for node in graph.nodes:
        stored_as[node] = stored_as[node.inputs[0]] if isinstance(node.op, ops.Reshape) else node
    steps = [graph.inputs, *((x, *x.inputs) for x in order), graph.outputs.values()]
    touched = ([stored_as[x] for x in step if not stored_as[x].constant] for step in steps)
    made, freed = [0] * (len(steps) + 1), [0] * (len(steps) + 1)
    for lifetime in lifetimes(touched, lambda node: node.nbytes).values():
        made[lifetime.start] += lifetime.size_bytes
        freed[lifetime.stop] += lifetime.size_bytes
    during = list(accumulate(new - old for new, old in zip(made, freed, strict=True)))[1:-2]
    return during, [size - spent for size, spent in zip(during, freed[2:], strict=False)]
