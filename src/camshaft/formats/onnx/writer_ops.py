"""How each operator is written in ONNX, on real values. The reader knows the same forms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from camshaft.formats.onnx.functions import BINARY_OPERATORS, UNARY, UNARY_OPERATORS
from camshaft.formats.onnx.writer_draft import Draft
from camshaft.ir import Node, Window, build, exact, integer, ops, quantized

T = TypeVar("T")

ROUNDS_ONCE_KEY = "camshaft.rounds_once"
SPLINE_KEY = "camshaft.by_spline"  # on the operator that has the function's argument alone

FIXED_AXES = (ops.MatMul, ops.LayerNorm, ops.Reshape, ops.Indexing, ops.NonMaxSuppression)
"""These need the axes in the node's own order. The spatial ones need NCHW; the rest take any."""

_EXACT = {
    "largest": "ReduceMax",
    "less_equal": "LessOrEqual",
    "select": "Where",
    "smallest": "ReduceMin",
    "sum": "ReduceSum",
}


@dataclass(frozen=True)
class Site:
    """Where a node is written. Axis i of its operands in the file is their axis `order[i]`."""

    draft: Draft
    node: Node
    order: tuple[int, ...]

    def axis(self, axis: int) -> int:
        return self.order.index(axis)

    def ordered(self, by_axis: Sequence[T]) -> list[T]:
        return [by_axis[axis] for axis in self.order]

    def number(self, value: Any) -> str:
        """A constant of the type that the node computes in."""
        element = self.node.element
        return self.draft.constant(value, np.float32 if element.quantized else element.dtype)


def emit(site: Site, *operands: str) -> str:
    """The node's real value, from its operands'."""
    return _EMITTERS[type(site.node.op)](site, site.node.op, *operands)


def clip(site: Site, x: str, low: float, high: float) -> str:
    if (low, high) == (0, np.inf):
        return site.draft.add("Relu", x)
    bounds = [site.number(bound) if np.isfinite(bound) else "" for bound in (low, high)]
    return site.draft.add("Clip", x, *bounds)


def _window(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.pads}


def _weights(site: Site, perm: tuple[int, ...]) -> tuple[str, str]:
    _, weights, bias = site.node.inputs
    return (
        site.draft.weights(weights.value.transpose(perm), weights.element, perm.index(0)),
        site.draft.weights(bias.value, bias.element),
    )


def _conv(site: Site, op: ops.Conv, x: str) -> str:
    attributes = {**_window(op.window), "dilations": op.window.dilation, "group": op.groups}
    result = site.draft.add("Conv", x, *_weights(site, build.TO_NCHW), **attributes)
    if op.rounds_once:
        site.draft.graph.node[-1].metadata_props.add(key=ROUNDS_ONCE_KEY, value="1")
    return result


def _conv_transpose(site: Site, op: ops.ConvTranspose, x: str) -> str:
    attributes = {**_window(op.window), "pads": [max(pad, 0) for pad in op.window.pads]}
    if min(op.window.pads) < 0:
        attributes["output_padding"] = [max(-pad, 0) for pad in op.window.pads[2:]]
    return site.draft.add("ConvTranspose", x, *_weights(site, (3, 0, 1, 2)), **attributes)


def _max_pool(site: Site, op: ops.MaxPool, x: str) -> str:
    return site.draft.add("MaxPool", x, dilations=op.window.dilation, **_window(op.window))


def _unary(site: Site, op: ops.Unary, x: str) -> str:
    first = len(site.draft.graph.node)
    result = _function(site, op, x)
    if op.by_spline:
        site.draft.graph.node[first].metadata_props.add(key=SPLINE_KEY, value="1")
    return result


def _function(site: Site, op: ops.Unary, x: str) -> str:
    add = site.draft.add
    match op.function:
        case "clip":
            return clip(site, x, *op.parameters)
        case "gelu":
            return add("Gelu", x)
        case "gelu_tanh":
            return add("Gelu", x, approximate="tanh")
        case "power":
            return add("Pow", x, site.number(op.parameters[0]))
        case "rsqrt":
            return add("Reciprocal", add("Sqrt", x))
        case "silu":
            return add("Mul", x, add("Sigmoid", x))
    op_type = UNARY_OPERATORS[op.function]
    _, names = UNARY[op_type]
    return add(op_type, x, **dict(zip(names, map(float, op.parameters), strict=True)))


