"""Activations, arithmetic, comparisons and casts."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from math import inf

import numpy as np
from onnx import helper

from camshaft.formats.formulas import (
    above,
    at_least,
    at_most,
    below,
    equal,
    negate,
    nonzero,
    truncate,
)
from camshaft.formats.onnx.call import NoFormError, OnnxCall, Result, lowers
from camshaft.formats.onnx.functions import UNARY
from camshaft.formats.onnx.source import is_plain
from camshaft.formats.onnx.values import BOOL, INT64, Computed, DType, Known, integers_of, offset
from camshaft.ir import FLOAT, INDEX, Node, build, exact, ops, plain
from camshaft.ir.build import binary, convert, unary

LARGEST = np.finfo(np.float32).max.item()

COMPOSED: dict[str, Callable[[Node], Node]] = {
    "Relu": lambda x: unary("clip", x, 0, inf),
    "Neg": lambda x: binary("mul", x, -1),
    "Softsign": lambda x: binary("div", x, binary("add", unary("abs", x), 1)),
    "Tan": lambda x: binary("div", unary("sin", x), unary("cos", x)),
    "Expm1": lambda x: binary("sub", unary("exp", x), 1),
    "Log1p": lambda x: unary("log", binary("add", x, 1)),
    "Cosh": lambda x: binary("mul", binary("add", unary("exp", x), _exp_of_minus(x)), 0.5),
    "Sinh": lambda x: binary("mul", binary("sub", unary("exp", x), _exp_of_minus(x)), 0.5),
    "Not": negate,
}

LOGIC: dict[str, Callable[[Node, Node], Node]] = {
    "Greater": above,
    "Less": below,
    "GreaterOrEqual": at_least,
    "LessOrEqual": at_most,
    "Equal": equal,
    "And": lambda a, b: binary("mul", a, b),
    "Or": lambda a, b: binary("max", a, b),
    "Xor": lambda a, b: unary("abs", binary("sub", a, b)),
}


def whole(x: Node, dtype: DType) -> Node:
    """Drops the fraction, if the type has none."""
    return truncate(x) if dtype.kind in "iu" else x


def _exp_of_minus(x: Node) -> Node:
    return unary("exp", binary("mul", x, -1))


def _operands(call: OnnxCall) -> list[Node]:
    """At one rank. Constants take it as arrays, so that quantized ones stay so."""
    rank = max(len(value.shape) for value in call.values)
    nodes = []
    for value in call.values:
        if 0 in value.shape:
            raise NoFormError("one of its inputs is empty")
        if isinstance(value, Known):
            if value.dtype.kind in "iu" and np.abs(value.array).max() > exact.EXACT_IN_FLOAT32:
                raise NoFormError("its integers are too large for float32")
            value = value.moved(lambda part: part.reshape((1,) * (rank - part.ndim) + part.shape))
        nodes.append(build.with_rank(value.node, rank))
    return nodes


@lowers(*UNARY)
def _unary(call: OnnxCall) -> Node:
    function, defaults = UNARY[call.op_type]
    return unary(function, call.node(), *(call.get(*entry) for entry in defaults.items()))


@lowers(*COMPOSED)
def _composed(call: OnnxCall) -> Node:
    return COMPOSED[call.op_type](call.node())


@lowers("Clip")
def _clip(call: OnnxCall) -> Node | Computed:
    if any(isinstance(bound, Computed) for bound in call.inputs[1:]):
        raised = binary("max", call.node(), call.node(1)) if call.has(1) else call.node()
        return binary("min", raised, call.node(2)) if call.has(2) else raised
    low, high = call.number(1, "min", -inf), call.number(2, "max", inf)
    # The largest float is how exporters say "no bound".
    low, high = -inf if low <= -LARGEST else low, inf if high >= LARGEST else high
    bounds, x = np.array([min(low, high), high]), call.value()
    if isinstance(x, Computed) and (element := x.held.element).quantized:
        # PyTorch writes a range narrower than its type as a Clip on the integers.
        bounds = (bounds - offset(x.dtype) - element.zero) * element.tensor_scale
        return Computed(convert(unary("clip", convert(x.held, FLOAT), *bounds), element), x.dtype)
    return unary("clip", call.node(), *bounds)


@lowers("Gelu")
def _gelu(call: OnnxCall) -> Node:
    return unary("gelu_tanh" if call.get("approximate", "") == "tanh" else "gelu", call.node())


@lowers("Swish")
def _swish(call: OnnxCall) -> Node:
    x, alpha = call.node(), call.get("alpha", 1.0)
    if alpha == 1:
        return unary("silu", x)
    return binary("mul", x, unary("sigmoid", binary("mul", x, alpha)))


@lowers("Selu")
def _selu(call: OnnxCall) -> Node:
    alpha, gamma = call.get("alpha", 1.6732631921768188), call.get("gamma", 1.0507010221481323)
    return binary("mul", unary("elu", call.node(), alpha), gamma)


@lowers("Celu")
def _celu(call: OnnxCall) -> Node:
    alpha = call.get("alpha", 1.0)
    return binary("mul", unary("elu", binary("mul", call.node(), 1 / alpha), 1), alpha)


@lowers("ThresholdedRelu")
def _thresholded_relu(call: OnnxCall) -> Node:
    x = call.node()
    return binary("mul", x, above(x, call.get("alpha", 1.0)))


@lowers("Add", "Sub", "Mul", "Max", "Min", "PRelu", "Sum")
def _arithmetic(call: OnnxCall) -> Node:
    function = "add" if call.op_type == "Sum" else call.op_type.lower()
    return reduce(lambda a, b: binary(function, a, b), _operands(call))


@lowers("Mean")
def _mean(call: OnnxCall) -> Node:
    return binary("mul", call.lower("Sum", *call.values), 1 / len(call.inputs))


@lowers("Div")
def _div(call: OnnxCall) -> Node:
    return whole(binary("div", *_operands(call)), call.value().dtype)


@lowers("Mod")
def _mod(call: OnnxCall) -> Node:
    if call.value().dtype.kind not in "iu":
        raise NoFormError("a remainder of floats cannot be had exactly from a quotient")
    a, b = _operands(call)
    ratio = binary("div", a, b)
    quotient = truncate(ratio) if call.get("fmod", 0) else unary("floor", ratio)
    return binary("sub", a, binary("mul", quotient, b))


@lowers("Pow")
def _pow(call: OnnxCall) -> Node:
    (base, exponent), given = _operands(call), call.value(1)
    if isinstance(given, Known) and given.stored.size == 1:
        return whole(unary("power", base, given.array.item()), call.value().dtype)
    return whole(binary("pow", base, exponent), call.value().dtype)


@lowers(*LOGIC)
def _logic(call: OnnxCall) -> Computed:
    a, b = _operands(call)
    if any(x.constant and not np.isfinite(x.value).all() for x in (a, b)):
        # Comparisons subtract, and infinity less infinity is no number.
        a, b = (unary("clip", x, -LARGEST, LARGEST) for x in (a, b))
    return Computed(LOGIC[call.op_type](a, b), BOOL)


@lowers("Where")
def _where(call: OnnxCall) -> Computed:
    condition, chosen, other = _operands(call)
    return Computed(build.apply(ops.Select(), condition, chosen, other), call.value(1).dtype)


@lowers("Cast", "CastLike")
def _cast(call: OnnxCall) -> Result:
    value = call.value()
    if call.op_type == "Cast":
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(call.get("to")))
    else:
        dtype = call.value(1).dtype
    if dtype == value.dtype:
        return value
    if not is_plain(dtype):
        raise NoFormError(f"it casts to {dtype.name}")
    if isinstance(value, Known):
        keeps_integers = value.scale is not None and dtype.kind == "f"
        return replace(value, cast_to=dtype) if keeps_integers else Known(value.array.astype(dtype))
    if dtype == BOOL and not exact.is_plain_integer(value.held.element):
        return Computed(nonzero(value.node), dtype)
    if dtype.kind not in "biu":
        return Computed(value.node, dtype)
    x = integers_of(value) if value.dtype.kind in "biu" else value.node
    fits_int32 = dtype == INT64 and np.can_cast(x.element.dtype, np.int32)
    return Computed(exact.cast(x, INDEX if fits_int32 else plain(dtype)), dtype)


@lowers("Identity")
def _identity(call: OnnxCall) -> Result:
    return call.inputs[0] if isinstance(call.inputs[0], tuple) else call.value()


@lowers("Dropout")
def _dropout(call: OnnxCall) -> list[Result]:
    if call.number(2, "training_mode", 0) and call.number(1, "ratio", 0.5):
        raise NoFormError("it is in training mode")
    return [call.value(), Known(np.broadcast_to(True, call.value().shape))]
