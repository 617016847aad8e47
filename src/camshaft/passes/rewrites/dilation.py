"""Wide dilations without the zeros that a compiler would put between their taps."""

from dataclasses import replace
from itertools import pairwise

from camshaft.ir import Node, Outcome, Uses, Window, build, ops, rule
from camshaft.passes.rewrites.rewrite import Rewrite, by_shared_rule

KEPT = 2  # the dilation that NPUs have in hardware
WIDE = 8  # from here on, copies cost less than zeros


@rule()
def _mosaic(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """Every nth pixel of every nth row makes a small image, in which the taps are neighbours.

    One transpose sets all n x n of them side by side. Zeros after each keep them apart.
    """
    if op.window.dilation[0] <= KEPT:
        return None
    if op.window.stride != (1, 1):
        return "it has a stride"
    (x, *constants), (dilation, across) = node.inputs, op.window.dilation
    kept = KEPT if dilation % KEPT == 0 else 1
    step, pads = dilation // kept, op.window.pads
    same_size = node.shape[:3] == (1, *x.shape[1:3])
    if dilation != across or not same_size or any(pad % step for pad in pads):
        return "its dilation is not square, or its padding does not keep the size"
    gaps = [max(pads[axis::2]) + -x.shape[axis + 1] % step for axis in (0, 1)]
    spaced = build.pad(x, [(0, 0), (0, gaps[0]), (0, gaps[1]), (0, 0)])
    top, left, bottom, right = (pad // step for pad in pads)
    window = Window(op.window.kernel, dilation=(kept, kept), pads=(top, left, bottom, right))
    mosaic = _swapped(spaced, (-1, step))
    conv = replace(node, op=replace(op, window=window), inputs=(mosaic, *constants))
    return build.apply(ops.Slice(tuple(map(range, node.shape))), _swapped(conv, (step, -1)))


def _swapped(x: Node, pixels: tuple[int, int]) -> Node:
    matrix = build.reshape(x, (1, *pixels, x.shape[3]))
    return build.reshape(build.transpose(matrix, (0, 2, 1, 3)), x.shape)


def is_wide(node: Node) -> bool:
    op = node.op
    return (
        isinstance(op, ops.Conv)
        and op.groups == op.window.stride[0] == 1
        and op.window.dilation[0] >= WIDE
    )


def with_rows_stacked(conv: Node) -> Node:
    """The rows that the kernel meets go into the channels, which suits a tile of a few rows.

    Near the top and the bottom it meets fewer, so each row tile has a convolution of its own.
    """
    op, (x, weights, bias) = conv.op, conv.inputs
    assert isinstance(op, ops.Conv)
    window, height = op.window, conv.shape[1]
    shifts = [tap * window.dilation[0] - window.pads[0] for tap in range(window.kernel[0])]
    edges = {edge - shift for shift in shifts for edge in (0, x.shape[1])}
    flat = replace(
        window,
        kernel=(1, window.kernel[1]),
        dilation=(1, window.dilation[1]),
        pads=(0, window.pads[1], 0, window.pads[3]),
    )
    row_tiles = []
    for start, stop in pairwise([0, *sorted(edge for edge in edges if 0 < edge < height), height]):
        taps = [tap for tap, shift in enumerate(shifts) if 0 <= start + shift < x.shape[1]]
        if not taps:
            return conv
        rows = [_rows(x, start + shifts[tap], stop - start) for tap in taps]
        value = weights.value[:, taps].swapaxes(1, 2).reshape(conv.shape[3], *flat.kernel, -1)
        inputs = build.concat(rows, 3), build.constant(value, weights.element), bias
        row_tiles.append(replace(conv, op=replace(op, window=flat), inputs=inputs))
    return build.concat(row_tiles, 1)


def _rows(x: Node, start: int, count: int) -> Node:
    """Of a slice, straight from what it was cut from: the slice itself would be a copy."""
    if not isinstance(x.op, ops.Slice):
        return build.take(x, 1, range(start, start + count))
    batch, rows, *others = x.op.ranges
    return replace(x, op=ops.Slice((batch, rows[start : start + count], *others)))


SPACE_TO_BATCH = Rewrite("dilation by space-to-batch", by_shared_rule(_mosaic), exact=True)
