"""The graph as QNN must be told it: other spellings of nodes that the NPU does run.

They come after the last graph that is simulated, so each keeps the bits, or is as close to the
reference as the NPU's own kernel would be.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle

import numpy as np

from camshaft.backends.hexagon.support import refusal
from camshaft.ir import (
    FLOAT,
    Element,
    Graph,
    Node,
    Rounding,
    Uses,
    build,
    formulas,
    integer,
    ops,
    plain,
    quantized,
    rewrite,
)

HALF = plain(np.float16)
_MERGED_UP_TO = 8  # elements


def respell(graph: Graph) -> Graph:
    for spelling in _SPELLINGS:

        def rule(node: Node, uses: Uses, spelling: _Spelling = spelling) -> Node | None:
            return None if refusal(node) else spelling(node)

        graph = rewrite(graph, rule)
    return _distinct_biases(graph)


def has_narrowed_operand(node: Node) -> bool:
    return isinstance(node.op, ops.MatMul) and node.element.quantized and node.element.width == 16


def _distinct_biases(graph: Graph) -> Graph:
    """ONNX Runtime merges small equal biases, and QNN then gives them all one scale.

    They are told apart by single units of the accumulator, far below a step of the output.
    """
    seen: set[bytes] = set()

    def rule(node: Node, uses: Uses) -> Node | None:
        if not isinstance(node.op, ops.Conv | ops.ConvTranspose) or not integer.is_integer(node):
            return None
        x, weights, bias = node.inputs
        if bias.size > _MERGED_UP_TO:
            return None
        stored = bias.value.copy()
        for index in cycle(range(bias.size)):
            if stored.tobytes() not in seen:
                break
            stored[index] += 1
        seen.add(stored.tobytes())
        return node.on(x, weights, build.constant(stored, bias.element))

    return rewrite(graph, rule)


def _separate_clamp(node: Node) -> Node | None:
    """The provider sees no integer node where a Clip that matters stands before its Q."""
    if not isinstance(node.op, ops.Clamped) or not integer.is_integer(node):
        return None
    free = replace(node, op=replace(node.op, clamp=ops.UNCLAMPED))
    if integer.output_limits(node, Rounding.FLOAT) == node.element.limits:
        return None if node.op == free.op else free
    return build.unary("clip", free, *node.op.clamp)


def _clip_as_max_and_min(node: Node) -> Node | None:
    """QNN folds a Clip into the node before it, and then keeps only the range of its type."""
    op, element = node.op, node.element
    if not isinstance(op, ops.Unary) or op.function != "clip" or not integer.is_integer(node):
        return None
    bounds = element.store(np.array(op.parameters))
    if op.parameters == (0, np.inf) or tuple(bounds) == element.limits:
        return None
    x = build.convert(node.inputs[0], element)
    for function, bound, limit in zip(("max", "min"), bounds, element.limits, strict=True):
        x = x if bound == limit else build.binary(function, x, build.constant(bound, element))
    return x


def _no_output_padding(node: Node) -> Node | None:
    """QNN ignores a ConvTranspose's output padding. More input, cropped again, does the same."""
    op = node.op
    if not isinstance(op, ops.ConvTranspose) or min(op.window.pads) >= 0:
        return None
    strides = np.array(op.window.stride * 2)
    top, left, bottom, right = extra = np.maximum(-(op.window.pads // strides), 0)
    x = build.pad(node.inputs[0], [(0, 0), (top, bottom), (left, right), (0, 0)])
    window = replace(op.window, pads=tuple((op.window.pads + extra * strides).tolist()))
    return replace(node, op=replace(op, window=window), inputs=(x, *node.inputs[1:]))


def _pad_off_the_last_axis(node: Node) -> Node | None:
    """On the last axis, the 16-bit kernel can fill in a wrong value unless that is zero."""
    op = node.op
    if not isinstance(op, ops.Pad) or node.element.dtype != np.int16:
        return None
    if not op.value or not any(op.widths[-1]):
        return None
    x = build.pad(node.inputs[0], [*op.widths[:-1], (0, 0)], op.value)
    columns = build.reshape(x, (1, -1, x.shape[-1], 1))
    padded = build.pad(columns, [(0, 0), (0, 0), op.widths[-1], (0, 0)], op.value)
    return build.reshape(padded, node.shape)


def _depthwise_as_grouped(node: Node) -> Node | None:
    """The depthwise kernel rejects stride with dilation, and is 500x slower past stride 2."""
    op = node.op
    if not isinstance(op, ops.Conv) or node.inputs[1].shape[3] > 1:
        return None
    if max(op.window.stride) <= (2 if op.window.dilation == (1, 1) else 1):
        return None
    x, weights, bias = node.inputs
    if op.groups == 1 and node.shape[3] > 1:
        return None
    if op.groups == 1:  # one channel in and out counts as depthwise too: add an idle one
        idle = np.broadcast_to(weights.element.zeros(4), weights.shape)
        both = build.constant(np.concatenate([weights.value, idle], 3), weights.element)
        return node.on(build.concat([x, x], 3), both, bias)
    width = max((size for size in range(2, 33) if op.groups % size == 0), default=op.groups)
    source = np.arange(node.shape[3]) * op.groups // node.shape[3] % width
    on_diagonal = source[:, None, None, None] == np.arange(width)
    blocks = np.where(on_diagonal, weights.value, weights.element.zeros(4))
    inputs = (x, build.constant(blocks, weights.element), bias)
    return replace(node, op=replace(op, groups=op.groups // width), inputs=inputs)


def _int4_only_per_channel(node: Node) -> Node | None:
    if not isinstance(node.op, ops.Conv | ops.ConvTranspose):
        return None
    x, weights, bias = node.inputs
    if weights.element.width > 4 or isinstance(weights.element.scale, tuple):
        return None
    return node.on(x, replace(weights, element=replace(weights.element, bits=None)), bias)


def _narrow_operand(node: Node) -> Node | None:
    """The right side of a product takes the weights' place, which has 8 bits."""
    if not has_narrowed_operand(node):
        return None
    a, b = node.inputs
    narrow = quantized(np.int8, b.element.step * 257, round((b.element.zero + 32768) / 257) - 128)
    return node.on(a, _converted(b, narrow))


def _fixed_output(node: Node) -> Node | None:
    """These kernels ignore the output's scale or zero point, and are then silently wrong."""
    if not integer.is_integer(node):
        return None
    element, (lowest, _) = node.element, node.element.limits
    unit = quantized(element.dtype, 2.0**-element.width, lowest)
    if isinstance(node.op, ops.Softmax):
        fixed = element if element.zero == lowest else unit
    elif element.width == 16 and node.op.label in ("Sigmoid", "Hardsigmoid"):
        fixed = unit
    elif element.width == 16 and node.op == ops.Unary("tanh"):
        fixed = quantized(element.dtype, 2.0**-15, 0)
    else:
        return None
    return None if fixed == element else build.convert(replace(node, element=fixed), element)


def _square_as_product(node: Node) -> Node | None:
    """Pow runs in FP16, many times slower."""
    if node.op != ops.Unary("power", (2.0,)):
        return None
    return replace(node, op=ops.Binary("mul"), inputs=node.inputs * 2)


def _by_formula(node: Node) -> Node | None:
    """QNN lacks Erf and Mish, and past 8 bits its Softplus is unreliable. The steps run in FP16."""
    if not isinstance(node.op, ops.Unary):
        return None
    function = node.op.function
    if function not in ("erf", "mish") and (function != "softplus" or node.element.width == 8):
        return None
    x = build.convert(node.inputs[0], FLOAT)
    return build.convert(formulas.FUNCTIONS[function](x), node.element)


def _unfused_silu(node: Node) -> Node | None:
    """QNN fuses a 16-bit x sigmoid(x), and except behind a Conv may take the wrong scale for x."""
    if node.op != ops.Binary("mul") or node.element.dtype != np.int16:
        return None
    for x, gate in (node.inputs, node.inputs[::-1]):
        is_gate = gate.op == ops.Unary("sigmoid") and gate.inputs == (x,)
        if is_gate and not isinstance(x.op, ops.Conv):
            return node.on(x, gate.on(build.unary("leaky_relu", x, 1)))
    return None


def _log_in_float16(node: Node) -> Node | None:
    """The 16-bit Log wraps around where it should saturate."""
    if node.op != ops.Unary("log") or node.element.dtype != np.int16:
        return None
    return build.convert(build.unary("log", build.convert(node.inputs[0], HALF)), node.element)


def _requantize_as_clip(node: Node) -> Node | None:
    """ONNX Runtime would merge Q, DQ, Q of one type into a scale of its own making."""
    if not isinstance(node.op, ops.Convert) or not integer.is_integer(node):
        return None
    (x,) = node.inputs
    if x.element.dtype != node.element.dtype:
        return None
    if x.constant:
        return _converted(x, node.element)
    low, high = node.element.real(np.array(node.element.limits)).tolist()
    return replace(node, op=ops.Unary("clip", (low, high)))


def _converted(x: Node, element: Element) -> Node:
    if x.constant:
        return build.constant(element.store(x.element.real(x.value)), element)
    return build.convert(x, element)


_Spelling = Callable[[Node], Node | None]
_SPELLINGS: tuple[_Spelling, ...] = (
    _separate_clamp,
    _clip_as_max_and_min,
    _no_output_padding,
    _pad_off_the_last_axis,
    _depthwise_as_grouped,
    _int4_only_per_channel,
    _narrow_operand,
    _fixed_output,
    _square_as_product,
    _unfused_silu,
    _by_formula,
    _by_formula,  # again, for the Softplus in a Mish
    _log_in_float16,
    _requantize_as_clip,
)
