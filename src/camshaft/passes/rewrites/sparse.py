"""A constant grid or scatter table is a sparse matrix: each result is a weighted sum of a few rows.

Every result gets the same number of slots. A slot is one look-up, and a 1x1 convolution adds the
slots. Where some results have many more terms than others, they get several partial sums, and a
further level adds those.
"""

from functools import cache
from math import prod

import numpy as np

from camshaft.ir import FLOAT, Array, Graph, Node, Outcome, Shape, Uses, build, ops, rewrite, rule
from camshaft.passes.rewrites.gathers import looked_up
from camshaft.passes.rewrites.places import operand_places, origin, rearranged, tidied
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite
from camshaft.passes.rewrites.sampled_sums import sampled_sum
from camshaft.passes.shuffle import CHAINED, LARGEST

SLOTS = (2, 3, 4, 6, 8, 12, 16)
ROW_COST = 1  # of a partial sum, in look-ups
WIDTH = 64  # of an image of partial sums


def sparse_product(
    table: Node, sums: Array, rows: Array, weights: Array | None, pixels: Shape, blank: int
) -> Node:
    """The image whose pixel `sums[i]` has the term `weights[i]` x row `rows[i]` of the table.

    An empty slot reads the row `blank`. Without weights they are all 1, and that row must be zero.
    """
    channels, counts = table.shape[1], np.bincount(sums, minlength=prod(pixels))
    slots = _best_slots(counts)
    last = slots >= counts.max()
    partials = np.ones_like(counts) if last else -(-counts // slots)
    shape = pixels if last else (1, partials.sum() // WIDTH + 1, WIDTH)  # which ends in a zero
    order = np.argsort(sums, kind="stable")
    ranks = np.arange(len(sums)) - np.repeat(np.cumsum(counts) - counts, counts)
    cells = ranks % slots, np.repeat(np.cumsum(partials) - partials, counts) + ranks // slots

    def by_slot(values: Array, fill: int) -> Array:
        filled = np.full((slots, prod(shape)), fill, values.dtype)
        filled[cells] = values[order]
        return filled.reshape(slots, *shape)

    terms = [looked_up(table, slot) for slot in by_slot(rows, blank)]
    if weights is not None:
        pairs = zip(terms, by_slot(weights, 0)[..., None], strict=True)
        terms = [build.binary("mul", *pair) for pair in pairs]
    total = build.concat(terms, 3)
    total = build.dense(total, np.tile(np.eye(channels), slots)) if slots > 1 else total
    if last:
        return total
    owners = np.repeat(np.arange(len(counts)), partials)
    table = build.reshape(total, (-1, channels))
    return sparse_product(table, owners, np.arange(len(owners)), None, pixels, len(owners))


def _best_slots(counts: Array) -> int:
    """The slots of this level that leave the fewest look-ups on all."""
    sizes, often = np.unique(counts, return_counts=True)

    @cache
    def best(merged: int) -> tuple[int, int]:
        most = max(int(-(-sizes[-1] // merged)), 1)
        plans = [(len(counts) * most, most)] if most <= SLOTS[-1] else []
        for slots in (x for x in SLOTS if x < most):
            partials = int(-(-sizes // (merged * slots)) @ often)
            plans.append((partials * (slots + ROW_COST) + best(merged * slots)[0], slots))
        return min(plans)

    return best(1)[1]


def _squarish(count: int) -> Shape:
    return build.as_image(build.placeholder("", (count, 1))).shape[:3]


@rule()
def _scatter_as_sums(node: Node, op: ops.Scatter, _: Uses) -> Outcome:
    x, indices, updates = node.inputs
    if op.reduction != "add" or not indices.constant or node.element != FLOAT:
        return None
    count = x.shape[0]
    kept = np.flatnonzero((indices.value >= -count) & (indices.value < count))
    padded = build.pad(build.as_image(updates), [(0, 0), (0, 1), (0, 0), (0, 0)])
    images, rows = _outer_product(updates) or (padded, np.arange(updates.shape[0] + 1))
    table, sums = build.reshape(images, (-1, node.shape[1])), indices.value[kept] % count
    total = sparse_product(table, sums, rows[kept], None, _squarish(count), rows[-1])
    total = build.reshape(total, node.shape)
    return total if x.constant and not x.value.any() else build.binary("add", total, x)


def _outer_product(updates: Node) -> tuple[Node, Array] | None:
    """Lift-splat's features times each of a pixel's depths, as an image for each depth.

    A last one is zero. It also gives the pixel that holds each update, and then one of zeros.
    """
    if updates.behind(CHAINED).op != ops.Binary("mul") or updates.size > LARGEST:
        return None
    product, found = origin(updates)
    for pair in (product.inputs, product.inputs[::-1]) if product is not updates else ():
        (features, lanes), (depths, bins) = (_read(product, x, found) for x in pair)
        if features.shape[:-1] != depths.shape[:-1] or not features.rank:
            continue
        channels, count, width = updates.shape[1], depths.shape[-1], features.shape[-1]
        (pixels, own), kept = np.divmod(bins[:, :1], count), lanes[0] % width
        if np.all(bins == bins[:, :1]) and np.all(lanes == pixels * width + kept):
            features, depths = (x if x.rank == 4 else build.as_image(x) for x in (features, depths))
            features = build.take(features, 3, kept)
            spread = (np.tile(row, (channels, 1, 1, 1)) for row in np.eye(count + 1, count))
            lifted = [build.binary("mul", features, build.conv(depths, x)) for x in spread]
            area = features.size // channels
            return build.concat(lifted, 0), np.append(own * area + pixels, count * area)
    return None


def _read(product: Node, operand: Node, wanted: Array) -> tuple[Node, Array]:
    source, found = origin(operand)
    return source, found.ravel()[operand_places(product, operand, wanted)]


def _sampled(sampler: Node, points: Array, factors: Array | float, pixels: Shape) -> Node:
    """The sums [pixels, terms] of those points of a constant grid, times their factors."""
    (x, grid), op = sampler.inputs, sampler.op
    assert isinstance(op, ops.GridSample)
    rows, columns, weights = op.taps(grid.value, *x.shape[1:3])
    images = np.arange(x.shape[0])[:, None, None]
    read = np.ravel_multi_index((images, rows, columns), x.shape[:3])
    read, weights = (y.reshape(len(y), -1).T[points] for y in (read, weights))
    weights = weights * np.expand_dims(factors, -1)
    kept = np.nonzero(weights)
    table = build.reshape(x, (-1, x.shape[3]))
    return sparse_product(table, kept[0], read[kept], weights[kept], pixels, 0)


@rule("sum")
def _summed_grid_as_sums(node: Node, op: ops.Reduce, _: Uses) -> Outcome:
    """The sum over the cameras joins the sum over the taps, so an unseen point costs nothing."""
    found = sampled_sum(node)
    if not found or len(found.samplers) > 1 or not found.samplers[0].inputs[1].constant:
        return None
    if found.factor and not found.factor.constant:
        return "its weights are computed"
    (sampler,), count = found.samplers, len(found.points)
    factors = found.factor.value.ravel()[found.factor_places] if found.factor else 1
    pixels = (1, *sampler.shape[1:3]) if prod(sampler.shape[1:3]) == count else _squarish(count)
    return rearranged(_sampled(sampler, found.points, factors, pixels), found.result_places)


@rule()
def _grid_as_sums(node: Node, op: ops.GridSample, _: Uses) -> Outcome:
    if not node.inputs[1].constant or node.element != FLOAT:
        return None
    points = np.arange(prod(node.shape[:3]))[:, None]
    return _sampled(node, points, 1, node.shape[:3])


def _as_sums(graph: Graph, chosen: Chosen) -> Graph:
    changed = rewrite(graph, _scatter_as_sums, _summed_grid_as_sums, chosen=chosen)
    return tidied(graph, rewrite(changed, _grid_as_sums, chosen=chosen))


TABLES_AS_SUMS = Rewrite("constant grids and scatters as sums of gathers", _as_sums, exact=False)
