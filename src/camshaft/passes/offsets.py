"""A part of an output that lies very far from zero is computed about zero, and then moved there.

Every range of integers includes zero, so even 16 bits would leave such a part few steps.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from camshaft.execute.parts import Part
from camshaft.ir import FLOAT, Graph, Node, build, ops, trace, with_provenance
from camshaft.passes.driver import by_constant
from camshaft.passes.outputs import output_spans, split_outputs
from camshaft.passes.weights import is_float_conv, reweighted

TOO_FAR = 500.0  # spans from zero, where 16 bits leave a part about a hundred steps


@trace.named_pass("offsets last")
def add_offsets_last(graph: Graph, parts: Sequence[Part]) -> Graph:
    known, outputs = set(graph.nodes), dict(graph.outputs)
    for name in dict.fromkeys(part.output for part in parts if _offset([part])):
        output = split_outputs(graph).outputs[name]
        if any(x.element != FLOAT for x in (output, *output.inputs)):
            continue
        ports = []
        for port, span in output_spans(output):
            where = Part(name, span).where(output.shape)
            offset = _offset([x for x in parts if x.output == name and x.of(where).any()])
            if offset and (centred := _less(port, offset)):
                total = build.binary("add", centred, offset)
                ports.append(replace(total, op=ops.Binary("add", pinned=True)))
            else:
                ports.append(port)
        joined = output.on(*ports) if len(ports) > 1 else ports[0]
        outputs[name] = with_provenance(joined, output.sources, known)
    return replace(graph, outputs=outputs)


def _offset(parts: list[Part]) -> float:
    """Their middle if they are too far from zero, and otherwise 0."""
    ends = [end for part in parts if not part.constant for end in part.bounds or ()]
    low, high = min(ends, default=0), max(ends, default=0)
    far = max(low, -high) > TOO_FAR * (high - low)
    return float(np.float32((low + high) / 2)) if far else 0


def _less(node: Node, offset: float) -> Node | None:
    """With the offset taken out of the constant that was added last."""
    if isinstance(node.op, ops.Reshape | ops.Transpose | ops.Slice):
        inner = _less(node.inputs[0], offset)
        return inner and node.on(inner)
    if found := by_constant(node, "add"):
        return node.on(found[0], build.constant(found[1] - offset))
    if is_float_conv(node) and ops.clamp_of(node.op) == ops.UNCLAMPED:
        return reweighted(node, node.inputs[1].value, node.inputs[2].value - offset)
    return None
