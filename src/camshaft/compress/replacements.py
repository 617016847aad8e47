"""Cheaper stand-ins: a linear layer for a block, low-rank factors, and simpler activations."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from camshaft.compress.elimination import thinned
from camshaft.compress.groups import mixes_channels
from camshaft.compress.student import Aim, Cut, Edit, hollow_layer
from camshaft.compress.survey import TINY, Survey, covariance, regression
from camshaft.ir import FLOAT, Array, Graph, Node, build, ops, walk
from camshaft.passes.rewrites.lanes import is_dense
from camshaft.passes.weights import is_float_conv
from camshaft.quantize.channels import decomposed_gate
from camshaft.quantize.moments import ROWS_PER_WEIGHT, kernel_size

RECTIFIERS = ("prelu", "leaky_relu", "gelu", "gelu_tanh", "silu", "hardswish", "mish", "elu")


def is_sum(node: Node) -> bool:
    """Whether it adds two whole tensors, as at the end of a residual block."""
    whole = all(x.shape == node.shape and not x.constant for x in node.inputs)
    return ops.applies(node.op, "add") and node.element == FLOAT and node.rank > 1 and whole


def block_removals(survey: Survey, node: Node) -> Iterator[Cut]:
    """For each operand of a sum: one 1x1 layer on it stands for the sum and the other's layers."""
    for index, (kept, dropped) in enumerate((node.inputs, node.inputs[::-1])):
        if _own_macs(survey.graph, node, kept) and kept is not dropped:
            given, lost = survey.rows[kept], survey.rows[dropped]
            matrix, bias = (x.astype(np.float32) for x in regression(given, lost))
            noise = float(survey.gains(node) @ (lost - given @ matrix.T).var(axis=0))
            edit, stand_in = partial(_as_linear, index), partial(_linear, index, matrix, bias)
            yield Cut("blocks", node, noise, edits={node: edit}, stand_ins={node: stand_in})


def _own_macs(graph: Graph, node: Node, kept: Node) -> bool:
    """Whether any layer serves only the node's other operand."""
    needed = {kept, *graph.outputs.values()}
    for x in reversed(graph.operations):
        if x in needed and x is not node:
            needed.update(x.inputs)
    return any(x.macs for x in walk(node.inputs, needed))


def _linear(index: int, matrix: Array, bias: Array, node: Node) -> Node:
    return node.on(x := node.inputs[index], build.dense(x, matrix, bias))


def _as_linear(index: int, node: Node, aim: Aim) -> dict[Node, Aim]:
    x = node.inputs[index]
    conv = build.conv(build.as_image(x), np.eye(x.shape[-1])[:, None, None])
    conv = replace(conv, op=ops.Conv(clamp=ops.clamp_of(node.op)), sources=node.sources)
    return {conv: aim, build.reshape(conv, node.shape): aim}


