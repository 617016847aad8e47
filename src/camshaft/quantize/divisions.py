"""Divisions by values that come near zero, as in x / (sum(x) + epsilon).

The quotient is tame, but its reciprocal is not: where the sum is 0 it is 1 / epsilon, and a range
that holds that leaves all other values at zero.
"""

from collections.abc import Mapping

import numpy as np

from camshaft.ir import FLOAT, Graph, Node, ops
from camshaft.passes.weights import is_layer
from camshaft.quantize.statistics import Statistics

# The ratio of a reciprocal's largest value to its least, at which the least has only a few steps.
BEYOND_8_BITS, BEYOND_16_BITS = 64, 4096
RARE = 0.01  # the share of its values that may be smaller still


def divisions(graph: Graph, seen: Mapping[Node, Statistics], ratio: float) -> set[Node]:
    """The nodes from the sum to the quotient, for each divisor that spans more than that ratio."""
    poles = {x for x in graph.operations if x in seen and _span(x, seen) > ratio}
    quotients = {x for x in poles if ops.applies(x.op, "div")}
    divisors, wild = set(poles), poles - quotients
    for node in reversed(graph.operations) if poles else ():
        readers = graph.readers[node]
        divides = (x in divisors and (x not in quotients or node is x.inputs[1]) for x in readers)
        if readers and all(divides) and _is_step(node):
            divisors.add(node)
    for node in graph.operations if poles else ():
        if is_layer(node) or node.element != FLOAT:
            continue
        if not wild.isdisjoint(node.inputs):
            (wild if _is_step(node) and not _tames(node) else quotients).add(node)
        elif ops.applies(node.op, "log") and node.inputs[0] in quotients:
            quotients.add(node)
    return divisors | wild | quotients


def _span(node: Node, seen: Mapping[Node, Statistics]) -> float:
    """The largest factor that the node gives or applies, over the least that is not rare."""
    if ops.applies(node.op, "reciprocal", "rsqrt"):
        own, power = seen[node], 1
    elif ops.applies(node.op, "div") and node.inputs[1] in seen:
        own, power = seen[node.inputs[1]], -1
    else:
        return 0
    rows, ends = (
        np.abs(x[np.isfinite(x) & (x != 0)], dtype=float) ** power
        for x in (own.rows, np.array([own.low, own.high]))
    )
    return float(ends.max(initial=rows.max()) / np.quantile(rows, RARE)) if rows.size else 0


def _is_step(node: Node) -> bool:
    """Whether it is a function of one float tensor, and no layer."""
    variables = {x for x in node.inputs if not x.constant}
    kinds = ops.Unary | ops.Binary | ops.Reduce | ops.Movement | ops.Conv
    alone = len(variables) == 1 and variables.pop().element == FLOAT
    return alone and isinstance(node.op, kinds) and not is_layer(node)


def _tames(node: Node) -> bool:
    """Whether a huge operand leaves a modest result."""
    if isinstance(node.op, ops.Unary):
        with np.errstate(all="ignore"):
            return bool(np.abs(node.op.evaluate(np.array(1e12))) < 100)
    return ops.applies(node.op, "min") or ops.clamp_of(node.op)[1] < np.inf
