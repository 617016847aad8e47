"""Quantized networks of image layers, with every kind of geometry that the tiler knows."""

from dataclasses import replace

import numpy as np

from camshaft.ir import FLOAT, Graph, Rounding, Window, build, ops, quantized

LAYERS = []
MOST_VALUES = 30_000


class Maker:
    """Every activation has one scale, and the weights keep values near 1."""

    def __init__(self, seed=0, bits=8):
        self.random = np.random.default_rng(seed)
        self.element = quantized("i1", 1 / 32, 3) if bits == 8 else quantized("i2", 1 / 8192)
        self.made = []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def pair(self, *choices):
        return self.pick(*choices), self.pick(*choices)

    def image(self, height, width, channels):
        return build.placeholder("image", (1, height, width, channels), self.element)

    def float_image(self, height, width, channels):
        """The input as a model has it, and as the layers do."""
        source = build.placeholder("image", (1, channels, height, width))
        return source, build.convert(build.transpose(source, build.TO_NHWC), self.element)

    def weighted(self, op, x, count):
        shape = (count, *op.window.kernel, x.shape[3] // getattr(op, "groups", 1))
        step = 1 / 64 / np.sqrt(np.prod(shape[1:]))
        weights = build.constant(self.random.integers(-127, 128, shape), quantized("i1", step))
        sums = quantized("i4", step * self.element.tensor_scale)
        bias = build.constant(self.random.integers(-99, 99, count), sums)
        return build.apply(op, x, weights, bias)

    def conv(self, x, count, kernel=3, stride=1, dilation=1):
        pads = (kernel // 2 * dilation,) * 4
        window = Window((kernel, kernel), (stride, stride), (dilation, dilation), pads)
        return self.weighted(ops.Conv(window), x, count)

    def window(self, dilations=(1, 1, 2, 3)):
        window = Window(self.pair(1, 2, 3, 5), self.pair(1, 1, 1, 2, 3), self.pair(*dilations))
        return replace(window, pads=tuple(self.pick(*range(size)) for size in window.extent * 2))

    def partner(self, x):
        return self.pick(*(y for y in self.made if y.shape[:3] == x.shape[:3]))


def as_float(x):
    return build.transpose(build.convert(x, FLOAT), build.TO_NCHW)


def random_network(seed):
    m = Maker(seed, bits=16 if seed % 4 == 3 else 8)
    size = m.pick(16, 19, 24), m.pick(12, 17, 20), m.pick(1, 3, 4)
    source, x = m.float_image(*size) if seed % 2 else (m.image(*size),) * 2
    m.made.append(x)
    while len(m.made) < 3 + seed % 6:
        try:
            x = m.pick(*LAYERS)(m, m.made[-1])
        except ValueError:  # the layer does not fit
            continue
        if min(x.shape[1:3]) >= 4 and x.size <= MOST_VALUES and x not in m.made:
            m.made.append(x)
    outputs = {"last": as_float(x) if seed % 2 else x}
    if seed % 3 == 0:
        outputs["early"] = m.pick(*m.made[1:])
    return Graph((source,), outputs, m.pick(*Rounding))


def sample(graph, seed=0):
    random = np.random.default_rng(seed)
    return {x.name: x.element.store(random.normal(size=x.shape)) for x in graph.inputs}


def layer(make):
    LAYERS.append(make)


@layer
def _conv(m, x):
    groups = m.pick(1, 1, x.shape[3])
    return m.weighted(ops.Conv(m.window(), groups), x, groups * m.pick(1, 2) if groups > 1 else 4)


@layer
def _conv_transpose(m, x):
    window = replace(m.window([1]), pads=m.pair(-2, 0, 0, 1, 3) + m.pair(-1, 0, 0, 2))
    return m.weighted(ops.ConvTranspose(window), x, 2)


@layer
def _pool(m, x):
    return build.apply(m.pick(ops.MaxPool(m.window([1, 2])), ops.AveragePool(m.window([1]))), x)


@layer
def _resize(m, x):
    rows, columns = m.pair(1, 2, 2, 3, 4)
    coordinates = m.pick("half_pixel", "asymmetric", "align_corners")
    bilinear = ops.Bilinear((rows * x.shape[1], columns * x.shape[2]), coordinates)
    return build.apply(m.pick(ops.Upsample((rows, columns)), bilinear), x)


@layer
def _pad(m, x):
    return build.pad(x, [(0, 0), m.pair(0, 1, 9), m.pair(0, 2, 9), m.pair(0, 1)], 0.5)


@layer
def _slice(m, x):
    kept = (range(m.pick(0, 0, 3), size - m.pick(0, 2), m.pick(1, 1, 2)) for size in x.shape[1:3])
    return build.apply(ops.Slice((range(1), *kept, range(x.shape[3]))), x)


@layer
def _reshape(m, x):
    _, height, width, _ = x.shape
    return build.reshape(x, (1, *m.pick((height // 2, width), (2 * height, width // 2)), -1))


@layer
def _residual(m, x):
    other = m.partner(x)
    branch = m.conv(x, other.shape[3], dilation=m.pick(1, 2, 8))
    return build.binary(m.pick("add", "mul", "max"), *[branch, other][:: m.pick(1, -1)])


@layer
def _concat(m, x):
    return build.concat(m.pick([m.partner(x), x], [x, m.conv(x, 2, 1), x]), 3)


@layer
def _with_constant(m, x):
    values = m.random.normal(size=[m.pick(1, size) for size in x.shape])
    return build.binary("add", x, build.constant(m.element.store(values), m.element))


@layer
def _gate(m, x):
    pooled = build.reduce("mean", x, m.pick([1, 2], [1], [2], [3]))
    return build.binary("mul", x, build.unary("sigmoid", pooled))


@layer
def _within_pixels(m, x):
    shuffled = build.take(x, 3, m.random.permutation(x.shape[3]))
    return m.pick(build.unary("tanh", x), shuffled, build.transpose(x, (0, 2, 1, 3)))
