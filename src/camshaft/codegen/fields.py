"""The small structs that many kernels' arguments hold."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any, TypeAlias

import numpy as np

from camshaft.ir import Array, Node, Rounding, Shape, Window, fixed_point, integer
from camshaft.ir.spline import Spline

Fields: TypeAlias = dict[str, Any]
Loop: TypeAlias = tuple[int, ...]  # a count, and then a stride for each tensor


def item(node: Node) -> int:
    """The bytes of one value."""
    return node.element.dtype.itemsize


def is_activation(node: Node) -> bool:
    element = node.element
    one_scale = isinstance(element.scale, float) and isinstance(element.zero_point, int)
    return one_scale and element.dtype in (np.int8, np.int16)


def is_byte(node: Node) -> bool:
    return is_activation(node) and item(node) == 1


def output(node: Node, rounding: Rounding, wide: bool = False) -> Fields:
    low, high = integer.output_limits(node, rounding)
    fixed = "RULE_FIXED_WIDE" if wide else "RULE_FIXED"
    rule = "RULE_FLOAT" if rounding is Rounding.FLOAT else fixed
    return {"rule": rule, "item": item(node), "zero": node.element.zero, "low": low, "high": high}


def factor(real: Any) -> Fields:
    multiplier, shift = fixed_point.split(real)
    single = np.asarray(real, np.float32).item()
    return {"real": single, "multiplier": multiplier.item(), "shift": shift.item()}


def spline_table(spline: Spline) -> Array:
    """The bytes of `struct stored_spline`."""
    entries = spline.coefficients.astype("<i2").view(np.uint8)
    tables = np.concatenate([entries, entries[:, ::2], entries[:, 1::2]], axis=1)
    scalars = np.array(astuple(spline)[:-1]).astype("<i2")
    return np.concatenate([tables.ravel(), scalars.view(np.uint8)])


def strides(shape: Shape, item_bytes: int) -> Shape:
    steps = [item_bytes]
    for size in reversed(shape):
        steps.insert(0, steps[0] * size)
    return tuple(steps[1:])


def broadcast_strides(shape: Shape, item_bytes: int) -> Shape:
    """The strides of a shape, with 0 for each axis of size 1."""
    steps = zip(shape, strides(shape, item_bytes), strict=True)
    return tuple(step if size > 1 else 0 for size, step in steps)


def grid(shape: Shape, x_strides: Sequence[int], y_strides: Sequence[int]) -> Fields:
    return {
        "height": shape[1],
        "width": shape[2],
        "pixels": shape[0] * shape[1] * shape[2],
        **dict(zip(("x_image", "x_row", "x_pixel"), x_strides[:3], strict=True)),
        **dict(zip(("y_image", "y_row", "y_pixel"), y_strides[:3], strict=True)),
    }


def window_strides(window: Window, x_strides: Shape) -> Shape:
    return x_strides[0], x_strides[1] * window.stride[0], x_strides[2] * window.stride[1]


def tap_offsets(window: Window, x_strides: Shape) -> Array:
    rows, columns = np.indices(window.kernel)
    return np.asarray(
        rows * window.dilation[0] * x_strides[1] + columns * window.dilation[1] * x_strides[2]
    )


def merge_loops(loops: Sequence[Loop]) -> list[Loop]:
    """The same nest in the fewest loops."""
    merged: list[Loop] = []
    for count, *steps in loops:
        if merged and merged[-1][1:] == tuple(count * step for step in steps):
            merged[-1] = (merged[-1][0] * count, *steps)
        elif count != 1:
            merged.append((count, *steps))
    return merged
