"""The noise that a plan is predicted to leave on the outputs, as a share of their signal."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from camshaft.ir import Node, ops, walk
from camshaft.quantize.islands import InFp16, Upgrade, WideInput
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer, RangeChoice
from camshaft.quantize.statistics import joint_bounds

WIDE_NOISE = 1 / 150**2  # what is left of a tensor's noise at 16 bits, over the same values
HALF_NOISE = 0.54 * 2.0**-20 / 12  # the variance of FP16's rounding, over the value's square
MOST_HALF_NOISE = 1e-3  # from one node
# Noise from inside a transformer falls mostly on a few unstable rows, so its mean square is tens of
# times that of a typical error. A head's noise is on every value, and a task feels all of it.
# The weight only says how soon the heads are widened, and they are too small for that to cost much.
# So any large value serves: docs/quantization.md has the figures from 1 to 4,096.
HEAD_WEIGHT = 64
MOST_HEAD_MACS = 0.02  # of the model's


def noise_of(quantizer: Quantizer, plan: PrecisionPlan) -> float:
    weight, taken = _weights(quantizer), upgrades(plan)
    rounded = (x for x in quantizer.layers if x not in plan.half)
    total = sum(weight[x] * _weight_noise(quantizer, plan, x) for x in rounded)
    for group, choice in quantizer.tensors.items():
        nodes, needed = touched(quantizer, group), to_widen(quantizer, group)
        if not needed <= taken or not quantizer.narrowing_readers(group) <= plan.half:
            total += weight[group[0]] * choice.noise
        elif not nodes <= plan.half:
            total += weight[group[0]] * _wide_noise(quantizer, group, choice)
    return total + _half_noise(quantizer, plan.half)


def gains(quantizer: Quantizer, plan: PrecisionPlan) -> Iterator[tuple[frozenset[Upgrade], float]]:
    """The upgrades that remove some of the noise only together, with how much they remove."""
    weight = _weights(quantizer)
    for group, choice in quantizer.tensors.items():
        nodes, products = touched(quantizer, group), quantizer.narrowing_readers(group)
        wide_noise = _wide_noise(quantizer, group, choice)
        left = wide_noise + _half_noise(quantizer, products)
        needed = to_widen(quantizer, group).union(map(InFp16, products))
        yield needed, weight[group[0]] * (choice.noise - left)
        if not quantizer.rules.wide_as_fp16:
            yield frozenset(map(InFp16, nodes)), wide_noise - _half_noise(quantizer, nodes)
    for layer in quantizer.layers:
        gain = _weight_noise(quantizer, plan, layer) - _half_noise(quantizer, [layer])
        yield frozenset([InFp16(layer)]), weight[layer] * gain


def suits_half(quantizer: Quantizer, node: Node) -> bool:
    """Whether FP16 resolves what matters in its values, which may vary little for their size."""
    return _half_noise(quantizer, [node]) < MOST_HALF_NOISE


def upgrades(plan: PrecisionPlan) -> frozenset[Upgrade]:
    inputs = map(WideInput, plan.wide - plan.narrow_inputs)
    return frozenset({*plan.wide, *map(InFp16, plan.half), *inputs})


def touched(quantizer: Quantizer, group: Collection[Node]) -> frozenset[Node]:
    """The nodes that must work at 16 bits for these tensors to be that wide."""
    readers = (y for x in group for y in quantizer.graph.readers[x] if x in y.data)
    return quantizer.node_set.intersection([*group, *readers])


def to_widen(quantizer: Quantizer, group: Collection[Node]) -> frozenset[Upgrade]:
    """The upgrades that make these tensors 16 bits wide."""
    nodes = touched(quantizer, group)
    readers = {x for x in nodes & quantizer.widening_layers if x.inputs[0] in group}
    return frozenset({*(nodes - readers.difference(group)), *map(WideInput, readers)})


def _weights(quantizer: Quantizer) -> defaultdict[Node, float]:
    """How much each node's noise counts: more in the small heads after a transformer."""
    graph, found = quantizer.graph, defaultdict[Node, float](lambda: 1)
    norms = [x for x in graph.operations if isinstance(x.op, ops.LayerNorm)]
    products = [x for x in graph.operations if isinstance(x.op, ops.MatMul)]
    heads = set(graph.operations).difference(walk([*norms, *products]))
    if norms and products and sum(x.macs for x in heads) < MOST_HEAD_MACS * graph.macs:
        found |= dict.fromkeys(heads, HEAD_WEIGHT)
    return found


def _weight_noise(quantizer: Quantizer, plan: PrecisionPlan, layer: Node) -> float:
    noise = quantizer.weight_noise(layer, plan.weight_bits.get(layer, 8), layer in plan.sparse)
    return noise * WIDE_NOISE if layer in plan.doubled else noise


def _wide_noise(quantizer: Quantizer, group: Collection[Node], choice: RangeChoice) -> float:
    """16 bits span all that was seen, however much of it 8 bits would clip."""
    low, high = joint_bounds(quantizer.statistics, group)
    wider = max((high - low) / (choice.range[1] - choice.range[0] or 1), 1)
    return choice.noise * min(WIDE_NOISE * wider**2, 1)


def _half_noise(quantizer: Quantizer, nodes: Collection[Node]) -> float:
    """That of rounding these nodes' results to FP16, and the operands that come from others."""
    rounded = {x for x in nodes if not isinstance(x.op, ops.Movement)}
    rounded |= {x for node in nodes for x in node.inputs if x not in nodes}
    relative = quantizer.sensitivity.relative
    return HALF_NOISE * sum(sorted(float(relative.get(x, 0)) for x in rounded))
