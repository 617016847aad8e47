"""A TFLite flatbuffer in the making: tensors, buffers and operators."""

from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from camshaft.formats.tflite.flatbuffer import IDENTIFIER, AlignedBuffer
from camshaft.ir import INDEX, Array, Element, Shape

_OPTIONS = {  # where the name does not follow from the operator's
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "REDUCE_MAX": "ReducerOptions",
    "REDUCE_MIN": "ReducerOptions",
    "SUM": "ReducerOptions",
}


@dataclass(frozen=True)
class Handle:
    """A tensor of the file that is being written."""

    index: int
    shape: Shape
    element: Element


class File:
    """New tensors are named after `stem`, the node being written."""

    def __init__(self) -> None:
        self.stem = ""
        self.results: dict[Hashable, list[Handle]] = {}  # of an operator with several, by its call
        self.tensors: list[Any] = []
        self._buffers: list[Any] = [schema.BufferT()]
        self._contents: dict[bytes, int] = {}
        self._operators: list[Any] = []
        self._codes: dict[tuple[int, bytes | None], Any] = {}

    def tensor(self, shape: Shape, element: Element, scale_axis: int = 0) -> Handle:
        entry = schema.TensorT()
        entry.shape = list(shape)
        entry.type = getattr(schema.TensorType, element.dtype.name.upper())
        if element.quantized:
            scales = element.scales().ravel()
            entry.quantization = schema.QuantizationParametersT()
            entry.quantization.scale = scales
            entry.quantization.zeroPoint = np.resize(element.zeros(), scales.shape)
            entry.quantization.quantizedDimension = scale_axis
        return Handle(self._add(entry), tuple(shape), element)

    def constant(self, stored: Any, element: Element = INDEX, scale_axis: int = 0) -> Handle:
        value = np.asarray(stored, element.dtype)
        tensor = self.tensor(value.shape, element, scale_axis)
        self.tensors[tensor.index].buffer = self._buffer(np.frombuffer(value.tobytes(), np.uint8))
        return tensor

    def operator(
        self, name: str, inputs: Sequence[Handle], shape: Shape, element: Element, **options: Any
    ) -> Handle:
        """Appends a builtin operator, with options named as in the schema, and gives its output."""
        output = self.tensor(shape, element)
        entry, code = schema.OperatorT(), schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        entry.opcodeIndex = self._code(code)
        entry.inputs, entry.outputs = [tensor.index for tensor in inputs], [output.index]
        if options:
            table = _OPTIONS.get(name, f"{name.title().replace('_', '')}Options")
            entry.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            entry.builtinOptions = getattr(schema, f"{table}T")(**options)
        self._operators.append(entry)
        return output

    def further_output(self, shape: Shape, element: Element) -> Handle:
        """Gives the last operator one more."""
        output = self.tensor(shape, element)
        self._operators[-1].outputs.append(output.index)
        return output

    def inline(self, content: bytes, inputs: Sequence[Handle]) -> list[int]:
        """Appends the operators of another model, and gives the indices of its outputs."""
        model = schema.ModelT.InitFromPackedBuf(content)
        if len(model.subgraphs) > 1:
            raise NotImplementedError("it holds a loop or a branch")
        (graph,) = model.subgraphs
        moved = {-1: -1} | {int(i): x.index for i, x in zip(graph.inputs, inputs, strict=True)}
        for index, entry in enumerate(graph.tensors):
            if index not in moved:
                data = model.buffers[entry.buffer].data
                entry.buffer = 0 if data is None else self._buffer(data)
                moved[index] = self._add(entry)
        for original in graph.operators:
            entry = copy(original)
            entry.opcodeIndex = self._code(model.operatorCodes[original.opcodeIndex])
            for role in ("inputs", "outputs", "intermediates"):
                if (indices := getattr(original, role)) is not None:
                    setattr(entry, role, [moved[index] for index in indices])
            self._operators.append(entry)
        return [moved[index] for index in graph.outputs]

    def serialize(self, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> bytes:
        graph, model = schema.SubGraphT(), schema.ModelT()
        graph.name, graph.tensors, graph.operators = "main", self.tensors, self._operators
        graph.inputs, graph.outputs = [x.index for x in inputs], [x.index for x in outputs]
        model.version, model.description, model.subgraphs = 3, "Camshaft", [graph]
        model.buffers, model.operatorCodes = self._buffers, list(self._codes.values())
        builder = flatbuffers.Builder(1 << 16)
        builder.Finish(model.Pack(builder), IDENTIFIER)
        return bytes(builder.Output())

    def _add(self, entry: Any) -> int:
        entry.name = f"{self.stem}#{len(self.tensors)}"
        self.tensors.append(entry)
        return len(self.tensors) - 1

    def _buffer(self, data: Array) -> int:
        """Equal constants share one, as do the weights of a layer's tiles."""
        content = bytes(data)
        if content not in self._contents:
            self._contents[content] = len(self._buffers)
            self._buffers.append(AlignedBuffer(np.frombuffer(content, np.uint8)))
        return self._contents[content]

    def _code(self, code: Any) -> int:
        key = max(code.builtinCode, code.deprecatedBuiltinCode), code.customCode
        self._codes.setdefault(key, code)
        return list(self._codes).index(key)
