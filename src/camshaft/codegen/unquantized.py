"""Bringing nodes that are not quantized to the types and the operators that have kernels."""

from dataclasses import replace

import numpy as np

from camshaft.codegen.fields import is_activation, item
from camshaft.ir import FLOAT, INDEX, Element, Node, Window, build, exact, integer, ops

MOVES = ops.Movement | ops.Take | ops.GatherElements  # their kernels copy bytes of any type
TESTS = ("equal", "less", "less_equal", "and", "or", "not")


def for_kernels(node: Node) -> Node | None:
    """Gives the same value by other nodes, or None if this one stays as it is."""
    op = node.op
    only_moves = isinstance(op, MOVES) and not isinstance(op, ops.MaxPool)
    only_moves |= op == ops.Scatter("none")
    if not node.inputs or not node.size or only_moves or isinstance(op, ops.Convert | ops.Opaque):
        return None
    if isinstance(op, ops.GridSample) and node.inputs[1].element != FLOAT:
        node = node.on(node.inputs[0], build.as_type(node.inputs[1], FLOAT))
        return for_kernels(node) or node
    on_integers = integer.is_integer(node) and integer.has_integer_form(op)
    if on_integers or (isinstance(op, ops.ArgMax) and is_activation(node.inputs[0])):
        return None
    element = _working_type(node)
    if element is None:
        return None
    wide = replace(
        node.on_data(*(build.as_type(x, element) for x in node.data)),
        element=node.element if _has_own_type(op) else element,
    )
    result = _decomposed(wide) or wide
    unchanged = (result.op, result.inputs, result.element) == (op, node.inputs, node.element)
    return None if unchanged else build.convert(result, node.element)


def _has_own_type(op: ops.Op) -> bool:
    """Whether its results are indices or truth values, whatever its operands are."""
    gives_indices = isinstance(op, ops.ArgMax | ops.NonMaxSuppression)
    gives_indices |= isinstance(op, ops.TopK) and op.output == 1
    return gives_indices or (isinstance(op, ops.Exact) and op.function in TESTS)


def _working_type(node: Node) -> Element | None:
    """A type that has kernels, and holds all the values of its operands."""
    last = node.inputs[-1].element
    if isinstance(node.op, ops.Exact | ops.ArgMax | ops.Indexing) and exact.is_plain_integer(last):
        return next(x for x in (INDEX, exact.INT64, last) if np.can_cast(last.dtype, x.dtype))
    fits = all(x.element.quantized or x.element == FLOAT or item(x) <= 2 for x in node.data)
    return FLOAT if fits else None


def _decomposed(node: Node) -> Node | None:
    """The float operators that have no kernel, in terms of those that have."""
    x = node.inputs[0]
    match node.op:
        case ops.Reduce("mean", axes):
            return _mean(x, axes)
        case ops.Softmax():
            return node.op.decompose(node)
        case ops.Norm(epsilon):
            centred = build.binary("sub", x, _mean(x, node.op.axes))
            variance = _mean(build.binary("mul", centred, centred), node.op.axes)
            spread = build.unary("sqrt", build.binary("add", variance, epsilon))
            return build.binary("div", centred, spread)
        case ops.AveragePool():
            return _average_pool(x, node.op)
        case ops.Bilinear():
            return _bilinear(x, node.op)
    return None


def _mean(x: Node, axes: tuple[int, ...]) -> Node:
    total = build.reduce("sum", x, axes)
    return build.binary("div", total, x.size / total.size)


def _average_pool(x: Node, op: ops.AveragePool) -> Node:
    """Depthwise sums down and then across, over the count of pixels in each window."""
    (rows, columns), (down, across) = op.window.kernel, op.window.stride
    top, left, bottom, right = op.window.pads
    _, counts = op.sums(np.ones((1, *x.shape[1:3], 1), np.float32))
    for window in (
        Window((rows, 1), (down, 1), pads=(top, 0, bottom, 0)),
        Window((1, columns), (1, across), pads=(0, left, 0, right)),
    ):
        x = build.conv(x, np.ones((x.shape[3], *window.kernel, 1)), window=window)
    return build.binary("div", x, counts)


def _bilinear(x: Node, op: ops.Bilinear) -> Node:
    for axis in (1, 2):
        first, second, share = op.neighbours(axis, x.shape[axis])
        share = share.astype(np.float32).reshape(-1, *[1] * (3 - axis))
        x = build.binary(
            "add",
            build.binary("mul", build.take(x, axis, first), 1 - share),
            build.binary("mul", build.take(x, axis, second), share),
        )
    return x
