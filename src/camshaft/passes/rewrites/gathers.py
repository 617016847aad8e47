"""Rows of a table, looked up straight into an image.

A view transformation gathers a list of rows, and then reshapes and transposes it. An NPU must
finish each of those steps before the next. Where the indices have the image's own shape, it makes
a band of the image while it convolves the band before.
"""

from math import prod

import numpy as np

from camshaft.ir import INDEX, Array, Graph, Node, Outcome, Uses, build, ops, rewrite, rule
from camshaft.ir.tiles import spans_of
from camshaft.passes.rewrites.channel_order import SHUFFLES_INTO_WEIGHTS
from camshaft.passes.rewrites.places import origin, tidied
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite, everywhere
from camshaft.passes.shuffle import CHAINED, LARGEST

BAND_VALUES = 1 << 18  # QNN overlaps a look-up of up to about this many with its neighbours
BAND_ROWS = 8  # a band is a multiple of the rows in a block of the NPU's layout
MOST_SLOTS = 32  # look-ups that one pixel's channels come from
LEAST_ROWS = 256  # of a constant look-up; fewer are a shuffle or a padding


def looked_up(table: Node, rows: Array, indices: Node | None = None) -> Node:
    """The image of the table's `rows` [batch, h, w]. With `indices`, those are places in them."""

    def band(numbers: Array) -> Node:
        own = build.constant(numbers, INDEX)
        if indices:
            own = build.take(build.reshape(indices, [-1]), 0, numbers.ravel())
        return build.apply(ops.Take(0), table, build.reshape(own, numbers.shape))

    _, height, width = rows.shape
    tall = max(BAND_VALUES // (width * table.shape[1] * BAND_ROWS), 1) * BAND_ROWS
    images = (
        build.concat([band(image[None, span]) for span in spans_of(height, tall)], 1)
        for image in rows
    )
    return build.concat(list(images), 0)


def _as_look_ups(node: Node) -> Outcome:
    source, found = origin(node)
    if isinstance(source.op, ops.Take):
        (x, indices), axis = source.inputs, source.op.axis
        inner = prod(x.shape[axis + 1 :])
        table = build.reshape(build.move_axis(x, axis, 0), (x.shape[axis], -1))
        outer, rows = np.divmod(found // inner, indices.size)
        lanes = outer * inner + found % inner
    else:
        table, indices = build.reshape(source, (-1, source.shape[-1])), None
        rows, lanes = np.divmod(found, table.shape[1])
    rows, channels = rows.reshape(-1, node.shape[3]), lanes[0, 0, 0]
    # Channels that read one row at a few pixels may do so at all, which is then checked.
    ends = rows[np.linspace(0, len(rows) - 1, MOST_SLOTS, dtype=int)]
    _, leaders, slots = np.unique(ends, return_index=True, return_inverse=True, axis=1)
    leaders, slots = np.sort(leaders), np.argsort(np.argsort(leaders))[slots.ravel()]
    if np.any(lanes != channels) or np.any(rows != rows[:, leaders[slots]]):
        return "its pixels do not hold whole rows"
    if not indices and np.array_equal(rows[:, 0], range(len(rows))):
        return "it only picks channels"
    if len(leaders) > MOST_SLOTS or len(leaders) * table.shape[1] > 2 * node.shape[3]:
        return "a pixel holds too many rows, or too little of each"
    parts = [looked_up(table, rows[:, i].reshape(node.shape[:3]), indices) for i in leaders]
    return build.take(build.concat(parts, 3), 3, slots * table.shape[1] + channels)


def _looks_up(node: Node) -> bool:
    """Whether its values come of a Take, or of a long Gather, by moves alone."""
    while isinstance(node.op, CHAINED):
        if isinstance(node.op, ops.Gather) and len(node.op.indices) >= LEAST_ROWS:
            return True
        node = node.inputs[0]
    return isinstance(node.op, ops.Take)


def _into_images(graph: Graph, chosen: Chosen) -> Graph:
    ends = {
        node.id
        for node in graph.operations
        if node.rank == 4 and node.size <= LARGEST and isinstance(node.op, CHAINED)
        if not all(isinstance(x.op, CHAINED) for x in graph.readers[node])
    }

    @rule()
    def look_up_into_image(node: Node, op: CHAINED, _: Uses) -> Outcome:
        wanted = node.id in ends and node.element.quantized and _looks_up(node)
        return _as_look_ups(node) if wanted else None

    changed = tidied(graph, rewrite(graph, look_up_into_image, chosen=chosen))
    return graph if changed is graph else SHUFFLES_INTO_WEIGHTS.apply(changed, everywhere)


@rule()
def _by_inverse_index(node: Node, op: ops.Scatter, _: Uses) -> Outcome:
    """Only the updates' numbers are scattered, and each row then looks its own up."""
    x, indices, updates = node.inputs
    if op.reduction != "none" or not node.element.quantized or node.shape[1] == 1:
        return None
    count, kept = updates.shape[0], np.arange(x.shape[0])
    if x.constant and np.all(x.value == x.value[:1]):
        x, kept = build.constant(x.value[:1], x.element), np.zeros_like(kept)
    before, numbers = (build.constant(y[:, None], INDEX) for y in (count + kept, np.arange(count)))
    inverse = build.reshape(build.apply(op, before, indices, numbers), [-1])
    return build.apply(ops.Take(0), build.concat([updates, x], 0), inverse)


def _inverted(graph: Graph, chosen: Chosen) -> Graph:
    changed = rewrite(graph, _by_inverse_index, chosen=chosen)
    return graph if changed is graph else _into_images(changed, everywhere)


GATHERS_INTO_IMAGES = Rewrite("gathers straight into images", _into_images, exact=True)
INVERTED_SCATTERS = Rewrite("scatters by an inverse index", _inverted, exact=True, uses_host=True)
