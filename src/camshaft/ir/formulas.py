"""Operators spelled out in simpler ones, for the formats and targets that lack them.

No intermediate value grows far beyond the result, so that the parts quantize well.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from math import inf

from camshaft.ir import ops
from camshaft.ir.build import binary, concat, reduce, take, unary
from camshaft.ir.graph import Node
from camshaft.ir.window import Window


def clamped(node: Node, low: float, high: float) -> Node:
    assert isinstance(node.op, ops.Clamped)
    return replace(node, op=replace(node.op, clamp=(low, high)))


def _times(a: Node, b: Node | float) -> Node:
    return binary("mul", a, b)


def _odd_polynomial(x: Node, *coefficients: float) -> Node:
    """c0 x + c1 x^3 + ..."""
    square = _times(x, x)
    total = binary("add", _times(square, coefficients[-1]), coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = binary("add", _times(total, square), coefficient)
    return _times(total, x)


def _erf(x: Node) -> Node:
    """Within 4e-5. The polynomial turns back beyond the clip, where erf is already 1."""
    return unary("tanh", _odd_polynomial(unary("clip", x, -3, 3), 1.128143, 0.104081, -0.00178648))


def _gelu_tanh(x: Node) -> Node:
    return _times(x, unary("sigmoid", _odd_polynomial(unary("clip", x, -5, 5), 1.595769, 0.071355)))


def _elu(x: Node, alpha: float) -> Node:
    below = binary("sub", unary("exp", unary("clip", x, -inf, 0)), 1)
    return binary("add", unary("clip", x, 0, inf), _times(below, alpha))


def _softplus(x: Node) -> Node:
    return binary("sub", unary("clip", x, 0, inf), unary("log", unary("sigmoid", unary("abs", x))))


FUNCTIONS: dict[str, Callable[..., Node]] = {
    "elu": _elu,
    "erf": _erf,
    "gelu": lambda x: _times(x, binary("add", _times(unary("erf", _times(x, 0.5**0.5)), 0.5), 0.5)),
    "gelu_tanh": _gelu_tanh,
    "hardsigmoid": lambda x, alpha, beta: clamped(binary("add", _times(x, alpha), beta), 0, 1),
    "hardswish": lambda x: _times(x, unary("hardsigmoid", x, 1 / 6, 0.5)),
    "mish": lambda x: _times(x, unary("tanh", unary("softplus", unary("clip", x, -inf, 7)))),
    "silu": lambda x: _times(x, unary("sigmoid", x)),
    "softplus": _softplus,
}


def layer_norm(x: Node, epsilon: float) -> Node:
    centred = binary("sub", x, reduce("mean", x, [-1]))
    variance = reduce("mean", _times(centred, centred), [-1])
    return _times(centred, unary("rsqrt", binary("add", variance, epsilon)))


def unpadded_pool(node: Node) -> Node:
    """A pool as pools with no padding: each edge has its own, with the kernel that fits there."""
    op, (x,) = node.op, node.inputs
    assert isinstance(op, ops.AveragePool | ops.MaxPool)
    window = op.window

    def runs(axis: int) -> list[tuple[range, int]]:
        """For each run of equally long windows, the inputs that it covers and that length."""
        starts = [i * window.stride[axis] - window.pads[axis] for i in range(node.shape[axis + 1])]
        spans = [range(max(s, 0), min(s + window.kernel[axis], x.shape[axis + 1])) for s in starts]
        whole = window.kernel[axis]
        grouped = groupby(enumerate(spans), lambda entry: len(entry[1]) == whole or -1 - entry[0])
        groups = [[span for _, span in group] for _, group in grouped]
        return [(range(group[0].start, group[-1].stop), len(group[0])) for group in groups]

    def region(rows: range, columns: range, kernel: tuple[int, int]) -> Node:
        part = take(take(x, 1, rows), 2, columns)
        return replace(node, op=replace(op, window=Window(kernel, window.stride)), inputs=(part,))

    strips = [
        concat([region(rows, columns, (height, width)) for columns, width in runs(1)], 2)
        for rows, height in runs(0)
    ]
    return concat(strips, 1)
