"""Lowering convolutions and matrix products, and packing their weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from camshaft.codegen import fields, movement
from camshaft.codegen.abi import ENUMS
from camshaft.codegen.fields import Fields, item, strides
from camshaft.codegen.isa import Isa
from camshaft.codegen.program import Builder, Ref, round_up
from camshaft.ir import Array, Node, Rounding, Shape, build, fixed_point, integer, ops
from camshaft.ir.window import Pads

INT32_LIMIT = 1 << 31
WIDENED_BYTES = 1 << 18  # of a matrix at a time, so that they stay in the cache


@dataclass(frozen=True)
class Filters:
    """Output channels: weights [out, height, width, in] less their zero points, and the rest."""

    weights: Array
    bias: Array
    factors: Array

    def take(self, channels: slice) -> "Filters":
        return Filters(self.weights[channels], self.bias[channels], self.factors[channels])


@dataclass(frozen=True)
class Method:
    """A mode of the kernel, and the input's type for it. `wide` sums may pass 32 bits."""

    mode: str
    x_dtype: np.dtype[Any]
    wide: bool
    offset: int = 0  # what each input has gained when it meets the weights

    @property
    def group(self) -> int:
        """The weights in one lane."""
        return {"QUADS": 4, "OFFSET_QUADS": 4, "PAIRS": 2, "LONG_PAIRS": 2}.get(self.mode, 1)


