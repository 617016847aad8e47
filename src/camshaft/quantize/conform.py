"""A quantized graph as a compiler will really run it, so that the simulator scores that.

These change its numbers a little. Each gives the same graph back where there is nothing to do.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from math import inf

import numpy as np

from camshaft.ir import Element, Graph, Node, build, integer, ops, quantized, remap
from camshaft.ir.signs import never_negative
from camshaft.ir.types import signed
from camshaft.quantize.weights import bias_constant, largest, weight_constant
from camshaft.targets import Rules

LAYER = ops.Conv | ops.ConvTranspose
UNROUNDED_RANGE = 4  # of the 8-bit range, which may have been clipped


def symmetric(graph: Graph) -> Graph:
    """Activations without zero points, over the same range. The model's edges keep their types.

    A scale stays as it is where clips keep its values within the signed type.
    """
    if not any(x.element.quantized and x.element.zero_point for x in graph.operations):
        return graph
    edges, centred = {x: _signed(x) for x in graph.inputs}, _centring(graph)
    became: dict[Node, Node] = {}
    operands: dict[Hashable, list[Node]] = {}  # an operator's results share them
    for old in graph.nodes:
        if isinstance(old.op, ops.Transpose) and old.inputs[0] in edges:
            turned = edges[old.inputs[0]]
            edges[old] = replace(old, inputs=(turned,), element=turned.element)
        elif _only_shifts(old) and old.inputs[0] in edges:
            edges[old] = edges[old.inputs[0]]
        if old in edges:
            became[old] = _converted(edges[old], centred(old.element), old)
        elif old.constant:
            became[old] = old
        elif isinstance(old.op, ops.Opaque):  # it takes and gives stored values
            stored = [_converted(became[x], x.element, old) for x in old.inputs]
            node = old.on(*operands.setdefault(old.call, stored))
            became[old] = _converted(node, centred(old.element), old)
        else:
            became[old] = _on_centred(old, [became[x] for x in old.inputs], centred)
    outputs = {
        name: _converted(_converted(became[x], _signed(x).element, x), x.element, x)
        for name, x in graph.outputs.items()
    }
    changed = replace(graph, outputs=outputs)
    return graph if _types(changed) == _types(graph) else changed


def changes_numbers(graph: Graph, rules: Rules) -> bool:
    """Whether a target has to change any of a quantized model's scales or weights."""
    shifted = any(x.element.quantized and x.element.zero_point for x in graph.operations)
    return rules.requantizes_weights or (rules.symmetric_8_bit and shifted)


def spanning_weights(graph: Graph) -> Graph:
    """Weights that come back as they are from rounding at each channel's largest / 127."""

    def spanning(node: Node, _: Node) -> Node:
        if not _is_narrow_layer(node):
            return node
        x, weights, bias = node.inputs
        rows = (weights.value - weights.element.zeros(4)).reshape(len(weights.value), -1)
        peaks, top = np.abs(rows).max(axis=1), largest(8)
        if weights.element.zero_point == 0 and np.all((peaks == top) | (peaks == 0)):
            return node
        # Raising one weight by d steps costs d^2, and rounding all n of them again n / 12.
        raised = np.flatnonzero((peaks > 0) & (12 * (top - peaks) ** 2 < rows.shape[1]))
        places = raised, np.abs(rows[raised]).argmax(axis=1)
        rows[places] = np.sign(rows[places]) * top
        peaks = np.abs(rows).max(axis=1)
        shares = np.where(peaks > 0, peaks / top, 1)
        steps = np.rint(rows / shares[:, None]).reshape(weights.shape)
        weights = weight_constant(steps, weights.element.scales() * shares, 8)
        real_bias = (bias.value - bias.element.zeros()) * bias.element.scales().astype(np.float64)
        return node.on(x, weights, bias_constant(real_bias, x.element, weights.element))

    return remap(graph, spanning)


def unrounded_epilogues(graph: Graph) -> Graph:
    """A layer hands 16 bits to the one activation or sum that reads it."""
    fused: dict[Node, Node] = {}  # each such reader, and its layer
    for node in filter(_is_narrow_layer, graph.operations):
        reader, *others = graph.readers[node] or (node,)
        takes_it = isinstance(reader.op, ops.Unary) or ops.applies(reader.op, "add", "prelu")
        alone = not others and node not in graph.outputs.values() and node.shape == reader.shape
        open_ended = ops.clamp_of(node.op) == ops.UNCLAMPED
        if takes_it and alone and open_ended and integer.is_integer(reader):
            fused[reader] = node

    def widened(x: Node) -> Node:
        element = quantized(np.int16, x.element.tensor_scale, x.element.zero)
        return build.constant(x.value, element) if x.constant else _converted(x, element, x)

    def finer(node: Node, reach: int) -> Element:
        return quantized(np.int16, node.element.tensor_scale * reach / 256)

    def unrounded(node: Node, old: Node) -> Node:
        if old not in fused:
            return node
        layer = node.inputs[old.inputs.index(fused[old])]
        inputs = widened(layer.inputs[0]), *layer.inputs[1:]
        wide = replace(layer, inputs=inputs, element=finer(layer, UNROUNDED_RANGE))
        operands = tuple(wide if x is layer else widened(x) for x in node.inputs)
        result = replace(node, inputs=operands, element=finer(node, UNROUNDED_RANGE))
        return _converted(result, node.element, node)

    return remap(graph, unrounded)


