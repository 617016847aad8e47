"""Channels that are only picked and joined stay where they are, and the next weights move.

In a ShuffleNet half the channels pass each block untouched. They are followed back through any
number of blocks, to the layers that made them.
"""

from dataclasses import replace
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from camshaft.ir import Array, Graph, Node, build, ending_in, ops
from camshaft.passes.rewrites.lanes import is_dense, is_stored, joins_channels, picking, reading
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite

Origin: TypeAlias = tuple[Node, int]  # a tensor, and one of its channels
MOST_CHANNELS = 4096  # that a convolution reads in order to pick some


def _absorb(graph: Graph, chosen: Chosen) -> Graph:
    """A dense layer takes the order into its weights. Others share a 1x1 layer that only picks."""
    origins = _scattered(graph)
    became: dict[Node, Node] = {}
    joined: dict[tuple[Node, ...], Node] = {}
    picked: dict[Node, Node] = {}

    def gathered(x: Node) -> tuple[Node, Array]:
        """The tensors that x is taken from, joined, and the place of each of its channels."""
        parts = tuple(dict.fromkeys(part for part, _ in origins[x]))
        if len(parts) > 1 and parts not in joined:
            whole = build.concat([became[part] for part in parts], 3)
            joined[parts] = replace(whole, sources=x.sources)
        starts = dict(zip(parts, accumulate([0, *(part.shape[3] for part in parts)]), strict=False))
        lanes = np.array([starts[part] + channel for part, channel in origins[x]])
        return joined.get(parts, became[parts[0]]), lanes

    def operand(x: Node) -> Node:
        if x in origins and x not in picked:
            picked[x] = replace(picking(*gathered(x)), sources=x.sources)
        return picked.get(x, became[x])

    for old in graph.nodes:
        if _moves_channels(old) or not any(x in origins for x in old.inputs) or not chosen(old):
            became[old] = old.on(*(became[x] for x in old.inputs))
        elif is_dense(old) and len(set(origins[old.inputs[0]])) == old.inputs[0].shape[3]:
            became[old] = reading(old, *gathered(old.inputs[0]))
        else:
            became[old] = old.on(*map(operand, old.inputs))
    return ending_in(graph, became)


def _scattered(graph: Graph) -> dict[Node, list[Origin]]:
    """The channels of each tensor that took more than joining tensors and cutting out runs."""
    origins: dict[Node, list[Origin]] = {}
    scattered: dict[Node, list[Origin]] = {}
    for node in filter(_moves_channels, graph.operations):
        every = [
            origin
            for x in node.inputs
            for origin in origins.get(x) or [(x, channel) for channel in range(x.shape[3])]
        ]
        own = origins[node] = [every[i] for i in _kept(node)] or every
        uneven = np.any(np.diff(_kept(node)) != 1) or any(x in scattered for x in node.inputs)
        if uneven and sum(x.shape[3] for x in {x for x, _ in own}) <= MOST_CHANNELS:
            scattered[node] = own
    return scattered


def _moves_channels(node: Node) -> bool:
    return is_stored(node) and (joins_channels(node) or bool(_kept(node)))


def _kept(node: Node) -> tuple[int, ...]:
    """The channels that a node picks from an image, if it does nothing else."""
    op = node.op
    if node.rank == 4 and isinstance(op, ops.Gather) and op.axis == 3:
        return op.indices
    if node.rank == 4 and isinstance(op, ops.Slice) and node.shape[:3] == node.inputs[0].shape[:3]:
        return tuple(op.ranges[3])
    return ()


SHUFFLES_INTO_WEIGHTS = Rewrite("shuffles into weights", _absorb, exact=True)
