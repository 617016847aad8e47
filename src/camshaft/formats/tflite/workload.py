"""Counting the work of a TFLite operator that is only carried. One that no table has is unknown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from camshaft.formats.tflite.flatbuffer import listed, operator_name
from camshaft.ir import Shape
from camshaft.ir.workload import UNKNOWN, Workload

# These read or write each value a fixed, small number of times.
_ONE_PASS = """
    ABS ADD ADD_N ARG_MAX ARG_MIN ATAN2 BATCH_TO_SPACE_ND BITCAST BITWISE_XOR BROADCAST_TO BUCKETIZE
    CAST CEIL COMPLEX_ABS CONCATENATION COS CUMSUM DEPTH_TO_SPACE DEQUANTIZE DILATE DIV
    DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FAKE_QUANT FILL FLOOR FLOOR_DIV
    FLOOR_MOD GATHER GATHER_ND GELU GREATER GREATER_EQUAL HARD_SWISH IMAG L2_NORMALIZATION
    LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX
    MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL ONE_HOT PACK PAD
    PADV2 POW PRELU QUANTIZE REAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6
    RELU_0_TO_1 RELU_N1_TO_1 RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 RIGHT_SHIFT
    ROUND RSQRT SCATTER_ND SEGMENT_SUM SELECT SELECT_V2 SIGN SIN SLICE SOFTMAX SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SPARSE_TO_DENSE SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE
    STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE UNPACK UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN
    UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM ZEROS_LIKE
"""
ONE_PASS = frozenset(_ONE_PASS.split())


@dataclass(frozen=True)
class _Operator:
    """An input that is left out has the shape (). `weights` are those that are no state."""

    inputs: Sequence[Shape]
    weights: Sequence[Shape]
    output: Shape
    options: Any


def count(content: bytes) -> Workload:
    """The work of a model of one operator, whose tensors have their true shapes."""
    model = schema.ModelT.InitFromPackedBuf(content)
    (graph,) = model.subgraphs
    (operator,) = graph.operators
    name = operator_name(model, operator)
    if model.operatorCodes[0].customCode or name not in {*_COUNTS, *ONE_PASS}:
        return UNKNOWN
    if name in ONE_PASS:
        return Workload()
    shapes = {index: tuple(listed(x.shape)) for index, x in enumerate(graph.tensors)}
    given = listed(operator.inputs)
    inputs = [shapes.get(index, ()) for index in given]
    weights = [shapes[i] for i in given[1:] if i >= 0 and not graph.tensors[i].isVariable]
    output = shapes[operator.outputs[0]]
    return _COUNTS[name](_Operator(inputs, weights, output, operator.builtinOptions))


def _batch_matmul(op: _Operator) -> Workload:
    return Workload(prod(op.output) * prod(op.inputs[0][-2:]) // op.output[-2])


def _transposed(op: _Operator) -> Workload:
    """Its inputs are the output's shape, the weights and the image."""
    return Workload(prod(op.inputs[2][:-1]) * prod(op.inputs[1]))


def _recurrent(op: _Operator) -> Workload:
    """Every step of every sequence meets all of the matrices."""
    return Workload(prod(op.inputs[0][:-1]) * sum(prod(x) for x in op.weights if len(x) == 2))


def _pool(op: _Operator) -> Workload:
    return Workload(values=prod(op.output) * op.options.filterHeight * op.options.filterWidth)


def _normalisation(op: _Operator) -> Workload:
    return Workload(prod(op.output) * min(2 * op.options.radius + 1, op.output[-1]))


def _suppression(op: _Operator) -> Workload:
    """At worst, each box is compared with each that is kept."""
    return Workload(values=prod(op.inputs[0]) * prod(op.output), data_dependent=True)


_COUNTS: dict[str, Callable[[_Operator], Workload]] = {
    "AVERAGE_POOL_2D": _pool,
    "BATCH_MATMUL": _batch_matmul,
    "BIDIRECTIONAL_SEQUENCE_LSTM": _recurrent,
    "BIDIRECTIONAL_SEQUENCE_RNN": _recurrent,
    "CONV_2D": lambda op: Workload(prod(op.output[:-1]) * prod(op.inputs[1])),
    "CONV_3D": lambda op: Workload(prod(op.output[:-1]) * prod(op.inputs[1])),
    "CONV_3D_TRANSPOSE": _transposed,
    "DEPTHWISE_CONV_2D": lambda op: Workload(prod(op.output[:-1]) * prod(op.inputs[1])),
    "FULLY_CONNECTED": lambda op: Workload(prod(op.output) * op.inputs[1][-1]),
    "L2_POOL_2D": _pool,
    "LOCAL_RESPONSE_NORMALIZATION": _normalisation,
    "LSTM": _recurrent,
    "MAX_POOL_2D": _pool,
    "NON_MAX_SUPPRESSION_V4": _suppression,
    "NON_MAX_SUPPRESSION_V5": _suppression,
    "RESIZE_BILINEAR": lambda op: Workload(4 * prod(op.output)),
    "RFFT2D": lambda op: Workload(4 * prod(op.output) * prod(op.output[-2:]).bit_length()),
    "RNN": _recurrent,
    "SVDF": _recurrent,
    "TOPK_V2": lambda op: Workload(values=prod(op.inputs[0]) * op.output[-1].bit_length()),
    "TRANSPOSE_CONV": _transposed,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _recurrent,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _recurrent,
}
