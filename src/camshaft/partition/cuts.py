"""Cutting a model into models that run one after another, each in a call of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

from camshaft.ir import FLOAT, Graph, Node, build, ops, remap, walk
from camshaft.partition.check import find_fault
from camshaft.partition.parts import of_runs
from camshaft.partition.policy import LAYOUT_ONLY

CONVERTED = 20  # about how much slower a core converts a byte than an engine moves it


@dataclass(frozen=True)
class Block:
    """Operations that no cut divides."""

    nodes: tuple[Node, ...]
    handed_on_bytes: int  # to the later ones, with CONVERTED times for what the host must convert


def entries(graph: Graph) -> set[Node]:
    """The inputs, and their conversions. Each piece that reads one has it as a port of its own."""
    found = set(graph.inputs)
    for node in graph.operations:
        if isinstance(node.op, LAYOUT_ONLY) and node.inputs[0] in found:
            found.add(node)
    return found


def blocks(graph: Graph) -> list[Block]:
    """The operations in order. Between two layers, the cut is where least is handed on.

    One that needs the host is kept only if neither cut beside it does without.
    """
    order, given = graph.operations, entries(graph)
    place = {node: n for n, node in enumerate(order)}

    def held(weight: Callable[[Node], int]) -> list[int]:
        """After each operation, summed over the tensors that later ones read."""
        changes = [0] * len(order)
        for node in (x for x in order if x not in given):
            changes[place[node]] += weight(node)
            changes[max(place[x] for x in (node, *graph.readers[node]))] -= weight(node)
        return list(accumulate(changes))

    edges, results = held(partial(_is_edge, graph=graph)), held(partial(_is_result, graph=graph))
    handed = held(lambda x: x.nbytes * (CONVERTED if _is_edge(x, graph) else 1))
    ends = []
    for layer, following in pairwise(n for n, node in enumerate(order) if node.macs):
        allowed = (n for n in range(layer, following) if not results[n])
        if after := [n for n in allowed if order[n].call != order[n + 1].call]:
            ends.append(min(reversed(after), key=handed.__getitem__))
    hosted = [edges[end] for end in ends]
    kept = (x for n, x in enumerate(ends) if not hosted[n] or all(hosted[max(n - 1, 0) : n + 2]))
    stops = [0, *(end + 1 for end in kept), len(order)]
    return [Block(order[a:b], handed[b - 1]) for a, b in pairwise(stops) if a < b]


def _is_edge(node: Node, graph: Graph) -> bool:
    """Whether a cut there has a step beside it that an artifact leaves to its caller."""
    edges = ops.Transpose if node.element.quantized else ops.Transpose | ops.Convert
    return any(isinstance(x.op, edges) for x in (node, *graph.readers[node]))


def _is_result(node: Node, graph: Graph) -> bool:
    """Whether it is floats that the caller joins. A later part would only pass them through."""
    ends = {y.behind(ops.Convert) for y in graph.outputs.values()}
    joins = (isinstance(x.op, ops.Concat) and x in ends for x in graph.readers[node])
    return not node.element.quantized and any(joins)


def pieces(
    graph: Graph, runs: Sequence[Sequence[Node]], wide_as_floats: bool = False
) -> list[Graph]:
    """Each run as a model. A tensor has one name in all of them, and the graph's keep theirs.

    With `wide_as_floats`, 16-bit tensors are handed on as their real values.
    """
    parts, given, found = of_runs(graph, runs, ()), entries(graph), []
    fault = find_fault(graph, parts, ())
    assert fault is None, fault
    for part in parts:
        handed = {name: x for name, x in part.inputs.items() if x not in given}
        outputs = {n: x for n, x in part.outputs.items() if n in graph.outputs or x not in given}
        read = set(walk(outputs.values(), set(handed.values())))
        inputs = {x.name: x for x in graph.inputs if x in read} | handed
        found.append(replace(part, inputs=inputs, outputs=outputs).extracted(graph))
    return list(map(_with_wide_floats, found)) if wide_as_floats else found


def _with_wide_floats(piece: Graph) -> Graph:
    def is_wide(x: Node) -> bool:
        return x.element.quantized and x.element.width > 8

    inputs = {x: build.placeholder(x.name, x.shape) if is_wide(x) else x for x in piece.inputs}
    piece = remap(
        piece, lambda x, old: build.convert(inputs[old], x.element) if old in inputs else x
    )
    outputs = {n: build.convert(y, FLOAT) if is_wide(y) else y for n, y in piece.outputs.items()}
    return replace(piece, inputs=tuple(inputs.values()), outputs=outputs)
