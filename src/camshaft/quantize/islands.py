"""Which nodes should work at 16 bits, and which of those in FP16, at a price of time in noise.

A tensor loses its noise only if all that make and read it are wide. Each wide node costs time, and
so does each tensor on the boundary of an island, which must be converted. The best choice is then a
minimum cut, with the wide nodes on the source's side. FP16 is a second vertex for each node, which
can only be chosen with the first (Ishikawa's construction). So is a wide input, for a layer that
can make 16 bits from 8.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

import numpy as np

from camshaft.ir import Node

UNITS = 10**8  # for the most that can flow, as the solver takes 32-bit integers
SOURCE, SINK = 0, 1


@dataclass(frozen=True)
class InFp16:
    node: Node


@dataclass(frozen=True)
class WideInput:
    node: Node


Upgrade: TypeAlias = Node | InFp16 | WideInput  # a bare node stands for its being wide


@dataclass(frozen=True)
class Islands:
    gains: Sequence[tuple[Collection[Upgrade], float]]  # if all of these are chosen
    costs: Mapping[Upgrade, float]  # if it is chosen
    boundaries: Sequence[tuple[Collection[Upgrade], float]]  # if some are chosen, and some not

    def best(self, price: float) -> frozenset[Upgrade]:
        """The smallest choice with the most gain less `price` times its cost."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import breadth_first_order, maximum_flow

        numbers = count(SINK + 1)
        vertex = dict(zip(self.costs, numbers, strict=False))
        edges = [(vertex[node], SINK, price * cost) for node, cost in self.costs.items()]
        edges += [
            (vertex[x], vertex[x.node], np.inf) for x in vertex if isinstance(x, InFp16 | WideInput)
        ]
        for (nodes, gain), tensor in zip(self.gains, numbers, strict=False):
            edges += [(SOURCE, tensor, gain), *((tensor, vertex[x], np.inf) for x in nodes)]
        for (nodes, cost), wide, narrow in zip(self.boundaries, numbers, numbers, strict=False):
            edges += [(wide, narrow, price * cost)]
            edges += [(vertex[x], wide, np.inf) for x in nodes]
            edges += [(narrow, vertex[x], np.inf) for x in nodes]
        tails, heads, weights = np.array(edges).T
        costs = (*self.costs.values(), *(cost for _, cost in self.boundaries))
        dearest = price * sum(cost for cost in costs if cost < np.inf)
        total = min(sum(gain for _, gain in self.gains), dearest or np.inf) or 1
        capacities = np.rint(np.minimum(weights / total, 2) * UNITS).astype(np.int32)
        ends, size = np.array([tails, heads], np.int32), next(numbers)
        network = coo_array((capacities, tuple(ends)), shape=(size, size)).tocsr()
        spare = network - maximum_flow(network, SOURCE, SINK).flow
        reached = set(breadth_first_order(spare > 0, SOURCE, return_predecessors=False))
        return frozenset(node for node in self.costs if vertex[node] in reached)
