"""The quantized graph, from the float one and a type for each of its tensors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from camshaft.ir import (
    FLOAT,
    HALF,
    Array,
    Element,
    Graph,
    Node,
    Rounding,
    build,
    integer,
    ops,
    quantized,
    spline,
)
from camshaft.ir.verifier import verify
from camshaft.passes import output_parts
from camshaft.quantize.scales import Slot, element_for
from camshaft.quantize.weights import (
    bias_constant,
    has_headroom,
    largest,
    nearest,
    round_to_nearest,
)
from camshaft.targets import Rules


@dataclass(frozen=True)
class Converted:
    """`quantized_of` gives the quantized form of each float node."""

    graph: Graph
    quantized_of: Mapping[Node, Node]


def convert(
    graph: Graph,
    widths: Mapping[Node, int],
    elements: Mapping[Slot, Element],
    weight_bits: Mapping[Node, int],
    rules: Rules,
    narrow_inputs: Collection[Node] = (),
    doubled: Collection[Node] = (),
) -> Converted:
    """Nodes in `widths` take the types in `elements`; the others keep their own."""
    converter = _Converter(elements, narrow_inputs)
    for node in graph.nodes:
        if isinstance(node.op, ops.Convert) and node.element.quantized:
            form = converter.typed(node.inputs[0], node.element)
        elif node in widths:
            form = converter.narrowed(node, widths[node], weight_bits.get(node, 8), rules)
            form = _doubled(form, node) if node in doubled else form
        else:
            form = node.on(*(converter.typed(x, x.element) for x in node.inputs))
        converter.quantized_of[node] = form
    outputs = {name: converter.output(node) for name, node in graph.outputs.items()}
    rounding = graph.rounding if graph.quantized else Rounding(rules.rounding)
    result = verify(Graph(graph.inputs, outputs, rounding), "quantizing", graph)
    return Converted(result, converter.quantized_of)


class _Converter:
    def __init__(self, elements: Mapping[Slot, Element], narrow_inputs: Collection[Node]) -> None:
        self.quantized_of: dict[Node, Node] = {}
        self._elements, self._narrow_inputs = elements, narrow_inputs
        self._conversions: dict[tuple[Node, Element], Node] = {}

    def typed(self, x: Node, element: Element) -> Node:
        """The quantized form of x in that type. A float is quantized once, then requantized."""
        form = self.quantized_of[x]
        if form.element == FLOAT and element.quantized:
            before = form.inputs[0] if isinstance(form.op, ops.Convert) else form
            if before.element.quantized and before.element.dtype.kind == "i":
                form = before
            else:
                own = self._elements.get((x, 16)) or self._elements.get((x, 8), element)
                form = self._converted(form, own, x)
        return self._converted(form, element, x)

    def narrowed(self, node: Node, bits: int, weight_bits: int, rules: Rules) -> Node:
        element = self._elements.get((node, bits), node.element)
        if isinstance(node.op, ops.Conv | ops.ConvTranspose) and element.quantized:
            x = self._layer_input(node, bits, rules)
            inputs = [x, *_parameters(node, x.element, element, weight_bits)]
        else:
            inputs = [
                self._place(x, node, element)
                if node.op.role(index) in ops.PLACES
                else self._operand(x, node, bits, rules)
                for index, x in enumerate(node.inputs)
            ]
        made = replace(node, inputs=tuple(inputs), element=element)
        return spline.asked_for(made) if rules.splines and element.dtype == np.int16 else made

    def output(self, node: Node, joined: bool = False) -> Node:
        """The cast, the join and the transpose at the end are the caller's, and stay float."""
        cast = node.element != FLOAT and not node.element.quantized
        if cast and isinstance(node.op, ops.Convert):
            return node.on(self.output(node.inputs[0], joined))
        if not joined and len(output_parts(node)[1]) > 1:
            return node.on(*(self.output(part, joined=True) for part in node.inputs))
        if isinstance(node.op, ops.Transpose):
            return node.on(self.typed(node.inputs[0], node.element))
        return self.typed(node, node.element)

    def _converted(self, form: Node, element: Element, x: Node) -> Node:
        if form.element == element:
            return form
        made = Node(ops.Convert(), (form,), element, x.sources)
        return self._conversions.setdefault((form, element), made)

    def _layer_input(self, layer: Node, bits: int, rules: Rules) -> Node:
        """A narrow input keeps its steps at 16 bits, so that a kernel can multiply the bytes."""
        x = layer.inputs[0]
        if layer not in self._narrow_inputs:
            return self._operand(x, layer, bits, rules)
        narrow = self._operand(x, layer, 8, rules)
        return self._converted(narrow, quantized("int16", narrow.element.tensor_scale), x)

    def _place(self, x: Node, node: Node, result: Element) -> Node:
        """An index stays as it is. A grid has 16 bits, in a range that needs no calibration."""
        form = self.quantized_of[x]
        if not isinstance(node.op, ops.GridSample):
            return form
        element = node.op.grid_type(node.inputs[0].shape) if result.quantized else result
        return build.as_type(form, element) if form.constant else self._converted(form, element, x)

    def _operand(self, x: Node, node: Node, bits: int, rules: Rules) -> Node:
        shared = integer.only_picks(node.op)
        if (x, bits) in self._elements:
            return self.typed(x, self._elements[node if shared else x, bits])
        stored, element = _stored(x)
        values = element.real(stored)
        if shared or self._elements[node, bits] == HALF:
            element = self._elements[node, bits]
        elif element.dtype != f"int{bits}" or isinstance(element.scale, tuple):
            finite = values[np.isfinite(values)]
            element = element_for((finite.min(initial=0), finite.max(initial=0)), bits, rules)
        return build.constant(element.store(values), element)


def _doubled(form: Node, layer: Node) -> Node:
    """A 16-bit layer as the sum of two. The second has what rounding the weights left over."""
    x, (_, weights, bias) = form.inputs[0], layer.inputs
    # With room for the second term, the first saturates only where their sum does.
    error = nearest(weights, 8).scales.max() * np.sqrt(weights.value[0].size / 12)
    reach = _reach(form.element) + float(error) * _reach(x.element)
    element = quantized("int16", reach / largest(16))
    op = ops.with_clamp(form, *ops.UNCLAMPED).op

    def term(real: Node, offsets: Array) -> Node:
        rounded = round_to_nearest(real, offsets, x.element, element, 8)
        inputs = x, rounded, bias_constant(offsets, x.element, rounded.element)
        return Node(op, inputs, element, form.sources)

    first = term(weights, bias.value)
    second = term(build.constant(weights.value - first.inputs[1].real), np.zeros_like(bias.value))
    add = replace(form, op=ops.Binary("add"), inputs=(first, second))
    return ops.with_clamp(add, *ops.clamp_of(form.op))


def _reach(element: Element) -> float:
    return float(np.abs(element.real(np.array(element.limits))).max())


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
    if element.quantized and element.dtype == np.int8 and has_headroom(element, bias, x, output):
        weights = build.constant(stored, element)
    else:
        plain = conv.inputs[1].constant and element == FLOAT
        real = conv.inputs[1] if plain else build.constant(element.real(stored))
        weights = round_to_nearest(real, bias, x, output, bits)
    return weights, bias_constant(bias, x, weights.element)