def factorings(survey: Survey, layer: Node, block: int) -> Iterator[Cut]:
    """A layer of fewer channels and a 1x1 layer, by the principal components that matter most."""
    if not (isinstance(layer.op, ops.Conv) and mixes_channels(layer) and is_dense(layer)):
        return
    depth, width = kernel_size(layer), layer.shape[3]
    ranks = range(block, depth * width // (depth + width), block)
    rows = survey.rows.unclamped(layer)
    # Few rows, as a classifier's last layer has, lie in few dimensions whatever fresh ones do.
    if ranks and len(rows) >= ROWS_PER_WEIGHT * min(depth, width):
        gains = survey.gains(layer)
        weights = np.sqrt(gains + 1e-3 * gains.mean() + TINY)
        powers, basis = np.linalg.eigh(covariance(rows * weights))
        basis = basis[:, -ranks[-1] :].astype(np.float32)
        mean = rows.mean(axis=0)
        for rank in thinned(list(ranks))[::-1]:
            yield Cut(
                "low-rank layers",
                layer,
                powers[:-rank].clip(0).sum(),
                edits={layer: partial(_as_factors, basis[:, -rank:], weights)},
                stand_ins={layer: partial(_projected, basis[:, -rank:], weights, mean)},
            )


def _projected(basis: Array, weights: Array, mean: Array, node: Node) -> Node:
    matrix = (basis / weights[:, None]) @ (basis * weights[:, None]).T
    y = build.conv(
        ops.with_clamp(node, *ops.UNCLAMPED), matrix[:, None, None], mean - matrix @ mean
    )
    return ops.with_clamp(y, *ops.clamp_of(node.op))


def _as_factors(basis: Array, weights: Array, node: Node, aim: Aim) -> dict[Node, Aim]:
    assert isinstance(node.op, ops.Conv)
    if aim.hollow:
        x, rank = node.inputs[0], basis.shape[1]
        inner = hollow_layer(ops.with_clamp(node, *ops.UNCLAMPED), x, rank, x.shape[3])
        outer = ops.with_clamp(build.conv(inner, np.ones((1, 1, 1, rank))), *node.op.clamp)
        return {hollow_layer(outer, inner, node.shape[3], rank): aim}
    scales = (weights / weights.max())[aim.channels, None].astype(np.float32)
    down, up = (basis[aim.channels] * scales).T, basis[aim.channels] / scales
    x, kernel, bias = node.inputs
    inner = build.conv(x, np.tensordot(down, kernel.value, 1), down @ bias.value, node.op.window)
    inner = replace(inner, sources=node.sources)
    outer = replace(build.conv(inner, up[:, None, None]), sources=node.sources)
    return {inner: replace(aim, matrix=down), ops.with_clamp(outer, *node.op.clamp): aim}


def rectified(node: Node) -> Node | None:
    """What it takes, if it is an activation of about ReLU's shape."""
    gate = decomposed_gate(node)
    if node.element != FLOAT or not node.rank or not (gate or ops.applies(node.op, *RECTIFIERS)):
        return None
    x = gate.inputs[0] if gate else node.inputs[0]
    return x if x.shape == node.shape and not x.constant else None


def simpler_activations(survey: Survey, node: Node) -> Iterator[Cut]:
    """ReLU, which a layer does for nothing, or none at all where the layer before can make up."""
    x = rectified(node)
    assert x
    given, wanted = survey.rows[x], survey.rows[node]
    gains, index = survey.gains(node), node.inputs.index(x)

    def cut(least: float, edit: Edit) -> Cut:
        """Its noise is what a gain and a shift for each channel leave."""
        found = given.clip(least)
        centred = found - found.mean(axis=0, dtype=np.float64)
        gain = (centred * wanted).mean(axis=0) / (np.square(centred).mean(axis=0) + TINY)
        left = wanted - gain * found
        stand_in = partial(_clipped, index, least, gain, left.mean(axis=0))
        noise = float(gains @ left.var(axis=0))
        return Cut("activations", node, noise, edits={node: edit}, stand_ins={node: stand_in})

    yield cut(0, partial(_as_relu, index))
    is_open = is_float_conv(x) and ops.clamp_of(x.op) == ops.UNCLAMPED
    if is_open and survey.graph.readers[x] == (node,) and x not in survey.graph.outputs.values():
        yield cut(-np.inf, _as_identity)


def _clipped(index: int, least: float, gain: Array, shift: Array, node: Node) -> Node:
    clipped = build.unary("clip", node.inputs[index], least, np.inf)
    return build.binary("add", build.binary("mul", clipped, gain), shift)


def _as_relu(index: int, node: Node, aim: Aim) -> dict[Node, Aim]:
    return {replace(build.unary("clip", node.inputs[index], 0, np.inf), sources=node.sources): aim}


def _as_identity(node: Node, aim: Aim) -> dict[Node, Aim]:
    return {node.inputs[0]: aim}
