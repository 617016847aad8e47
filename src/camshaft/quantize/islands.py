"""Which nodes should work at 16 bits, at a given price of time in noise.

A tensor loses its noise only if all that make and read it are wide. Each wide node costs time, and
so does each tensor on the boundary of an island, which must be converted. The best choice is then a
minimum cut, with the wide nodes on the source's side.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from camshaft.ir import Node

UNITS = 10**8  # for all of the noise, as the solver takes 32-bit integers
SOURCE, SINK = 0, 1


@dataclass(frozen=True)
class Islands:
    gains: Sequence[tuple[Collection[Node], float]]  # if all of these are wide
    costs: Mapping[Node, float]  # if it is wide
    boundaries: Sequence[tuple[Collection[Node], float]]  # if some of these are wide, and some not

    def best(self, price: float) -> frozenset[Node]:
        """The smallest choice with the most gain less `price` times its cost."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import breadth_first_order, maximum_flow

        numbers = count(SINK + 1)
        vertex = dict(zip(self.costs, numbers, strict=False))
        edges = [(vertex[node], SINK, price * cost) for node, cost in self.costs.items()]
        for (nodes, gain), tensor in zip(self.gains, numbers, strict=False):
            edges += [(SOURCE, tensor, gain), *((tensor, vertex[x], np.inf) for x in nodes)]
        for (nodes, cost), wide, narrow in zip(self.boundaries, numbers, numbers, strict=False):
            edges += [(wide, narrow, price * cost)]
            edges += [(vertex[x], wide, np.inf) for x in nodes]
            edges += [(narrow, vertex[x], np.inf) for x in nodes]
        tails, heads, weights = np.array(edges).T
        total = sum(gain for _, gain in self.gains) or 1
        capacities = np.rint(np.minimum(weights / total, 2) * UNITS).astype(np.int32)
        ends, size = np.array([tails, heads], np.int32), next(numbers)
        network = coo_array((capacities, tuple(ends)), shape=(size, size)).tocsr()
        spare = network - maximum_flow(network, SOURCE, SINK).flow
        reached = set(breadth_first_order(spare > 0, SOURCE, return_predecessors=False))
        return frozenset(node for node in self.costs if vertex[node] in reached)
