"""Rotating residual streams, so that no channel stands out (as in QuaRot).

The rotation R goes into the weights: a layer that writes the stream becomes R W, and one that reads
it W R'. It is random but for two directions. It keeps the vector of ones, for the norms' sake. And
it takes the direction of the longest rows, which in a few "massive" tokens can be forty times the
usual length, to a pattern of +-1: the least range that such a length can have.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from camshaft.execute.floating import Observer
from camshaft.ir import Array, Graph, Node, build, ops, trace, with_provenance
from camshaft.ir.rewrite import ending_in
from camshaft.quantize.statistics import SampleFeeds
from camshaft.quantize.transformer.streams import (
    Stream,
    is_affine,
    measures_length,
    reads_linearly,
    rotated_operands,
    streams_of,
    writes_linearly,
)

EXTREME_ROWS = 8  # of a tensor in each sample, by length and again by peak
MOST_CHANNELS = 2048  # finding a rotation takes their cube in time
MOST_SHARE = 0.2  # of added work, against that of the stream's layers
LEAST_GAIN, PRICE = 1.1, 2.0  # by which the ranges must narrow: always, and for that share


@trace.named_pass("rotate")
def rotate_streams(graph: Graph, samples: SampleFeeds) -> Graph:
    streams = []
    for stream in streams_of(graph):
        if not 2 < stream.channels <= MOST_CHANNELS:
            trace.declined("rotation", stream.tensors[0], f"it has {stream.channels} channels")
        elif stream.added_macs >= MOST_SHARE * stream.macs:
            trace.declined("rotation", stream.tensors[0], "too few layers could take it in")
        else:
            streams.append(stream)
    rounded = [x for each in streams for x in each.tensors if not isinstance(x.op, ops.Movement)]
    extremes = _extreme_rows(graph, rounded, samples) if streams else {}
    rotations: dict[Node, Array] = {}
    for seed, stream in enumerate(streams):
        rows = [extremes[x].reshape(-1, stream.channels) for x in stream.tensors if x in extremes]
        if (rotation := _worthwhile_rotation(stream, rows, seed)) is None:
            trace.declined("rotation", stream.tensors[0], "its ranges would gain too little")
        else:
            trace.applied("rotation", stream.tensors[0])
            rotations |= dict.fromkeys(stream.tensors, rotation)
    return rotated(graph, rotations) if rotations else graph


def _extreme_rows(graph: Graph, nodes: Iterable[Node], samples: SampleFeeds) -> dict[Node, Array]:
    """The rows that set each tensor's range, now or once rotated, in units of a usual row."""
    observer, found = Observer(graph, nodes), defaultdict(list)
    for feeds in samples:
        for node, values in observer.run(feeds).items():
            rows = values.reshape(-1, node.shape[-1])
            lengths, peaks = np.linalg.norm(rows, axis=1), np.abs(rows).max(axis=1)
            kept = np.union1d(*(np.argsort(x)[-EXTREME_ROWS:] for x in (lengths, peaks)))
            found[node].append((rows[kept], np.median(lengths)))
    extremes = {}
    for node, parts in found.items():
        rows, lengths = zip(*parts, strict=True)
        extremes[node] = np.concatenate(rows) / np.mean(lengths)
    return {node: x for node, x in extremes.items() if np.isfinite(x).all() and np.ptp(x)}


def _worthwhile_rotation(stream: Stream, tensors: list[Array], seed: int) -> Array | None:
    """Each tensor's rounding leaves noise in proportion to the square of its range."""
    if not tensors:
        return None
    rows = np.concatenate(tensors)
    rows -= rows.mean(axis=1, keepdims=True)
    rotation = flattening(np.linalg.eigh(rows.T @ rows)[1][:, -1], seed)
    before = np.linalg.norm([np.ptp(x) for x in tensors])
    after = np.linalg.norm([np.ptp(x @ rotation.T) for x in tensors])
    least = LEAST_GAIN + PRICE * stream.added_macs / stream.macs
    return rotation if before > least * after else None


def flattening(direction: Array, seed: int) -> Array:
    """A random rotation that keeps the ones, and takes a direction of mean zero to +-1."""
    size, random = len(direction), np.random.default_rng(seed)

    def basis(second: Array) -> Array:
        vectors = np.vstack([np.ones(size), second, random.standard_normal((size - 2, size))])
        q, r = np.linalg.qr(vectors.T)
        return np.asarray(q * np.copysign(1, np.diagonal(r)))

    signs = random.permutation(np.resize([1, -1], size))
    return np.asarray(basis(signs) @ basis(direction).T, np.float32)


def rotated(graph: Graph, rotations: Mapping[Node, Array]) -> Graph:
    """The same function, with the tensors of some streams rotated."""
    became: dict[Node, Node] = {}
    restored: dict[Node, Node] = {}

    def product(x: Node, matrix: Array, old: Node) -> Node:
        whole = np.kron(np.eye(x.shape[-1] // len(matrix), dtype=np.float32), matrix)
        return with_provenance(build.dense(x, whole), old.sources, {x})

    def plain(x: Node) -> Node:
        if x in rotations and x not in restored:
            restored[x] = product(became[x], rotations[x].T, x)
        return restored.get(x, became[x])

    for old in graph.nodes:
        rotation = rotations.get(old)
        if rotation is not None and (operands := rotated_operands(old)):
            turned = {x: build.constant(_turned(x.value, rotation)) for x in operands if x.constant}
            inputs = (turned.get(x, became[x]) if x in operands else plain(x) for x in old.inputs)
            became[old] = old.on(*inputs)
            continue
        if reads_linearly(old) and old.inputs[0] in rotations:
            weights = _turned(_dense_weights(old), rotations[old.inputs[0]])
            node = _with_weights(old, became[old.inputs[0]], weights, old.inputs[2].value)
        else:
            blind = measures_length(graph, old)
            node = old.on(*(became[x] if blind else plain(x) for x in old.inputs))
        if rotation is not None and writes_linearly(old):
            weights, bias = _dense_weights(node), _turned(node.inputs[2].value, rotation)
            blocks = weights.reshape(-1, len(rotation), weights[0].size)
            weights = (rotation @ blocks).reshape(weights.shape)
            node = _with_weights(node, node.inputs[0], weights, bias)
        elif rotation is not None:
            restored[old], node = node, product(node, rotation, old)
        became[old] = node
    return ending_in(graph, {x: plain(x) for x in graph.outputs.values()})


def _turned(values: Array, rotation: Array) -> Array:
    return np.asarray(values.reshape(-1, len(rotation)) @ rotation.T).reshape(values.shape)


def _dense_weights(layer: Node) -> Array:
    weights = layer.inputs[1].value
    return np.diag(weights.ravel())[:, None, None] if is_affine(layer) else weights


def _with_weights(layer: Node, x: Node, weights: Array, bias: Array) -> Node:
    op = ops.Conv() if is_affine(layer) else layer.op
    return replace(layer, op=op, inputs=(x, build.constant(weights), build.constant(bias)))
