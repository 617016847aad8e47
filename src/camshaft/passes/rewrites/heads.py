"""Attention on a batch of images: one for each head and window, with a pixel for each query."""

from math import prod

import numpy as np

from camshaft.ir import Array, Node, Shape, build, ops
from camshaft.ir.tiles import even_spans
from camshaft.passes.layout import moves_data, permute
from camshaft.passes.rewrites.token_images import Grid, from_image, is_pointwise, to_image, unshaped


def attend_on_images(node: Node, op: ops.Attention, grid: Grid) -> Node:
    """The same steps in the same types. Keys and values have no spare rows, so none is masked."""
    queries, keys, values = node.inputs[:3]
    heads, (rows, depth) = _heads_in_channels(node), node.shape[-2:]
    windows, leading = prod(node.shape[:-2]) // heads, queries.shape[:-2]
    order = np.arange(windows * heads).reshape(windows, heads).T.ravel()  # head by head
    if heads == 1 or queries.constant:
        last = _per_image(queries, leading, order, grid)
    else:
        last = _split(queries, windows, grid)
    if heads == 1 or windows == 1:
        keys, values = (build.reshape(x, (-1, 1, *x.shape[-2:])) for x in (keys, values))
    else:
        swap = (*range(keys.rank - 2), keys.rank - 1, keys.rank - 2)
        own = grid if prod(grid) == keys.shape[-1] else (1, keys.shape[-1])
        keys, values = (
            build.reshape(_split(x, windows, own), (-1, 1, *x.shape[-2:]))
            for x in (permute(keys, swap), values)
        )
        keys = build.transpose(keys, (0, 1, 3, 2))
    for step in op.body:
        if isinstance(step.op, ops.Reshape):
            leading = step.op.dims[:-2]
            continue
        known = {None: last, 0: last, 1: keys, 2: values}
        operands = (
            known.get(i) or _per_image(node.inputs[i or 0], leading, order, grid)
            for i in step.operands
        )
        last = Node(step.op, tuple(operands), step.element, step.sources)
    if heads == 1:
        return from_image(last, node.shape)
    joined = build.concat(_parts(last, 0, heads), 3)
    return _by_token(from_image(joined, (*node.shape[:-3], rows, heads, depth)))


def _heads_in_channels(node: Node) -> int:
    """How many heads were transposed out of each token's channels. Else each counts as a window."""
    queries = node.inputs[0]
    if node.rank < 3 or any(x.shape[:-2] != node.shape[:-2] for x in node.inputs[:3]):
        return 1
    tokens = _by_token(queries)
    moves = isinstance(tokens.op, ops.Transpose) and moves_data(tokens.inputs[0], tokens.op.perm)
    return 1 if moves else node.shape[-3]


def _by_token(x: Node) -> Node:
    """Swaps the axes of heads and tokens."""
    return permute(x, (*range(x.rank - 3), x.rank - 2, x.rank - 3, x.rank - 1))


def _split(x: Node, windows: int, grid: Grid) -> Node:
    """Each head is a slice of the channels, which is quicker than a transpose."""
    tokens, heads = _by_token(x), x.shape[-3]
    layer, channels = unshaped(tokens), heads * x.shape[-1]
    if windows > 1 and is_pointwise(layer) and layer.shape[3] == channels:
        given, *constants = layer.inputs
        image = layer.on(to_image(given, grid, given.shape[3], windows), *constants)
    else:
        image = to_image(tokens, grid, channels, windows)
    return build.concat(_parts(image, 3, heads), 0)


def _parts(x: Node, axis: int, count: int) -> list[Node]:
    return [build.take(x, axis, span) for span in even_spans(x.shape[axis], count)]


def _per_image(x: Node, leading: Shape, order: Array, grid: Grid) -> Node:
    """An operand with a row for each query or for all, whose first axes broadcast to `leading`."""
    count = prod(x.shape[:-2])
    image = to_image(x, grid if x.shape[-2] > 1 else (1, 1), x.shape[-1], count)
    if count == 1:
        return image
    taken = np.broadcast_to(np.arange(count).reshape(x.shape[:-2]), leading).ravel()[order]
    if image.constant:
        return build.constant(image.value[taken], x.element)
    return build.take(image, 0, taken)
