"""Moving a layer's channels to other places. Float or quantized, no sum changes."""

from dataclasses import replace

import numpy as np

from camshaft.ir import Array, Node, Window, build, integer, ops, quantized
from camshaft.passes.weights import blank, is_float_conv

MACS_PER_VALUE = 256  # what an NPU multiplies in the time that it takes to add or copy one value
ONE = 64  # an identity's weight: exact, and far above the few units that a back end adds to a bias


def is_layer(node: Node) -> bool:
    """A Conv or ConvTranspose, all in floats or all in integers."""
    if not isinstance(node.op, ops.Conv | ops.ConvTranspose):
        return False
    return is_float_conv(node) or integer.is_integer(node)


def is_dense(node: Node) -> bool:
    """A layer in one group, which can take its input's channels in any order."""
    return is_layer(node) and node.inputs[1].shape[3] == node.inputs[0].shape[3]


def is_stored(x: Node) -> bool:
    """Whether it has one of the types that integer layers compute in."""
    return x.element.quantized and x.element.dtype in ("i1", "i2")


def joins_channels(node: Node) -> bool:
    return node.rank == 4 and node.op == ops.Concat(3)


def dense_weights(layer: Node) -> Array:
    """The stored weights, with zeros between the groups."""
    x, weights, _ = layer.inputs
    count, height, width, depth = weights.shape
    own = np.arange(count) * (x.shape[3] // depth) // count
    inside = own[:, None, None, None] == np.arange(x.shape[3]) // depth
    repeated = np.tile(weights.value, x.shape[3] // depth)
    return np.where(inside, repeated, blank(weights, (count, height, width, 1)))


def reading(layer: Node, x: Node, lanes: Array) -> Node:
    """The layer on `x`, which holds its channel i at `lanes[i]`. No two lanes are the same."""
    _, weights, bias = layer.inputs
    value = blank(weights, (*weights.shape[:3], x.shape[3]))
    value[..., lanes] = dense_weights(layer)
    op = replace(layer.op, groups=1) if isinstance(layer.op, ops.Conv) else layer.op
    return replace(layer, op=op, inputs=(x, build.constant(value, weights.element), bias))


def whole_blocks(x: Node, block: int) -> Node:
    """An image, with zeros up to the next multiple of `block` channels."""
    return build.pad(x, [(0, 0), (0, 0), (0, 0), (0, -x.shape[3] % block)])


def picking(x: Node, lanes: Array) -> Node:
    """Those channels of a quantized image, as a 1x1 convolution."""
    matrix = (lanes[:, None] == np.arange(x.shape[3]))[:, None, None]
    return unit_conv(x, matrix, Window())


def unit_conv(
    x: Node, taps: Array, window: Window, gain: float = 1, bias_steps: Array | int = 0
) -> Node:
    """A Conv in the quantized type of x, whose weights are `gain` where `taps` are 1, or else 0."""
    bias = np.broadcast_to(bias_steps * ONE, len(taps))
    return build.apply(
        ops.Conv(window, x.shape[3] // taps.shape[3]),
        x,
        build.constant(taps * ONE, quantized(np.int8, gain / ONE)),
        build.constant(bias, quantized(np.int32, x.element.tensor_scale * gain / ONE)),
    )
