"""Lowering products of two activations, which read and write the heads of attention in place."""

from collections.abc import Callable
from math import prod

import numpy as np

from camshaft.codegen import direct, fields
from camshaft.codegen.abi import ENUMS
from camshaft.codegen.epilogue import epilogue
from camshaft.codegen.fields import is_activation, item, strides
from camshaft.codegen.filters import INT32_LIMIT, Filters
from camshaft.codegen.program import Builder, Ref, View
from camshaft.ir import Node, Shape, integer, ops


def is_viewed(builder: Builder, node: Node) -> bool:
    """Whether it only changes strides, and only products read it in the end."""
    if not isinstance(node.op, ops.Transpose | ops.Slice | ops.Reshape) or not node.size:
        return False
    (x,), readers = node.inputs, builder.graph.readers[node]
    if isinstance(node.op, ops.Reshape) and _long_axes(node.shape) != _long_axes(x.shape):
        return False
    ends = (isinstance(y.op, ops.MatMul) or is_viewed(builder, y) for y in readers)
    return is_activation(node) and bool(readers) and all(ends)


def view(builder: Builder, node: Node, copy_out: Callable[[], None]) -> None:
    """Lowers a node that `is_viewed` to no step."""
    (x,) = node.inputs
    start, steps = builder.views[x][:2] if x in builder.views else _dense(builder, x)
    match node.op:
        case ops.Transpose(perm):
            steps = tuple(steps[axis] for axis in perm)
        case ops.Slice(ranges):
            start += sum(kept.start * step for kept, step in zip(ranges, steps, strict=True))
            steps = tuple(kept.step * step for kept, step in zip(ranges, steps, strict=True))
        case _:
            long = (step for size, step in zip(x.shape, steps, strict=True) if size > 1)
            steps = tuple(next(long) if size > 1 else item(x) for size in node.shape)
    builder.views[node] = View(start, steps, copy_out)


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def lower(builder: Builder, node: Node, op: ops.MatMul) -> None:
    (a, b), isa = node.inputs, builder.isa
    (rows, count), columns = a.shape[-2:], b.shape[-1]
    filters = _largest_filter(node)
    wide = item(node) > 1 or not filters.fit_32_bits()
    widened = item(node) == 1 and isa.dot4_saturates
    x_item = 2 if widened else item(node)
    x, x_strides = _widened(builder, a) if widened else _in_place(builder, a, [-1])
    panel = direct.panel_for(builder, node, columns)
    weights, matrix_bytes = _packed(builder, b, widened, panel)
    y, y_strides = _destination(builder, node)
    operands = (a, x_strides), (b, strides(b.shape[:-2], matrix_bytes)), (node, y_strides)
    steps = [_broadcast(each.shape[:-2], spacing) for each, spacing in operands]
    finish = epilogue(builder, node, filters.repeated(columns), 0, wide=wide)
    if wide:
        finish["output"] = fields.output(node, builder.rounding, wide=item(node) > 1)
    builder.emit(
        "matmul",
        prod(node.shape[:-2]) * -(-rows // ENUMS["CONV_BLOCK"]),
        x=x,
        y=y,
        weights=weights,
        mode="S8S8" if x_item == 1 else "S16S16",
        channels=columns,
        panel=panel,
        parts=item(node),
        count=count,
        depth=-(-count * x_item // 4),
        # A lane's step gains at most two products of 16 bits by 8, or four of 8 by 8.
        flush=INT32_LIMIT >> 8 * item(node) + 9 if wide else 0,
        x_zero=0 if widened else a.element.zero,
        weight_zero=0 if widened else b.element.zero,
        grid=fields.grid((1, 1, rows), (0, 0, x_strides[-2]), (0, 0, y_strides[-2])),
        nest=builder.nest(fields.merge_loops(list(zip(node.shape[:-2], *steps, strict=True)))),
        epilogue=finish,
    )


def _largest_filter(node: Node) -> Filters:
    """Stands for any column of an 8-bit MatMul's second matrix."""
    a, b = node.inputs
    factors = integer.product_factor(a.element, b.element, node.element).reshape(1)
    zeros = np.zeros(1, np.int64)
    return Filters(np.full((1, 1, 1, a.shape[-1]), 255, np.int16), zeros, factors, zeros, 255)


def _broadcast(shape: Shape, steps: Shape) -> list[int]:
    return [step if size > 1 else 0 for size, step in zip(shape, steps, strict=False)]


def _dense(builder: Builder, x: Node) -> tuple[Ref, Shape]:
    return builder.operand(x), strides(x.shape, item(x))


def _in_place(builder: Builder, x: Node, axes: list[int]) -> tuple[Ref, Shape]:
    """Where it lies, if its values are neighbours along one of these axes. Else it is copied."""
    found = builder.views.get(x)
    if found and any(found.strides[axis] == item(x) for axis in axes):
        return found.start, found.strides
    return _dense(builder, x)


def _widened(builder: Builder, x: Node) -> tuple[Ref, Shape]:
    """At 16 bits and less its zero point, as the product of bytes would saturate."""
    y, rows, length = builder.scratch(2 * x.size), x.size // x.shape[-1], x.shape[-1]
    layout = {"x_item": 1, "y_item": 2, "height": rows, "length": length}
    builder.emit("pad_image", rows, 4, x=builder.exact(x), y=y, offset=-x.element.zero, **layout)
    return y, strides(x.shape, 2)


def _packed(builder: Builder, x: Node, widened: bool, panel: int) -> tuple[Ref, int]:
    """The matrices as weights, and the size of one. The tiles of attention share them."""
    (rows, columns), lanes = x.shape[-2:], builder.isa.lanes
    x_item, vectors = 2 if widened else item(x), -(-columns // lanes)
    size_bytes = item(x) * (1 + -(-rows * x_item // 4)) * vectors * 4 * lanes
    if (x, panel) not in builder.packed:
        source, steps = _widened(builder, x) if widened else _in_place(builder, x, [-1, -2])
        heads = x.shape[:-2]
        loops = zip(heads, steps, [0] * len(heads), strides(heads, size_bytes), strict=False)
        builder.packed[x, panel] = builder.scratch(prod(heads) * size_bytes)
        builder.emit(
            "pack",
            prod(heads) * vectors,
            4,
            x=source,
            y=builder.packed[x, panel],
            item=x_item,
            parts=item(x),
            rows=rows,
            columns=columns,
            row_step=steps[-2],
            column_step=steps[-1],
            panel=panel,
            nest=builder.nest(fields.merge_loops(list(loops))),
        )
    return builder.packed[x, panel], size_bytes


def _destination(builder: Builder, node: Node) -> tuple[Ref, Shape]:
    """Where a Transpose that keeps the rows whole is all that reads them, they go to its places."""
    reader, *others = builder.graph.readers[node] or [node]
    y = builder.result(node)
    if others or node in builder.graph.outputs.values() or not isinstance(reader.op, ops.Transpose):
        return y, strides(node.shape, item(node))
    if reader.op.perm[-1] != node.rank - 1:
        return y, strides(node.shape, item(node))
    builder.absorbed[reader] = node
    steps = strides(reader.shape, item(node))
    return y, tuple(steps[axis] for axis in np.argsort(reader.op.perm))
