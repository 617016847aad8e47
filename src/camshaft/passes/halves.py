"""FP16 arithmetic, made explicit so that any runtime rounds as a device does.

A device rounds a layer's operands and its result to FP16, and sums in a wider type. Given an FP16
operator, ONNX Runtime and NumPy each do otherwise: the one rounds too seldom, the other too often.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from types import MappingProxyType

import numpy as np

from camshaft.ir import FLOAT, HALF, Element, Graph, Node, build, ending_in, ops


def with_half_rounding(
    graph: Graph, computed_in: Mapping[Node, Element] = MappingProxyType({})
) -> Graph:
    """Each FP16 node as a float32 one, between conversions to FP16 and back.

    `computed_in` gives HALF or FLOAT for the nodes that a device runs in another type than theirs.
    """
    became: dict[Node, Node] = {}
    halves: set[Node] = set()  # float32 nodes whose values FP16 holds exactly

    @cache
    def converted(x: Node, element: Element) -> Node:
        if x.element == element:
            return x
        if x.constant:
            return build.constant(element.store(x.real), element)
        return Node(ops.Convert(), (x,), element, x.sources)

    def real(x: Node, element: Element) -> Node:
        wide = converted(x, FLOAT)
        if element == HALF and x.element != HALF and x not in halves:
            wide = converted(converted(wide, HALF), FLOAT)
        if element == HALF:
            halves.add(wide)
        return wide

    with np.errstate(over="ignore"):
        for old in graph.nodes:
            inputs = [became[x] for x in old.inputs]
            element = computed_in.get(old, old.element)
            in_float = old in computed_in or element == HALF
            if isinstance(old.op, ops.Convert) and in_float:
                became[old] = real(inputs[0], element)
            elif isinstance(old.op, ops.Convert | ops.ArgMax):
                became[old] = old.on(*inputs)
            elif in_float and inputs and not isinstance(old.op, ops.Opaque):
                operands = tuple(
                    x if old.op.role(index) is ops.Role.INDEX else real(x, element)
                    for index, x in enumerate(inputs)
                )
                node = replace(old, inputs=operands, element=FLOAT)
                only_moves = isinstance(old.op, ops.Movement) and not isinstance(old.op, ops.Pad)
                if element == HALF and only_moves:
                    halves.add(node)
                became[old] = real(node, element)
            else:
                became[old] = old.on(*map(converted, inputs, (x.element for x in old.inputs)))
    return ending_in(graph, {x: converted(became[x], x.element) for x in graph.outputs.values()})
