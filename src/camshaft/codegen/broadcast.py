"""Operands of elementwise work whose runs, as they are broadcast, would not fill a vector."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from camshaft.codegen import fields, movement
from camshaft.codegen.fields import item
from camshaft.codegen.program import Builder, Ref
from camshaft.ir import Array, Node, Shape

MOST_PATTERN_VALUES = 1024


class Operand(NamedTuple):
    ref: Ref
    shape: Shape
    value: Array | None  # of a constant


def operands(
    builder: Builder, node: Node, place: Callable[[Node], Ref], least_run: int
) -> list[Operand]:
    """The node's operands. Some are spread out first, if its runs would be under `least_run`."""
    found = [_operand(builder, x, node, place, least_run) for x in node.inputs]
    for index, x in enumerate(node.inputs):
        repeats = _is_pattern(found[index], node)
        if not repeats and _run(node, found[index].shape) < min(least_run, node.size):
            room = builder.scratch(node.size * item(x))
            found[index] = Operand(movement.spread(builder, x, node.shape, room), node.shape, None)
    return found


def _operand(
    builder: Builder, x: Node, node: Node, place: Callable[[Node], Ref], least_run: int
) -> Operand:
    """A constant that varies only along the last axes is given all of them."""
    if not x.constant:
        return Operand(place(x), x.shape, None)
    first = next((axis for axis, size in enumerate(x.shape) if size > 1), x.rank)
    shape = (*x.shape[:first], *node.shape[first:])
    if prod(shape) > MOST_PATTERN_VALUES or _run(node, x.shape) >= least_run:
        return Operand(place(x), x.shape, x.value)
    value = np.broadcast_to(x.value, shape)
    return Operand(builder.constant(value), shape, value)


def _is_pattern(x: Operand, node: Node) -> bool:
    """Whether it is a constant that only repeats, so that its kernel can lengthen it."""
    return x.value is not None and x.value.size == _run(node, x.shape)


def _run(node: Node, shape: Shape) -> int:
    steps = fields.broadcast_strides(shape, 1)
    loops = fields.merge_loops(list(zip(node.shape, steps, strict=True)))
    return loops[-1][0] if loops else 1
