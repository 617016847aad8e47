"""Sampling in a large batch of small images, as a look-up in a correlation volume does.

An NPU samples each image of a batch in a call of its own. Stacked one above another, with a row of
zeros between them, many images are one.
"""

from math import prod

import numpy as np

from camshaft.ir import Array, Graph, Node, Outcome, Shape, Uses, build, ops, rewrite, rule, walk
from camshaft.passes.driver import in_floats, is_float, to_fixed_point
from camshaft.passes.fold import fold_constants
from camshaft.passes.layout import merge_moves
from camshaft.passes.rewrites.correlation import on_features
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite
from camshaft.passes.weights import is_layer

LEAST_BATCH = 256
MOST_ROWS = 512  # of a stack: a grid of 16 bits then has 128 steps to a pixel


def _in_stacks(graph: Graph, chosen: Chosen) -> Graph:
    changed = rewrite(graph, _sample_in_stacks, chosen=chosen)
    if changed is graph:
        return graph
    changed = to_fixed_point(to_fixed_point(changed, on_features), merge_moves, fold_constants)
    return rewrite(changed, _product_by_stack)


STACKED_IMAGES = Rewrite("small images in stacks", _in_stacks, exact=False, always=True)


@rule(guard=in_floats)
def _sample_in_stacks(node: Node, op: ops.GridSample, _: Uses) -> Outcome:
    x, grid = node.inputs
    batch, height, width, channels = x.shape
    if batch < LEAST_BATCH:
        return None
    pitch = height + (op.padding == "zeros")
    fitting = range(2, MOST_ROWS // pitch + 1)
    count = max((n for n in fitting if batch % n == 0), default=0)
    if not count or height == 1:
        return "its images are too tall to stack, or their count has no divisor"
    padded = build.pad(x, [(0, 0), (0, pitch - height), (0, 0), (0, 0)])
    stacks = build.reshape(padded, (-1, count * pitch, width, channels))

    # A place is held to its own image, where that is 0 to 1, and then moved to it in the stack.
    lows, highs = np.transpose([_limits(op, width), _limits(op, height)])
    spans, points = highs - lows, grid.shape[1] * grid.shape[2]
    within = _mapped(grid, (1, batch // count, count, -1), 1 / spans, -lows / spans)
    own, whole = (op.pixel_map(rows)[0] for rows in (height, count * pitch))
    tops = ((lows[1] + 1) * own + np.arange(count) * pitch) / whole - 1
    moved = build.binary("mul", within, np.tile(spans * [1, own / whole], points))
    moved = build.binary(
        "add", moved, np.tile(np.stack(np.broadcast_arrays(lows[0], tops), 1), points)
    )
    places = build.reshape(moved, (batch // count, *_oblong(count * points), 2))
    return build.reshape(node.on(stacks, places), node.shape)


@rule()
def _product_by_stack(node: Node, op: ops.Reshape, _: Uses) -> Outcome:
    """A large tensor is reshaped quickly only within each image, so its rows are batched first."""
    (product,), count = node.inputs, node.shape[0]
    if not isinstance(product.op, ops.MatMul) or node.rank != 4 or node.shape[3] != 1:
        return None
    a, b = product.inputs
    if a.shape[-2] % count or prod(product.shape[:-2]) > 1 or count == 1:
        return None
    rows = build.reshape(a, (count, 1, -1, a.shape[-1]))
    return node.on(product.on(rows, build.with_rank(b, 4)))


def _limits(op: ops.GridSample, size: int) -> Array:
    """The places beyond which the result no longer changes, or any two where it never does."""
    gain, inset = op.pixel_map(size)
    return (np.array(op.pixel_limits(size)) + inset) / gain - 1 if size > 1 else np.array([-3, 3])


def _oblong(points: int) -> tuple[int, int]:
    """Few long rows, as an NPU works along them."""
    rows = max(n for n in range(1, 9) if points % n == 0)
    return rows, points // rows


def _mapped(grid: Node, layout: Shape, gain: Array, shift: Array) -> Node:
    """gain x grid + shift, held between 0 and 1, with each image's places as one pixel's channels.

    Where they lie around one centre, a 1x1 convolution spreads that, and no broadcast is left.
    """
    batch, points = grid.shape[0], grid.shape[1] * grid.shape[2]
    gain, shift = np.tile(gain, points), np.tile(shift, points)
    if grid.constant:
        places = np.clip(grid.value.reshape(batch, -1) * gain + shift, 0, 1)
        return build.constant(places.reshape(layout))
    if found := _around_centres(grid):
        centres, matrix, offsets = found
        weights = (matrix * gain).T[:, None, None, :]
        mapped = build.conv(build.reshape(centres, layout), weights, offsets * gain + shift)
    else:
        mapped = build.binary("add", build.binary("mul", build.reshape(grid, layout), gain), shift)
    return ops.with_clamp(mapped, 0, 1)


def _around_centres(grid: Node) -> tuple[Node, Array, Array] | None:
    """(centres, matrix, offsets), if the grid [batch, n] is centres [batch, 2] @ matrix + offsets.

    The centres are the nearest tensor of that size from which linear steps make all of the grid.
    """
    batch = grid.shape[0]
    order, ends = walk([grid]), {grid}
    for node in reversed(order):
        if ends == {node} and node.size == 2 * batch and node.shape[-1] == 2:
            return _fitted(grid, node)
        if node in ends:
            if not _is_linear(node):
                return None
            ends = (ends - {node}) | {x for x in node.inputs if not x.constant}
    return None


def _is_linear(node: Node) -> bool:
    """Whether it is linear in what varies, but for a constant."""
    op, varying = node.op, [not x.constant for x in node.inputs]
    if not node.inputs or not is_float(node) or ops.clamp_of(op) != ops.UNCLAMPED:
        return False
    if isinstance(op, ops.Conv):
        return not is_layer(node)
    scales = (ops.applies(op, "mul") and not all(varying)) or (
        ops.applies(op, "div") and not varying[1]
    )
    moves = isinstance(op, ops.Movement) and not isinstance(op, ops.MaxPool)
    return scales or moves or ops.applies(op, "add", "sub")


def _fitted(grid: Node, centres: Node) -> tuple[Node, Array, Array] | None:
    """Reads the linear map off its values, and checks it on random centres."""
    batch = grid.shape[0]

    def at(places: Array) -> Array:
        values = {centres: np.broadcast_to(places, (batch, 2)).reshape(centres.shape)}
        for node in walk([grid], [centres]):
            operands = (values[x] for x in node.inputs)
            values[node] = np.asarray(node.op.evaluate(*operands), np.float64)
        return values[grid].reshape(batch, -1)

    offsets = at(np.zeros(2))[0]
    matrix = np.stack([at(unit)[0] - offsets for unit in np.eye(2)])
    trial = np.random.default_rng(0).normal(size=(batch, 2))
    fits = np.allclose(at(trial), trial @ matrix + offsets, rtol=1e-6, atol=1e-6)
    return (centres, matrix, offsets) if fits else None