def _binary(site: Site, op: ops.Binary, a: str, b: str) -> str:
    return site.draft.add(BINARY_OPERATORS[op.function], a, b)


def _select(site: Site, op: ops.Select, condition: str, *choices: str) -> str:
    return site.draft.add("Where", site.draft.cast(condition, bool), *choices)


def _reduce(site: Site, op: ops.Reduce, x: str) -> str:
    axes = site.draft.constant(sorted(map(site.axis, op.axes)))
    return site.draft.add(op.kind, x, axes, noop_with_empty_axes=None if op.axes else 1)


def _exact(site: Site, op: ops.Exact, *operands: str) -> str:
    op_type, axes = _EXACT.get(op.function, op.function.title()), sorted(map(site.axis, op.axes))
    if not axes:
        return site.draft.add(op_type, *operands)
    if op.function != "sum" and site.draft.opsets[""] < 18:
        return site.draft.add(op_type, *operands, axes=axes)
    if op.function == "sum" and exact.magnitude(site.node) > min(
        2**53, site.node.element.limits[1]
    ):
        return _sum_by_halves(site, op, *operands)
    return site.draft.add(op_type, *operands, site.draft.constant(axes))


def _sum_by_halves(site: Site, op: ops.Exact, x: str) -> str:
    """ONNX Runtime's ReduceSum rounds integers to float64 and saturates. Its Add does neither."""
    add, constant = site.draft.add, site.draft.constant
    for axis in op.axes:
        size, where = site.node.inputs[0].shape[axis], site.axis(axis)
        while half := size // 2:
            spans = [(0, half), (half, 2 * half), (2 * half, size)][: 2 + size % 2]
            a, b, *odd = (add("Slice", x, *(constant([n]) for n in (*s, where))) for s in spans)
            x = add("Concat", add("Add", a, b), *odd, axis=where) if odd else add("Add", a, b)
            size -= half
    return x


def _arg_max(site: Site, op: ops.ArgMax, x: str) -> str:
    indices = site.draft.add("ArgMax", x, axis=site.axis(site.node.rank), keepdims=0)
    return site.draft.cast(indices, site.node.element.dtype)


def _softmax(site: Site, op: ops.Softmax, x: str) -> str:
    return site.draft.add("Softmax", x, axis=site.axis(site.node.rank - 1))


def _unit_gain(site: Site) -> str:
    """ONNX demands a gain, and an integer node needs it quantized: 128 steps of 1/128 are 1."""
    ones = np.ones(site.node.shape[-1])
    if integer.is_integer(site.node):
        return site.draft.weights(ones * 128, quantized(np.uint8, 1 / 128))
    return site.number(ones)


def _layer_norm(site: Site, op: ops.LayerNorm, x: str) -> str:
    gain = _unit_gain(site)
    return site.draft.add("LayerNormalization", x, gain, axis=-1, epsilon=float(op.epsilon))


def _instance_norm(site: Site, op: ops.InstanceNorm, x: str) -> str:
    zeros, source = np.zeros(site.node.shape[-1]), site.node.inputs[0].element
    if integer.is_integer(site.node):
        shift = site.draft.weights(zeros, quantized(np.int32, source.tensor_scale / 128))
    else:
        shift = site.number(zeros)
    gain = _unit_gain(site)
    return site.draft.add("InstanceNormalization", x, gain, shift, epsilon=float(op.epsilon))


def _reshape(site: Site, op: ops.Reshape, x: str) -> str:
    dims = site.draft.constant(op.dims)
    return site.draft.add("Reshape", x, dims, allowzero=1 if 0 in op.dims else None)


def _slice(site: Site, op: ops.Slice, x: str) -> str:
    sizes = site.ordered(site.node.inputs[0].shape)
    cuts = [
        (kept[0], kept[-1] + 1, axis, kept.step)
        for axis, kept in enumerate(site.ordered(op.ranges))
        if len(kept) < sizes[axis]
    ]
    if not cuts:
        return site.draft.add("Identity", x)
    return site.draft.add("Slice", x, *map(site.draft.constant, zip(*cuts, strict=True)))


def _gather(site: Site, op: ops.Gather, x: str) -> str:
    return site.draft.add("Gather", x, site.draft.constant(op.indices), axis=site.axis(op.axis))


