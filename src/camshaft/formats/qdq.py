"""Turning dequantize, float operator, quantize into integer nodes.

Quantizing commutes with moving values and with clipping them. So an operator becomes an integer
one when each input is a moved dequantized value, and all of its readers lead through such steps to
one quantized type. Whatever else the model computes in float stays in float.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from camshaft.ir import (
    FLOAT,
    Array,
    Element,
    Graph,
    Node,
    Uses,
    build,
    ending_in,
    integer,
    ops,
    quantized,
)
from camshaft.ir.rewrite import rewrite

INT32_ROOM = 2**31 - 1
AFFINE: dict[ops.Op, str] = {ops.Binary(name): name for name in ("add", "mul", "div")}


def barrier(x: Node) -> Node:
    """A mark before a quantizing Convert that keeps earlier work in float. `absorb` drops it."""
    return build.apply(ops.Convert(), x)


def absorb(graph: Graph) -> Graph:
    if not any(node.element.quantized for node in graph.nodes):
        return graph
    graph = rewrite(graph, _fuse_tail, _fuse_function)
    wanted = _wanted(graph)
    became: dict[Node, Node] = {}
    exact: dict[Node, Node] = {}  # the quantized node with a float node's very values
    rounded: dict[Node, Node] = {}  # a float node, computed straight into its wanted type
    for node in graph.nodes:
        became[node] = node.on(*(became[x] for x in node.inputs))
        data = node.data
        sources = [exact.get(x) for x in data]
        nearest = [exact.get(x) or rounded.get(x) for x in data]
        if isinstance(node.op, ops.Convert) and node.element == node.inputs[0].element:
            became[node] = became[node.inputs[0]]
        elif _dequantizes(node):
            exact[node] = became[node.inputs[0]]
        elif _quantizes(node) and nearest[0]:
            became[node] = _converted(nearest[0], node.element, node, graph)
        elif _quantizes(node) and _is_narrowing(node.inputs[0], graph):
            clip = node.inputs[0]
            became[node] = replace(
                clip, inputs=(node.on(became[clip.inputs[0]]),), element=node.element
            )
        elif isinstance(node.op, ops.ArgMax) and sources[0] and not sources[0].constant:
            became[node] = node.on(sources[0])
        elif node.element != FLOAT or not any(nearest):
            continue
        elif moved := _moved(_placed(node, exact, became), sources):
            exact[node] = moved
            if not moved.constant:  # or a reader in float would have it all done again
                became[node] = replace(node, op=ops.Convert(), inputs=(moved,))
        elif node not in wanted:
            continue
        elif _commutes(node) and not (_is_clip(node) and sources[0]):
            operands = [near or became[x] for near, x in zip(nearest, data, strict=True)]
            inputs = (_converted(x, wanted[node], node, graph) for x in operands)
            rounded[node] = replace(became[node].on_data(*inputs), element=wanted[node])
        elif computed := _computed(_placed(node, exact, became), sources, wanted[node], graph):
            rounded[node] = computed
    return ending_in(graph, became)


def _placed(node: Node, exact: Mapping[Node, Node], became: Mapping[Node, Node]) -> Node:
    """The node with its indices or coordinates as they are stored."""
    if not node.operands(*ops.PLACES):
        return node
    return node.on(*(exact.get(x) or became[x] for x in node.inputs)).on_data(*node.data)


def _dequantizes(node: Node) -> bool:
    converts = isinstance(node.op, ops.Convert) and node.element == FLOAT
    return converts and node.inputs[0].element.quantized


def _quantizes(node: Node) -> bool:
    converts = isinstance(node.op, ops.Convert) and node.element.quantized
    return converts and node.inputs[0].element == FLOAT


def _is_clip(node: Node) -> bool:
    return isinstance(node.op, ops.Unary) and node.op.function == "clip"


def _is_narrowing(node: Node, graph: Graph) -> bool:
    """Whether it is the clip that gives a quantizer fewer bits than its type has."""
    bounded = isinstance(node.op, ops.Unary) and np.isfinite(node.op.parameters).all()
    return bool(_is_clip(node) and bounded and len(graph.readers[node]) == 1)


def _commutes(node: Node) -> bool:
    return integer.only_picks(node.op) or _is_clip(node)


def _wanted(graph: Graph) -> dict[Node, Element]:
    """The float nodes that are only ever quantized, and to one type."""
    wanted: dict[Node, Element] = {}
    outputs = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        asked = {
            x.element if _quantizes(x) else wanted.get(x) if _commutes(x) else None
            for x in graph.readers[node]
        }
        if node.element == FLOAT and node not in outputs and len(asked) == 1:
            (element,) = asked
            if element:
                wanted[node] = element
    return wanted


def _converted(x: Node, element: Element, reader: Node, graph: Graph) -> Node:
    if x.element == element:
        return x
    node = Node(ops.Convert(), (x,), element, reader.sources)
    if not x.constant:
        return node
    if x.element.width > 16 or not isinstance(x.element.scale, float):
        stored = element.store(x.real, graph.rounding)
    else:
        stored = integer.evaluate(node, [x.value], graph.rounding)
    return replace(build.constant(stored, element), sources=x.sources)


def _like_activation(x: Node | None) -> bool:
    return x is not None and isinstance(x.element.scale, float) and x.element.width <= 16


def _moved(node: Node, sources: list[Node | None]) -> Node | None:
    """The same on the integers, if it only picks among values of one type."""
    op, inputs = node.op, tuple(x for x in sources if x and _like_activation(x))
    if not integer.only_picks(op) or len(inputs) < len(sources):
        return None
    element = inputs[0].element
    if any(x.element != element for x in inputs):
        return None
    if ops.clamp_of(op) != ops.UNCLAMPED:
        return None
    if isinstance(op, ops.Pad) and element.real(element.store(np.array(op.value))) != op.value:
        return None
    if all(x.constant for x in inputs) and not isinstance(op, ops.Pad | ops.Indexing):
        return build.constant(op.evaluate(*(x.value for x in inputs)), element)
    return replace(node.on_data(*inputs), element=element)


def _computed(
    node: Node, sources: list[Node | None], element: Element, graph: Graph
) -> Node | None:
    """The integer form of an operator. Where widths differ, it works at the wider."""
    convolves = isinstance(node.op, ops.Conv | ops.ConvTranspose)
    given = sources[:1] if convolves else sources
    activations = [x for x in given if x and _like_activation(x)]
    if len(activations) < len(given) or not integer.has_integer_form(node.op):
        return None
    dtype = np.result_type(element.dtype, *(x.element.dtype for x in activations))
    inputs = [_converted(x, _widened(x.element, dtype), node, graph) for x in activations]
    if convolves:
        weights = sources[1]
        if weights is None or not weights.constant or weights.element.dtype != np.int8:
            return None
        bias = _integer_bias(node.inputs[2], inputs[0].element, weights)
        if bias is None:
            return None
        inputs += [weights, bias]
    result = replace(node.on_data(*inputs), element=_widened(element, dtype))
    return _converted(result, element, node, graph)


def _widened(element: Element, dtype: np.dtype[np.generic]) -> Element:
    if element.dtype == dtype:
        return replace(element, bits=None)
    return quantized(dtype, element.scale)


def _real(node: Node) -> Array | None:
    """The values of a constant, or of a dequantized one, in float64."""
    source = node.inputs[0] if _dequantizes(node) else node
    if not source.constant:
        return None
    values, element = source.value.astype(np.float64), source.element
    if not element.quantized:
        return values
    return np.asarray((values - element.zeros(source.rank)) * element.scales(source.rank))


def _integer_bias(bias: Node, x: Element, weights: Node) -> Node | None:
    """At the input's scale times the weights', if it fits in int32 there."""
    real, scale = _real(bias), x.scales() * weights.element.scales()
    if real is None or not np.all(scale > 0):
        return None
    steps = np.rint(real / scale)
    if _dequantizes(bias):
        given = bias.inputs[0]
        # Its scale is that product already, up to the rounding of whoever multiplied.
        if np.allclose(given.element.scales(), scale, rtol=1e-6, atol=0):
            steps = given.value - given.element.zeros()
    if not np.abs(steps).max() <= INT32_ROOM:
        return None
    return replace(build.constant(steps, quantized(np.int32, scale)), sources=bias.sources)


def _fuse_tail(node: Node, uses: Uses) -> Node | None:
    """Moves a clip, a bias or a BatchNorm into the operator on dequantized values before it."""
    if node.element != FLOAT or not (node.op in AFFINE or _is_clip(node)):
        return None
    for index, operand in enumerate(node.inputs[: 1 if node.op == ops.Binary("div") else 2]):
        path = [operand]
        while isinstance(path[-1].op, ops.Reshape | ops.Transpose):
            path.append(path[-1].inputs[0])
        head = path.pop()
        if not isinstance(head.op, ops.Clamped) or head.op.clamp != ops.UNCLAMPED:
            continue
        from_integers = any(_dequantizes(x.behind(ops.Movement)) for x in head.inputs)
        if any(uses[x] > 1 for x in (head, *path)) or not from_integers:
            continue
        if isinstance(node.op, ops.Unary):
            low, high = node.op.parameters
            fused: Node | None = replace(head, op=replace(head.op, clamp=(low, high)))
        else:
            fused = _with_affine(head, path, AFFINE[node.op], node.inputs[1 - index])
        if fused and operand.shape == node.shape:
            fused = replace(fused, sources=tuple(dict.fromkeys(head.sources + node.sources)))
            for step in reversed(path):
                fused = step.on(fused)
            return fused
    return None


def _fuse_function(node: Node, uses: Uses) -> Node | None:
    """The functions that ONNX writes as two operators, where they read dequantized values."""
    for index, inner in enumerate(node.inputs):
        x = inner.inputs[0] if isinstance(inner.op, ops.Unary) else None
        if x is None or uses[inner] > 1 or not _dequantizes(x):
            continue
        if (node.op, inner.op) == (ops.Unary("reciprocal"), ops.Unary("sqrt")):
            return replace(inner, op=ops.Unary("rsqrt"))
        if node.op == ops.Binary("mul") and ops.applies(inner.op, "sigmoid"):
            other = node.inputs[1 - index]
            if (other.op, other.inputs) == (x.op, x.inputs):
                assert isinstance(inner.op, ops.Unary)
                return replace(inner, op=replace(inner.op, function="silu"))
    return None


def _by_channel(conv: Node, path: list[Node], operand: Node) -> Array | None:
    """A constant's values, if they vary by channel alone. `path` leads from it back to `conv`."""
    values, shape = _real(operand), (path or [conv])[0].shape
    if values is None or np.broadcast_shapes(values.shape, shape) != shape:
        return None
    values = np.broadcast_to(values, shape)
    for step in path:
        if isinstance(step.op, ops.Transpose):
            values = values.transpose(build.inverse(step.op.perm))
        values = values.reshape(step.inputs[0].shape)
    return values[0, 0, 0] if np.all(values == values[0, 0, 0]) else None


def _with_affine(conv: Node, path: list[Node], function: str, operand: Node) -> Node | None:
    """A shift goes into the bias, and a gain into the weights' scale: their integers are kept."""
    if not isinstance(conv.op, ops.Conv | ops.ConvTranspose) or not _dequantizes(conv.inputs[1]):
        return None
    x, weights, bias = conv.inputs[0], conv.inputs[1].inputs[0], _real(conv.inputs[2])
    values = _by_channel(conv, path, operand)
    if values is None or bias is None or not weights.constant:
        return None
    if function == "add":
        return conv.on(x, conv.inputs[1], build.constant(bias + values))
    if not np.all(np.isfinite(values) & (values != 0)):
        return None
    gains, old = values if function == "mul" else 1 / values, weights.element
    signs = np.sign(gains).astype(np.int64)
    stored, zeros = weights.value * signs[:, None, None, None], old.zeros() * signs
    if max(stored.max(), zeros.max()) > old.limits[1]:
        return None
    element = quantized(old.dtype, old.scales() * np.abs(gains), zeros, old.bits)
    scaled = replace(build.constant(stored, element), sources=weights.sources)
    return conv.on(x, conv.inputs[1].on(scaled), build.constant(bias * gains))
