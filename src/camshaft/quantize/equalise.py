"""Scaling channels so that they use their tensor's range alike. The function does not change.

With a factor s for each class of channels, the noise on the outputs is

    over tensors:   (max s high - min s low)^2 / 12 x 255^2  x  sum of sensitivity / s^2
    over kernels:   (max |w| / s)^2 / 12 x 127^2             x  sum of sensitivity x s^2

which is convex in log s. Its minimum balances activations against the weights that read them, and
so is cross-layer equalisation too.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from camshaft.ir import Array, Graph, Node, build, credit, integer, ops
from camshaft.passes.weights import is_float_conv, per_input, reweighted
from camshaft.quantize.channels import FIXED, classes
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import Statistics

SHARPNESS = 32  # of the norm that stands in for a maximum, so that there is a gradient
LARGEST_FACTOR = 32.0  # a channel quieter than this in calibration may only have been asleep
WORTH_A_BRIDGE = 0.1, 1e-3  # the noise it must remove: as a share of all, and of the signal
CHANNEL_GROUPS = 4
GATES = {"silu": ops.Unary("sigmoid"), "hardswish": ops.Unary("hardsigmoid", (1 / 6, 0.5))}


@dataclass(frozen=True)
class Term:
    """Sum over rows of (sum over sides of max(extent x s^sign))^2 x sum(gain x s^-2 sign)."""

    classes: Array  # [channels]
    extents: Array  # [sides, rows, channels]
    gains: Array  # [rows, channels]
    sign: int


def equalise(
    graph: Graph,
    statistics: Mapping[Node, Statistics],
    sensitivity: Sensitivity,
    weight_step: float,
) -> Graph:
    """`weight_step` is a weight's effective step, as a share of its kernel's largest."""
    bridged = _bridges(graph, statistics, sensitivity)
    of = classes(graph, statistics, bridged)
    terms = []
    for node, gains in sensitivity.channels.items():
        if _is_rounded(graph, node):
            extents = np.array([statistics[node].high, -statistics[node].low], np.float64)
            floor = np.where(extents.any(axis=0), 0, extents.max() / 4)  # a channel never seen
            terms.append(
                Term(of[node], np.maximum(extents, floor)[:, None], gains[None] / 255**2, 1)
            )
    for node, gains in sensitivity.weights.items():
        if is_float_conv(node) and node.inputs[1].shape[3] == node.inputs[0].shape[3] > 1:
            extents = np.abs(node.inputs[1].value).max(axis=(1, 2)).astype(np.float64)
            terms.append(Term(of[node.inputs[0]], extents[None], gains * weight_step**2, -1))
    factors = _solve(terms, 1 + max(int(own.max()) for own in of.values()))
    return _rescale(graph, {node: factors[own] for node, own in of.items()}, bridged)


def _is_rounded(graph: Graph, node: Node) -> bool:
    """Whether its range sets a step: what only a Concat reads takes the Concat's."""
    readers = graph.readers[node]
    if len(readers) == 1 and isinstance(readers[0].op, ops.Concat):
        return False
    return isinstance(node.op, ops.Concat) or not integer.only_picks(node.op)


def _bridges(
    graph: Graph, statistics: Mapping[Node, Statistics], sensitivity: Sensitivity
) -> dict[Node, Array]:
    """The activations that block factors which would be worth more operators, with their groups."""

    def noise(node: Node) -> tuple[float, float]:
        """As it is, and as it would be with a range for each channel."""
        (low, high), gains = statistics[node].bounds, sensitivity.channels.get(node, np.zeros(1))
        spans = np.maximum(statistics[node].high - statistics[node].low, 0).astype(np.float64)
        return (high - low) ** 2 * gains.sum() / 12 / 255**2, (spans**2 * gains).sum() / 12 / 255**2

    total = sum(noise(node)[0] for node in statistics if _is_rounded(graph, node))
    of = classes(graph, statistics, {})
    bridged = {}
    for node in statistics:
        conv = node.inputs[0] if isinstance(node.op, ops.Unary) else node
        if not is_float_conv(conv) or np.any(of[node] != FIXED) or node in graph.outputs.values():
            continue
        readers = graph.readers[node]
        alone = conv is node or graph.readers[conv] == (node,)
        gain = sum(now - then for now, then in map(noise, {conv, node}))
        if not alone or not all(map(is_float_conv, readers)):
            continue
        if gain < max(WORTH_A_BRIDGE[0] * total, WORTH_A_BRIDGE[1]):
            continue
        if _gate(node):
            bridged[node] = np.arange(node.shape[-1])
        elif conv.inputs[1].shape[3] in (conv.inputs[0].shape[3], 1):
            spans = statistics[node].high - statistics[node].low
            halvings = -np.log2(np.maximum(spans / spans.max(), 1e-9)) // 1.5
            bridged[node] = np.unique(
                np.minimum(halvings, CHANNEL_GROUPS - 1), return_inverse=True
            )[1]
    return bridged


