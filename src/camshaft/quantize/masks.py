"""Attention masks. A Softmax ignores whatever lies far below its row's peak, so a mask's -inf or
-1e9 need not set a range, and must not: every other value would become zero.
"""

from collections.abc import Container, Mapping

import numpy as np

from camshaft.ir import FLOAT, Graph, Node, Uses, build, ops, rewrite

HUGE = 1e4
MASK = 256.0  # deep enough for any logits that eight bits can resolve
NEGLIGIBLE = 12.0  # e^-12 is under half a step of a 16-bit probability


def tame(graph: Graph) -> Graph:
    """Huge constants on the way into a Softmax become MASK."""
    huge = {
        x.op
        for softmax in _softmaxes(graph)
        for node in _sum_into(softmax)
        for x in node.inputs
        if x.constant and x.element == FLOAT and np.abs(x.value).max() >= HUGE
    }

    def tamed(node: Node, _: Uses) -> Node | None:
        if not node.constant or node.op not in huge:
            return None
        return build.constant(
            np.where(abs(node.value) < HUGE, node.value, np.sign(node.value) * MASK)
        )

    return rewrite(graph, tamed)


def row_peaks(graph: Graph) -> dict[Node, Node]:
    """For each Softmax, a node that gives the largest logit of every row."""
    return {x: build.reduce("max", x.inputs[0], [-1]) for x in _softmaxes(graph)}


def floors(
    graph: Graph, lowest_peak: Mapping[Node, float], never_positive: Container[Node]
) -> dict[Node, tuple[float, bool]]:
    """How low a tensor's range need go, and whether it must go that low though no sample did."""
    found: dict[Node, tuple[float, bool]] = {}
    for softmax, peak in lowest_peak.items():
        terms = _sum_into(softmax)
        masks = [x for x in terms if x.op.label == "Mul" and any(map(_is_mask, x.inputs))]
        masks += [x for x in terms[1:] if not x.inputs and x in never_positive]
        found |= dict.fromkeys(masks, (-MASK, True))
        masked = bool(masks) or any(_is_mask(operand) for x in terms for operand in x.inputs)
        (logits,) = softmax.inputs
        while len(graph.readers[logits]) == 1 and logits not in graph.outputs.values():
            found[logits] = (min(float(peak) - NEGLIGIBLE, 0), masked)
            if not isinstance(logits.op, ops.Reshape | ops.Transpose):
                break
            (logits,) = logits.inputs
    return found


def _softmaxes(graph: Graph) -> list[Node]:
    return [x for x in graph.nodes if isinstance(x.op, ops.Softmax) and x.element == FLOAT]


def _is_mask(x: Node) -> bool:
    return x.constant and np.abs(x.value).max() == MASK


def _sum_into(softmax: Node) -> list[Node]:
    """The tensors that reach a Softmax through sums, moves and products with a constant."""
    found = list(softmax.inputs)
    for node in found:
        scales = node.op.label == "Mul" and any(x.constant for x in node.inputs)
        if scales or node.op.label in ("Add", "Sub") or isinstance(node.op, ops.Movement):
            found += [x for x in node.inputs if not x.constant and x not in found]
    return found
