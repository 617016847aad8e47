"""Holding a tensor's rows as the pixels of images, whose last pixels may be spare.

Operators that treat every row alike never mix a spare pixel into a real one, so it may hold
anything, and needs no mask.
"""

from math import prod
from typing import TypeAlias

import numpy as np

from camshaft.ir import Node, Shape, Window, build, ops
from camshaft.passes.layout import moves_data

Grid: TypeAlias = tuple[int, int]  # an image's height and width


def to_image(x: Node, grid: Grid, channels: int, batch: int = 1) -> Node:
    """The rows of x as images. If they were cut from such images, they are read there."""
    source, padded = unshaped(x), image_behind(x)
    shape = (batch, *grid, channels)
    same_rows = padded is source or (padded.shape[0], padded.shape[-1]) == (batch, channels)
    if same_rows and padded.size == prod(shape):
        return build.reshape(padded, shape)
    rows = build.reshape(source, (batch, 1, -1, channels))
    widths = [(0, 0), (0, 0), (0, prod(grid) - rows.shape[2]), (0, 0)]
    if rows.constant:
        return build.constant(np.pad(rows.value, widths, "edge").reshape(shape), x.element)
    return build.reshape(build.pad(rows, widths), shape)


def from_image(image: Node, shape: Shape) -> Node:
    """The real rows of each image, in that shape."""
    batch, channels = image.shape[0], image.shape[3]
    if image.size > prod(shape):
        rows = build.reshape(image, (batch, 1, -1, channels))
        image = build.take(rows, 2, range(prod(shape) // (batch * channels)))
    return build.reshape(image, shape)


def image_behind(x: Node) -> Node:
    """The tensor that x was reshaped from, with any spare rows that were cut from it."""
    source = unshaped(x)
    if isinstance(source.op, ops.Slice) and source.rank == 4:
        (rows,) = source.inputs
        first = range(rows.shape[0]), range(1), range(source.shape[2]), range(rows.shape[3])
        if rows.shape[1] == 1 and source.op.ranges == first:
            image = unshaped(rows)
            return image if image.rank == 4 and image.shape[::3] == rows.shape[::3] else rows
    return source


def unshaped(x: Node) -> Node:
    """The nearest node that does more than give its operand another shape."""
    while isinstance(x.op, ops.Reshape) or (
        isinstance(x.op, ops.Transpose) and not moves_data(x.inputs[0], x.op.perm)
    ):
        (x,) = x.inputs
    return x


def is_pointwise(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.window == Window()
