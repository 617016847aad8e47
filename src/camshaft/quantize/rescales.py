"""Carrying channels' factors across an activation that does not let them pass, at a small cost.

A gated one, x g(x), needs one more depthwise layer. Any other is computed in channel groups.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from camshaft.ir import Array, Graph, Node, build, ops
from camshaft.passes.weights import is_float_conv
from camshaft.quantize.channels import FIXED, classes, decomposed_gate, sets_scale
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import Statistics

# The noise that a rescale must remove: as a share of all that is left, and of the signal.
WORTH_OF_NOISE, WORTH_OF_SIGNAL = 0.03, 5e-4
# Only four of the eight more bits are counted on: Hexagon's 16-bit layers drop the low byte of a
# sum, which shifts a channel that uses little of its tensor's range.
LEFT_AT_16_BITS = 1 / 16**2
TOLERATED_SHARE = 0.1
CHANNEL_GROUPS = 4
GATES = {"silu": ops.Unary("sigmoid"), "hardswish": ops.Unary("hardsigmoid", (1 / 6, 0.5))}


def layer_of(activation: Node) -> Node:
    """The node before an activation; a clamped layer is its own activation."""
    if isinstance(activation.op, ops.Unary):
        return activation.inputs[0]
    return gate.inputs[0] if (gate := decomposed_gate(activation)) else activation


def gate_of(activation: Node) -> ops.Op | None:
    if isinstance(activation.op, ops.Unary):
        return GATES.get(activation.op.function)
    return gate.op if (gate := decomposed_gate(activation)) else None


def worth_building(
    graph: Graph, statistics: Mapping[Node, Statistics], sensitivity: Sensitivity
) -> dict[Node, Array]:
    """The activations to rescale, each with the group of each of its channels."""
    gain = cache(lambda node: _gain(node, statistics, sensitivity))
    as_it_is = classes(graph, statistics, {})
    possible = {
        node: _groups(node, statistics[node])
        for node in statistics
        if np.all(as_it_is[node] == FIXED) and _can_rescale(graph, node)
    }
    setters = (node for node in statistics if sets_scale(graph, node))
    left = sum(_noise(node, statistics[node].span, sensitivity) for node in setters)
    chosen: dict[Node, Array] = {}
    for node in sorted(possible, key=gain, reverse=True):
        # Groups repeat a layer's work on the input, so they must be worth more than a gate.
        price = 1 if gate_of(node) else CHANNEL_GROUPS
        if gain(node) > price * max(WORTH_OF_NOISE * left, WORTH_OF_SIGNAL):
            chosen[node] = possible[node]
            left -= gain(node)
    rescaled = classes(graph, statistics, chosen)
    return {node: groups for node, groups in chosen.items() if np.any(rescaled[node] != FIXED)}


def needed_at_16_bits(
    activation: Node, statistics: Mapping[Node, Statistics], sensitivity: Sensitivity
) -> bool:
    return _gain(activation, statistics, sensitivity) * LEFT_AT_16_BITS > WORTH_OF_SIGNAL


def can_be_a_product(
    activation: Node, statistics: Mapping[Node, Statistics], sensitivity: Sensitivity, noise: float
) -> bool:
    """Scaling afterwards leaves the layer's channels uneven, which even 16 bits may not resolve.

    `noise` is that of the whole build. Channel groups scale afterwards too, so they gain nothing.
    """
    left = _gain(activation, statistics, sensitivity) / 256**2
    return not gate_of(activation) or left < TOLERATED_SHARE * noise


def build_rescale(activation: Node, factors: Array, groups: Array) -> Node:
    """The activation times `factors`. Before a gate, the layer already has them; else not."""
    layer = layer_of(activation)
    if gate := gate_of(activation):
        unscaled = build.conv(layer, 1 / factors.reshape(-1, 1, 1, 1))
        return build.binary("mul", layer, build.apply(gate, unscaled))
    parts = []
    for group in np.unique(groups):
        kept = np.flatnonzero(groups == group)
        part = _some_channels(layer, kept)
        part = part if layer is activation else activation.on(part)
        parts.append(build.binary("mul", part, factors[kept[0]]))
    return build.take(build.concat(parts, 3), 3, np.argsort(np.argsort(groups, kind="stable")))


def _noise(node: Node, spans: Array | float, sensitivity: Sensitivity) -> float:
    return float((np.square(spans) * sensitivity.channels.get(node, 0)).sum() / 12 / 255**2)


def _gain(
    activation: Node, statistics: Mapping[Node, Statistics], sensitivity: Sensitivity
) -> float:
    return sum(
        _noise(node, statistics[node].span, sensitivity)
        - _noise(node, statistics[node].reach.sum(axis=0), sensitivity)
        for node in {layer_of(activation), activation}
    )


def _can_rescale(graph: Graph, node: Node) -> bool:
    layer = layer_of(node)
    if not is_float_conv(layer) or {layer, node} & set(graph.outputs.values()):
        return False
    assert isinstance(layer.op, ops.Clamped)
    gate = decomposed_gate(node)
    own = (
        {node, gate}
        if gate and graph.readers[gate] == (node,) and gate not in graph.outputs.values()
        else {node}
    )
    if layer is node:
        blocks = layer.op.clamp != ops.UNCLAMPED
    else:
        blocks = layer.op.clamp == ops.UNCLAMPED and set(graph.readers[layer]) <= own
    return blocks and layer.inputs[1].shape[3] in (layer.inputs[0].shape[3], 1)


def _groups(activation: Node, statistics: Statistics) -> Array:
    if gate_of(activation):
        return np.arange(activation.shape[-1])
    spans = statistics.reach.sum(axis=0) + 1e-30
    thirds = np.log(spans.max() / spans) // np.log(3)
    return np.asarray(np.unique(np.minimum(thirds, CHANNEL_GROUPS - 1), return_inverse=True)[1])


def _some_channels(layer: Node, kept: Array) -> Node:
    (x, weights, bias), op = layer.inputs, layer.op
    if isinstance(op, ops.Conv) and op.groups > 1:
        x, op = build.take(x, 3, kept * op.groups // layer.shape[3]), replace(op, groups=len(kept))
    constants = build.constant(weights.value[kept]), build.constant(bias.value[kept])
    return replace(layer, op=op, inputs=(x, *constants))
