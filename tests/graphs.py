"""Seeded random ONNX models: small, branching, and with values near 1 throughout.

A model grows a block at a time. ONNX Runtime runs each new block, which gives its shape and tells
whether it needs rescaling. Sizes are odd or all equal, since equal sizes hide a layout slip.
"""

from math import prod

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from camshaft.execute.host import onnx_session
from tests import graphs_located

OPSET = 20
MOST_VALUES = 3000
BLOCKS = []
FIRST_LOCATED = 10**6  # from this seed on, half of the blocks are those of `graphs_located`


def random_model(seed):
    """The model, and a function that gives the feeds of sample 0, 1, ..."""
    draft = Draft(seed)
    length = draft.integer(4, 15) * (2 if seed >= FIRST_LOCATED else 1)
    while len(draft.nodes) < length:
        draft.grow()
    read = {name for node in draft.nodes for name in node.input}
    made = [name for name in draft.values if name not in draft.inputs]
    outputs = [name for name in made if name not in read or draft.chance(0.1)]
    model = draft.model(draft.nodes, [name for name in draft.inputs if name in read], outputs)

    def feeds(sample=0):
        random = np.random.default_rng([seed, sample])
        return {
            entry.name: random.normal(size=draft.shape(entry.name)).astype(np.float32)
            for entry in model.graph.input
        }

    return model, feeds


class Draft:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs = [], [], []
        self.blocks = BLOCKS + graphs_located.BLOCKS * (8 if seed >= FIRST_LOCATED else 0)
        self.values = {}  # what each block gives, on one sample
        shapes = [
            (1, 4, 4, 4),
            (1, 6, 6, 6),
            (1, 3, 9, 7),
            (1, 8, 5, 11),
            (1, 4, 8, 6),
            (2, 4, 5, 5),
        ]
        shape = self.pick(*shapes, *shapes[:5], (1, 6, 13), (1, 8, 8))
        for index in range(self.pick(1, 1, 2)):
            self.inputs.append(f"input{index}")
            self.values[self.inputs[-1]] = self.random.normal(size=shape).astype(np.float32)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def integers(self, low, high, count):
        return [self.integer(low, high) for _ in range(count)]

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def divisor(self, number):
        return self.pick(*(size for size in range(1, number + 1) if number % size == 0))

    def shape(self, x):
        return self.values[x].shape

    def axis(self, x):
        """Any but the batch's, counted from either end."""
        rank = len(self.shape(x))
        return self.integer(1, rank - 1) - self.pick(0, rank)

    def partner(self, fits):
        """An earlier tensor whose shape fits, which makes a branch or a residual."""
        return self.pick(*[name for name in self.values if fits(self.shape(name))] or [None])

    def noise(self, *shape, spread=1.0):
        return self.random.normal(0, spread, shape)

    def node(self, op_type, *inputs, count=1, **attributes):
        """Lists become int64 constants; floats and arrays become float32 ones."""
        name = f"{op_type}_{len(self.nodes)}"
        outputs = [f"{name}:{index}" for index in range(count)]
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, outputs, name, **attributes))
        return outputs[0] if count == 1 else outputs

    def _constant(self, value):
        array = np.asarray(value, np.int64 if isinstance(value, list | int) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def model(self, nodes, inputs, outputs):
        def declare(name):
            shape = self.shape(name) if name in self.values else None
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        read = {name for node in nodes for name in node.input}
        constants = [constant for constant in self.constants if constant.name in read]
        graph = helper.make_graph(
            nodes, "random", [*map(declare, inputs)], [*map(declare, outputs)], constants
        )
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=9
        )

    def grow(self):
        start = len(self.nodes)
        x = [*self.values][-1] if self.chance(0.75) else self.pick(*self.values)
        draw, ranks = self.pick(*self.blocks)
        made = draw(self, x) if len(self.shape(x)) in ranks else None
        if made:
            model = self.model(self.nodes[start:], self.values, [made])
            session = onnx_session(model.SerializeToString(), optimize=False, threads=1)
            (value,) = session.run(None, self.values)
        if not made or not 8 <= value.size <= MOST_VALUES or value.std() < 0.02:
            del self.nodes[start:]
            return
        if not 0.4 < (size := float(np.sqrt(np.mean(value**2)))) < 2.5:
            made, value = self.node("Mul", made, 1 / size), value / np.float32(size)
        self.values[made] = value


