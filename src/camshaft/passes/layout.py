"""Transposes and reshapes sink towards the outputs until they meet and cancel.

Every rule here only moves values, so it is exact on quantized graphs too.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import TypeAlias, TypeVar

import numpy as np

from camshaft.ir import Node, Outcome, Rule, Uses, build, ops, rule, walk
from camshaft.passes.driver import remake

Perm: TypeAlias = tuple[int, ...]
Item = TypeVar("Item")
ELEMENTWISE = ops.Unary | ops.Binary | ops.Select | ops.Convert
ROW_WISE = ops.Softmax | ops.LayerNorm


def moves_data(x: Node, perm: Perm) -> bool:
    """Whether transposing does more than rename axes of size 1."""
    wide = [axis for axis in perm if x.shape[axis] > 1]
    return wide != sorted(wide)


def permute(x: Node, perm: Perm) -> Node:
    """Transposes, folding into a constant or an earlier transpose."""
    if isinstance(x.op, ops.Transpose):
        return build.transpose(x.inputs[0], _pick(x.op.perm, perm))
    if x.constant and not isinstance(x.element.scale, tuple):
        return build.constant(x.value.transpose(perm), x.element)
    return build.transpose(x, perm)


def permuted_op(op: ops.Op, perm: Perm) -> ops.Op | None:
    """The operator that gives the transposed result from transposed inputs."""
    if isinstance(op, ELEMENTWISE) or (isinstance(op, ROW_WISE) and perm[-1] == len(perm) - 1):
        return op
    match op:
        case ops.Concat() | ops.Gather():
            return replace(op, axis=perm.index(op.axis))
        case ops.Slice():
            return replace(op, ranges=_pick(op.ranges, perm))
        case ops.Pad():
            return replace(op, widths=_pick(op.widths, perm))
        case ops.Reduce():
            return replace(op, axes=tuple(sorted(perm.index(axis) for axis in op.axes)))
    return None


@rule()
def merge_moves(node: Node, op: ops.Transpose | ops.Reshape, _: Uses) -> Outcome:
    if isinstance(op, ops.Transpose) and isinstance(node.inputs[0].op, ops.Transpose):
        return permute(node.inputs[0], op.perm)
    if isinstance(op, ops.Reshape) and isinstance(node.inputs[0].op, ops.Reshape):
        return build.reshape(node.inputs[0].inputs[0], node.shape)
    return None


@rule()
def sink_transpose(node: Node, op: ops.Op, _: Uses) -> Outcome:
    """op(T(a), b) = T(op(a, T'(b))), where T'(b) is free or puts the channels last."""
    for lead in node.inputs:
        if not isinstance(lead.op, ops.Transpose) or _is_camera_input(lead):
            continue
        perm, back = lead.op.perm, build.inverse(lead.op.perm)
        moved = permuted_op(op, back)
        if moved is None:
            continue
        if not isinstance(op, ops.Concat) and lead.size < max(x.size for x in node.inputs):
            continue
        free = all(x.op == lead.op or _is_weight(x) or not moves_data(x, back) for x in node.inputs)
        if perm == build.TO_NCHW or (free and (moves_data(lead, back) or len(node.inputs) == 1)):
            return build.transpose(
                remake(node, moved, *(permute(x, back) for x in node.inputs)), perm
            )
    return None


@rule()
def sink_transpose_through_reshape(node: Node, op: ops.Reshape, _: Uses) -> Outcome:
    """Possible where the reshape only splits or joins axes that the transpose kept together."""
    if not isinstance(node.inputs[0].op, ops.Transpose):
        return None
    if _is_camera_input(node.inputs[0]) and _keeps_images(node):
        return "the caller makes that transpose"
    (x,) = node.inputs[0].inputs
    view = np.empty(x.shape, bool).transpose(node.inputs[0].op.perm)
    try:
        strides = view.reshape(node.shape, copy=False).strides
    except ValueError:
        return "it joins axes that the transpose parted"
    wide = [axis for axis in range(node.rank) if node.shape[axis] > 1]
    by_stride = iter(sorted(wide, key=lambda axis: -strides[axis]))
    order = tuple(next(by_stride) if axis in wide else axis for axis in range(node.rank))
    if node.rank > max(x.rank, 4) and order != tuple(range(node.rank)):
        return "a transpose of higher rank is harder for every target"
    return build.transpose(build.reshape(x, _pick(node.shape, order)), build.inverse(order))


@rule()
def sink_reshape(
    node: Node, op: ops.Unary | ops.Binary | ops.Select | ROW_WISE, _: Uses
) -> Outcome:
    """op(R(a), b) = R(op(a, R'(b))), so that the operator can fuse with what made a."""
    for lead in node.inputs:
        if not isinstance(lead.op, ops.Reshape) or lead.shape != node.shape:
            continue
        (x,) = lead.inputs
        if not x.inputs or (isinstance(op, ROW_WISE) and x.shape[-1:] != node.shape[-1:]):
            continue
        if x.rank > node.rank and _keeps_images(lead):
            continue
        operands = [_reshaped_like(operand, node, x) for operand in node.inputs]
        if all(operands):
            return build.reshape(node.on(*filter(None, operands)), node.shape)
    return None


@rule()
def cameras_as_batch(node: Node, op: ops.Reshape, uses: Uses) -> Outcome:
    """A step that treats all images alike moves behind the merging of their axes, to fuse."""
    (step,) = node.inputs
    if step.rank <= node.rank or not _keeps_images(node) or not isinstance(step.op, ELEMENTWISE):
        return None
    if uses[step] > 1 or isinstance(step.op, ops.Convert):
        return "the step has another reader, or is a conversion"
    alike = {x: x.constant and x.size == prod(x.shape[-3:]) for x in step.inputs}
    if not all(alike[x] or x.shape == step.shape for x in step.inputs):
        return "it treats the images differently"
    ones = (1,) * (node.rank - 3)
    shapes = ((*ones, *x.shape[-3:]) if alike[x] else node.shape for x in step.inputs)
    return step.on(*map(build.reshape, step.inputs, shapes))


@rule()
def swap_product(node: Node, op: ops.MatMul, _: Uses) -> Outcome:
    """a b = (b' a')', where that leaves less to transpose, or moves a transpose on to sink."""
    swap = (*range(node.rank - 2), node.rank - 1, node.rank - 2)
    now = sum(x.size for x in node.inputs if x.op == ops.Transpose(swap))
    added = sum(x.size for x in node.inputs if not isinstance(x.op, ops.Transpose))
    if now <= node.size + added and not (now >= node.size and added < now / 8):
        return None
    a, b = (permute(x, swap) for x in node.inputs)
    return build.transpose(node.on(b, a), swap)


@rule()
def hoist_to_inputs(node: Node, op: ops.Transpose, _: Uses) -> Outcome:
    """What comes before the first convolution is done channels-last, as a camera gives them."""
    if op.perm != build.TO_NHWC or _is_camera_input(node):
        return None
    before = walk(node.inputs)
    if any(x.rank < 4 or (x.inputs and not _channels_last_op(x)) for x in before):
        return None
    moved: dict[Node, Node] = {}
    for x in before:
        turned = _channels_last_op(x)
        if turned is None or _is_input(x):
            moved[x] = permute(x, _to_channels_last(x.rank))
        else:
            moved[x] = remake(x, turned, *(moved[operand] for operand in x.inputs))
    return moved[node.inputs[0]]


@rule()
def transpose_as_reshape(node: Node, op: ops.Transpose, _: Uses) -> Outcome:
    """Not at an edge, where a transpose is the caller's and a reshape would be the target's."""
    if moves_data(node.inputs[0], op.perm) or _is_camera_input(node):
        return None
    return build.reshape(node.inputs[0], node.shape)


def _pick(items: Sequence[Item], perm: Sequence[int]) -> tuple[Item, ...]:
    return tuple(items[axis] for axis in perm)


def _to_channels_last(rank: int) -> Perm:
    """For images [channels, height, width] behind any other axes, such as cameras and frames."""
    return (*range(rank - 3), rank - 2, rank - 1, rank - 3)


def _channels_last_op(node: Node) -> ops.Op | None:
    perm = _to_channels_last(node.rank)
    if isinstance(node.op, ops.Reshape) and _keeps_images(node):
        return ops.Reshape(_pick(node.shape, perm))
    return permuted_op(node.op, perm)


def _keeps_images(reshape: Node) -> bool:
    """Whether it only regroups the axes that come before whole images."""
    (x,) = reshape.inputs
    return min(x.rank, reshape.rank) >= 4 and x.shape[-3:] == reshape.shape[-3:]


def _is_weight(x: Node) -> bool:
    return x.constant or (isinstance(x.op, ops.Convert) and x.inputs[0].constant)


def _is_input(x: Node) -> bool:
    """An input, or a cast of one."""
    while isinstance(x.op, ops.Convert) and not x.element.quantized:
        (x,) = x.inputs
    return isinstance(x.op, ops.Input)


def _is_camera_input(x: Node) -> bool:
    return (
        x.rank >= 4 and x.op == ops.Transpose(_to_channels_last(x.rank)) and _is_input(x.inputs[0])
    )


def _reshaped_like(operand: Node, node: Node, x: Node) -> Node | None:
    """An operand of `node`, for the same operation in x's shape, if it costs nothing."""
    if operand.shape == node.shape:
        already = isinstance(operand.op, ops.Reshape) and operand.inputs[0].shape == x.shape
        if already:
            return operand.inputs[0]
        towards_image = x.rank == 4 and node.rank != 4
        return build.reshape(operand, x.shape) if operand.constant or towards_image else None
    if not operand.constant:
        return None
    if operand.size == 1:
        return build.reshape(operand, (1,) * x.rank)
    (axis, *others) = [axis for axis in range(node.rank) if operand.shape[axis] > 1]
    stride = np.prod(node.shape[axis + 1 :])
    for same in range(x.rank):
        if not others and (x.shape[same], np.prod(x.shape[same + 1 :])) == (operand.size, stride):
            return build.reshape(operand, [x.shape[i] if i == same else 1 for i in range(x.rank)])
    return None


RULES: tuple[Rule, ...] = (
    merge_moves,
    sink_transpose,
    sink_transpose_through_reshape,
    sink_reshape,
    cameras_as_batch,
    swap_product,
    hoist_to_inputs,
)
