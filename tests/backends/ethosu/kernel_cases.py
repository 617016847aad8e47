"""One-operator TFLite files: each operator that a bundle can leave to the CPU, in each type."""

from itertools import product

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from camshaft.formats.tflite.flatbuffer import type_name
from camshaft.formats.tflite.runtime import LiteRt
from tests.formats.tflite.sketch import VALID, Sketch, noise

TYPES = ("float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool")
QUANTIZED = ("int8", "uint8", "int16")
STRIDES = {"padding": VALID, "strideW": 1, "strideH": 1}
POSITIVE = {getattr(schema.BuiltinOperator, x) for x in ("DIV", "LOG", "POW", "RSQRT", "SQRT")}


class Case(Sketch):
    """Only the narrow integers have scales, and an output has its input's unless it is told."""

    def __init__(self, dtype, rank):
        super().__init__(dtype)
        self.rank, self.shape = rank, (*[2] * (rank - 4), 1, 4, 4, 8)

    def tensor(self, shape=(), dtype=None, **details):
        plain = dtype is None and self.dtype.name not in QUANTIZED
        return super().tensor(shape, self.dtype.name if plain else dtype, **details)

    def weights(self, x, *shape, axis=0):
        if self.dtype.name in QUANTIZED:
            return super().weights(x, *shape, axis=axis)
        return self.values(*shape), self.values(shape[axis])

    def x(self):
        return self.input(*self.shape)

    def pair(self, like=False):
        """The second is broadcast."""
        x = self.x()
        return [x, self.input(*self.shape[:-2], 1, self.shape[-1], like=x if like else None)]

    def indices(self, *shape, dtype="int32"):
        return self.input(*shape, dtype=dtype)

    def fixed(self, scale_8, zero_8, scale_16=2.0**-15):
        """The output of a function whose range is known."""
        known = {"int8": (scale_8, zero_8), "uint8": (scale_8, zero_8 + 128)}
        scale, zero = (known | {"int16": (scale_16, 0)}).get(self.dtype.name, (None, None))
        return {"scale": scale, "zero": zero}

    def other(self, dtype):
        scale = 0.01 if dtype in QUANTIZED else None
        return {"dtype": dtype, "scale": scale, "zero": 128 if dtype == "uint8" else 0}


def _conv(s, name, options, *shape, axis=0, **fields):
    x = s.x()
    s.op(name, [x, *s.weights(x, *shape, axis=axis)], options, **fields)


def _hybrid(s):
    weights = s.constant(np.ones((3, 8)), "int8", scale=0.1)
    s.op("FULLY_CONNECTED", [s.x(), weights, -1], "FullyConnected")


def _transpose_conv(s):
    x = s.x()
    weights, bias = s.weights(x, 30, 2, 2, 8)
    s.op("TRANSPOSE_CONV", [[1, 5, 5, 30], weights, x, bias], "TransposeConv", **STRIDES)


def _pool(s, name):
    s.moves(name, [s.x()], "Pool2D", filterWidth=2, filterHeight=2, **STRIDES)


def _pad(s, name, options=None, fill=False):
    x = s.x()
    s.moves(name, [x, [[0, 1]] * s.rank, *([s.values(1, like=x)] if fill else [])], options)


def _select(s):
    x = s.x()
    s.moves("SELECT_V2", [s.input(8, dtype="bool"), x, s.input(1, like=x)])


