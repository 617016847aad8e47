"""The TFLite operators for each of ours."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from camshaft.formats.tflite.writer_file import File, Handle
from camshaft.formats.tflite.writer_forms import is_legacy, is_same
from camshaft.ir import FLOAT, INDEX, Element, Node, Rounding, Window, integer, ops, plain
from camshaft.ir.litert_unary import RELUS, form
from camshaft.ir.types import quantized, signed, unsigned
from camshaft.ir.window import border

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID

_FUNCTIONS = {  # where the name is not ours in capitals
    "gelu_tanh": "GELU",
    "hardswish": "HARD_SWISH",
    "sigmoid": "LOGISTIC",
    "max": "MAXIMUM",
    "min": "MINIMUM",
}
_REDUCTIONS = {"mean": "MEAN", "sum": "SUM", "max": "REDUCE_MAX", "min": "REDUCE_MIN"}
_EXACT = _FUNCTIONS | {
    **{function: f"LOGICAL_{function.upper()}" for function in ("and", "or", "not")},
    "largest": "REDUCE_MAX",
    "mod": "FLOOR_MOD",
    "select": "SELECT_V2",
    "smallest": "REDUCE_MIN",
}


def _emit(file: File, node: Node, name: str, *inputs: Handle, **options: Any) -> Handle:
    return file.operator(name, inputs, node.shape, node.element, **options)


def _bounds(clamp: ops.Clamp, element: Element) -> list[Any]:
    return list(element.store(np.array(clamp), Rounding.TFLITE))


def _relu_for(clamp: ops.Clamp, element: Element) -> str | None:
    """The activation, or "NONE", that holds the stored values as this clamp does."""
    named = {ops.UNCLAMPED: "NONE", **RELUS}
    bounds = _bounds(clamp, element)
    return next((name for held, name in named.items() if _bounds(held, element) == bounds), None)


def _clamp(file: File, x: Handle, clamp: ops.Clamp) -> Handle:
    relu = _relu_for(clamp, x.element)
    if relu in ("RELU", "RELU6") and not (x.element.width == 16 and x.element.zero):
        return file.operator(relu, [x], x.shape, x.element)
    sides = _bounds(clamp, x.element), _bounds(ops.UNCLAMPED, x.element)
    for name, bound, free in zip(("MAXIMUM", "MINIMUM"), *sides, strict=True):
        if bound != free:
            limit = file.constant(np.full((1,) * len(x.shape), bound), x.element)
            x = file.operator(name, [x, limit], x.shape, x.element)
    return x


def _activated(file: File, node: Node, name: str, *inputs: Handle, **options: Any) -> Handle:
    assert isinstance(node.op, ops.Clamped)
    relu = _relu_for(node.op.clamp, node.element)
    fused = getattr(schema.ActivationFunctionType, relu or "NONE")
    output = _emit(file, node, name, *inputs, fusedActivationFunction=fused, **options)
    return output if relu else _clamp(file, output, node.op.clamp)


def _padded(file: File, x: Handle, widths: Sequence[Sequence[int]], value: float = 0.0) -> Handle:
    if not any(map(any, widths)):
        return x
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    inputs = [x, file.constant(widths)]
    fill = x.element.store(np.asarray([value]), Rounding.TFLITE)
    if fill == x.element.zero:
        return file.operator("PAD", inputs, shape, x.element)
    return file.operator("PADV2", [*inputs, file.constant(fill, x.element)], shape, x.element)


def _sliced(file: File, x: Handle, ranges: Sequence[range]) -> Handle:
    shape = tuple(map(len, ranges))
    if shape == x.shape:
        return x
    starts = file.constant([kept[0] for kept in ranges])
    steps = [kept.step if len(kept) > 1 else 1 for kept in ranges]
    if max(steps) == 1:
        return file.operator("SLICE", [x, starts, file.constant(shape)], shape, x.element)
    inputs = [x, starts, file.constant([kept[-1] + 1 for kept in ranges]), file.constant(steps)]
    return file.operator("STRIDED_SLICE", inputs, shape, x.element, beginMask=0)


def _placed(file: File, x: Handle, window: Window, fill: float) -> tuple[Handle, dict[str, int]]:
    """The input and the options that place a kernel as `window` does."""
    options = {"strideH": window.stride[0], "strideW": window.stride[1], "padding": VALID}
    if any(window.pads) and is_same(window, x.shape):
        return x, options | {"padding": SAME}
    return _padded(file, x, border(window.pads), fill), options


def _weights_and_bias(file: File, node: Node, depthwise: bool = False) -> tuple[Handle, Handle]:
    _, weights, bias = node.inputs
    value, element = weights.value, replace(weights.element, bits=None)
    if is_legacy(node):
        value = value.astype(np.int16) + 128
        element = unsigned(element)
    sums = bias.element
    if element.quantized:
        scales = node.inputs[0].element.scales() * element.scales()
        sums = quantized(np.int64 if node.element.width > 8 else np.int32, scales)
    value = value.transpose(3, 1, 2, 0) if depthwise else value
    return file.constant(value, element, 3 if depthwise else 0), file.constant(bias.value, sums)


def _conv(file: File, node: Node, op: ops.Conv, x: Handle) -> Handle:
    if op.rounds_once and op.window == Window():
        return _fully_connected(file, node, x)
    depthwise = op.groups == x.shape[3] > 1
    x, options = _placed(file, x, op.window, 0.0)
    options["dilationHFactor"], options["dilationWFactor"] = op.window.dilation
    if depthwise:
        options["depthMultiplier"] = node.shape[3] // op.groups
    name = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D"
    return _activated(file, node, name, x, *_weights_and_bias(file, node, depthwise), **options)


def _fully_connected(file: File, node: Node, x: Handle) -> Handle:
    weights, bias = _weights_and_bias(file, node)
    file.tensors[weights.index].shape = [node.shape[3], x.shape[3]]
    return _activated(file, node, "FULLY_CONNECTED", x, weights, bias, keepNumDims=True)


def _conv_transpose(file: File, node: Node, op: ops.ConvTranspose, x: Handle) -> Handle:
    """TFLite has no explicit pads here, so the whole result is made and then cropped."""
    window = op.window
    stride, kernel, pads = (np.array(part) for part in (window.stride, window.kernel, window.pads))
    size, wanted = np.array(x.shape[1:3]), np.array(node.shape[1:3])
    before = pads[:2]
    if all(wanted == size * stride) and all(before == np.maximum(kernel - stride, 0) // 2):
        padding, made, before = SAME, wanted, before * 0
    else:
        # Where a negative pad extends the result, more rows of zeros give the bias alone.
        extra = -(np.minimum(pads, 0) // np.tile(stride, 2))
        x = _padded(file, x, border(extra.tolist()))
        before = before + stride * extra[:2]
        padding, made = VALID, (np.array(x.shape[1:3]) - 1) * stride + kernel
    shape = (x.shape[0], int(made[0]), int(made[1]), node.shape[3])
    weights, bias = _weights_and_bias(file, node)
    options = {"padding": padding, "strideH": window.stride[0], "strideW": window.stride[1]}
    inputs = [file.constant(shape), weights, x, bias]
    whole = file.operator("TRANSPOSE_CONV", inputs, shape, node.element, **options)
    starts = (0, *before, 0)
    kept = [range(start, start + length) for start, length in zip(starts, node.shape, strict=True)]
    return _clamp(file, _sliced(file, whole, kept), op.clamp)


def _pool(file: File, node: Node, op: ops.MaxPool | ops.AveragePool, x: Handle) -> Handle:
    x, options = _placed(file, x, op.window, -inf)
    options["filterHeight"], options["filterWidth"] = op.window.kernel
    name = "MAX_POOL_2D" if isinstance(op, ops.MaxPool) else "AVERAGE_POOL_2D"
    return _emit(file, node, name, x, **options)


def _unary(file: File, node: Node, op: ops.Unary, x: Handle) -> Handle:
    native = form(node) is not None if node.element.quantized else op.function != "clip"
    if op.function == "clip":
        low, high = op.parameters
        if native:
            return _emit(file, node, RELUS[low, high], x)
        return _clamp(file, _convert(file, node, op, x), (min(low, high), high))
    if not native:
        return _table(file, node, x)
    if op.function == "atan":
        return _emit(file, node, "ATAN2", x, file.constant(np.ones(x.shape), FLOAT))
    if op.function == "rsqrt" and node.element.quantized:
        x = _clamp(file, x, (0, inf))  # LiteRT stops at a negative input
    options: dict[str, Any] = {}
    if op.function == "leaky_relu":
        options["alpha"] = op.parameters[0]
    elif op.function.startswith("gelu"):
        options["approximate"] = op.function == "gelu_tanh"
    return _emit(file, node, _FUNCTIONS.get(op.function, op.function.upper()), x, **options)


def _table(file: File, node: Node, x: Handle) -> Handle:
    """Any function, as a gather from its values."""
    lowest, highest = x.element.limits
    every = np.arange(lowest, highest + 1).astype(x.element.dtype)
    table = file.constant(integer.evaluate(node, [every], Rounding.TFLITE), node.element)
    counts = quantized(np.int32, 1.0)  # Vela wants a scale on every tensor that it computes with
    offset = file.constant(np.full((1,) * len(x.shape), -lowest), counts)
    stored = file.operator("CAST", [x], x.shape, counts)
    index = file.operator("ADD", [stored, offset], x.shape, counts, potScaleInt16=False)
    return _emit(file, node, "GATHER", table, index, axis=0)


def _binary(file: File, node: Node, op: ops.Binary, a: Handle, b: Handle) -> Handle:
    name = _FUNCTIONS.get(op.function, op.function.upper())
    if name in ("ADD", "SUB"):
        return _activated(file, node, name, a, b, potScaleInt16=False)
    if name in ("MUL", "DIV"):
        return _activated(file, node, name, a, b)
    return _clamp(file, _emit(file, node, name, a, b), op.clamp)


def _convert(file: File, node: Node, op: ops.Op, x: Handle) -> Handle:
    source, wanted = x.element, node.element
    if source.quantized and wanted.quantized:
        if wanted.dtype == "u1" and source.width > 8:
            x = file.operator("QUANTIZE", [x], x.shape, signed(wanted))
        return x if source == wanted else _emit(file, node, "QUANTIZE", x)
    if source != FLOAT and (source.quantized or wanted.quantized):
        x = file.operator("DEQUANTIZE" if source.quantized else "CAST", [x], x.shape, FLOAT)
    if x.element == wanted:
        return x
    return _emit(file, node, "QUANTIZE" if wanted.quantized else "CAST", x)


def _select(file: File, node: Node, op: ops.Select, truth: Handle, *branches: Handle) -> Handle:
    inputs = [truth, file.constant([0], truth.element)]
    holds = file.operator("NOT_EQUAL", inputs, truth.shape or (1,), plain(bool))
    return _emit(file, node, "SELECT_V2", holds, *branches)


def _reduce(file: File, node: Node, op: ops.Reduce, x: Handle) -> Handle:
    return _emit(file, node, _REDUCTIONS[op.function], x, file.constant(op.axes), keepDims=True)


def _exact(file: File, node: Node, op: ops.Exact, *inputs: Handle) -> Handle:
    name = _EXACT.get(op.function, op.function.upper())
    if op.axes:
        return _emit(file, node, name, *inputs, file.constant(op.axes), keepDims=True)
    if name in ("ADD", "SUB", "MUL", "DIV"):
        return _emit(file, node, name, *inputs, fusedActivationFunction=0)
    return _emit(file, node, name, *inputs)


def _arg_max(file: File, node: Node, op: ops.ArgMax, x: Handle) -> Handle:
    if x.element.width == 16:  # LiteRT has none at 16 bits; float32 keeps the order
        x = file.operator("DEQUANTIZE" if x.element.quantized else "CAST", [x], x.shape, FLOAT)
    axis = file.constant(len(x.shape) - 1)
    return file.operator(
        "ARG_MAX", [x, axis], node.shape, INDEX, outputType=schema.TensorType.INT32
    )


def _take(file: File, node: Node, op: ops.Take, x: Handle, indices: Handle) -> Handle:
    """TFLite Micro reads wherever an index points, so they are brought into range first."""
    shape, length = indices.shape, x.shape[op.axis]

    def by(name: str, a: Handle, b: Handle | int, element: Element = INDEX) -> Handle:
        b = b if isinstance(b, Handle) else file.constant(np.full((1,) * len(shape), b))
        options = {"fusedActivationFunction": 0} if name in ("ADD", "MUL") else {}
        return file.operator(name, [a, b], shape, element, **options)

    if indices.element != INDEX:
        indices = file.operator("CAST", [indices], shape, INDEX)
    negative = file.operator("CAST", [by("LESS", indices, 0, plain(bool))], shape, INDEX)
    indices = by("ADD", indices, by("MUL", negative, length))
    indices = by("MINIMUM", by("MAXIMUM", indices, 0), length - 1)
    return _emit(file, node, "GATHER", x, indices, axis=op.axis)


def _top_k(file: File, node: Node, op: ops.TopK, x: Handle) -> Handle:
    if not op.largest or op.axis < node.rank - 1:
        raise NotImplementedError("TFLite finds only the largest, along the last axis")
    if node.call not in file.results:
        values = file.operator("TOPK_V2", [x, file.constant(op.k)], node.shape, x.element)
        file.results[node.call] = [values, file.further_output(node.shape, INDEX)]
    return file.results[node.call][op.output]


def _resize(file: File, node: Node, op: ops.Upsample | ops.Bilinear, x: Handle) -> Handle:
    size = file.constant(node.shape[1:3])
    if isinstance(op, ops.Upsample):
        # Half-pixel centres keep LiteRT's float32 positions clear of the pixels' borders.
        uneven = any(factor & (factor - 1) for factor in op.factors)
        return _emit(file, node, "RESIZE_NEAREST_NEIGHBOR", x, size, halfPixelCenters=uneven)
    corners, centres = op.coordinates == "align_corners", op.coordinates == "half_pixel"
    return _emit(
        file, node, "RESIZE_BILINEAR", x, size, alignCorners=corners, halfPixelCenters=centres
    )


WRITERS: dict[type[ops.Op], Callable[..., Handle]] = {
    ops.ArgMax: _arg_max,
    ops.AveragePool: _pool,
    ops.Bilinear: _resize,
    ops.Binary: _binary,
    ops.Concat: lambda file, node, op, *xs: _emit(file, node, "CONCATENATION", *xs, axis=op.axis),
    ops.Conv: _conv,
    ops.ConvTranspose: _conv_transpose,
    ops.Convert: _convert,
    ops.Exact: _exact,
    ops.Gather: lambda file, node, op, x: _emit(
        file, node, "GATHER", x, file.constant(op.indices), axis=op.axis
    ),
    ops.MatMul: lambda file, node, op, a, b: _emit(file, node, "BATCH_MATMUL", a, b, adjX=False),
    ops.MaxPool: _pool,
    ops.Pad: lambda file, node, op, x: _padded(file, x, op.widths, op.value),
    ops.Reduce: _reduce,
    ops.Reshape: lambda file, node, op, x: _emit(file, node, "RESHAPE", x, file.constant(op.dims)),
    ops.Select: _select,
    ops.Slice: lambda file, node, op, x: _sliced(file, x, op.ranges),
    ops.Softmax: lambda file, node, op, x: _emit(file, node, "SOFTMAX", x, beta=1.0),
    ops.Take: _take,
    ops.TopK: _top_k,
    ops.Transpose: lambda file, node, op, x: _emit(
        file, node, "TRANSPOSE", x, file.constant(op.perm)
    ),
    ops.Unary: _unary,
    ops.Upsample: _resize,
}
