"""One layer for attention's queries, keys and values becomes a layer for each.

Each then has a scale of its own, and nothing is cut out of a tensor with five axes. The sums are
the same, so a quantized layer keeps its integers.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from camshaft.ir import Array, Graph, Node, Outcome, Uses, build, integer, ops, rewrite, rule
from camshaft.passes.weights import for_outputs, is_float_conv


def split_projections(graph: Graph) -> Graph:
    """Splits each layer that is only read in slices of channels, one of them by a product."""
    operands = (
        x for node in graph.operations if isinstance(node.op, ops.MatMul) for x in node.inputs
    )
    cuts = (x.behind(ops.Reshape | ops.Transpose) for x in operands)
    layers = {x.inputs[0].behind(ops.Reshape) for x in cuts if isinstance(x.op, ops.Slice)}
    fused = {x.id for x in layers if _is_dense(x) and _is_only_sliced(graph, x)}

    @rule()
    def own_layer(node: Node, op: ops.Slice, _: Uses) -> Outcome:
        layer = node.inputs[0].behind(ops.Reshape)
        if layer.id not in fused:
            return None
        x, *constants = layer.inputs
        kept = _channels(node, layer)
        return build.reshape(layer.on(x, *(for_outputs(y, kept) for y in constants)), node.shape)

    return rewrite(graph, own_layer) if fused else graph


def _is_dense(node: Node) -> bool:
    dense = isinstance(node.op, ops.Conv) and node.op.groups == 1
    fixed = dense and all(x.constant for x in node.inputs[1:])
    return fixed and (is_float_conv(node) or integer.is_integer(node))


def _is_only_sliced(graph: Graph, layer: Node) -> bool:
    parts = [_channels(x, layer) for x in _readers(graph, layer)]
    return all(map(len, parts)) and sum(map(len, parts)) <= layer.shape[3]


def _readers(graph: Graph, node: Node) -> Iterator[Node]:
    """Those beyond any reshapes. An output counts as its own reader."""
    if node in graph.outputs.values():
        yield node
    for x in graph.readers[node]:
        yield from _readers(graph, x) if isinstance(x.op, ops.Reshape) else [x]


def _channels(node: Node, layer: Node) -> Array:
    """Those that a Slice keeps of every pixel. There are none, if it does anything else."""
    if isinstance(node.op, ops.Slice):
        shape = node.inputs[0].shape
        for axis in range(node.rank):
            if prod(shape[axis:]) == layer.shape[3] and shape[:axis] == node.shape[:axis]:
                channels = np.arange(layer.shape[3]).reshape(shape[axis:])
                return ops.Slice(node.op.ranges[axis:]).evaluate(channels).ravel()
    return np.arange(0)
