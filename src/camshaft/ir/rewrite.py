"""The driver: applying rules to every node of a graph."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace

from camshaft.ir import trace
from camshaft.ir.graph import NEW_ID, Graph, Node, ValueId, walk
from camshaft.ir.rules import RuleFunction, RuleSet, Uses


def rewrite(
    graph: Graph, *rules: RuleFunction, chosen: Callable[[Node], bool] | None = None
) -> Graph:
    """Sweeps once from the inputs on, and gives each node to the first rule that takes it.

    `chosen` is asked at each node that a rule would replace. The same graph object comes back if
    nothing changed.
    """
    table, fixed = RuleSet(*rules), len(graph.inputs)
    if not any(table.candidates(node) for node in graph.nodes):
        return graph
    outputs, readers = Counter(graph.outputs.values()), graph.readers
    became: dict[Node, Node] = {}
    uses: Uses = Counter()
    for place, old in enumerate(graph.nodes):
        node = old.on(*map(became.__getitem__, old.inputs))
        for rule in table.candidates(node) if place >= fixed else ():
            if (new := rule(node, uses)) is None:
                continue
            if chosen and not chosen(node):
                trace.declined(rule.name, node, "the search leaves this place alone")
            elif new is not node:
                assert (new.shape, new.element) == (node.shape, node.element), (rule, node, new)
                trace.applied(rule.name, node)
                new = with_provenance(new, node.sources, uses, node.id)
                fresh = walk([new], uses)
                uses.subtract(set(node.inputs))
                uses.update(operand for made in fresh for operand in set(made.inputs))
                node = new
            break
        uses[node] = uses.get(node, 0) + len(readers[old]) + outputs.get(old, 0)
        became[old] = node
    return ending_in(graph, became)


def remap(graph: Graph, change: Callable[[Node, Node], Node]) -> Graph:
    """Maps each node by `change`, given it on its new inputs and as it was. Types may change."""
    became: dict[Node, Node] = {}
    for old in graph.nodes:
        became[old] = change(old.on(*map(became.__getitem__, old.inputs)), old)
    return ending_in(graph, became)


def ending_in(graph: Graph, became: Mapping[Node, Node]) -> Graph:
    """The graph with what became of each output. It is the same object if none changed."""
    outputs = {name: became.get(node, node) for name, node in graph.outputs.items()}
    return graph if outputs == graph.outputs else replace(graph, outputs=outputs)


def with_provenance(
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
