"""Direct convolutions: choosing the GEMM micro-kernel, and making its step."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from camshaft.codegen import across, fields, movement, strips, thin
from camshaft.codegen.abi import ENUMS
from camshaft.codegen.epilogue import epilogue, is_quick
from camshaft.codegen.fields import Fields, item
from camshaft.codegen.filters import (
    INT32_LIMIT,
    Filters,
    packed,
    panel_of,
    saturating,
    unsaturated,
)
from camshaft.codegen.isa import Isa
from camshaft.codegen.program import MATRICES, Builder, Ref, round_up
from camshaft.ir import Array, Node, Rounding, Shape, ops
from camshaft.ir.window import Pads

FOLDS = (1, 2, 4, 8)
SPLIT_COST = 1.3  # of a step that is a tap of its own, and that every panel then takes
# In multiplications' time: a vector's epilogue and placing a pixel; a lone vector waits for loads.
EPILOGUE_COST, PIXEL_COST, LONE_VECTOR_COST = 5, 4, 1.3
LEAST_COPIED_USES = 512  # of each input: then an unsigned copy beats flipping it for each panel


@dataclass(frozen=True)
class Method:
    """A mode of the kernel, and the input's type for it. `wide` sums may pass 32 bits."""

    mode: str
    x_dtype: np.dtype[Any]
    wide: bool
    offset: int = 0  # what each input has gained when it meets the weights
    step_cost: float = 1.0  # of one vector of weights
    matrices: bool = False

    @property
    def group(self) -> int:
        """The weights in one lane."""
        return {"S8S8": 4, "U8S8": 4, "S16S8": 2, "S16S16": 2}.get(self.mode, 1)


def method_for(
    builder: Builder, node: Node, filters: Filters, per_channel: bool, padded: bool
) -> Method:
    x, isa = node.inputs[0], builder.isa
    # At 8 bits LiteRT's sums wrap, as ours do.
    wide = item(x) > 1 if builder.rounding is Rounding.TFLITE else not filters.fit_32_bits()
    pairs = Method("S16S8", np.dtype(np.int16), wide, step_cost=isa.dot2_cost)
    if per_channel or filters.weights.itemsize > 1:
        return replace(pairs, mode="DW_S16S16" if per_channel else "S16S16")
    if item(x) > 1 or (wide and isa.dot4_saturates):
        return pairs
    cost = isa.dot4_cost * (1 + SPLIT_COST * _split_share(isa, filters))
    if isa.dot4_saturates and cost >= 2 * isa.dot2_cost:
        return pairs
    gains = padded or isa.dot4_saturates or movement.maker(builder, x) is not None
    gains |= node.macs >= LEAST_COPIED_USES * x.size
    mode = "U8S8" if isa.dot4_offset and gains else "S8S8"
    return Method(mode, np.dtype(np.int8), wide, isa.dot4_offset, cost)


