"""Seeded single quantized nodes of every kind, with awkward shapes, scales and ties."""

from dataclasses import replace
from math import inf

import numpy as np

from camshaft.ir import FLOAT, Graph, Rounding, Window, build, ops, quantized, walk
from camshaft.ir.litert_unary import fixed_output
from camshaft.ir.ops import UNARY

CLAMPS = [ops.UNCLAMPED, ops.UNCLAMPED, (0.0, inf), (0.0, 6.0), (-1.0, 1.0), (-0.3, 0.7)]
PARAMETERS = {
    "clip": CLAMPS[2:],
    "elu": [(1.0,), (0.5,)],
    "hardsigmoid": [(0.2, 0.5)],
    "leaky_relu": [(0.1,), (0.5,), (-0.3,), (1.5,)],
    "power": [(2.0,), (3.0,), (1.5,), (-2.0,)],
}


class Maker:
    def __init__(self, seed, bits):
        self.rng, self.bits, self.count = np.random.default_rng(seed), bits, 0
        self.ties = self.int(0, 2) == 0  # powers of two make results land on x.5

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, choices):
        return choices[self.int(0, len(choices) - 1)]

    def pair(self, low, high):
        return self.int(low, high), self.int(low, high)

    def shape(self, rank=None):
        return tuple(self.int(1, 7) for _ in range(rank or self.int(1, 5)))

    def scale(self, around):
        exponent = np.log2(around) + self.rng.uniform(-2, 2)
        return 2.0 ** (round(exponent) if self.ties else exponent)

    def element(self, reach=4.0):
        zero = self.pick([-128, 0, self.int(-128, 127)]) if self.bits == 8 else 0
        return quantized(f"int{self.bits}", self.scale(reach * 2.0 ** (1 - self.bits)), zero)

    def input(self, shape, element=None):
        self.count += 1
        return build.placeholder(f"x{self.count}", shape, element or self.element())

    def operand(self, shape, element=None):
        x = self.input(shape, element)
        return self.pick([x, build.constant(random_values(x, self.rng), x.element)])

    def image(self, channels=None):
        return self.input((self.pick([1, 1, 2]), *self.pair(9, 14), channels or self.int(1, 9)))

    def window(self, dilation=1):
        kernel = self.pair(1, 4)
        pads = [self.int(0, size - 1) for size in kernel * 2]
        pads = self.pick([pads, [0] * 4, [size // 2 for size in kernel * 2]])
        stride = self.pick([(1, 1), (2, 2), self.pair(1, 5)])
        return Window(kernel, stride, self.pick([(1, 1), self.pair(1, dilation)]), tuple(pads))

    def weighted(self, op, x, shape, legacy=False):
        scales = [self.scale(0.004) for _ in range(1 if legacy else self.pick([1, shape[0]]))]
        element = quantized(np.int8, scales, self.int(-30, 30) if legacy else 0)
        weights = build.constant(self.rng.integers(-127, 128, shape), element)
        sums = quantized(np.int32, element.scales() * x.element.scales())
        bias = build.constant(self.rng.integers(-3000, 3000, shape[0]), sums)
        op = replace(op, clamp=self.pick(CLAMPS))
        return build.apply(op, x, weights, bias, element=self.element(8))


def conv(m, legacy=False):
    groups, depth = m.pick([(1, m.int(1, 9)), (m.int(2, 5), 1), (m.int(2, 3), m.int(2, 3))])
    if legacy and groups > 1:
        depth = 1
    window = m.window(dilation=2)
    shape = (groups * m.int(1, 3), *window.kernel, depth)
    return m.weighted(ops.Conv(window, groups), m.image(groups * depth), shape, legacy)


def dense(m):
    x = m.image(m.int(1, 40))
    return m.weighted(ops.Conv(rounds_once=True), x, (m.int(1, 70), 1, 1, x.shape[3]))


def conv_transpose(m, legacy=False):
    x, window = m.image(), m.window()
    pads = m.pick([window.pads, (*window.pads[:2], *m.pair(-2, 0)), (*m.pair(-2, 0), 0, 0)])
    op = ops.ConvTranspose(replace(window, pads=pads))
    return m.weighted(op, x, (m.int(1, 5), *window.kernel, x.shape[3]), legacy)


def followed(m, function, channels, kernel=1, groups=1):
    """A convolution, and then a PRelu or the sum with its input."""
    x = m.input((m.int(1, 2), *m.pair(3, 13), channels))
    window = Window((kernel, kernel), pads=(kernel // 2,) * 4)
    y = m.weighted(ops.Conv(window, groups), x, (channels, kernel, kernel, channels // groups))
    slopes = m.input((1, 1, 1, channels), m.element(1))
    operands = m.pick([(x, y), (y, x)])
    if function == "prelu":
        operands = y, build.constant(random_values(slopes, m.rng), slopes.element)
    return build.apply(ops.Binary(function, clamp=m.pick(CLAMPS)), *operands, element=m.element(8))


def splined(x, function="silu"):
    """A 16-bit activation whose result has room for all of its values."""
    reach = 1.0 if function == "sigmoid" else 32768 * x.element.tensor_scale
    op = ops.Unary(function, by_spline=True)
    return build.apply(op, x, element=quantized(np.int16, reach / 60_000, -30_000))


def binary(m, function):
    shape = m.shape()
    a = m.input(shape)
    same = a.element if function in ("max", "min") else None
    b = m.operand(m.pick([shape, tuple(m.pick([1, size]) for size in shape)]), same)
    op = ops.Binary(function, clamp=m.pick(CLAMPS))
    return build.apply(op, *m.pick([(a, b), (a, b), (b, a)]), element=same or m.element(8))


def unary(m, function):
    op = ops.Unary(function, m.pick(PARAMETERS.get(function, [()])))
    output = m.element()
    if function in ("sigmoid", "tanh") and m.int(0, 2):
        output = fixed_output(op.label, m.bits)
    return build.apply(op, m.input((1, 8, 16, 32), m.element(m.pick([1, 4, 16]))), element=output)


def reduce(m, function):
    x = m.input(m.pick([m.shape(), m.image().shape]))
    axes = tuple(sorted({m.int(0, x.rank - 1) for _ in range(2)}))
    axes = m.pick([axes, (1, 2)]) if x.rank == 4 else axes
    same = function in ("max", "min") or m.int(0, 3) == 0
    return build.apply(ops.Reduce(function, axes), x, element=x.element if same else m.element())


def matmul(m):
    *batch, rows, depth, columns = m.shape(m.int(3, 6))
    a = m.input((*batch, rows, depth))
    b = m.operand((*(m.pick([1, size]) for size in batch), depth, columns))
    return build.apply(ops.MatMul(), a, b, element=m.element(30))


def softmax(m):
    x = m.input((*m.shape(m.int(1, 4)), m.int(1, 40)), m.element(m.pick([1, 8, 40])))
    return build.apply(ops.Softmax(), x, element=fixed_output("Softmax", m.bits))


def rescaling(m, op):
    x = m.image()
    return build.apply(op, x, element=m.pick([x.element, m.element()]))


def bilinear(m):
    x = m.image()
    size = m.pick([m.pair(1, 30), (2 * x.shape[1], 2 * x.shape[2])])
    op = ops.Bilinear(size, m.pick(["half_pixel", "align_corners", "asymmetric"]))
    return build.apply(op, x, element=m.pick([x.element, m.element()]))


def convert(m):
    x = m.input((40, 50), m.pick([m.element(), m.element(), FLOAT]))
    other = Maker(m.int(0, 999), m.pick([8, 16])).element()
    wanted = m.pick([other, other, FLOAT]) if x.element.quantized else other
    return build.apply(ops.Convert(), x, element=wanted)


def slice_(m):
    x = m.input(m.shape())
    starts = [m.int(0, size - 1) * m.int(0, 1) for size in x.shape]
    ranges = (range(s, size, m.pick([1, 1, 2, 3])) for s, size in zip(starts, x.shape, strict=True))
    return build.apply(ops.Slice(tuple(ranges)), x)


def gather(m):
    x = m.input(m.shape())
    axis = m.int(0, x.rank - 1)
    indices = m.rng.integers(0, x.shape[axis], m.int(1, 20)).tolist()
    return build.apply(ops.Gather(axis, tuple(indices)), x)


def concat(m):
    x = m.input(m.shape())
    axis = m.int(0, x.rank - 1)
    shape = (*x.shape[:axis], m.int(1, 4), *x.shape[axis + 1 :])
    return build.concat([x, m.operand(shape, x.element), x], axis)


def pad(m):
    x = m.input(m.shape())
    widths = tuple(m.pick([(0, 0), m.pair(0, 2)]) for _ in x.shape[1:])
    return build.apply(ops.Pad((*widths, m.pair(1, 2)), m.pick([0.0, 0.5, -inf])), x)


def transpose(m):
    x = m.input(m.shape(m.int(2, 6)))
    return build.apply(ops.Transpose(tuple(m.rng.permutation(x.rank).tolist())), x)


KINDS = {
    "conv": conv,
    "conv_transpose": conv_transpose,
    "legacy_conv": lambda m: conv(m, legacy=m.bits == 8),
    "legacy_conv_transpose": lambda m: conv_transpose(m, legacy=m.bits == 8),
    "matmul": matmul,
    "softmax": softmax,
    "max_pool": lambda m: build.apply(ops.MaxPool(m.window(dilation=2)), m.image()),
    "average_pool": lambda m: rescaling(m, ops.AveragePool(m.window())),
    "bilinear": bilinear,
    "upsample": lambda m: build.apply(ops.Upsample(m.pick([(2, 2), m.pair(1, 7)])), m.image()),
    "arg_max": lambda m: build.apply(ops.ArgMax(), m.input((*m.shape(2), m.pick([5, 300])))),
    "convert": convert,
    "slice": slice_,
    "gather": gather,
    "concat": concat,
    "pad": pad,
    "transpose": transpose,
    **{f: lambda m, f=f: binary(m, f) for f in ("add", "sub", "mul", "max", "min", "prelu")},
    **{f"reduce_{f}": lambda m, f=f: reduce(m, f) for f in ("mean", "sum", "max", "min")},
    **{f: lambda m, f=f: unary(m, f) for f in UNARY},
    "dense": dense,
}


def graph_of(*outputs, rounding=Rounding.TFLITE):
    inputs = tuple(node for node in walk(outputs) if isinstance(node.op, ops.Input))
    return Graph(inputs, {f"y{i}": node for i, node in enumerate(outputs)}, rounding)


def random_values(node, rng):
    if not node.element.quantized:
        return (rng.integers(-2000, 2000, node.shape) / 512).astype(node.element.dtype)
    return rng.integers(*node.element.limits, node.shape, node.element.dtype, endpoint=True)


def random_feeds(graph, seed=0):
    rng = np.random.default_rng(seed)
    return {node.name: random_values(node, rng) for node in graph.inputs}


def as_float(node):
    """The same operator on real values."""
    inputs = tuple(
        build.constant(x.element.real(x.value))
        if x.constant
        else build.placeholder(x.name, x.shape)
        for x in dict.fromkeys(node.inputs)
    )
    became = dict(zip(dict.fromkeys(node.inputs), inputs, strict=True))
    element = FLOAT if node.element.quantized else node.element
    return replace(node, inputs=tuple(became[x] for x in node.inputs), element=element)