def _types(graph: Graph) -> list[Element]:
    return [x.element for x in graph.operations]


def _is_narrow_layer(node: Node) -> bool:
    fixed = all(x.constant for x in node.inputs[1:])
    narrow = integer.is_integer(node) and node.element.width == 8
    return isinstance(node.op, LAYER) and fixed and narrow


def _converted(x: Node, element: Element, like: Node) -> Node:
    return x if x.element == element else Node(ops.Convert(), (x,), element, like.sources)


def _signed(x: Node) -> Node:
    if not x.element.quantized or x.element.dtype != np.uint8:
        return x
    return _converted(x, signed(x.element), x)


def _only_shifts(node: Node) -> bool:
    return isinstance(node.op, ops.Convert) and _signed(node.inputs[0]).element == node.element


def _centring(graph: Graph) -> Callable[[Element], Element]:
    """Gives each type's symmetric one, which holds all that any tensor of that type can be."""
    reaches: dict[Element, int] = {}
    for x in graph.nodes:
        element, readers = x.element, graph.readers[x]
        clipped = readers and x not in graph.outputs.values() and all(map(_is_clip, readers))
        picks = x.inputs and integer.only_picks(x.op) and not isinstance(x.op, ops.Pad)
        if element.quantized and not (x.constant or clipped or picks):
            ends = element.store(np.array(_bounds(x))).astype(np.int64) - element.zero
            reaches[element] = max(reaches.get(element, 0), np.abs(ends).max())
    loose = {x.element for x in graph.nodes if x.constant}

    def centred(element: Element) -> Element:
        if not element.quantized or (element.zero == 0 and element.dtype.kind == "i"):
            return element
        bits, whole = 8 * element.dtype.itemsize, max(abs(x - element.zero) for x in element.limits)
        reach = whole if element in loose else reaches.get(element, whole)
        steps = 1 if reach <= 1 << bits - 1 else reach / largest(bits)
        return quantized(f"int{bits}", element.tensor_scale * steps)

    return centred


def _is_clip(node: Node) -> bool:
    return ops.applies(node.op, "clip") and integer.is_integer(node)


def _bounds(node: Node) -> tuple[float, ...]:
    return (
        node.op.parameters
        if isinstance(node.op, ops.Unary) and _is_clip(node)
        else ops.clamp_of(node.op)
    )


def _on_centred(old: Node, inputs: list[Node], centred: Callable[[Element], Element]) -> Node:
    op, element = old.op, centred(old.element)
    if isinstance(op, LAYER) and integer.is_integer(old):
        x, weights, bias = inputs
        if x.element != old.inputs[0].element:
            inputs[2] = bias_constant(bias.real, x.element, weights.element)
    elif integer.is_integer(old):
        inputs = [build.as_type(x, centred(x.element)) if x.constant else x for x in inputs]
    narrow = any(0 < abs(end) < inf for end in _bounds(old))
    if narrow and element != old.element and element.scale == old.element.scale:
        # An open end was that of the type, which is now further out.
        ends = old.element.real(np.array(old.element.limits))
        low, high = np.where(np.isinf(_bounds(old)), ends, _bounds(old)).tolist()
        op = (
            replace(op, clamp=(low, high))
            if isinstance(op, ops.Clamped)
            else ops.Unary("clip", (low, high))
        )
    node = replace(old, op=op, inputs=tuple(inputs), element=element)
    if isinstance(op, ops.Convert) and inputs[0].element == element:
        node = inputs[0]
    # A range that starts at zero is often all that is left of a Relu.
    rectifies = element.quantized and old.element.zero == old.element.limits[0]
    if not rectifies or integer.only_picks(op) or never_negative(node):
        return node
    if isinstance(op, ops.Clamped):
        return replace(node, op=replace(op, clamp=(0.0, op.clamp[1])))
    if isinstance(op, ops.Convert) and inputs[0].element.quantized:
        return node
    return Node(ops.Unary("clip", (0.0, inf)), (node,), element, old.sources)
