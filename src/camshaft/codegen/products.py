"""Lowering convolutions and matrix products."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from camshaft.codegen import depthwise, fields, movement, winograd
from camshaft.codegen.abi import ENUMS
from camshaft.codegen.fields import Fields, item, strides
from camshaft.codegen.filters import (
    INT32_LIMIT,
    Filters,
    filters_of,
    packed,
    panel_of,
    saturating,
    unsaturated,
)
from camshaft.codegen.finish import finish
from camshaft.codegen.isa import Isa
from camshaft.codegen.program import Builder, Ref, round_up
from camshaft.ir import Array, Node, Rounding, Shape, build, integer, ops
from camshaft.ir.window import Pads

WIDENED_BYTES = 1 << 18  # of a matrix at a time, so that they stay in the cache
FOLDS = (1, 2, 4, 8)
SPLIT_COST = 1.3  # of a step that is a tap of its own, and that every panel then takes
# In multiplications' time: finishing a vector and placing a pixel; a lone vector waits for loads.
FINISH_COST, PIXEL_COST, LONE_VECTOR_COST = 5, 4, 1.3


@dataclass(frozen=True)
class Method:
    """A mode of the kernel, and the input's type for it. `wide` sums may pass 32 bits."""

    mode: str
    x_dtype: np.dtype[Any]
    wide: bool
    offset: int = 0  # what each input has gained when it meets the weights
    step_cost: float = 1.0  # of one vector of weights

    @property
    def group(self) -> int:
        """The weights in one lane."""
        return {"QUADS": 4, "OFFSET_QUADS": 4, "PAIRS": 2, "LONG_PAIRS": 2}.get(self.mode, 1)


