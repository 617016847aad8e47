"""QONNX's quantizers, as Brevitas writes them, in operators that ONNX Runtime has.

    Quant(x, s, z, bits) = (round(clip(x / s + z, lowest, highest)) - z) s

That is a clip, a Q and a DQ. They are ONNX Runtime's own, which take a scale for each channel and
16 bits at every opset.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
import onnx
from onnx import helper

from camshaft.errors import InputError
from camshaft.formats.onnx import protos, source
from camshaft.formats.onnx.runtime import name_of, title
from camshaft.formats.onnx.writer_draft import Draft
from camshaft.ir import Array

DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
CONTRIB = "com.microsoft"
ROUNDINGS = {"ROUND": "Round", "HALF_EVEN": "Round", "FLOOR": "Floor", "CEIL": "Ceil"}
TRUNC_INPUTS = 6  # its first version has no scale for the result, and is not read


def is_quantizer(node: onnx.NodeProto) -> bool:
    truncates = node.op_type == "Trunc" and len(node.input) == TRUNC_INPUTS
    known = truncates or node.op_type in ("Quant", "IntQuant", "BipolarQuant")
    return known and node.domain in DOMAINS


def as_qdq(model: onnx.ModelProto) -> None:
    graph, opsets = model.graph, source.opsets(model)
    if not any(map(is_quantizer, graph.node)):
        return
    constants = protos.constants_of(graph)
    draft = Draft([*constants, *(name for node in graph.node for name in node.output)], opsets[""])
    for node in graph.node:
        if is_quantizer(node):
            draft.stem, first = name_of(node), len(draft.graph.node)
            _write(draft, node, _parameters(node, constants))
            draft.graph.node[-1].output[:] = node.output
            draft.graph.node[first].name = draft.stem
        else:
            draft.graph.node.append(node)
    graph.ClearField("node")
    graph.node.extend(draft.graph.node)
    graph.initializer.extend(draft.graph.initializer)
    model.ir_version = max(model.ir_version, 4)  # before it, constants had to be inputs too
    if CONTRIB not in opsets:
        model.opset_import.append(helper.make_opsetid(CONTRIB, 1))


def _parameters(node: onnx.NodeProto, constants: Mapping[str, onnx.TensorProto]) -> list[Array]:
    wanted = {"BipolarQuant": 2, "Trunc": TRUNC_INPUTS}.get(node.op_type, 4)
    if len(node.input) != wanted or not constants.keys() >= set(node.input[1:]):
        raise InputError(
            f"{title(node)} has no constant scale, zero point or width. Export the model with "
            "static quantizers."
        )
    return [protos.array_of(constants[name]) for name in node.input[1:]]


def _write(draft: Draft, node: onnx.NodeProto, parameters: list[Array]) -> None:
    given = {entry.name: protos.attribute_value(entry) for entry in node.attribute}
    x, scale, number = node.input[0], parameters[0], partial(draft.constant, dtype=np.float32)
    if node.op_type == "BipolarQuant":
        draft.add("Where", draft.add("Less", x, number(0)), number(-scale), number(scale))
        return
    zero, bits, truncates = parameters[1], int(parameters[-1].max()), node.op_type == "Trunc"
    mode = str(given.get("rounding_mode", "FLOOR" if truncates else "ROUND")).upper()
    signed, narrow = given.get("signed", 1), given.get("narrow", 0)
    if mode not in ROUNDINGS or not signed < bits <= 64:
        raise InputError(
            f"{title(node)} rounds by {mode} to {bits} bits, which is not read. Export it with "
            "ROUND, FLOOR or CEIL, and with BipolarQuant for one signed bit."
        )
    if truncates:  # it rounds to its input's steps, and then drops their low bits
        shift = 2 ** np.round(np.log2(parameters[3] / scale))
        steps = draft.add(
            "Div", draft.add("Round", draft.add("Div", x, number(scale))), number(shift)
        )
        scale, zero = parameters[3], zero / shift
    ends = (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - narrow)
    scale, zero = np.broadcast_arrays(scale, zero)
    axes = [axis - scale.ndim for axis, size in enumerate(scale.shape) if size > 1]
    storable = bits <= 16 and len(axes) <= 1 and np.all(zero == zero.round().clip(*ends))
    if truncates or ROUNDINGS[mode] != "Round" or not storable:
        steps = steps if truncates else draft.add("Div", x, number(scale))
        steps = draft.add(ROUNDINGS[mode], draft.add("Add", steps, number(zero)))
        x = draft.add("Mul", draft.add("Sub", steps, number(zero)), number(scale))
    dtype = np.dtype(f"{'i' if signed else 'u'}{1 if bits <= 8 else 2}")
    if not storable or ends != (np.iinfo(dtype).min, np.iinfo(dtype).max):
        x = _clipped(draft, x, *((float(end) - zero) * scale for end in ends))
    if storable:
        shape = (-1,) if axes else ()
        grid = number(scale.reshape(shape)), draft.constant(zero.reshape(shape), dtype)
        for op_type in ("QuantizeLinear", "DequantizeLinear"):
            x = draft.add(op_type, x, *grid, domain=CONTRIB, axis=axes[0] if axes else None)


def _clipped(draft: Draft, x: str, low: Array, high: Array) -> str:
    if low.size > 1:
        raised = draft.add("Max", x, draft.constant(low, np.float32))
        return draft.add("Min", raised, draft.constant(high, np.float32))
    if draft.opsets[""] < 11:
        return draft.add("Clip", x, min=low.item(), max=high.item())
    return draft.add("Clip", x, *(draft.constant(end.item(), np.float32) for end in (low, high)))
