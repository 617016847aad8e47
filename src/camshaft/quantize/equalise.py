"""Scaling channels so that they use their tensor's range alike. The function does not change.

With a factor s for each class of channels, the noise on the outputs is

    over tensors:   (max s high - min s low)^2 / 12 x 255^2  x  sum of sensitivity / s^2
    over kernels:   (max |w| / s)^2 / 12 x 127^2             x  sum of sensitivity x s^2

which is convex in log s. Its minimum balances activations against the weights that read them, and
so is cross-layer equalisation too.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from camshaft.ir import Array, Graph, Node, build, remap, with_provenance
from camshaft.passes.weights import is_float_conv, per_input, reweighted
from camshaft.quantize import rescales
from camshaft.quantize.channels import FIXED, classes, sets_scale
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import Statistics
from camshaft.quantize.threads import one_thread

SHARPNESS = 32  # of the norm that stands in for a maximum, so that there is a gradient
LARGEST_FACTOR = 64.0


@dataclass(frozen=True)
class Term:
    """Sum over rows of (sum over sides of max(extent x s^sign))^2 x sum(gain x s^-2 sign)."""

    classes: Array  # [channels]
    extents: Array  # [sides, rows, channels]
    gains: Array  # [rows, channels]
    sign: int


@one_thread()
def equalise(
    graph: Graph,
    statistics: Mapping[Node, Statistics],
    sensitivity: Sensitivity,
    weight_step: float,
    rescaled: Mapping[Node, Array],
    wide: Collection[Node] = (),
) -> tuple[Graph, dict[Node, Statistics]]:
    """The equalised graph, and the statistics that follow for it: all but those of channel groups.

    `weight_step` is a weight's effective step, as a share of its kernel's largest.
    `wide` are the rescaled activations that will have 16 bits, and so can be scaled afterwards.
    """
    of = classes(graph, statistics, rescaled)
    terms = []
    for node, gains in sensitivity.channels.items():
        if sets_scale(graph, node):
            terms.append(Term(of[node], statistics[node].reach[:, None], gains[None] / 255**2, 1))
    for node in sensitivity.by_input:
        dense = is_float_conv(node) and node.inputs[1].shape[3] == node.inputs[0].shape[3] > 1
        if dense and of[node.inputs[0]].any():
            extents = np.abs(node.inputs[1].value).max(axis=(1, 2)).astype(np.float64)
            gains = sensitivity.weights(node) * weight_step**2
            terms.append(Term(of[node.inputs[0]], extents[None], gains, -1))
    factors = _solve(terms, 1 + max((int(own.max()) for own in of.values()), default=0))
    by_node = {node: factors[own] for node, own in of.items()}
    return _apply_factors(graph, statistics, by_node, rescaled, wide)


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


def _apply_factors(
    graph: Graph,
    statistics: Mapping[Node, Statistics],
    factors: Mapping[Node, Array],
    rescaled: Mapping[Node, Array],
    wide: Collection[Node],
) -> tuple[Graph, dict[Node, Statistics]]:
    later = {rescales.layer_of(x) for x in rescaled if x in wide or not rescales.gate_of(x)}
    known: set[Node] = set()
    derived: dict[Node, Statistics] = {}

    def scaled(node: Node, old: Node) -> Node:
        if old not in factors:
            known.add(node)
            return node
        own = np.ones_like(factors[old]) if old in later else factors[old]
        if is_float_conv(old) and (np.any(own != 1) or np.any(factors[old.inputs[0]] != 1)):
            weights = old.inputs[1].value / per_input(old, factors[old.inputs[0]])
            node = reweighted(node, weights * own[:, None, None, None], old.inputs[2].value * own)
        if old in rescaled:
            own = factors[old]
            made = (
                build.binary("mul", node, own)
                if old in wide
                else rescales.build_rescale(node, own, rescaled[old])
            )
            node = with_provenance(made, old.sources, known, old.id)
            if old in wide:
                derived[node.inputs[0]] = statistics[old]
            elif rescales.gate_of(old):  # which reads the layer as it was
                derived[node.inputs[1].inputs[0]] = statistics[rescales.layer_of(old)]
        known.add(node)
        seen = statistics[old]
        derived[node] = seen.through(lambda x: x * own) if np.any(own != 1) else seen
        return node

    even = remap(graph, scaled)
    return even, {node: derived[node] for node in even.nodes if node in derived}
