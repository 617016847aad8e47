"""The ONNX that TensorRT parses: opset 17, which 8.6 ends at, with every real value in float32.

The GPU is given Q and DQ nodes. The DLA takes none: its scales go into a calibration cache.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from camshaft.backends.nvidia.halves import held_to_float32, is_real
from camshaft.backends.nvidia.planes import PlanarReshape, in_int8, nchw
from camshaft.errors import InputError
from camshaft.formats.onnx import writer_ops
from camshaft.formats.onnx.writer import Order, Writer
from camshaft.formats.onnx.writer_draft import Draft, DraftTensor
from camshaft.ir import FLOAT, HALF, Array, Element, Graph, Node, build, ops
from camshaft.partition import Placement
from camshaft.results import Io

OPSET = 17
NCHW: Order = build.TO_NCHW
_READ_AS_TENSORS = ("Add", "Sub", "Mul", "PRelu")  # a constant operand is parsed into a layer


@dataclass
class Network:
    """What the file does not say of its tensors and layers, by their names in it."""

    model: onnx.ModelProto = field(default_factory=onnx.ModelProto)
    scales: dict[str, float] = field(default_factory=dict)
    precisions: dict[str, str] = field(default_factory=dict)
    int8_outputs: list[str] = field(default_factory=list)  # of layers that run in float
    on_gpu: list[str] = field(default_factory=list)
    has_constant_layers: bool = False  # which TensorRT folds only if GPU fallback is allowed


def explicit(graph: Graph) -> Network:
    writer = _Explicit(graph)
    return Network(writer.to_model(), precisions=writer.precisions)


def require_readable(node: Node) -> None:
    """Refuses a carried operator that is TFLite's, or quantized."""
    quantized = any(x.element.quantized for x in (node, *node.inputs))
    if isinstance(node.op, ops.Opaque) and (node.op.format != "onnx" or quantized):
        raise InputError(
            f"Node '{node.name}' ({node.op.op_type}) has no form that TensorRT reads. Export the "
            "model as float ONNX, or without that operator."
        )


def implicit(placement: Placement, io: Io) -> Network:
    return _Implicit(placement, io).network()


class _Floats(Draft):
    """FP16 is a matter of trtexec's flags, and not of the file."""

    def weights(self, stored: Array, element: Element, axis: int = 0) -> str:
        real = np.moveaxis(element.real(np.moveaxis(stored, axis, 0)), 0, axis)
        return self.constant(real, np.float32, "weights")

    def constant(self, value: Any, dtype: Any = np.int64, role: str = "constant") -> str:
        return super().constant(value, _widened(dtype), role)

    def cast(self, name: str, dtype: Any) -> str:
        return super().cast(name, _widened(dtype))


class _Pairs(_Floats):
    """TensorRT 8.6 takes no integer constants: it quantizes float ones itself."""

    def operand(self, stored: Array, element: Element) -> DraftTensor:
        real = element.real(stored)
        return DraftTensor(self.constant(real, real.dtype), FLOAT if element.quantized else element)

    def weights(self, stored: Array, element: Element, axis: int = 0) -> str:
        name = super().weights(stored, element, axis)
        if not element.quantized or stored.ndim == 1:
            return name
        scales = np.broadcast_to(element.scales(), stored.shape[axis])
        steps = self.constant(scales, np.float32, "scale")
        zeros = self.constant(np.zeros(len(scales)), np.int8, "zero")
        name = self.add("QuantizeLinear", name, steps, zeros, axis=axis)
        return self.add("DequantizeLinear", name, steps, zeros, axis=axis)


