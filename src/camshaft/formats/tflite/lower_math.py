"""Elementwise operators, reductions and normalisations."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from camshaft.formats.formulas import (
    above,
    at_least,
    at_most,
    below,
    equal,
    log_softmax,
    negate,
    nonzero,
    product,
    unequal,
)
from camshaft.formats.tflite.call import (
    CLAMPS,
    TfliteCall,
    clipped,
    is_wide_integer,
    lowers,
    require,
    scaled,
)
from camshaft.formats.tflite.flatbuffer import element_of
from camshaft.ir import FLOAT, Node, build, exact, ops, quantized
from camshaft.ir.build import binary, unary

UNARY = {
    "ABS": ops.Unary("abs"),
    "CEIL": ops.Unary("ceil"),
    "COS": ops.Unary("cos"),
    "ELU": ops.Unary("elu", (1.0,)),
    "EXP": ops.Unary("exp"),
    "FLOOR": ops.Unary("floor"),
    "HARD_SWISH": ops.Unary("hardswish"),
    "LOG": ops.Unary("log"),
    "LOGISTIC": ops.Unary("sigmoid"),
    "ROUND": ops.Unary("round"),
    "RSQRT": ops.Unary("rsqrt"),
    "SIGN": ops.Unary("sign"),
    "SIN": ops.Unary("sin"),
    "SQRT": ops.Unary("sqrt"),
    "TANH": ops.Unary("tanh"),
}
ARITHMETIC = {"ADD": "add", "SUB": "sub", "MUL": "mul", "PRELU": "prelu"}
PICKS = {"MAXIMUM": "max", "MINIMUM": "min", "LOGICAL_OR": "max", "LOGICAL_AND": "min"}
REDUCTIONS = {
    "MEAN": "mean",
    "SUM": "sum",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "product",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}


def _floor_div(a: Node, b: Node) -> Node:
    return unary("floor", binary("div", a, b))


# These two tables are read in float only.
OF_ONE: dict[str, Callable[[Node], Node]] = {
    "LOGICAL_NOT": negate,
    "LOG_SOFTMAX": log_softmax,
    "NEG": lambda x: binary("mul", x, -1),
    "SQUARE": lambda x: binary("mul", x, x),
}
OF_TWO: dict[str, Callable[[Node, Node], Node]] = {
    "ADD_N": lambda a, b: binary("add", a, b),
    "EQUAL": equal,
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": lambda a, b: binary("sub", a, binary("mul", _floor_div(a, b), b)),
    "GREATER": above,
    "GREATER_EQUAL": at_least,
    "LESS": below,
    "LESS_EQUAL": at_most,
    "NOT_EQUAL": unequal,
}


@lowers(*OF_ONE)
def _of_one(call: TfliteCall) -> Node:
    return OF_ONE[call.op_type](call.real())


@lowers(*OF_TWO)
def _of_two(call: TfliteCall) -> Node:
    return reduce(OF_TWO[call.op_type], map(call.real, range(len(call.inputs))))


@lowers(*UNARY)
def _unary(call: TfliteCall) -> Node:
    return call.apply(UNARY[call.op_type], call.x())


@lowers("LEAKY_RELU")
def _leaky_relu(call: TfliteCall) -> Node:
    return call.apply(ops.Unary("leaky_relu", (call.option("alpha"),)), call.x())


@lowers("GELU")
def _gelu(call: TfliteCall) -> Node:
    return call.apply(ops.Unary("gelu_tanh" if call.option("approximate") else "gelu"), call.x())


@lowers(*(name for name in CLAMPS if name != "NONE"))
def _relu(call: TfliteCall) -> Node:
    return clipped(call.like_output(), CLAMPS[call.op_type])


@lowers("QUANTIZE", "DEQUANTIZE")
def _convert(call: TfliteCall) -> Node:
    return call.like_output()


@lowers("CAST")
def _cast(call: TfliteCall) -> Node:
    source, target = call.declared(0), element_of(call.outputs[0])
    require(not call.element.quantized, "it gives quantized values")
    if target.dtype.kind == "f":
        return call.convert(call.integers(), FLOAT) if is_wide_integer(source) else call.real()
    if target == exact.BOOL and not is_wide_integer(source):
        return nonzero(call.real())
    return exact.cast(call.integers() if exact.is_plain_integer(source) else call.real(), target)


def _same_rank(*nodes: Node) -> list[Node]:
    return [build.with_rank(x, max(node.rank for node in nodes)) for x in nodes]


@lowers(*ARITHMETIC)
def _arithmetic(call: TfliteCall) -> Node:
    op = ops.Binary(ARITHMETIC[call.op_type], clamp=call.clamp)
    return call.apply(op, *_same_rank(call.x(0), call.x(1)))


@lowers(*PICKS)
def _pick(call: TfliteCall) -> Node:
    return binary(PICKS[call.op_type], call.like_output(0), call.like_output(1))


@lowers("DIV")
def _div(call: TfliteCall) -> Node:
    return clipped(binary("div", call.real(0), call.real(1)), call.clamp)


@lowers("POW")
def _pow(call: TfliteCall) -> Node:
    x, exponent = _same_rank(call.real(0), call.real(1))
    if exponent.constant and exponent.size == 1:
        return unary("power", x, exponent.value.item())
    return binary("pow", x, exponent)


@lowers("SQUARED_DIFFERENCE")
def _squared_difference(call: TfliteCall) -> Node:
    a, b = call.x(0), call.x(1)
    if not call.element.quantized:
        difference = binary("sub", a, b)
        return binary("mul", difference, difference)
    require(call.element.width == 8, "it has no 16-bit form")
    # LiteRT's own steps, all of which fit int16: raise by 7 bits, bring to one scale, subtract.
    common = quantized(np.int16, 2 * max(a.element.tensor_scale, b.element.tensor_scale) / 128)
    raised = (build.convert(x, quantized(np.int16, x.element.tensor_scale / 128)) for x in (a, b))
    difference = binary("sub", *(build.convert(x, common) for x in raised))
    wide = quantized(np.int16, call.element.tensor_scale)
    square = build.apply(ops.Binary("mul"), difference, difference, element=wide)
    return build.convert(square, call.element)


@lowers("SELECT", "SELECT_V2")
def _select(call: TfliteCall) -> Node:
    condition, x, y = call.x(0), call.x(1), call.x(2)
    if call.op_type == "SELECT" and condition.rank == 1:  # picks whole rows
        condition = build.reshape(condition, (-1, *[1] * (x.rank - 1)))
    reals = (call.convert(node, condition.element) for node in (x, y))
    picked = build.apply(ops.Select(), *_same_rank(condition, *reals))
    return build.convert(picked, call.element)


@lowers(*REDUCTIONS)
def _reduce(call: TfliteCall) -> Node:
    function, x = REDUCTIONS[call.op_type], call.x()
    axes = {axis % x.rank for axis in call.ints(1)}
    wide = tuple(sorted(axis for axis in axes if x.shape[axis] > 1))
    if function in ("max", "min") or not wide:
        reduced = build.reduce(function, call.like_output(), wide)
    elif function == "product":
        reduced = product(call.real(), wide)
    else:
        reduced = call.apply(ops.Reduce(function, wide), x)
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return reduced if call.option("keepDims") else build.reshape(reduced, kept)


@lowers("ARG_MAX", "ARG_MIN")
def _arg_max(call: TfliteCall) -> Node:
    x = scaled(call.x(), 1 if call.op_type == "ARG_MAX" else -1)
    return build.apply(ops.ArgMax(), build.move_axis(x, call.ints(1)[0], -1))


@lowers("SOFTMAX")
def _softmax(call: TfliteCall) -> Node:
    return call.apply(ops.Softmax(), scaled(call.x(), call.option("beta")))


@lowers("L2_NORMALIZATION")
def _l2_normalization(call: TfliteCall) -> Node:
    x = call.real()
    squares = build.reduce("sum", binary("mul", x, x), [-1])
    least = 1e-6**2  # LiteRT's floor under the norm, squared
    return binary("mul", x, unary("rsqrt", unary("clip", squares, least, np.inf)))


@lowers("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(call: TfliteCall) -> Node:
    x = call.real()
    channels = np.arange(x.shape[-1])
    band = (abs(channels[:, None] - channels) <= call.option("radius")) * call.option("alpha")
    total = build.dense(binary("mul", x, x), band, np.full(len(band), call.option("bias")))
    return binary("mul", x, unary("power", total, -call.option("beta")))
