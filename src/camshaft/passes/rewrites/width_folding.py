"""Holding images folded: [height, width, c] as [height, width / f, f c], which is the same bytes.

A convolution can read one fold and write another, so a run of folded layers mostly needs no
reshape at either end. No sum changes.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from math import gcd

import numpy as np

from camshaft.ir import Array, Graph, Node, Window, build, ops
from camshaft.passes.rewrites.lanes import dense_weights, is_layer, is_stored, joins_channels
from camshaft.passes.weights import blank, for_outputs


def can_fold(node: Node) -> bool:
    if node.rank != 4 or not is_stored(node) or is_layer(node):
        return is_layer(node) and is_stored(node)
    if not all(map(is_stored, node.inputs)):
        return False
    if joins_channels(node):
        return not any(x.constant for x in node.inputs)
    return isinstance(node.op, ops.Unary | ops.Binary | ops.Convert) and all(
        x.shape[:3] == (1, 1, 1) if x.constant else x.shape == node.shape for x in node.inputs
    )


def fold(graph: Graph, folds: Mapping[Node, int]) -> Graph:
    """Computes each of these nodes in its fold, which divides its width."""
    became: dict[Node, Node] = {}
    views: dict[tuple[Node, int], Node] = {}

    def held(x: Node) -> int:
        return x.shape[2] // became[x].shape[2] if x in folds else 1

    def view(x: Node, factor: int) -> Node:
        if factor == held(x):
            return became[x]
        if (x, factor) not in views:
            shape = (*x.shape[:2], x.shape[2] // factor, -1)
            views[x, factor] = replace(build.reshape(became[x], shape), sources=x.sources)
        return views[x, factor]

    for old in graph.nodes:
        factor = folds.get(old, 1)
        if isinstance(old.op, ops.Conv) and is_layer(old):
            x, stride = old.inputs[0], old.op.window.stride[1]
            follows = stride == 1 and x.shape[2] % factor == 0
            read = factor if follows else gcd(held(x), stride * factor)
            new = folded_conv(old, view(x, read), factor)
        elif isinstance(old.op, ops.ConvTranspose) and is_layer(old):
            x, stride = old.inputs[0], old.op.window.stride[1]
            new = _transposed(old, became[x], gcd(factor, stride * held(x)))
        elif factor == 1:
            new = old.on(*(view(x, 1) for x in old.inputs))
        elif joins_channels(old):
            new = _concat(old, [view(x, factor) for x in old.inputs], factor)
        else:
            operands = (_tiled(x, factor) if x.constant else view(x, factor) for x in old.inputs)
            new = old.on(*operands)
        became[old] = new
    return replace(graph, outputs={name: view(node, 1) for name, node in graph.outputs.items()})


def _tiled(constant: Node, factor: int) -> Node:
    if constant.size == 1:
        return constant
    return build.constant(np.tile(constant.value, factor), constant.element)


def _concat(node: Node, parts: list[Node], factor: int) -> Node:
    starts = np.cumsum([0, *(x.shape[3] for x in parts)])
    lanes = [np.arange(a, b).reshape(factor, -1) for a, b in pairwise(starts)]
    return replace(build.take(node.on(*parts), 3, np.hstack(lanes).ravel()), sources=node.sources)


def folded_conv(node: Node, x: Node, factor: int) -> Node:
    """Output column factor q + p reads input column stride (factor q + p) + dilation k - pad."""
    op, (source, weights, bias) = node.op, node.inputs
    assert isinstance(op, ops.Conv)
    window, held = op.window, source.shape[2] // x.shape[2]
    if held == factor == 1:
        return node.on(x, weights, bias)
    phases, taps = np.indices((factor, window.kernel[1])).reshape(2, -1)
    offsets = window.stride[1] * phases + window.dilation[1] * taps - window.pads[1]
    columns, lanes = np.divmod(offsets, held)
    first, last = int(columns.min()), int(columns.max())
    dilation, stride = gcd(*(columns - first).tolist()) or 1, window.stride[1] * factor // held
    right = (node.shape[2] // factor - 1) * stride + last + 1 - x.shape[2]
    window = Window(
        (window.kernel[0], (last - first) // dilation + 1),
        (window.stride[0], stride),
        (window.dilation[0], dilation),
        (window.pads[0], -first, window.pads[2], max(right, 0)),
    )
    if op.groups > 1 and held == factor and stride == 1 and np.array_equal(lanes, phases):
        value, groups = np.concatenate([weights.value] * factor), op.groups * factor
    else:
        places = phases, (columns - first) // dilation, lanes, taps
        value, groups = _scattered(node, (factor, window.kernel[1], held), *places), 1
    return replace(
        node, op=replace(op, window=window, groups=groups), inputs=(x, *_constants(node, value))
    )


def is_pointwise(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.window == Window() and is_layer(node)


def on_folded_pixels(layer: Node, x: Node) -> Node:
    """A 1x1 layer on an image of any size, each of whose pixels holds one or more of its own."""
    source, *constants = layer.inputs
    unfolded = build.reshape(x, (*x.shape[:2], -1, source.shape[3]))
    return folded_conv(layer.on(unfolded, *constants), x, x.shape[3] // source.shape[3])


def _transposed(node: Node, x: Node, factor: int) -> Node:
    """Input column held q + r adds to the output's column stride (held q + r) + k - pad."""
    op, (source, weights, bias) = node.op, node.inputs
    assert isinstance(op, ops.ConvTranspose)
    window, held = op.window, source.shape[2] // x.shape[2]
    if held == factor == 1:
        return node.on(x, weights, bias)
    lanes, taps = np.indices((held, window.kernel[1])).reshape(2, -1)
    columns, phases = np.divmod(window.stride[1] * lanes + taps - window.pads[1], factor)
    first, stride = int(columns.min()), window.stride[1] * held // factor
    kernel = int(columns.max()) - first + 1
    right = (x.shape[2] - 1) * stride + kernel + first - node.shape[2] // factor
    window = Window(
        (window.kernel[0], kernel),
        (window.stride[0], stride),
        pads=(window.pads[0], -first, window.pads[2], right),
    )
    value = _scattered(node, (factor, kernel, held), phases, columns - first, lanes, taps)
    return replace(node, op=replace(op, window=window), inputs=(x, *_constants(node, value)))


def _constants(layer: Node, value: Array) -> tuple[Node, Node]:
    """These weights, and the bias, for the layer's output channels several times over."""
    rows = np.arange(len(value)) % layer.shape[3]
    return for_outputs(layer.inputs[1], rows, value), for_outputs(layer.inputs[2], rows)


def _scattered(
    layer: Node,
    sizes: tuple[int, int, int],
    phases: Array,
    columns: Array,
    lanes: Array,
    taps: Array,
) -> Array:
    """Weights with each old tap at an output phase, a kernel column and an input phase."""
    old, (factor, width, held) = dense_weights(layer), sizes
    count, height, _, depth = old.shape
    empty = blank(layer.inputs[1], (count, height, width, held * depth))
    new = np.stack([empty] * factor).reshape(factor, count, height, width, held, depth)
    new[phases, :, :, columns, lanes] = np.moveaxis(old, 2, 0)[taps]
    return new.reshape(factor * count, height, width, held * depth)
