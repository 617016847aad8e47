"""Writing a graph as standard ONNX, with quantized nodes as DQ -> operator -> Q.

Layout is lazy. A node is in the file in its own order of axes, or as NCHW, or both; an operator
that does not care follows its inputs, and a Transpose is written only where one is needed.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper

from camshaft.formats.onnx import writer_opaque, writer_ops
from camshaft.formats.onnx.writer_draft import Draft, DraftTensor, LendingDraft, declaration
from camshaft.ir import Array, Element, Graph, Node, Uses, build, integer, ops, rewrite
from camshaft.ir.attention import decompose_attention
from camshaft.ir.types import unsigned
from camshaft.ir.window import border

OPSET = 21
ROUNDING_KEY = "camshaft.rounding"
FLOAT_KEY = "camshaft.after_float"  # on a Q that does not end an integer node

Order: TypeAlias = tuple[int, ...]  # the file holds the node's value transposed by this


def write(graph: Graph) -> onnx.ModelProto:
    """The graph as ONNX. Nodes are named `<graph.names[node]>:<role>`, but around opaque ones."""
    return Writer(writable(graph)).model()


def write_lending(graph: Graph) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """Writes a model that holds no copy of the float weights, and gives them as its other feeds."""
    writer = _LendingWriter(writable(graph))
    assert isinstance(writer.draft, LendingDraft)
    return writer.model(), writer.draft.lent


def writable(graph: Graph) -> Graph:
    graph = decompose_attention(graph)
    return rewrite(with_float_weights(graph), _explicit_padding)


def with_float_weights(graph: Graph) -> Graph:
    return rewrite(graph, _float_weights)


class Writer:
    """A dialect of ONNX is a subclass, with a Draft of its own."""

    draft_type: type[Draft] = Draft
    least_opset = OPSET

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.edges = {node.name for node in graph.inputs} | set(graph.outputs)
        opset = max(self.least_opset, writer_opaque.newest_opset(graph))
        if any(x.op in (ops.Scatter("max"), ops.Scatter("min")) for x in graph.nodes):
            opset = max(opset, 18)
        self.draft = self.draft_type(self.edges, opset)
        self.outputs = set(graph.outputs.values())
        self.inlined: dict[Hashable, list[onnx.ValueInfoProto]] = {}
        self.views: dict[Node, dict[Order, DraftTensor]] = {node: {} for node in graph.nodes}
        for node in graph.inputs:
            self.views[node][_own(node)] = DraftTensor(node.name, node.element)

    def model(self, operations: Sequence[Node] = ()) -> onnx.ModelProto:
        """`operations` are the graph's, if they are wanted in another order."""
        graph, draft = self.graph, self.draft
        for node in operations or graph.operations:
            draft.stem = graph.names[node]
            self.views[node] = self._write(node)
        self._name_outputs()
        draft.graph.input.extend(
            declaration(x.name, x.element.dtype, x.shape) for x in graph.inputs
        )
        draft.graph.output.extend(
            declaration(name, x.element.dtype, x.shape) for name, x in graph.outputs.items()
        )
        opsets = [helper.make_opsetid(*entry) for entry in draft.opsets.items()]
        model = helper.make_model(
            draft.graph,
            opset_imports=opsets,
            functions=draft.functions.values(),
            ir_version=helper.find_min_ir_version_for(opsets[:1]),
            producer_name="camshaft",
        )
        helper.set_model_props(model, {ROUNDING_KEY: graph.rounding.value})
        return model

    def _write(self, node: Node) -> dict[Order, DraftTensor]:
        op = node.op
        if isinstance(op, ops.Transpose):
            return self._transpose(node, op.perm)
        if isinstance(op, ops.Opaque):
            return {_own(node): DraftTensor(self._opaque(node, op), node.element)}
        # A convolution's emitter lays out its own weights.
        operands = node.inputs[:1] if isinstance(op, ops.SPATIAL) else node.inputs
        order = self._order(node)
        tensors = [
            self._view(x, _own(x) if x.rank != len(order) or op.role(i) in ops.PLACES else order)
            for i, x in enumerate(operands)
        ]
        if isinstance(op, ops.Convert):
            return {order: self._convert(node, *tensors)}
        site = writer_ops.Site(self.draft, node, order)
        result = self._emit(site, *map(self.draft.real, tensors))
        if isinstance(op, ops.Clamped) and self._clamp_matters(node, op):
            result = writer_ops.clip(site, result, *op.clamp)
        kept = order if len(order) == node.rank else _own(node)
        return {kept: self.draft.store(result, self._stored_as(node))}

    def _emit(self, site: writer_ops.Site, *operands: str) -> str:
        return writer_ops.emit(site, *operands)

    def _order(self, node: Node) -> Order:
        """The order of the operands' axes: where there is a choice, that which moves least."""
        if isinstance(node.op, ops.SPATIAL | ops.GridSample | ops.InstanceNorm):
            return build.TO_NCHW
        if isinstance(node.op, writer_ops.FIXED_AXES):
            return _own(node.inputs[0])
        votes: Counter[Order] = Counter()
        for x in node.inputs:
            votes.update({} if x.constant else dict.fromkeys(self.views[x], x.size))
        return max(votes, key=votes.__getitem__, default=_own(node.inputs[0]))

    def _view(self, node: Node, order: Order) -> DraftTensor:
        views = self.views[node]
        if order not in views and node.constant:
            views[order] = self.draft.operand(node.value.transpose(order), node.element)
        elif order not in views:
            held, tensor = next(iter(views.items()))
            views[order] = self._transposed(tensor, [held.index(axis) for axis in order])
        return views[order]

    def _exactly(self, node: Node) -> DraftTensor:
        """In the node's own order and type."""
        if node.constant:
            return DraftTensor(self.draft.constant(node.value, node.element.dtype), node.element)
        tensor = self._view(node, _own(node))
        if tensor.element == node.element:
            return tensor
        return self.draft.store(self.draft.real(tensor), node.element)

    def _transposed(self, tensor: DraftTensor, perm: list[int]) -> DraftTensor:
        if perm == sorted(perm):
            return tensor
        moved = self.draft.add("Transpose", self.draft.real(tensor), perm=perm)
        return self.draft.store(moved, tensor.element)

    def _transpose(self, node: Node, perm: Order) -> dict[Order, DraftTensor]:
        """Between NCHW and NHWC, the tensor that is there already serves."""
        (x,) = node.inputs
        held = self.views[x] or {_own(x): self._view(x, _own(x))}
        views = {tuple(perm.index(axis) for axis in order): held[order] for order in held}
        if usual := {
            order: views[order] for order in (_own(node), build.TO_NCHW) if order in views
        }:
            return usual
        order, tensor = next(iter(views.items()))
        return {_own(node): self._transposed(tensor, list(build.inverse(order)))}

    def _convert(self, node: Node, x: DraftTensor) -> DraftTensor:
        element = self._stored_as(node)
        if element == x.element:
            return x
        real = self.draft.real(x)
        before, after = (np.float32 if e.quantized else e.dtype for e in (x.element, element))
        real = real if before == after else self.draft.cast(real, after)
        result = self.draft.store(real, element)
        if element.quantized and not x.element.quantized:
            self.draft.graph.node[-1].metadata_props.add(key=FLOAT_KEY, value="1")
        return result

    def _opaque(self, node: Node, op: ops.Opaque) -> str:
        """It takes and gives stored values, quantized or not."""
        operands = [self._opaque_operand(x) for x in node.inputs]
        if op.format == "tflite":
            return writer_opaque.litert_node(self.draft, node, operands)
        if node.call not in self.inlined:
            self.inlined[node.call] = writer_opaque.inline(self.draft, node, operands)
        result = self.inlined[node.call][op.output]
        wanted = declaration(result.name, node.element.dtype, node.shape)
        if result.type.tensor_type.elem_type != wanted.type.tensor_type.elem_type:
            return self.draft.cast(result.name, node.element.dtype)
        self.draft.graph.value_info.append(wanted)
        return result.name

    def _opaque_operand(self, node: Node) -> str:
        return self._exactly(node).name

    def _clamp_matters(self, node: Node, op: ops.Clamped) -> bool:
        if node.element.quantized:
            return integer.output_limits(node, self.graph.rounding) != node.element.limits
        return op.clamp != ops.UNCLAMPED

    def _stored_as(self, node: Node) -> Element:
        """Unsigned, as ONNX Runtime's quantizer would choose."""
        return node.element if node in self.outputs else unsigned(node.element)

    def _name_outputs(self) -> None:
        """A tensor takes its output's name, unless it has one to keep: then a copy does."""
        draft = self.draft
        renamed: dict[str, str] = {}
        for name, node in self.graph.outputs.items():
            draft.stem = self.graph.names[node]
            tensor = self._exactly(node)
            if tensor.name == name:
                continue
            shared = tensor.name in self.edges or tensor.name in renamed
            renamed[draft.add("Identity", tensor.name) if shared else tensor.name] = name
        for written in draft.graph.node:
            written.input[:] = [renamed.get(name, name) for name in written.input]
            written.output[:] = [renamed.get(name, name) for name in written.output]
        for entry in draft.graph.initializer:
            entry.name = renamed.get(entry.name, entry.name)
        declared = [entry for entry in draft.graph.value_info if entry.name not in renamed]
        del draft.graph.value_info[:]
        draft.graph.value_info.extend({entry.name: entry for entry in declared}.values())


