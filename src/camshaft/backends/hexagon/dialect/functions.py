"""Workarounds for elementwise functions, Softmax and changes of scale."""

from dataclasses import replace

import numpy as np

from camshaft.backends.hexagon.dialect.blocks import copy, is_untiled, row_blocks
from camshaft.backends.hexagon.grids import FEW_KEYS
from camshaft.backends.hexagon.missing_ops import at_16_bits
from camshaft.ir import (
    FLOAT,
    HALF,
    Node,
    Rounding,
    build,
    integer,
    ops,
    quantized,
)
from camshaft.ir.rules import Outcome, Uses, rule
from camshaft.passes.driver import in_integers

# Below it an 8-bit Softmax comes out too large: by 1% at 2^-11, and by 20% at 2^-15.
_FINEST_SOFTMAX_SCALE = 2.0**-10


@rule(guard=in_integers)
def separate_clamp(node: Node, op: ops.Clamped, _: Uses) -> Outcome:
    """The provider sees no integer node where a Clip that matters stands before its Q."""
    free = replace(node, op=replace(op, clamp=ops.UNCLAMPED))
    if integer.output_limits(node, Rounding.FLOAT) == node.element.limits:
        return None if op == free.op else free
    return build.unary("clip", free, *op.clamp)


@rule("clip", guard=in_integers)
def clip_as_max_and_min(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """QNN folds a Clip into the node before it, and then keeps only the range of its type."""
    element = node.element
    bounds = element.store(np.array(op.parameters))
    if op.parameters == (0, np.inf) or tuple(bounds) == element.limits:
        return None
    x = build.convert(node.inputs[0], element)
    for function, bound, limit in zip(("max", "min"), bounds, element.limits, strict=True):
        x = x if bound == limit else build.binary(function, x, build.constant(bound, element))
    return x


@rule("max", guard=in_integers)
def max_by_row_blocks(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """The 8-bit kernel takes its operands for contiguous, which two blocks of rows need not be."""
    if node.element.width != 8:
        return None
    if not is_untiled(node) or any(x.size == 1 for x in node.inputs):
        return None
    return build.concat([node.on(*x) for x in zip(*map(row_blocks, node.inputs), strict=True)], -3)


@rule(guard=in_integers)
def short_softmax_at_16_bits(node: Node, op: ops.Softmax, _: Uses) -> Outcome:
    """On images of queries with few keys, the 8-bit kernel takes several times as long."""
    scores = node.inputs[0].behind(ops.Elementwise)
    on_images = isinstance(scores.op, ops.MatMul) and scores.rank == 4
    if not on_images or not scores.inputs[1].shape[1] == 1 < scores.shape[1]:
        return None
    if node.element.width != 8 or node.shape[3] > FEW_KEYS:
        return None
    return build.convert(at_16_bits(node), node.element)


@rule(guard=in_integers)
def fixed_output(node: Node, op: ops.Softmax | ops.Unary, _: Uses) -> Outcome:
    """These kernels ignore the output's scale or zero point, and are then silently wrong."""
    element, lowest = node.element, node.element.limits[0]
    unit = quantized(element.dtype, 2.0**-element.width, lowest)
    if isinstance(op, ops.Softmax):
        fixed = element if element.zero == lowest else unit
        if fixed.width == 8 and fixed.tensor_scale < _FINEST_SOFTMAX_SCALE:
            fixed = quantized(np.int16, fixed.tensor_scale / 257, -32768)
    elif element.width == 16 and op.function in ("sigmoid", "hardsigmoid"):
        fixed = unit
    elif element.width == 16 and op == ops.Unary("tanh"):
        fixed = quantized(element.dtype, 2.0**-15, 0)
    else:
        return None
    return None if fixed == element else build.convert(replace(node, element=fixed), element)


@rule("power")
def square_as_product(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """Pow runs in FP16, many times slower."""
    if op.parameters != (2.0,):
        return None
    return replace(node, op=ops.Binary("mul"), inputs=node.inputs * 2)


@rule("erf", "mish", "softplus")
def by_formula(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """QNN lacks Erf and Mish, and past 8 bits its Softplus is unreliable. The steps run in FP16."""
    if op.function == "softplus" and node.element.width == 8:
        return None
    x = build.convert(node.inputs[0], FLOAT)
    steps = op.decompose(build.apply(op, x))
    return steps and build.convert(steps, node.element)


@rule("silu", guard=in_integers)
def silu_as_product(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """QNN fuses the pair back into one exact table. Left in float, it would run in FP16."""
    (x,), element = node.inputs, node.element
    unit = quantized(element.dtype, 2.0**-element.width, element.limits[0])
    gate = replace(node, op=ops.Unary("sigmoid"), element=unit)
    return replace(node, op=ops.Binary("mul"), inputs=(x, gate))


@rule("mul")
def unfused_silu(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """QNN fuses a 16-bit x sigmoid(x), and except behind a Conv may take the wrong scale for x.

    On more than one block of rows, the fused kernel also overwrites other tensors.
    """
    if op != ops.Binary("mul") or node.element.dtype != np.int16:
        return None
    for x, gate in (node.inputs, node.inputs[::-1]):
        if gate.op != ops.Unary("sigmoid") or gate.inputs != (x,):
            continue
        if not isinstance(x.op, ops.Conv):
            return node.on(x, gate.on(copy(x)))
        if is_untiled(x):
            return build.concat([node.on(rows, gate.on(rows)) for rows in row_blocks(x)], -3)
    return None


@rule("log")
def log_in_float16(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """The 16-bit Log wraps around where it should saturate."""
    if node.element.dtype != np.int16:
        return None
    return build.convert(build.unary("log", build.convert(node.inputs[0], HALF)), node.element)


@rule(guard=in_integers)
def requantize_as_product(node: Node, op: ops.Convert | ops.Unary, _: Uses) -> Outcome:
    """QNN folds a Clip into its producer, and so loses a Relu that is only the producer's range."""
    (x,), element = node.inputs, node.element
    if isinstance(op, ops.Unary) and (
        op.function != "clip" or tuple(element.store(np.array(op.parameters))) != element.limits
    ):
        return None
    if x.constant or x.element.dtype != element.dtype or x.element == element:
        return None
    low, high = element.real(np.array(element.limits))
    rectified = x.element.zero == x.element.limits[0] and low < 0
    if not rectified and ops.clamp_of(x.behind(ops.Movement).op)[1] >= high:
        return None
    one = build.constant(np.ones((1,) * node.rank), quantized(element.dtype, 1))
    return replace(node, op=ops.Binary("mul"), inputs=(x, one))


@rule(guard=in_integers)
def requantize_as_clip(node: Node, op: ops.Convert, _: Uses) -> Outcome:
    """ONNX Runtime would merge Q, DQ, Q of one type into a scale of its own making."""
    (x,) = node.inputs
    if x.element.dtype != node.element.dtype:
        return None
    if x.constant:
        return build.as_type(x, node.element)
    low, high = node.element.real(np.array(node.element.limits)).tolist()
    return replace(node, op=ops.Unary("clip", (low, high)))
