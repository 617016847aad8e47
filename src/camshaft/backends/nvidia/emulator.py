"""What TensorRT's documentation says that it makes of a bundle's files, run on ONNX Runtime.

It reads only the model, the cache and trtexec's arguments. An INT8 layer rounds its operands and
its result at the cache's scales, and its weights at each channel's largest / 127. An FP16 layer
rounds all three to halves. The DLA's own arithmetic inside a layer is not published.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from camshaft.backends import ports
from camshaft.backends.nvidia import trtexec
from camshaft.execute.host import onnx_session
from camshaft.formats.onnx.prepare import end_at
from camshaft.ir import Array
from camshaft.results import Io

_OUTPUT_CHANNELS = {"Conv": 0, "ConvTranspose": 1}  # the axis of the weights
_BEFORE_Q = ("Relu", "Clip", "Reshape", "Transpose")


def emulated_model(
    folder: Path, arguments: Sequence[str], outputs: Sequence[str] = ()
) -> tuple[onnx.ModelProto, dict[str, float]]:
    """The model with each layer's rounding in it, and the cache's scales.

    Only what `outputs` need is kept, if they are given: the rest may be a plugin's.
    """
    model = onnx.load(folder / trtexec.setting(arguments, "onnx")[0])
    if 0 < len(outputs) < len(model.graph.output):
        end_at(model.graph, outputs)
    scales: dict[str, float] = {}
    for name in trtexec.setting(arguments, "calib"):
        scales = trtexec.read_cache((folder / name).read_text("utf-8"))
    _Rounder(model, scales, arguments).apply()
    return model, scales


class Emulator:
    def __init__(self, folder: Path, arguments: Sequence[str], outputs: Sequence[str] = ()) -> None:
        model, self._scales = emulated_model(folder, arguments, outputs)
        self._inputs = {x.name: x.type.tensor_type.elem_type for x in model.graph.input}
        self._session = onnx_session(model.SerializeToString(), optimize=False)

    def run(self, io: Io, buffers: Mapping[str, Array]) -> dict[str, Array]:
        """Takes and gives the ports' buffers."""
        stored = {port.name: ports.unpack(port, buffers[port.name]) for port in io.inputs}
        dtypes = {port.name: port.dtype for port in io.outputs}
        feeds = {}
        for name, kind in self._inputs.items():
            feeds[name] = stored[name].astype(helper.tensor_dtype_to_np_dtype(kind))
            if stored[name].dtype == np.int8 and name in self._scales:
                feeds[name] *= np.float32(self._scales[name])
        outputs = dict(zip(dtypes, self._session.run(list(dtypes), feeds), strict=True))
        for name, dtype in dtypes.items():
            if dtype == "int8" and name in self._scales:
                outputs[name] = np.rint(outputs[name] / self._scales[name]).clip(-128, 127)
        return {x.name: ports.pack(x, np.asarray(outputs[x.name], x.dtype)) for x in io.outputs}


def _held_by_pairs(graph: onnx.GraphProto) -> set[str]:
    """The tensors that a DQ gives, or that go only to a Q, which TensorRT fuses into its layers."""
    held = {layer.output[0] for layer in graph.node if layer.op_type == "DequantizeLinear"}
    otherwise_read = {x.name for x in graph.output}
    for layer in reversed(graph.node):
        if otherwise_read.isdisjoint(layer.output):
            held.update(layer.output)
        passes_on = layer.op_type in _BEFORE_Q and layer.output[0] in held
        if layer.op_type != "QuantizeLinear" and not passes_on:
            otherwise_read.update(layer.input)
    return held


class _Rounder:
    """Puts each layer's rounding into the model, as nodes."""

    def __init__(
        self, model: onnx.ModelProto, scales: Mapping[str, float], arguments: Sequence[str]
    ) -> None:
        self._graph, self._scales = model.graph, scales
        self._pinned, self._output_types = (
            dict(entry.rsplit(":", 1) for entry in trtexec.setting(arguments, option))
            for option in ("layerPrecisions", "layerOutputTypes")
        )
        typed = onnx.shape_inference.infer_shapes(model).graph
        declared = (*typed.input, *typed.value_info, *typed.output)
        self._floats = {
            x.name for x in declared if x.type.tensor_type.elem_type == TensorProto.FLOAT
        }
        self._constants = {x.name: x for x in self._graph.initializer}
        self._floats -= self._constants.keys() | _held_by_pairs(self._graph)
        self._nodes: list[onnx.NodeProto] = []

    def apply(self) -> None:
        for layer in self._graph.node:
            tensors = [name for name in (*layer.input, *layer.output) if name in self._floats]
            scaled = all(name in self._scales for name in tensors)
            precision = self._pinned.get(layer.name, "int8" if scaled and self._scales else "fp16")
            if layer.op_type in ("Cast", "QuantizeLinear"):
                precision = "fp32"
            for index, name in enumerate(layer.input):
                if name in self._floats:
                    layer.input[index] = self._rounded(name, name, self._fresh(), precision)
                elif name in self._constants:
                    self._round_constant(self._constants[name], layer, index, precision)
            results = [(i, name) for i, name in enumerate(layer.output) if name in self._floats]
            for index, name in results:
                layer.output[index] = f"{name} unrounded"
            self._nodes.append(layer)
            for index, name in results:
                kind = self._output_types.get(layer.name, precision)
                self._rounded(layer.output[index], name, name, kind)
        nodes = [onnx.NodeProto.FromString(x.SerializeToString()) for x in self._nodes]
        del self._graph.node[:]
        self._graph.node.extend(nodes)

    def _fresh(self) -> str:
        return f"rounded {len(self._nodes)}"

    def _rounded(self, source: str, tensor: str, result: str, precision: str) -> str:
        middle, add = f"{result} stored", self._nodes.append
        if precision == "int8":
            scale, zero = f"{middle} scale", f"{middle} zero"
            for name, value in ((scale, np.float32(self._scales[tensor])), (zero, np.int8(0))):
                self._graph.initializer.append(numpy_helper.from_array(np.array(value), name))
            add(helper.make_node("QuantizeLinear", [source, scale, zero], [middle]))
            add(helper.make_node("DequantizeLinear", [middle, scale, zero], [result]))
        elif precision == "fp16":
            add(helper.make_node("Cast", [source], [middle], to=TensorProto.FLOAT16))
            add(helper.make_node("Cast", [middle], [result], to=TensorProto.FLOAT))
        else:
            add(helper.make_node("Identity", [source], [result]))
        return result

    def _round_constant(
        self, constant: TensorProto, layer: onnx.NodeProto, index: int, precision: str
    ) -> None:
        if layer.op_type not in _OUTPUT_CHANNELS or index != 1 or precision == "fp32":
            return  # the DLA holds the others in a wider float
        value = numpy_helper.to_array(constant)
        if precision == "int8":
            others = tuple(set(range(value.ndim)) - {_OUTPUT_CHANNELS[layer.op_type]})
            steps = np.maximum(np.abs(value).max(axis=others, keepdims=True) / 127, 1e-37)
            rounded = np.rint(value / steps) * steps
        else:
            rounded = value.astype(np.float16)
        constant.CopyFrom(numpy_helper.from_array(rounded.astype(value.dtype), constant.name))
