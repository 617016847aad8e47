"""Resize and Upsample: work out each axis's weights, then find the cheapest operator with them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from camshaft.formats.onnx.call import OnnxCall, axis_of, lowers
from camshaft.formats.onnx.lower.elementwise import whole
from camshaft.ir import FLOAT, Array, Node, build, ops

F32 = np.float32
TIE = 1e-6  # ONNX Runtime takes a position this near to halfway as halfway
BILINEAR: tuple[Literal["half_pixel", "align_corners", "asymmetric"], ...] = (
    "half_pixel",
    "align_corners",
    "asymmetric",
)
NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position.astype(float) - 0.5 - TIE),
    "round_prefer_ceil": lambda position: np.floor(position.astype(float) + 0.5 + TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    """One axis going from `length` to `size`; `positions` are the outputs' places in the input."""

    length: int
    size: int
    scale: float
    positions: Array

    @property
    def changed(self) -> bool:
        return not np.array_equal(self.positions, np.arange(self.length))


def _positions(rule: str, length: int, size: int, scale: Any, roi: Array) -> Array:
    """In the type of `scale`: which pixel is nearest can hang on float32's rounding."""
    index = np.arange(size, dtype=type(scale))
    if size == length and scale == 1 and rule != "tf_crop_and_resize":
        return index
    centred = (index + 0.5) / scale - 0.5
    start, end = roi.astype(type(scale)) * (length - 1)
    spread = start + index * (end - start) / max(size - 1, 1)
    return np.asarray(
        {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + length / 2 * (1 - size / (scale * length)),
            "pytorch_half_pixel": centred if size > 1 else index,
            "align_corners": index * (length - 1) / max(size - 1, 1),
            "asymmetric": index / scale,
            "tf_half_pixel_for_nn": (index + 0.5) / scale,
            "tf_crop_and_resize": spread if size > 1 else index + (start + end) / 2,
        }[rule]
    )


