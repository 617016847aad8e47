"""The order in which a graph's operators run."""

from collections import Counter

from camshaft.ir import Graph, Node
from camshaft.passes.tiling.footprint import Footprint, Runtime


def best_order(graph: Graph, runtime: Runtime) -> Footprint:
    """The order with the lowest peaks, of those that the runtime can be given."""
    orders = [_last_operand_first(graph)]
    if runtime.ours:
        orders = [list(graph.operations), *orders]
        orders += [_freeing_first(graph, order) for order in orders]
    return min((Footprint(graph, order, runtime) for order in orders), key=lambda x: max(x.peaks))


def _last_operand_first(graph: Graph) -> list[Node]:
    order: dict[Node, None] = {}
    stack = [(node, False) for node in graph.outputs.values()]
    while stack:
        node, ready = stack.pop()
        if ready:
            order[node] = None
        elif node.inputs and node not in order:
            stack += [(node, True), *((x, False) for x in node.inputs)]
    return list(order)


def _freeing_first(graph: Graph, order: list[Node]) -> list[Node]:
    """The same, but a node that frees more than it takes runs as soon as it can."""
    waiting = Counter({x: len(graph.readers[x]) for x in order}) + Counter(graph.outputs.values())
    done: dict[Node, None] = {}

    def frees(node: Node) -> bool:
        operands = {x for x in node.inputs if x.inputs}
        freed = sum(x.nbytes for x in operands if waiting[x] == 1)
        return freed > node.nbytes and all(x in done for x in operands)

    for first in order:
        stack = [first]
        while stack:
            if (node := stack.pop()) not in done:
                done[node] = None
                waiting.subtract(set(node.inputs))
                near = (y for x in (node, *node.inputs) if x.inputs for y in graph.readers[x])
                stack += [y for y in near if y not in done and frees(y)]
    return list(done)
