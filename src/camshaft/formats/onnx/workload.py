"""Counting the work of an ONNX operator that is only carried. One that no table has is unknown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from string import ascii_uppercase
from typing import Any

import onnx

from camshaft.formats.onnx import protos
from camshaft.ir import Shape
from camshaft.ir.workload import UNKNOWN, Workload

# These read or write each value a fixed, small number of times.
_ONE_PASS = """
    Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh BatchNormalization
    Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu
    CenterCropPad Clip Col2Im Concat Cos Cosh CumProd CumSum DepthToSpace DequantizeLinear Div
    Dropout DynamicQuantizeLinear Elu Equal Erf Exp Expand Expm1 EyeLike Flatten Floor Gather
    GatherElements GatherND Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual
    GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN
    LayerNormalization LeakyRelu Less LessOrEqual Log Log1p LogSoftmax LpNormalization Max MaxUnpool
    Mean MeanVarianceNormalization Min Mish Mod Mul Multinomial Neg NegativeLogLikelihoodLoss Not
    OneHot Or PRelu Pad Pow QuantizeLinear RMSNormalization RandomNormal RandomNormalLike
    RandomUniform RandomUniformLike Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
    ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape ReverseSequence
    RotaryEmbedding Round Scatter ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Sinh Slice
    Softmax SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Swish
    Tan Tanh TensorScatter ThresholdedRelu Tile Transpose Trilu Unsqueeze Where Xor
