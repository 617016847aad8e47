"""The flatbuffer itself: opening a file, decoding its tensors, and cutting one operator out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, TypeAlias

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from camshaft import limits
from camshaft.errors import InputError
from camshaft.formats.inputs import model_bytes
from camshaft.formats.tflite.runtime import is_flatbuffer
from camshaft.ir import Array, Element, Node, Shape, plain, quantized

# The schema's generated classes carry no types.
Model: TypeAlias = Any
Operator: TypeAlias = Any
Tensor: TypeAlias = Any

Value: TypeAlias = Node | Array
"""What a tensor holds while a model is read. A constant is an array of its stored values."""

IDENTIFIER = b"TFL3"


class UnsupportedError(Exception):
    """An operator or a tensor has no form in the IR. The message is the reason."""


@cache
def enum_names(enum: str) -> Mapping[int, str]:
    members = vars(getattr(schema, enum))
    return {code: name for name, code in members.items() if isinstance(code, int)}


def text(stored: bytes | None) -> str:
    return (stored or b"").decode("utf-8", "replace")


def listed(vector: Any) -> list[int]:
    """A vector of the schema, which is None where it was left out."""
    return [] if vector is None else [int(entry) for entry in vector]


def load(path: Path) -> Model:
    content = model_bytes(path)
    if content[4:8] != IDENTIFIER and len(content) >= 8:
        raise InputError(
            f"{path} is not a TFLite model: it lacks the mark '{IDENTIFIER.decode()}'. "
            "Give the file that the TFLite converter wrote, or an ONNX model named *.onnx."
        )
    damaged = InputError(f"The model {path} is cut short or damaged. Copy or export it again.")
    if not is_flatbuffer(content):
        raise damaged
    packed = schema.Model.GetRootAs(content)
    subgraphs = map(packed.Subgraphs, range(packed.SubgraphsLength()))
    limits.check_nodes(sum(subgraph.OperatorsLength() for subgraph in subgraphs))
    model = schema.ModelT.InitFromPackedBuf(content)
    if not model.subgraphs or not listed(model.subgraphs[0].outputs):
        raise InputError(f"The model {path} has no outputs. Export it again.")
    if not all(_indices_hold(model, subgraph) for subgraph in model.subgraphs):
        raise InputError(f"{path} names a tensor or an operator it lacks. Export it again.")
    for tensor in (x for subgraph in model.subgraphs for x in subgraph.tensors or ()):
        limits.check_tensor(f"{path}: the tensor '{text(tensor.name)}'", listed(tensor.shape))
        if not _zero_points_fit(tensor.quantization):
            raise damaged
    for buffer in model.buffers or ():
        if buffer.offset > 1:  # large models keep their data after the flatbuffer
            if buffer.offset + buffer.size > len(content):
                raise damaged
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
    return model


def _indices_hold(model: Model, subgraph: Any) -> bool:
    tensors, operators = subgraph.tensors or (), subgraph.operators or ()
    named = [*listed(subgraph.inputs), *listed(subgraph.outputs)]
    for operator in operators:
        named += [index for index in listed(operator.inputs) if index != -1]  # -1 leaves one out
        named += [*listed(operator.outputs), *listed(operator.intermediates)]
    return (
        all(0 <= index < len(tensors) for index in named)
        and all(x.opcodeIndex < len(model.operatorCodes or ()) for x in operators)
        and all(x.buffer < max(len(model.buffers or ()), 1) for x in tensors)
    )


def _zero_points_fit(parameters: Any) -> bool:
    """There is one for all of the scales, or one for each."""
    if parameters is None or not np.any(parameters.scale):
        return True
    zeros = listed(parameters.zeroPoint)
    return len(set(zeros)) <= 1 or len(zeros) == len(parameters.scale)


def operator_name(model: Model, operator: Operator) -> str:
    """A builtin operator's name in the schema, or a custom operator's own."""
    entry = model.operatorCodes[operator.opcodeIndex]
    code = max(entry.builtinCode, entry.deprecatedBuiltinCode)
    name = enum_names("BuiltinOperator").get(code, f"builtin operator {code}")
    return text(entry.customCode) if name == "CUSTOM" else name


def type_name(tensor: Tensor) -> str:
    return enum_names("TensorType").get(tensor.type, f"type {tensor.type}").lower()


def dtype_of(tensor: Tensor) -> np.dtype[Any]:
    name = type_name(tensor)
    with suppress(TypeError):
        dtype = np.dtype("int8" if name == "int4" else name)
        if dtype.kind in "biufc":
            return dtype
    raise UnsupportedError(f"the tensor '{text(tensor.name)}' holds {name} values")


def element_of(tensor: Tensor) -> Element:
    """The type as the model declares it. Scales for each channel run along `channel_axis`."""
    dtype, parameters = dtype_of(tensor), tensor.quantization
    if parameters is not None and parameters.details is not None:
        raise UnsupportedError(f"the tensor '{text(tensor.name)}' is quantized in blocks")
    if dtype.kind not in "iu" or parameters is None or not np.any(parameters.scale):
        return plain(dtype)
    bits = 4 if type_name(tensor) == "int4" else None
    return quantized(dtype, parameters.scale, listed(parameters.zeroPoint) or 0, bits)


def channel_axis(tensor: Tensor) -> int:
    """Old converters wrote the weights' axis on their bias too."""
    several = isinstance(element_of(tensor).scale, tuple) and len(tensor.shape) > 1
    return int(tensor.quantization.quantizedDimension) if several else 0


