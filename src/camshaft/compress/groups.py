"""Which channels can be removed, and which others must go with them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from camshaft.ir import FLOAT, Array, Graph, Node, ops
from camshaft.passes.weights import is_float_conv
from camshaft.quantize.channels import FIXED, Tie, connected, numbered
from camshaft.quantize.statistics import activations

Axis: TypeAlias = tuple[Node, int]
NONE = -1  # the unit of an index that is not in the group
# Only their couplings say how many channels they have, and `student.py` knows their attributes.
NARROWABLE = (
    ops.Elementwise
    | ops.Movement
    | ops.SPATIAL
    | ops.Reduce
    | ops.InstanceNorm
    | ops.GridSample
    | ops.Take
    | ops.MatMul
)


@dataclass(frozen=True, eq=False)
class Group:
    """Units, such as coupled channels or heads, that each lie in the same tensors.

    Any of them can be removed, as long as one stays.
    """

    kind: str
    size: int
    units: Mapping[Axis, Array]  # for each index along the axis, its unit

    def masks(self, removed: Array) -> dict[Axis, Array]:
        """The indices that stay when these units go."""
        return {axis: ~np.isin(units, removed) for axis, units in self.units.items()}


def mixes_channels(node: Node) -> bool:
    """Whether it is a layer that can make up for a lost input channel from the others."""
    return is_float_conv(node) and 0 not in node.op.coupling(node)


def channel_groups(graph: Graph) -> list[Group]:
    ids = numbered(x for x in activations(graph) if x.rank)
    ties: list[Tie] = [
        (ids[x], FIXED) for x in (*graph.inputs, *graph.outputs.values()) if x in ids
    ]
    ties += [tie for node in graph.operations for tie in _ties(node, ids)]
    classes = connected(ids, ties)
    places: defaultdict[int, list[Node]] = defaultdict(list)
    for node, own in classes.items():
        for each in own[own != FIXED].tolist():
            places[each].append(node)
    alike: defaultdict[tuple[Node, ...], list[int]] = defaultdict(list)
    for each, nodes in places.items():
        alike[tuple(nodes)].append(each)

    def group(nodes: tuple[Node, ...], members: list[int]) -> Group:
        units = np.full(max(places) + 1, NONE)
        units[members] = np.arange(len(members))
        axes = {(x, x.rank - 1): units[classes[x]] for x in dict.fromkeys(nodes)}
        return Group("channels", len(members), axes)

    return [group(nodes, members) for nodes, members in alike.items() if len(members) > 1]


def _ties(node: Node, ids: Mapping[Node, Array]) -> Iterator[Tie]:
    """Pairs of channels that go or stay together."""
    if node not in ids or not _can_narrow(node):
        yield from ((ids[x], FIXED) for x in (node, *node.inputs) if x in ids)
    elif mixes_channels(node):
        groups = node.inputs[0].shape[3] // node.inputs[1].shape[3]
        for x in (node, node.inputs[0]):  # its groups must stay equal
            if x in ids:
                yield ids[x], np.tile(ids[x][: len(ids[x]) // groups], groups)
    else:
        coupling, made_here = node.op.coupling(node), np.ones(node.shape[-1], bool)
        for index, x in enumerate(node.inputs):
            if x in ids and index in coupling:
                made, read = coupling[index]
                made_here[made] = False
                yield ids[node][made], ids[x][read]
            elif x in ids:
                yield ids[x], FIXED
        yield ids[node][made_here], FIXED


def _can_narrow(node: Node) -> bool:
    """Each coupled operand must be a constant or an activation, whose channels can go."""
    if isinstance(node.op, ops.Conv | ops.ConvTranspose) and not is_float_conv(node):
        return False
    if not isinstance(node.op, NARROWABLE):
        return False
    return all(node.inputs[index].element == FLOAT for index in node.op.coupling(node))
