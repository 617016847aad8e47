"""Quantized operators, all as dequantize, float operator, quantize. `qdq.absorb` fuses those."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from camshaft.formats.onnx.call import NoFormError, OnnxCall, axis_of, lowers
from camshaft.formats.onnx.lower.movement import MOVE_ONLY
from camshaft.formats.onnx.values import Computed, DType, Known, Value, bit_width, offset
from camshaft.ir import FLOAT, Array, Element, Node, build, plain, quantized

INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16))


def input_element(graph: onnx.GraphProto, name: str, dtype: DType) -> Element:
    """Quantized, if the model says what the input's integers stand for."""
    if dtype.name not in INTEGERS:
        return plain(dtype)
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    names = {name}
    for node in graph.node:
        if not node.input or node.input[0] not in names:
            continue
        if node.op_type in MOVE_ONLY:
            names.update(node.output)
        elif node.op_type.startswith(("DequantizeLinear", "QLinear", "QGemm")):
            operands = [tensors.get(operand) for operand in node.input[1:3] if operand]
            if operands and all(x is not None and set(x.dims) <= {1} for x in operands):
                scale, *zero = (numpy_helper.to_array(x) for x in operands if x is not None)
                if scale > 0:
                    return quantized(dtype, scale, zero[0] if zero else 0)
    return plain(dtype)


def _spread(values: Array, shape: tuple[int, ...], axis: int, block: int) -> Array:
    """Scales or zero points, shaped to broadcast over the tensor."""
    if values.size == 1:
        return values.reshape(())
    axis = axis_of(axis, len(shape))
    if block:
        return values.repeat(block, axis).take(range(shape[axis]), axis)
    return values.reshape(-1, *[1] * (len(shape) - 1 - axis))


def _grid(
    call: OnnxCall, at: int, shape: tuple[int, ...], axis: int, block: int = 0
) -> tuple[Array, Array]:
    """The scale at input `at`, and the zero point after it."""
    scale = call.known(at, "scale").array
    zero = call.array(at + 1, "zero_point", 0).astype(np.int64)
    return _spread(scale, shape, axis, block), _spread(zero, shape, axis, block)


def dequantize(call: OnnxCall, at: int, axis: int = 1, block: int = 0) -> Value:
    """Input `at`, by the scale and zero point that follow it."""
    value = call.value(at)
    if value.dtype.name not in INTEGERS | {"int32"}:
        raise NoFormError(f"it is quantized to {value.dtype.name}")
    scale, zero = _grid(call, at + 1, value.shape, axis, block)
    shift = offset(value.dtype)
    if isinstance(value, Known):
        stored = (value.array.astype(np.int64) - shift).astype(f"i{value.dtype.itemsize}")
        scales, zeros = (np.broadcast_to(part, value.shape) for part in (scale, zero - shift))
        return Known(stored, scales, zeros, bit_width(value.dtype))
    element = value.held.element
    same_scale = element.quantized and np.all(scale == element.tensor_scale)
    if same_scale and np.all(zero - shift == element.zero):
        return Computed(build.convert(value.held, FLOAT), scale.dtype)
    return Computed(build.binary("mul", build.binary("sub", value.node, zero), scale), scale.dtype)


def quantize(
    call: OnnxCall, x: Node, at: int, dtype: DType, axis: int = 1, block: int = 0
) -> Computed:
    """Quantizes by the scale at `at` and the zero point after it, whose type overrides `dtype`."""
    dtype = call.value(at + 1).dtype if call.has(at + 1) else dtype
    if dtype.name not in INTEGERS:
        raise NoFormError(f"it quantizes to {dtype.name}")
    scale, zero = _grid(call, at, x.shape, axis, block)
    shift, bits = offset(dtype), bit_width(dtype)
    lowest, highest = shift - (1 << (bits - 1)), shift + (1 << (bits - 1)) - 1
    if np.ptp(scale) or np.ptp(zero) or not scale.min() > 0:
        # An activation has one scale, so these integers are worked out in float.
        steps = build.binary("add", build.unary("round", build.binary("div", x, scale)), zero)
        return Computed(build.unary("clip", steps, lowest, highest), dtype)
    element = quantized(f"i{dtype.itemsize}", scale.flat[0], zero.flat[0] - shift)
    if bits < 8:
        bounds = (np.array([lowest, highest]) - zero.flat[0]) * element.tensor_scale
        x = build.unary("clip", x, *bounds)
    return Computed(build.convert(x, element), dtype)


