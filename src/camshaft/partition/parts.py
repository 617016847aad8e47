"""Cutting a graph into parts that run one after another, on the target and its host in turn."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from camshaft.ir import Graph, Node, build, walk


@dataclass(frozen=True)
class Subgraph:
    """One part of a graph. A tensor has one name in all parts, and a port keeps its own."""

    on_host: bool
    nodes: tuple[Node, ...]
    inputs: Mapping[str, Node]
    outputs: Mapping[str, Node]

    def extracted(self, graph: Graph) -> Graph:
        """The part as a graph that stands alone. `graph` is the whole."""
        became = {x: build.placeholder(name, x.shape, x.element) for name, x in self.inputs.items()}
        inputs = tuple(became.values())
        for node in walk(self.outputs.values(), became):
            became[node] = node.on(*(became[x] for x in node.inputs))
        outputs = {name: became[node] for name, node in self.outputs.items()}
        return replace(graph, inputs=inputs, outputs=outputs)


def turns(graph: Graph, on_host: Container[Node]) -> list[list[Node]]:
    """The operations in runs on one device, with the fewest calls to the target."""
    orders = (_turns_from(first, graph, on_host) for first in (0, 1))
    return min(orders, key=lambda runs: (sum(x[0] not in on_host for x in runs), len(runs)))


def _turns_from(first: int, graph: Graph, on_host: Container[Node]) -> list[list[Node]]:
    """Each node takes the earliest turn that it can: an even one on the target, or an odd one."""
    turn: dict[Node, int] = {}
    for node in graph.operations:
        earliest = max((turn.get(operand, first) for operand in node.inputs), default=first)
        turn[node] = earliest + (earliest % 2 != (node in on_host))
    ordered = sorted(graph.operations, key=turn.__getitem__)
    return [list(nodes) for _, nodes in groupby(ordered, turn.__getitem__)]


def split(graph: Graph, on_host: Container[Node]) -> tuple[Subgraph, ...]:
    """The parts in their order."""
    return of_runs(graph, turns(graph, on_host), on_host)


def of_runs(
    graph: Graph, runs: Sequence[Sequence[Node]], on_host: Container[Node]
) -> tuple[Subgraph, ...]:
    """A part for each run of operations. The first also gives the outputs that none makes."""
    names, parts, operations = _tensor_names(graph), list[Subgraph](), set(graph.operations)
    for nodes in runs or [[]]:
        own = set(nodes)
        outputs = {
            name: x
            for name, x in graph.outputs.items()
            if x in own or not (parts or x in operations)
        }
        outputs |= {names[x]: x for x in nodes if not own.issuperset(graph.readers[x])}
        read = {*outputs.values(), *(x for node in nodes for x in node.inputs)} - own
        inputs = {names[x]: x for x in graph.nodes if x in read and not x.constant}
        parts.append(Subgraph(any(x in on_host for x in nodes), tuple(nodes), inputs, outputs))
    return tuple(parts)


def _tensor_names(graph: Graph) -> dict[Node, str]:
    """None is a node's name, so that a node keeps that in its part."""
    names = {node: name for name, node in reversed(list(graph.outputs.items()))}
    names |= {x: x.name for x in graph.inputs}
    taken = {*graph.names.values(), *graph.outputs}
    for node in graph.operations:
        name = f"{graph.names[node]}_out"
        while name in taken:
            name += "_"
        taken.add(names.setdefault(node, name))
    return names