def on_the_better_unit(
    builder: Builder, node: Node, method: Method, channels: int, depth: int
) -> tuple[Method, float]:
    """Chooses the vector or the matrix unit, and gives the cost of one group's GEMM."""
    assert isinstance(node.op, ops.Conv)
    isa, window, x_shape = builder.isa, node.op.window, node.inputs[0].shape
    (rows, columns), padded_width = window.kernel, x_shape[2] + sum(window.pads[1::2])
    runs = (rows, columns * depth) if window.dilation[1] == 1 else (rows * columns, depth)
    x_strides = fields.window_strides(window, (0, padded_width, 1))
    grid = fields.grid(node.shape, x_strides, x_strides)
    methods = [method]
    if isa.matrices:
        methods.append(replace(method, mode="S8S8", matrices=True))
    costs = {each: _gemm_cost(isa, each, grid, channels, *runs) for each in methods}
    by_bytes = grid | {"x_pixel": grid["x_pixel"] * x_shape[3]}
    for layout in _thin_layouts(builder, method, channels, by_bytes):
        steps = runs[0] * -(-runs[1] // 4)
        costs[method] = min(costs[method], steps * layout.step_cost(grid["width"]))
    wanted = isa.matrices and builder.tuning.unit(node)
    method = methods[wanted == MATRICES] if wanted else min(methods, key=costs.__getitem__)
    return method, costs[method] * grid["pixels"]


def _split_share(isa: Isa, filters: Filters) -> float:
    """About how many of a panel's steps must be split in two, as they could saturate."""
    if not isa.dot4_saturates:
        return 0.0
    flat = filters.weights.ravel()
    share = saturating(flat[flat.size % 2 :]).sum() / max(flat.size // 2, 1)
    return float(1 - (1 - share) ** (2 * min(isa.panel_vectors * isa.lanes, len(filters.bias))))


def padded_input(builder: Builder, x: Node, pads: Pads, method: Method) -> tuple[Ref, Shape]:
    """The input gains the offset where it is copied or made, if it can, and not at every use."""
    offset = method.offset if method.mode == "U8S8" else 0
    fill = np.array(x.element.zero + offset).astype(method.x_dtype)
    layers = (y.op for y in builder.graph.readers.get(x, ()) if isinstance(y.op, ops.Conv))
    siblings = [op.window.pads for op in layers if op.groups == 1 and any(op.window.pads)]
    if len(siblings) < 2 or pads not in siblings or builder.isa.across:
        return movement.padded_image(builder, x, pads, fill, offset)
    # The branches of a block share one copy, which has the widest of their margins.
    top, left, bottom, right = map(max, *siblings)
    if (key := (x, method.x_dtype, offset)) not in builder.padded:
        widest = top, left, bottom, right
        builder.padded[key] = movement.padded_image(builder, x, widest, fill, offset)
    image, steps = builder.padded[key]
    return image + (top - pads[0]) * steps[1] + (left - pads[1]) * steps[2], steps


def emit(
    builder: Builder,
    node: Node,
    method: Method,
    filters: Filters,
    x: Ref,
    taps: Array,
    y: Ref,
    grid: Fields,
    whole: bool = False,
) -> None:
    """Emits a direct convolution. `taps` holds the offset in x of each kernel row and column."""
    isa, (channels, *_, run) = builder.isa, filters.weights.shape
    if method.mode in ("S8S8", "S16S8") and across.takes(builder, node, filters):
        across.conv(builder, node, filters, x, taps, y, grid)
        return
    if method.group > 1:
        if np.all(np.diff(taps) == run * method.x_dtype.itemsize):
            taps = taps[:, 0]  # a whole row of the kernel is one run
        filters = replace(filters, weights=filters.weights.reshape(channels, taps.size, 1, -1))
        if grid["y_pixel"] == channels * item(node):
            folded, folded_grid, cost = _folded(isa, method, filters, grid)
            layout = _thin_layout(builder, method, filters, grid, cost)
            if layout and item(node) == 1 and is_quick(builder, node, filters):
                signed = method.mode == "S8S8"
                thin.emit(builder, node, layout, filters, x, taps, y, grid, signed=signed)
                return
            filters, grid = folded, folded_grid
    channels = len(filters.bias)
    weights = filters.weights.reshape(channels, taps.size, -1)
    panel, tap_count, depth = (
        panel_for(builder, node, channels),
        taps.size,
        -(-weights.shape[2] // method.group),
    )
    split_count, cut, mode, group = 0, {}, method.mode, method.group
    if _takes_squares(isa, method, grid, depth):
        mode, group, depth = "S8S8_2X2", 8, round_up(depth, 2)
    if method.matrices:
        cut = strips.layout(grid, depth)
        depth = round_up(depth, cut["slab"])
        weights = np.pad(weights, [(0, 0), (0, 0), (0, 4 * depth - weights.shape[2])])
        bias = filters.bias_for(node.inputs[0].element.zero).astype(np.int32)
        cut["bias"] = builder.constant(np.pad(bias, (0, -channels % isa.lanes)))
    if method.group == 4 and isa.dot4_saturates:
        weights, taps = unsaturated(weights, taps.ravel(), panel * isa.lanes)
        split_count = taps.shape[1] - tap_count
    zero = node.inputs[0].element.zero + method.offset
    # The most that one lane can gain in a step bounds how many steps fit 32 bits.
    gain = method.group * ((1 << 8 * item(node) - 1) + method.offset) * 128 * weights.itemsize
    emit_step(
        builder,
        channels,
        panel,
        mode=mode,
        x=x,
        y=y,
        weights=builder.constant(packed(weights, group, isa.lanes, panel)),
        taps=builder.constant(taps, np.int32),
        tap_count=tap_count,
        depth=depth,
        split_count=split_count,
        flush=(INT32_LIMIT - 1) // gain if method.wide else 0,
        grid=grid,
        strips=cut,
        epilogue=epilogue(builder, node, filters, zero, wide=method.wide, whole=whole),
    )


def _takes_squares(isa: Isa, method: Method, grid: Fields, depth: int) -> bool:
    """Whether i8mm pays: it takes pixels in pairs, and a run's lanes too."""
    fills = grid["pixels"] > 1 and depth > 1
    return isa.squares and method.mode == "S8S8" and not method.wide and fills


def _thin_layouts(
    builder: Builder, method: Method, channels: int, grid: Fields
) -> list[thin.Layout]:
    plain = method.group == 4 and not (method.wide or method.matrices)
    return thin.layouts(builder, channels, grid) if plain else []


def _thin_layout(
    builder: Builder, method: Method, filters: Filters, grid: Fields, to_beat: float
) -> thin.Layout | None:
    """The best one, if a pixel then costs less. The weights are runs."""
    channels, taps, _, run = filters.weights.shape

    def cost(layout: thin.Layout) -> float:
        ends = (EPILOGUE_COST * layout.vectors + PIXEL_COST) * layout.groups / grid["width"]
        return float(taps * -(-run // 4) * layout.step_cost(grid["width"]) + ends)

    layouts = _thin_layouts(builder, method, channels, grid)
    return min((x for x in layouts if cost(x) < to_beat), key=cost, default=None)


def _folded(
    isa: Isa, method: Method, filters: Filters, grid: Fields
) -> tuple[Filters, Fields, float]:
    """Several thin pixels as one, where that fills vectors better; and then the cost of each."""
    channels, rows, run = len(filters.bias), filters.weights.shape[1], filters.weights.shape[3]
    step: int = grid["x_pixel"] // method.x_dtype.itemsize

    def grid_of(fold: int) -> Fields:
        fewer = {key: grid[key] // fold for key in ("width", "pixels")}
        return grid | fewer | {key: grid[key] * fold for key in ("x_pixel", "y_pixel")}

    def cost(fold: int) -> float:
        sizes = fold * channels, rows, run + (fold - 1) * step
        products = _gemm_cost(isa, method, grid_of(fold), *sizes)
        return (products + EPILOGUE_COST * -(-fold * channels // isa.lanes) + PIXEL_COST) / fold

    fold = min((fold for fold in FOLDS if grid["width"] % fold == 0), key=cost)
    if fold == 1:
        return filters, grid, cost(1)
    parts = [
        np.pad(filters.weights, [(0, 0)] * 3 + [(i * step, (fold - 1 - i) * step)])
        for i in range(fold)
    ]
    return replace(filters.repeated(fold), weights=np.concatenate(parts)), grid_of(fold), cost(fold)


def _gemm_cost(isa: Isa, method: Method, grid: Fields, channels: int, taps: int, run: int) -> float:
    """Of one pixel."""
    vectors, depth = -(-channels // isa.lanes), -(-run // method.group)
    if method.matrices:
        return strips.pixel_cost(grid, vectors, taps, depth)
    return max(vectors, LONE_VECTOR_COST) * taps * depth * method.step_cost


def emit_step(builder: Builder, channels: int, panel: int, **arguments: Any) -> None:
    blocks = -(-arguments["grid"]["pixels"] // ENUMS["CONV_BLOCK"])
    if cut := arguments.get("strips"):
        blocks = -(-cut["count"] // cut["together"])
    count = -(-channels // (panel * builder.isa.lanes))
    builder.emit(
        "conv", blocks * count, channels=channels, panel=panel, panel_count=count, **arguments
    )


def panel_for(builder: Builder, node: Node, channels: int) -> int:
    most = builder.isa.panel_vectors
    return panel_of(channels, builder.isa.lanes, min(builder.tuning.unrolling(node) or most, most))
