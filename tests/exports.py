"""Seeded random models with Q and DQ where each quantization-aware tool puts them.

| Style | Activations | Weights |
|---|---|---|
| tensorrt | Symmetric, on layers' inputs alone, and clipped | Floats behind a Q, by channel |
| pytorch | Unsigned with a zero point, after every node but before a Relu | int8, by channel |
| brevitas | 5 to 8 bits by a Clip between Q and DQ, after Relus and on layers' inputs | 4 bits |
| qonnx | The same, as Quant | The same, as Quant |
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from camshaft.execute.host import onnx_session
from camshaft.formats.onnx.writer_draft import Draft
from tests.graphs import OPSET, random_model

STYLES = ("tensorrt", "pytorch", "brevitas", "qonnx")
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
QONNX = "qonnx.custom_op.general"
SAMPLES = 8


def random_export(seed, style):
    """The model, and a function that gives the feeds of sample 0, 1, ..."""
    model, feeds = random_model(seed)
    export = Export(model, feeds, style, np.random.default_rng(seed))
    for entry in model.graph.input if style != "tensorrt" else ():
        export.names[entry.name] = export.activation(entry.name)
    for node in model.graph.node:
        export.add(node)
    draft, graph = export.draft, model.graph
    for entry in graph.output:
        entry.name = export.names.get(entry.name, entry.name)
    graph.ClearField("node")
    graph.node.extend(draft.graph.node)
    graph.initializer.extend(draft.graph.initializer)
    model.opset_import.append(helper.make_opsetid(QONNX, 2))
    return model, feeds


class Export:
    def __init__(self, model, feeds, style, random):
        self.style, self.random, self.draft = style, random, Draft((), OPSET)
        self.constants = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
        self.before_relu = {x.input[0] for x in model.graph.node if x.op_type == "Relu"}
        self.names, self.ranges = {}, ranges_of(model, feeds)

    def add(self, given):
        node, self.draft.stem = onnx.NodeProto(), given.name
        node.CopyFrom(given)
        node.input[:] = [self.names.get(name, name) for name in given.input]
        for index, name in enumerate(given.input[:2] if node.op_type in LAYERS else ()):
            if name in self.constants:
                node.input[index] = self.weights(node, self.constants[name])
            elif name not in self.names:
                node.input[index] = self.activation(name)
        self.draft.graph.node.append(node)
        for name in filter(self.ranges.get, node.output):
            everywhere = self.style == "pytorch" and name not in self.before_relu
            if everywhere or (self.style in STYLES[2:] and node.op_type == "Relu"):
                self.names[name] = self.activation(name)

    def activation(self, name):
        low, high = np.multiply(self.ranges[name], self.random.uniform(1, 1.05))  # or values tie
        if self.style == "pytorch":
            scale = (high - low) / 255
            return self.pair(name, scale, np.uint8(round(-low / scale)))
        if self.style == "tensorrt":
            return self.pair(name, max(-low, high) * self.random.choice([0.7, 1]) / 127, np.int8(0))
        bits, signed = int(self.random.integers(5, 9)), low < 0
        return self.narrow(name, max(-low, high) / (2 ** (bits - signed) - 1), bits, signed)

    def weights(self, node, values):
        transposed = any(x.name == "transB" and x.i for x in node.attribute)
        axis = 0 if node.op_type == "Conv" or transposed else 1
        others = tuple(set(range(values.ndim)) - {axis})
        peaks, name = np.abs(values).max(others, keepdims=True), self.draft.constant(values, "f4")
        if self.style in STYLES[2:]:
            return self.narrow(name, peaks / 7, 4, True, axis)
        scale, zero = peaks.ravel() / 127, np.zeros(peaks.size, np.int8)
        if self.style == "tensorrt":
            return self.pair(name, scale, zero, axis=axis)
        stored = self.draft.constant(np.rint(values / peaks * 127), np.int8)
        return self.draft.add("DequantizeLinear", stored, *self.grid(scale, zero), axis=axis)

    def narrow(self, name, scale, bits, signed, axis=None):
        if self.style == "qonnx":
            operands = (self.draft.constant(x, "f4") for x in (scale, 0, bits))
            attributes = {"signed": int(signed), "narrow": 0}
            return self.draft.add("Quant", name, *operands, domain=QONNX, **attributes)
        scale = scale if axis is None else scale.ravel()
        ends = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
        return self.pair(name, scale, np.zeros_like(scale, "i1" if signed else "u1"), ends, axis)

    def pair(self, name, scale, zero, ends=(), axis=None):
        grid, add = self.grid(scale, zero), self.draft.add
        stored = add("QuantizeLinear", name, *grid, axis=axis)
        if ends:
            stored = add("Clip", stored, *(self.draft.constant(x, zero.dtype) for x in ends))
        return add("DequantizeLinear", stored, *grid, axis=axis)

    def grid(self, scale, zero):
        return self.draft.constant(scale, "f4"), self.draft.constant(zero, zero.dtype)


def ranges_of(model, feeds):
    """Of each float tensor over the first samples, with zero."""
    observed = onnx.ModelProto()
    observed.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output]
    observed.graph.ClearField("output")
    observed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session, ranges = onnx_session(observed.SerializeToString(), optimize=False, threads=1), {}
    for fed in map(feeds, range(SAMPLES)):
        for name, value in (*fed.items(), *zip(names, session.run(names, fed), strict=True)):
            if value.dtype.kind == "f":
                low, high = ranges.get(name, (0, 1e-3))
                ranges[name] = min(low, float(value.min())), max(high, float(value.max()))
    return ranges
