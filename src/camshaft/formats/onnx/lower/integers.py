"""Operators on plain integers and on the truth values that come of them, which stay exact."""

import numpy as np

from camshaft.formats.formulas import running_sum
from camshaft.formats.integers import Integers
from camshaft.formats.onnx.call import NoFormError, OnnxCall, axis_of
from camshaft.formats.onnx.lower.linear import running_sum_settings
from camshaft.formats.onnx.values import BOOL, Computed, Known, Value, integers_of
from camshaft.ir import Node, build, exact, plain

OF_MANY = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Max": "max", "Min": "min"}
OF_ALL = {"Abs": "abs", "Neg": "neg", "Relu": "relu", "Sign": "sign", "Where": "select"}
TESTS = {
    "And": "and",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Not": "not",
    "Or": "or",
    "Xor": "unequal",
}
REDUCTIONS = {"ReduceMax": "max", "ReduceMean": "mean", "ReduceMin": "min", "ReduceSum": "sum"}
CARRIED = frozenset(
    {"ArgMax", "ArgMin", "Einsum", "Erf", "Gemm", "MatMul", "PRelu", "Pow", "ReduceL1"}
    | {"ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceProd", "ReduceSumSquare"}
)
"""The rest of those that take integers, and whose lowerings work in float."""

_OWN = {*OF_MANY, *OF_ALL, *TESTS, *REDUCTIONS, "Clip", "CumSum", "Mod", "Trilu"}


def applies(call: OnnxCall) -> bool:
    """Whether the operator computes with plain integers. Truth values of floats stay floats."""
    if call.op_type not in _OWN | CARRIED:
        return False
    held = [x.held.element for x in call.inputs if isinstance(x, Computed)]
    dtype = _data(call).dtype
    if any(element.quantized for element in held):
        return False
    if dtype == BOOL:
        return call.op_type in TESTS and all(map(exact.is_plain_integer, held))
    return dtype.kind in "iu" and (call.op_type in _OWN or dtype.itemsize > 1)


def lower(call: OnnxCall) -> Computed:
    name, dtype = call.op_type, _data(call).dtype
    if 0 in _data(call).shape:
        raise NoFormError("one of its inputs is empty")
    if name in TESTS:
        integers = Integers(np.dtype(np.int32) if dtype == BOOL else dtype)
        return Computed(integers.apply(TESTS[name], *map(integers_of, call.values)), BOOL)
    result = _computed(call, Integers(dtype))
    if result is None:
        raise NoFormError("it works on integers, which must stay exact")
    return Computed(result, dtype)


def _data(call: OnnxCall) -> Value:
    return call.value(1 if call.op_type == "Where" else 0)


def _computed(call: OnnxCall, integers: Integers) -> Node | None:
    name, x = call.op_type, integers_of(call.value())
    if name in OF_MANY:
        return integers.fold(OF_MANY[name], [*map(integers_of, call.values)])
    if name in OF_ALL:
        return integers.apply(OF_ALL[name], *map(integers_of, call.values))
    if name in REDUCTIONS:
        axes = [axis_of(axis, x.rank) for axis in call.ints(1, "axes", [])]
        if not axes and not call.get("noop_with_empty_axes", 0):
            axes = list(range(x.rank))
        return integers.reduce(REDUCTIONS[name], x, axes, call.get("keepdims", 1))
    match name:
        case "CumSum":
            return running_sum(exact.cast(x, plain(integers.dtype)), *running_sum_settings(call))
        case "Mod":
            function = "fmod" if call.get("fmod", 0) else "mod"
            return integers.apply(function, x, integers_of(call.value(1)))
        case "Pow" if isinstance(exponent := call.value(1), Known):
            return integers.power(x, exponent.node)
        case "Clip":
            for index, function in ((1, "max"), (2, "min")):
                if call.has(index):
                    x = integers.apply(function, x, integers_of(call.value(index)))
            return x
        case "Trilu":
            ones, diagonal = np.ones(x.shape[-2:], bool), int(call.number(1, "k", 0))
            kept = np.triu(ones, diagonal) if call.get("upper", 1) else np.tril(ones, diagonal)
            return integers.apply("select", build.constant(kept, exact.BOOL), x, 0)
    return None
