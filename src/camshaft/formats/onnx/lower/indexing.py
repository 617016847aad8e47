"""Operators that pick values at places which are computed while the model runs."""

from math import prod

import numpy as np

from camshaft.formats.integers import Integers
from camshaft.formats.onnx.call import NoFormError, OnnxCall, Result, axis_of, lowers
from camshaft.formats.onnx.values import INT64, Computed, Value, integers_of
from camshaft.ir import INDEX, Node, build, exact, ops


def looked_up(op: ops.Indexing, value: Value, indices: Value) -> Computed:
    places = integers_of(indices)
    places = places if places.element == exact.INT64 else exact.cast(places, INDEX)
    return Computed(build.apply(op, _plain(value), places), value.dtype)


def looked_up_by_tuples(value: Value, indices: Value, batch: int) -> Computed:
    """GatherND, as a look-up among the rows that its tuples of indices can name."""
    x, places, apply = _plain(value), integers_of(indices), Integers(INT64).apply
    depth = batch + places.shape[-1]
    sizes = x.shape[batch:depth]
    lengths = build.constant(sizes, exact.INT64)
    steps = build.constant([prod(sizes[axis + 1 :]) for axis in range(len(sizes))], exact.INT64)
    places = apply("select", apply("less", places, 0), apply("add", places, lengths), places)
    rows = Integers(INT64).reduce("sum", apply("mul", places, steps), [-1], keep_axes=False)
    if batch:
        starts = np.arange(prod(x.shape[:batch])) * prod(sizes)
        shape = (*x.shape[:batch], *[1] * (rows.rank - batch))
        rows = apply("add", rows, build.constant(starts.reshape(shape), exact.INT64))
    table = Computed(build.reshape(x, (-1, *x.shape[depth:])), value.dtype)
    return looked_up(ops.Take(0), table, Computed(rows, INT64))


@lowers("TopK")
def _top_k(call: OnnxCall) -> list[Result]:
    x, (k,) = _plain(call.value()), call.ints(1, "k")
    axis, largest = axis_of(call.get("axis", -1), x.rank), bool(call.get("largest", 1))
    values, indices = (build.apply(ops.TopK(axis, k, largest, output), x) for output in (0, 1))
    return [values, Computed(indices, INT64)]


def _plain(value: Value) -> Node:
    if 0 in value.shape:
        raise NoFormError("one of its inputs is empty")
    if isinstance(value, Computed) and value.held.element.quantized:
        raise NoFormError("it picks among quantized values")
    return integers_of(value) if value.dtype.kind in "biu" else value.node