def _top_k(site: Site, op: ops.TopK, x: str) -> str:
    draft, call = site.draft, site.node.call
    if call not in draft.results:
        values = draft.add("TopK", x, draft.constant([op.k]), axis=op.axis, largest=int(op.largest))
        draft.results[call] = [values, draft.fresh("indices")]
        draft.graph.node[-1].output.append(draft.results[call][1])
    values, indices = draft.results[call]
    return draft.cast(indices, site.node.element.dtype) if op.output else values


def _grid_sample(site: Site, op: ops.GridSample, x: str, grid: str) -> str:
    mode = "bilinear" if op.mode == "linear" and site.draft.opsets[""] < 20 else op.mode
    attributes = {"padding_mode": op.padding, "align_corners": int(op.align_corners)}
    return site.draft.add("GridSample", x, grid, mode=mode, **attributes)


def _scatter(site: Site, op: ops.Scatter, x: str, indices: str, updates: str) -> str:
    """By elements: QNN has no cost for ScatterND, and TensorRT has no reductions for it."""
    add, constant, shape = site.draft.add, site.draft.constant, site.node.inputs[2].shape
    indices = add("Reshape", indices, constant([shape[0], 1]))
    indices = add("Expand", indices, constant(shape)) if shape[1] > 1 else indices
    reduction = None if op.reduction == "none" else op.reduction
    return add("ScatterElements", x, indices, updates, reduction=reduction)


def _suppression(site: Site, op: ops.NonMaxSuppression, boxes: str, scores: str) -> str:
    """ONNX gives only the rows that it finds, so they are padded and cut to the fixed size."""
    add, constant, shape = site.draft.add, site.draft.constant, site.node.shape
    limits = [op.iou] if op.least_score == -np.inf else [op.iou, op.least_score]
    settings = constant([op.most]), *(constant([limit], np.float32) for limit in limits)
    found = add("NonMaxSuppression", boxes, scores, *settings)
    filled = add("Concat", found, add("Expand", constant([-1]), constant(shape)), axis=0)
    return site.draft.cast(add("Slice", filled, constant([0]), constant(shape[:1])), np.int32)


def _pad(site: Site, op: ops.Pad, x: str) -> str:
    widths = site.draft.constant(np.transpose(site.ordered(op.widths)).ravel())
    return site.draft.add("Pad", x, widths, *([site.number(op.value)] if op.value else []))


def _resize(site: Site, x: str, **attributes: str) -> str:
    sizes = site.draft.constant(site.ordered(site.node.shape))
    return site.draft.add("Resize", x, "", "", sizes, **attributes)


def _upsample(site: Site, op: ops.Upsample, x: str) -> str:
    return _resize(
        site, x, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def _bilinear(site: Site, op: ops.Bilinear, x: str) -> str:
    return _resize(site, x, mode="linear", coordinate_transformation_mode=op.coordinates)


_EMITTERS: dict[type[ops.Op], Callable[..., str]] = {
    ops.ArgMax: _arg_max,
    ops.AveragePool: lambda site, op, x: site.draft.add("AveragePool", x, **_window(op.window)),
    ops.Bilinear: _bilinear,
    ops.Binary: _binary,
    ops.Concat: lambda site, op, *parts: site.draft.add("Concat", *parts, axis=site.axis(op.axis)),
    ops.Conv: _conv,
    ops.ConvTranspose: _conv_transpose,
    ops.Exact: _exact,
    ops.Gather: _gather,
    ops.GatherElements: lambda site, op, *xs: site.draft.add("GatherElements", *xs, axis=op.axis),
    ops.GridSample: _grid_sample,
    ops.InstanceNorm: _instance_norm,
    ops.LayerNorm: _layer_norm,
    ops.MatMul: lambda site, op, a, b: site.draft.add("MatMul", a, b),
    ops.MaxPool: _max_pool,
    ops.NonMaxSuppression: _suppression,
    ops.Pad: _pad,
    ops.Reduce: _reduce,
    ops.Reshape: _reshape,
    ops.Scatter: _scatter,
    ops.Select: _select,
    ops.Slice: _slice,
    ops.Softmax: _softmax,
    ops.Take: lambda site, op, x, indices: site.draft.add("Gather", x, indices, axis=op.axis),
    ops.TopK: _top_k,
    ops.Unary: _unary,
    ops.Upsample: _upsample,
}
