"""Counting the work of a carried Loop, Scan or If, by reading its bodies as models."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import onnx
from onnx import TensorProto, helper

from camshaft.errors import InputError
from camshaft.formats.onnx import protos, workload
from camshaft.formats.onnx.workload import declarations, shape_of
from camshaft.ir import Graph, ops
from camshaft.ir.graph import one_per_operator
from camshaft.ir.workload import UNKNOWN, Workload

Read: TypeAlias = Callable[[onnx.ModelProto], Graph]

NO_LIMIT = 2**31 - 1  # trips; exporters write a `while` with the largest integer for its count
DISPATCH_VALUES = 1024  # assumed: starting a node of a body takes as long as this many values
UNBOUNDED = Workload(counted=False, data_dependent=True)


def count(model: onnx.ModelProto, read: Read) -> Workload:
    """The work of a model of any one node, whose inputs and outputs declare their shapes."""
    (node,) = model.graph.node
    if node.domain or node.op_type not in _COUNTS:
        return workload.count(model)
    try:
        return _COUNTS[node.op_type](model, read)
    except InputError:  # such as for a size that changes from trip to trip
        return UNBOUNDED


def _if(model: onnx.ModelProto, read: Read) -> Workload:
    branches = [_work(read(_as_model(model, x.g))) for x in model.graph.node[0].attribute]
    return Workload(
        macs=max(x.macs for x in branches),
        values=max(x.values for x in branches),
        counted=all(x.counted for x in branches),
        data_dependent=True,
    )


def _loop(model: onnx.ModelProto, read: Read) -> Workload:
    (node,), known = model.graph.node, declarations(model)
    limit, start, *states = node.input
    constants = {x.name: x for x in model.graph.initializer}
    if limit not in constants or (trips := protos.array_of(constants[limit]).item()) >= NO_LIMIT:
        return UNBOUNDED
    body = helper.get_node_attr_value(node, "body")
    turn, going, *carried = (x.name for x in body.input)
    inputs = [helper.make_tensor_value_info(turn, TensorProto.INT64, ())]
    inputs += map(helper.make_value_info, carried, (known[x].type for x in states))
    true = helper.make_tensor(going, TensorProto.BOOL, (), [True])
    graph = read(_as_model(model, body, inputs, [true]))
    goes_on, *results = (graph.outputs[x.name] for x in body.output)
    if [x.shape for x in results[: len(states)]] != [shape_of(known[x]) for x in states]:
        return UNBOUNDED
    work = _repeated(_work(graph), max(trips, 0))
    to_the_end = not start or (start in constants and goes_on.constant)
    return work if to_the_end else replace(work, data_dependent=True)


def _scan(model: onnx.ModelProto, read: Read) -> Workload:
    (node,), known = model.graph.node, declarations(model)
    attributes = {x.name: protos.attribute_value(x) for x in node.attribute}
    body, scanned = attributes["body"], attributes["num_scan_inputs"]
    if len(body.input) != len(node.input):  # opset 8's Scan, over a batch of sequences
        return UNKNOWN
    inputs = [
        helper.make_value_info(inner.name, known[outer].type)
        for inner, outer in zip(body.input, node.input, strict=True)
    ]
    axes = attributes.get("scan_input_axes", [0] * scanned)
    trips = shape_of(inputs[-1])[axes[-1]]
    for entry, axis in zip(inputs[-scanned:], axes, strict=True):
        del entry.type.tensor_type.shape.dim[axis]
    return _repeated(_work(read(_as_model(model, body, inputs))), trips)


def _as_model(
    model: onnx.ModelProto,
    body: onnx.GraphProto,
    inputs: Sequence[onnx.ValueInfoProto] = (),
    constants: Sequence[TensorProto] = (),
) -> onnx.ModelProto:
    """The body, with what it reads from outside as inputs and constants of its own."""
    own = {x.name for x in (*body.input, *body.initializer)}
    graph = helper.make_graph(
        body.node,
        body.name,
        [*inputs, *(x for x in model.graph.input if x.name not in own)],
        [onnx.ValueInfoProto(name=x.name) for x in body.output],
        [*constants, *body.initializer, *(x for x in model.graph.initializer if x.name not in own)],
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def _work(body: Graph) -> Workload:
    nodes = one_per_operator(body.operations)
    carried = [x.op.workload for x in nodes if isinstance(x.op, ops.Opaque)]
    values = sum(max(x.size, DISPATCH_VALUES) for x in nodes) + sum(x.values for x in carried)
    return Workload(
        macs=body.macs,
        values=max(values, DISPATCH_VALUES),
        counted=all(x.counted for x in carried),
        data_dependent=any(x.data_dependent for x in carried),
    )


def _repeated(work: Workload, trips: int) -> Workload:
    return replace(work, macs=work.macs * trips, values=work.values * trips)


_COUNTS = {"If": _if, "Loop": _loop, "Scan": _scan}
