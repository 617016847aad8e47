"""Workarounds for padding, crops and strides."""

from dataclasses import replace

import numpy as np

from camshaft.backends.hexagon.dialect.blocks import BLOCK_CHANNELS, BLOCK_ROWS, copy
from camshaft.backends.hexagon.support import check_support
from camshaft.ir import (
    Node,
    Window,
    build,
    ops,
)
from camshaft.ir.rules import Outcome, Uses, rule
from camshaft.ir.window import border
from camshaft.passes.driver import in_integers
from camshaft.passes.lower_layers import WINDOWED
from camshaft.passes.rewrites.lanes import unit_conv


@rule()
def no_output_padding(node: Node, op: ops.ConvTranspose, _: Uses) -> Outcome:
    """QNN ignores a ConvTranspose's output padding. More input, cropped again, does the same."""
    if min(op.window.pads) >= 0:
        return None
    strides = np.array(op.window.stride * 2)
    extra = np.maximum(-(op.window.pads // strides), 0)
    x = build.pad(node.inputs[0], border(extra))
    window = replace(op.window, pads=tuple((op.window.pads + extra * strides).tolist()))
    return replace(node, op=replace(op, window=window), inputs=(x, *node.inputs[1:]))


@rule()
def tall_padding_apart(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A Conv reads stray memory where it has more rows of padding than its kernel spans."""
    if max(op.window.pads[0::2]) <= op.window.extent[0]:
        return None
    x, *constants = node.inputs
    padded = copy(build.pad(x, border(op.window.pads)))
    window = replace(op.window, pads=(0, 0, 0, 0))
    return replace(node, op=replace(op, window=window), inputs=(padded, *constants))


@rule(guard=in_integers)
def pad_channels_by_conv(node: Node, op: ops.Pad, _: Uses) -> Outcome:
    """A Pad that ends in the last block of channels fills in nothing: it shows the idle lanes."""
    (x,), (before, after) = node.inputs, op.widths[-1]
    channels, scale = x.shape[-1], x.element.tensor_scale
    if before or not 0 < after <= -channels % BLOCK_CHANNELS:
        return None
    if not op.value and _idle_lanes_are_zero(x):
        return None
    identity = np.eye(channels + after, channels)[:, None, None, :]
    fill = np.repeat([0, round(op.value / scale)], [channels, after])
    wide = unit_conv(build.as_image(x), identity, Window(), bias_steps=fill)
    wide = build.reshape(replace(wide, element=node.element), (*x.shape[:-1], -1))
    return build.pad(wide, [*op.widths[:-1], (0, 0)], op.value)


def _idle_lanes_are_zero(x: Node) -> bool:
    """A Conv clears them, and they stay clear through operators that keep zero."""
    pending = {x}
    seen: set[Node] = set()
    while pending:
        seen.add(node := pending.pop())
        if isinstance(node.op, ops.Conv):
            continue
        keeps_zero = ops.applies(node.op, "add", "prelu") or isinstance(node.op, ops.MaxPool)
        keeps_zero |= node.op == ops.Unary("clip", (0, np.inf))
        operands = node.inputs[:1] if ops.applies(node.op, "prelu") else node.inputs
        if not keeps_zero or any(operand.shape[-1] != x.shape[-1] for operand in operands):
            return False
        pending |= set(operands) - seen
    return True


@rule()
def copy_before_padding(node: Node, op: WINDOWED | ops.Pad | ops.ConvTranspose, _: Uses) -> Outcome:
    """QNN pads in place, which fails on an input that it has cropped, and on other padding."""
    if not isinstance(op, ops.Pad | ops.ConvTranspose) and not any(op.window.pads):
        return None
    x, *others = node.inputs
    source, cropped = x, False
    while isinstance(source.op, ops.Slice | ops.Reshape) and not check_support(source):
        source, cropped = source.inputs[0], cropped or isinstance(source.op, ops.Slice)
    enters_npu = isinstance(source.op, ops.Input) or check_support(source)
    fill = op.value if isinstance(op, ops.Pad) else 0
    other_fill = isinstance(source.op, ops.Pad) and source.op.value != fill
    return node.on(copy(x), *others) if (cropped and enters_npu) or other_fill else None


@rule()
def copy_cropped_columns(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A kernel one column wide that skips columns reads the wrong ones of a cropped image."""
    if op.window.stride[1] == 1:
        return None
    x, *constants = node.inputs
    height, width = op.window.kernel
    cropped = isinstance(x.op, ops.Slice)
    return node.on(copy(x), *constants) if cropped and width == 1 < height else None


@rule()
def copy_shifted_crop(node: Node, op: ops.Conv | ops.AveragePool, _: Uses) -> Outcome:
    """A kernel misreads a crop that starts inside a block, or crashes. Left padding mends rows."""
    if op.window.kernel == (1, 1) or op.window.stride != (1, 1):
        return None
    x, *constants = node.inputs
    axes = (2,) if op.window.pads[1] else (1, 2)
    return node.on(copy(x), *constants) if _starts_inside_block(x, axes) else None


def _starts_inside_block(x: Node, axes: tuple[int, ...]) -> bool:
    """QNN leaves a crop in place, through a join of channels and a Clip that it folds."""
    if isinstance(x.op, ops.Slice) and any(x.op.ranges[i].start % BLOCK_ROWS for i in axes):
        return True
    in_place = isinstance(x.op, ops.Slice) or x.op == ops.Concat(3) or ops.applies(x.op, "clip")
    return in_place and any(_starts_inside_block(y, axes) for y in x.inputs)


@rule()
def copy_before_one_column(node: Node, op: WINDOWED, _: Uses) -> Outcome:
    """A window that gives a single column can forget where a crop of the columns starts."""
    x, *constants = node.inputs
    cropped = isinstance(x.op, ops.Slice) and x.op.ranges[2].start > 0
    return node.on(copy(x), *constants) if cropped and node.shape[2] == 1 else None


@rule()
def copy_before_skipping(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A 1x1 kernel with both strides can read the wrong pixels of what enters the NPU."""
    if op.window.kernel != (1, 1) or min(op.window.stride) == 1:
        return None
    x, *constants = node.inputs
    source = x
    while isinstance(source.op, ops.Reshape | ops.Convert) and not check_support(source):
        source = source.inputs[0]
    enters_npu = isinstance(source.op, ops.Input) or check_support(source)
    return node.on(copy(x), *constants) if enters_npu else None
