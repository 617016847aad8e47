"""Workarounds for convolutions, products and pools."""

from dataclasses import replace
from itertools import cycle

import numpy as np

from camshaft.backends.hexagon import arithmetic
from camshaft.backends.hexagon.dialect.blocks import BLOCK_CHANNELS
from camshaft.backends.hexagon.support import is_staged_pool
from camshaft.ir import (
    Graph,
    Node,
    Window,
    build,
    ops,
    rewrite,
)
from camshaft.ir.rules import Outcome, Uses, rule
from camshaft.passes.driver import in_integers

_MERGED_UP_TO = 8  # elements
_LARGEST_STRIDED_DEPTHWISE = 7


def distinct_biases(graph: Graph) -> Graph:
    """ONNX Runtime merges small equal biases, and QNN then gives them all one scale.

    They are told apart by single units of the accumulator, far below a step of the output.
    """
    seen: set[bytes] = set()

    @rule(guard=in_integers)
    def distinct_bias(node: Node, op: ops.Conv | ops.ConvTranspose, _: Uses) -> Outcome:
        x, weights, bias = node.inputs
        if bias.size > _MERGED_UP_TO:
            return None
        stored = bias.value.copy()
        for index in cycle(range(bias.size)):
            if stored.tobytes() not in seen:
                break
            stored[index] += 1
        seen.add(stored.tobytes())
        return node.on(x, weights, build.constant(stored, bias.element))

    return rewrite(graph, distinct_bias)


@rule(guard=in_integers)
def staged_pool_in_input_type(node: Node, op: ops.AveragePool, _: Uses) -> Outcome:
    """A pool in stages holds each in the output's type, whose range the first may overflow."""
    if not is_staged_pool(node):
        return None
    return build.convert(replace(node, element=node.inputs[0].element), node.element)


@rule()
def depthwise_as_grouped(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    if node.inputs[1].shape[3] > 1:
        return None
    # On an image's few channels, a small strided kernel gives wrong values.
    thin = op.groups <= 4 and op.window.stride == (2, 2) and max(op.window.kernel) <= 2
    if _suits_depthwise(op.window) and not thin:
        return None
    x, weights, bias = node.inputs
    if op.groups == 1 and node.shape[3] > 1:
        return None
    if op.groups == 1:  # one channel in and out counts as depthwise too: add an idle one
        idle = np.broadcast_to(weights.element.zeros(4), weights.shape)
        both = build.constant(np.concatenate([weights.value, idle], 3), weights.element)
        return node.on(build.concat([x, x], 3), both, bias)
    return _grouped(node, op, least_width=2)


def _suits_depthwise(window: Window) -> bool:
    """The kernel rejects stride with dilation. At other windows it is 500x slower, or uncosted."""
    height, width = window.kernel
    if window.stride == (2, 2) and not height == width <= _LARGEST_STRIDED_DEPTHWISE:
        return False
    return max(window.stride) <= (2 if window.dilation == (1, 1) else 1)


@rule()
def channel_scale_as_grouped(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A 16-bit 1x1 depthwise layer is slow, and with some 300 channels can crash the compiler."""
    if op.groups == 1 or node.element.dtype != np.int16:
        return None
    return _grouped(node, op, least_width=8) if node.inputs[1].shape[1:] == (1, 1, 1) else None


def _grouped(node: Node, op: ops.Conv, least_width: int) -> Node:
    """A depthwise layer as blocks on a diagonal, or as one block where no width divides it."""
    x, weights, bias = node.inputs
    widths = (size for size in range(least_width, BLOCK_CHANNELS + 1) if op.groups % size == 0)
    width = max(widths, default=op.groups)
    source = np.arange(node.shape[3]) * op.groups // node.shape[3] % width
    on_diagonal = source[:, None, None, None] == np.arange(width)
    blocks = np.where(on_diagonal, weights.value, weights.element.zeros(4))
    inputs = (x, build.constant(blocks, weights.element), bias)
    return replace(node, op=replace(op, groups=op.groups // width), inputs=inputs)


@rule()
def int4_only_per_channel(node: Node, op: ops.Conv | ops.ConvTranspose, _: Uses) -> Outcome:
    x, weights, bias = node.inputs
    if weights.element.width > 4 or isinstance(weights.element.scale, tuple):
        return None
    return node.on(x, replace(weights, element=replace(weights.element, bits=None)), bias)


@rule()
def narrow_operand(node: Node, op: ops.MatMul, _: Uses) -> Outcome:
    """The right side of a product takes the weights' place, which has 8 bits."""
    if not arithmetic.has_narrowed_operand(node):
        return None
    a, b = node.inputs
    return node.on(a, build.as_type(b, arithmetic.narrow_type(b.element)))
