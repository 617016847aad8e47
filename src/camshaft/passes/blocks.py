"""Depth-to-space and its inverse as slices of a channels-last image, with no transpose.

Exporters write both as a transpose between two reshapes, in any layout and rank. So each form that
has the right shape is run on the positions of the input's values, and compared with the original.
"""

from itertools import pairwise, product

import numpy as np

from camshaft.ir import Array, Node, Outcome, Uses, build, ops, rule, walk
from camshaft.passes.shuffle import LARGEST

LARGEST_BLOCK = 8


@rule()
def blocks_by_slices(node: Node, op: ops.Reshape, _: Uses) -> Outcome:
    x = node
    for kind in (ops.Reshape, ops.Transpose, ops.Reshape):
        if not isinstance(x.op, kind):
            return None
        (x,) = x.inputs
    if not (x.rank == node.rank == 4 and 0 < x.size <= LARGEST):
        return None
    for perm, by_channel in product((build.TO_NHWC, (0, 1, 2, 3)), (False, True)):
        image, (batch, height, width, _depth) = build.transpose(x, perm), np.take(node.shape, perm)
        block = int(max(height, image.shape[1]) // min(height, image.shape[1]))
        if not 1 < block <= LARGEST_BLOCK:
            continue
        if (batch, height, width) == (image.shape[0], *np.multiply(image.shape[1:3], block)):
            moved = _depth_to_space(image, block, by_channel)
        elif (batch, height * block, width * block) == image.shape[:3]:
            moved = _space_to_depth(image, block, by_channel)
        else:
            continue
        moved = build.transpose(moved, build.inverse(perm))
        if np.array_equal(_positions(moved, x), _positions(node, x)):
            return moved
    return None


def _depth_to_space(x: Node, block: int, by_channel: bool) -> Node:
    """The channels for each row of a block, laid side by side, are the new rows."""
    batch, height, width, depth = x.shape
    if by_channel:  # the layer before takes this order into its weights
        x = build.take(x, 3, np.arange(depth).reshape(-1, block * block).T.ravel())
    spans = pairwise(range(0, depth + 1, depth // block))
    rows = build.concat([build.take(x, 3, range(*span)) for span in spans], 2)
    return build.reshape(rows, (batch, height * block, width * block, -1))


def _space_to_depth(x: Node, block: int, by_channel: bool) -> Node:
    """In the form that a convolution after it takes in."""
    batch, height, width, depth = x.shape
    phases = (
        (range(batch), range(i, height, block), range(j, width, block), range(depth))
        for i, j in np.ndindex(block, block)
    )
    stack = build.concat([build.apply(ops.Slice(phase), x) for phase in phases], 3)
    order = np.arange(stack.shape[3])
    return build.take(stack, 3, order.reshape(-1, depth).T.ravel() if by_channel else order)


def _positions(node: Node, x: Node) -> Array:
    values = {x: np.arange(x.size, dtype=np.int32).reshape(x.shape)}
    for step in walk([node], {x}):
        values[step] = step.op.evaluate(*(values[operand] for operand in step.inputs))
    return values[node]
