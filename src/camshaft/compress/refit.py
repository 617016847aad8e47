"""Fitting a student's layers, in order, to the teacher's values from the inputs that they get.

It is linear least squares, and needs neither labels nor gradients. Each layer also makes up for
some of the error of those before it.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from camshaft.compress.replacements import is_sum
from camshaft.compress.student import Student
from camshaft.compress.survey import TINY, Rows, finite
from camshaft.ir import Array, Graph, Node, ops, remap
from camshaft.passes.weights import is_float_conv, reweighted
from camshaft.quantize.moments import by_group, patches_at
from camshaft.quantize.refit import LARGEST_KERNEL, Track, run_alone, untracked
from camshaft.quantize.rounding import Hessian
from camshaft.quantize.spool import Spool
from camshaft.quantize.statistics import SampleFeeds

# Of each input's variance, by which a weight is held where it was: always, and for each weight
# that a row must inform.
DAMPING, DOUBT = 1e-3, 0.1


def refit(
    student: Student, wanted: Rows, samples: SampleFeeds, track: Track = untracked
) -> dict[str, Array]:
    """Gives weights and biases for `with_weights`. `wanted` was drawn from the same samples."""
    graph, aims, spool = student.graph, student.aims, Spool()
    layers = [x for x in graph.operations if x in aims and is_float_conv(x)]
    ends = {x: _sum_after(student, x) or (x, None) for x in layers}
    waiting = Counter(x for node in graph.operations for x in set(node.inputs))
    fitted: dict[str, Array] = {}
    if not layers:
        return fitted
    for feeds in samples:
        for node in graph.inputs:
            spool.append(node, feeds[node.name])
    for place, old in enumerate(track(graph.operations, "Refitting", len(graph.operations))):
        node = old
        if old in ends:
            end, skip = ends[old]
            pixels = wanted.pixels(aims[end].teacher)
            rows = aims[end].of(wanted.unclamped(aims[end].teacher))
            if skip:
                pairs = zip(spool.read(skip), pixels, strict=True)
                rows -= np.concatenate([x.reshape(-1, x.shape[-1])[own] for x, own in pairs])
            node = _fitted(node, patches_at(node, spool.read(old.inputs[0]), pixels), rows)
            fitted |= {f"{place}.{index}": node.inputs[index].value for index in (1, 2)}
        for value in run_alone(node, old, spool, len(samples), graph) if waiting[old] else ():
            spool.append(old, value)
        for x in set(old.inputs):
            waiting[x] -= 1
            if not waiting[x]:
                spool.drop(x)
    return fitted


def with_weights(graph: Graph, fitted: Mapping[str, Array]) -> Graph:
    """The graph for which they were fitted, with those weights and biases."""
    places = {node: place for place, node in enumerate(graph.operations)}

    def change(node: Node, old: Node) -> Node:
        if f"{places.get(old)}.1" not in fitted:
            return node
        return reweighted(node, fitted[f"{places[old]}.1"], fitted[f"{places[old]}.2"])

    return remap(graph, change)


def _sum_after(student: Student, layer: Node) -> tuple[Node, Node] | None:
    """The sum that a layer ends in, and its other operand, for whose errors it can then make up."""
    graph, last = student.graph, layer
    while ops.clamp_of(layer.op) == ops.UNCLAMPED and last not in graph.outputs.values():
        node, *others = graph.readers[last]
        if others or node.shape[-1:] != layer.shape[-1:]:
            break
        if is_sum(node) and node in student.aims:
            skip = node.inputs[node.inputs[0] is last]
            return (node, skip) if graph.nodes.index(skip) < graph.nodes.index(layer) else None
        if not isinstance(node.op, ops.Reshape):
            break
        last = node
    return None


def _fitted(layer: Node, patches: Array, wanted: Array) -> Node:
    """Ridge regression towards the weights that it has. A very large kernel gets only its bias."""
    start = by_group(layer, layer.inputs[1].value)
    groups, inputs, outputs = start.shape
    x = patches.reshape(*patches.shape[:2], groups, -1).transpose(2, 0, 1, 3)
    x = finite(x.reshape(groups, -1, inputs))
    y = wanted.reshape(-1, groups, outputs).swapaxes(0, 1)
    mean, aim = (each.mean(axis=1, keepdims=True, dtype=np.float64) for each in (x, y))
    if inputs <= LARGEST_KERNEL:
        x -= mean.astype(np.float32)
        scatter = x.mT @ x
        variances = np.einsum("gii->gi", scatter)  # a view
        share = DAMPING + DOUBT * inputs / len(wanted)
        floor = np.square(mean[:, 0]) * len(wanted) * 1e-6 + TINY
        variances += share * (variances + 0.1 * variances.mean(axis=1, keepdims=True)) + floor
        errors = y - aim.astype(np.float32) - x @ start
        start = start + Hessian(scatter).solve(x.mT @ errors)
    weights = start.swapaxes(1, 2).reshape(layer.inputs[1].shape)
    return reweighted(layer, weights, (aim - mean @ start).ravel())
