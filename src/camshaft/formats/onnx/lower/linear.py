"""Matrix products. A product with a constant becomes a 1x1 convolution."""

from math import prod

import numpy as np

from camshaft.formats import formulas
from camshaft.formats.onnx.call import NoFormError, OnnxCall, axis_of, lowers
from camshaft.formats.onnx.lower.movement import reshaped
from camshaft.formats.onnx.values import Computed, Known, Value
from camshaft.ir import Node, build, ops


def dense(x: Node, matrix: Known, bias: Known | None = None) -> Node:
    """As `build.dense`, for constants that may be quantized."""
    weights = matrix.moved(lambda part: part[:, None, None, :])
    bias = bias or Known(np.zeros(matrix.shape[0]))
    image = build.apply(ops.Conv(), build.as_image(x), weights.node, bias.node)
    return build.reshape(image, (*x.shape[:-1], matrix.shape[0]))


def swapped(value: Value) -> Value:
    """The value with its last two axes exchanged."""
    if isinstance(value, Known):
        return value.moved(lambda part: part.swapaxes(-1, -2))
    return Computed(build.move_axis(value.held, -1, -2), value.dtype)


def _weights(value: Value) -> Known | None:
    """The one matrix that a constant holds, unless it is quantized too finely for weights."""
    if not isinstance(value, Known) or prod(value.shape[:-2]) > 1:
        return None
    if value.scale is not None and value.stored.itemsize > 1:
        return None
    return value.moved(lambda part: part.reshape(part.shape[-2:]))


def product(a: Value, b: Value) -> Node:
    """The matrix product of two operands of rank 2 or more."""
    rank = max(len(a.shape), len(b.shape))
    if matrix := _weights(swapped(b)):
        return build.with_rank(dense(a.node, matrix), rank)
    if matrix := _weights(a):
        return build.with_rank(build.move_axis(dense(swapped(b).node, matrix), -1, -2), rank)
    return build.apply(ops.MatMul(), *(build.with_rank(x.node, rank) for x in (a, b)))


@lowers("MatMul")
def _matmul(call: OnnxCall) -> Node:
    a, b = call.values
    row, column = len(a.shape) == 1, len(b.shape) == 1
    result = product(reshaped(a, (1, -1)) if row else a, reshaped(b, (-1, 1)) if column else b)
    *leading, rows, columns = result.shape
    return build.reshape(result, (*leading, *[rows][row:], *[columns][column:]))


@lowers("Gemm")
def _gemm(call: OnnxCall) -> Node:
    a = call.value(0)
    a = swapped(a) if call.get("transA", 0) and len(a.shape) > 1 else a
    b = swapped(call.value(1)) if call.get("transB", 0) else call.value(1)
    alpha, beta = call.get("alpha", 1.0), call.get("beta", 1.0)
    addend = call.value(2) if call.has(2) and beta else None
    if matrix := _weights(swapped(b)):
        bias = None
        if isinstance(addend, Known) and prod(addend.shape[:-1]) == 1:
            columns = matrix.shape[0]
            bias, addend = addend.moved(lambda part: np.resize(part, columns)).times(beta), None
        result = dense(a.node, matrix.times(alpha), bias)
    else:
        result = scaled(call.lower("MatMul", a, b), alpha)
    return build.binary("add", result, scaled(addend.node, beta)) if addend else result


def scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else build.binary("mul", x, factor)


@lowers("CumSum")
def _cumulative_sum(call: OnnxCall) -> Node:
    return formulas.running_sum(call.node(), *running_sum_settings(call))


def running_sum_settings(call: OnnxCall) -> tuple[int, bool, bool]:
    axis = axis_of(int(call.number(1, "axis")), len(call.value().shape))
    return axis, bool(call.get("exclusive", 0)), bool(call.get("reverse", 0))


def _subscripts(call: OnnxCall) -> tuple[list[str], str]:
    """Each operand's and the output's letters, with digits for the axes of an ellipsis."""
    left, arrow, output = call.get("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [
        len(value.shape) - len(term) + 3 if "..." in term else 0
        for term, value in zip(terms, call.values, strict=True)
    ]
    digits = "0123456789"[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    expanded = [
        x.replace("...", digits[len(digits) - n :]) for x, n in zip(terms, hidden, strict=True)
    ]
    return expanded, output.replace("...", digits)


def _arranged(value: Value, letters: str, *groups: str) -> Value:
    """With one axis for each group of letters. Letters in no group are summed over."""
    order = "".join(groups)
    spare = [axis for axis, letter in enumerate(letters) if letter not in order]
    perm = [*map(letters.index, order), *spare]
    shape = [prod(value.shape[letters.index(letter)] for letter in group) for group in groups]
    if isinstance(value, Known) and not spare:
        return value.moved(lambda part: part.transpose(perm).reshape(shape))
    total = build.reduce("sum", value.node, spare)
    return Computed(build.reshape(build.transpose(total, perm), shape), value.dtype)


@lowers("Einsum")
def _einsum(call: OnnxCall) -> Node:
    terms, output = _subscripts(call)
    if any(len(set(term)) < len(term) for term in terms):
        raise NoFormError("it takes a diagonal")
    sizes: dict[str, int] = {}
    for term, value in zip(terms, call.values, strict=True):
        for letter, size in zip(term, value.shape, strict=True):
            if sizes.setdefault(letter, size) != size:
                raise NoFormError("it broadcasts")
    a, left = call.value(), terms[0]
    for index, right in enumerate(terms[1:], 1):
        needed = output + "".join(terms[index + 1 :])
        batch = "".join(x for x in left if x in right and x in needed)
        inner = "".join(x for x in left if x in right and x not in needed)
        rows = "".join(x for x in left if x not in right and x in needed)
        columns = "".join(x for x in right if x not in left and x in needed)
        b = _arranged(call.value(index), right, batch, inner, columns)
        result = product(_arranged(a, left, batch, rows, inner), b)
        left = batch + rows + columns
        a = Computed(build.reshape(result, [sizes[letter] for letter in left]), a.dtype)
    return _arranged(a, left, *output).node
