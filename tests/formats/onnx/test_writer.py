from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from camshaft.execute import reference
from camshaft.execute.host import onnx_session
from camshaft.formats.onnx.writer import write
from camshaft.ir import FLOAT, Graph, Rounding, build, ops, plain, quantized
from tests import zoo

CASES = zoo.operators()


def run(graph, feeds):
    model = write(graph)
    onnx.checker.check_model(model, full_check=True)
    assert model == write(graph)
    session = onnx_session(model.SerializeToString(), optimize=False, threads=1)
    return dict(zip(graph.outputs, session.run(list(graph.outputs), feeds), strict=True))


def assert_like_reference(graph, feeds, tolerance):
    wanted = reference.run(graph, feeds)
    for name, value in run(graph, feeds).items():
        assert (value.shape, value.dtype) == (wanted[name].shape, wanted[name].dtype)
        limit = tolerance * float(np.abs(wanted[name]).max())
        np.testing.assert_allclose(value, wanted[name], rtol=0, atol=limit)


def from_nchw(graph):
    """The same graph behind the transposes of a channels-first model."""
    sources = {x: build.placeholder(x.name, np.take(x.shape, build.TO_NCHW)) for x in graph.inputs}
    became = {x: build.transpose(source, build.TO_NHWC) for x, source in sources.items()}
    for node in graph.nodes[len(sources) :]:
        became[node] = node.on(*(became[x] for x in node.inputs))
    return Graph(tuple(sources.values()), {name: became[x] for name, x in graph.outputs.items()})


def op_types(graph):
    return Counter(node.op_type for node in write(graph).graph.node)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("layout", [lambda graph: graph, from_nchw], ids=["nhwc", "nchw"])
def test_every_operator_runs_as_the_reference_does(name, layout):
    graph = layout(zoo.graph_of({"out": CASES[name]}))
    feeds = zoo.feeds(graph)
    assert_like_reference(graph, feeds, 1e-5)
    assert_like_reference(zoo.retyped(graph, "int8"), feeds, 1.01 / 127)
    assert_like_reference(zoo.retyped(graph, "int16"), feeds, 3e-3)


@pytest.mark.parametrize("name", ["conv_clipped", "layer_norm", "pad_value", "power", "silu"])
def test_float16(name):
    graph = zoo.retyped(zoo.graph_of({"out": CASES[name]}), "float16")
    assert_like_reference(graph, zoo.feeds(graph), 1e-2)


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_narrow_weights_are_int4_and_activations_unsigned(name):
    graph = zoo.retyped(zoo.graph_of({"out": CASES[name]}), "int8", weight_bits=4)
    assert_like_reference(graph, zoo.feeds(graph), 1.01 / 127)
    types = {entry.data_type for entry in write(graph).graph.initializer}
    assert types == {TensorProto.INT4, TensorProto.UINT8, TensorProto.INT32, TensorProto.FLOAT}


def test_a_channels_first_model_has_no_transposes():
    x = zoo.conv(build.placeholder("x", zoo.IMAGE))
    x = build.concat([build.unary("silu", x), build.take(x, 3, range(4))], 3)
    x = build.binary("mul", build.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)]), zoo.noise(20))
    x = zoo.conv(build.binary("add", x, build.reduce("mean", x, (1, 2))))
    graph = from_nchw(zoo.graph_of({"out": build.transpose(x, build.TO_NCHW)}))
    assert "Transpose" not in op_types(graph) + op_types(zoo.retyped(graph, "int8"))


def test_a_clamp_that_the_range_implies_is_left_out():
    graph = zoo.graph_of({"a": CASES["conv_relu"], "b": CASES["conv_clipped"]})
    assert (op_types(graph)["Relu"], op_types(graph)["Clip"]) == (1, 1)
    found = op_types(zoo.retyped(graph, "int8"))
    assert (found["Relu"], found["Clip"]) == (0, 1)


def test_any_node_can_be_an_output():
    x, unused = build.placeholder("x", (2, 3)), build.placeholder("abs:Abs", ())
    y = replace(build.unary("abs", x), sources=("abs",))
    outputs = {"x": x, "copy": x, "a": y, "b": y, "constant": build.constant([1.0, 2.0])}
    graph = Graph((x, unused), outputs | {"index": build.convert(y, plain("int64"))})
    assert_like_reference(graph, {"x": zoo.noise(2, 3), unused.name: np.zeros((), "f4")}, 0)


@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 120), ("int8", -8)])
def test_quantized_edges_keep_their_dtype(dtype, zero_point):
    edge = quantized(dtype, 0.5, zero_point)
    x = build.placeholder("x", zoo.IMAGE, edge)
    inner = build.convert(x, quantized("int8", 0.5, -8))
    pooled = build.apply(CASES["max_pool"].op, inner)
    outputs = {"same": inner, "pooled": build.convert(build.transpose(pooled, build.TO_NCHW), edge)}
    graph = Graph((x,), outputs, Rounding.TFLITE)
    assert_like_reference(graph, {"x": edge.store(30 * zoo.noise(*x.shape))}, 0)
    assert write(graph).metadata_props[0].value == "tflite"


def test_an_opaque_node_is_inlined_once_from_an_old_opset():
    model = onnx.parser.parse_model("""
        <ir_version: 7, opset_import: ["": 9]>
        top (float[4, 6] x) => (float[4, 2] values, int64[4, 2] indices) {
            values, indices = TopK <k = 2> (x)
        }""").SerializeToString()
    x = build.placeholder("x", (4, 6))
    values, indices = (
        build.apply(ops.Opaque("onnx", "TopK", model, index, (4, 2), "none"), x, element=element)
        for index, element in enumerate([FLOAT, plain("int32")])
    )
    graph = Graph((x,), {"values": values, "indices": indices})
    assert_like_reference(graph, zoo.feeds(graph), 0)
    assert op_types(graph)["TopK"] == 1


def test_a_tflite_operator_is_carried_in_attributes():
    op = ops.Opaque("tflite", "CUMSUM", b"\xff\x00", 0, (), "none")
    model = write(zoo.graph_of({"out": build.apply(op, build.placeholder("x", (3,)))}))
    onnx.checker.check_model(model, full_check=True)
    (node,) = model.graph.node
    assert (node.domain, node.op_type) == ("ai.camshaft", "LiteRT")
    assert onnx.helper.get_node_attr_value(node, "model") == op.model
