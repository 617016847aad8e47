"""ONNX nodes between a port's buffer, in the DLA's formats, and the tensor that it holds."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from camshaft.backends.ports import buffer_shape
from camshaft.results import Io, Port


def buffer_name(port: Port) -> str:
    return f"{port.name} buffer"  # no other name in the file has a space


def at_buffers(model: onnx.ModelProto, io: Io, scales: Mapping[str, float]) -> None:
    """Makes the model take and give the ports' buffers, as the engine does."""
    graph = model.graph
    kinds = {x.name: x.type.tensor_type.elem_type for x in graph.input}
    before, after = _Chain(graph, "input step"), _Chain(graph, "output step")
    for port in (x for x in io.inputs if x.name in kinds):
        before.start(buffer_name(port))
        before.add("Cast", to=kinds[port.name])
        if port.layout:
            _unpack(before, port)
        if port.dtype == "int8" and port.name in scales:
            before.add("Mul", np.float32(scales[port.name]))
        before.end(port.name)
    for port in io.outputs:
        after.start(port.name)
        after.add("Reshape", np.array(port.shape, np.int64))
        if port.layout:
            _pack(after, port)
        if port.dtype == "int8" and port.name in scales:
            after.add("QuantizeLinear", np.float32(scales[port.name]), np.int8(0))
        after.add("Cast", to=_kind(port))
        after.end(buffer_name(port))
    for place, node in enumerate(before.nodes):
        graph.node.insert(place, node)
    graph.node.extend(after.nodes)
    del graph.input[:], graph.output[:]
    graph.input.extend(map(_declared, io.inputs))
    graph.output.extend(map(_declared, io.outputs))


class _Chain:
    """Nodes that each read the last one's result, and constants."""

    def __init__(self, graph: onnx.GraphProto, side: str) -> None:
        self._graph, self._side, self._last = graph, side, ""
        self.nodes: list[onnx.NodeProto] = []

    def start(self, name: str) -> None:
        self._last = name

    def add(self, op_type: str, *constants: object, **attributes: Any) -> None:
        result = f"{self._side} {len(self.nodes)}"
        names = [f"{result} operand {n}" for n in range(len(constants))]
        for name, value in zip(names, constants, strict=True):
            self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        self.nodes.append(helper.make_node(op_type, [self._last, *names], [result], **attributes))
        self._last = result

    def end(self, name: str) -> None:
        self.nodes[-1].output[0] = name


def _padded(port: Port) -> tuple[int, int, int, int, int]:
    """The buffer's images, blocks of channels, rows, columns and lanes."""
    assert port.layout
    image, block, row, lanes = port.layout.strides
    return port.shape[0], image // block, port.shape[2], row // lanes, lanes


def _unpack(chain: _Chain, port: Port) -> None:
    images, blocks, rows, columns, lanes = padded = _padded(port)
    chain.add("Reshape", padded)
    chain.add("Transpose", perm=(0, 1, 4, 2, 3))
    chain.add("Reshape", (images, blocks * lanes, rows, columns))
    chain.add("Slice", (0, 0, 0, 0), port.shape)


def _pack(chain: _Chain, port: Port) -> None:
    images, blocks, rows, columns, lanes = padded = _padded(port)
    chain.add("Pad", (0, 0, 0, 0, 0, blocks * lanes - port.shape[1], 0, columns - port.shape[3]))
    chain.add("Reshape", (images, blocks, lanes, rows, columns))
    chain.add("Transpose", perm=(0, 1, 3, 4, 2))
    chain.add("Reshape", (prod(padded),))


def _declared(port: Port) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(buffer_name(port), _kind(port), buffer_shape(port))


def _kind(port: Port) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
