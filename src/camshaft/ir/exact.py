"""Building arithmetic on plain integers and truth values, which no float may round."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from camshaft.ir import build, ops
from camshaft.ir.graph import Node, walk
from camshaft.ir.types import BOOL as BOOL
from camshaft.ir.types import INDEX, Array, Element, plain

INT64 = plain(np.int64)
EXACT_IN_FLOAT32 = 1 << 24


def is_plain_integer(element: Element) -> bool:
    """Whether it holds whole numbers or truth values that stand for themselves."""
    return element.dtype.kind in "biu" and not element.quantized


def is_widening(node: Node) -> bool:
    """Whether it casts plain integers to a type that holds them all."""
    if not isinstance(node.op, ops.Convert):
        return False
    before, after = node.inputs[0].element, node.element
    integers = is_plain_integer(before) and is_plain_integer(after)
    return integers and np.can_cast(before.dtype, after.dtype)


def magnitude(node: Node, depth: int = 8) -> int:
    """A bound on the size of a plain integer's values, as far as the last few operators prove."""
    if node.constant:
        return max(-int(node.value.min(initial=0)), int(node.value.max(initial=0)))
    if isinstance(node.op, ops.ArgMax):
        return node.inputs[0].shape[-1]
    if isinstance(node.op, ops.TopK) and node.op.output:
        return node.inputs[0].shape[node.op.axis]
    limit = 1 if node.element == BOOL else max(map(abs, node.element.limits))
    follows = isinstance(node.op, ops.Exact | ops.Movement | ops.Indexing) or is_widening(node)
    if not depth or not follows:
        return limit
    sizes = [magnitude(x, depth - 1) for x in node.operands(ops.Role.VALUE, ops.Role.MASK)]
    match node.op:
        case ops.Exact("add" | "sub"):
            size = sum(sizes)
        case ops.Exact("mul"):
            size = sizes[0] * sizes[1]
        case ops.Exact("sum"):
            size = sizes[0] * node.inputs[0].size // node.size
        case ops.Scatter(reduction="add" | "mul"):
            size = limit
        case ops.Pad(_, value):
            size = max(sizes[0], int(abs(value)))
        case _:
            size = max(sizes)
    return min(size, limit)


def cast(x: Node, element: Element) -> Node:
    """Casts to another plain type, as C does: a fraction is dropped, and high bits are too."""
    if x.constant:
        return build.constant(x.value.astype(element.dtype), element)
    return build.convert(x.inputs[0] if is_widening(x) else x, element)


def from_floats(x: Node, element: Element) -> Node:
    """The integers or truth values that a reader holds in `x`, in their own type.

    It holds narrow types as floats, so that images and masks reach the accelerator. Where such
    values were only moved, the moves are made again without the floats.
    """
    if x.element.dtype.kind != "f":
        return cast(x, element)
    moves, leaves, pending = set[Node](), set[Node](), [x]
    while pending:
        node = pending.pop()
        if not isinstance(node.op, ops.Movement):
            leaves.add(node)
        elif node not in moves:
            moves.add(node)
            pending += node.inputs
    if not all(leaf.constant or _widens_to_float(leaf) for leaf in leaves):
        return build.convert(_truth(x) if element == BOOL else x, element)
    became = {leaf: cast(leaf if leaf.constant else leaf.inputs[0], element) for leaf in leaves}
    for node in walk([x], leaves):
        became[node] = build.apply(node.op, *(became[operand] for operand in node.inputs))
    return became[x]


def _widens_to_float(node: Node) -> bool:
    return isinstance(node.op, ops.Convert) and is_plain_integer(node.inputs[0].element)


def _truth(x: Node) -> Node:
    """A float that is zero just where `x` is false. Once quantized, 1 - 1 need not be zero."""
    if x.op == ops.Unary("abs") and x.inputs[0].op == ops.Unary("sign"):
        return x.inputs[0].inputs[0]
    return build.unary("round", x)


def apply(
    function: str, dtype: np.dtype[Any], *operands: Node | int, axes: Sequence[int] = ()
) -> Node:
    """A function of `ops.EXACT` on values of `dtype`, which may be held in a narrower type.

    It works in int32 where that is proved to be enough, as small hosts have no more.
    """
    op = ops.Exact(function, tuple(axes))
    wide = plain(dtype) if dtype == np.uint64 else INT64
    node = _in_type(op, operands, INDEX if np.can_cast(dtype, np.int32) else wide)
    if max(map(magnitude, (node, *node.inputs))) <= INDEX.limits[1]:
        node = _in_type(op, operands, INDEX)
    wraps = not np.can_cast(node.element.dtype, dtype)
    return build.convert(node, plain(dtype)) if wraps else node


def from_front(indices: Node, sizes: Array) -> Node:
    """Indices in int32 with the sizes added to the negative ones, by arithmetic that NPUs have."""
    if indices.constant:
        return build.constant(
            np.where(indices.value < 0, indices.value + sizes, indices.value), INDEX
        )
    sign = apply("max", INDEX.dtype, apply("min", INDEX.dtype, indices, 0), -1)
    return apply(
        "sub", INDEX.dtype, indices, apply("mul", INDEX.dtype, sign, build.constant(sizes, INDEX))
    )


def _in_type(op: ops.Exact, operands: Sequence[Node | int], element: Element) -> Node:
    nodes = [x if isinstance(x, Node) else build.constant(x, INT64) for x in operands]
    rank = max(x.rank for x in nodes)
    nodes = [
        build.with_rank(cast(x, BOOL if op.role(index) is ops.Role.MASK else element), rank)
        for index, x in enumerate(nodes)
    ]
    return build.apply(op, *nodes)
