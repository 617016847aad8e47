"""The checker of a partition. It shares no code with the partitioner."""

from collections import Counter
from collections.abc import Container, Sequence

from camshaft.ir import Graph, Node
from camshaft.partition.parts import Subgraph


def find_fault(graph: Graph, parts: Sequence[Subgraph], unsupported: Container[Node]) -> str | None:
    """What is wrong with the parts, or None. They run in their order, so a cycle is a fault too."""
    if Counter(node for part in parts for node in part.nodes) != Counter(graph.operations):
        return "the parts do not hold each operation once"
    tensors, given = {x.name: x for x in graph.inputs}, dict[str, Node]()
    for number, part in enumerate(parts):
        for name, node in part.inputs.items():
            if tensors.get(name) is not node:
                return f"part {number} takes '{name}', which nothing before it gives"
        held, own = set(part.inputs.values()), set(part.nodes)
        for node in part.nodes:
            if node in unsupported and not part.on_host:
                return f"part {number} holds '{node.name}', which the target does not support"
            if not all(x in held or x.constant for x in node.inputs):
                return f"part {number} lacks an operand of '{node.name}'"
            if not own.issuperset(graph.results[node]):
                return f"part {number} holds only some results of '{node.name}'"
            held.add(node)
        for name, node in part.outputs.items():
            if name in given or not (node in held or node.constant):
                return f"'{name}' is not for part {number} to give"
            given[name] = node
            tensors.setdefault(name, node)
    lost = (name for name, node in graph.outputs.items() if given.get(name) is not node)
    return next((f"no part gives the output '{name}'" for name in lost), None)
