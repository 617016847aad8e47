"""Small random networks of the blocks that the rewrites look for, with awkward sizes."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from camshaft.execute import reference
from camshaft.ir import Rounding, Window, build, ops
from tests import zoo

RELU = (0.0, np.inf)


def between(low, high):
    return st.integers(low, high)


def pairs(low, high):
    return st.tuples(between(low, high), between(low, high))


def convolution(draw, x):
    kernel, dilation = draw(pairs(1, 3)), draw(pairs(1, 4))
    pads = [*draw(pairs(0, 3)), *draw(pairs(0, 3))]
    for axis in (0, 1):
        short = (kernel[axis] - 1) * dilation[axis] + 1 - x.shape[axis + 1] - sum(pads[axis::2])
        pads[axis] += max(short, 0)
    groups = draw(st.sampled_from([n for n in (1, 1, 2, x.shape[3]) if x.shape[3] % n == 0]))
    count = groups * draw(between(1, max(10 // groups, 1)))
    window = {"stride": draw(pairs(1, 2)), "dilation": dilation, "pads": tuple(pads)}
    return zoo.conv(
        x, count, kernel, groups, draw(st.sampled_from([RELU, ops.UNCLAMPED])), **window
    )


def same_size(draw, x, count=None):
    dilation, groups = draw(between(1, 4)), 1 if count else draw(st.sampled_from([1, x.shape[3]]))
    window = {"dilation": (dilation,) * 2, "pads": (dilation,) * 4}
    return zoo.conv(x, count or x.shape[3], (3, 3), groups, **window)


def pointwise(draw, x):
    if draw(st.booleans()):
        return zoo.conv(x, x.shape[3], (1, 1), x.shape[3])
    return zoo.conv(
        x, draw(between(1, 12)), (1, 1), clamp=draw(st.sampled_from([RELU, ops.UNCLAMPED]))
    )


def halved(draw, x):
    groups = draw(st.sampled_from([1, x.shape[3]]))
    return zoo.conv(x, x.shape[3], (3, 3), groups, stride=(2, 2), pads=(1, 1, 1, 1))


def doubled(draw, x):
    kernel, pads = draw(st.sampled_from([(2, (0,) * 4), (4, (1,) * 4), (3, (1, 1, 0, 0))]))
    return zoo.conv_transpose(x, draw(between(1, 5)), (kernel, kernel), pads=pads)


def activation(draw, x):
    if draw(st.booleans()):
        return build.binary("prelu", x, zoo.noise(x.shape[3]))
    return build.binary("mul", x, build.unary("sigmoid", x))


def pyramid(draw, x):
    """Branches, their running sums joined, and perhaps a residual."""
    count = draw(between(1, 4))
    sums = [same_size(draw, x, count)]
    for _ in range(draw(between(1, 2))):
        function = draw(st.sampled_from(["add", "sub"]))
        sums.append(build.binary(function, sums[-1], same_size(draw, x, count)))
    joined = build.concat(sums, 3)
    if draw(st.booleans()):
        return build.binary("add", joined, zoo.conv(x, joined.shape[3], (1, 1), clamp=RELU))
    return joined


def joined(draw, x):
    return build.concat([same_size(draw, x, draw(between(1, 5))), x], 3)


def shuffled(draw, x):
    first, second = (
        build.take(x, 3, draw(st.lists(between(0, x.shape[3] - 1), min_size=1, max_size=6)))
        for _ in range(2)
    )
    return build.concat([first, same_size(draw, second)], 3)


def pooled(draw, x):
    rows, columns = draw(pairs(0, 6))
    window = Window((2 * rows + 1, 2 * columns + 1), pads=(rows, columns) * 2)
    return build.apply(ops.MaxPool(window), x)


def downsampled(draw, x):
    kernel, before, after = draw(st.sampled_from([(3, 1, 1), (2, 0, 1), (3, 0, 2)]))
    window = Window((kernel, kernel), (2, 2), pads=(before, before, after, after))
    return build.apply(draw(st.sampled_from([ops.MaxPool, ops.AveragePool]))(window), x)


def sliced(draw, x):
    ranges = [range(draw(between(0, size - 1)), size, draw(between(1, 3))) for size in x.shape]
    return build.apply(ops.Slice(tuple(ranges)), x)


def normalised(draw, x):
    """An image's three channels, less one mean or three."""
    x, count = zoo.conv(x, 3, (1, 1), clamp=RELU), draw(st.sampled_from([1, 3]))
    if draw(st.booleans()):
        return build.binary("add", x, -0.5)
    factors = np.resize([0.5, -2.0, 1.5][:count], (3, 1, 1, 1))
    return build.conv(x, factors, np.resize(zoo.noise(count), 3))


def stem(draw, x):
    image, columns = zoo.conv(x, draw(between(1, 4)), (1, 1)), draw(between(4, 7))
    pads = (1, draw(between(3, 4)), 1, draw(between(3, 4)))
    return zoo.conv(image, 5, (3, columns), stride=(2, 2), pads=pads)


BLOCKS = (
    *(convolution, same_size, pointwise, halved, doubled, activation),
    *(pyramid, joined, shuffled, pooled, downsampled, sliced),
)


@st.composite
def networks(draw, *needed):
    """With the `needed` blocks in a row, somewhere. An inner tensor may be an output too."""
    width = draw(st.sampled_from([4, 7, 8, 12, 16]))
    x = build.placeholder(
        "x", (draw(between(1, 2)), draw(between(3, 7)), width, draw(between(1, 9)))
    )
    others = st.lists(st.sampled_from(BLOCKS), max_size=2)
    tensors = [x]
    for block in (*draw(others), *needed, *draw(others)):
        tensors.append(block(draw, tensors[-1]))
    return zoo.graph_of({"last": tensors[-1], "inner": draw(st.sampled_from(tensors[:0:-1]))})


@st.composite
def quantized_networks(draw, *needed):
    graph = zoo.retyped(
        draw(networks(*needed)),
        draw(st.sampled_from(["int8", "int16"])),
        draw(st.sampled_from([8, 4])),
    )
    return replace(graph, rounding=draw(st.sampled_from(Rounding)))


def attention(rows, heads, mask_rows):
    """With a mask for all rows or for each, on scores that are reshaped for it."""
    q, k, v = (build.placeholder(name, (heads, rows, 4)) for name in "qkv")
    scores = build.apply(ops.MatMul(), q, build.transpose(k, (0, 2, 1)))
    masked = build.binary("add", build.with_rank(scores, 4), zoo.noise(mask_rows, rows))
    weights = build.apply(ops.Softmax(), build.reshape(masked, scores.shape))
    return build.apply(ops.MatMul(), weights, v)


def assert_same(graph, changed):
    """To the bit, if it is quantized."""
    feeds = zoo.feeds(graph)
    found = reference.run(changed, feeds)
    for name, wanted in reference.run(graph, feeds).items():
        error = 0 if graph.quantized else 1e-4 * max(np.abs(wanted).max(), 1)
        np.testing.assert_allclose(found[name], wanted, rtol=0, atol=error, strict=True)


def count(graph, label):
    return sum(node.op.label == label for node in graph.operations)
