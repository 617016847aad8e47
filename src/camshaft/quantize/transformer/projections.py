"""Finding the layers whose channels are attention's queries, keys and values, head by head.

Exporters split and join heads in many ways, so each channel is followed through the moves.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from camshaft.ir import Array, Graph, Node, build, ops, trace
from camshaft.passes.driver import by_constant, is_float
from camshaft.quantize.transformer.streams import is_dense, writes_linearly


@dataclass(frozen=True)
class Projection:
    """An operand of a product, made of channels of one layer that nothing else reads."""

    layer: Node
    operand: Node  # [..., row, channel]
    channels: Array  # the layer's: [head, channel]
    matrices: Array  # the operand's, of which a head has one for each window: [head, window]
    gain: float  # by which it was multiplied on the way


@dataclass(frozen=True, eq=False)
class Scores:
    keys: Projection
    queries: Projection | None  # without which the keys can only be shifted
    asking: Node  # the queries as an operand
    peaks: Node  # of each query's scores


@dataclass(frozen=True, eq=False)
class Mixture:
    values: Projection
    readers: dict[Node, Array]  # each layer's inputs that are mixtures of them: [head, channel]


def products_of(graph: Graph) -> Iterator[Scores | Mixture]:
    """The products before and after each softmax whose basis is free."""
    for softmax in graph.operations:
        if not isinstance(softmax.op, ops.Softmax) or not is_float(softmax):
            continue
        if scores := _product_before(graph, softmax):
            keys, queries = _projection(graph, scores, 1, -2), _projection(graph, scores, 0)
            if keys and scores.inputs[0].shape[:-2] == scores.shape[:-2]:
                paired = queries and np.array_equal(keys.matrices, queries.matrices)
                peaks = build.reduce("max", scores, [-1])
                yield Scores(keys, queries if paired else None, scores.inputs[0], peaks)
            else:
                trace.declined("heads", scores, "its keys are not a layer's own channels")
        if mixture := _product_after(graph, softmax):
            values = _projection(graph, mixture, 1)
            if values and (readers := _readers(graph, mixture, values)):
                yield Mixture(values, readers)
            else:
                trace.declined("heads", mixture, "its values do not go from one layer to others")


def _product_before(graph: Graph, node: Node) -> Node | None:
    """None, unless a number that is added to one of its rows changes nothing."""
    for x in dict.fromkeys(node.inputs):
        if x.size != node.size or len(graph.readers[x]) > 1 or x in graph.outputs.values():
            continue
        if isinstance(x.op, ops.MatMul) and is_float(x):
            return x
        passes = _keeps_rows(x) or x.op == ops.Binary("add") or _scalar(x) is not None
        if passes and (found := _product_before(graph, x)):
            return found
    return None


def _product_after(graph: Graph, node: Node) -> Node | None:
    for x in graph.readers[node]:
        if isinstance(x.op, ops.MatMul) and x.inputs[0] is node:
            return x
        if _keeps_rows(x) and (found := _product_after(graph, x)):
            return found
    return None


def _keeps_rows(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape) and node.shape[-1:] == node.inputs[0].shape[-1:]


def _scalar(node: Node) -> float | None:
    found = by_constant(node, "mul")
    return found[1].item() if found and found[1].size == 1 and found[1].any() else None


def _gain(node: Node) -> float | None:
    """What a node that only moves or scales its first operand's values multiplies them by."""
    moves = isinstance(node.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Gather)
    return 1.0 if moves else _scalar(node)


def _ends(
    graph: Graph, node: Node, labels: Array, gain: float = 1.0
) -> Iterator[tuple[Node | None, Node, Array, float]]:
    """Follows a label on each value to all that use it: (reader, its operand, labels, gain)."""
    if node in graph.outputs.values():
        yield None, node, labels, gain
    for reader in graph.readers[node]:
        if (own := _gain(reader)) is None:
            yield reader, node, labels, gain
        else:
            moved = reader.op.evaluate(labels) if isinstance(reader.op, ops.Movement) else labels
            yield from _ends(graph, reader, moved, gain * own)


def _projection(graph: Graph, product: Node, index: int, axis: int = -1) -> Projection | None:
    """That of a product's operand, whose channels lie along `axis`."""
    layer = operand = product.inputs[index]
    while _gain(layer) is not None:
        layer = layer.inputs[0]
    broadcast = operand.shape[:-2] != product.shape[:-2]
    if not (is_dense(layer) and writes_linearly(layer)) or broadcast or len({*product.inputs}) < 2:
        return None
    ends = list(_ends(graph, layer, np.broadcast_to(np.arange(layer.shape[3]), layer.shape)))
    *_, labels, gain = own = next(end for end in ends if end[:2] == (product, operand))
    labels = np.moveaxis(labels, axis, -1)
    labels = labels.reshape(-1, *labels.shape[-2:])
    channels, heads, counts = np.unique(labels[:, 0], False, True, True, axis=0)
    shared = any(np.isin(end[2], channels).any() for end in ends if end is not own)
    overlap = np.unique(channels).size < channels.size
    if shared or overlap or np.ptp(counts) or np.any(labels != labels[:, :1]):
        return None
    matrices = np.argsort(heads.ravel(), kind="stable").reshape(len(channels), -1)
    order = np.argsort(matrices[:, 0])
    rows = build.move_axis(operand, axis, -1)
    return Projection(layer, rows, channels[order], matrices[order], gain)


def _readers(graph: Graph, product: Node, values: Projection) -> dict[Node, Array]:
    """Nothing, unless only unpadded layers read the product, and each all of its channels."""
    places = np.arange(values.channels.size).reshape(values.channels.shape)
    heads = np.argsort(values.matrices, axis=None) // values.matrices.shape[1]
    labels = np.broadcast_to(places[heads].reshape(*product.shape[:-2], 1, -1), product.shape)
    found = {}
    for layer, _, moved, gain in _ends(graph, product, labels):
        if not layer or not isinstance(layer.op, ops.Conv) or not is_dense(layer):
            return {}
        read = moved[0, 0, 0]
        whole = np.all(moved == read) and np.array_equal(np.sort(read), places.ravel())
        if any(layer.op.window.pads) or gain != 1 or not whole:
            return {}
        found[layer] = np.argsort(read).reshape(places.shape)
    return found
