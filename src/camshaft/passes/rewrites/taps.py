"""A dilated convolution without the dilation. The sums are the same."""

from dataclasses import replace

import numpy as np

from camshaft.ir import Node, Outcome, Uses, Window, build, ops, rule
from camshaft.ir.window import border
from camshaft.passes.lower_layers import dilation_by_zeros
from camshaft.passes.rewrites.lanes import is_dense, reading, whole_blocks
from camshaft.passes.rewrites.rewrite import Rewrite, by_shared_rule

SMALL_EXTENT = 5  # up to here a kernel with zeros in it is cheaper than shifted copies
MOST_TAPS = 9


def dilation_by_shifts(block: int) -> Rewrite:
    """Rewrites a dilated convolution as a 1x1 on a concat of shifted inputs, one for each tap."""

    @rule()
    def shift_taps(node: Node, op: ops.Conv, uses: Uses) -> Outcome:
        if op.window.dilation == (1, 1):
            return None
        if not is_dense(node):
            return "it is grouped"
        if max(op.window.extent) <= SMALL_EXTENT:
            return dilation_by_zeros(node, uses)
        if op.window.stride != (1, 1) or np.prod(op.window.kernel) > MOST_TAPS:
            return "it has a stride, or too many taps"
        x = node.inputs[0]
        x, weights, bias = reading(node, whole_blocks(x, block), np.arange(x.shape[3])).inputs
        x = build.pad(x, border(op.window.pads))
        taps = []
        for index in np.ndindex(op.window.kernel):
            corner = (0, *np.multiply(index, op.window.dilation).tolist(), 0)
            sizes = (*node.shape[:3], x.shape[3])
            ranges = (range(at, at + size) for at, size in zip(corner, sizes, strict=True))
            taps.append(build.apply(ops.Slice(tuple(ranges)), x))
        flat = build.constant(weights.value.reshape(node.shape[3], 1, 1, -1), weights.element)
        inputs = build.concat(taps, 3), flat, bias
        return replace(node, op=replace(op, window=Window()), inputs=inputs)

    return Rewrite("dilation by shifted copies", by_shared_rule(shift_taps), exact=True)