class _LendingWriter(Writer):
    draft_type = LendingDraft


def _own(node: Node) -> Order:
    return tuple(range(node.rank))


def _float_weights(node: Node, uses: Uses) -> Node | None:
    """The quantized weights of an operator that runs in float, as their real values."""
    if not isinstance(node.op, ops.Convert) or node.element.quantized:
        return None
    (x,) = node.inputs
    return build.constant(x.real, node.element) if x.constant else None


def _explicit_padding(node: Node, uses: Uses) -> Node | None:
    """Padding that ONNX has no attribute for, or that its runtimes refuse, as a Pad."""
    op = node.op
    if isinstance(op, ops.MaxPool) and any(np.greater_equal(op.window.pads, op.window.kernel * 2)):
        extra, pads, value = np.array(op.window.pads), np.zeros(4, int), -np.inf
    elif isinstance(op, ops.ConvTranspose):
        # ONNX extends the result only at its end, and by less than a stride.
        strides = np.array(op.window.stride * 2)
        lowest = (1 - strides) * [0, 0, 1, 1]
        extra = np.maximum(-((op.window.pads - lowest) // strides), 0)
        pads, value = op.window.pads + extra * strides, 0.0
    else:
        return None
    if not extra.any():
        return None
    x = build.pad(node.inputs[0], border(extra), value)
    window = replace(op.window, pads=tuple(pads.tolist()))
    return replace(node, op=replace(op, window=window), inputs=(x, *node.inputs[1:]))
