"""Mixed precision: plans in order from the fastest to the most accurate."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from camshaft.cost import Work, serial_ms
from camshaft.cost.work import SPARSE_SHARE
from camshaft.ir import Node, ops, walk
from camshaft.quantize.islands import Islands
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.targets import Engine

WORTHWHILE = 0.002  # of the whole time: what narrowing one layer must save
PRICES = np.geomspace(1e3, 1e-7, 80)  # of time in noise, against the whole graph's
WIDE_NOISE = 1 / 150**2  # what is left of a tensor's noise at 16 bits


@dataclass(frozen=True)
class PrecisionLevel:
    plan: PrecisionPlan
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


def noise_of(quantizer: Quantizer, plan: PrecisionPlan) -> float:
    tensors = sum(
        choice.noise * (WIDE_NOISE if _touched(quantizer, group) <= plan.wide else 1)
        for group, choice in quantizer.tensors.items()
    )
    return tensors + sum(
        quantizer.weight_noise(layer, plan.weight_bits.get(layer, 8), layer in plan.sparse)
        for layer in quantizer.layers
    )


def widenings(
    quantizer: Quantizer, start: PrecisionPlan, allowed: Collection[Node], engine: Engine
) -> Iterator[PrecisionLevel]:
    """More at 16 bits each time. For its noise, no plan is predicted to be faster than a level."""
    graph, open_nodes = quantizer.graph, start.wide.union(allowed)
    groups = {group: _touched(quantizer, group) for group in quantizer.tensors}
    groups = {group: nodes for group, nodes in groups.items() if not nodes <= start.wide}
    noises = {x: quantizer.tensors[x].noise for x, nodes in groups.items() if nodes <= open_nodes}
    if not any(noises.values()):
        return
    costs = {x: _cost_ms(x, engine) if x in open_nodes else np.inf for x in quantizer.nodes}
    if quantizer.rules.wide_as_fp16:  # whose products can be far slower than at half the rate
        slower = max(1 / engine.speed.fp16 - 2, 0)
        for x in quantizer.layers:
            costs[x] += serial_ms(Work(array_macs=slower * x.macs), engine)
    boundaries = []
    for x in quantizer.statistics:
        pass_ms, nodes = serial_ms(Work(elements=x.size), engine), _touched(quantizer, [x])
        boundaries.append((nodes, engine.conversion_passes * pass_ms))
        # The caller, too, has more to do for a wide input or output.
        if x not in costs:
            costs |= {reader: costs[reader] + pass_ms / len(nodes) for reader in nodes}
        elif x in graph.outputs.values():
            costs[x] += engine.conversion_passes * pass_ms
    costs |= dict.fromkeys(start.wide, 0.0)
    islands = Islands(
        [(groups[group], noise) for group, noise in noises.items()], costs, boundaries
    )
    fair_price = sum(noises.values()) / (sum(costs[node] for node in open_nodes) + 1e-12)
    plan = start
    for price in fair_price * PRICES:
        wide = plan.wide | islands.best(price)
        spared = sorted((x for x in noises if groups[x] <= wide), key=lambda x: -noises[x])
        if len(spared) > len(plan.wide_tensors):
            plan = replace(plan, wide=wide, wide_tensors=tuple(group[0] for group in spared))
            yield PrecisionLevel(plan, max(noise_of(quantizer, plan), 1e-12))


def narrowings(
    quantizer: Quantizer,
    start: PrecisionPlan,
    allowed: Collection[tuple[Node, int]],
    engine: Engine,
) -> Iterator[PrecisionLevel]:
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
        yield PrecisionLevel(plan, total)


def _touched(quantizer: Quantizer, group: Collection[Node]) -> frozenset[Node]:
    """The nodes that must work at 16 bits for these tensors to be that wide."""
    readers = (reader for node in group for reader in quantizer.graph.readers[node])
    return quantizer.node_set.intersection([*group, *readers])


def _cost_ms(node: Node, engine: Engine, bits: int = 8, sparse: bool = False) -> float:
    """The time of a node with weights of that form."""
    if isinstance(node.op, ops.Reshape):
        return 0.0
    macs, weight_bytes = float(node.macs), sum(x.size for x in node.inputs if x.constant) * bits / 8
    if sparse:
        macs, weight_bytes = macs / engine.speed.sparse, weight_bytes * SPARSE_SHARE
    return float(serial_ms(Work(macs, elements=node.size, traffic_bytes=weight_bytes), engine))
