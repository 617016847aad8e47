"""Which part of its operands a part of a node reads, and the operator that makes just that part."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias

from camshaft.ir import Graph, Node, Window, build, integer, ops

ROWS, COLUMNS = DIRECTIONS = 0, 1

_WINDOWED = ops.Conv | ops.ConvTranspose | ops.MaxPool | ops.AveragePool


@dataclass(frozen=True)
class Reach:
    """How a node is cut along its `axis`, which is `operand_axis` in its operands.

    Index i reads `extent` places from i x stride - before on, and an operand's index has `repeat`
    places.
    """

    axis: int
    operand_axis: int
    stride: int = 1
    before: int = 0
    extent: int = 1
    repeat: int = 1

    def start(self, start: int) -> int:
        return (start * self.stride - self.before) // self.repeat

    def stop(self, stop: int) -> int:
        return ((stop - 1) * self.stride - self.before + self.extent - 1) // self.repeat + 1

    def span(self, wanted: range, operand: Node) -> range:
        """Never empty, so that an axis of size 1 broadcasts."""
        length = operand.shape[self.operand_axis]
        start = min(max(self.start(wanted.start), 0), length - 1)
        return range(start, min(max(self.stop(wanted.stop), start + 1), length))


Reaches: TypeAlias = Mapping[Node, tuple[Reach | None, ...]]
"""For each direction; None where the node cannot be cut."""


def images(node: Node) -> tuple[Node, ...]:
    """The operands that are cut with the node: all but weights and biases."""
    return node.inputs[:1] if isinstance(node.op, ops.SPATIAL) else node.inputs


def find_reaches(graph: Graph) -> Reaches:
    """Rows and columns are followed through transposes, so a model's NCHW edges can be cut too."""
    axes: dict[Node, tuple[int, ...]] = {}
    found = {}
    for node in graph.nodes:
        op, moving = node.op, [x for x in images(node) if not x.constant]
        theirs = axes[max(moving, key=lambda x: x.size)] if moving else (1, 2)
        if not moving and any(_to_nhwc(reader) for reader in graph.readers[node]):
            own: tuple[int, ...] = (2, 3)
        elif not moving or _to_nhwc(node) or isinstance(op, ops.SPATIAL | ops.Reshape | ops.Opaque):
            own = (1, 2)
        elif isinstance(op, ops.Transpose):
            own = tuple(op.perm.index(axis) if axis < node.rank else axis for axis in theirs)
        else:
            own = theirs
        axes[node] = own
        alike = moving and all(axes[x] == theirs and x.size for x in moving) and _is_exact(node)
        found[node] = tuple(
            _reach(node, Reach(axis, operand_axis))
            if alike and axis < node.rank and operand_axis < moving[0].rank and node.shape[axis] > 1
            else None
            for axis, operand_axis in zip(own, theirs, strict=True)
        )
    return found


def _to_nhwc(node: Node) -> bool:
    return node.op == ops.Transpose(build.TO_NHWC)


def _is_exact(node: Node) -> bool:
    """A float kernel's last bit may depend on where in the tensor a value lies."""
    fixed = all(x.constant for x in node.inputs[len(images(node)) :])
    picks = isinstance(node.op, ops.Movement | ops.Convert | ops.ArgMax)
    return fixed and node.size > 0 and (picks or integer.is_integer(node))


