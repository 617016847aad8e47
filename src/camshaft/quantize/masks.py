"""Attention masks. A Softmax ignores whatever lies far below its row's peak, so a mask's -inf or
-1e9 need not set a range, and must not: every other value would become zero.
"""

from collections.abc import Container, Mapping

import numpy as np

from camshaft.ir import FLOAT, Graph, Node, build, ops, remap, trace, with_provenance
from camshaft.ir.attention import decompose_attention
from camshaft.passes.driver import is_float
from camshaft.passes.sentinels import HUGE, is_huge

MASK = 256.0  # deep enough for any logits that eight bits can resolve
NEGLIGIBLE = 12.0  # e^-12 is under half a step of a 16-bit probability


@trace.named_pass("masks")
def tame(graph: Graph) -> Graph:
    """Huge constants on the way into a Softmax become MASK, and a Select of one becomes a sum.

    Attention is decomposed first, as the quantizer needs its inner tensors. Logits that are also an
    output keep their values.
    """
    graph = decompose_attention(graph)
    shown = {x for output in graph.outputs.values() for x in _terms(output)}
    terms = {x for softmax in _softmaxes(graph) for x in _terms(*softmax.inputs)} - shown
    masking = {x for x in terms if is_float(x) and not x.macs and any(map(is_huge, x.inputs))}
    known: set[Node] = set()

    def tamed(node: Node, old: Node) -> Node:
        node = with_provenance(_tamed(node), old.sources, known) if old in masking else node
        known.add(node)
        return node

    return remap(graph, tamed) if masking else graph


def _tamed(node: Node) -> Node:
    inputs = [
        build.constant(np.where(abs(x.value) < HUGE, x.value, np.sign(x.value) * MASK))
        if is_huge(x)
        else x
        for x in node.inputs
    ]
    if not isinstance(node.op, ops.Select):
        return node.on(*inputs)
    if (index := _masked_branch(node)) is None:
        return node
    where = inputs[0] if index == 1 else build.binary("sub", 1, inputs[0])
    return build.binary("add", inputs[3 - index], build.binary("mul", where, inputs[index]))


def _masked_branch(node: Node) -> int | None:
    """Which operand of a Select is a mask's value."""
    branches = enumerate(node.inputs) if isinstance(node.op, ops.Select) else ()
    return next((i for i, x in branches if i and is_huge(x) and x.value.max() <= -HUGE), None)


def row_peaks(graph: Graph) -> dict[Node, Node]:
    """For each Softmax, a node that gives the largest logit of every row."""
    return {x: build.reduce("max", x.inputs[0], [-1]) for x in _softmaxes(graph)}


def floors(
    graph: Graph, lowest_peak: Mapping[Node, float], never_positive: Container[Node]
) -> dict[Node, tuple[float, bool]]:
    """How low a tensor's range need go, and whether it must go that low though no sample did."""
    found: dict[Node, tuple[float, bool]] = {}
    for softmax, peak in lowest_peak.items():
        terms = _terms(*softmax.inputs)
        masks = [x for x in terms if ops.applies(x.op, "mul") and any(map(_is_mask, x.inputs))]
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


def _terms(total: Node) -> list[Node]:
    """The tensors that reach one through sums, masks, moves and products with a constant."""
    found = [total]
    for node in found:
        if (index := _masked_branch(node)) and (kept := node.inputs[3 - index]) not in found:
            found.append(kept)
        scales = ops.applies(node.op, "mul") and any(x.constant for x in node.inputs)
        if scales or ops.applies(node.op, "add", "sub") or isinstance(node.op, ops.Movement):
            found += [x for x in node.inputs if not x.constant and x not in found]
    return found
