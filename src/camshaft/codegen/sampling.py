"""Lowering GridSample and Scatter."""

import numpy as np

from camshaft.codegen import fields, movement
from camshaft.codegen.arithmetic import GRAIN_VALUES
from camshaft.codegen.fields import Fields, is_activation, item
from camshaft.codegen.filters import INT32_LIMIT
from camshaft.codegen.program import Builder, Ref, round_up
from camshaft.ir import FLOAT, INDEX, Node, Rounding, integer, ops
from camshaft.ir.exact import INT64

ZEROS = np.zeros(256, np.uint8)


def is_sampling(node: Node) -> bool:
    x, grid = node.inputs
    typed = all(map(is_activation, (x, node))) or x.element == node.element == FLOAT
    return typed and item(x) == item(node) and grid.element == FLOAT and x.nbytes < INT32_LIMIT


def grid_sample(builder: Builder, node: Node, op: ops.GridSample) -> None:
    x, grid = node.inputs
    steps = fields.strides(x.shape, item(x))

    def axis(number: int) -> Fields:
        size = x.shape[number]
        (gain, inset), (low, high) = op.pixel_map(size), op.pixel_limits(size)
        mapping = {"gain": gain, "inset": inset, "low": low, "high": high}
        return {"size": size, "stride": steps[number], **mapping}

    types: Fields = {"output": {"item": item(node)}}
    if node.element.quantized:
        types = {
            "x_zero": x.element.zero,
            "factor": x.element.tensor_scale / node.element.tensor_scale,
            "output": fields.output(node, Rounding.FLOAT),
        }
    builder.emit(
        "grid_sample",
        grid.size // 2,
        round_up(-(-GRAIN_VALUES // (4 * x.shape[3])), builder.isa.lanes),
        x=builder.operand(x),
        a=builder.exact(grid),
        y=builder.result(node),
        places=grid.shape[1] * grid.shape[2],
        channels=x.shape[3],
        nearest=op.mode == "nearest",
        down=axis(1),
        across=axis(2),
        **types,
    )


def is_scatter(node: Node) -> bool:
    assert isinstance(node.op, ops.Scatter)
    x, _, updates = node.inputs
    if node.op.reduction == "none":
        return True
    if all(map(is_activation, (node, x, updates))):
        return integer.has_integer_form(node.op)
    return x.element == updates.element == node.element and node.element in (FLOAT, INDEX, INT64)


def scatter(builder: Builder, node: Node, op: ops.Scatter) -> None:
    x, _, updates = node.inputs
    if op.reduction != "add" or not node.element.quantized:
        builder.copy(builder.exact(x), builder.result(node), node.nbytes)
        function = "REPLACE" if op.reduction == "none" else op.reduction.upper()
        _combine(builder, node, function, builder.values[node])
        return
    total_item = 4 if node.inputs[1].size << 8 * item(updates) < INT32_LIMIT else 8
    totals_bytes = round_up(total_item * (node.size + builder.isa.lanes), ZEROS.nbytes)
    totals = builder.scratch(totals_bytes)
    loops = [(totals_bytes // ZEROS.nbytes, 0, ZEROS.nbytes), (ZEROS.nbytes, 1, 1)]
    movement.copy(builder, builder.constant(ZEROS), totals, loops)
    _combine(builder, node, "SUM", totals, total_item)
    builder.emit(
        "add_totals",
        node.size,
        GRAIN_VALUES,
        x=builder.operand(x),
        a=totals,
        y=builder.result(node),
        x_zero=x.element.zero,
        total_item=total_item,
        x_factor=x.element.tensor_scale / node.element.tensor_scale,
        a_factor=updates.element.tensor_scale / node.element.tensor_scale,
        output=fields.output(node, Rounding.FLOAT),
    )


def _combine(builder: Builder, node: Node, function: str, y: Ref, total_item: int = 0) -> None:
    _, indices, updates = node.inputs
    builder.emit(
        "scatter",
        1,
        x=(builder.exact if function == "REPLACE" else builder.operand)(updates),
        a=builder.exact(indices),
        y=y,
        function=function,
        kind="REAL" if node.element == FLOAT else "SIGNED",
        item=item(updates),
        index_item=item(indices),
        total_item=total_item,
        zero=updates.element.zero,
        count=indices.size,
        rows=node.shape[0],
        channels=node.shape[1],
    )