class _Scales(_Floats):
    """It notes each tensor's scale, and writes nothing for it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.scales: dict[str, float] = {}

    def real(self, tensor: DraftTensor) -> str:
        return tensor.name

    def store(self, real: str, element: Element) -> DraftTensor:
        if element.quantized:
            self.scales[real] = element.tensor_scale
        return DraftTensor(real, element)

    def operand(self, stored: Array, element: Element) -> DraftTensor:
        real = element.real(stored)
        return DraftTensor(self.constant(real, real.dtype), element)


class _Parsed(Writer):
    """What both devices' files share."""

    least_opset = OPSET

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.precisions: dict[str, str] = {}

    def to_model(self, operations: Sequence[Node] = ()) -> onnx.ModelProto:
        model = self.model(operations)
        del model.metadata_props[:]
        nodes = {x.name: x for x in self.graph.inputs} | dict(self.graph.outputs)
        for edge in (*model.graph.input, *model.graph.output):
            if is_real(nodes[edge.name].element):
                edge.type.tensor_type.elem_type = TensorProto.FLOAT
        return model

    def _write(self, node: Node) -> dict[Order, DraftTensor]:
        first = len(self.draft.graph.node)
        views = self._views(node)
        layers = list(self.draft.graph.node[first:])
        for layer in layers:
            if not re.fullmatch(r"[\w./:-]+", layer.name, re.ASCII):  # inside an opaque node
                layer.name = self.draft.fresh("inlined")
        self._note(node, layers)
        return views

    def _views(self, node: Node) -> dict[Order, DraftTensor]:
        return super()._write(node)

    def _note(self, node: Node, layers: list[onnx.NodeProto]) -> None:
        raise NotImplementedError

    def _pin(self, node: Node, layers: list[onnx.NodeProto], precision: str) -> None:
        if is_real(node.element):
            kept = (x for x in layers if not x.op_type.endswith(("Cast", "uantizeLinear")))
            self.precisions |= {x.name: precision for x in kept}

    def _convert(self, node: Node, x: DraftTensor) -> DraftTensor:
        real = self.draft.real(x)
        if not (is_real(x.element) and is_real(node.element)):
            dtype = np.float32 if is_real(node.element) else node.element.dtype
            real = self.draft.cast(real, dtype)
        return self.draft.store(real, node.element)

    def _stored_as(self, node: Node) -> Element:
        return node.element

    def _opaque(self, node: Node, op: ops.Opaque) -> str:
        require_readable(node)
        result = super()._opaque(node, op)
        if node.element == HALF:
            return self.draft.cast(result, np.float32)
        return self.draft.add("Identity", result)

    def _opaque_operand(self, node: Node) -> str:
        name = self._view(node, tuple(range(node.rank))).name
        if node.element == HALF:
            return self.draft.add("Cast", name, to=TensorProto.FLOAT16)
        return name

    def _emit(self, site: writer_ops.Site, *operands: str) -> str:
        """Operators that are newer than the opset, or than 8.6's parser, are decomposed."""
        add, x, node = self.draft.add, operands[0], site.node
        match op := node.op:
            case ops.Reduce(function, axes) if function != "sum" and self.draft.opsets[""] < 18:
                return add(op.kind, x, axes=sorted(map(site.axis, axes))) if axes else x
            case ops.Unary("hardswish"):
                return add("Mul", x, add("HardSigmoid", x, alpha=1 / 6, beta=0.5))
            case ops.Unary("mish"):
                return add("Mul", x, add("Tanh", add("Softplus", x)))
            case ops.Unary("gelu" | "gelu_tanh" as function):
                if function == "gelu":
                    odd = add("Erf", add("Mul", x, site.number(0.5**0.5)))
                else:
                    factor = add("Mul", add("Mul", x, x), site.number(0.044715))
                    inner = add("Mul", x, add("Add", factor, site.number(1)))
                    odd = add("Tanh", add("Mul", inner, site.number((2 / np.pi) ** 0.5)))
                gate = add("Mul", add("Add", odd, site.number(1)), site.number(0.5))
                return add("Mul", x, gate)
            case ops.Norm(epsilon):
                gain, shift = (site.number(np.full(node.shape[-1], value)) for value in (1, 0))
                axis = -1 if isinstance(op, ops.LayerNorm) else None
                return add(f"{op.kind}alization", x, gain, shift, axis=axis, epsilon=float(epsilon))
        return super()._emit(site, *operands)


class _Explicit(_Parsed):
    draft_type = _Pairs

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._in_float32 = held_to_float32(graph)

    def _note(self, node: Node, layers: list[onnx.NodeProto]) -> None:
        """With --fp16 any layer may use it, so those that were scored in float32 are held to it."""
        if node in self._in_float32:
            self._pin(node, layers, "fp32")


