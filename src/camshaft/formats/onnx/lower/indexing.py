"""Operators that pick or put values at places which are computed while the model runs."""

from camshaft.formats import indexing
from camshaft.formats.onnx.call import NoFormError, OnnxCall, Result, axis_of, lowers
from camshaft.formats.onnx.values import INT64, Computed, Value, integers_of, leave
from camshaft.ir import Node, build, ops


def looked_up(call: OnnxCall, value: Value, axis: int) -> Computed:
    """Gather, GatherElements or GatherND, whose `axis` is the count of its batch axes."""
    x, indices = _stored(value), _indices(call)
    if call.op_type in ("Gather", "Take"):
        found = build.apply(ops.Take(axis), x, indexing.as_indices(indices))
    elif call.op_type == "GatherND":
        found = indexing.gather_nd(x, indices, axis)
    else:
        found = indexing.gather_elements(x, indices, axis)
    return Computed(found, value.dtype)


def scattered(call: OnnxCall) -> Computed:
    reduction, dtype = call.get("reduction", "none"), call.value().dtype
    if reduction not in ("none", "add", "mul", "max", "min"):
        raise NoFormError(f"its reduction is '{reduction}'")
    if reduction != "none" and dtype.kind != "f" and dtype.name not in ("int32", "int64"):
        raise NoFormError(f"it combines {dtype.name} values")
    op, (x, updates) = ops.Scatter(reduction), (_stored(call.value(i)) for i in (0, 2))
    if x.element != updates.element:
        x, updates = (
            leave(call.value(i), dtype) if dtype.kind != "f" else call.node(i) for i in (0, 2)
        )
    if call.op_type == "ScatterND":
        return Computed(indexing.scatter_nd(op, x, _indices(call), updates), dtype)
    axis = axis_of(call.get("axis", 0), x.rank)
    return Computed(indexing.scatter_elements(op, x, _indices(call), updates, axis), dtype)


lowers("Scatter", "ScatterElements")(scattered)


@lowers("TopK")
def _top_k(call: OnnxCall) -> list[Result]:
    x, (k,) = _stored(call.value()), call.ints(1, "k")
    if x.element.quantized:
        raise NoFormError("it ranks quantized values")
    axis, largest = axis_of(call.get("axis", -1), x.rank), bool(call.get("largest", 1))
    values, indices = (build.apply(ops.TopK(axis, k, largest, output), x) for output in (0, 1))
    return [values, Computed(indices, INT64)]


def _indices(call: OnnxCall) -> Node:
    return _stored(call.value(1))


def _stored(value: Value) -> Node:
    if 0 in value.shape:
        raise NoFormError("one of its inputs is empty")
    if isinstance(value, Computed) and value.held.element.quantized:
        return value.held
    return integers_of(value) if value.dtype.kind in "biu" else value.node
