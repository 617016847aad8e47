"""A graph's content as a hash."""

import hashlib

from camshaft.ir import ops
from camshaft.ir.graph import Graph


def digest(graph: Graph) -> str:
    places = {node: place for place, node in enumerate(graph.nodes)}
    outputs = {name: places[node] for name, node in graph.outputs.items()}
    found = hashlib.sha256(repr((outputs, graph.rounding, sorted(graph.host_kinds))).encode())
    for node in graph.nodes:
        found.update(repr((node, [places[x] for x in node.inputs])).encode())
        if node.constant:
            found.update(node.value.tobytes())
        elif isinstance(node.op, ops.Opaque):
            found.update(node.op.model)
    return found.hexdigest()
