"""Small TFLite models for tests, written without Camshaft's own writer."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from camshaft.execute import reference
from camshaft.formats import tflite
from camshaft.formats.tflite.runtime import LiteRt
from camshaft.ir import integer, ops
from camshaft.ir.verifier import verify

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU6, TANH = 1, 3, 4


class Sketch:
    """A model whose activations are `dtype`. Scales are random unless given."""

    def __init__(self, dtype="float32", seed=0):
        self.dtype = np.dtype(dtype)
        self.random = np.random.default_rng(seed)
        self.model = schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.begin_subgraph()

    def begin_subgraph(self):
        self.graph = schema.SubGraphT([], [], [], [])
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape=(), dtype=None, scale=None, zero=None, axis=0, like=None, data=None):
        if dtype is None and self.dtype.kind != "f":
            scale = scale or self.random.uniform(3, 6) / (1 << 8 * self.dtype.itemsize)
            if zero is None:
                centre = 128 if self.dtype == np.uint8 else 0
                zero = 0 if self.dtype == np.int16 else centre + self.random.integers(-30, 30)
        code = getattr(schema.TensorType, str(dtype or self.dtype).upper())
        tensor = schema.TensorT(list(shape), code, name=f"t{len(self.graph.tensors)}")
        if like is not None:
            tensor.quantization = self[like].quantization
        elif scale is not None:
            scales = np.asarray(scale, np.float32).ravel()
            zeros = np.full(len(scales), zero or 0, np.int64)
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=zeros, quantizedDimension=axis
            )
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def __getitem__(self, index):
        return self.graph.tensors[index]

    def input(self, *shape, **details):
        self.graph.inputs.append(self.tensor(shape, **details))
        return self.graph.inputs[-1]

    def constant(self, value, dtype="int32", **details):
        value = np.asarray(value, dtype)
        return self.tensor(value.shape, dtype, data=value, **details)

    def values(self, *shape, **details):
        """A random constant in the activations' type."""
        return self.tensor(shape, data=noise(self.random, shape, self.dtype), **details)

    def weights(self, x, *shape, axis=0):
        """Weights and their bias, quantized as the converter would for the input `x`."""
        count = shape[axis]
        if self.dtype.kind == "f":
            return self.values(*shape), self.values(count)
        legacy = self.dtype == np.uint8
        dtype = np.dtype("uint8" if legacy else "int8")
        stored = np.maximum(noise(self.random, shape, dtype), 0 if legacy else -127)
        scale = self.random.uniform(0.002, 0.004, 1 if legacy else count).astype(np.float32)
        weights = self.constant(stored, dtype, scale=scale, zero=119 * legacy, axis=axis)
        bias = self.random.integers(-2000, 2000, count)
        wide = "int64" if self.dtype == np.int16 else "int32"
        return weights, self.constant(bias, wide, scale=scale * self[x].quantization.scale)

    def op(self, name, inputs, options=None, *, count=1, out=None, **fields):
        """Lists among the inputs become int32 constants. `out` describes the outputs."""
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if code == schema.BuiltinOperator.CUSTOM else None
        version = 2 if name == "BROADCAST_TO" else 1
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, version, code))
        inputs = [self.constant(x) if isinstance(x, list) else x for x in inputs]
        outputs = [self.tensor(**(out or {})) for _ in range(count)]
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, outputs)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.graph.operators.append(operator)
        self.graph.outputs = outputs or self.graph.outputs
        return outputs[0] if count == 1 else outputs

    def moves(self, name, inputs, options=None, **fields):
        """An operator whose output is quantized like the model's first input."""
        return self.op(name, inputs, options, out={"like": self.graph.inputs[0]}, **fields)

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.content())
        return path


def noise(random, shape, dtype):
    if dtype.kind == "f":
        return random.normal(size=shape).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    low, high = (-9, 9) if dtype.itemsize > 2 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return random.integers(low, high, shape, dtype, endpoint=True)


def opaque(graph):
    return [node.op.op_type for node in graph.nodes if isinstance(node.op, ops.Opaque)]


def assert_matches_litert(path, input_shapes=None, *, steps=0, share=1e-4, feeds=None, fast=False):
    """Integers may differ by `steps`, and floats by `share` of their range. Returns the graph."""
    graph = verify(tflite.read(path, input_shapes), "reading")
    random = np.random.default_rng(1)
    feeds = feeds or {x.name: noise(random, x.shape, x.element.dtype) for x in graph.inputs}
    expected = LiteRt(path.read_bytes(), input_shapes, fast=fast).run(feeds)
    results = reference.run(graph, feeds)
    assert list(results) == list(expected)
    for name, wanted in expected.items():
        assert (results[name].shape, results[name].dtype) == (wanted.shape, wanted.dtype)
        reach = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        allowed = share * reach if wanted.dtype.kind == "f" else steps
        np.testing.assert_allclose(results[name].astype(float), wanted, rtol=0, atol=allowed)
    for node in graph.operations:
        assert_keeps_the_invariants(node)
    return graph


def assert_keeps_the_invariants(node):
    assert node.sources or isinstance(node.op, ops.Convert)
    if integer.only_picks(node.op):
        assert {x.element for x in node.data} == {node.element}
    elif isinstance(node.op, ops.Conv | ops.ConvTranspose) and node.element.quantized:
        x, weights, bias = (operand.element for operand in node.inputs)
        assert (weights.dtype, bias.dtype) == (np.int8, np.int32)
        np.testing.assert_array_equal(bias.scales(), x.scales() * weights.scales())
    elif not isinstance(node.op, ops.Convert | ops.Opaque | ops.ArgMax | ops.Exact | ops.TopK):
        assert len({x.element.dtype for x in (node, *node.inputs)}) == 1