"""
ONE_PASS = frozenset(_ONE_PASS.split())


@dataclass(frozen=True)
class _Operator:
    """An input that is left out has the shape ()."""

    inputs: Sequence[Shape]
    output: Shape
    attributes: Mapping[str, Any]


def count(model: onnx.ModelProto) -> Workload:
    """The work of a model of one node with no subgraph, whose edges declare their shapes."""
    (node,) = model.graph.node
    key = ".".join(filter(None, (node.domain, node.op_type)))
    if key not in _COUNTS:
        return Workload() if key in ONE_PASS else UNKNOWN
    shapes = {name: shape_of(entry) for name, entry in declarations(model).items()}
    inputs = [shapes.get(name, ()) for name in node.input]
    attributes = {entry.name: protos.attribute_value(entry) for entry in node.attribute}
    return _COUNTS[key](_Operator(inputs, shape_of(model.graph.output[0]), attributes))


def declarations(model: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    """The types of its inputs and its constants."""
    declare = onnx.helper.make_tensor_value_info
    constants = (declare(x.name, x.data_type, x.dims) for x in model.graph.initializer)
    return {entry.name: entry for entry in (*model.graph.input, *constants)}


def shape_of(entry: onnx.ValueInfoProto) -> Shape:
    return tuple(dim.dim_value for dim in entry.type.tensor_type.shape.dim)


def _conv(op: _Operator, weights: int = 1) -> Workload:
    return Workload(prod(op.output) * prod(op.inputs[weights][1:]))


def _deformable_conv(op: _Operator) -> Workload:
    """Each tap of each input channel is first interpolated from its neighbours."""
    (x, weights, *_), (batch, _, *pixels) = op.inputs, op.output
    samples = batch * prod(pixels) * x[1] * prod(weights[2:])
    return Workload(_conv(op).macs + samples * 2 ** len(pixels))


def _conv_transpose(op: _Operator) -> Workload:
    return Workload(prod(op.inputs[0]) * prod(op.inputs[1][1:]))


def _matmul(op: _Operator) -> Workload:
    return Workload(prod(op.output) * op.inputs[0][-1])


def _gemm(op: _Operator) -> Workload:
    return Workload(prod(op.inputs[0]) * op.output[1])


def _einsum(op: _Operator) -> Workload:
    """Operands are multiplied from left to right, and an axis is summed once none needs it."""
    left, arrow, result = op.attributes["equation"].replace(" ", "").partition("->")
    spare = [letter for letter in (*ascii_uppercase, *"0123456789") if letter not in left]
    sizes: dict[str, int] = {}
    terms = []
    for term, shape in zip(left.split(","), op.inputs, strict=True):
        unnamed = spare[: max(len(shape) - len(term.replace("...", "")), 0)]
        terms.append(term.replace("...", "".join(reversed(unnamed))))
        sizes |= {x: max(size, sizes.get(x, 1)) for x, size in zip(terms[-1], shape, strict=True)}
    kept = {*spare, *(result if arrow else (x for x in left if left.count(x) == 1))}
    macs, held = 0, set(terms[0])
    for index, term in enumerate(terms[1:], 2):
        held |= set(term)
        macs += prod(sizes[x] for x in held)
        held &= kept.union(*terms[index:])
    return Workload(macs)


def _recurrent(op: _Operator) -> Workload:
    """Every step of every sequence meets all of the weights."""
    x, weights, recurrence, *_ = op.inputs
    return Workload(x[0] * x[1] * (prod(weights) + prod(recurrence)))


def _taps(op: _Operator, default: str, axes: int) -> int:
    """The inputs that one interpolated value is made of. The nearest is only copied."""
    mode = op.attributes.get("mode", default)
    return 0 if mode == "nearest" else int((4 if "cubic" in mode else 2) ** axes)


def _grid_sample(op: _Operator) -> Workload:
    return Workload(prod(op.output) * _taps(op, "linear", len(op.output) - 2))


def _resize(op: _Operator) -> Workload:
    """Against aliasing, the filter widens as the image shrinks."""
    x = op.inputs[0]
    axes = sum(before != after for before, after in zip(x, op.output, strict=True))
    sizes = map(max, x, op.output) if op.attributes.get("antialias") else op.output
    return Workload(prod(sizes) * _taps(op, "nearest", axes))


def _roi_align(op: _Operator) -> Workload:
    """With no fixed ratio it samples each pixel of a box, which is taken to lie in the image."""
    if ratio := op.attributes.get("sampling_ratio", 0):
        return Workload(4 * prod(op.output) * ratio**2)
    return Workload(4 * _whole_image_boxes(op), data_dependent=True)


def _whole_image_boxes(op: _Operator) -> int:
    image, (boxes, channels, *bins) = op.inputs[0][2:], op.output
    return boxes * channels * prod(n * -(-size // n) for size, n in zip(image, bins, strict=True))


def _pool(op: _Operator) -> Workload:
    return Workload(values=prod(op.output) * prod(op.attributes["kernel_shape"]))


def _sort(op: _Operator) -> Workload:
    x, kept = op.inputs[0], op.output[op.attributes.get("axis", -1)]
    return Workload(values=prod(x) * kept.bit_length())


def _fourier(op: _Operator) -> Workload:
    """Butterflies of four MACs, over no more than the longest axis."""
    longest = max(op.inputs[0] + op.output)
    return Workload(2 * max(prod(op.inputs[0]), prod(op.output)) * longest.bit_length())


_COUNTS: dict[str, Callable[[_Operator], Workload]] = {
    "AveragePool": _pool,
    "Conv": _conv,
    "ConvInteger": _conv,
    "ConvTranspose": _conv_transpose,
    "DFT": _fourier,
    "DeformConv": _deformable_conv,
    "Det": lambda op: Workload(prod(op.inputs[0]) * op.inputs[0][-1] // 3),
    "Einsum": _einsum,
    "GRU": _recurrent,
    "Gemm": _gemm,
    "GridSample": _grid_sample,
    "LRN": lambda op: Workload(prod(op.output) * op.attributes["size"]),
    "LSTM": _recurrent,
    "LpPool": _pool,
    "MatMul": _matmul,
    "MatMulInteger": _matmul,
    "MaxPool": _pool,
    "MaxRoiPool": lambda op: Workload(values=_whole_image_boxes(op), data_dependent=True),
    "QLinearConv": lambda op: _conv(op, weights=3),
    "QLinearMatMul": _matmul,
    "RNN": _recurrent,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "STFT": _fourier,
    "TopK": _sort,
    "Upsample": _resize,
    "com.microsoft.FusedConv": _conv,
    "com.microsoft.FusedGemm": _gemm,
    "com.microsoft.GridSample": _grid_sample,
    "com.microsoft.QLinearConv": lambda op: _conv(op, weights=3),
}
