"""Operators on plain integers and on the truth values that come of them, which stay exact."""

import numpy as np

from camshaft.formats.integers import Integers
from camshaft.formats.tflite.call import TfliteCall, is_wide_integer, require
from camshaft.formats.tflite.flatbuffer import UnsupportedError
from camshaft.ir import Node, exact, ops

OF_MANY = {
    "ADD": "add",
    "ADD_N": "add",
    "DIV": "div",
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "MUL": "mul",
    "SUB": "sub",
}
OF_ALL = {
    "ABS": "abs",
    "EQUAL": "equal",
    "FLOOR_DIV": "floor_div",
    "FLOOR_MOD": "mod",
    "GREATER": "greater",
    "GREATER_EQUAL": "greater_equal",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "NEG": "neg",
    "NOT_EQUAL": "unequal",
    "SELECT_V2": "select",
    "SIGN": "sign",
    "SQUARE": "square",
    "SQUARED_DIFFERENCE": "squared_difference",
}
LOGIC = {"LOGICAL_AND": "and", "LOGICAL_NOT": "not", "LOGICAL_OR": "or"}
REDUCTIONS = {"MEAN": "mean", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "SUM": "sum"}


def applies(call: TfliteCall) -> bool:
    """Whether the operator computes with plain integers. Truth values of floats stay floats."""
    if call.op_type in LOGIC:
        return all(x.element == exact.BOOL for x in call.values if isinstance(x, Node))
    known = call.op_type in {*OF_MANY, *OF_ALL, *REDUCTIONS, "POW", "SELECT"}
    return known and is_wide_integer(call.declared(_data(call)))


def lower(call: TfliteCall) -> Node:
    name, operands = call.op_type, [call.integers(index) for index in range(len(call.inputs))]
    if name in LOGIC:
        return Integers(np.dtype(np.int32)).apply(LOGIC[name], *operands)
    integers = Integers(call.declared(_data(call)).dtype)
    if name in REDUCTIONS:
        return integers.reduce(REDUCTIONS[name], operands[0], call.ints(1), call.option("keepDims"))
    if name == "POW":
        if (power := integers.power(*operands)) is None:
            raise UnsupportedError("its exponent is not one small constant")
        return power
    if name == "SELECT":
        require(operands[0].rank in (0, operands[1].rank), "it picks whole rows of integers")
        return integers.apply("select", *operands)
    if name in OF_ALL:
        return integers.apply(OF_ALL[name], *operands)
    result = integers.fold(OF_MANY[name], operands)
    for function, bound, free in zip(("max", "min"), call.clamp, ops.UNCLAMPED, strict=True):
        if bound != free:
            result = integers.apply(function, result, int(bound))
    return result


def _data(call: TfliteCall) -> int:
    return 1 if call.op_type.startswith("SELECT") else 0
