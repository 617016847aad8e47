"""Attention on a batch of images: one for each head, with a pixel for each query."""

from math import prod

import numpy as np

from camshaft.ir import Node, Shape, build, ops
from camshaft.passes.layout import moves_data, permute
from camshaft.passes.rewrites.token_images import Grid, from_image, to_image


def attend_on_images(node: Node, op: ops.Attention, grid: Grid) -> Node:
    """The same steps in the same types. Keys and values have no spare rows, so none is masked."""
    queries, keys, values = node.inputs[:3]
    heads, rows = prod(node.shape[:-2]), node.shape[-2]
    by_channels = _has_heads_in_channels(queries)
    if by_channels and not queries.constant:
        last = _split(queries, grid)
    else:
        last = to_image(queries, grid, queries.shape[-1], heads)
    fixed = {i: build.reshape(x, (heads, 1, *x.shape[-2:])) for i, x in ((1, keys), (2, values))}
    leading = node.shape[:-2]
    for step in op.body:
        if isinstance(step.op, ops.Reshape):
            leading = step.op.dims[:-2]
            continue
        operands = [
            fixed.get(i) or _per_head(node.inputs[i], leading, grid) if i else last
            for i in step.operands
        ]
        last = Node(step.op, tuple(operands), step.element, step.sources)
        if 0 in step.operands:
            leading = queries.shape[:-2]
    if not by_channels:
        return from_image(last, node.shape)
    joined = build.concat([build.take(last, 0, [head]) for head in range(heads)], 3)
    tokens = from_image(joined, (rows, *node.shape[:-2], node.shape[-1]))
    return build.move_axis(tokens, 0, -2)


def _by_token(x: Node) -> Node:
    return permute(x, (x.rank - 2, *range(x.rank - 2), x.rank - 1))


def _has_heads_in_channels(x: Node) -> bool:
    """Whether it was transposed from a tensor that has all the heads of a token side by side."""
    tokens = _by_token(x)
    return not isinstance(tokens.op, ops.Transpose) or not moves_data(
        tokens.inputs[0], tokens.op.perm
    )


def _split(x: Node, grid: Grid) -> Node:
    """Each head is a slice of the channels, which is quicker than a transpose."""
    depth, channels = x.shape[-1], x.size // x.shape[-2]
    image = to_image(_by_token(x), grid, channels)
    starts = range(0, channels, depth)
    return build.concat([build.take(image, 3, range(i, i + depth)) for i in starts], 0)


def _per_head(x: Node, leading: Shape, grid: Grid) -> Node:
    """A scale, bias or mask, to broadcast over the images."""
    count = prod(x.shape[:-2])
    order = np.broadcast_to(np.arange(count).reshape(x.shape[:-2]), leading).ravel()
    if x.shape[-2] > 1:
        image = to_image(x, grid, x.shape[-1], count)
    else:
        image = build.reshape(x, (count, 1, 1, x.shape[-1]))
    if count == 1:
        return image
    if image.constant:
        return build.constant(image.value[order], x.element)
    return build.take(image, 0, order)