def stored_values(model: Model, tensor: Tensor) -> Array | None:
    """A constant's values, or None for any other tensor. A sparse one gives only those it keeps."""
    data = model.buffers[tensor.buffer].data if tensor.buffer else None
    shape = listed(tensor.shape)
    if data is None or not len(data):
        return np.zeros(shape, dtype_of(tensor)) if 0 in shape else None
    if type_name(tensor) == "int4":
        signed = data.view(np.int8)
        return np.stack([signed << 4 >> 4, signed >> 4], 1).ravel()[: prod(shape)].reshape(shape)
    values: Array = data.view(dtype_of(tensor))
    return values if tensor.sparsity else values.reshape(shape)


class AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    def Pack(self, builder: Any) -> Any:  # noqa: N802
        # Kernels read constants in place, and the generated code aligns them to 4 bytes only.
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


def one_operator_model(
    model: Model,
    operator: Operator,
    inputs: Sequence[tuple[Tensor, Value | None] | None],
    outputs: Sequence[Tensor],
    intermediates: Sequence[Tensor],
    output_shapes: Sequence[Shape] = (),
) -> bytes:
    """A model of that operator alone. Its inputs are the nodes; constants are stored inside it."""
    buffers, tensors, fed = [schema.BufferT()], list[Tensor](), []

    def add(source: Tensor, value: Value | None = None, shape: Shape | None = None) -> int:
        tensor = copy(source)
        tensor.buffer, tensor.shapeSignature = 0, None
        if value is not None and not source.sparsity:
            shape = value.shape
        tensor.shape = listed(source.shape if shape is None else shape)
        if isinstance(value, Node):
            fed.append(len(tensors))
        elif value is not None:
            packed = type_name(source) == "int4"
            data = model.buffers[source.buffer].data if packed else value.tobytes()
            tensor.buffer = len(buffers)
            buffers.append(AlignedBuffer(np.frombuffer(data, np.uint8)))
        tensors.append(tensor)
        return len(tensors) - 1

    alone = copy(operator)
    alone.opcodeIndex, alone.debugMetadataIndex = 0, -1
    alone.inputs = [-1 if entry is None else add(*entry) for entry in inputs]
    shapes: Sequence[Shape | None] = output_shapes or [None] * len(outputs)
    alone.outputs = [add(x, None, shape) for x, shape in zip(outputs, shapes, strict=True)]
    alone.intermediates = [add(tensor) for tensor in intermediates]
    subgraph = schema.SubGraphT(tensors, fed, alone.outputs, [alone])
    code = model.operatorCodes[operator.opcodeIndex]
    builder = flatbuffers.Builder()
    whole = schema.ModelT(version=3, operatorCodes=[code], subgraphs=[subgraph], buffers=buffers)
    builder.Finish(whole.Pack(builder), IDENTIFIER)
    return bytes(builder.Output())