def block(*ranks, weight=1):
    """Registers a function that adds nodes after `x`. It gives None where it does not fit."""

    def register(draw):
        BLOCKS.extend([(draw, ranks or (2, 3, 4))] * weight)
        return draw

    return register


def window(g, sizes, dilated=True):
    """Attributes of a sliding window that fits, in any way of padding."""
    kernel = [g.integer(1, min(size, 3)) for size in sizes]
    attributes = {"kernel_shape": kernel, "strides": [g.pick(1, 1, 2) for _ in sizes]}
    if g.chance(0.2) and all(k >= s for k, s in zip(kernel, attributes["strides"], strict=True)):
        return attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    if dilated and g.chance(0.3):
        fitting = zip(kernel, sizes, strict=True)
        attributes["dilations"] = [2 if 2 * k - 1 <= size else 1 for k, size in fitting]
    centred = g.chance()
    return attributes | {"pads": [k // 2 if centred else g.integer(0, k - 1) for k in kernel * 2]}


@block(3, 4, weight=7)
def conv(g, x):
    _, channels, *sizes = g.shape(x)
    groups = g.pick(1, 1, channels, g.divisor(channels))
    count = groups * g.integer(1, 2) if groups > 1 else g.pick(channels, g.integer(2, 9))
    attributes = window(g, sizes)
    shape = (count, channels // groups, *attributes["kernel_shape"])
    bias = [g.noise(count, spread=0.3)] * g.pick(0, 1, 1)
    weights = g.noise(*shape, spread=prod(shape[1:]) ** -0.5)
    return g.node("Conv", x, weights, *bias, group=groups, **attributes)


@block(3, 4, weight=2)
def conv_transpose(g, x):
    _, channels, *sizes = g.shape(x)
    groups, count = g.pick(1, 1, g.divisor(channels)), g.integer(1, 4)
    kernel, strides = g.integers(1, 4, len(sizes)), g.integers(1, 2, len(sizes))
    return g.node(
        "ConvTranspose",
        x,
        g.noise(channels, count, *kernel, spread=channels**-0.5),
        g.noise(count * groups, spread=0.3),
        group=groups,
        strides=strides,
        dilations=[g.pick(1, 1, 1, 2) for _ in sizes],
        pads=[g.integer(0, (k - 1) // 2) for k in kernel * 2],
        output_padding=[g.integer(0, stride - 1) for stride in strides],
    )


@block(weight=2)
def batch_norm(g, x):
    gain, shift, mean, variance = g.noise(4, g.shape(x)[1], spread=0.3)
    sign = g.random.choice([1, 1, 1, -1], len(gain))
    return g.node("BatchNormalization", x, sign * (1 + gain), shift, mean, 1 + abs(variance))


@block(3, 4, weight=3)
def pool(g, x):
    if g.chance(0.2):
        return g.node(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    largest = g.chance()
    attributes = window(g, g.shape(x)[2:], dilated=largest)
    if min(attributes["kernel_shape"]) > 1 and g.chance(0.4):
        # Unpadded: ONNX Runtime's shapes are not ONNX's where a window starts in the padding.
        attributes = {key: attributes[key] for key in ("kernel_shape", "strides")} | {
            "ceil_mode": 1
        }
    if largest:
        return g.node("MaxPool", x, **attributes)
    return g.node("AveragePool", x, count_include_pad=g.pick(0, 1), **attributes)


@block(3, 4, weight=2)
def pad(g, x):
    shape = g.shape(x)
    mode = g.pick("constant", "constant", "reflect", "edge", "wrap")
    first = g.pick(1, 2, 2)
    widths = [g.integer(0, min(2, size - 1)) * (i >= first) for i, size in [*enumerate(shape)] * 2]
    value = [g.pick(0.0, 0.0, 0.5)] if mode == "constant" else []
    return g.node("Pad", x, widths, *value, mode=mode)


@block(4, weight=2)
def resize(g, x):
    shape = g.shape(x)
    attributes = {
        "mode": g.pick("nearest", "nearest", "linear", "linear", "cubic"),
        "nearest_mode": g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "coordinate_transformation_mode": g.pick(
            "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
        ),
    }
    if g.chance():
        return g.node("Resize", x, "", np.array([1, 1, *[g.pick(2, 2, 4)] * 2]), **attributes)
    return g.node("Resize", x, "", "", [*shape[:2], *g.integers(2, 11, 2)], **attributes)


@block(weight=5)
def activation(g, x):
    if g.chance(0.15):
        return g.node("Clip", x, *g.pick((0.0, 6.0), (-1.0, 1.0), (0.25, 1.5)))
    if g.chance(0.15):
        slope = g.noise(g.shape(x)[1], *[1] * (len(g.shape(x)) - 2), spread=0.4)
        return g.node("PRelu", x, slope)
    smooth = ("Sigmoid", "Tanh", "Elu", "Softplus", "Mish", "Gelu", "Selu", "Softsign", "Erf")
    cornered = ("LeakyRelu", "HardSwish", "HardSigmoid", "Abs", "Neg")
    return g.node(g.pick(*smooth, *cornered, *["Relu"] * 8), x)


@block()
def silu(g, x):
    return g.node("Mul", x, g.node(g.pick("Sigmoid", "Sigmoid", "HardSigmoid"), x))


@block()
def gelu(g, x):
    gate = g.node("Add", g.node("Erf", g.node("Div", x, 2**0.5)), 1.0)
    return g.node("Mul", g.node("Mul", x, gate), 0.5)


@block()
def layer_norm(g, x):
    size = g.shape(x)[-1]
    if size < 5:  # a few values can lie so close together that any rounding decides the result
        return None
    gain, shift = 1 + g.noise(size, spread=0.2), g.noise(size, spread=0.2)
    if g.chance():
        return g.node("LayerNormalization", x, gain, shift, epsilon=0.01)
    centred = g.node("Sub", x, g.node("ReduceMean", x, [-1]))
    variance = g.node("ReduceMean", g.node("Pow", centred, 2.0), [-1])
    normal = g.node("Div", centred, g.node("Sqrt", g.node("Add", variance, 0.01)))
    return g.node("Add", g.node("Mul", normal, gain), shift)


@block(weight=3)
def with_constant(g, x):
    shape = [g.pick(1, size) for size in g.shape(x)][g.integer(0, len(g.shape(x))) :]
    op_type = g.pick("Add", "Sub", "Mul", "Div", "Max", "Min")
    if op_type == "Div":
        return g.node(op_type, x, 1 + abs(g.noise(*shape)))
    operands = (x, g.noise(*shape, spread=0.7))
    return g.node(op_type, *operands[:: g.pick(1, -1)])


@block(weight=5)
def residual(g, x):
    def broadcasts(shape):
        return all(
            a == b or 1 in (a, b) for a, b in zip(shape[::-1], g.shape(x)[::-1], strict=False)
        )

    return g.node(g.pick("Add", "Add", "Add", "Sub", "Mul", "Max", "Min"), x, g.partner(broadcasts))


@block(3, 4)
def squeeze_and_excite(g, x):
    return g.node("Mul", x, g.node("Sigmoid", g.node("GlobalAveragePool", x)))


@block(weight=2)
def reduction(g, x):
    rank = len(g.shape(x))
    axes = sorted({g.axis(x) % rank for _ in range(2)})
    op_type = g.pick("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2")
    return g.node(op_type, x, axes, keepdims=int(rank - len(axes) < 2 or g.chance(0.7)))


@block()
def softmax(g, x):
    return g.node("Softmax", x, axis=g.axis(x))


@block(weight=2)
def matmul(g, x):
    *leading, _, depth = g.shape(x)
    if g.chance():
        return g.node("MatMul", x, g.noise(depth, g.integer(2, 9), spread=depth**-0.5))
    other = g.partner(lambda shape: [*shape[:-2], shape[-1]] == [*leading, depth])
    rank = len(leading) + 2
    return g.node(
        "MatMul", x, g.node("Transpose", other, perm=[*range(rank - 2), rank - 1, rank - 2])
    )


@block()
def gemm(g, x):
    depth, count, transposed = prod(g.shape(x)[1:]), g.integer(8, 12), g.pick(0, 1)
    weights = g.noise(depth, count, spread=depth**-0.5)
    inputs = g.node("Flatten", x), weights.T if transposed else weights, g.noise(count)
    return g.node("Gemm", *inputs, transB=transposed, alpha=g.pick(1.0, 0.5), beta=g.pick(1.0, 0.5))


@block(weight=2)
def slicing(g, x):
    axis, step = g.axis(x), g.pick(1, 1, 2, -1)
    start, end = (g.integer(0, 1), g.pick(-1, 99)) if step > 0 else (-1, g.pick(0, -99))
    return g.node("Slice", x, [start], [end], [axis], [step])


@block()
def split_and_swap(g, x):
    axis = g.axis(x)
    size = g.shape(x)[axis]
    if size < 2:
        return None
    cut = g.integer(1, size - 1)
    first, second = g.node("Split", x, [cut, size - cut], axis=axis, count=2)
    return g.node("Concat", g.node(g.pick("Relu", "Tanh"), second), first, axis=axis)


@block(3, 4)
def gather(g, x):
    axis = g.axis(x)
    size = g.shape(x)[axis]
    indices = g.integers(-size, size - 1, g.integer(2, 5))
    return g.node("Gather", x, g.pick(indices, indices, indices[0]), axis=axis)


@block(weight=3)
def concat(g, x):
    axis = g.pick(1, g.axis(x))

    def fits(shape):
        alike = len(shape) == len(g.shape(x))
        return alike and np.array_equal(np.delete(shape, axis), np.delete(g.shape(x), axis))

    return g.node("Concat", *[g.partner(fits) for _ in range(g.integer(1, 2))], x, axis=axis)


@block(4)
def channel_shuffle(g, x):
    batch, channels, *sizes = g.shape(x)
    grouped = g.node("Reshape", x, [batch, g.divisor(channels), -1, *sizes])
    return g.node("Reshape", g.node("Transpose", grouped, perm=[0, 2, 1, 3, 4]), [0, -1, *sizes])


@block(4, weight=2)
def depth_and_space(g, x):
    _, channels, height, width = g.shape(x)
    if channels % 4 == 0 and g.chance():
        return g.node("DepthToSpace", x, blocksize=2, mode=g.pick("DCR", "CRD"))
    return g.node("SpaceToDepth", x, blocksize=2) if height % 2 == width % 2 == 0 else None


@block(weight=2)
def reshape(g, x):
    batch, *rest = g.shape(x)
    first = g.pick(rest[0], rest[-1], g.divisor(prod(rest)))
    second = [g.divisor(prod(rest) // first)] * g.pick(0, 1, 1)
    return g.node("Reshape", x, [batch, first, *second, -1])


@block(3, 4, weight=2)
def transpose(g, x):
    return g.node(
        "Transpose", x, perm=[0, *g.random.permutation(range(1, len(g.shape(x)))).tolist()]
    )
