"""What only Camshaft puts in a model."""

from dataclasses import astuple

from onnx import helper

from camshaft.formats.onnx.call import OnnxCall, lowers
from camshaft.formats.onnx.lower.indexing import looked_up
from camshaft.formats.onnx.values import Computed, enter, leave
from camshaft.ir import FLOAT, HALF, Node, build, ops, plain
from camshaft.ir.workload import UNKNOWN, Workload


@lowers("ai.camshaft.LiteRT")
def _litert(call: OnnxCall) -> Computed:
    model = call.get("model").encode(errors="surrogateescape")
    dims, reason = tuple(call.get("dims")), call.get("reason")
    macs, values, counted, data_dependent = call.attributes.get("workload", astuple(UNKNOWN))
    work = Workload(macs, values, bool(counted), bool(data_dependent))
    op = ops.Opaque("tflite", call.get("op_type"), model, call.get("output"), dims, reason, work)
    element = plain(helper.tensor_dtype_to_np_dtype(call.get("dtype")))
    return enter(Node(op, tuple(leave(x, x.dtype) for x in call.values), element))


@lowers("ai.camshaft.Take")
def _take(call: OnnxCall) -> Computed:
    """A Gather that keeps the shape of its constant indices."""
    return looked_up(call, call.value(), call.get("axis", 0))


@lowers("ai.camshaft.Half")
def _half(call: OnnxCall) -> Computed:
    """A Cast to FP16 that does round."""
    return Computed(build.convert(build.convert(call.value().node, HALF), FLOAT), HALF.dtype)
