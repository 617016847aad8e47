"""The operators and tensors of Vela's output."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from camshaft.ir import Element, Shape

NPU_OPERATOR = "ethos-u"
_PLAN = b"OfflineMemoryAllocation"  # a version, a subgraph, a count, and each tensor's offset


@dataclass(frozen=True)
class OutlineTensor:
    name: str
    shape: Shape
    element: Element
    constant: bool
    offset: int | None  # in the tensor arena, where Vela has placed it
    data: bytes = b""  # a constant's, where it is asked for

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.dtype.itemsize

    @property
    def type(self) -> str:
        return self.element.dtype.name


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: tuple[OutlineTensor, ...]  # without those that are left out
    outputs: tuple[OutlineTensor, ...]
    options: Any = None


@dataclass(frozen=True)
class Outline:
    tensors: tuple[OutlineTensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[OutlineTensor, ...]
    outputs: tuple[OutlineTensor, ...]
    constant_bytes: int

    @property
    def on_host(self) -> tuple[Operator, ...]:
        return tuple(x for x in self.operators if x.name != NPU_OPERATOR)


def outline_of(content: bytes, *, with_data: bool = False) -> Outline:
    from ai_edge_litert import schema_py_generated as schema

    from camshaft.formats.tflite.flatbuffer import element_of, listed, operator_name, text

    model = schema.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]
    sizes = [0 if buffer.data is None else len(buffer.data) for buffer in model.buffers]
    offsets = [-1] * len(graph.tensors)
    for entry in model.metadata or ():
        if entry.name == _PLAN:
            offsets = np.frombuffer(bytes(model.buffers[entry.buffer].data), "<i4")[3:].tolist()
    tensors = tuple(
        OutlineTensor(
            name=text(x.name),
            shape=tuple(listed(x.shape)),
            element=element_of(x),
            constant=sizes[x.buffer] > 0,
            offset=None if offset < 0 else offset,
            data=bytes(model.buffers[x.buffer].data) if with_data and sizes[x.buffer] else b"",
        )
        for x, offset in zip(graph.tensors, offsets, strict=True)
    )

    def picked(indices: Any) -> tuple[OutlineTensor, ...]:
        return tuple(tensors[index] for index in listed(indices) if index >= 0)

    return Outline(
        tensors=tensors,
        operators=tuple(
            Operator(operator_name(model, x), picked(x.inputs), picked(x.outputs), x.builtinOptions)
            for x in graph.operators or ()
        ),
        inputs=picked(graph.inputs),
        outputs=picked(graph.outputs),
        constant_bytes=sum(sizes[index] for index in {x.buffer for x in graph.tensors}),
    )
