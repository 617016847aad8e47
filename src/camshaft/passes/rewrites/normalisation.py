"""An image's normalisation, s x + t, in the weights of a first layer that pads it.

The layer's zeros stand for x = -t / s. Where that is one value, x is padded with it. Otherwise x is
padded with zeros, and what t then adds too much at the border is taken off again.
"""

from dataclasses import replace

import numpy as np

from camshaft.ir import Array, Node, Outcome, Uses, Window, build, ops, rule
from camshaft.ir.window import border
from camshaft.passes.driver import by_constant
from camshaft.passes.rewrites.rewrite import Rewrite, by_rule
from camshaft.passes.weights import in_float_weights, is_float_conv, per_input, reweighted

MOST_CHANNELS = 4


@rule(guard=in_float_weights)
def _into_first_layer(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    if not any(op.window.pads):
        return None
    normalised = node.inputs[0]
    if normalised.shape[3] > MOST_CHANNELS or not (found := _affine(normalised)):
        return None
    (x, factors, shifts), (weights, bias) = found, (w.value for w in node.inputs[1:])
    inside = (weights * per_input(node, shifts)).sum(axis=(1, 2, 3))
    layer = reweighted(node, weights * per_input(node, factors), bias + inside, x)
    fill = -shifts / factors
    if np.allclose(fill, fill[0], rtol=1e-6, atol=0):
        padded = build.pad(x, border(op.window.pads), float(fill[0]))
        unpadded = replace(op, window=replace(op.window, pads=(0, 0, 0, 0)))
        return replace(layer, op=unpadded, inputs=(padded, *layer.inputs[1:]))
    excess = op.products(np.broadcast_to(shifts, (1, *x.shape[1:])), weights) - inside
    total = build.binary("add", replace(layer, op=replace(op, clamp=ops.UNCLAMPED)), excess)
    return replace(total, op=ops.Binary("add", clamp=op.clamp))


def _affine(node: Node) -> tuple[Node, Array, Array] | None:
    """(x, s, t), with a value of s and t for each channel. No s is zero."""
    channels = node.shape[3]
    if (found := by_constant(node, "add")) and found[1].size == 1:
        return found[0], np.ones(channels, np.float32), np.repeat(found[1].ravel(), channels)
    if node.op != ops.Conv(Window(), channels) or not is_float_conv(node):
        return None
    x, factors, shifts = node.inputs
    if x.shape != node.shape or not factors.value.all():
        return None
    return x, factors.value.ravel(), shifts.value


NORMALISATION_INTO_WEIGHTS = Rewrite(
    "normalisation into the first layer", by_rule(_into_first_layer), exact=False
)
