"""Deformable attention with its queries as the pixels of an image, and all else as channels.

As exported, it works on tensors whose last axis is a pair of coordinates or a few points, and
transposes each operand by head. Here a head samples its own channels of the values, its points
land side by side, and 1x1 convolutions spread their weights and add them up.
"""

from itertools import accumulate
from math import prod

import numpy as np

from camshaft.ir import Array, Graph, Node, Outcome, Uses, build, ops, rewrite, rule
from camshaft.passes.rewrites.places import picked, pixels_of, places, rearranged, tidied
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite
from camshaft.passes.rewrites.sampled_sums import sampled_sum

MOST_HEADS = 64


@rule("sum")
def _by_heads(node: Node, op: ops.Reduce, _: Uses) -> Outcome:
    found = sampled_sum(node)
    if not found or not found.factor:
        return None
    heads, _rows, _columns, channels = found.samplers[0].shape
    if heads > MOST_HEADS or len(found.points) % heads:
        return "it has too many heads, or adds over them"
    queries = len(found.points) // heads
    pixels = build.as_image(build.placeholder("", (queries, 1))).shape[:3]
    points, factors = (x.reshape(heads, *pixels, -1) for x in (found.points, found.factor_places))
    starts = list(accumulate((prod(x.shape[:3]) for x in found.samplers), initial=0))
    levels = np.searchsorted(starts, points, "right") - 1
    if np.any(levels != levels[0, 0, 0, 0]):
        return "its queries do not all sample the levels alike"
    terms = []
    for head, level in np.ndindex(heads, len(found.samplers)):
        own = levels[0, 0, 0, 0] == level
        samples = _samples(found.samplers[level], head, points[head][..., own] - starts[level])
        weights = _spread(found.factor, factors[head][..., own], channels) if samples else None
        if not samples or not weights:
            return "its points or their weights do not lie query by query"
        terms.append(build.binary("mul", samples, weights))
    adding = np.kron(np.eye(heads), np.tile(np.eye(channels), points.shape[-1]))
    total = build.dense(build.concat(terms, 3), adding)
    sums, lane = np.divmod(found.result_places, channels)
    head, query = np.divmod(sums, queries)
    return rearranged(total, (query * heads + head) * channels + lane)


def _samples(sampler: Node, head: int, points: Array) -> Node | None:
    """A head's points [1, h, w, n], as the image [1, h, w, n x channels]."""
    (x, grid), pixels = sampler.inputs, points.shape[:3]
    if not points.size or np.any(points // prod(sampler.shape[1:3]) != head):
        return None
    pairs = picked(grid, (2 * points[..., None] + (0, 1)).reshape(*pixels, -1))
    values = picked(x, places(x)[head, None]) or build.take(x, 0, [head])
    if not pairs:
        return None
    sampled = sampler.on(values, build.reshape(pairs, (*pixels[:2], -1, 2)))
    return build.reshape(sampled, (*pixels, -1))


def _spread(factor: Node, wanted: Array, channels: int) -> Node | None:
    """Those weights, each over all the channels of its point."""
    if not (found := pixels_of(factor, wanted)):
        return None
    image, lanes = found[0], np.repeat(found[1], channels)
    if image.constant:
        return build.constant(image.value[..., lanes])
    return build.dense(image, np.eye(image.shape[3])[lanes])


def _apply(graph: Graph, chosen: Chosen) -> Graph:
    return tidied(graph, rewrite(graph, _by_heads, chosen=chosen))


DEFORMABLE_BY_HEADS = Rewrite("deformable attention by heads", _apply, exact=False)
