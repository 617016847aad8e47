"""Which nodes run on the GPU: those that the DLA refuses, and those not worth a hand-over."""

from collections import defaultdict
from collections.abc import Container

from camshaft.backends.nvidia import halves, limits
from camshaft.cost.fallback import turns
from camshaft.ir import FLOAT, Graph, Node

WORTH_A_SUBGRAPH = 0.01  # of the model's MACs
IN_FLOAT = "it is left in float32, which the DLA lacks"
TOO_FINE = "its values vary too little, for their size, to be held in FP16"
ARRANGES = "it only arranges values beside a layer on the GPU"
TOO_SMALL = "the DLA could run it, but too little lies there to be worth a hand-over"
TOO_MANY = "the DLA could run it, but that would take more than {} subgraphs"


def place(core: Graph, most_subgraphs: int) -> dict[Node, str]:
    """Each node on the GPU, with the reason. A float graph is judged as if quantized."""
    narrowed = any(x.element.quantized or x.element.dtype == "f2" for x in core.nodes)
    too_fine = halves.beyond_half(core)
    on_gpu: dict[Node, str] = {}
    for node in core.operations:
        wide = node.element.dtype.kind == "f" and node.element.width > 16
        floats = narrowed and wide and not isinstance(node.op, limits.LAYOUT_ONLY)
        floats |= narrowed and all(x.element == FLOAT for x in (node, *node.inputs))
        if reason := limits.refusal(node) or (IN_FLOAT if floats else None):
            on_gpu[node] = reason
        elif node in too_fine:
            on_gpu[node] = TOO_FINE
    _gather_arrangers(core, on_gpu)
    while on_gpu and (found := subgraphs(core, on_gpu)):
        least = min(found, key=_macs)
        if _macs(least) < WORTH_A_SUBGRAPH * core.macs or _only_arranges(least):
            on_gpu |= dict.fromkeys(least, TOO_SMALL)
        elif len(found) > most_subgraphs:
            on_gpu |= dict.fromkeys(least, TOO_MANY.format(most_subgraphs))
        else:
            break
    return on_gpu


def subgraphs(graph: Graph, on_gpu: Container[Node]) -> list[list[Node]]:
    """The DLA's. Layers of another batch size go into a loadable of their own."""
    found, turn = defaultdict(list), turns(graph, on_gpu)
    for node in graph.operations:
        if node not in on_gpu:
            found[turn[node], limits.image(node.shape)[0]].append(node)
    return list(found.values())


def _macs(nodes: list[Node]) -> int:
    return sum(node.macs for node in nodes)


def _only_arranges(nodes: list[Node]) -> bool:
    return all(isinstance(node.op, limits.LAYOUT_ONLY) for node in nodes)


def _gather_arrangers(core: Graph, on_gpu: dict[Node, str]) -> None:
    """The GPU reformats what crosses to it anyway, and is quicker at it."""
    arrangers = [x for x in core.operations if isinstance(x.op, limits.LAYOUT_ONLY)]
    outputs = set(core.outputs.values())
    for node in reversed(arrangers):
        if node not in outputs and all(reader in on_gpu for reader in core.readers[node]):
            on_gpu.setdefault(node, ARRANGES)
    for node in arrangers:
        if node.inputs[0] in on_gpu:
            on_gpu.setdefault(node, ARRANGES)
