"""Changing a float convolution's weights."""

import numpy as np

from camshaft.ir import Array, Node, build, ops
from camshaft.passes.driver import is_float


def is_float_conv(node: Node) -> bool:
    """A Conv or ConvTranspose whose weights are plain floats, and so ours to change."""
    if not isinstance(node.op, ops.Conv | ops.ConvTranspose):
        return False
    return is_float(node) and node.inputs[1].constant and node.inputs[2].constant


def reweighted(conv: Node, weights: Array, bias: Array, x: Node | None = None) -> Node:
    return conv.on(x or conv.inputs[0], build.constant(weights), build.constant(bias))


def per_input(conv: Node, values: Array) -> Array:
    """A value for each input channel, shaped to broadcast over the weights."""
    outputs, _, _, depth = conv.inputs[1].shape
    by_group = values.reshape(-1, depth)
    return np.repeat(by_group, outputs // len(by_group), axis=0)[:, None, None, :]
