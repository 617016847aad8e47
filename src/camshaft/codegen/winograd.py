"""Lowering 3x3 convolutions by Winograd's algorithm, where that is exact and pays.

With G for the weights, and B and A as in winograd.h, a tile's sums are A'[(G w G') . (B' x B)]A.
A dilated convolution is a plain one on pixels that lie a dilation apart, so its tiles interleave.
A 16-bit image has each tile twice, once for each of its bytes.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from camshaft.codegen.abi import ENUMS
from camshaft.codegen.epilogue import epilogue
from camshaft.codegen.fields import Fields, is_activation, item
from camshaft.codegen.filters import Filters, packed, panel_of
from camshaft.codegen.program import Builder, round_up
from camshaft.ir import Array, Node, Window, ops

CHUNK_BYTES = ENUMS["WINOGRAD_CHUNK"]
MOST_BLOCK_TILES, LEAST_TASKS = 24, 4
# Of transformed tiles at a time. Wider cores have larger caches, and fewer groups suit threads.
GROUP_BYTES_A_LANE, SHARED_GROUP_BYTES = 1 << 15, 1 << 17
NEAR_BYTES, NEAR_SHARE = 1 << 23, 0.3  # weights that all stay in the cache, and what fetching costs
WIDE_PIXEL_COST = 8  # for each of its two tiles: joining their sums in doubles
LEAST_CROSSED_CHANNELS = 48  # in and out: with fewer, the surplus costs what crossing saves
CROSSED_SUMS = {2: 16, 3: 18}  # in registers, for each panel that has a micro-kernel


@dataclass(frozen=True)
class Form:
    """Tiles of `size` x `size` outputs. Costs are for one vector, in multiplications' time."""

    size: int
    sum_bits: int  # what the factor of 4 or 576 leaves of an int32
    input_cost: int
    output_cost: int
    weight_transform: tuple[tuple[int, int, int], ...]

    @property
    def points(self) -> int:
        return (self.size + 2) ** 2


FORMS = (
    Form(2, 29, 100, 70, ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2))),
    Form(4, 25, 260, 180, ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6))),
)


TILE_SIZES = (1, *(form.size for form in FORMS))


def applies(node: Node) -> bool:
    op = node.op
    if not isinstance(op, ops.Conv) or not is_activation(node):
        return False
    return (op.window.kernel, op.window.stride, op.groups) == ((3, 3), (1, 1), 1)


