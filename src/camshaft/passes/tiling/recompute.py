"""Computing a tensor a second time, so that it need not be held for a long skip connection."""

from dataclasses import replace
from itertools import pairwise

from camshaft.ir import Graph, Node, ending_in, ops, walk
from camshaft.passes.tiling.footprint import Footprint

MOST_WORK = 0.25  # of the graph's, that may be done twice
LONG_SKIP = 0.125  # of the steps
CANDIDATES = 8


def with_skip_recomputed(footprint: Footprint) -> Graph | None:
    """The tensor that idles with the most bytes for the longest is made anew from the inputs."""
    graph, step, times_ms = footprint.graph, footprint.step, footprint.times_ms
    idle: list[tuple[float, Node, int]] = []
    for x in footprint.order:
        uses = sorted(step[node] for node in (x, *graph.readers[x]))
        for before, after in pairwise(uses[1:]):
            if after - before > 1 + LONG_SKIP * len(step):
                idle.append((footprint.sizes[x] * (after - before), x, after))
    affordable = MOST_WORK * sum(times_ms)
    for _, x, needed in sorted(idle, key=lambda entry: -entry[0])[:CANDIDATES]:
        cone = [node for node in walk([x]) if node.inputs]
        # An unknown operator need not give the same twice.
        known = not any(isinstance(node.op, ops.Opaque) for node in cone)
        if known and sum(times_ms[step[node]] for node in cone) <= affordable:
            return _copied(footprint, cone, needed)
    return None


def _copied(footprint: Footprint, cone: list[Node], needed: int) -> Graph:
    """From the step `needed` on, a copy of the cone stands for its last node."""
    copies: dict[Node, Node] = {}
    for node in cone:
        copies[node] = replace(node, inputs=tuple(copies.get(x, x) for x in node.inputs), turn=0)
    became = {cone[-1]: copies[cone[-1]]}
    for node in footprint.order[needed:]:
        became[node] = node.on(*(became.get(x, x) for x in node.inputs))
    return ending_in(footprint.graph, became)
