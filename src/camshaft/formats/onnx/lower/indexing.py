"""Operators that pick values at places which are computed while the model runs."""

from camshaft.formats.onnx.call import Call, NoFormError, Result, axis_of, lowers
from camshaft.formats.onnx.values import INT64, Tensor, Value, integers_of
from camshaft.ir import INDEX, Node, build, exact, ops


def looked_up(op: ops.Indexing, value: Value, indices: Value) -> Tensor:
    places = integers_of(indices)
    places = places if places.element == exact.INT64 else exact.cast(places, INDEX)
    return Tensor(build.apply(op, _plain(value), places), value.dtype)


@lowers("TopK")
def _top_k(call: Call) -> list[Result]:
    x, (k,) = _plain(call.value()), call.ints(1, "k")
    axis, largest = axis_of(call.get("axis", -1), x.rank), bool(call.get("largest", 1))
    values, indices = (build.apply(ops.TopK(axis, k, largest, output), x) for output in (0, 1))
    return [values, Tensor(indices, INT64)]


def _plain(value: Value) -> Node:
    if 0 in value.shape:
        raise NoFormError("one of its inputs is empty")
    if isinstance(value, Tensor) and value.held.element.quantized:
        raise NoFormError("it picks among quantized values")
    return integers_of(value) if value.dtype.kind in "biu" else value.node
