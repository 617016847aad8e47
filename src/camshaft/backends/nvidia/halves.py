"""FP16 layers. The quantizer holds them as 16-bit integers, which end here."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from camshaft.backends.nvidia.limits import overflows_half
from camshaft.ir import FLOAT, HALF, Element, Graph, Node, build, ending_in, integer, ops
from camshaft.partition.policy import LAYOUT_ONLY
from camshaft.passes.halves import with_half_rounding

# FP16 keeps about 30 dB of a value that is summed with one this much larger.
CANCELS = 32
IN_FLOAT = "it is left in float32, which the DLA lacks"
TOO_FINE = "its values vary too little, for their size, to be held in FP16"


def needing_float32(core: Graph) -> dict[Node, str]:
    """The nodes that the DLA's FP16 would spoil. A float graph is judged as if quantized."""
    narrowed = any(x.element.quantized or x.element.dtype == "f2" for x in core.nodes)
    found = dict.fromkeys(beyond_half(core), TOO_FINE)
    for node in core.operations if narrowed else ():
        wide = node.element.dtype.kind == "f" and node.element.width > 16
        computes = wide and not isinstance(node.op, LAYOUT_ONLY)
        if computes or all(x.element == FLOAT for x in (node, *node.inputs)):
            found[node] = IN_FLOAT
    return found


def is_wide(element: Element) -> bool:
    return element.quantized and element.width == 16


def is_real(element: Element) -> bool:
    """Whether the file holds it as float32."""
    return element.quantized or element.dtype in (np.float16, np.float32)


def real_constant(x: Node, element: Element) -> Node:
    return build.constant(x.element.real(x.value), element)


def simulated_on_dla(graph: Graph, on_dla: Callable[[Node], bool]) -> Graph:
    """The GPU runs in float32 the 16-bit nodes that are left to it."""
    types: dict[Node, Element] = {}
    for node in reversed([x for x in graph.operations if is_wide(x.element)]):
        read_as_half = HALF in map(types.get, graph.readers[node])
        half = read_as_half if isinstance(node.op, ops.Convert) else on_dla(node)
        types[node] = HALF if half else FLOAT
    return with_half_rounding(graph, types)


def simulated_on_gpu(graph: Graph) -> Graph:
    """An INT8 layer's epilogue stays as it is: beside its 8-bit result, FP16's rounding is lost."""
    types, fused = _gpu_types(graph), set[Node]()
    for node in types:
        narrow = [x.constant or x in fused or x.element.width == 8 for x in node.inputs]
        ends = all(x.element.width == 8 for x in graph.readers[node] or (node,))
        if all(narrow) and (ends or isinstance(node.op, ops.Convert) or _is_int8_layer(node)):
            fused.add(node)
    return with_half_rounding(graph, {x: kind for x, kind in types.items() if x not in fused})


def beyond_half(graph: Graph) -> set[Node]:
    """The 16-bit nodes at each input or output that varies too little for its size.

    FP16 holds an air pressure of 1013 hPa in steps of 0.5, whatever is taken off it afterwards.
    """
    found: set[Node] = set()
    for x in graph.inputs:
        readers = _reached([x], graph.readers.__getitem__, _carries)
        if any(max(_terms(node), default=0) > CANCELS * _reach(node) for node in readers):
            found |= readers
    for y in graph.outputs.values():
        makers = {y, *_reached(filter(_carries, [y]), lambda node: node.inputs, _carries)}
        if any(_is_swamped(node) for node in makers):
            found |= makers
    return {x for x in found if is_wide(x.element) and not x.constant}


def held_to_float32(graph: Graph) -> set[Node]:
    """The layers that are scored in float32, and those that arrange their values."""
    floats = {x for x in graph.operations if x.element == FLOAT}
    arrangers = {x for x in floats if isinstance(x.op, ops.Convert | ops.Movement)}
    layers, arranges = floats - arrangers, arrangers.__contains__
    before = _reached(layers, lambda node: node.inputs, arranges)
    return layers | (arrangers & (before | _reached(layers, graph.readers.__getitem__, arranges)))


def for_gpu(graph: Graph) -> Graph:
    """A 16-bit layer on values that have only 8 bits is an INT8 layer with an FP16 result."""
    types = _gpu_types(graph)
    became: dict[Node, Node] = {}
    for old in graph.nodes:
        inputs = [became[x] for x in old.inputs]
        if old not in types:
            became[old] = old.on(*inputs)
            continue
        element, x = types[old], inputs[0]
        if isinstance(old.op, ops.Convert) and x.element.quantized:
            became[old] = x
        elif isinstance(old.op, ops.Conv | ops.ConvTranspose) and x.element.quantized:
            became[old] = replace(old, inputs=tuple(inputs), element=element)
        else:
            inputs = [
                real_constant(y, element) if y.constant and is_real(y.element) else y
                for y in inputs
            ]
            became[old] = replace(old, inputs=tuple(inputs), element=element)
    return ending_in(graph, became)


def _gpu_types(graph: Graph) -> dict[Node, Element]:
    too_fine = beyond_half(graph)
    return {
        x: FLOAT if x in too_fine or any(map(overflows_half, (x, *x.inputs[:2]))) else HALF
        for x in graph.operations
        if is_wide(x.element)
    }


def _is_int8_layer(node: Node) -> bool:
    x = node.inputs[0]
    widened = isinstance(x.op, ops.Convert) and x.inputs[0].element.width == 8
    return isinstance(node.op, ops.Conv | ops.ConvTranspose) and widened


def _reached(
    starts: Iterable[Node], beside: Callable[[Node], Iterable[Node]], passes: Callable[[Node], bool]
) -> set[Node]:
    pending, found = list(starts), set[Node]()
    while pending:
        fresh = set(beside(pending.pop())) - found
        found |= fresh
        pending += filter(passes, fresh)
    return found


def _carries(node: Node) -> bool:
    scales = ops.applies(node.op, "mul") and any(x.constant for x in node.inputs)
    return scales or isinstance(node.op, ops.Convert | ops.Movement)


def _terms(node: Node) -> list[float]:
    """How large what a 16-bit node sums can be. A layer's bias comes last."""
    if not is_wide(node.element) or not integer.is_integer(node):
        return []
    if isinstance(node.op, ops.Conv):
        weights, bias = (x.element.real(x.value) for x in node.inputs[1:])
        gain = np.sqrt(np.square(weights).sum(axis=(1, 2, 3))).max()
        return [_reach(node.inputs[0]) * gain, np.abs(bias).max()]
    sums = ops.applies(node.op, "add", "sub") or isinstance(node.op, ops.Norm)
    return list(map(_reach, node.inputs)) if sums else []


def _is_swamped(node: Node) -> bool:
    terms = _terms(node)
    return len(terms) == 2 and node.inputs[-1].constant and terms[1] > CANCELS * terms[0]


def _reach(x: Node) -> float:
    return x.element.tensor_scale * x.element.limits[1] if is_wide(x.element) else 0
