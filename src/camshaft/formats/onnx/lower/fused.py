"""What ONNX Runtime's optimizer makes of standard operators, taken apart again."""

from dataclasses import replace

import numpy as np

from camshaft.formats.onnx.call import LOWERINGS, NoFormError, OnnxCall, Result, lowers
from camshaft.formats.onnx.lower.linear import product, scaled, swapped
from camshaft.formats.onnx.lower.movement import pick
from camshaft.formats.onnx.values import Computed, Value
from camshaft.ir import Node, build, ops
from camshaft.ir.build import binary, unary


def _activated(call: OnnxCall, x: Node, parameters: dict[str, float]) -> Node:
    name = call.get("activation", "")
    if name and name not in LOWERINGS:
        raise NoFormError(f"it uses the activation {name}")
    return replace(call, attributes=parameters).lower(name, x) if name else x


@lowers("com.microsoft.FusedConv")
def _fused_conv(call: OnnxCall) -> Node:
    result = call.lower("Conv", call.value(0), call.value(1), call.optional(2))
    if call.has(3):
        result = binary("add", result, call.node(3))
    names = ("min", "max") if call.get("activation", "") == "Clip" else ("alpha", "beta")
    return _activated(
        call, result, dict(zip(names, call.get("activation_params", ()), strict=False))
    )


@lowers("com.microsoft.FusedGemm")
def _fused_gemm(call: OnnxCall) -> Node:
    result = call.lower("Gemm", call.value(0), call.value(1), call.optional(2))
    parameters = {
        name.removeprefix("activation_"): value
        for name, value in call.attributes.items()
        if name.startswith("activation_")
    }
    return _activated(call, result, parameters)


@lowers("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def _fused_matmul(call: OnnxCall) -> Node:
    operands = []
    for letter, value in zip("AB", call.values, strict=True):
        if call.get(f"transBatch{letter}", 0):
            value = Computed(build.move_axis(value.node, 0, -2), value.dtype)
        turn = call.get(f"trans{letter}", 0) and len(value.shape) > 1
        operands.append(swapped(value) if turn else value)
    return scaled(call.lower("MatMul", *operands), call.get("alpha", 1.0))


@lowers("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def _gelu(call: OnnxCall) -> Node:
    x = binary("add", call.node(), call.node(1)) if call.has(1) else call.node()
    return unary("gelu_tanh" if call.op_type == "FastGelu" else "gelu", x)


@lowers("com.microsoft.QuickGelu")
def _quick_gelu(call: OnnxCall) -> Node:
    return call.lower("Swish", call.value(), alpha=call.get("alpha", 1.702))


@lowers("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_layer_norm(call: OnnxCall) -> list[Result]:
    if any(call.wanted[1:3]):
        raise NoFormError("its statistics are used")
    op_type = call.op_type.removeprefix("Skip")
    shift, bias = (
        (None, call.optional(3)) if "Simplified" in op_type else map(call.optional, (3, 4))
    )
    x = binary("add", call.node(), bias.node) if bias else call.node()
    total = binary("add", x, call.node(1))
    result = call.lower(op_type, total, call.value(2), shift, epsilon=call.get("epsilon", 1e-12))
    return [result, result, result, total]


@lowers("com.microsoft.NhwcMaxPool")
def _channels_last_max_pool(call: OnnxCall) -> Node:
    x = Computed(build.move_axis(call.held(), -1, 1), call.value().dtype)
    pooled = LOWERINGS["MaxPool"](replace(call, inputs=[x]))
    assert isinstance(pooled, Node)
    return build.move_axis(pooled, 1, -1)


def _attend(call: OnnxCall, parts: list[Node], mask: Value | None, bias: Value | None) -> Node:
    """From the query, key and value, each [batch, sequence, heads x size]."""
    if call.get("do_rotary", 0):
        raise NoFormError("it rotates its embeddings")
    if any(x.rank != 3 for x in parts) or (mask and len(mask.shape) not in (2, 3)):
        raise NoFormError("its inputs or its mask are packed")
    split = (build.reshape(x, (*x.shape[:2], call.get("num_heads"), -1)) for x in parts)
    query, key, value = (build.move_axis(x, 2, 1) for x in split)
    scores = build.apply(ops.MatMul(), query, build.move_axis(key, 3, 2))
    scores = scaled(scores, call.get("scale", 0) or query.shape[3] ** -0.5)
    if bias:
        scores = binary("add", scores, bias.node)
    fill = call.get("mask_filter_value", -10000.0)
    if mask:
        shown = build.reshape(mask.node, (mask.shape[0], 1, -1, mask.shape[-1]))
        scores = binary("add", scores, scaled(binary("sub", 1, unary("clip", shown, 0, 1)), fill))
    if call.get("unidirectional", 0):
        scores = binary("add", scores, np.triu(np.full(scores.shape[2:], fill), 1))
    mixed = build.apply(ops.MatMul(), build.apply(ops.Softmax(), scores), value)
    return build.reshape(build.move_axis(mixed, 1, 2), (*parts[0].shape[:2], -1))


def _thirds(value: Value, sizes: list[int]) -> list[Value]:
    axis = len(value.shape) - 1
    return [pick(value, axis, x) for x in np.split(np.arange(sum(sizes)), np.cumsum(sizes[:2]))]


def _biased(parts: list[Node], bias: Value | None) -> list[Node]:
    if bias is None:
        return parts
    biases = _thirds(bias, [x.shape[-1] for x in parts])
    return [binary("add", x, own.node) for x, own in zip(parts, biases, strict=True)]


@lowers("com.microsoft.Attention")
def _attention(call: OnnxCall) -> Node:
    if call.has(4):
        raise NoFormError("it keeps a cache")
    weights = call.known(1, "weights")
    sizes = call.get("qkv_hidden_sizes", [weights.shape[1] // 3] * 3)
    parts = [product(call.value(), matrix) for matrix in _thirds(weights, sizes)]
    return _attend(call, _biased(parts, call.optional(2)), call.optional(3), call.optional(5))


@lowers("com.microsoft.MultiHeadAttention")
def _multi_head_attention(call: OnnxCall) -> Node:
    if call.has(6) or not call.has(2):
        raise NoFormError("it keeps a cache, or its inputs are packed")
    parts = _biased([call.node(at) for at in range(3)], call.optional(3))
    return _attend(call, parts, call.optional(4), call.optional(5))
