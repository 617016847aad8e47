"""Quantizing without running the model, to ask what a graph would cost.

A draft's weights are right, and its ranges may not be.
"""

from collections.abc import Mapping

import numpy as np

from camshaft.ir import Graph, Node, build, integer, ops, rewrite
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import Statistics, activations, inherited, joint_bounds
from camshaft.targets import Rules

REACH, SPREAD = 4.0, 4.0  # of a made-up range: the least, and the ratio of the most to that
GOLDEN = 0.618  # its multiples, less their whole parts, never come close twice in a row


def draft_quantizer(
    graph: Graph, rules: Rules, known: Mapping[Node, Statistics] | None = None, alike: bool = False
) -> Quantizer:
    """Ranges that are not `known` are made up.

    Unless they are to be `alike`, they differ: equal ones would save a compiler its conversions.
    """
    found = inherited(graph, known or {})
    for place, node in enumerate(activations(graph)):
        if node in found:
            continue
        operands = [x for x in node.inputs if x in found]
        if alike:
            low, high = -REACH, REACH
        elif operands and integer.only_picks(node.op):
            low, high = joint_bounds(found, operands)
        else:
            reach = REACH * SPREAD ** (place * GOLDEN % 1)
            low, high = np.clip([-reach, reach], *ops.clamp_of(node.op))
        found[node] = made_up(low, high)
    return Quantizer(graph, found, Sensitivity(), rules)


def made_up(low: float, high: float) -> Statistics:
    ends = np.array([[low], [high]], np.float32)
    return Statistics(ends[:1], ends[1:], ends, ends[:, None])


def draft(quantizer: Quantizer, plan: PrecisionPlan) -> Graph:
    """Quantizes with min-max ranges, and weights rounded to nearest and pruned by their size."""
    converted = quantizer.convert(plan, clip=False)
    pruned = {converted.quantized_of[layer].inputs[1] for layer in plan.sparse}
    return rewrite(converted.graph, lambda x, _: _sparse(x) if x in pruned else None)


def _sparse(weights: Node) -> Node:
    """The larger two of every four are kept."""
    fours = weights.value.reshape(-1, 4).copy()
    np.put_along_axis(fours, np.argsort(np.abs(fours), axis=1)[:, :2], 0, axis=1)
    return build.constant(fours.reshape(weights.shape), weights.element)