def _detections(s):
    inputs = [s.input(1, 300, 4), s.input(1, 300, 4), s.constant(np.ones((300, 4)), "float32")]
    s.op("TFLite_Detection_PostProcess", inputs, count=4, out={"dtype": "float32"})
    counts = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 3}
    scales = {f"{axis}_scale": 5.0 for axis in "xywh"}
    limits = {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
    s.graph.operators[0].customOptions = list(flexbuffers.Dumps(counts | scales | limits))


def _each(names, make):
    return {name: lambda s, name=name: make(s, name) for name in names.split()}


# Of images, so of four axes.
SPATIAL = {
    "CONV_2D": lambda s: _conv(s, "CONV_2D", "Conv2D", 70, 2, 2, 8, **STRIDES),
    "DEPTHWISE_CONV_2D": lambda s: _conv(
        s, "DEPTHWISE_CONV_2D", "DepthwiseConv2D", 1, 2, 2, 8, axis=3, depthMultiplier=1, **STRIDES
    ),
    "TRANSPOSE_CONV": _transpose_conv,
    **_each("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", _pool),
    "RESIZE_BILINEAR": lambda s: s.moves("RESIZE_BILINEAR", [s.x(), [7, 5]], "ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": lambda s: s.moves(
        "RESIZE_NEAREST_NEIGHBOR", [s.x(), [12, 8]], "ResizeNearestNeighbor"
    ),
    "RESIZE_BILINEAR to any size": lambda s: s.moves(
        "RESIZE_BILINEAR", [s.x(), s.indices(2)], "ResizeBilinear"
    ),
    **_each(
        "DEPTH_TO_SPACE SPACE_TO_DEPTH",
        lambda s, name: s.moves(name, [s.x()], name.title().replace("_", ""), blockSize=2),
    ),
    "SPACE_TO_BATCH_ND": lambda s: s.moves("SPACE_TO_BATCH_ND", [s.x(), [2, 2], [[0, 0]] * 2]),
    "BATCH_TO_SPACE_ND": lambda s: s.moves(
        "BATCH_TO_SPACE_ND", [s.input(4, 2, 2, 3), [2, 2], [[0, 0]] * 2]
    ),
    "ADD with a scale": lambda s: s.op(
        "ADD", [s.input(8, scale=1.0)] * 2, "Add", out={"scale": 1.0}, potScaleInt16=False
    ),
    "GREATER": lambda s: s.op(  # on enough values that some lie close together
        "GREATER", [x := s.input(200, 1), s.input(1, 200, like=x)], out={"dtype": "bool"}
    ),
    "FULLY_CONNECTED of float by int8": _hybrid,
    "TFLite_Detection_PostProcess": _detections,
    **{
        f"{name} to {dtype}": lambda s, name=name, dtype=dtype: s.op(
            name, [s.x()], out={"dtype": dtype} if name == "CAST" else s.other(dtype)
        )
        for name, dtype in product(("CAST", "QUANTIZE"), TYPES)
    },
}
ANY_RANK = {
    **_each(
        "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGICAL_NOT NEG RELU RELU6 RELU_N1_TO_1 ROUND "
        "SIGN SIN SQRT SQUARE ZEROS_LIKE",
        lambda s, name: s.op(name, [s.x()]),
    ),
    **_each("RELU RELU6", lambda s, name: s.moves(name, [s.x()])),
    "RELU, rescaling": lambda s: s.op("RELU", [s.x()]),
    "RELU6, rescaling": lambda s: s.op("RELU6", [s.input(*s.shape, scale=0.07)]),
    "RSQRT": lambda s: s.op("RSQRT", [s.input(*s.shape[:-1], 200)]),
    "GELU": lambda s: s.op("GELU", [s.x()], "Gelu"),
    "LEAKY_RELU": lambda s: s.op("LEAKY_RELU", [s.x()], "LeakyRelu", alpha=0.1),
    "LOGISTIC": lambda s: s.op("LOGISTIC", [s.x()], out=s.fixed(2.0**-8, -128)),
    "TANH": lambda s: s.op("TANH", [s.x()], out=s.fixed(2.0**-7, 0)),
    "TANH, rescaling": lambda s: s.op("TANH", [s.x()]),
    "SOFTMAX": lambda s: s.op("SOFTMAX", [s.x()], "Softmax", beta=1, out=s.fixed(2.0**-8, -128)),
    "LOG_SOFTMAX": lambda s: s.op("LOG_SOFTMAX", [s.x()], out=s.fixed(2.0**-4, 127)),
    "L2_NORMALIZATION": lambda s: s.op(
        "L2_NORMALIZATION", [s.x()], "L2Norm", out=s.fixed(2.0**-7, 0)
    ),
    "DEQUANTIZE": lambda s: s.op("DEQUANTIZE", [s.x()], out={"dtype": "float32"}),
    **_each("ADD SUB", lambda s, name: s.op(name, s.pair(), name.title(), potScaleInt16=False)),
    **_each("MUL DIV", lambda s, name: s.op(name, s.pair(), name.title())),
    **_each(
        "ATAN2 FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR POW PRELU SQUARED_DIFFERENCE",
        lambda s, name: s.op(name, s.pair()),
    ),
    **_each("MAXIMUM MINIMUM", lambda s, name: s.moves(name, s.pair(like=True))),
    **_each(
        "EQUAL NOT_EQUAL GREATER_EQUAL LESS LESS_EQUAL",
        lambda s, name: s.op(name, s.pair(like=True), out={"dtype": "bool"}),
    ),
    "ADD_N": lambda s: s.moves("ADD_N", [x := s.x(), s.input(*s.shape, like=x)]),
    "SELECT_V2": _select,
    **_each(
        "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL",
        lambda s, name: s.moves(name, [s.x(), [s.rank - 2]], "Reducer", keepDims=True),
    ),
    **_each(
        "ARG_MAX ARG_MIN",
        lambda s, name: s.op(
            name, [s.x(), [-1]], name.title().replace("_", ""), out={"dtype": "int32"}, outputType=2
        ),
    ),
    "ARG_MAX to int64": lambda s: s.op(
        "ARG_MAX", [s.x(), [-1]], "ArgMax", out={"dtype": "int64"}, outputType=4
    ),
    "CUMSUM": lambda s: s.moves("CUMSUM", [s.x(), s.constant(1)], "Cumsum"),
    "FULLY_CONNECTED": lambda s: _conv(
        s, "FULLY_CONNECTED", "FullyConnected", 70, 8, keepNumDims=True
    ),
    "BATCH_MATMUL": lambda s: s.op(
        "BATCH_MATMUL", [s.x(), s.input(*s.shape[:-2], 8, 30)], "BatchMatMul"
    ),
    "CONCATENATION": lambda s: s.moves("CONCATENATION", s.pair(True), "Concatenation", axis=-2),
    "CONCATENATION of many": lambda s: s.moves("CONCATENATION", [s.x()] * 11, "Concatenation"),
    "PAD": lambda s: _pad(s, "PAD"),
    "PAD by any amount": lambda s: s.moves("PAD", [s.x(), s.indices(s.rank, 2)]),
    "PADV2": lambda s: _pad(s, "PADV2", fill=True),
    "MIRROR_PAD": lambda s: s.moves(
        "MIRROR_PAD", [s.x(), [[0, 0]] * (s.rank - 1) + [[1, 2]]], "MirrorPad"
    ),
    "RESHAPE": lambda s: s.moves("RESHAPE", [s.x(), [-1, 8]]),
    "SQUEEZE": lambda s: s.moves("SQUEEZE", [s.x()], "Squeeze"),
    "EXPAND_DIMS": lambda s: s.moves("EXPAND_DIMS", [s.x(), [0]]),
    "SHAPE": lambda s: s.op("SHAPE", [s.x()], "Shape", out={"dtype": "int32"}, outType=2),
    "TRANSPOSE": lambda s: s.moves("TRANSPOSE", [s.x(), list(range(s.rank))[::-1]]),
    "REVERSE_V2": lambda s: s.moves("REVERSE_V2", [s.x(), [1]]),
    "SLICE": lambda s: s.moves("SLICE", [s.x(), [0] * s.rank, [*s.shape[:-1], 3]]),
    "SLICE from anywhere": lambda s: s.moves("SLICE", [s.x(), s.indices(s.rank), [1] * s.rank]),
    "STRIDED_SLICE": lambda s: s.moves(
        "STRIDED_SLICE", [s.x(), [0] * s.rank, list(s.shape), [2] * s.rank], "StridedSlice"
    ),
    "STRIDED_SLICE from anywhere": lambda s: s.moves(
        "STRIDED_SLICE", [s.x(), s.indices(s.rank), list(s.shape), [1] * s.rank], "StridedSlice"
    ),
    "GATHER": lambda s: s.moves("GATHER", [s.x(), s.indices(3)], "Gather", axis=-1),
    "GATHER by int64": lambda s: s.moves(
        "GATHER", [s.x(), s.indices(3, dtype="int64")], "Gather", axis=-1
    ),
    "GATHER_ND": lambda s: s.moves("GATHER_ND", [s.x(), s.indices(3, 2)]),
    "EMBEDDING_LOOKUP": lambda s: s.moves("EMBEDDING_LOOKUP", [s.x(), s.indices(3)][::-1]),
    "DYNAMIC_UPDATE_SLICE": lambda s: s.moves(
        "DYNAMIC_UPDATE_SLICE", [*s.pair(True), s.indices(s.rank)]
    ),
    "BROADCAST_TO": lambda s: s.moves("BROADCAST_TO", [s.input(8), list(s.shape)]),
    "FILL": lambda s: s.moves("FILL", [list(s.shape), s.input()]),
    "PACK": lambda s: s.moves("PACK", [s.x()] * 2, "Pack", valuesCount=2),
    "UNPACK": lambda s: s.moves("UNPACK", [s.x()], "Unpack", count=8, num=8, axis=s.rank - 1),
    "SPLIT": lambda s: s.moves("SPLIT", [s.constant(-1), s.x()], "Split", count=2, numSplits=2),
    "SPLIT_V": lambda s: s.moves(
        "SPLIT_V", [s.x(), [3, 5], s.constant(-1)], "SplitV", count=2, numSplits=2
    ),
}


def finished(make, dtype, rank):
    """The file, its inputs and LiteRT's outputs; or None where LiteRT, and so any build, fails."""
    s, random = Case(dtype, rank), np.random.default_rng(0)
    try:
        make(s)
        feeds = [_values(s, s[index], random) for index in s.graph.inputs]
        expected = LiteRt(s.content()).run_in_order(feeds)
    except (RuntimeError, ValueError, TypeError):
        return None
    for index, value in zip(s.graph.outputs, expected, strict=True):
        s[index].shape = list(value.shape)
    return s.content(), feeds, expected


def _values(s, tensor, random):
    """Every number is above zero, so that it can divide, and an index is in range."""
    dtype = np.dtype(type_name(tensor))
    value = noise(random, tensor.shape, dtype)
    if dtype.kind == "i" and dtype.itemsize > 2:
        is_index = tensor is not s[s.graph.inputs[0]] and len(tensor.shape) <= 2
        if is_index:
            return np.full(tensor.shape, tensor.shape == [2], dtype)
        return np.asarray(np.abs(value) + 1)
    zero = tensor.quantization.zeroPoint[0] if tensor.quantization else 0
    positive = s.model.operatorCodes[0].builtinCode in POSITIVE
    return np.asarray(np.maximum(value, zero + 1).astype(dtype) if positive else value)
