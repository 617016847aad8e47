"""Mixed precision: plans in order from the fastest to the most accurate."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from camshaft.cost import Work, serial_ms
from camshaft.cost.work import SPARSE_SHARE
from camshaft.ir import Node, ops, walk
from camshaft.quantize.islands import InFp16, Islands, Upgrade, WideInput
from camshaft.quantize.noise import gains, noise_of, suits_half, to_widen, touched, upgrades
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.unquantized import around_grids
from camshaft.targets import Engine

WORTHWHILE = 0.002  # of the whole time: what narrowing one layer must save
PRICES = np.geomspace(1e3, 1e-7, 80)  # of time in noise, against the whole graph's
DOUBLED_LEAVE = (0.5, 0.25, 0.12, 0.06, 0.02, 0)  # of the weights' noise, at each level
FP16_CONVERSION = 8  # times one between integers, by QNN's estimates for single FP16 nodes
FP16_WEIGHTS = 0.1  # of a layer's time: what they add where a wide layer is in FP16 anyway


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


def widenings(
    quantizer: Quantizer,
    start: PrecisionPlan,
    allowed: Collection[Node],
    engine: Engine,
    in_half: Collection[Node] = (),
) -> Iterator[PrecisionLevel]:
    """More at 16 bits each time. For its noise, no plan is predicted to be faster than a level.

    The nodes that are `allowed` may become wide, and those `in_half` may become FP16.
    """
    taken = upgrades(start)
    finer = set() if quantizer.rules.wide_as_fp16 else around_grids(quantizer.graph)
    halves = [InFp16(x) for x in in_half if x not in finer and suits_half(quantizer, x)]
    possible: set[Upgrade] = {*taken, *allowed, *halves, *map(WideInput, allowed)}
    costs = _upgrade_costs_ms(quantizer, possible, engine)
    costs |= dict.fromkeys(taken, 0.0)
    spared = [(x, gain) for x, gain in gains(quantizer, start) if gain > 0 and not x <= taken]
    spared = [(x, gain) for x, gain in spared if all(costs.get(y, np.inf) < np.inf for y in x)]
    if not spared:
        return
    boundaries: list[tuple[Collection[Upgrade], float]] = []
    for x in quantizer.statistics:
        nodes = touched(quantizer, [x])
        convert_ms = engine.conversion_passes * serial_ms(Work(elements=x.size), engine)
        boundaries.append((to_widen(quantizer, [x]), convert_ms))
        if in_half and not quantizer.rules.wide_as_fp16:
            start_ms = serial_ms(Work(launches=1), engine)
            half_ms = FP16_CONVERSION * convert_ms + start_ms
            boundaries.append(([InFp16(node) for node in nodes], half_ms))
    islands = Islands(spared, costs, boundaries)
    all_wide: list[Upgrade] = [*quantizer.nodes, *map(WideInput, quantizer.widening_layers)]
    whole_ms = sum(costs[x] for x in all_wide if costs[x] < np.inf)
    fair_price = min(sum(gain for _, gain in spared), 1) / (whole_ms + 1e-12)
    noisiest = sorted(quantizer.tensors, key=lambda group: -quantizer.tensors[group].noise)
    groups = [(x[0], to_widen(quantizer, x)) for x in noisiest]
    groups = [(x, needed) for x, needed in groups if not needed <= taken]
    least = noise_of(quantizer, start)
    for price in fair_price * PRICES:
        if (chosen := islands.best(price)) <= taken:
            continue
        taken |= chosen
        wide = quantizer.node_set & taken
        plan = replace(
            start,
            wide=wide,
            wide_tensors=tuple(x for x, needed in groups if needed <= taken),
            narrow_inputs=frozenset(
                x for x in wide & quantizer.widening_layers if WideInput(x) not in taken
            ),
            half=frozenset(x for x in wide if InFp16(x) in taken),
        )
        if (noise := max(noise_of(quantizer, plan), 1e-12)) < least:
            yield PrecisionLevel(plan, least := noise)


def doublings(
    quantizer: Quantizer, start: PrecisionPlan, pinned: Collection[Node], engine: Engine
) -> Iterator[PrecisionLevel]:
    """More layers with doubled weights each time: the most noise for the least time first."""
    changed = {*pinned, *start.narrow_inputs, *start.sparse, *start.weight_bits}
    layers = [x for x in quantizer.layers if x in start.wide - changed and x.inputs[1].constant]
    noise = {x: quantizer.weight_noise(x, 8) for x in layers}
    layers.sort(key=lambda x: -noise[x] / (_cost_ms(x, engine) + 1e-12))
    left = sum(noise.values()) - np.cumsum([noise[x] for x in layers])
    counts = (np.sum(left > share * sum(noise.values())) + 1 for share in DOUBLED_LEAVE)
    least = noise_of(quantizer, start)
    for count in counts:
        plan = replace(start, doubled=frozenset(layers[:count]))
        if (total := max(noise_of(quantizer, plan), 1e-12)) < least:
            yield PrecisionLevel(plan, least := total)


def _upgrade_costs_ms(
    quantizer: Quantizer, possible: Collection[Upgrade], engine: Engine
) -> dict[Upgrade, float]:
    """The time that each node takes more at 16 bits, and more again in FP16."""
    graph, as_fp16 = quantizer.graph, quantizer.rules.wide_as_fp16
    costs: dict[Upgrade, float] = {x: _cost_ms(x, engine) for x in quantizer.nodes}
    for x in quantizer.nodes:
        if x.op.work is ops.Work.LOOKUP:
            costs[x] += serial_ms(Work(elements=engine.passes.wide_lookup * x.size), engine)
    share = FP16_WEIGHTS if as_fp16 else 1
    costs |= {InFp16(x): share * costs[x] for x in quantizer.nodes}
    if as_fp16:  # whose products can be far slower than at half the rate
        slower = max(1 / engine.speed.fp16 - 2, 0)
        for x in quantizer.layers:
            costs[x] += serial_ms(Work(array_macs=slower * x.macs), engine)
    for x in quantizer.widening_layers:  # only its input's width slows the products
        result_ms = serial_ms(Work(elements=x.size), engine)
        costs[WideInput(x)], costs[x] = costs[x] - result_ms, result_ms
    # The caller, too, has more to do for a wide input or output.
    for x in quantizer.statistics:
        pass_ms, needed = serial_ms(Work(elements=x.size), engine), to_widen(quantizer, [x])
        if x not in costs:
            costs |= {reader: costs[reader] + pass_ms / len(needed) for reader in needed}
        elif x in graph.outputs.values():
            costs[x] += engine.conversion_passes * pass_ms
    return {x: cost if x in possible else np.inf for x, cost in costs.items()}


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


def _cost_ms(node: Node, engine: Engine, bits: int = 8, sparse: bool = False) -> float:
    """The time of a node with weights of that form."""
    if isinstance(node.op, ops.Reshape):
        return 0.0
    macs, weight_bytes = float(node.macs), sum(x.size for x in node.inputs if x.constant) * bits / 8
    if sparse:
        macs, weight_bytes = macs / engine.speed.sparse, weight_bytes * SPARSE_SHARE
    return float(serial_ms(Work(macs, elements=node.size, traffic_bytes=weight_bytes), engine))
