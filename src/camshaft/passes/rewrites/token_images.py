"""Holding a tensor's rows as the pixels of an image, whose last pixels may be spare.

Operators that treat every row alike never mix a spare pixel into a real one, so it may hold
anything, and needs no mask.
"""

from math import prod
from typing import TypeAlias

from camshaft.ir import Node, Shape, build, ops
from camshaft.passes.layout import moves_data

Grid: TypeAlias = tuple[int, int]  # an image's height and width


def to_image(x: Node, grid: Grid, channels: int, batch: int = 1) -> Node:
    """The rows of x as images. If they were cut from images, they are read there."""
    source, padded = _unshaped(x), image_behind(x)
    shape = (batch, *grid, channels)
    if padded.size == prod(shape) and (padded is source or padded.shape[0] == batch):
        return build.reshape(padded, shape)
    rows = build.reshape(source, (batch, 1, -1, channels))
    widths = [(0, 0), (0, 0), (0, prod(grid) - rows.shape[2]), (0, 0)]
    if rows.constant:
        spare = ops.Gather(2, tuple(min(i, rows.shape[2] - 1) for i in range(prod(grid))))
        return build.constant(spare.evaluate(rows.value).reshape(shape), x.element)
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
    source = _unshaped(x)
    if isinstance(source.op, ops.Slice) and source.rank == 4 and source.shape[1] == 1:
        (rows,) = source.inputs
        whole = (range(rows.shape[0]), range(rows.shape[1]), range(source.shape[2]))
        if source.op.ranges == (*whole, range(rows.shape[3])):
            image = _unshaped(rows)
            return image if image.shape[::3] == rows.shape[::3] and image.rank == 4 else rows
    return source


def _unshaped(x: Node) -> Node:
    while isinstance(x.op, ops.Reshape) or (
        isinstance(x.op, ops.Transpose) and not moves_data(x.inputs[0], x.op.perm)
    ):
        (x,) = x.inputs
    return x
