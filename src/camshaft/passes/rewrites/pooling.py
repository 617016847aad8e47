"""Pools in other forms."""

from dataclasses import replace
from math import gcd

import numpy as np

from camshaft.ir import Node, Outcome, Uses, Window, build, ops, rule
from camshaft.passes.rewrites.lanes import is_dense, is_stored
from camshaft.passes.rewrites.rewrite import Rewrite, by_rule, by_shared_rule

REACH = 2  # of each pool in a cascade, to either side of its centre
THIN = 8  # channels; a layer that reads no more has a kernel of its own, for any stride


@rule()
def _cascade(node: Node, op: ops.MaxPool, _: Uses) -> Outcome:
    """The maximum of maxima reaches as far as both, and pools of one input share their steps."""
    (x,), reach = node.inputs, np.array(op.window.pads[:2])
    if op.window != _centred(*reach.tolist()) or reach.max() <= REACH:
        return "its window is small, strided or not centred"
    while reach.any():
        step = np.minimum(reach, REACH)
        x, reach = build.apply(ops.MaxPool(_centred(*step.tolist())), x), reach - step
    return x


def _centred(rows: int, columns: int) -> Window:
    return Window((2 * rows + 1, 2 * columns + 1), pads=(rows, columns, rows, columns))


@rule()
def step_by_pool(node: Node, op: ops.Slice, _: Uses) -> Outcome:
    """A slice that skips rows or columns is a crop, then a pool of one pixel."""
    if node.rank != 4:
        return None
    (x,), (batch, rows, columns, channels) = node.inputs, op.ranges
    if rows.step == columns.step == 1:
        return None
    for axis, kept in enumerate((rows, columns), 1):
        x = build.take(x, axis, range(kept[0], min(kept[-1] + kept.step, x.shape[axis])))
    pooled = build.apply(ops.MaxPool(Window(stride=(rows.step, columns.step))), x)
    return build.take(build.take(pooled, 0, batch), 3, channels)


def _in_8_or_16_bits(node: Node) -> str | None:
    return None if is_stored(node) else "it is not quantized"


@rule()
def _stride_by_pool(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A convolution keeps the stride that both axes share. A pool of one pixel takes the rest."""
    rows, columns = op.window.stride
    shared = gcd(rows, columns)
    if rows == columns:
        return None
    if not is_dense(node) or node.inputs[0].shape[3] <= THIN:
        return "it is grouped, or reads few channels"
    if rows * columns > 2 * shared**2:
        return "it would do more than twice the work"
    even = replace(node, op=replace(op, window=replace(op.window, stride=(shared, shared))))
    return build.apply(ops.MaxPool(Window(stride=(rows // shared, columns // shared))), even)


SLICES_BY_POOLS = Rewrite(
    "strided slices by pools", by_rule(step_by_pool.guarded(_in_8_or_16_bits)), exact=True
)
STRIDES_BY_POOLS = Rewrite("uneven strides by pools", by_rule(_stride_by_pool), exact=True)
CASCADED_POOLS = Rewrite("cascaded max pools", by_shared_rule(_cascade), exact=True)
