"""Operators that both readers decompose into the IR's own. Truth values are 0 and 1."""

from collections.abc import Sequence

import numpy as np

from camshaft.ir import Node, Window, build, exact
from camshaft.ir.build import binary, reduce, unary

LONGEST_SUM = 2048  # the matrix of a running sum grows with the square of this


def above(a: Node, b: Node | float) -> Node:
    return unary("clip", unary("sign", binary("sub", a, b)), 0, 1)


def negate(truth: Node) -> Node:
    return binary("sub", 1, truth)


def nonzero(x: Node) -> Node:
    return unary("abs", unary("sign", x))


def below(a: Node, b: Node) -> Node:
    return above(b, a)


def at_least(a: Node, b: Node) -> Node:
    return negate(below(a, b))


def at_most(a: Node, b: Node) -> Node:
    return negate(above(a, b))


def unequal(a: Node, b: Node) -> Node:
    return nonzero(binary("sub", a, b))


def equal(a: Node, b: Node) -> Node:
    return negate(unequal(a, b))


def truncate(x: Node) -> Node:
    return binary("mul", unary("sign", x), unary("floor", unary("abs", x)))


def product(x: Node, axes: Sequence[int]) -> Node:
    """A product over axes, by multiplying halves, so that the depth is logarithmic."""
    for axis in axes:
        while (size := x.shape[axis]) > 1:
            x = build.pad(x, [(0, size % 2 if i == axis else 0) for i in range(x.rank)], 1.0)
            half = x.shape[axis] // 2
            x = binary("mul", *(build.take(x, axis, range(at, at + half)) for at in (0, half)))
    return x


def log_softmax(x: Node) -> Node:
    shifted = binary("sub", x, reduce("max", x, [-1]))
    return binary("sub", shifted, unary("log", reduce("sum", unary("exp", shifted), [-1])))


def tiled(x: Node, repeats: Sequence[int]) -> Node:
    for axis, (size, count) in enumerate(zip(x.shape, repeats, strict=True)):
        x = build.take(x, axis, np.tile(np.arange(size), count))
    return x


def running_sum(x: Node, axis: int, exclusive: bool, reverse: bool) -> Node:
    """A product with a triangle of ones. Integers and long rows add ever further shifts instead."""
    length, integers = x.shape[axis], exact.is_plain_integer(x.element)
    if length <= LONGEST_SUM and not integers:
        matrix = np.tri(length, k=-exclusive)
        sums = build.dense(build.move_axis(x, axis, -1), matrix.T if reverse else matrix)
        return build.move_axis(sums, -1, axis)

    def shifted(y: Node, by: int) -> Node:
        widths = [(by * (i == axis),) * 2 for i in range(y.rank)]
        return build.take(
            build.pad(y, widths), axis, range(2 * by, 2 * by + length) if reverse else range(length)
        )

    x = shifted(x, 1) if exclusive else x
    for power in range((length - 1).bit_length()):
        terms = x, shifted(x, 1 << power)
        x = exact.apply("add", x.element.dtype, *terms) if integers else binary("add", *terms)
    return x


def stacked_planes(x: Node, window: Window, groups: int = 1) -> Node:
    """A volume [batch, depth, height, width, channels] as images for a 2-D convolution.

    The window's rows slide over the depth. Each of its placings gives one image, whose channels
    are by group, then by the plane that they come from.
    """
    (taps, _), (stride, _), (dilation, _) = window.kernel, window.stride, window.dilation
    count, images = window.output(x.shape)[0], []
    for index in range(x.shape[0]):
        planes = build.reshape(build.take(x, 0, [index]), x.shape[1:])
        planes = build.pad(planes, [window.pads[::2], (0, 0), (0, 0), (0, 0)])
        starts = range(0, taps * dilation, dilation)
        shifted = [build.take(planes, 0, range(i, i + count * stride, stride)) for i in starts]
        images.append(build.concat(shifted, 3))
    order = np.arange(taps * x.shape[4]).reshape(taps, groups, -1).swapaxes(0, 1)
    return build.take(build.concat(images, 0), 3, order.ravel())
