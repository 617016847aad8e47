"""The reference interpreter: plain NumPy, slow, and the last word on what a graph computes."""

from collections import Counter
from collections.abc import Iterator, Mapping

from camshaft.execute.host import Interpreter
from camshaft.ir import Array, Graph, Node


def run(graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
    wanted = set(graph.outputs.values())
    values = {node: value for node, value in trace(graph, feeds) if node in wanted}
    return {name: values[node] for name, node in graph.outputs.items()}


def trace(graph: Graph, feeds: Mapping[str, Array]) -> Iterator[tuple[Node, Array]]:
    """Each node with its stored values. A value is held only until its last reader has run."""
    interpreter = Interpreter(graph)
    waiting = Counter(operand for node in graph.nodes for operand in node.inputs)
    values = {node: feeds[node.name] for node in graph.inputs}
    for node in graph.nodes:
        if node not in values:
            values[node] = interpreter.run(node, [values[x] for x in node.inputs])
        yield node, values[node]
        for operand in node.inputs:
            waiting[operand] -= 1
            if not waiting[operand]:
                del values[operand]
