"""Blocks for `graphs.py` that sample, look up, scatter, rank and suppress, or that have depth.

Indices come straight from an input, so that no rounding moves them.
"""

from math import prod

import numpy as np
from onnx import TensorProto


def indices(g, size, *shape):
    """Of both signs, and some of them equal."""
    whole = g.node("Reshape", g.node("Cast", g.inputs[0], to=TensorProto.INT64), [-1])
    picks = g.integers(0, prod(g.shape(g.inputs[0])) - 1, prod(shape))
    spread = g.node("Add", g.node("Gather", whole, picks), g.integers(0, 99, prod(shape)))
    return g.node("Reshape", g.node("Sub", g.node("Mod", spread, 2 * size), size), list(shape))


def ranks(g, *shape):
    """Floats from 0 to 1, far apart along the last axis, in an order that the input sets."""
    size = shape[-1]
    turned = g.node("Add", indices(g, size, *shape[:-1], 1), g.random.permutation(size).tolist())
    return g.node("Div", as_floats(g, g.node("Mod", turned, size)), float(size))


def as_floats(g, integers):
    return g.node("Cast", integers, to=TensorProto.FLOAT)


def projection(g, x, channels, spread):
    depth = g.shape(x)[1]
    return g.node("Conv", x, g.noise(channels, depth, 1, 1, spread=spread * depth**-0.5))


def grid_sample(g, x):
    batch, mode = g.shape(x)[0], "linear"
    grid = g.noise(batch, *g.integers(2, 7, 2), 2, spread=0.7)
    if g.chance(0.3):
        mode = "nearest"
    elif g.chance():
        grid = g.node("Transpose", projection(g, x, 2, 0.2), perm=[0, 2, 3, 1])
    elif g.chance():
        pooled = g.node("Reshape", g.node("GlobalAveragePool", projection(g, x, 6, 0.2)), [0, 2, 3])
        grid = g.node("AffineGrid", g.node("Add", pooled, np.eye(2, 3)), list(g.shape(x)))
    padding = g.pick("zeros", "border", "reflection")
    return g.node(
        "GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=g.pick(0, 1)
    )


def deformable_conv(g, x):
    depth = g.shape(x)[1]
    inputs = [g.noise(4, depth, 3, 1, spread=(3 * depth) ** -0.5), projection(g, x, 6, 0.5)]
    inputs += g.pick([], [g.noise(4, spread=0.3), g.node("Sigmoid", projection(g, x, 3, 1))])
    return g.node("DeformConv", x, *inputs, pads=[1, 0, 1, 0])


def conv_3d(g, x):
    batch, channels, *sizes = g.shape(x)
    depth, kernel = g.divisor(channels), g.integers(1, 3, 3)
    volume = g.node("Reshape", x, [batch, -1, depth, *sizes])
    weights = g.noise(
        3, channels // depth, *kernel, spread=(prod(kernel) * channels / depth) ** -0.5
    )
    solid = g.node("Conv", volume, weights, auto_pad="SAME_UPPER")
    return g.node("Reshape", solid, [batch, -1, *sizes])


def look_up(g, x):
    shape, axis = g.shape(x), g.integer(1, 3)
    if g.chance():
        return g.node("Gather", x, indices(g, shape[axis], g.integer(2, 6)), axis=axis)
    if g.chance():
        return g.node("GatherElements", x, indices(g, shape[axis], *shape), axis=axis)
    return g.node("GatherND", x, indices(g, min(shape[1:3]), shape[0], 5, 2), batch_dims=1)


def scatter(g, x):
    shape, axis, reduction = g.shape(x), g.integer(1, 3), g.pick("none", "add", "add", "max")
    if g.chance():
        places = indices(g, shape[axis], *(n if g.chance() else 1 for n in shape))
        places = g.node("Expand", places, list(shape))
        return g.node("ScatterElements", g.noise(*shape), places, x, axis=axis, reduction=reduction)
    rows, canvas = g.node("Reshape", x, [-1, shape[3]]), np.zeros((12, shape[3]))
    places = indices(g, 12, prod(shape[:3]), 1)
    filled = g.node("ScatterND", canvas, places, rows, reduction=reduction)
    return g.node("Reshape", filled, [1, 3, 4, -1])


def top_k(g, x):
    """The values themselves, or the rows that other values pick, as a DETR picks its queries."""
    (batch, channels, *sizes), largest = g.shape(x), g.pick(0, 1, 1)
    if g.chance(0.4):
        axis = g.axis(x)
        count = g.integer(1, g.shape(x)[axis])
        return g.node("TopK", x, [count], axis=axis, largest=largest, count=2)[0]
    if prod(sizes) > 100:  # which 8 bits could not keep in order
        return None
    count = g.integer(1, min(prod(sizes), 6))
    best, places = g.node("TopK", ranks(g, batch, prod(sizes)), [count], largest=largest, count=2)
    places = g.node("Expand", g.node("Unsqueeze", places, [2]), [batch, count, channels])
    rows = g.node("Transpose", g.node("Reshape", x, [batch, channels, -1]), perm=[0, 2, 1])
    picked = g.node("GatherElements", rows, places, axis=1)
    if g.chance():
        picked = g.node("Add", picked, g.node("Unsqueeze", best, [2]))
    return g.node("Unsqueeze", picked, [1])


def suppression(g, x):
    """Looks up by the rows that are kept, which it pads and cuts as MMDeploy does.

    The boxes are squares on a lattice, and overlap by 0, 1/7, 1/3 or 1: far from each threshold.
    """
    axis, batch, classes, centred = g.integer(1, 3), g.pick(1, 1, 2), g.integer(1, 3), g.pick(0, 1)
    count, kept = g.shape(x)[axis], g.integer(2, 9)
    corners = as_floats(g, indices(g, 2, batch, count, 2))
    others = np.full((batch, count, 2), 2.0) if centred else g.node("Add", corners, 2.0)
    boxes = g.node("Concat", corners, others, axis=2)
    limits = [[g.integer(1, 5)], np.array([g.pick(0.07, 0.24, 0.6)])]
    if g.chance():
        limits.append(np.array([(count // 2 - 0.5) / count]))
    scores = ranks(g, batch, classes, count)
    rows = g.node("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred)
    padded = g.node("Concat", rows, [[g.pick(0, -1)] * 3] * kept, axis=0)
    places = g.node("Gather", g.node("Slice", padded, [0], [kept]), 2, axis=1)
    return g.node("Gather", x, places, axis=axis)


def running_sum(g, x):
    return g.node("CumSum", x, g.axis(x), exclusive=g.pick(0, 1), reverse=g.pick(0, 1))


def instance_norm(g, x):
    gain, shift = g.noise(2, g.shape(x)[1], spread=0.3)
    if prod(g.shape(x)[2:]) < 9:
        return None
    return g.node("InstanceNormalization", x, 1 + gain, shift, epsilon=0.01)


BLOCKS = [
    (draw, (4,))
    for draw in (
        grid_sample,
        grid_sample,
        deformable_conv,
        conv_3d,
        look_up,
        scatter,
        top_k,
        suppression,
        running_sum,
        instance_norm,
    )
]
