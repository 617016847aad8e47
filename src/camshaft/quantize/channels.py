"""Which channels can be scaled, and which others must be scaled with them.

A convolution can give each output channel any positive factor, and can take any factor out of
each input channel. Between two convolutions a factor survives every operator with f(s x) = s f(x).
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from camshaft.ir import Array, Graph, Node, integer, ops
from camshaft.passes.weights import is_float_conv

FIXED = 0  # the class of the channels that cannot be scaled
Tie: TypeAlias = tuple[Array, Array | int]  # numbers of channels, and those that they go with


def numbered(tensors: Iterable[Node]) -> dict[Node, Array]:
    """A number for each channel of each tensor. None is `FIXED`."""
    ids: dict[Node, Array] = {}
    count = 1
    for node in tensors:
        ids[node] = count + np.arange(node.shape[-1] if node.rank else 1)
        count += len(ids[node])
    return ids


def connected(ids: Mapping[Node, Array], ties: Iterable[Tie]) -> dict[Node, Array]:
    """A class for each channel, which it shares with those that it is tied to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = 1 + sum(map(len, ids.values()))
    pairs = [np.broadcast_arrays(*tie) for tie in ((np.array([FIXED]), FIXED), *ties)]
    ends = np.concatenate(pairs, axis=1)
    links = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(count, count))
    labels = connected_components(links, directed=False)[1]
    return {node: labels[own] for node, own in ids.items()}


def classes(
    graph: Graph, tensors: Collection[Node], rescaled: Mapping[Node, Array]
) -> dict[Node, Array]:
    """A class for each channel of each tensor; a class has one factor.

    A `rescaled` activation lets factors through, one for each of the given groups of its channels.
    """
    ids, edges = numbered(tensors), [*graph.inputs, *graph.outputs.values()]
    ties: list[Tie] = [(ids[node], FIXED) for node in edges if node in ids]
    gates = {decomposed_gate(node) for node in rescaled}
    for node in graph.operations:
        if node in gates:
            ties += [(ids[node], FIXED)]
        elif node in rescaled:
            firsts = np.unique(rescaled[node], return_index=True)[1]
            ties += [(ids[node], ids[node][firsts[rescaled[node]]])]
            ties += [(ids[node], ids[x]) for x in node.inputs if x not in gates and not node.macs]
        elif node in ids and (passed := list(_ties(node, ids))):
            ties += passed
        else:
            ties += [(ids[x], FIXED) for x in (node, *node.inputs) if x in ids]
    return connected(ids, ties)


def decomposed_gate(node: Node) -> Node | None:
    """g(x), if the node is x g(x)."""
    if node.op != ops.Binary("mul"):
        return None
    pairs = (node.inputs, node.inputs[::-1])
    return next((g for x, g in pairs if isinstance(g.op, ops.Unary) and g.inputs == (x,)), None)


def sets_scale(graph: Graph, node: Node) -> bool:
    """Whether a tensor's own range sets a scale: what only a Concat reads takes the Concat's."""
    readers = graph.readers[node]
    if len(readers) == 1 and isinstance(readers[0].op, ops.Concat):
        return False
    return isinstance(node.op, ops.Concat) or not integer.only_picks(node.op)


def _ties(node: Node, ids: Mapping[Node, Array]) -> Iterator[Tie]:
    """Pairs of channels that need the same factor. None at all: the node lets no factor pass."""
    op, own = node.op, ids[node]
    if is_float_conv(node):
        yield own, own if ops.is_homogeneous(ops.clamp_of(op)) else FIXED
        return
    scaled, coupling = op.homogeneous_in(node), op.coupling(node) if node.rank else {}
    if not scaled or not all(i in coupling and node.inputs[i] in ids for i in scaled):
        return
    for index, x in enumerate(node.inputs):
        if index in scaled:
            made, read = coupling[index]
            yield own[made], ids[x][read]
        elif x in ids:
            yield ids[x], FIXED
