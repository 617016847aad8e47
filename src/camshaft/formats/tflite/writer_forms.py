"""The nodes that no single TFLite operator computes, as nodes that one does."""

from dataclasses import replace
from math import inf

from camshaft.ir import (
    FLOAT,
    Node,
    Shape,
    Window,
    build,
    exact,
    integer,
    litert_unary,
    ops,
)
from camshaft.ir.window import border

FLOAT_FUNCTIONS = frozenset(
    {"abs", "atan", "ceil", "clip", "cos", "exp", "floor", "gelu", "gelu_tanh", "hardswish"}
    | {"leaky_relu", "log", "round", "rsqrt", "sigmoid", "sign", "sin", "sqrt", "tanh"}
)
"""Those that TFLite has in float. Any other is decomposed."""


def is_legacy(node: Node) -> bool:
    """Whether it has weights with a zero point."""
    weighted = isinstance(node.op, ops.Conv | ops.ConvTranspose)
    return weighted and node.inputs[1].element.zero_point != 0


def is_same(window: Window, shape: Shape) -> bool:
    """Whether TFLite's SAME padding places the kernel exactly as this window does."""
    same = window.same(shape[1:3])
    return (window.output(shape), window.pads[:2]) == (same.output(shape), same.pads[:2])


def float_reason(node: Node) -> str | None:
    """Why LiteRT has no integer operators for a quantized node, or None where it has."""
    op, elements = node.op, [x.element for x in (node, *node.inputs)]
    if isinstance(op, ops.Norm) or not integer.has_integer_form(op):
        return f"TFLite has no integer {op.label}"
    if any(element.dtype == "i2" and element.zero_point for element in elements):
        exempt = isinstance(op, ops.Convert | ops.Unary | ops.Movement)
        return None if exempt else "TFLite's 16-bit tensors have no zero point"
    if is_legacy(node) and (node.element.width > 8 or isinstance(elements[2].scale, tuple)):
        return "TFLite's weights have a zero point only with one scale, and at 8 bits"
    if ops.applies(op, "add", "sub") and integer.add_factors(node)[3] >= 1:
        return "its output's scale is too fine beside its inputs' for TFLite"
    return None


def decomposed(node: Node) -> Node | None:
    op, x = node.op, node.inputs[0]
    if isinstance(op, ops.Convert | ops.ArgMax):
        return None
    if isinstance(op, ops.Exact):
        return _exact(node, op)
    if isinstance(op, ops.Conv | ops.ConvTranspose) and not all(
        part.constant for part in node.inputs[1:]
    ):
        # A float convolution may have kept its model's integer weights, behind a Convert.
        return node.on(x, *(build.constant(y.behind(ops.Convert).real) for y in node.inputs[1:]))
    if any(part.element.quantized for part in (node, *node.inputs)):
        if not integer.is_integer(node) or float_reason(node):
            inputs = tuple(build.as_type(y, FLOAT) for y in node.inputs)
            return build.convert(replace(node, inputs=inputs, element=FLOAT), node.element)
        if isinstance(op, ops.Unary | ops.Softmax):
            return litert_unary.composed(node)
        if isinstance(op, ops.AveragePool | ops.Bilinear) and x.element != node.element:
            return build.convert(replace(node, element=x.element), node.element)
        if ops.applies(op, "prelu") and (node.element.width > 8 or x.shape != node.shape):
            return _prelu(node)
    elif isinstance(op, ops.Norm):
        return op.decompose(node)
    elif isinstance(op, ops.Unary):
        return _float_function(node, op)
    if isinstance(op, ops.MaxPool) and op.window.dilation != (1, 1):
        return _dilated_pool(node, op.window)
    if isinstance(op, ops.AveragePool) and any(op.window.pads) and not is_same(op.window, x.shape):
        return op.decompose(node)
    return None


def _exact(node: Node, op: ops.Exact) -> Node | None:
    """What TFLite Micro has no integer kernel for, by those that it has."""
    x, element = node.inputs[0], node.element

    def by(function: str, *operands: Node | int) -> Node:
        return exact.apply(function, element.dtype, *operands)

    if op.axes and exact.magnitude(node) <= exact.EXACT_IN_FLOAT32:
        function = {"largest": "max", "smallest": "min"}.get(op.function, op.function)
        return build.convert(build.reduce(function, build.convert(x, FLOAT), op.axes), element)
    if op.function == "select":
        _, taken, other = node.inputs
        return exact.cast(
            by("add", by("mul", x, taken), by("mul", by("sub", 1, x), other)), element
        )
    if op.function == "div" and element == exact.INT64:
        raise NotImplementedError("TFLite divides no 64-bit integers, so give it 32-bit ones")
    if op.function == "mod" and element != exact.INT64:
        divisor = node.inputs[1]
        rest = by("sub", x, by("mul", by("div", x, divisor), divisor))
        signs = (by("max", by("min", y, 1), -1) for y in (rest, divisor))
        return by("add", rest, by("mul", by("less", by("mul", *signs), 0), divisor))
    return None


def _float_function(node: Node, op: ops.Unary) -> Node | None:
    (x,) = node.inputs
    if op.function == "reciprocal":
        return build.binary("div", 1.0, x)
    if op.function == "power":
        return build.binary("pow", x, op.parameters[0])
    if op.function in FLOAT_FUNCTIONS or (op.function, op.parameters) == ("elu", (1.0,)):
        return None
    if (parts := op.decompose(node)) is None:
        raise NotImplementedError("TFLite lacks it")
    return parts


def _prelu(node: Node) -> Node:
    """One of the two terms is always zero, so their sum rounds nothing."""
    assert isinstance(node.op, ops.Binary)
    x, slope = node.inputs
    above = build.apply(ops.Unary("clip", (0.0, inf)), x, element=node.element)
    below = build.apply(
        ops.Binary("mul"), build.unary("clip", x, -inf, 0), slope, element=node.element
    )
    return build.apply(replace(node.op, function="add"), above, below)


def _dilated_pool(node: Node, window: Window) -> Node:
    x = build.pad(node.inputs[0], border(window.pads), -inf)
    for axis in (0, 1):
        step, size = window.stride[axis], node.shape[axis + 1]
        starts = range(0, window.extent[axis], window.dilation[axis])
        x, *others = (build.take(x, axis + 1, range(s, s + size * step, step)) for s in starts)
        for other in others:
            x = build.binary("max", x, other)
    return x
