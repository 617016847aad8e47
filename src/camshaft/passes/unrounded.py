"""A quantized graph's float form, by which the noise of its own rounding is measured."""

from dataclasses import replace

import numpy as np

from camshaft.ir import FLOAT, Graph, Node, build, ending_in, integer, ops


def unrounded(graph: Graph) -> Graph:
    """The same weights and ranges. Only what enters from outside the integer nodes is rounded."""
    became: dict[Node, Node] = {}
    for old in graph.nodes:
        inputs = [became[x] for x in old.inputs]
        if isinstance(old.op, ops.Convert) and not old.element.quantized:
            became[old] = build.convert(inputs[0], old.element)
        elif inputs and integer.is_integer(old) and not isinstance(old.op, ops.Opaque):
            indices = old.on(*inputs).operands(ops.Role.INDEX)
            reals = tuple(x if x in indices else build.as_type(x, FLOAT) for x in inputs)
            converts = isinstance(old.op, ops.Convert)
            node = reals[0] if converts else replace(old, inputs=reals, element=FLOAT)
            # A range is often all that is left of a Relu.
            bounds = old.element.real(np.array(old.element.limits)).tolist()
            became[old] = build.unary("clip", node, *bounds)
        else:
            became[old] = old.on(*map(build.convert, inputs, (x.element for x in old.inputs)))
    return ending_in(
        graph, {x: build.convert(became[x], x.element) for x in graph.outputs.values()}
    )
