"""A 3-D convolution with its depth folded into the channels.

It is read as a 2-D one on a batch of planes, each joined with shifted copies of its neighbours.
With the planes side by side as channels, a few at a time are one convolution of a run of channels,
and nothing is copied.
"""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from camshaft.ir import Array, Node, Outcome, Uses, build, ops, rule
from camshaft.ir.tiles import spans_of
from camshaft.passes.driver import in_integers
from camshaft.passes.rewrites.lanes import dense_weights, is_dense
from camshaft.passes.rewrites.places import origins
from camshaft.passes.rewrites.rewrite import Rewrite, by_shared_rule
from camshaft.passes.shuffle import CHAINED, LARGEST
from camshaft.passes.weights import blank, for_outputs


def folded_depth(slab_channels: int) -> Rewrite:
    """Each convolution makes as many planes as fill `slab_channels`."""

    @rule(guard=in_integers)
    def fold_depth(node: Node, op: ops.Conv, _: Uses) -> Outcome:
        x, (planes, _height, _width, count) = node.inputs[0], node.shape
        if planes == 1 or x.size > LARGEST or not isinstance(x.behind(CHAINED).op, ops.Concat):
            return None
        if not (found := _side_by_side(x)):
            return "its planes are not the channels of images of their size"
        image, lanes = found
        repeats = any(len(set(own[own >= 0])) < np.sum(own >= 0) for own in lanes)
        if repeats or np.any(lanes.max(axis=1) < 0):
            return "a plane reads a channel twice, or only padding"
        spans = spans_of(planes, max(slab_channels // count, 1))
        folded = build.concat([_slab(node, image, lanes[span]) for span in spans], 3)
        runs = spans_of(planes * count, count)
        return build.concat([build.take(folded, 3, run) for run in runs], 0)

    return Rewrite("depth folded into channels", by_shared_rule(fold_depth), exact=True)


def _side_by_side(x: Node) -> tuple[Node, Array] | None:
    """One image, and for each plane and channel of x its channel there, or -1 for padding."""
    sources, found = origins(x)
    if any(y.constant or y.rank != 4 or y.shape[1:3] != x.shape[1:3] for y in sources):
        return None
    images = [build.take(y, 0, [index]) for y in sources for index in range(y.shape[0])]
    starts = np.array(list(accumulate((y.size for y in images), initial=0)))
    depths, area = np.array([y.shape[3] for y in images]), x.shape[1] * x.shape[2]
    first = found[:, :1, :1]
    which = np.searchsorted(starts, first, "right") - 1
    own, pixels = first - starts[which], np.arange(area).reshape(*x.shape[1:3], 1)
    if np.any(found != np.where(first < 0, -1, first + pixels * depths[which])):
        return None
    lanes = np.where(first < 0, -1, starts[which] // area + own)[:, 0, 0]
    if np.any((first >= 0) & (own >= depths[which])):
        return None
    used = np.array(list(dict.fromkeys(lanes[lanes >= 0].tolist())))
    numbers = np.full(depths.sum() + 1, -1)
    numbers[used] = np.arange(len(used))
    return _in_order(build.concat(images, 3), used), numbers[lanes]


def _in_order(x: Node, channels: Array) -> Node:
    """Those channels. A layer makes them in that order itself."""
    if not is_dense(x) or np.array_equal(channels, range(x.shape[3])):
        return build.take(x, 3, channels)
    return x.on(x.inputs[0], *(for_outputs(y, channels) for y in x.inputs[1:]))


def _slab(layer: Node, image: Node, lanes: Array) -> Node:
    """The layer for those planes, side by side."""
    (_, weights, bias), dense = layer.inputs, dense_weights(layer)
    read = range(lanes[lanes >= 0].min(), lanes.max() + 1)
    value = np.stack([blank(weights, (*dense.shape[:3], len(read)))] * len(lanes))
    for plane, own in zip(value, lanes, strict=True):
        plane[..., own[own >= 0] - read.start] = dense[..., own >= 0]
    outputs = np.tile(np.arange(len(dense)), len(lanes))
    constants = for_outputs(weights, outputs, np.concatenate(value)), for_outputs(bias, outputs)
    assert isinstance(layer.op, ops.Conv)
    op = replace(layer.op, groups=1)
    return replace(layer, op=op, inputs=(build.take(image, 3, read), *constants))
