"""Expand, depthwise and project a tile of rows at a time, so that wide tensors stay in the cache.

The rows that two tiles share are expanded twice, and no bit of the result changes.
"""

from camshaft.codegen.prepare import Lookup
from camshaft.ir import Node, Uses, Window, integer, ops
from camshaft.ir.tiles import tiled

TILE_BYTES = 1 << 18
MOST_REPEATED = 1 / 8  # of the expanded rows


def in_tiles(node: Node, uses: Uses) -> Node | None:
    layers = _layers(node, uses)
    if not layers:
        return None
    (halo,) = (layer.op.halo(layer, 1) for layer in layers if _is_depthwise(layer))
    if halo is None or node.shape[0] > 1:
        return None
    count = layers[0].nbytes // TILE_BYTES
    if halo.extent > halo.stride:
        count = min(count, int(MOST_REPEATED * layers[0].shape[1] / (halo.extent - halo.stride)))
    return tiled(layers, 1, count) if 2 <= count <= node.shape[1] else None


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


def _groups(node: Node) -> int:
    """0 if it is no convolution that the kernels run."""
    fixed = all(x.constant for x in node.inputs[1:]) and integer.is_integer(node)
    return node.op.groups if isinstance(node.op, ops.Conv) and fixed else 0


def _is_pointwise(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and _groups(node) == 1 and node.op.window == Window()


def _is_depthwise(node: Node) -> bool:
    return _groups(node) > 1 and _groups(node) == node.inputs[0].shape[3]


def _is_activation(node: Node) -> bool:
    by_channel = all(x.constant and max(x.shape[:-1], default=1) == 1 for x in node.inputs[1:])
    by_kernel = integer.is_integer(node) and integer.has_integer_form(node.op)
    return (
        isinstance(node.op, Lookup | ops.Unary | ops.Binary | ops.Convert)
        and by_channel
        and by_kernel
    )
