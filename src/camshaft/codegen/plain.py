"""Lowering elementwise arithmetic, reductions and rankings on float32 and on plain integers."""

from math import prod

import numpy as np

from camshaft.codegen import broadcast, fields, movement
from camshaft.codegen.abi import ENUMS
from camshaft.codegen.arithmetic import GRAIN_VALUES, LONG_RUN_VALUES
from camshaft.codegen.fields import Fields, item
from camshaft.codegen.program import Builder, Ref
from camshaft.ir import FLOAT, INDEX, Node, ops, plain
from camshaft.ir.exact import INT64

LEAST_RUN_VALUES = 8
TYPES = {FLOAT: "F32", INDEX: "S32", INT64: "S64", plain("u8"): "U64"}
REDUCTIONS = {"sum": "SUM", "max": "MAX", "largest": "MAX", "min": "MIN", "smallest": "MIN"}


def has_one_type(node: Node) -> bool:
    """Whether its operands share a type that these kernels take."""
    first = node.inputs[0].element
    return first in TYPES and all(x.element == first for x in node.inputs)


def is_float(node: Node) -> bool:
    return all(x.element == FLOAT for x in (node, *node.inputs))


def has_indices(node: Node) -> bool:
    return node.inputs[1].element in (INDEX, INT64) and node.inputs[0].size > 0


def is_pointwise(node: Node) -> bool:
    typed = has_one_type(node) if isinstance(node.op, ops.Exact) else is_float(node)
    return typed and _function(node.op) in ENUMS


def is_reduction(node: Node) -> bool:
    assert isinstance(node.op, ops.Reduce | ops.Exact)
    alike = has_one_type(node) and node.element == node.inputs[0].element
    return alike and node.op.function in REDUCTIONS


def _function(op: ops.Op) -> str:
    """Its name in functions.h."""
    name = op.function if isinstance(op, ops.Unary | ops.Binary | ops.Exact) else "select"
    return f"{'integer' if isinstance(op, ops.Exact) else 'float'}_{name}".upper()


def pointwise(builder: Builder, node: Node, op: ops.Op) -> None:
    parameters = op.parameters if isinstance(op, ops.Unary) else ops.clamp_of(op)
    operands = [
        _operand(builder, x, node)
        for x in broadcast.operands(builder, node, builder.exact, LEAST_RUN_VALUES)
    ]
    builder.emit(
        "pointwise",
        node.size,
        GRAIN_VALUES,
        **dict(zip("abc", operands, strict=False)),
        **dict(zip("pq", parameters, strict=False)),
        y=builder.result(node),
        function=_function(op),
        type=TYPES[node.inputs[0].element],
        operand_count=len(operands),
        y_item=item(node),
    )
    builder.elementwise[node] = len(builder.steps) - 1


def _operand(builder: Builder, x: broadcast.Operand, node: Node) -> Fields:
    if x.shape == node.shape:
        return {"x": x.ref}
    ref, steps = x.ref, fields.broadcast_strides(x.shape, item(node.inputs[0]))
    loops = fields.merge_loops(list(zip(node.shape, steps, strict=True)))
    repeats = len(loops) == 2 and loops[1][1]
    if repeats and x.value is not None and x.value.size < LONG_RUN_VALUES:
        # A short constant is repeated. The kernel stops at the result's end, within a run.
        run = x.value.size * -(-LONG_RUN_VALUES // x.value.size)
        ref = builder.constant(np.resize(x.value, run))
        loops = [(-(-node.size // run), 0), (run, loops[1][1])]
    nest = builder.nest([(count, step, 0, 0) for count, step in [(1, 0), *loops]])
    return {"x": ref, **nest}


def reduce(builder: Builder, node: Node, op: ops.Reduce | ops.Exact) -> None:
    x, count, inner = movement.reduced_together(builder, node.inputs[0], op.axes)
    builder.emit(
        "plain_reduce",
        node.size // inner,
        -(-GRAIN_VALUES // (count * inner)),
        x=x,
        y=builder.result(node),
        function=REDUCTIONS[op.function],
        type=TYPES[node.element],
        count=count,
        inner=inner,
    )


def argmax(builder: Builder, node: Node, op: ops.ArgMax) -> None:
    (x,) = node.inputs
    builder.values[node] = _top_indices(builder, x, x.rank - 1, 1, largest=True)


def top_k(builder: Builder, node: Node, op: ops.TopK) -> None:
    """Sorts once, at the first of its results, and makes all that are used."""
    if node in builder.values:
        return
    indices = _top_indices(builder, node.inputs[0], op.axis, op.k, op.largest)
    for result in builder.graph.results[node]:
        assert isinstance(result.op, ops.TopK)
        if result.op.output:
            builder.values[result] = indices
        else:
            movement.pick(builder, result, op.axis, indices, INDEX.dtype.itemsize)


def suppress(builder: Builder, node: Node, op: ops.NonMaxSuppression) -> None:
    boxes, scores = node.inputs
    images, classes, count = scores.shape
    builder.emit(
        "suppress",
        1,
        x=builder.exact(boxes),
        a=builder.exact(scores),
        y=builder.result(node),
        left=builder.scratch(4 * count),
        images=images,
        classes=classes,
        count=count,
        most=op.most,
        iou=op.iou,
        least_score=op.least_score,
    )


def _top_indices(builder: Builder, x: Node, axis: int, k: int, largest: bool) -> Ref:
    count, inner = x.shape[axis], prod(x.shape[axis + 1 :])
    y = builder.scratch(4 * k * x.size // count)
    builder.emit(
        "top_k",
        x.size // count,
        -(-GRAIN_VALUES // count),
        x=builder.exact(x),
        y=y,
        type=TYPES[x.element],
        count=count,
        inner=inner,
        k=k,
        largest=largest,
    )
    return y