def conv(builder: Builder, node: Node, op: ops.Conv) -> None:
    x, filters, window, groups = node.inputs[0], filters_of(node), op.window, op.groups
    if groups > 1 and x.shape[3] <= builder.isa.lanes // 2 and window.stride[1] > 1:
        filters, groups = _ungrouped(filters, groups), 1  # too few channels to fill a vector
    per_group, group_depth = node.shape[3] // groups, filters.weights.shape[3]
    singles = groups > 1 and group_depth == 1
    if singles and per_group > 1:
        repeat = ops.Gather(3, tuple(channel // per_group for channel in range(node.shape[3])))
        x = build.apply(repeat, x)
        movement.gather(builder, x, repeat)
    method = _method(builder, node, filters, singles, any(window.pads))
    if item(x) == filters.weights.itemsize == 1 and not method.wide:
        if singles:
            return depthwise.lower(builder, node, x, filters, window)
        runs = (3, 3 * group_depth) if window.dilation[1] == 1 else (9, group_depth)
        direct = prod(node.shape[:3]) * _products_cost(builder.isa, method, per_group, *runs)
        if form := winograd.best_form(builder, node, filters, window, direct):
            return winograd.lower(builder, node, filters, window, form)
    image, x_strides = _image(builder, x, window.pads, method)
    y, y_strides = builder.result(node), strides(node.shape, item(node))
    grid = fields.grid(node.shape, fields.window_strides(window, x_strides), y_strides)
    taps = fields.tap_offsets(window, x_strides)
    if singles:
        return _emit(builder, node, method, filters, image, taps, y, grid)
    for group in range(groups):
        part = filters.take(slice(group * per_group, (group + 1) * per_group))
        x_at, y_at = group * group_depth * x_strides[3], group * per_group * y_strides[3]
        _emit(builder, node, method, part, image + x_at, taps, y + y_at, grid, groups == 1)
    if groups == 1 and item(node) == 1 and not method.wide:
        builder.movable[y] = len(builder.steps) - 1
    return None


def _ungrouped(filters: Filters, groups: int) -> Filters:
    channels, *kernel, depth = filters.weights.shape
    own = np.arange(channels)[:, None] // (channels // groups) == np.arange(groups)
    spread = filters.weights[:, :, :, None] * own[:, None, None, :, None]
    return replace(filters, weights=spread.reshape(channels, *kernel, groups * depth))


def conv_transpose(builder: Builder, node: Node, op: ops.ConvTranspose) -> None:
    """The output pixels at each offset within the stride are a plain convolution of the input.

    Where a row's offsets all read the same inputs, they are the channels of one convolution.
    """
    x, filters, window = node.inputs[0], filters_of(node), op.window
    rows, columns = (
        _phases(node.shape[axis + 1], window.kernel[axis], window.stride[axis], window.pads[axis])
        for axis in (0, 1)
    )
    (top, bottom), (left, right) = _margins(rows, x.shape[1]), _margins(columns, x.shape[2])
    pads = (top, left, bottom, right)
    method = _method(builder, node, filters, singles=False, padded=any(pads))
    image, x_strides = _image(builder, x, pads, method)
    y, y_strides = builder.result(node), strides(node.shape, item(node))
    weights = np.pad(filters.weights, [(0, 0), (0, 1), (0, 1), (0, 0)])  # tap -1 is all zeros
    alike = len({(column.count, column.start, len(column.taps)) for column in columns}) == 1
    for i, row in enumerate(rows):
        for j, together in enumerate([columns] if alike else [[column] for column in columns]):
            column = together[0]
            parts = [weights[:, row.taps][:, :, each.taps] for each in together]
            part = replace(filters.repeated(len(parts)), weights=np.concatenate(parts))
            taps = np.add.outer(
                (top + row.start + np.arange(len(row.taps))) * x_strides[1],
                (left + column.start + np.arange(len(column.taps))) * x_strides[2],
            )
            shape = (node.shape[0], row.count, column.count)
            grid = fields.grid(shape, x_strides, fields.window_strides(window, y_strides))
            y_at = i * y_strides[1] + j * y_strides[2]
            _emit(builder, node, method, part, image, taps, y + y_at, grid)


@dataclass(frozen=True)
class Phase:
    """`count` outputs along one axis. The first has `taps` on the inputs from `start` on."""

    count: int
    start: int
    taps: list[int]


def _phases(size: int, kernel: int, stride: int, crop: int) -> list[Phase]:
    phases = []
    for offset in range(min(stride, size)):
        last_input, first_tap = divmod(offset + crop, stride)
        taps = list(reversed(range(first_tap, kernel, stride))) or [-1]
        phases.append(Phase(len(range(offset, size, stride)), last_input + 1 - len(taps), taps))
    return phases


def _margins(phases: list[Phase], length: int) -> tuple[int, int]:
    stop = max(phase.start + len(phase.taps) + phase.count - 1 for phase in phases)
    return max(0, *(-phase.start for phase in phases)), max(0, stop - length)


def matmul(builder: Builder, node: Node, op: ops.MatMul) -> None:
    a, b = node.inputs
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    fits_32_bits = item(node) == 1 and _largest_filter(node).fit_32_bits()
    multiply = (_as_convolution if fits_32_bits else _in_doubles)(builder, node)
    all_a, all_b, y = builder.operand(a), builder.operand(b), builder.result(node)
    numbers = (np.arange(prod(x.shape[:-2])).reshape(x.shape[:-2]) for x in (a, b))
    for i, j in np.broadcast(*numbers):
        multiply(all_a + i * rows * depth * item(a), all_b + j * depth * columns * item(b), y)
        y += rows * columns * item(node)


def _largest_filter(node: Node) -> Filters:
    """Stands for any column of an 8-bit MatMul's second matrix."""
    a, b = node.inputs
    factors = integer.product_factor(a.element, b.element, node.element).reshape(1)
    zeros = np.zeros(1, np.int64)
    return Filters(np.full((1, 1, 1, a.shape[-1]), 255, np.int16), zeros, factors, zeros, 255)


def _as_convolution(builder: Builder, node: Node) -> Callable[[Ref, Ref, Ref], None]:
    """Both matrices lose their zero points and are widened; the second is packed as weights."""
    first, second = (x.element for x in node.inputs)
    (rows, depth), columns = node.inputs[0].shape[-2:], node.shape[-1]
    lanes, panel = round_up(columns, builder.isa.lanes), _panel(builder, node, columns)
    at_once = min(rows, round_up(WIDENED_BYTES // (2 * depth) + 1, ENUMS["CONV_ROWS"]))
    widened = builder.scratch(2 * at_once * depth)
    packing = {"rows": depth, "columns": columns, "zero": second.zero, "panel": panel}
    widening = {"x_item": 1, "y_item": 2, "offset": -first.zero, "length": depth}
    product = {
        "mode": "LONG_PAIRS",
        "taps": builder.constant([0], np.int32),
        "tap_count": 1,
        "depth": -(-depth // 2),
        "finish": finish(builder, node, _largest_filter(node).repeated(columns), 0),
    }

    def multiply(a: Ref, b: Ref, y: Ref) -> None:
        if (key := (b, *packing.values())) not in builder.packed:  # the bands of attention share it
            builder.packed[key] = builder.scratch(2 * round_up(depth, 2) * lanes)
            builder.emit(
                "pack", lanes // builder.isa.lanes, 8, x=b, y=builder.packed[key], **packing
            )
        for row in range(0, rows, at_once):
            count = min(at_once, rows - row)
            builder.emit("pad_image", count, x=a + row * depth, y=widened, height=count, **widening)
            grid = fields.grid((1, 1, count), (0, 0, 2 * depth), (0, 0, columns))
            places = {"x": widened, "y": y + row * columns, "weights": builder.packed[key]}
            _emit_conv(builder, columns, panel, grid=grid, **places, **product)

    return multiply


def _in_doubles(builder: Builder, node: Node) -> Callable[[Ref, Ref, Ref], None]:
    first, second = (x.element for x in node.inputs)
    product = {
        "depth": node.inputs[0].shape[-1],
        "columns": node.shape[-1],
        "a_zero": first.zero,
        "b_zero": second.zero,
        "factor": fields.factor(integer.product_factor(first, second, node.element)),
        "output": fields.output(node, builder.rounding, wide=item(node) > 1),
    }
    return lambda a, b, y: builder.emit("matmul", node.shape[-2], 4, a=a, b=b, y=y, **product)


def _method(builder: Builder, node: Node, filters: Filters, singles: bool, padded: bool) -> Method:
    x, isa = node.inputs[0], builder.isa
    # At 8 bits LiteRT's sums wrap, as ours do.
    wide = item(x) > 1 if builder.rounding is Rounding.TFLITE else not filters.fit_32_bits()
    pairs = Method("PAIRS", np.dtype(np.int16), wide, step_cost=isa.pair_cost)
    if singles or filters.weights.itemsize > 1:
        return replace(pairs, mode="SINGLES" if singles else "LONG_PAIRS")
    if item(x) > 1 or (wide and isa.quads_saturate):
        return pairs
    cost = isa.quad_cost * (1 + SPLIT_COST * _split_share(isa, filters))
    if isa.quads_saturate and cost >= 2 * isa.pair_cost:
        return pairs
    gains = padded or isa.quads_saturate or movement.maker(builder, x) is not None
    mode = "OFFSET_QUADS" if isa.quad_offset and gains else "QUADS"
    return Method(mode, np.dtype(np.int8), wide, isa.quad_offset, cost)


def _split_share(isa: Isa, filters: Filters) -> float:
    """About how many of a panel's steps must be split in two, as they could saturate."""
    if not isa.quads_saturate:
        return 0.0
    flat = filters.weights.ravel()
    share = saturating(flat[flat.size % 2 :]).sum() / max(flat.size // 2, 1)
    return float(1 - (1 - share) ** (2 * min(isa.panel_vectors * isa.lanes, len(filters.bias))))


def _image(builder: Builder, x: Node, pads: Pads, method: Method) -> tuple[Ref, Shape]:
    """The input gains the offset where it is copied or made, if it can, and not at every use."""
    offset = method.offset if method.mode == "OFFSET_QUADS" else 0
    fill = np.array(x.element.zero + offset).astype(method.x_dtype)
    return movement.padded_image(builder, x, pads, fill, offset)


def _emit(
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
    """`taps` holds the offset in x of each kernel row and column."""
    isa, (channels, kernel_height, _, run) = builder.isa, filters.weights.shape
    adjacent = np.all(np.diff(taps) == run * method.x_dtype.itemsize)
    if adjacent and method.group > 1:  # a whole row of the kernel is one run
        taps = taps[:, 0]
        filters = replace(filters, weights=filters.weights.reshape(channels, kernel_height, 1, -1))
        if grid["y_pixel"] == channels * item(node):
            filters, grid = _folded(isa, method, filters, grid)
    channels = len(filters.bias)
    weights = filters.weights.reshape(channels, taps.size, -1)
    panel, tap_count, depth = (
        _panel(builder, node, channels),
        taps.size,
        -(-weights.shape[2] // method.group),
    )
    split_count = 0
    if method.group == 4 and isa.quads_saturate:
        weights, taps = unsaturated(weights, taps.ravel(), panel * isa.lanes)
        split_count = taps.shape[1] - tap_count
    zero = node.inputs[0].element.zero + method.offset
    # The most that one lane can gain in a step bounds how many steps fit 32 bits.
    gain = method.group * ((1 << 8 * item(node) - 1) + method.offset) * 128 * weights.itemsize
    _emit_conv(
        builder,
        channels,
        panel,
        mode=method.mode,
        x=x,
        y=y,
        weights=builder.constant(packed(weights, method.group, isa.lanes, panel)),
        taps=builder.constant(taps, np.int32),
        tap_count=tap_count,
        depth=depth,
        split_count=split_count,
        flush=(INT32_LIMIT - 1) // gain if method.wide else 0,
        grid=grid,
        finish=finish(builder, node, filters, zero, wide=method.wide, whole=whole),
    )


def _folded(isa: Isa, method: Method, filters: Filters, grid: Fields) -> tuple[Filters, Fields]:
    """Several thin pixels as one, where that fills vectors better. The weights are runs."""
    channels, rows, run = len(filters.bias), filters.weights.shape[1], filters.weights.shape[3]
    step: int = grid["x_pixel"] // method.x_dtype.itemsize

    def cost(fold: int) -> float:
        products = _products_cost(isa, method, fold * channels, rows, run + (fold - 1) * step)
        return (products + FINISH_COST * -(-fold * channels // isa.lanes) + PIXEL_COST) / fold

    fold = min((fold for fold in FOLDS if grid["width"] % fold == 0), key=cost)
    if fold == 1:
        return filters, grid
    parts = [
        np.pad(filters.weights, [(0, 0)] * 3 + [(i * step, (fold - 1 - i) * step)])
        for i in range(fold)
    ]
    fewer = {key: grid[key] // fold for key in ("width", "pixels")}
    longer = {key: grid[key] * fold for key in ("x_pixel", "y_pixel")}
    return replace(filters.repeated(fold), weights=np.concatenate(parts)), grid | fewer | longer


def _products_cost(isa: Isa, method: Method, channels: int, taps: int, run: int) -> float:
    """Of one pixel."""
    vectors = max(-(-channels // isa.lanes), LONE_VECTOR_COST)
    steps = taps * -(-run // method.group)
    return float(vectors * steps * method.step_cost)


def _emit_conv(builder: Builder, channels: int, panel: int, **arguments: Any) -> None:
    blocks = -(-arguments["grid"]["pixels"] // ENUMS["CONV_BLOCK"])
    count = -(-channels // (panel * builder.isa.lanes))
    builder.emit(
        "conv", blocks * count, channels=channels, panel=panel, panel_count=count, **arguments
    )


def _panel(builder: Builder, node: Node, channels: int) -> int:
    most = builder.isa.panel_vectors
    return panel_of(channels, builder.isa.lanes, min(builder.tuning.unrolling(node) or most, most))