def _gate(node: Node) -> ops.Unary | None:
    return GATES.get(node.op.function) if isinstance(node.op, ops.Unary) else None


def _solve(terms: list[Term], count: int) -> Array:
    """The factor of each class. Terms that share no class are solved apart."""
    owner = np.arange(count)
    terms = [
        term for term in terms if term.classes.any() and term.gains.any() and term.extents.any()
    ]
    for term in terms:
        linked = owner[term.classes[term.classes != FIXED]]
        owner[np.isin(owner, linked)] = linked[0]
    problems = defaultdict(list)
    for term in terms:
        problems[owner[term.classes.max()]].append(term)
    logs = np.zeros(count)
    for first, problem in problems.items():
        if any(term.sign > 0 for term in problem):
            logs[owner == first] = _minimise(problem, np.flatnonzero(owner == first), count)
    return np.exp(logs).astype(np.float32)


def _minimise(terms: list[Term], free: Array, count: int) -> Array:
    from scipy.optimize import minimize

    peaks = [np.maximum(term.extents.max(axis=2), 1e-30) for term in terms]
    powers = [
        (t.extents / peak[..., None]) ** SHARPNESS + 1e-200
        for t, peak in zip(terms, peaks, strict=True)
    ]

    def noise(free_logs: Array) -> tuple[float, Array]:
        logs, slopes, total = np.zeros(count), np.zeros(count), 1e-300
        logs[free] = free_logs
        for term, peak, power in zip(terms, peaks, powers, strict=True):
            own = term.sign * logs[term.classes]
            raised, damped = np.exp(SHARPNESS * own), np.exp(-2 * own)
            sums = power @ raised
            sides = peak * sums ** (1 / SHARPNESS)
            span, gain = sides.sum(axis=0), term.gains @ damped
            total += span**2 @ gain
            by_span = np.tensordot(span * gain * sides / sums, power, 2) * raised
            by_gain = span**2 @ term.gains * damped
            slopes += np.bincount(term.classes, 2 * term.sign * (by_span - by_gain), count)
        return float(np.log(total)), slopes[free] / total

    limit = np.log(LARGEST_FACTOR)
    bounds = [(-limit / 2, limit)] * len(free)
    options = {"maxiter": 60}
    return np.asarray(
        minimize(noise, np.zeros(len(free)), jac=True, bounds=bounds, options=options).x
    )


def _rescale(graph: Graph, factors: Mapping[Node, Array], bridged: Mapping[Node, Array]) -> Graph:
    became: dict[Node, Node] = {}
    for old in graph.nodes:
        node = old.on(*(became[x] for x in old.inputs))
        if is_float_conv(old) and old in factors:
            weights = old.inputs[1].value / per_input(old, factors[old.inputs[0]])
            grouped = any(
                x in bridged and not _gate(x)
                for x in (old, *graph.readers[old][:1])
                if x is old or not is_float_conv(x)
            )
            own = np.ones_like(factors[old]) if grouped else factors[old]
            node = reweighted(node, weights * own[:, None, None, None], old.inputs[2].value * own)
        if old in bridged:
            made = (
                _gated(node, factors[old])
                if _gate(old)
                else _in_groups(node, factors[old], bridged[old])
            )
            node = credit(made, old.sources, set(became.values()))
        became[old] = node
    return replace(graph, outputs={name: became[node] for name, node in graph.outputs.items()})


def _gated(node: Node, factors: Array) -> Node:
    """s f(x) = (s x) gate(x), where a depthwise layer gets x back from s x."""
    (scaled,), gate = node.inputs, _gate(node)
    assert gate
    unscaled = build.conv(scaled, 1 / factors.reshape(-1, 1, 1, 1))
    return build.binary("mul", scaled, build.apply(gate, unscaled))


def _in_groups(node: Node, factors: Array, groups: Array) -> Node:
    """Each group of channels has its own layer and activation, and is scaled after them."""
    conv = node if is_float_conv(node) else node.inputs[0]
    x, weights, bias = conv.inputs
    parts = []
    for group in np.unique(groups):
        kept = np.flatnonzero(groups == group)
        if isinstance(conv.op, ops.Conv) and conv.op.groups > 1:
            inputs = build.take(x, 3, kept // (conv.shape[3] // x.shape[3]))
            op: ops.Op = replace(conv.op, groups=len(kept))
        else:
            inputs, op = x, conv.op
        constants = build.constant(weights.value[kept]), build.constant(bias.value[kept])
        part = replace(conv, op=op, inputs=(inputs, *constants))
        parts.append(build.binary("mul", part if conv is node else node.on(part), factors[kept[0]]))
    return build.take(build.concat(parts, 3), 3, np.argsort(np.argsort(groups, kind="stable")))
