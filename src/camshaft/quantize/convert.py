"""The quantized graph, from the float one and a type for each of its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from camshaft.ir import FLOAT, Array, Element, Graph, Node, Rounding, build, integer, ops, plain
from camshaft.passes import output_parts
from camshaft.quantize.scales import Slot, element_for
from camshaft.quantize.weights import bias_constant, round_to_nearest
from camshaft.targets import Rules

HALF = plain("float16")


@dataclass(frozen=True)
class Converted:
    """`twins` gives the quantized form of each float node."""

    graph: Graph
    twins: Mapping[Node, Node]


def convert(
    graph: Graph,
    widths: Mapping[Node, int],
    elements: Mapping[Slot, Element],
    weight_bits: Mapping[Node, int],
    rules: Rules,
) -> Converted:
    """Nodes in `widths` take the types in `elements`; the others keep their own."""
    twins: dict[Node, Node] = {}
    conversions: dict[tuple[Node, Element], Node] = {}

    def typed(x: Node, element: Element) -> Node:
        twin = twins[x]
        if x.element == FLOAT and isinstance(twin.op, ops.Convert) and element.quantized:
            twin = (
                twin.inputs[0]
                if twin.inputs[0].element.dtype.kind == "i" and twin.inputs[0].element.quantized
                else twin
            )
        if twin.element == element:
            return twin
        made = Node(ops.Convert(), (twin,), element, x.sources)
        return conversions.setdefault((twin, element), made)

    def operand(x: Node, node: Node, bits: int) -> Node:
        if (x, bits) in elements:
            return typed(x, elements[node if integer.only_picks(node.op) else x, bits])
        stored, element = _stored(x)
        values = element.real(stored)
        if elements[node, bits] == HALF or integer.only_picks(node.op):
            element = elements[node, bits]
        elif element.dtype != f"int{bits}" or isinstance(element.scale, tuple):
            finite = values[np.isfinite(values)]
            element = element_for((finite.min(initial=0), finite.max(initial=0)), bits, rules)
        return build.constant(element.store(values), element)

    for node in graph.nodes:
        bits = widths.get(node)
        if isinstance(node.op, ops.Convert) and node.element.quantized:
            twins[node] = typed(node.inputs[0], node.element)
        elif bits is None:
            twins[node] = node.on(*(typed(x, x.element) for x in node.inputs))
        else:
            element = elements.get((node, bits), node.element)
            inputs: tuple[Node, ...]
            if isinstance(node.op, ops.Conv | ops.ConvTranspose) and element.quantized:
                x = operand(node.inputs[0], node, bits)
                inputs = (x, *_parameters(node, x.element, element, weight_bits.get(node, 8)))
            else:
                inputs = tuple(operand(x, node, bits) for x in node.inputs)
            twins[node] = replace(node, inputs=inputs, element=element)

    def output(node: Node, joined: bool, turned: bool) -> Node:
        """The cast, join and transpose at the end are the caller's, and so stay float."""
        if (
            node.element != FLOAT
            and isinstance(node.op, ops.Convert)
            and not node.element.quantized
        ):
            return node.on(output(node.inputs[0], joined, turned))
        if not joined and len(output_parts(node)[1]) > 1:
            return node.on(*(output(part, True, turned) for part in node.inputs))
        if not turned and isinstance(node.op, ops.Transpose):
            return node.on(output(node.inputs[0], True, True))
        return typed(node, node.element)

    outputs = {name: output(node, False, False) for name, node in graph.outputs.items()}
    rounding = graph.rounding if graph.quantized else Rounding(rules.rounding)
    return Converted(Graph(graph.inputs, outputs, rounding), twins)


def _stored(x: Node) -> tuple[Array, Element]:
    """A constant's values and type, looking through the source model's dequantization."""
    if isinstance(x.op, ops.Convert) and x.inputs[0].constant:
        (x,) = x.inputs
    if x.constant:
        return x.value, x.element
    inputs = [element.real(stored) for stored, element in map(_stored, x.inputs)]
    return x.op.evaluate(*inputs), FLOAT


def _parameters(conv: Node, x: Element, output: Element, bits: int) -> tuple[Node, Node]:
    (stored, element), (stored_bias, bias_element) = map(_stored, conv.inputs[1:])
    bias = bias_element.real(stored_bias)
    if element.quantized and element.dtype == np.int8:
        weights = build.constant(stored, element)
    else:
        weights = round_to_nearest(element.real(stored), bias, x, output, bits)
    return weights, bias_constant(bias, x, weights.element)
