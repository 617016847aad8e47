"""A graph with some cuts made, and what each of its layers should give."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from camshaft.compress.groups import Axis
from camshaft.ir import FLOAT, Array, Graph, Node, build, ending_in, ops, remap
from camshaft.ir.graph import NEW_ID
from camshaft.passes.weights import is_float_conv


@dataclass(frozen=True)
class Aim:
    """What a tensor should hold before its clamp: a teacher's, through a matrix or in part."""

    teacher: Node
    channels: Array
    matrix: Array | None = None  # [own channel, kept channel]
    hollow: bool = False  # only its time is asked for, so its weights need no values

    def of(self, rows: Array) -> Array:
        kept = rows[:, self.channels]
        return kept if self.matrix is None else kept @ self.matrix.T


Edit: TypeAlias = Callable[[Node, Aim], dict[Node, Aim]]
"""Gives new nodes with their aims, for a node that has been narrowed. The last takes its place."""

StandIn: TypeAlias = Callable[[Node], Node]
"""Gives what a cut would leave of a teacher's tensor, once only its neighbours are refitted."""


@dataclass(frozen=True, eq=False)
class Cut:
    """One way to make a graph cheaper. Of the cuts at one `site`, only one is made."""

    kind: str
    site: Hashable
    noise: float  # what it is predicted to add to the outputs, as a share of their variance
    count: int = 1  # of what it removes or replaces
    kept: Mapping[Axis, Array] = field(default_factory=dict)  # masks
    edits: Mapping[Node, Edit] = field(default_factory=dict)
    stand_ins: Mapping[Node, StandIn] = field(default_factory=dict)


@dataclass(frozen=True)
class Student:
    """Its weights are only a start for `refit`. The nodes that no cut reaches are the teacher's."""

    graph: Graph
    aims: Mapping[Node, Aim]


def cut_down(teacher: Graph, cuts: Iterable[Cut], *, hollow: bool = False) -> Student:
    """With `hollow` it is good only for the cost model, and copies no weights."""
    masks: dict[Node, dict[int, Array]] = {}
    edits: dict[Node, Edit] = {}
    for cut in cuts:
        edits |= cut.edits
        for (node, axis), mask in cut.kept.items():
            own = masks.setdefault(node, {})
            own[axis] = own.get(axis, True) & mask
    became: dict[Node, Node] = {}
    aims: dict[Node, Aim] = {}
    for old in teacher.operations:
        inputs = [became.get(x, x) for x in old.inputs]
        if old in masks or not masks.keys().isdisjoint(old.inputs):
            node = _narrowed(old, inputs, masks, hollow)
        else:
            node = old.on(*inputs)
        if old.rank and (node is not old or old in edits):
            aim = Aim(old, np.flatnonzero(_channels(old, masks)), hollow=hollow)
            made = edits[old](node, aim) if old in edits else {node: aim}
            aims |= made
            *_, node = made
        became[old] = node
    return Student(ending_in(teacher, became), aims)


def simulated(teacher: Graph, cut: Cut) -> Graph:
    """The teacher with the cut's errors. It is no cheaper, but needs no refitting to be run."""
    return remap(teacher, lambda x, old: cut.stand_ins[old](x) if old in cut.stand_ins else x)


def with_own_ids(graph: Graph, teacher: Graph) -> Graph:
    """What a cut has changed gets a new id, and so inherits none of the teacher's statistics."""
    return remap(graph, lambda x, old: x if old in teacher.readers else replace(x, id=NEW_ID))


def _channels(node: Node, masks: Mapping[Node, Mapping[int, Array]]) -> Array:
    return masks.get(node, {}).get(node.rank - 1, np.ones(node.shape[-1], bool))


def _narrowed(
    old: Node, inputs: list[Node], masks: Mapping[Node, Mapping[int, Array]], hollow: bool
) -> Node:
    """The node on operands that have lost indices, and with only its own that stay."""
    op, own, x = old.op, masks.get(old, {}), inputs[0]
    if is_float_conv(old):
        read, made = _channels(old.inputs[0], masks), _channels(old, masks)
        return _narrowed_layer(old, x, read, made, hollow)
    if isinstance(op, ops.Reshape):
        op = ops.Reshape(tuple(int(own[i].sum()) if i in own else n for i, n in enumerate(op.dims)))
    elif isinstance(op, ops.Slice) or (isinstance(op, ops.Gather) and op.axis == old.rank - 1):
        picked = op.coupling(old)[0][1][_channels(old, masks)]
        channels = (np.cumsum(_channels(old.inputs[0], masks)) - 1)[picked]
        if isinstance(op, ops.Slice):
            ranges = [range(x.shape[i]) if i in own else kept for i, kept in enumerate(op.ranges)]
            ranges[-1] = range(x.shape[-1])
            if ranges != list(map(range, x.shape)):
                x = replace(old, op=ops.Slice(tuple(ranges)), inputs=(x,))
        node = build.take(x, -1, channels)
        return node if node is x else replace(node, sources=old.sources)
    operands = (_constant_for(old, i, own) if y.constant else y for i, y in enumerate(inputs))
    return replace(old, op=op, inputs=tuple(operands))


def hollow_layer(layer: Node, x: Node, width: int, depth: int) -> Node:
    """The layer on `x`, with kernels of that depth whose weights take no memory."""
    shape = width, *layer.inputs[1].shape[1:3], depth
    weights = Node(ops.Constant(np.broadcast_to(np.float32(1), shape)), (), FLOAT)
    return _layer_on(layer, x, weights, np.zeros(width))


def _narrowed_layer(old: Node, x: Node, read: Array, made: Array, hollow: bool) -> Node:
    _, weights, bias = old.inputs
    depth = weights.shape[3]
    if hollow:
        return hollow_layer(old, x, int(made.sum()), int(read[:depth].sum()) if depth > 1 else 1)
    kept = weights.value[made]
    if depth > 1:
        kept = kept.compress(read[:depth], axis=3)
    return _layer_on(old, x, build.constant(kept), bias.value[made])


def _layer_on(old: Node, x: Node, weights: Node, bias: Array) -> Node:
    op = old.op
    if isinstance(op, ops.Conv):
        op = replace(op, groups=x.shape[3] // weights.shape[3])
    return replace(old, op=op, inputs=(x, weights, build.constant(bias)))


def _constant_for(node: Node, index: int, masks: Mapping[int, Array]) -> Node:
    constant = node.inputs[index]
    value, coupling = constant.value, node.op.coupling(node)
    for axis, mask in masks.items():
        if axis < node.rank - 1:
            value = value.compress(mask, axis) if value.shape[axis] > 1 else value
        elif index in coupling:
            made, read = coupling[index]
            value = value.take(read[mask[made]], -1)
    return constant if value is constant.value else build.constant(value, constant.element)
