"""Expand, depthwise and project a band of rows at a time, so that wide tensors stay in the cache.

The rows that two bands share are expanded twice, and no bit of the result changes.
"""

from dataclasses import replace

from camshaft.codegen.prepare import Lookup
from camshaft.ir import Node, Uses, Window, build, integer, ops

BAND_BYTES = 1 << 18
MOST_REPEATED = 1 / 8  # of the expanded rows


def in_bands(node: Node, uses: Uses) -> Node | None:
    layers = _layers(node, uses)
    if not layers:
        return None
    x, expanded, height = layers[0].inputs[0], layers[0], node.shape[1]
    (window,) = (_window(layer) for layer in layers if _is_depthwise(layer))
    stride, extent, (top, left, _, right) = window.stride[0], window.extent[0], window.pads
    count = expanded.nbytes // BAND_BYTES
    if extent > stride:
        count = min(count, int(MOST_REPEATED * x.shape[1] / (extent - stride)))
    if not 2 <= count <= height or x.shape[0] > 1 or max(window.pads) >= extent:
        return None
    parts = []
    for band in range(count):
        first, last = band * height // count, (band + 1) * height // count - 1
        start, stop = first * stride - top, last * stride - top + extent
        rows = range(max(start, 0), min(stop, x.shape[1]))
        inner = replace(window, pads=(rows.start - start, left, stop - rows.stop, right))
        part = build.apply(ops.Slice((range(1), rows, *map(range, x.shape[2:]))), x)
        for layer in layers:
            op = layer.op
            if isinstance(op, ops.Conv) and _is_depthwise(layer):
                op = replace(op, window=inner)
            part = replace(layer, op=op, inputs=(part, *layer.inputs[1:]), turn=0)
        parts.append(part)
    return build.concat(parts, 1)


def _layers(node: Node, uses: Uses) -> list[Node]:
    """The three convolutions that end here, with their activations; else none."""
    if not _is_pointwise(node):
        return []
    layers = [node]
    for wanted in (_is_depthwise, _is_pointwise):
        while uses[x := layers[-1].inputs[0]] == 1 and _is_activation(x):
            layers.append(x)
        if uses[x] != 1 or not wanted(x):
            return []
        layers.append(x)
    widens = x.shape[3] > max(x.inputs[0].shape[3], node.shape[3])
    return layers[::-1] if widens else []


def _window(node: Node) -> Window:
    assert isinstance(node.op, ops.Conv)
    return node.op.window


def _groups(node: Node) -> int:
    """0 if it is no convolution that the kernels run."""
    fixed = all(x.constant for x in node.inputs[1:]) and integer.is_integer(node)
    return node.op.groups if isinstance(node.op, ops.Conv) and fixed else 0


def _is_pointwise(node: Node) -> bool:
    return _groups(node) == 1 and _window(node) == Window()


def _is_depthwise(node: Node) -> bool:
    return _groups(node) > 1 and _groups(node) == node.inputs[0].shape[3]


def _is_activation(node: Node) -> bool:
    by_channel = all(x.constant and max(x.shape[:-1], default=1) == 1 for x in node.inputs[1:])
    by_kernel = integer.is_integer(node) and integer.has_integer_form(node.op)
    return isinstance(node.op, Lookup | ops.Binary | ops.Convert) and by_channel and by_kernel
