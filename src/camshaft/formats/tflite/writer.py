"""Writing a graph as TFLite, so that LiteRT's reference kernels give Rounding.TFLITE's bits.

The exceptions are the nodes that `float_reason` names, which are written in float.
"""

from collections.abc import Container, Hashable
from dataclasses import replace

import numpy as np

from camshaft.errors import InputError
from camshaft.formats.tflite.writer_file import File, Handle
from camshaft.formats.tflite.writer_forms import decomposed, is_legacy
from camshaft.formats.tflite.writer_ops import WRITERS
from camshaft.ir import Element, Graph, Node, ops, walk
from camshaft.ir.attention import decompose_attention
from camshaft.ir.types import unsigned


def write(graph: Graph) -> bytes:
    return write_traced(graph)[0]


def write_traced(
    graph: Graph, only: Container[Node] | None = None
) -> tuple[bytes, dict[str, Node]]:
    """The model, and for each tensor's name the node for which it was written.

    With `only`, the model holds just those operations, and every other tensor is an input.
    """
    written = set(graph.operations) if only is None else only
    given = dict.fromkeys(x for x in graph.nodes if x not in written and not x.constant)
    graph, writer = decompose_attention(graph), _Writer()
    file = writer.file
    owners: list[Node] = []
    for node in graph.nodes:
        file.stem = graph.names[node]
        try:
            writer.add(node, given=node in given)
        except NotImplementedError as error:
            raise InputError(
                f"Node '{node.name}' ({node.op.label}) has no TFLite form: {error}. Export the "
                "model without it and do that step in your own code, or choose another target."
            ) from None
        owners += [node] * (len(file.tensors) - len(owners))

    inputs = [writer.read(node, node.element) for node in given]
    names = {tensor: graph.names[node] for tensor, node in zip(inputs, given, strict=True)}
    for name, node in graph.outputs.items():
        tensor = writer.read(node, node.element)
        if tensor in names or file.tensors[tensor.index].buffer:
            shape = file.constant(node.shape)
            tensor = file.operator("RESHAPE", [tensor, shape], node.shape, node.element)
        names[tensor] = name
        owners += [node] * (len(file.tensors) - len(owners))
    for tensor, name in names.items():
        file.tensors[tensor.index].name = name
    traced = {entry.name: node for entry, node in zip(file.tensors, owners, strict=True)}
    return file.serialize(inputs, list(names)[len(inputs) :]), traced


def has_form(node: Node) -> bool:
    """Whether TFLite has its operator, or others that make it up."""
    return type(node.op) in WRITERS or decomposed(node) is not None


class _Writer:
    """Weights with a zero point need the uint8 operators, so a value may be held in either sign."""

    def __init__(self) -> None:
        self.file = File()
        self._held: dict[Node, dict[Element, Handle]] = {}
        self._inlined: dict[Hashable, list[int]] = {}

    def add(self, node: Node, given: bool = False) -> None:
        op = node.op
        if node.constant:
            self._held[node] = {}
            return
        if given:
            tensor = self.file.tensor(node.shape, node.element)
        elif isinstance(op, ops.Opaque):
            tensor = self._inline(node, op)
        elif (decomposition := decomposed(node)) is not None:
            for part in walk([decomposition], self._held):
                self.add(part)
            tensor = self.read(decomposition, decomposition.element)
        elif type(op) not in WRITERS:
            raise NotImplementedError("TFLite Micro has no such operator")
        else:
            shift = unsigned if self._runs_unsigned(node) else lambda element: element
            # A convolution lays out its own weights and bias.
            operands = node.inputs[: 1 if isinstance(op, ops.Conv | ops.ConvTranspose) else None]
            inputs = [self.read(x, shift(x.element)) for x in operands]
            shifted = replace(node, element=shift(node.element))
            tensor = WRITERS[type(op)](self.file, shifted, op, *inputs)
        self._held[node] = {tensor.element: tensor}

    def read(self, node: Node, element: Element) -> Handle:
        held = self._held[node]
        if element not in held and node.constant:
            offset = 128 if element != node.element else 0
            stored = node.value.astype(np.int16) + offset if offset else node.value
            held[element] = self.file.constant(stored, element)
        elif element not in held:
            held[element] = self.file.operator("QUANTIZE", [*held.values()], node.shape, element)
        return held[element]

    def _runs_unsigned(self, node: Node) -> bool:
        """Operators that give the same bits in both signs stay in that of their input."""
        op = node.op
        either = isinstance(op, ops.Movement) or ops.applies(op, "add", "sub", "mul")
        only_unsigned = (not x.constant and x.element not in self._held[x] for x in node.inputs)
        return is_legacy(node) or (either and any(only_unsigned))

    def _inline(self, node: Node, op: ops.Opaque) -> Handle:
        if op.format != "tflite":
            raise NotImplementedError(op.reason.rstrip("."))
        if node.call not in self._inlined:
            inputs = [self.read(x, x.element) for x in node.inputs]
            self._inlined[node.call] = self.file.inline(op.model, inputs)
        return Handle(self._inlined[node.call][op.output], node.shape, node.element)
