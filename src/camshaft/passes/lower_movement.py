"""Picking and repeating values by other means. All of these keep the integers."""

from dataclasses import replace

import numpy as np

from camshaft.ir import Array, Element, Node, Outcome, Rule, Uses, build, ops, quantized, rule
from camshaft.ir.build import concat, reshape, take

FEW_RUNS = 4
MAX_RUNS = 1024
MAX_SELECTOR = 1 << 21  # weights in a selecting convolution
SELECTS = ops.Gather | ops.Slice


def integer_conv(x: Node, matrix: Array, bias: Array, output: Element) -> Node:
    """Output steps = matrix [out, in] x input steps + bias, for each pixel, with no rounding."""
    weights = quantized(np.int8, output.tensor_scale / x.element.tensor_scale)
    sums = quantized(np.int32, output.tensor_scale)
    constants = build.constant(matrix[:, None, None], weights), build.constant(bias, sums)
    return build.apply(ops.Conv(), x, *constants, element=output)


def _selection(node: Node) -> tuple[int, tuple[int, ...]] | None:
    """The axis and indices of a Gather, or of a Slice with a step on the one axis that it cuts."""
    op = node.op
    if isinstance(op, ops.Gather):
        return op.axis, op.indices
    if isinstance(op, ops.Slice):
        cut = [axis for axis, size in enumerate(node.inputs[0].shape) if size != node.shape[axis]]
        if len(cut) == 1 and op.ranges[cut[0]].step > 1:
            return cut[0], tuple(op.ranges[cut[0]])
    return None


def _by_runs(limit: int) -> Rule:
    @rule()
    def selection_by_slices(node: Node, op: SELECTS, _: Uses) -> Outcome:
        if (selection := _selection(node)) is None:
            return None
        axis, indices = selection
        runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
        if len(runs) > limit:
            return "the indices make too many runs"
        slices = {(run[0], run[-1]): take(node.inputs[0], axis, run) for run in runs}
        return concat([slices[run[0], run[-1]] for run in runs], axis)

    return selection_by_slices


@rule()
def channels_by_conv(node: Node, op: SELECTS, _: Uses) -> Outcome:
    """A selection along the last axis is a 1x1 convolution whose weights are 0 and 1."""
    selection = _selection(node)
    if selection is None or selection[0] != node.rank - 1:
        return None
    (x,), indices = node.inputs, np.array(selection[1])
    if x.shape[-1] * len(indices) > MAX_SELECTOR:
        return "the convolution would have too many weights"
    matrix = indices[:, None] == np.arange(x.shape[-1])
    if x.element.quantized:
        picked = integer_conv(build.as_image(x), matrix, np.zeros(len(indices)), x.element)
        return reshape(picked, node.shape)
    return build.dense(x, matrix) if x.element.dtype == "f4" else "no convolution takes its type"


@rule()
def step_by_reshape(node: Node, op: ops.Slice, _: Uses) -> Outcome:
    """Every nth index is the first of each row, once the axis is folded into rows of n."""
    selection = _selection(node)
    if selection is None:
        return None
    (x,), axis = node.inputs, selection[0]
    kept = op.ranges[axis]
    length = len(kept) * kept.step
    start = max(min(kept.start, x.shape[axis] - length), 0)
    x = take(x, axis, range(start, min(start + length, x.shape[axis])))
    x = build.pad(x, [(0, length - x.shape[axis] if i == axis else 0) for i in range(x.rank)])
    after = int(np.prod(x.shape[axis + 1 :]))
    first = (kept.start - start) * after
    rows = build.as_image(reshape(x, (-1, kept.step * after)))
    return reshape(take(rows, 3, range(first, first + after)), node.shape)


@rule()
def selection_as_last_axis(node: Node, op: SELECTS, _: Uses) -> Outcome:
    selection = _selection(node)
    if selection is None or selection[0] == node.rank - 1:
        return None
    axis, indices = selection
    return build.move_axis(take(build.move_axis(node.inputs[0], axis, -1), -1, indices), -1, axis)


@rule()
def slice_channels_apart(node: Node, op: ops.Slice, _: Uses) -> Outcome:
    if op.ranges[-1].step == 1 or _selection(node):
        return None
    (x,) = node.inputs
    pixels = replace(node, op=ops.Slice((*op.ranges[:-1], range(x.shape[-1]))))
    return take(pixels, -1, op.ranges[-1])


@rule()
def pad_by_concat(node: Node, op: ops.Pad, _: Uses) -> Outcome:
    (x,) = node.inputs
    fill = x.element.store(np.asarray(op.value))
    for axis, widths in enumerate(op.widths):
        before, after = (
            build.constant(np.full((*x.shape[:axis], n, *x.shape[axis + 1 :]), fill), x.element)
            for n in widths
        )
        x = concat([part for part in (before, x, after) if part.size], axis)
    return x


@rule()
def upsample_in_steps(node: Node, op: ops.Upsample, _: Uses) -> Outcome:
    if op.factors == (2, 2) or any(f % 2 for f in op.factors):
        return "it is one step already, or a factor is odd"
    halfway = replace(node, op=ops.Upsample((op.factors[0] // 2, op.factors[1] // 2)))
    return build.apply(ops.Upsample((2, 2)), halfway)


@rule()
def upsample_by_concat(node: Node, op: ops.Upsample, _: Uses) -> Outcome:
    """Copies of a pixel lie side by side as its channels do, and copies of a row as its pixels."""
    (x,), (rows, columns) = node.inputs, op.factors
    wide = reshape(concat([x] * columns, 3), (*x.shape[:2], *node.shape[2:]))
    return reshape(concat([wide] * rows, 2), node.shape)


RULES: tuple[Rule, ...] = (
    slice_channels_apart,
    _by_runs(FEW_RUNS),
    channels_by_conv,
    step_by_reshape,
    _by_runs(MAX_RUNS),
    selection_as_last_axis,
    pad_by_concat,
    upsample_in_steps,
    upsample_by_concat,
)
