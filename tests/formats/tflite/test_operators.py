"""Each operator, in each type that LiteRT has for it, against LiteRT's reference kernels."""

import struct
from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from camshaft.execute import reference
from camshaft.formats.tflite import OPERATORS, read
from tests.formats.tflite.sketch import (
    RELU,
    RELU6,
    SAME,
    TANH,
    VALID,
    Sketch,
    assert_matches_litert,
    opaque,
)

FLOAT = ("float32",)
BYTES = ("float32", "int8", "uint8")
SIGNED = ("float32", "int8", "int16")
EVERY = ("float32", "int8", "uint8", "int16")
CASES = []

# Where LiteRT rounds in a way of its own: the most steps that a result may differ by.
STEPS = {
    ("AVERAGE_POOL_2D", "uint8"): 1,
    ("RESIZE_BILINEAR", "uint8"): 1,
    ("ABS", "int16"): 1,
    ("LEAKY_RELU", "int16"): 1,
}


def case(name, dtypes, draw):
    CASES.extend(pytest.param(name, x, draw, id=f"{name}-{x}-{len(CASES)}") for x in dtypes)


def image(m, channels=4):
    return m.input(2, 7, 6, channels)


def strides(rows, columns):
    return {"strideH": rows, "strideW": columns}


def conv(m, name, groups=1, **fields):
    x = image(m)
    weights, bias = m.weights(x, 6, 3, 2, 4 // groups)
    m.op(name, [x, weights, bias], "Conv2D", **fields)


def depthwise(m, name, multiplier, **fields):
    x = image(m)
    weights, bias = m.weights(x, 1, 2, 3, 4 * multiplier, axis=3)
    m.op(name, [x, weights, bias], "DepthwiseConv2D", depthMultiplier=multiplier, **fields)


def transpose_conv(m, name, size, kernel, biased, **fields):
    x = image(m)
    weights, bias = m.weights(x, 3, *kernel, 4)
    m.op(name, [[2, *size, 3], weights, x, *([bias] if biased else [])], "TransposeConv", **fields)


def fully_connected(m, name, biased, **fields):
    x = m.input(2, 5, 12)
    weights, bias = m.weights(x, 9, 12)
    m.op(name, [x, weights, bias if biased else -1], "FullyConnected", **fields)


def with_arguments(draw, *arguments, **fields):
    return lambda m, name: draw(m, name, *arguments, **fields)


def computes(m, name, arguments=(), options=None, **fields):
    m.op(name, [image(m), *arguments], options, **fields)


def moves(m, name, arguments=(), options=None, **fields):
    m.moves(name, [image(m), *arguments], options, **fields)


def add(name, dtypes, draw, *arguments, **fields):
    case(name, dtypes, with_arguments(draw, *arguments, **fields))


for padding, (rows, columns) in product((SAME, VALID), ((1, 1), (2, 3))):
    window = {"padding": padding, **strides(rows, columns)}
    add("CONV_2D", EVERY, conv, fusedActivationFunction=RELU6 * padding, **window)
    add("DEPTHWISE_CONV_2D", EVERY, depthwise, columns, fusedActivationFunction=RELU, **window)
    pool = {"filterHeight": 3, "filterWidth": 2, "fusedActivationFunction": padding, **window}
    add("MAX_POOL_2D", EVERY, moves, (), "Pool2D", **pool)
    add("AVERAGE_POOL_2D", EVERY, moves, (), "Pool2D", **pool)
    add("L2_POOL_2D", FLOAT, moves, (), "Pool2D", **pool)
add("CONV_2D", SIGNED, conv, groups=2, dilationHFactor=2, dilationWFactor=3, **strides(1, 1))
add("DEPTHWISE_CONV_2D", EVERY, depthwise, 2, dilationHFactor=3, **strides(1, 1))
for size, kernel, padding in [
    ((14, 12), (3, 4), SAME),
    ((13, 11), (3, 1), SAME),
    ((15, 12), (3, 2), VALID),
    ((16, 13), (3, 2), VALID),
]:
    window = {"padding": padding, "fusedActivationFunction": padding, **strides(2, 2)}
    add("TRANSPOSE_CONV", EVERY, transpose_conv, size, kernel, size[0] % 2, **window)
add("FULLY_CONNECTED", EVERY, fully_connected, True, fusedActivationFunction=RELU)
add("FULLY_CONNECTED", SIGNED, fully_connected, False, keepNumDims=True)
case(
    "FULLY_CONNECTED",
    FLOAT,
    lambda m, name: m.op(name, [image(m), m.input(3, 4), m.values(3)], "FullyConnected"),
)


def batch_matmul(m, name, adj_x, adj_y, constant):
    a = m.input(2, 1, *((5, 3) if adj_x else (3, 5)))
    shape = (4, 5) if adj_y else (5, 4)
    b = m.values(*shape) if constant else m.input(3, *shape)
    m.op(name, [a, b], "BatchMatMul", adjX=adj_x, adjY=adj_y)


for flags in product((False, True), repeat=3):
    add("BATCH_MATMUL", SIGNED, batch_matmul, *flags)

for size, (corners, centres) in product(([14, 18], [4, 11], [1, 6]), ((0, 0), (0, 1), (1, 0))):
    mode = {"alignCorners": corners, "halfPixelCenters": centres}
    add("RESIZE_BILINEAR", EVERY, moves, [size], "ResizeBilinear", **mode)
    add("RESIZE_NEAREST_NEIGHBOR", BYTES[:2], moves, [size], "ResizeNearestNeighbor", **mode)


def pair(m, name, options=None, constant=False, **fields):
    m.op(name, [image(m), m.values(4) if constant else m.input(7, 1, 4)], options, **fields)


def same_scale_pair(m, name):
    x = image(m)
    m.moves(name, [x, m.input(6, 1, like=x)])


for name in ("ADD", "SUB", "MUL"):
    add(name, EVERY, pair, name.title(), fusedActivationFunction=RELU)
    add(name, EVERY, pair, name.title(), constant=True)
add("DIV", FLOAT, pair, "Div", fusedActivationFunction=RELU6)
add("PRELU", BYTES, pair, constant=True)
add("SQUARED_DIFFERENCE", BYTES[:2], pair)
for name in ("MAXIMUM", "MINIMUM"):
    add(name, EVERY, same_scale_pair)
for name in ("FLOOR_DIV", "FLOOR_MOD", "POW"):
    add(name, FLOAT, pair)
case("POW", FLOAT, lambda m, name: m.op(name, [image(m), m.constant(3, "float32")]))
case("ADD_N", FLOAT, lambda m, name: m.op(name, [image(m), image(m), image(m)]))

TRUTH, WHOLE = {"dtype": "bool"}, {"dtype": "int32"}
for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    case(
        name, FLOAT, lambda m, op: m.op(op, [m.input(9, 19, **WHOLE), [*range(-9, 10)]], out=TRUTH)
    )
for name in ("LOGICAL_AND", "LOGICAL_OR"):
    case(name, FLOAT, lambda m, op: m.op(op, [m.input(n, 9, **TRUTH) for n in (1, 5)], out=TRUTH))
for name in ("REDUCE_ANY", "REDUCE_ALL"):
    case(name, FLOAT, lambda m, op: m.op(op, [m.input(30, 2, **TRUTH), [1]], "Reducer", out=TRUTH))
case("LOGICAL_NOT", FLOAT, lambda m, name: m.op(name, [m.input(9, **TRUTH)], out=TRUTH))
case("DIV", FLOAT, lambda m, name: m.op(name, [m.input(30, **WHOLE), [4]], "Div", out=WHOLE))
case("MEAN", FLOAT, lambda m, op: m.op(op, [m.input(9, 4, **WHOLE), [1]], "Reducer", out=WHOLE))
add("CAST", FLOAT, computes, out=WHOLE)
case("CAST", FLOAT, lambda m, name: m.op(name, [m.input(40, **WHOLE)], out=TRUTH))
case("CAST", FLOAT, lambda m, name: m.op(name, [m.input(40, dtype="uint8")]))


def select(m, name, *condition):
    x = m.input(4, 4)
    m.moves(name, [m.input(*condition, **TRUTH), x, m.input(4, 4, like=x)])


add("SELECT", BYTES, select, 4)
add("SELECT_V2", BYTES, select, 4)


def sweeps(m, name, options=None, **fields):
    m.op(name, [m.input(4096)], options, **fields)


def fixed_output(m, name, span, lowest, options=None, **fields):
    """LiteRT demands one scale for these outputs. For int16 the input's is a power of two."""
    if m.dtype == np.int16:
        x, out = m.input(64, 21, scale=2.0**-12), {"scale": 2.0**-15}
    else:
        zero = int(-lowest * 256 / span) - 128 * (m.dtype == np.int8)
        x, out = m.input(64, 21), {} if m.dtype.kind == "f" else {"scale": span / 256, "zero": zero}
    m.op(name, [x], options, out=out, **fields)


for name in ("CEIL", "COS", "FLOOR", "LOG", "NEG", "ROUND", "RSQRT", "SIGN", "SIN", "SQRT"):
    add(name, FLOAT, sweeps)
for name in ("SQUARE", "LOG_SOFTMAX", "ZEROS_LIKE"):
    add(name, FLOAT, computes)
for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"):
    add(name, BYTES, sweeps)
for name in ("ABS", "EXP"):
    add(name, SIGNED, sweeps)
add("ELU", BYTES[:2], sweeps)
add("LEAKY_RELU", EVERY, sweeps, "LeakyRelu", alpha=0.1)
for approximate in (False, True):
    add("GELU", BYTES, sweeps, "Gelu", approximate=approximate)
add("LOGISTIC", EVERY, fixed_output, 1, 0)
add("TANH", EVERY, fixed_output, 2, -1)
for beta in (1.0, 0.5, 3.0):
    add("SOFTMAX", EVERY, fixed_output, 1, 0, "Softmax", beta=beta)
add("QUANTIZE", EVERY[1:], sweeps)
add("QUANTIZE", EVERY, sweeps, out={"dtype": "int8", "scale": 0.03, "zero": 5})
add("DEQUANTIZE", EVERY[1:], sweeps, out={"dtype": "float32"})
add("L2_NORMALIZATION", FLOAT, computes, (), "L2Norm")
LRN = {"radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.75}
add("LOCAL_RESPONSE_NORMALIZATION", FLOAT, computes, (), "LocalResponseNormalization", **LRN)

for axes, keep in [([1, 2], True), ([-1, 0, 3], False)]:
    add("MEAN", EVERY, computes, [axes], "Reducer", keepDims=keep)
    add("SUM", BYTES, computes, [axes], "Reducer", keepDims=keep)
    add("REDUCE_PROD", FLOAT, computes, [axes], "Reducer", keepDims=keep)
    add("REDUCE_MAX", EVERY, moves, [axes], "Reducer", keepDims=keep)
    add("REDUCE_MIN", EVERY, moves, [axes], "Reducer", keepDims=keep)
add("ARG_MAX", BYTES, computes, [[-1]], "ArgMax", outputType=4, out={"dtype": "int64"})
add("ARG_MIN", BYTES, computes, [[1]], "ArgMin", outputType=2, out=WHOLE)

PADS = [[0, 0], [1, 2], [3, 0], [0, 1]]
add("RESHAPE", EVERY, moves, [[3, -1, 4]])
add("RESHAPE", FLOAT, moves, (), "Reshape", newShape=[-1, 7])
add("EXPAND_DIMS", BYTES, moves, [[-2]])
add("TRANSPOSE", EVERY, moves, [[2, 0, -1, 1]])
add("SLICE", EVERY, moves, [[1, 2, 0, 1], [1, -1, 4, 2]])
add("GATHER", BYTES, moves, [[[3, 0], [5, 5]]], "Gather", axis=-2)
add("GATHER_ND", BYTES, moves, [[[1, 3], [0, 6], [1, 0]]])
add("REVERSE_V2", BYTES, moves, [[1, 2]])
add("TILE", BYTES, moves, [[1, 2, 1, 3]])
add("PAD", EVERY, moves, [PADS])
add("MIRROR_PAD", BYTES, moves, [PADS], "MirrorPad", mode=0)
add("MIRROR_PAD", BYTES, moves, [PADS], "MirrorPad", mode=1)
add("DEPTH_TO_SPACE", BYTES, moves, (), "DepthToSpace", blockSize=2)
add("SPACE_TO_BATCH_ND", BYTES, moves, [[2, 3], [[1, 0], [2, 1]]])
add("UNPACK", BYTES, moves, (), "Unpack", num=6, axis=-2, count=6)
add("SPLIT_V", BYTES, moves, [[2, -1, 1], [1]], "SplitV", numSplits=3, count=3)
add("SHAPE", FLOAT, computes, (), "Shape", outType=2, out=WHOLE)
add("RANK", FLOAT, computes, out=WHOLE)
case("SPLIT", BYTES, lambda m, op: m.moves(op, [[-2], image(m)], "Split", numSplits=3, count=3))
case("PADV2", BYTES, lambda m, op: m.moves(op, [x := image(m), PADS, m.values(1, like=x)]))
case("BROADCAST_TO", BYTES, lambda m, op: m.moves(op, [m.input(3, 1), [2, 3, 4]]))
case("SQUEEZE", BYTES, lambda m, op: m.moves(op, [m.input(1, 3, 1)], "Squeeze", squeezeDims=[-1]))
case("SQUEEZE", FLOAT, lambda m, op: m.moves(op, [m.input(1, 3, 1)], "Squeeze"))
case("PACK", BYTES, lambda m, op: m.moves(op, [x := image(m), x], "Pack", valuesCount=2, axis=-2))
for name, shape, arguments in [
    ("SPACE_TO_BATCH_ND", (2, 7, 3), [[3], [[1, 1]]]),
    ("BATCH_TO_SPACE_ND", (6, 4, 3), [[3], [[1, 0]]]),
    ("BATCH_TO_SPACE_ND", (12, 3, 4, 2), [[2, 3], [[1, 0], [2, 1]]]),
]:
    case(name, BYTES, lambda m, op, s=shape, rest=arguments: m.moves(op, [m.input(*s), *rest]))
case(
    "SPACE_TO_DEPTH",
    BYTES,
    lambda m, op: m.moves(op, [m.input(2, 6, 9, 2)], "SpaceToDepth", blockSize=3),
)
case(
    "CONCATENATION",
    EVERY,
    lambda m, op: m.moves(
        op, [x := image(m), m.values(2, 7, 1, 4, like=x)], "Concatenation", axis=-2
    ),
)
case(
    "CONCATENATION",
    ("uint8",),
    lambda m, op: m.op(op, [image(m), image(m, 3)], "Concatenation", axis=3),
)


def lstm(m, name, **fields):
    x = m.input(3, 3, 5)
    state = [m.tensor((3, 4)), m.tensor((3, 4))]
    for index in state:
        m[index].isVariable = True
    weights = [m.values(4, size) for size in (5, 4) for _ in range(4)]
    inputs = [x, *weights, -1, -1, -1, *(m.values(4) for _ in range(4)), -1, -1, *state, *[-1] * 4]
    m.op(name, inputs, "UnidirectionalSequenceLSTM", **fields)


add("UNIDIRECTIONAL_SEQUENCE_LSTM", FLOAT, lstm, fusedActivationFunction=TANH, cellClip=0.7)
add("UNIDIRECTIONAL_SEQUENCE_LSTM", FLOAT, lstm, fusedActivationFunction=RELU, timeMajor=True)


@pytest.mark.parametrize(("name", "dtype", "draw"), CASES)
def test_an_operator_matches_litert(name, dtype, draw, tmp_path):
    model = Sketch(dtype)
    draw(model, name)
    # This one's reference kernel leaves a channel out of the window; the default kernel does not.
    fast = name == "LOCAL_RESPONSE_NORMALIZATION"
    graph = assert_matches_litert(
        model.save(tmp_path), steps=STEPS.get((name, dtype), 0), fast=fast
    )
    assert not opaque(graph)


def test_every_operator_has_a_case():
    tested_below = {"STRIDED_SLICE", "Convolution2DTransposeBias"}
    in_test_reader = {"CONV_3D", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "TOPK_V2"}
    assert {entry.values[0] for entry in CASES} | tested_below | in_test_reader == set(OPERATORS)


bounds = st.none() | st.integers(-7, 7)
subscripts = st.lists(
    st.none()
    | st.integers(-4, 3)
    | st.builds(slice, bounds, bounds, st.sampled_from([1, 2, -1, -3])),
    min_size=1,
    max_size=3,
)


@settings(max_examples=100)
@given(subscripts, st.none() | st.integers(0, 3))
def test_a_strided_slice_is_a_subscript(tmp_path_factory, entries, ellipsis_at):
    if ellipsis_at is not None:
        entries = [*entries[:ellipsis_at], ..., *entries[ellipsis_at:]]
    if entries.count(None) > 2:  # LiteRT stops at five axes
        entries.remove(None)
    spans = [
        x if isinstance(x, slice) else slice(x if isinstance(x, int) else 0, 0, 1) for x in entries
    ]

    def mask(holds):
        return sum(holds(entry) << bit for bit, entry in enumerate(entries))

    model = Sketch()
    model.op(
        "STRIDED_SLICE",
        [
            model.input(4, 5, 6),
            *([getattr(x, end) or 0 for x in spans] for end in ("start", "stop", "step")),
        ],
        "StridedSlice",
        beginMask=mask(lambda x: isinstance(x, slice) and x.start is None),
        endMask=mask(lambda x: isinstance(x, slice) and x.stop is None),
        ellipsisMask=mask(lambda x: x is ...),
        newAxisMask=mask(lambda x: x is None),
        shrinkAxisMask=mask(lambda x: isinstance(x, int)),
    )
    path = model.save(tmp_path_factory.getbasetemp())
    x = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    expected = x[tuple(entries)]
    assume(expected.size)
    graph = read(path)
    (result,) = reference.run(graph, {"t0": x}).values()
    np.testing.assert_array_equal(result, expected, strict=True)
    assert not opaque(graph)
    # LiteRT misreads an ellipsis that stands for no axis, or that comes with a new axis.
    if ellipsis_at is None or (len(entries) <= 3 and None not in entries):
        assert_matches_litert(path)


@pytest.mark.parametrize(("padding", "kernel", "size"), [(1, 2, 12), (1, 3, 12), (2, 3, 13)])
def test_mediapipes_transposed_convolution(padding, kernel, size, tmp_path):
    model = Sketch()
    x = model.input(1, 6, 6, 4)
    inputs = [x, *model.weights(x, 3, kernel, kernel, 4)]
    model.op("Convolution2DTransposeBias", inputs, out={"shape": (1, size, size, 3)})
    model.graph.operators[0].customOptions = list(struct.pack("<3i", padding, 2, 2))
    assert not opaque(assert_matches_litert(model.save(tmp_path), fast=True))
