"""Attention a band of queries at a time, so that its scores stay in the cache.

Every layer between the two products works row by row, so no bit of the result changes.
"""

from dataclasses import replace

import numpy as np

from camshaft.codegen.abi import ENUMS
from camshaft.codegen.program import round_up
from camshaft.ir import Node, Uses, build, integer, ops

BAND_BYTES = 1 << 18
LEAST_HEAD_BYTES = 1 << 15  # smaller ones would be mostly steps
MOST_BANDS = 256
BY_ROWS = ops.Softmax | ops.Unary | ops.Convert | ops.Binary


def in_bands(node: Node, uses: Uses) -> Node | None:
    layers = _layers(node, uses)
    if not layers:
        return None
    scores = layers[0]
    *heads, rows, _ = scores.shape
    count = scores.size // (rows * scores.shape[-1])
    large = scores.nbytes > 2 * BAND_BYTES and scores.nbytes // count >= LEAST_HEAD_BYTES
    if not large or count > MOST_BANDS or node.shape[:-1] != scores.shape[:-1]:
        return None
    band_bytes = max(BAND_BYTES, scores.nbytes // MOST_BANDS)
    band = round_up(band_bytes * rows * count // scores.nbytes + 1, ENUMS["CONV_BLOCK"])
    parts = []
    for head in np.ndindex(*heads):
        spans = [range(index, index + 1) for index in head]
        matrices = {x: _part(x.inputs[1], spans) for x in (scores, node)}
        for start in range(0, rows, band):
            here, made = [*spans, range(start, min(start + band, rows))], dict[Node, Node]()
            for layer in (*layers, node):
                inputs = [
                    made.get(x) or _part(x, here) for x in layer.inputs[: 2 - (layer in matrices)]
                ]
                inputs += [matrices[layer]] if layer in matrices else []
                made[layer] = replace(layer, inputs=tuple(inputs), turn=0)
            parts.append(made[node])
    return build.reshape(build.concat(parts, -2), node.shape)


def _layers(node: Node, uses: Uses) -> list[Node]:
    """From the product of queries and keys up to this product's first operand; else none."""
    if not isinstance(node.op, ops.MatMul) or not integer.is_integer(node):
        return []
    layers, x = [], node.inputs[0]
    while isinstance(x.op, BY_ROWS | ops.MatMul) and uses[x] == 1 and integer.is_integer(x):
        layers.append(x)
        if isinstance(x.op, ops.MatMul):
            return layers[::-1]
        whole = [each for each in x.inputs if each.inputs and each.shape == x.shape]
        if not whole:
            break
        x = whole[0]
    return []


def _part(x: Node, spans: list[range]) -> Node:
    """Of its leading axes, but for those along which it is broadcast."""
    whole = [range(size) for size in x.shape]
    kept = [span if len(every) > 1 else every for span, every in zip(spans, whole, strict=False)]
    ranges = (*kept, *whole[len(kept) :])
    if ranges == tuple(whole):
        return x
    part = build.apply(ops.Slice(ranges), x)
    return build.constant(part.op.evaluate(x.value), x.element) if x.constant else part
