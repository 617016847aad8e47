"""Mixed precision: plans in order from the fastest to the most accurate."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from camshaft.ir import Node, ops, walk
from camshaft.quantize.quantizer import Plan, Quantizer
from camshaft.targets import Engine

WORTHWHILE = 0.002  # of the whole time: what narrowing one layer must save
WIDE_NOISE = 1 / 150**2  # what is left of a tensor's noise at 16 bits


@dataclass(frozen=True)
class Rung:
    plan: Plan
    noise: float  # predicted, as a share of the signal


def inner_layers(quantizer: Quantizer) -> list[Node]:
    """The layers that are neither the first nor the last on any path."""
    graph, layers = quantizer.graph, set(quantizer.layers)
    last = {x for node in walk(graph.outputs.values(), layers) for x in node.inputs}
    last |= set(graph.outputs.values())
    after_a_layer: set[Node] = set()
    for node in graph.nodes:
        if any(x in layers or x in after_a_layer for x in node.inputs):
            after_a_layer.add(node)
    return [node for node in quantizer.layers if node in after_a_layer and node not in last]


def can_be_sparse(layer: Node) -> bool:
    """Two in each four along the input channels."""
    return isinstance(layer.op, ops.Conv) and layer.inputs[1].shape[3] % 4 == 0


def noise_of(quantizer: Quantizer, plan: Plan) -> float:
    tensors = sum(
        choice.noise * (WIDE_NOISE if _touched(quantizer, group) <= plan.wide else 1)
        for group, choice in quantizer.tensors.items()
    )
    return tensors + sum(
        quantizer.weight_noise(layer, plan.weight_bits.get(layer, 8), layer in plan.sparse)
        for layer in quantizer.layers
    )


def widenings(
    quantizer: Quantizer, start: Plan, allowed: Collection[Node], engine: Engine
) -> Iterator[Rung]:
    """One more tensor at 16 bits each time: the one that removes most noise for its time."""
    plan, noise = start, noise_of(quantizer, start)
    cost = {node: _cost_ms(node, engine) for node in quantizer.nodes}
    waiting = {group: _touched(quantizer, group) for group in quantizer.tensors}
    waiting = {
        group: nodes
        for group, nodes in waiting.items()
        if not nodes <= plan.wide and all(node in allowed or node in plan.wide for node in nodes)
    }

    def worth(group: tuple[Node, ...]) -> float:
        added_ms = sum(cost[node] for node in waiting[group] - plan.wide)
        return quantizer.tensors[group].noise / (added_ms + 1e-12)

    while waiting:
        best = max(waiting, key=worth)
        wide = plan.wide | waiting[best]
        plan = replace(plan, wide=wide, wide_tensors=(*plan.wide_tensors, best[0]))
        for group in [group for group, nodes in waiting.items() if nodes <= wide]:
            noise -= quantizer.tensors[group].noise * (1 - WIDE_NOISE)
            del waiting[group]
        yield Rung(plan, max(noise, 1e-12))


def narrowings(
    quantizer: Quantizer, start: Plan, allowed: Collection[tuple[Node, int]], engine: Engine
) -> Iterator[Rung]:
    """One layer with fewer bits or sparse weights each time: the most time for the least noise."""
    rules = quantizer.rules
    least_ms = WORTHWHILE * sum(_cost_ms(node, engine) for node in quantizer.nodes)
    moves = []
    for layer in inner_layers(quantizer):
        sparsities = (False, True) if rules.sparsity and can_be_sparse(layer) else (False,)
        forms = [
            form for form in product(rules.weight_bits, sparsities) if (layer, form[0]) in allowed
        ]
        now = (8, layer in start.sparse)
        cost = {form: _cost_ms(layer, engine, *form) for form in (*forms, now)}
        worthwhile = [
            form for form in forms if cost[now] - cost[form] > least_ms and form[1] >= now[1]
        ]
        noise = {form: quantizer.weight_noise(layer, *form) for form in (*worthwhile, now)}
        while faster := [form for form in worthwhile if cost[form] < cost[now]]:
            prices = [(noise[form] - noise[now]) / (cost[now] - cost[form]) for form in faster]
            form = faster[np.argmin(prices)]
            moves.append((min(prices), layer, form, noise[form] - noise[now]))
            now = form
    plan, total = start, noise_of(quantizer, start)
    for _, layer, (bits, sparse), added in sorted(moves, key=lambda move: move[0]):
        sparse_layers = plan.sparse | {layer} if sparse else plan.sparse - {layer}
        plan = replace(plan, weight_bits={**plan.weight_bits, layer: bits}, sparse=sparse_layers)
        total += added
        yield Rung(plan, total)


def _touched(quantizer: Quantizer, group: Collection[Node]) -> frozenset[Node]:
    """The nodes that must work at 16 bits for these tensors to be that wide."""
    readers = (reader for node in group for reader in quantizer.graph.readers[node])
    return quantizer.node_set.intersection([*group, *readers])


def _cost_ms(node: Node, engine: Engine, bits: int = 8, sparse: bool = False) -> float:
    """Only to rank the moves, so work and traffic add: a roofline would call most moves free."""
    if isinstance(node.op, ops.Reshape):
        return 0.0
    weight_bytes = (
        sum(x.size for x in node.inputs if x.constant) * bits / 8 * (0.625 if sparse else 1)
    )
    cycles = (
        node.macs / engine.macs_per_cycle / (1 + sparse) + node.size / engine.elements_per_cycle
    )
    return cycles / (engine.clock_mhz * 1e3) + weight_bytes / (engine.bandwidth_gb_s * 1e6)
