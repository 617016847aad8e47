"""Linear steps in a row are one convolution.

Sums, concats and per-channel factors on tensors x1..xn give M1 x1 + ... + Mn xn + b at each pixel,
which is a 1x1 convolution of their concat. Between the steps nothing is rounded any more.
"""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from camshaft.ir import (
    Array,
    Graph,
    Node,
    Outcome,
    Uses,
    Window,
    build,
    ending_in,
    ops,
    rule,
    trace,
)
from camshaft.passes import output_parts
from camshaft.passes.driver import is_float
from camshaft.passes.rewrites.lanes import MACS_PER_VALUE, dense_weights, is_dense, joins_channels
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite, by_rule
from camshaft.passes.weights import in_float_weights, is_float_conv


def _collapse(graph: Graph, chosen: Chosen) -> Graph:
    chains = _chains(graph)
    became: dict[Node, Node] = {}
    for old in graph.nodes:
        steps = chains.get(old, [])
        leaves = list(dict.fromkeys(x for step in steps for x in _varying(step) if x not in steps))
        if _pays(steps, leaves) and chosen(old):
            trace.applied("collapse", old)
            conv = _as_conv(steps, leaves, [became[x] for x in leaves])
            became[old] = replace(conv, id=old.id)
        else:
            became[old] = old.on(*(became[x] for x in old.inputs))
    return ending_in(graph, became)


def _chains(graph: Graph) -> dict[Node, list[Node]]:
    """By its last step, each chain whose other steps nothing else reads."""
    edges = {x for output in graph.outputs.values() for x in (output, *output_parts(output)[1])}
    joins = {x for x in graph.outputs.values() if isinstance(x.op, ops.Concat)}
    last: dict[Node, Node] = {}
    for node in reversed(graph.operations):
        if _is_linear(node) and node not in joins:
            ends = {last.get(reader) for reader in graph.readers[node]}
            inner = len(ends) == 1 and node not in edges and _is_open(node) and _may_vanish(node)
            last[node] = (ends.pop() if inner else None) or node
    chains: dict[Node, list[Node]] = {}
    for node in reversed(last):
        chains.setdefault(last[node], []).append(node)
    return chains


def _is_linear(node: Node) -> bool:
    if node.rank != 4 or not is_float(node) or not _varying(node):
        return False
    if isinstance(node.op, ops.Conv):
        return is_float_conv(node) and node.op.window == Window()
    if isinstance(node.op, ops.Binary) and node.op.function in ("add", "sub"):
        return all(x.shape == node.shape and not x.constant for x in node.inputs)
    return joins_channels(node) and not any(x.constant for x in node.inputs)


def _may_vanish(step: Node) -> bool:
    """A dense layer stays, unless it only mixes a sum's channels, as a pruned branch leaves it."""
    x = step.inputs[0]
    return not is_dense(step) or (ops.applies(x.op, "add") and x.shape == step.shape)


def _is_open(node: Node) -> bool:
    return ops.clamp_of(node.op) == ops.UNCLAMPED


def _varying(node: Node) -> list[Node]:
    return [x for x in node.inputs if not x.constant]


def _pays(steps: list[Node], leaves: list[Node]) -> bool:
    if len(steps) < 2 or all(joins_channels(step) or is_dense(step) for step in steps):
        return False
    macs = steps[-1].size * sum(x.shape[3] for x in leaves)
    saved = sum(step.macs if is_dense(step) else step.size * MACS_PER_VALUE for step in steps)
    return macs <= saved


def _as_conv(steps: list[Node], leaves: list[Node], operands: list[Node]) -> Node:
    """Each tensor is followed as a matrix [its channels, the leaves' channels and a 1]."""
    *starts, depth = accumulate((x.shape[3] for x in leaves), initial=0)
    maps = {
        x: np.eye(x.shape[3], depth + 1, start) for x, start in zip(leaves, starts, strict=True)
    }
    for step in steps:
        parts = [maps[x] for x in _varying(step)]
        if isinstance(step.op, ops.Conv):
            maps[step] = dense_weights(step)[:, 0, 0] @ parts[0]
            maps[step][:, -1] += step.inputs[2].value
        elif isinstance(step.op, ops.Binary):
            maps[step] = ops.Binary(step.op.function).evaluate(*parts)
        else:
            maps[step] = np.concatenate(parts)
    last, matrix = steps[-1], maps[steps[-1]]
    sources = tuple(dict.fromkeys(name for step in reversed(steps) for name in step.sources))
    x = build.concat(operands, 3)
    x = x if len(operands) == 1 else replace(x, sources=sources)
    conv = build.conv(x, matrix[:, None, None, :-1], matrix[:, -1])
    return replace(conv, op=ops.Conv(clamp=ops.clamp_of(last.op)), sources=sources)


@rule(guard=in_float_weights)
def _merge_convs(node: Node, op: ops.Conv, uses: Uses) -> Outcome:
    """A 1x1 convolution mixes the kernels of the convolution before it."""
    if not is_dense(node) or op.window != Window():
        return None
    first = node.inputs[0]
    if not (is_float_conv(first) and isinstance(first.op, ops.Conv) and _is_open(first)):
        return None
    macs = node.size * first.inputs[0].shape[3] * int(np.prod(first.op.window.kernel))
    if uses[first] > 1:
        return "the first convolution has another reader"
    if macs > node.macs + first.macs + first.size * 2 * MACS_PER_VALUE:
        return "one convolution would be more work than the two"
    matrix: Array = node.inputs[1].value[:, 0, 0]
    weights = np.tensordot(matrix, dense_weights(first), 1)
    bias = matrix @ first.inputs[2].value + node.inputs[2].value
    merged = ops.Conv(first.op.window, clamp=op.clamp)
    inputs = first.inputs[0], build.constant(weights), build.constant(bias)
    return replace(first, op=merged, inputs=inputs)


LINEAR_CHAINS = Rewrite("linear chains as convolutions", _collapse, exact=False)
MERGED_CONVS = Rewrite("consecutive convolutions merged", by_rule(_merge_convs), exact=False)