class _Implicit(_Parsed):
    draft_type = _Scales
    draft: _Scales

    def __init__(self, placement: Placement, io: Io) -> None:
        graph, self._operations = placement.graph, placement.order
        super().__init__(graph)
        self._on_gpu, self._gpu_layers = placement.on_host, list[str]()
        self._planar = {port.name for port in (*io.inputs, *io.outputs) if port.layout}
        self._rounded: set[str] = set()  # tensors that a float layer reads as 8-bit values
        self._replaced: set[str] = set()  # the operands of what is written as a Scale layer
        for x in graph.inputs:
            order = NCHW if x.name in self._planar else tuple(range(x.rank))
            self.views[x] = {order: self.draft.store(x.name, x.element)}

    def network(self) -> Network:
        model = self.to_model(self._operations)
        for edge in (*model.graph.input, *model.graph.output):
            if edge.name in self._planar:
                dims = edge.type.tensor_type.shape.dim
                for dim, size in zip(dims, nchw([x.dim_value for x in dims]), strict=True):
                    dim.dim_value = size
        # A layer is named after its result, which may since have taken an output's name.
        renamed = {layer.name: layer.output[0] for layer in model.graph.node}
        scales = {renamed.get(name, name): x for name, x in self.draft.scales.items()}
        # The parser gives a Softmax's scale to an unnamed reshape after it, so it has no INT8 form.
        unscaled = {layer.name for layer in model.graph.node if layer.op_type == "Softmax"}
        narrowed = [name for name in self.precisions if name in self._rounded - unscaled]
        replaced = self._replaced - {name for layer in model.graph.node for name in layer.input}
        for index in reversed(range(len(model.graph.initializer))):
            if model.graph.initializer[index].name in replaced:
                del model.graph.initializer[index]
        constants = {x.name for x in model.graph.initializer}
        has_constant_layers = any(
            layer.op_type in _READ_AS_TENSORS and not constants.isdisjoint(layer.input)
            for layer in model.graph.node
        )
        return Network(
            model, scales, self.precisions, narrowed, self._gpu_layers, has_constant_layers
        )

    def _views(self, node: Node) -> dict[Order, DraftTensor]:
        on_gpu = node in self._on_gpu
        if isinstance(node.op, ops.Transpose):  # written at once, so that it has one device
            order = tuple(range(node.rank)) if on_gpu else NCHW
            held = next(iter(self.views[node.inputs[0]]), order) if on_gpu else NCHW
            perm = [held.index(node.op.perm[axis]) for axis in order]
            turned = self.draft.add("Transpose", self._view(node.inputs[0], held).name, perm=perm)
            self.views[node] = {order: self.draft.store(turned, node.element)}
        else:
            self.views[node] = super()._views(node)
        if on_gpu and node.rank == 4:
            if any(x not in self._on_gpu for x in self.graph.readers[node]):
                self._view(node, NCHW)
            if node in self.outputs:
                self._view(node, (0, 1, 2, 3))
        return self.views[node]

    def _order(self, node: Node) -> Order:
        return super()._order(node) if node in self._on_gpu else NCHW

    def _note(self, node: Node, layers: list[onnx.NodeProto]) -> None:
        on_gpu = node in self._on_gpu
        self._gpu_layers += [layer.name for layer in layers if on_gpu]
        if in_int8(node):
            # A fused Relu commutes with rounding, so what precedes it can have its scale.
            self.draft.scales |= {
                x.output[0]: node.element.tensor_scale for x in layers[-2:-1] if _clamps(node)
            }
            return
        narrow = (x for x in node.inputs if x.element.quantized and not x.constant)
        self._rounded |= {tensor.name for x in narrow for tensor in self.views[x].values()}
        self._pin(node, layers, "fp32" if on_gpu and node.element != HALF else "fp16")

    def _emit(self, site: writer_ops.Site, *operands: str) -> str:
        node, add = site.node, self.draft.add
        if isinstance(node.op, PlanarReshape):
            return add("Reshape", *operands, self.draft.constant(nchw(node.shape)))
        if node in self._on_gpu:
            return super()._emit(site, *operands)
        if ops.applies(node.op, "add", "sub", "mul"):
            for x, constant in zip(operands, node.inputs[::-1], strict=True):
                if constant.constant and constant.shape[1:3] == (1, 1):
                    self._replaced.update(operands)
                    return self._scale_layer(node, x, constant)
        name = super()._emit(site, *operands)
        layer = self.draft.graph.node[-1]
        if isinstance(node.op, ops.Upsample | ops.Bilinear):  # the DLA wants scales, not sizes
            factors = np.divide(nchw(node.shape), nchw(node.inputs[0].shape))
            del self.draft.graph.initializer[-1]
            layer.input[2:] = [self.draft.constant(factors, np.float32)]
        elif isinstance(node.op, ops.AveragePool):
            layer.attribute.append(onnx.helper.make_attribute("count_include_pad", 1))
        elif isinstance(node.op, ops.Slice):  # TensorRT 10 makes layers of bounds in int64
            for bounds in self.draft.graph.initializer[-4:]:
                narrow = numpy_helper.to_array(bounds).astype(np.int32)
                bounds.CopyFrom(numpy_helper.from_array(narrow, bounds.name))
        return name

    def _scale_layer(self, node: Node, x: str, constant: Node) -> str:
        """The one operator that is parsed into a Scale layer, which holds its own constants."""
        ones, zeros = np.ones(node.shape[3]), np.zeros(node.shape[3])
        value = constant.element.real(constant.value).ravel() * ones
        forms = {"Add": (ones, value), "Sub": (ones, -value), "Mul": (value, zeros)}
        parameters = (
            self.draft.constant(y, np.float32) for y in (*forms[node.op.kind], zeros, ones)
        )
        return self.draft.add("BatchNormalization", x, *parameters, epsilon=0.0)

    def _exactly(self, node: Node) -> DraftTensor:
        names = (name for name, x in self.graph.outputs.items() if x is node)
        if any(name in self._planar for name in names):
            return self._view(node, NCHW)
        return super()._exactly(node)


def _clamps(node: Node) -> bool:
    return isinstance(node.op, ops.Clamped) and node.op.clamp != ops.UNCLAMPED


def _widened(dtype: Any) -> Any:
    return np.float32 if np.dtype(dtype) == np.float16 else dtype