@lowers("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(call: OnnxCall) -> Computed:
    code = call.get("output_dtype", 0) or onnx.TensorProto.UINT8
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    return quantize(call, call.node(), 1, dtype, call.get("axis", 1), call.get("block_size", 0))


@lowers("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(call: OnnxCall) -> Value:
    return dequantize(call, 0, call.get("axis", 1), call.get("block_size", 0))


def _bias(call: OnnxCall, at: int, factor: float = 1.0) -> Known | None:
    """An int32 bias, whose scale is the input's times the weights'."""
    if not call.has(at):
        return None
    stored = call.known(at, "bias").array
    scale = call.known(1, "scale").array.ravel() * call.known(4, "scale").array.ravel() * factor
    return Known(stored, np.broadcast_to(scale, stored.shape), np.zeros_like(stored))


def _channels_first(call: OnnxCall, op_type: str, x: Value, *others: Value | None) -> Node:
    """ONNX Runtime's optimizer turns its quantized operators channels-last."""
    if not call.get("channels_last", 0):
        return call.lower(op_type, x, *others)
    return build.move_axis(call.lower(op_type, build.move_axis(x.node, -1, 1), *others), 1, -1)


@lowers("QLinearConv", "com.microsoft.QLinearConv")
def _conv(call: OnnxCall) -> Computed:
    x, weights = dequantize(call, 0), dequantize(call, 3, axis=0)
    result = _channels_first(call, "Conv", x, weights, _bias(call, 8))
    return quantize(call, result, 6, call.value().dtype)


@lowers("QLinearMatMul")
def _matmul(call: OnnxCall) -> Computed:
    result = call.lower("MatMul", dequantize(call, 0, axis=-2), dequantize(call, 3, axis=-1))
    return quantize(call, result, 6, call.value().dtype)


@lowers("com.microsoft.QGemm")
def _gemm(call: OnnxCall) -> Computed:
    weights = dequantize(call, 3, axis=0 if call.get("transB", 0) else 1)
    result = call.lower("Gemm", dequantize(call, 0), weights, _bias(call, 6, call.get("alpha", 1)))
    if not call.has(7):
        return Computed(result, FLOAT.dtype)
    return quantize(call, result, 7, call.value().dtype)


@lowers("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def _binary(call: OnnxCall) -> Computed:
    op_type = call.op_type.removeprefix("QLinear")
    result = call.lower(op_type, dequantize(call, 0), dequantize(call, 3))
    return quantize(call, result, 6, call.value().dtype)


@lowers(
    *(
        f"com.microsoft.QLinear{name}"
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    )
)
def _unary(call: OnnxCall) -> Computed:
    call = replace(call, opset=call.get("opset", call.opset))
    result = _channels_first(call, call.op_type.removeprefix("QLinear"), dequantize(call, 0))
    return quantize(call, result, 3, call.value().dtype)


@lowers("com.microsoft.QLinearConcat")
def _concat(call: OnnxCall) -> Computed:
    parts = [dequantize(call, at) for at in range(2, len(call.inputs), 3)]
    return quantize(call, call.lower("Concat", *parts), 0, call.value(2).dtype)


@lowers("com.microsoft.QLinearWhere")
def _where(call: OnnxCall) -> Computed:
    result = call.lower("Where", call.value(), dequantize(call, 1), dequantize(call, 4))
    return quantize(call, result, 7, call.value(1).dtype)
