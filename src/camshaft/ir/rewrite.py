"""Applying a rule to every node of a graph."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

from camshaft.ir.graph import NEW_ID, Graph, Node, ValueId, walk

Uses: TypeAlias = Counter[Node]
"""How many nodes and outputs read each node. It guides what pays, never what is correct."""

Rule: TypeAlias = Callable[[Node, Uses], Node | None]
"""Gives a node of the same shape, element type and value, or None where it does not apply."""


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """One sweep from the inputs on. The same graph object comes back if nothing changed."""
    outputs = Counter(graph.outputs.values())
    became: dict[Node, Node] = {}
    uses: Uses = Counter()
    for old in graph.nodes:
        node = old.on(*(became[operand] for operand in old.inputs))
        readers = len(graph.readers[old]) + outputs[old]
        new = rule(node, uses) if old not in graph.inputs else None
        if new is not None and new is not node:
            assert (new.shape, new.element) == (node.shape, node.element), (rule, node, new)
            new = credit(new, node.sources, uses, node.id)
            fresh = walk([new], uses)
            uses.subtract(set(node.inputs))
            uses.update(operand for made in fresh for operand in set(made.inputs))
            node = new
        uses[node] += readers
        became[old] = node
    return ending_in(graph, became)


def remap(graph: Graph, change: Callable[[Node, Node], Node]) -> Graph:
    """`change` is given each node on its new inputs, and as it was. It may change a node's type."""
    became: dict[Node, Node] = {}
    for old in graph.nodes:
        became[old] = change(old.on(*(became[x] for x in old.inputs)), old)
    return ending_in(graph, became)


def ending_in(graph: Graph, became: Mapping[Node, Node]) -> Graph:
    """With what became of each output. The same graph object comes back if none changed."""
    outputs = {name: became.get(node, node) for name, node in graph.outputs.items()}
    return graph if outputs == graph.outputs else replace(graph, outputs=outputs)


def credit(
    root: Node, sources: Iterable[str], known: Container[Node], value: ValueId | None = None
) -> Node:
    """Propagates provenance: `sources` go on `root`, and on those of its new nodes that have none.

    A new root stands for `value`, if one is given. The other new nodes are new values, even those
    that were made by copying.
    """
    sources = tuple(sources)
    named: dict[Node, Node] = {}
    for node in walk([root], known):
        names = (*node.sources, *sources) if node is root else node.sources or sources
        inputs = tuple(named.get(operand, operand) for operand in node.inputs)
        own = (value or node.id) if node is root else NEW_ID
        named[node] = replace(node, inputs=inputs, sources=tuple(dict.fromkeys(names)), id=own)
    return named.get(root, root)
