"""A graph's content as a hash."""

import hashlib
from weakref import WeakKeyDictionary

from camshaft.ir import ops
from camshaft.ir.graph import Graph, Node

_KNOWN: WeakKeyDictionary[Node, bytes] = WeakKeyDictionary()


def digest(graph: Graph) -> str:
    places = {node: place for place, node in enumerate(graph.nodes)}
    outputs = {name: places[node] for name, node in graph.outputs.items()}
    found = hashlib.sha256(repr((outputs, graph.rounding, sorted(graph.host_kinds))).encode())
    for node in graph.nodes:
        found.update(_own(node) + repr([places[x] for x in node.inputs]).encode())
    return found.hexdigest()


def _own(node: Node) -> bytes:
    """It is remembered, as the graphs of a search share their weights."""
    if node not in _KNOWN:
        found = hashlib.sha256(repr(node).encode())
        if node.constant:
            found.update(node.value.tobytes())
        elif isinstance(node.op, ops.Opaque):
            found.update(node.op.model)
        _KNOWN[node] = found.digest()
    return _KNOWN[node]
