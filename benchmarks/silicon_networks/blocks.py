"""Layers with random weights, channels-last, and with each BatchNorm folded where it can be."""

from dataclasses import replace
from math import inf, prod

import numpy as np

from camshaft.ir import Window, build, ops

CLAMPS = {"relu": (0.0, inf), "relu6": (0.0, 6.0)}
RANDOM = np.random.default_rng(0)
# Normal, so that a compiler compresses them about as well as trained ones.
WEIGHTS = RANDOM.standard_normal(1 << 23, np.float32) / 8


def random(*shape):
    size = prod(shape)
    if size > len(WEIGHTS):
        return np.resize(WEIGHTS, shape)
    return WEIGHTS[RANDOM.integers(len(WEIGHTS) - size + 1) :][:size].reshape(shape)


def pair(size):
    return size if isinstance(size, tuple) else (size, size)


def width(x):
    return x.shape[-1]


def activate(x, function):
    if function is None:
        return x
    if function not in CLAMPS:
        return build.unary(function, x, *((1 / 6, 0.5) if function == "hardsigmoid" else ()))
    if isinstance(x.op, ops.Clamped):
        return replace(x, op=replace(x.op, clamp=CLAMPS[function]))
    return build.unary("clip", x, *CLAMPS[function])


def conv(x, outputs, kernel=1, stride=1, *, act="relu", groups=1, pad=None, dilation=1):
    kernel = pair(kernel)
    pads = tuple(size // 2 * dilation for size in kernel) if pad is None else pair(pad)
    window = Window(kernel, pair(stride), pair(dilation), pads * 2)
    weights = random(outputs, *kernel, width(x) // groups)
    return activate(build.conv(x, weights, random(outputs), window), act)


def depthwise(x, kernel, stride=1, act="relu"):
    return conv(x, width(x), kernel, stride, act=act, groups=width(x))


def norm(x, act=None):
    """A scale and shift for each channel, with no layer before it to fold into."""
    return depthwise(x, 1, act=act)


def dense(x, outputs):
    return build.dense(x, random(outputs, width(x)), random(outputs))


def up_conv(x, outputs, factor=2):
    constants = map(build.constant, (random(outputs, factor, factor, width(x)), random(outputs)))
    return build.apply(ops.ConvTranspose(Window(pair(factor), pair(factor))), x, *constants)


def pool(x, kernel, stride, pad=0, *, op=ops.MaxPool, ceil=False):
    after = [pad + (-(size + 2 * pad - kernel) % stride) * ceil for size in x.shape[1:3]]
    return build.apply(op(Window(pair(kernel), pair(stride), pads=(pad, pad, *after))), x)


def average(x, kernel, stride, pad=0):
    return pool(x, kernel, stride, pad, op=ops.AveragePool)


def mean(x):
    return build.reduce("mean", x, (1, 2))


def add(a, b, act=None):
    return activate(build.binary("add", a, b), act)


def mul(a, b):
    return build.binary("mul", a, b)


def concat(*parts):
    return build.concat(parts, -1)


def doubled(x):
    return build.apply(ops.Upsample((2, 2)), x)


def resized(x, like):
    return build.apply(ops.Bilinear(like.shape[1:3], "half_pixel"), x)


def excite(x, squeezed, gate="sigmoid", inner_act="relu"):
    return mul(x, conv(conv(mean(x), squeezed, act=inner_act), width(x), act=gate))


def layer_norm(x):
    x = build.apply(ops.LayerNorm(1e-6), x)
    return build.reshape(norm(build.as_image(x)), x.shape)


def tokens(x):
    return build.reshape(x, (x.shape[0], -1, width(x)))


def perceptron(x, inner=0, act="gelu"):
    return dense(activate(dense(x, inner or 4 * width(x)), act), width(x))


def attention(x, heads, keys=None, values=None, biased=False):
    """Of tokens [batch, count, channels], to themselves or to others."""

    def split(x, perm):
        return build.transpose(build.reshape(dense(x, size), (*x.shape[:2], heads, -1)), perm)

    size, keys = width(x), keys or x
    scores = build.apply(ops.MatMul(), split(x, (0, 2, 1, 3)), split(keys, (0, 2, 3, 1)))
    scores = mul(scores, (size // heads) ** -0.5)
    scores = add(scores, random(1, *scores.shape[1:])) if biased else scores
    weights = build.apply(ops.Softmax(), scores)
    y = build.apply(ops.MatMul(), weights, split(values or keys, (0, 2, 1, 3)))
    return dense(build.reshape(build.transpose(y, (0, 2, 1, 3)), x.shape), size)


def encoder(x, heads, inner=0, **settings):
    x = add(x, attention(layer_norm(x), heads, **settings))
    return add(x, perceptron(layer_norm(x), inner))


def rolled(x, shift):
    for axis in (1, 2) if shift else ():
        size = x.shape[axis]
        parts = range(shift % size, size), range(shift % size)
        x = build.concat([build.take(x, axis, part) for part in parts], axis)
    return x


def window_attention(x, heads, side, shift=0):
    def swapped(x, *shape):
        return build.transpose(build.reshape(x, shape), (0, 2, 1, 3))

    rows, columns, row = x.shape[1] // side, x.shape[2] // side, side * width(x)
    y = build.reshape(swapped(rolled(x, shift), rows, side, columns, row), (-1, side**2, width(x)))
    y = swapped(attention(y, heads, biased=True), rows, columns, side, row)
    return rolled(build.reshape(y, x.shape), -shift)


def reduced_attention(x, heads, stride):
    """To the keys of a smaller image."""
    small = layer_norm(conv(x, width(x), stride, stride, act=None, pad=0)) if stride > 1 else x
    return build.reshape(attention(tokens(x), heads, tokens(small)), x.shape)


def space_to_depth(x):
    rows = [build.take(x, 1, range(start, x.shape[1], 2)) for start in (0, 1)]
    return concat(*(build.take(y, 2, range(at, x.shape[2], 2)) for at in (0, 1) for y in rows))


def depth_to_space(x, factor):
    _, rows, columns, _ = x.shape
    y = build.transpose(build.reshape(x, (rows, columns, factor, -1)), (0, 2, 1, 3))
    return build.reshape(y, (1, rows * factor, columns * factor, -1))


def classify(x):
    return dense(mean(x), 1000)


def shortcut(x, like):
    if x.shape == like.shape:
        return x
    return conv(x, width(like), 1, round(x.shape[1] / like.shape[1]), act=None)


def basic(x, outputs, stride=1, act="relu"):
    y = conv(conv(x, outputs, 3, stride), outputs, 3, act=None)
    return add(y, shortcut(x, y), act)


def bottleneck(x, inner, outputs, stride=1, *, groups=1, dilation=1, squeezed=0, act="relu"):
    y = conv(conv(x, inner), inner, 3, stride, groups=groups, dilation=dilation)
    y = conv(excite(y, squeezed) if squeezed else y, outputs, act=None)
    return add(y, shortcut(x, y), act)


def resnet_stages(x, depths, inner=0, groups=1, strides=(1, 2, 2, 2), dilations=(1, 1, 1, 1)):
    """Each stage's output. `inner` is the first bottleneck's width, or 0 for basic blocks."""
    x, stages = pool(conv(x, 64, 7, 2), 3, 2, 1), []
    for stage, depth in enumerate(depths):
        for block in range(depth):
            stride = 1 if block else strides[stage]
            dilation = dilations[stage if block else max(stage - 1, 0)]
            if inner:
                sizes = inner << stage, 256 << stage
                x = bottleneck(x, *sizes, stride, groups=groups, dilation=dilation)
            else:
                x = basic(x, 64 << stage, stride)
        stages.append(x)
    return stages