def best_form(
    builder: Builder, node: Node, filters: Filters, window: Window, direct_cost: float
) -> Form | None:
    """The cheapest form that is wanted or pays, is exact, and has room for its weights."""
    if not applies(node) or builder.isa.across:
        return None
    wanted = builder.tuning.tile_size(node)
    costs = {form: _cost(builder, node, window, form) for form in FORMS}
    for form in sorted(FORMS, key=costs.__getitem__):
        growth = {**builder.growth_bytes, (node.inputs[1], form.size): _growth_bytes(filters, form)}
        fits = sum(growth.values()) <= builder.tuning.spare_weight_bytes
        pays = form.size == wanted if wanted else costs[form] < direct_cost
        if fits and pays and filters.weigh_at_most(((1 << form.sum_bits) - 1) // 128):
            return form
    return None


def _growth_bytes(filters: Filters, form: Form) -> int:
    return filters.weights.size // 9 * (2 * form.points - 9)


def _cost(builder: Builder, node: Node, window: Window, form: Form) -> float:
    isa, depth = builder.isa, node.inputs[0].shape[3]
    rows, columns = _corners(node, window, form)
    tiles = item(node) * node.shape[0] * len(rows) * len(columns)
    vectors, pairs = -(-node.shape[3] // isa.lanes), -(-depth // 2)
    products = form.points * vectors * (pairs + 1) * isa.dot2_cost
    transforms = vectors * form.output_cost + -(-pairs // isa.lanes) * form.input_cost
    if item(node) == 2:
        transforms += vectors * form.size**2 * WIDE_PIXEL_COST
    near = builder.weight_bytes * 2 * form.points // 9 <= NEAR_BYTES
    fetching = form.points * vectors * pairs * isa.fetch_cost * (NEAR_SHARE if near else 1)
    return max(tiles * products, fetching) + fetching / 4 + tiles * transforms


def _corners(node: Node, window: Window, form: Form) -> list[Array]:
    """The rows, and the columns, at which tiles start."""
    return [
        np.flatnonzero(np.arange(length) // dilation % form.size == 0)
        for length, dilation in zip(node.shape[1:3], window.dilation, strict=True)
    ]


def lower(builder: Builder, node: Node, filters: Filters, window: Window, form: Form) -> None:
    x, lanes = node.inputs[0], builder.isa.lanes
    builder.growth_bytes[node.inputs[1], form.size] = _growth_bytes(filters, form)
    channels, depth = node.shape[3], x.shape[3]
    panel, crossed = _panel(builder, node)
    points = _transformed(filters.weights, form)
    weights = builder.constant(
        packed(_with_surplus(points) if crossed else points, 2, lanes, panel)
    )
    rows, columns = _corners(node, window, form)
    count, wide = item(node) * node.shape[0] * len(rows) * len(columns), item(node) == 2
    sums = CROSSED_SUMS[panel] if crossed else 4 * ENUMS["CONV_ROWS"]
    whole = sums // max(panel, 2)  # as many tiles as the registers hold
    chunks = -(-2 * depth // CHUNK_BYTES)
    tile_bytes, product_bytes = form.points * chunks * CHUNK_BYTES, form.points * panel * 4 * lanes
    block = min(ENUMS["PRODUCT_BYTES"] // product_bytes // whole * whole, MOST_BLOCK_TILES)
    spare_bytes = tile_bytes + (3 * form.points * CHUNK_BYTES if crossed else 0)  # see `_spacing`
    stacked = (ENUMS["WINOGRAD_BYTES"] - spare_bytes) // (tile_bytes + product_bytes)
    stacked = min(stacked // whole * whole, block)
    image: Fields = dict(zip(("height", "width", "channels"), x.shape[1:], strict=True))
    image.update(top=window.pads[0], left=window.pads[1], fill=x.element.zero)
    layout: Fields = {
        "rows": builder.constant(rows, np.int32),
        "columns": builder.constant(columns, np.int32),
        "size": form.size,
        "wide": wide,
        "row_count": len(rows),
        "column_count": len(columns),
        "row_step": window.dilation[0],
        "column_step": window.dilation[1],
    }
    source, zero = builder.operand(x), x.element.zero - (128 if wide else 0)
    multiply = partial(
        builder.emit,
        "winograd",
        y=builder.result(node),
        weights=weights,
        height=node.shape[1],
        width=node.shape[2],
        channels=channels,
        depth=-(-depth // 2),
        panel=panel,
        epilogue=epilogue(builder, node, filters, zero, wide=wide, whole=True),
    )
    # Where a task can keep its own tiles, threads pass none between them.
    cached = weights.buffer.size_bytes <= GROUP_BYTES_A_LANE * lanes
    if stacked and cached and count >= LEAST_TASKS * stacked:
        tiles = {**layout, **_spacing(stacked, chunks, crossed), "count": count}
        multiply(-(-count // stacked), x=source, block=stacked, image=image, tiles=tiles)
        return
    group = _group_size(builder, x, weights.buffer.size_bytes, tile_bytes, block)
    layout |= _spacing(min(group, count), chunks, crossed)
    transformed = builder.scratch(form.points * layout["point_bytes"])
    for start in range(0, count, group):
        tiles = {**layout, "start": start, "count": min(group, count - start)}
        arguments = {"x": source, "y": transformed, "image": image, "tiles": tiles}
        builder.emit("winograd_input", tiles["count"], 2, **arguments)
        tasks = -(-tiles["count"] // block) * -(-channels // (panel * lanes))
        multiply(tasks, x=transformed, block=block, tiles=tiles)


def _panel(builder: Builder, node: Node) -> tuple[int, bool]:
    """The vectors in a panel, and whether their products are crossed."""
    lanes, channels = builder.isa.lanes, node.shape[3]
    vectors = -(-channels // lanes)
    crosses = builder.tuning.crosses and lanes == 16
    crosses &= min(channels, node.inputs[0].shape[3]) >= LEAST_CROSSED_CHANNELS
    usual = 3 if (vectors <= 3 and lanes > 8) or (crosses and vectors % 2) else 2
    most = min(builder.tuning.unrolling(node) or usual, builder.isa.panel_vectors)
    panel = panel_of(channels, lanes, most)
    return panel, crosses and panel in CROSSED_SUMS and vectors % panel != 1


def _group_size(builder: Builder, x: Node, weight_bytes: int, tile_bytes: int, block: int) -> int:
    """How many to transform at once: few for the arena, but enough for a pass of all weights."""
    room_bytes = max(x.nbytes, builder.largest_tensor_bytes // 2)
    group_bytes = max(min(GROUP_BYTES_A_LANE * builder.isa.lanes, room_bytes), weight_bytes // 2)
    blocks = 2 if group_bytes >= SHARED_GROUP_BYTES else 1  # an even count suits two threads
    return round_up(max(group_bytes // tile_bytes, 1), blocks * block)


def _spacing(tiles: int, chunks: int, crossed: bool) -> Fields:
    chunk_bytes = (tiles | 1) * CHUNK_BYTES  # odd, or the points would share cache sets
    end = chunks * chunk_bytes
    if not crossed:
        return {"point_bytes": end, "chunk_bytes": chunk_bytes}
    lines = -(-(end + 4 * tiles) // CHUNK_BYTES) | 1
    return {
        "point_bytes": lines * CHUNK_BYTES,
        "chunk_bytes": chunk_bytes,
        "surpluses": end,
    }


def _with_surplus(points: Array) -> Array:
    """Each point's weights after the surplus of their crossed products, negated: see crossed.h."""
    padded = np.pad(points, [(0, 0), (0, 0), (2, points.shape[2] % 2)])
    pairs = padded[:, :, 2:].reshape(*points.shape[:2], -1, 2)
    lanes, per_chunk = np.arange(pairs.shape[2] - 2), CHUNK_BYTES // 4
    firsts = lanes[(lanes % per_chunk % 3 == 0) & (lanes % per_chunk + 2 < per_chunk)]
    surplus = np.einsum(
        "oplh,oplh->op", pairs[:, :, firsts], pairs[:, :, firsts + 1], dtype=np.int32
    )
    padded.view(np.int32)[:, :, 0] = -surplus
    return padded


def _transformed(weights: Array, form: Form) -> Array:
    """[out, point by columns, in]. At most 12 x 12 x 128, which floats and 16 bits hold."""
    transform = np.array(form.weight_transform, np.float32)
    flat = weights.swapaxes(1, 2).reshape(len(weights), 9, -1).astype(np.float32)
    return np.asarray((np.kron(transform, transform) @ flat).astype(np.int16))
