"""Attention a tile of queries at a time, so that its scores stay in the cache."""

from math import prod

import numpy as np

from camshaft.codegen.abi import ENUMS
from camshaft.codegen.program import round_up
from camshaft.ir import Node, Outcome, Uses, build, integer, ops, rule
from camshaft.ir.tiles import spans_of, tiles_of

TILE_BYTES = 1 << 18
LEAST_HEAD_BYTES = 1 << 15  # smaller ones would be mostly steps
MOST_TILES = 256


@rule()
def in_tiles(node: Node, op: ops.Attention, _: Uses) -> Outcome:
    if not integer.is_integer(node) or not all(step.element.quantized for step in op.body):
        return "it is not all quantized"
    if any(isinstance(step.op, ops.Reshape) for step in op.body):
        return "its heads are regrouped between the products"
    *heads, rows, _depth = node.shape
    row_bytes = node.inputs[1].shape[-1] * op.body[0].element.dtype.itemsize
    total = prod(heads) * rows * row_bytes
    if total <= 2 * TILE_BYTES or rows * row_bytes < LEAST_HEAD_BYTES or prod(heads) > MOST_TILES:
        return "its scores fit the cache, or are spread over many small heads"
    size = round_up(max(TILE_BYTES, total // MOST_TILES) // row_bytes + 1, ENUMS["CONV_BLOCK"])
    tiles = []
    for head in np.ndindex(*heads):
        one = {axis: range(index, index + 1) for axis, index in enumerate(head)}
        tiles += tiles_of([node], (one | {len(heads): span} for span in spans_of(rows, size)))
    return build.reshape(build.concat(tiles, -2), node.shape)
