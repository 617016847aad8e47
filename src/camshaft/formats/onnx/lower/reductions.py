"""Reductions, and the normalisations that are built on them."""

from collections.abc import Callable, Sequence

import numpy as np

from camshaft.formats.formulas import log_softmax, product
from camshaft.formats.onnx.call import NoFormError, OnnxCall, Result, axis_of, lowers
from camshaft.formats.onnx.lower.elementwise import whole
from camshaft.formats.onnx.lower.movement import reshaped
from camshaft.formats.onnx.values import INT64, Computed, Known, Value
from camshaft.ir import Node, build, exact, ops
from camshaft.ir.build import binary, reduce, unary


def _square(x: Node) -> Node:
    return unary("power", x, 2)


def _log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    peak = reduce("max", x, axes)
    return binary(
        "add", unary("log", reduce("sum", unary("exp", binary("sub", x, peak)), axes)), peak
    )


REDUCTIONS: dict[str, Callable[[Node, Sequence[int]], Node]] = {
    "ReduceMax": lambda x, axes: reduce("max", x, axes),
    "ReduceMin": lambda x, axes: reduce("min", x, axes),
    "ReduceMean": lambda x, axes: reduce("mean", x, axes),
    "ReduceSum": lambda x, axes: reduce("sum", x, axes),
    "ReduceSumSquare": lambda x, axes: reduce("sum", _square(x), axes),
    "ReduceL1": lambda x, axes: reduce("sum", unary("abs", x), axes),
    "ReduceL2": lambda x, axes: unary("sqrt", reduce("sum", _square(x), axes)),
    "ReduceLogSum": lambda x, axes: unary("log", reduce("sum", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceProd": product,
}


@lowers(*REDUCTIONS)
def _reduce(call: OnnxCall) -> Node:
    picks = call.op_type in ("ReduceMax", "ReduceMin")
    x = call.held() if picks and call.held().element.quantized else call.node()
    axes = [axis_of(axis, x.rank) for axis in call.ints(1, "axes", [])]
    if not axes and not call.get("noop_with_empty_axes", 0):
        axes = list(range(x.rank))
    result = REDUCTIONS[call.op_type](x, axes)
    if call.op_type in ("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"):
        result = whole(result, call.value().dtype)
    if call.get("keepdims", 1):
        return result
    return build.reshape(result, [size for axis, size in enumerate(x.shape) if axis not in axes])


@lowers("ArgMax", "ArgMin")
def _arg_max(call: OnnxCall) -> Computed:
    x = call.held() if call.op_type == "ArgMax" and call.held().element.quantized else call.node()
    axis = axis_of(call.get("axis", 0), x.rank)
    rows = build.move_axis(x if call.op_type == "ArgMax" else binary("mul", x, -1), axis, -1)
    if call.get("select_last_index", 0):
        last = x.shape[axis] - 1
        from_end = build.apply(ops.ArgMax(), build.take(rows, -1, range(last, -1, -1)))
        index = exact.apply("sub", INT64, last, from_end)
    else:
        index = build.apply(ops.ArgMax(), rows)
    if call.get("keepdims", 1):
        index = build.reshape(index, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return Computed(index, INT64)


def _hardmax(x: Node) -> Node:
    index = build.reshape(Computed(build.apply(ops.ArgMax(), x), INT64).node, (*x.shape[:-1], 1))
    distance = unary("abs", binary("sub", index, np.arange(x.shape[-1])))
    return unary("clip", binary("sub", 1, distance), 0, 1)


ALONG_ROWS: dict[str, Callable[[Node], Node]] = {
    "Softmax": lambda x: build.apply(ops.Softmax(), x),
    "LogSoftmax": log_softmax,
    "Hardmax": _hardmax,
}


@lowers(*ALONG_ROWS)
def _softmax(call: OnnxCall) -> Node:
    x, function = call.node(), ALONG_ROWS[call.op_type]
    axis = axis_of(call.get("axis", 1 if call.opset < 13 else -1), x.rank)
    if call.opset < 13:  # all the axes from this one on counted as one
        return build.reshape(function(build.reshape(x, (*x.shape[:axis], -1))), x.shape)
    return build.move_axis(function(build.move_axis(x, axis, -1)), -1, axis)


def _affine(x: Node, gain: Value | None, shift: Value | None) -> Node:
    for function, operand, neutral in (("mul", gain, 1), ("add", shift, 0)):
        if operand and not (isinstance(operand, Known) and np.all(operand.array == neutral)):
            x = binary(function, x, operand.node)
    return x


def _per_channel(value: Value, x: Node) -> Value:
    """Shaped to broadcast from axis 1 on."""
    return reshaped(value, (1, *value.shape, *[1] * (x.rank - 1 - len(value.shape))))


def _standardized(x: Node, rows: Sequence[int], epsilon: float) -> Node:
    """With mean 0 and variance 1 in each of the rows that it is cut into."""
    return build.reshape(
        build.apply(ops.LayerNorm(epsilon), build.reshape(x, (*rows, -1))), x.shape
    )


@lowers("BatchNormalization")
def _batch_norm(call: OnnxCall) -> Node:
    if call.get("training_mode", 0):
        raise NoFormError("it is in training mode")
    x, epsilon = call.node(), call.get("epsilon", 1e-5)
    gain, shift, mean, variance = (_per_channel(value, x) for value in call.values[1:])
    known = [v.array.astype(float) for v in (gain, shift, mean, variance) if isinstance(v, Known)]
    if len(known) < 4:
        spread = unary("rsqrt", binary("add", variance.node, epsilon))
        return _affine(binary("mul", binary("sub", x, mean.node), spread), gain, shift)
    gains, shifts, means, variances = known
    factor = gains / np.sqrt(variances + epsilon)
    return binary("add", binary("mul", x, factor), shifts - means * factor)


@lowers("InstanceNormalization", "GroupNormalization")
def _group_norm(call: OnnxCall) -> Node:
    x = call.node()
    groups = call.get("num_groups", x.shape[1])
    epsilon = call.get("epsilon", 1e-5)
    if x.rank == 4 and groups == x.shape[1]:
        normal = build.apply(ops.InstanceNorm(epsilon), build.transpose(x, build.TO_NHWC))
        normal = build.transpose(normal, build.TO_NCHW)
    else:
        normal = _standardized(x, (x.shape[0], groups), epsilon)
    if call.value(1).shape != x.shape[1:2]:  # before opset 21, a gain for each group
        normal = build.reshape(normal, (x.shape[0], groups, -1))
    gain, shift = (_per_channel(value, normal) for value in call.values[1:])
    return build.reshape(_affine(normal, gain, shift), x.shape)


@lowers("LayerNormalization")
def _layer_norm(call: OnnxCall) -> list[Result]:
    x, epsilon = call.node(), call.get("epsilon", 1e-5)
    axis = axis_of(call.get("axis", -1), x.rank)
    normal = _standardized(x, x.shape[:axis], epsilon)
    mean = reduce("mean", x, range(axis, x.rank))
    variance = reduce("mean", _square(binary("sub", x, mean)), range(axis, x.rank))
    result = _affine(normal, call.value(1), call.optional(2))
    return [result, mean, unary("rsqrt", binary("add", variance, epsilon))]


@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_norm(call: OnnxCall) -> Node:
    x = call.node()
    power = reduce("mean", _square(x), range(axis_of(call.get("axis", -1), x.rank), x.rank))
    factor = unary("rsqrt", binary("add", power, call.get("epsilon", 1e-5)))
    return _affine(binary("mul", x, factor), call.value(1), None)


@lowers("LpNormalization")
def _lp_norm(call: OnnxCall) -> Node:
    x = call.node()
    norm = REDUCTIONS[f"ReduceL{call.get('p', 2)}"](x, [axis_of(call.get("axis", -1), x.rank)])
    # A row of zeros stays one.
    return binary("div", x, unary("clip", norm, np.finfo(np.float32).tiny.item(), np.inf))


@lowers("LRN")
def _local_response_norm(call: OnnxCall) -> Node:
    x, size = call.node(), call.get("size")
    channels = np.arange(x.shape[1])
    distance = channels - channels[:, None]
    band = (distance >= -((size - 1) // 2)) & (distance <= size // 2)
    bias = np.full(len(band), call.get("bias", 1.0))
    squares = build.move_axis(_square(x), 1, -1)
    sums = build.dense(squares, band * call.get("alpha", 1e-4) / size, bias)
    return binary("mul", x, unary("power", build.move_axis(sums, -1, 1), -call.get("beta", 0.75)))