def _reach(node: Node, alike: Reach) -> Reach | None:
    """`alike` is the reach of an operator that treats every index alone."""
    op, x, axis = node.op, node.inputs[0], alike.axis
    if isinstance(op, ops.Transpose):
        return alike if op.perm[axis] == alike.operand_axis else None
    if axis != alike.operand_axis:
        return None
    length, size = x.shape[axis], node.shape[axis]
    match op:
        case ops.Conv() | ops.ConvTranspose() | ops.MaxPool() | ops.AveragePool():
            return _window_reach(node, op.window, alike)
        case ops.Upsample():
            return replace(alike, repeat=size // length)
        case ops.Bilinear():
            # Only with such factors do the shares repeat exactly from one pixel to the next.
            factor = size // length
            regular = size % length == 0 and factor.bit_count() == 1 and factor <= 256
            if regular and op.coordinates != "align_corners":
                return replace(alike, before=factor, extent=2 * factor + 1, repeat=factor)
        case ops.Reshape() if prod(x.shape[:axis]) == prod(node.shape[:axis]) == 1:
            if length % size == 0:
                return replace(alike, stride=length // size, extent=length // size)
            if size % length == 0:
                return replace(alike, repeat=size // length)
        case ops.Slice():
            return replace(alike, stride=op.ranges[axis].step, before=-op.ranges[axis].start)
        case ops.Pad():
            return replace(alike, before=op.widths[axis][0])
        case ops.Concat() | ops.Gather():
            return alike if axis != op.axis else None
        case ops.Softmax() | ops.LayerNorm() | ops.ArgMax():
            return alike if axis < x.rank - 1 else None
        case ops.Unary() | ops.Binary() | ops.Convert() | ops.Reduce():
            return alike
    return None


def _window_reach(node: Node, window: Window, alike: Reach) -> Reach | None:
    side = alike.axis - 1
    stride, extent, pads = window.stride[side], window.extent[side], window.pads[side::2]
    if isinstance(node.op, ops.ConvTranspose):
        overlap = max(extent - stride, 0)
        return replace(alike, before=overlap - pads[0], extent=overlap + 1, repeat=stride)
    if not 0 <= min(pads) <= max(pads) < extent:
        return None
    if _keeps_pads(node):  # so a part starts and ends in step with the whole
        before, after = (-(-size // stride) * stride for size in (pads[0], extent))
        rest = node.inputs[0].shape[alike.axis] % stride
        return replace(alike, stride=stride, before=before, extent=before + after + rest)
    return replace(alike, stride=stride, before=pads[0], extent=extent)


def _keeps_pads(node: Node) -> bool:
    """An average leaves its padding out, which NPUs can do only where both sides have theirs."""
    return isinstance(node.op, ops.AveragePool) and any(node.op.window.pads)


def narrowed(
    node: Node, op: ops.Op, reach: Reach, wanted: range, given: range
) -> tuple[ops.Op, int]:
    """`op`, for operands that hold only `given`; and the first index that it makes.

    It makes `wanted` at least. `op` is the node's own, or that already narrowed on another axis.
    """
    axis, side = reach.axis, reach.axis - 1
    first = given.start * reach.repeat // reach.stride
    count = len(given) * reach.repeat // reach.stride
    match op:
        case ops.ConvTranspose(window=window):
            start = first - window.pads[side]
            stop = start + count - reach.repeat + window.kernel[side]
            return _padded(op, side, wanted.start - start, stop - wanted.stop), wanted.start
        case ops.Conv() | ops.MaxPool() | ops.AveragePool() if not _keeps_pads(node):
            pads = given.start - reach.start(wanted.start), reach.stop(wanted.stop) - given.stop
            return _padded(op, side, *pads), wanted.start
        case ops.Bilinear():
            return replace(op, size=_with(op.size, side, count)), first
        case ops.Reshape():
            return replace(op, dims=_with(op.dims, axis, count)), first
        case ops.Slice():
            kept = range(0, len(given), reach.stride)
            return replace(op, ranges=_with(op.ranges, axis, kept)), wanted.start
        case ops.Pad():
            start, stop = given.start + reach.before, given.stop + reach.before
            widths = max(start - wanted.start, 0), max(wanted.stop - stop, 0)
            return replace(op, widths=_with(op.widths, axis, widths)), start - widths[0]
        case ops.AveragePool() | ops.Upsample():
            return op, first
    return op, wanted.start


def _padded(op: _WINDOWED, side: int, before: int, after: int) -> ops.Op:
    pads = _with(_with(op.window.pads, side, before), side + 2, after)
    return replace(op, window=replace(op.window, pads=pads))


def _with(values: tuple[Any, ...], index: int, value: Any) -> Any:
    return (*values[:index], value, *values[index + 1 :])
