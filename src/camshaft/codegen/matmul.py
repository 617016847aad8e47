"""Lowering products of two activations."""

from collections.abc import Callable
from math import prod

import numpy as np

from camshaft.codegen import direct, fields
from camshaft.codegen.abi import ENUMS
from camshaft.codegen.epilogue import epilogue
from camshaft.codegen.fields import item
from camshaft.codegen.filters import (
    Filters,
)
from camshaft.codegen.program import Builder, Ref, round_up
from camshaft.ir import Node, integer, ops

WIDENED_BYTES = 1 << 18  # of a matrix at a time, so that they stay in the cache


def lower(builder: Builder, node: Node, op: ops.MatMul) -> None:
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
    lanes, panel = round_up(columns, builder.isa.lanes), direct.panel_for(builder, node, columns)
    at_once = min(rows, round_up(WIDENED_BYTES // (2 * depth) + 1, ENUMS["CONV_ROWS"]))
    widened = builder.scratch(2 * at_once * depth)
    packing = {"rows": depth, "columns": columns, "zero": second.zero, "panel": panel}
    widening = {"x_item": 1, "y_item": 2, "offset": -first.zero, "length": depth}
    product = {
        "mode": "S16S16",
        "taps": builder.constant([0], np.int32),
        "tap_count": 1,
        "depth": -(-depth // 2),
        "epilogue": epilogue(builder, node, _largest_filter(node).repeated(columns), 0),
    }

    def multiply(a: Ref, b: Ref, y: Ref) -> None:
        if (key := (b, *packing.values())) not in builder.packed:  # the tiles of attention share it
            builder.packed[key] = builder.scratch(2 * round_up(depth, 2) * lanes)
            builder.emit(
                "pack", lanes // builder.isa.lanes, 8, x=b, y=builder.packed[key], **packing
            )
        for row in range(0, rows, at_once):
            count = min(at_once, rows - row)
            builder.emit("pad_image", count, x=a + row * depth, y=widened, height=count, **widening)
            grid = fields.grid((1, 1, count), (0, 0, 2 * depth), (0, 0, columns))
            places = {"x": widened, "y": y + row * columns, "weights": builder.packed[key]}
            direct.emit_step(builder, columns, panel, grid=grid, **places, **product)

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
