"""NonMaxSuppression, whose result has as many rows as it finds boxes, at a fixed size.

The rows that it finds come first. The reader follows them through the operators that treat each
row alone, and fills the others where they leave: with the model's own filler if it pads and cuts
them, and in an output with -1 for integers and 0 for floats.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from camshaft.formats.onnx.call import NoFormError, OnnxCall, lowers
from camshaft.formats.onnx.runtime import sized_by_data
from camshaft.formats.onnx.values import INT64, Computed, Known, Value, Values, integers_of
from camshaft.ir import FLOAT, INDEX, Array, Node, Shape, build, exact, ops

BY_ROW = frozenset(
    {"Add", "Cast", "Clip", "Concat", "Div", "Gather", "GatherND", "Identity", "Mul", "Reshape"}
    | {"Slice", "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze"}
)


@lowers("NonMaxSuppression")
def _suppression(call: OnnxCall) -> Computed:
    boxes, scores = call.node(), call.node(1)
    most = min(int(call.array(2, "max_output_boxes_per_class", 0).item()), boxes.shape[1])
    if most < 1:
        raise NoFormError("it keeps no box")
    if call.get("center_point_box", 0):
        centres, sizes = (build.take(boxes, 2, [i, i + 1]) for i in (0, 2))
        half = build.binary("mul", sizes, 0.5)
        boxes = build.concat([build.binary(x, centres, half) for x in ("sub", "add")], 2)
    limits = call.number(3, "iou_threshold", 0), call.number(4, "score_threshold", -np.inf)
    return Computed(build.apply(ops.NonMaxSuppression(most, *limits), boxes, scores), INT64)


@dataclass(frozen=True)
class _Rows:
    """A tensor has `length` rows on `axis`: the first of those `found`, and then any `filler`."""

    found: Node
    axis: int
    length: int
    filler: int = 0  # the rows that the model has put after them


@dataclass
class Detections:
    """The tensors, by name, whose count of rows depends on the data."""

    _rows: dict[str, _Rows] = field(default_factory=dict)

    def check(self, node: onnx.NodeProto, reads: Mapping[str, Value | Values]) -> None:
        if node.op_type not in BY_ROW and not self._rows.keys().isdisjoint(reads):
            raise sized_by_data(node)

    def follow(
        self, node: onnx.NodeProto, scope: Mapping[str, Value | Values], name: str, result: Computed
    ) -> Computed:
        """Notes where a node's result has such rows, and gives it with any filler in its place."""
        given = [self._rows[x] for x in node.input if x in self._rows]
        if node.op_type == "NonMaxSuppression":
            self._rows[name] = _Rows(result.held, 0, result.shape[0])
        if not given:
            return result
        rows, first = given[0], scope[node.input[0]]
        assert not isinstance(first, tuple)
        same = result.shape[rows.axis : rows.axis + 1] == (rows.length,)
        if len(set(given)) > 1 and len({(x.found, x.length, x.filler) for x in given}) > 1:
            raise sized_by_data(node)
        if node.op_type == "Slice" and _takes_first_rows(node, scope, rows):
            length = result.shape[rows.axis]
            if length > rows.filler:
                self._rows[name] = replace(rows, length=length)
        elif node.op_type == "Concat" and not same:
            filler = scope[node.input[-1]]
            if len(node.input) > 2 or not isinstance(filler, Known) or np.ptp(filler.array):
                raise sized_by_data(node)
            count = filler.shape[rows.axis]
            self._rows[name] = replace(rows, length=rows.length + count, filler=count)
            return _filled(result, self._rows[name], filler.array.flat[0])
        elif rows.filler == 0 and (axis := _axis_of_rows(node, result.shape, rows)) is not None:
            self._rows[name] = replace(rows, axis=axis)
        else:
            raise sized_by_data(node)
        return result

    def output(self, name: str, value: Value) -> Value:
        if name not in self._rows or not isinstance(value, Computed):
            return value
        return _filled(value, self._rows[name], filler_of(value.dtype))


def filler_of(dtype: np.dtype[np.generic]) -> int:
    return -1 if dtype.kind == "i" else 0


def padded(rows: Array, shape: Shape) -> Array:
    """What ONNX Runtime gives for such an output, at its fixed size."""
    widths = [(0, max(whole - size, 0)) for size, whole in zip(rows.shape, shape, strict=False)]
    if rows.ndim != len(shape) or not np.any(widths):
        return rows
    return np.pad(rows, widths, constant_values=filler_of(rows.dtype))


def _takes_first_rows(
    node: onnx.NodeProto, scope: Mapping[str, Value | Values], rows: _Rows
) -> bool:
    """Whether a Slice cuts their axis. It must do so from the front, by a count of rows."""
    x, *bounds = (scope.get(name) for name in node.input)
    call = OnnxCall(node.op_type, 0, [x, *bounds], {})
    starts, ends, rank = call.ints(1, "starts"), call.ints(2, "ends"), len(call.value().shape)
    axes, steps = call.ints(3, "axes", range(len(starts))), call.ints(4, "steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if axis % rank == rows.axis:
            if (start, step) != (0, 1) or end < 0:
                raise sized_by_data(node)
            return True
    return False


def _axis_of_rows(node: onnx.NodeProto, shape: Shape, rows: _Rows) -> int | None:
    """The one axis that has their length. Where there are several, theirs must have stayed."""
    axes = [axis for axis, size in enumerate(shape) if size == rows.length]
    moves = node.op_type in ("Reshape", "Squeeze", "Transpose", "Unsqueeze")
    if len(axes) > 1 and not moves and rows.axis == 0 == axes[0]:
        return 0
    return axes[0] if len(axes) == 1 else None


def _filled(value: Computed, rows: _Rows, filler: float) -> Computed:
    images = build.take(
        build.take(rows.found, 1, [0]), 0, range(min(rows.length, rows.found.shape[0]))
    )
    images = build.pad(images, [(0, rows.length - images.shape[0]), (0, 0)], -1)
    shape = [rows.length if axis == rows.axis else 1 for axis in range(len(value.shape))]
    is_found = exact.apply("less", INDEX.dtype, -1, build.reshape(images, shape))
    if value.dtype.kind != "f":
        kept = exact.apply("select", value.dtype, is_found, integers_of(value), int(filler))
        return Computed(kept, value.dtype)
    choices = value.node, build.with_rank(build.constant(filler), len(shape))
    return Computed(
        build.apply(ops.Select(), build.convert(is_found, FLOAT), *choices), value.dtype
    )