def conv(builder: Builder, node: Node, op: ops.Conv) -> None:
    x, filters, window = node.inputs[0], _filters(node), op.window
    per_group, group_depth = node.shape[3] // op.groups, filters.weights.shape[3]
    depthwise = op.groups > 1 and group_depth == 1
    if depthwise and per_group > 1:
        repeat = ops.Gather(3, tuple(channel // per_group for channel in range(node.shape[3])))
        x = build.apply(repeat, x)
        movement.gather(builder, x, repeat)
    method = _method(builder, node, filters, depthwise, any(window.pads))
    image, x_strides = _image(builder, x, window.pads, method)
    y, y_strides = builder.result(node), strides(node.shape, item(node))
    grid = fields.grid(node.shape, fields.window_strides(window, x_strides), y_strides)
    taps = fields.tap_offsets(window, x_strides)
    if depthwise:
        _emit(builder, node, method, filters, image, taps, y, grid)
        return
    for group in range(op.groups):
        part = filters.take(slice(group * per_group, (group + 1) * per_group))
        x_at, y_at = group * group_depth * x_strides[3], group * per_group * y_strides[3]
        _emit(builder, node, method, part, image + x_at, taps, y + y_at, grid)


def conv_transpose(builder: Builder, node: Node, op: ops.ConvTranspose) -> None:
    """The output pixels at each offset within the stride are a plain convolution of the input."""
    x, filters, window = node.inputs[0], _filters(node), op.window
    rows, columns = (
        _phases(node.shape[axis + 1], window.kernel[axis], window.stride[axis], window.pads[axis])
        for axis in (0, 1)
    )
    (top, bottom), (left, right) = _margins(rows, x.shape[1]), _margins(columns, x.shape[2])
    pads = (top, left, bottom, right)
    method = _method(builder, node, filters, depthwise=False, padded=any(pads))
    image, x_strides = _image(builder, x, pads, method)
    y, y_strides = builder.result(node), strides(node.shape, item(node))
    weights = np.pad(filters.weights, [(0, 0), (0, 1), (0, 1), (0, 0)])  # tap -1 is all zeros
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            part = replace(filters, weights=weights[:, row.taps][:, :, column.taps])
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
    fits_32_bits = item(node) == 1 and depth * 255 * 255 < INT32_LIMIT
    multiply = (_as_convolution if fits_32_bits else _in_doubles)(builder, node)
    all_a, all_b, y = builder.operand(a), builder.operand(b), builder.result(node)
    numbers = (np.arange(prod(x.shape[:-2])).reshape(x.shape[:-2]) for x in (a, b))
    for i, j in np.broadcast(*numbers):
        multiply(all_a + i * rows * depth * item(a), all_b + j * depth * columns * item(b), y)
        y += rows * columns * item(node)


def _as_convolution(builder: Builder, node: Node) -> Callable[[Ref, Ref, Ref], None]:
    """Both matrices lose their zero points and are widened; the second is packed as weights."""
    first, second = (x.element for x in node.inputs)
    (rows, depth), columns = node.inputs[0].shape[-2:], node.shape[-1]
    lanes, panel = round_up(columns, builder.isa.lanes), _panel(builder.isa, columns)
    at_once = min(rows, round_up(WIDENED_BYTES // (2 * depth) + 1, ENUMS["CONV_ROWS"]))
    widened = builder.scratch(2 * at_once * depth)
    packed = builder.scratch(2 * round_up(depth, 2) * lanes)
    packing = {"rows": depth, "columns": columns, "zero": second.zero, "panel": panel}
    widening = {"x_item": 1, "y_item": 2, "offset": -first.zero, "length": depth}
    factors = np.full(columns, integer.product_factor(first, second, node.element))
    product = {
        "mode": "LONG_PAIRS",
        "weights": packed,
        "taps": builder.constant([0], np.int32),
        "tap_count": 1,
        "depth": -(-depth // 2),
        "bias": builder.constant(np.zeros(lanes, np.int32)),
        "output": fields.output(node, builder.rounding),
        **_channel_factors(builder, factors),
    }

    def multiply(a: Ref, b: Ref, y: Ref) -> None:
        builder.emit("pack", lanes // builder.isa.lanes, 8, x=b, y=packed, **packing)
        for row in range(0, rows, at_once):
            count = min(at_once, rows - row)
            builder.emit("pad_image", count, x=a + row * depth, y=widened, height=count, **widening)
            grid = fields.grid((1, 1, count), (0, 0, 2 * depth), (0, 0, columns))
            _emit_conv(builder, columns, x=widened, y=y + row * columns, grid=grid, **product)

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


def _filters(node: Node) -> Filters:
    x, weights, bias = node.inputs
    centred = weights.value
    if np.any(weights.element.zero_point) or centred.dtype != np.int8:
        centred = centred - weights.element.zeros(4).astype(np.int16)
    factors = integer.product_factor(x.element, weights.element, node.element)
    return Filters(centred, bias.value - bias.element.zeros(), np.broadcast_to(factors, bias.shape))


def _method(
    builder: Builder, node: Node, filters: Filters, depthwise: bool, padded: bool
) -> Method:
    x = node.inputs[0]
    wide = _may_overflow(x, filters)
    if builder.rounding is Rounding.TFLITE:
        wide = item(x) > 1  # at 8 bits its sums wrap, as ours do
    if depthwise:
        return Method(f"DEPTHWISE_{8 * item(x)}", x.element.dtype, wide)
    if filters.weights.itemsize > 1:
        return Method("LONG_PAIRS", np.dtype(np.int16), wide)
    if item(x) > 1 or builder.isa.quad_offset is None:
        return Method("PAIRS", np.dtype(np.int16), wide)
    offset = builder.isa.quad_offset
    return Method("OFFSET_QUADS" if offset and padded else "QUADS", np.dtype(np.int8), wide, offset)


def _image(builder: Builder, x: Node, pads: Pads, method: Method) -> tuple[Ref, Shape]:
    """Where the input is copied anyway, it gains the offset then, and not at every use."""
    offset = method.offset if method.mode == "OFFSET_QUADS" else 0
    fill = np.array(x.element.zero + offset).astype(method.x_dtype)
    return movement.padded_image(builder, x, pads, fill, offset)


def _may_overflow(x: Node, filters: Filters) -> bool:
    """Tries the count of weights first, which needs no pass over them."""
    reach = (1 << 8 * item(x) - 1) + abs(x.element.zero)
    room = (INT32_LIMIT - 1 - np.abs(filters.bias)) // reach
    if np.all(255 * filters.weights[0].size <= room):
        return False
    return bool(np.any(np.abs(filters.weights, dtype=np.int16).sum(axis=(1, 2, 3)) > room))


def _emit(
    builder: Builder,
    node: Node,
    method: Method,
    filters: Filters,
    x: Ref,
    taps: Array,
    y: Ref,
    grid: Fields,
) -> None:
    """`taps` holds the offset in x of each kernel row and column."""
    isa, weights = builder.isa, filters.weights
    channels, kernel_height, kernel_width, run = weights.shape
    adjacent = np.all(np.diff(taps) == run * method.x_dtype.itemsize)
    if adjacent and method.group > 1:  # a whole row of the kernel is one run
        taps, weights = taps[:, 0], weights.reshape(channels, kernel_height, -1)
    else:
        weights = weights.reshape(channels, kernel_height * kernel_width, run)
    sums = weights.sum(axis=(1, 2), dtype=np.int32).astype(np.int64)
    bias = filters.bias - (node.inputs[0].element.zero + method.offset) * sums
    # The most that one lane can gain in a step bounds how many steps fit 32 bits.
    gain = method.group * ((1 << 8 * item(node) - 1) + method.offset) * 128 * weights.itemsize
    _emit_conv(
        builder,
        channels,
        mode=method.mode,
        x=x,
        y=y,
        weights=builder.constant(_pack(isa, weights, method.group)),
        taps=builder.constant(taps, np.int32),
        tap_count=taps.size,
        depth=-(-weights.shape[2] // method.group),
        flush=(INT32_LIMIT - 1) // gain if method.wide else 0,
        bias=_per_channel(builder, bias.astype(np.float64 if method.wide else np.int32)),
        grid=grid,
        output=fields.output(node, builder.rounding, method.wide),
        **_channel_factors(builder, filters.factors),
    )


def _emit_conv(builder: Builder, channels: int, **arguments: Any) -> None:
    panel = _panel(builder.isa, channels)
    blocks = -(-arguments["grid"]["pixels"] // ENUMS["CONV_BLOCK"])
    tasks = blocks * -(-channels // (panel * builder.isa.lanes))
    builder.emit("conv", tasks, channels=channels, panel=panel, **arguments)


def _panel(isa: Isa, channels: int) -> int:
    """The vectors in a panel: as many as fit in registers, but spread evenly."""
    vectors = -(-channels // isa.lanes)
    return -(-vectors // -(-vectors // isa.panel_vectors))


def _pack(isa: Isa, weights: Array, group: int) -> Array:
    """From [out, tap, run] to a panel after a panel, each [tap, run / group, out, group]."""
    channels, taps, run = weights.shape
    if group == 1:  # the upper half of each lane meets the input's sign, and must be 0
        weights = weights.astype(np.int16).view(np.uint16).astype(np.uint32)
    padded = np.zeros((round_up(channels, isa.lanes), taps, round_up(run, group)), weights.dtype)
    padded[:channels, :, :run] = weights
    lanes = padded.reshape(len(padded), -1).view(f"u{group * padded.itemsize}")
    width = _panel(isa, channels) * isa.lanes
    return np.concatenate([lanes[i : i + width].T.ravel() for i in range(0, len(lanes), width)])


def _per_channel(builder: Builder, values: Array) -> Ref:
    padded = np.zeros(round_up(len(values), builder.isa.lanes), values.dtype)
    padded[: len(values)] = values
    return builder.constant(padded)


def _channel_factors(builder: Builder, factors: Array) -> Fields:
    """RULE_FLOAT has no shifts, so any array will do for them."""
    if builder.rounding is Rounding.FLOAT:
        return dict.fromkeys(("factors", "shifts"), _per_channel(builder, factors.astype("f4")))
    multipliers, shifts = (
        _per_channel(builder, x.astype(np.int32)) for x in fixed_point.split(factors)
    )
    return {"factors": multipliers, "shifts": shifts}
