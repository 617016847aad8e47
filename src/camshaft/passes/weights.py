"""Changing a convolution's weights."""

from collections.abc import Sequence

import numpy as np

from camshaft.ir import FLOAT, Array, Node, build, ops, quantized
from camshaft.passes.driver import is_float


def is_float_conv(node: Node) -> bool:
    """A Conv or ConvTranspose whose weights are plain floats, and so ours to change."""
    if not isinstance(node.op, ops.Conv | ops.ConvTranspose):
        return False
    return is_float(node) and node.inputs[1].constant and node.inputs[2].constant


def is_dequantized_constant(node: Node) -> bool:
    stored = node.inputs[0] if isinstance(node.op, ops.Convert) else None
    return bool(stored and stored.constant and stored.element.quantized and node.element == FLOAT)


def has_trained_weights(node: Node) -> bool:
    """Whether it is a float layer whose weights the source model has quantized."""
    layer = isinstance(node.op, ops.Conv | ops.ConvTranspose)
    return layer and is_dequantized_constant(node.inputs[1])


def in_float_weights(node: Node) -> str | None:
    return None if is_float_conv(node) else "its weights are not plain floats"


def is_layer(node: Node) -> bool:
    """Whether it sums products. A gain and a shift for each channel is only written as one."""
    per_channel = isinstance(node.op, ops.Conv) and node.inputs[1].shape[1:] == (1, 1, 1)
    return bool(node.macs) and not (per_channel and node.shape == node.inputs[0].shape)


def reweighted(conv: Node, weights: Array, bias: Array, x: Node | None = None) -> Node:
    return conv.on(x or conv.inputs[0], build.constant(weights), build.constant(bias))


def per_input(conv: Node, values: Array) -> Array:
    """A value for each input channel, shaped to broadcast over the weights."""
    outputs, _, _, depth = conv.inputs[1].shape
    by_group = values.reshape(-1, depth)
    return np.repeat(by_group, outputs // len(by_group), axis=0)[:, None, None, :]


def for_outputs(constant: Node, rows: Array, value: Array | None = None) -> Node:
    """Weights or biases for these output channels, each with its own scale and zero point."""
    element = constant.element
    if isinstance(element.scale, tuple) or isinstance(element.zero_point, tuple):
        count = constant.shape[0]
        scales, zeros = (
            np.resize(part, count)[rows] for part in (element.scales(), element.zeros())
        )
        element = quantized(element.dtype, scales, zeros, element.bits)
    return build.constant(constant.value[rows] if value is None else value, element)


def blank(weights: Node, shape: Sequence[int]) -> Array:
    """Weights of another kernel and depth that all stand for zero."""
    return np.broadcast_to(weights.element.zeros(4), shape).astype(weights.element.dtype)