def _axes(call: OnnxCall, rule: str, precision: type) -> list[_Axis]:
    shape = call.value().shape
    named = [axis_of(axis, len(shape)) for axis in call.get("axes", range(len(shape)))]
    lengths = np.array([shape[axis] for axis in named])
    if call.has(3):
        sizes = np.array(call.ints(3, "sizes"))
        scales = sizes / lengths
        if (policy := call.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            sizes = np.floor(scales * lengths + 0.5)
    else:
        scales = call.array(1 if len(call.inputs) < 3 else 2, "scales").astype(F32)
        sizes = np.floor(scales * lengths.astype(F32))
    everything = np.repeat([[0.0], [1.0]], len(named), axis=1)
    cropped = rule == "tf_crop_and_resize"
    roi = call.array(1, "roi", everything).reshape(2, -1) if cropped else everything
    axes = [_Axis(length, length, 1.0, np.arange(length)) for length in shape]
    for axis, size, scale, ends in zip(named, map(int, sizes), scales, roi.T, strict=True):
        positions = _positions(rule, shape[axis], size, precision(scale), ends)
        axes[axis] = _Axis(shape[axis], size, float(scale), positions)
    return axes


def _matrix(call: OnnxCall, axis: _Axis) -> Array:
    """The weights [size, length] of a linear or cubic filter."""
    cubic = call.get("mode") == "cubic"
    shrink = min(axis.scale, 1) if call.get("antialias", 0) else 1
    reach = int(np.ceil((2 if cubic else 1) / shrink))
    taps = np.floor(axis.positions).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(taps - axis.positions[:, None]) * shrink
    weights = np.maximum(1 - distance, 0)
    if cubic:
        a = call.get("cubic_coeff_a", -0.75)
        near, far = (
            np.polyval([a + 2, -a - 3, 0, 1], distance),
            np.polyval([1, -5, 8, -4], distance),
        )
        weights = np.select([distance <= 1, distance < 2], [near, a * far])
    if call.get("exclude_outside", 0):
        weights = weights * ((taps >= 0) & (taps < axis.length))
    weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    matrix = np.zeros((axis.size, axis.length))
    np.add.at(matrix, (np.arange(axis.size)[:, None], taps.clip(0, axis.length - 1)), weights)
    return matrix


def _image_axes(axes: list[_Axis]) -> tuple[int, int] | None:
    """The height and width of a 4-D tensor, if nothing else changes."""
    changed = {index for index, axis in enumerate(axes) if axis.changed}
    fitting = (pair for pair in ((2, 3), (1, 2)) if changed and changed <= set(pair))
    return next(fitting, None) if len(axes) == 4 else None


def _on_image(op: ops.Op, x: Node, pair: tuple[int, int]) -> Node:
    perm = build.TO_NHWC if pair == (2, 3) else (0, 1, 2, 3)
    return build.transpose(build.apply(op, build.transpose(x, perm)), build.inverse(perm))


def _nearest(call: OnnxCall, x: Node, axes: list[_Axis], legacy: bool) -> Node:
    picks = []
    for axis in axes:
        rule = call.get("nearest_mode", "round_prefer_floor")
        if legacy:
            rule = "ceil" if axis.scale < 1 else "floor"
        picks.append(NEAREST[rule](axis.positions).astype(int).clip(0, axis.length - 1))
    repeats = all(
        np.array_equal(pick, np.arange(axis.length).repeat(axis.size // axis.length))
        for pick, axis in zip(picks, axes, strict=True)
    )
    if repeats and (pair := _image_axes(axes)):
        rows, columns = (axes[index].size // axes[index].length for index in pair)
        return _on_image(ops.Upsample((rows, columns)), x, pair)
    for index, pick in enumerate(picks):
        x = build.take(x, index, pick)
    return x


def _is_bilinear(op: ops.Bilinear, matrices: list[Array]) -> bool:
    return all(
        np.allclose(op.matrix(axis, matrix.shape[1]), matrix, rtol=0, atol=1e-5)
        for axis, matrix in enumerate(matrices, 1)
    )


def _filtered(call: OnnxCall, x: Node, axes: list[_Axis], rule: str) -> Node:
    if pair := _image_axes(axes):
        matrices = [_matrix(call, axes[index]) for index in pair]
        for coordinates in sorted(BILINEAR, key=lambda name: name != rule):
            op = ops.Bilinear((axes[pair[0]].size, axes[pair[1]].size), coordinates)
            if _is_bilinear(op, matrices):
                return _on_image(op, x, pair)
    for index, axis in enumerate(axes):
        if axis.changed:
            product = build.dense(build.move_axis(x, index, -1), _matrix(call, axis))
            x = build.move_axis(product, -1, index)
    return x


@lowers("Resize", "Upsample")
def _resize(call: OnnxCall) -> Node:
    legacy = call.op_type == "Upsample" or call.opset < 11
    rule = "asymmetric" if legacy else call.get("coordinate_transformation_mode", "half_pixel")
    if call.get("mode", "nearest") == "nearest":
        axes = _axes(call, rule, F32)
        x = call.node() if rule == "tf_crop_and_resize" else call.held()
        result = _nearest(call, x, axes, legacy)
    else:
        axes = _axes(call, rule, np.float64)
        result = _interpolated(call, axes, rule)
    if rule != "tf_crop_and_resize":
        return result
    within = [(axis.positions >= 0) & (axis.positions <= axis.length - 1) for axis in axes]
    inside = np.logical_and.reduce(np.meshgrid(*within, indexing="ij"))
    outside = np.where(inside, 0, call.get("extrapolation_value", 0.0))
    if inside.all():
        return result
    return build.binary("add", build.binary("mul", result, inside), outside)


def _interpolated(call: OnnxCall, axes: list[_Axis], rule: str) -> Node:
    """Integers that stand for real values are filtered as those, at their own scale."""
    held = call.held()
    if held.element.quantized:
        return build.convert(_filtered(call, build.convert(held, FLOAT), axes, rule), held.element)
    return whole(_filtered(call, call.node(), axes, rule), call.value().dtype)
