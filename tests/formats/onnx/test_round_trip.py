"""A bundle stores its graph as ONNX, so writing and reading must keep every bit."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from camshaft.execute import reference
from camshaft.formats.onnx import read, write
from camshaft.ir import FLOAT, Rounding, build, ops, plain, quantized
from tests import quantized_nodes, zoo
from tests.formats.onnx.making import float_work, labels, single

CASES = zoo.operators()


def assert_survives(graph, feeds):
    again = read(write(graph))
    assert again.rounding is graph.rounding
    assert [(x.name, x.shape, x.element.dtype) for x in again.inputs] == [
        (x.name, x.shape, x.element.dtype) for x in graph.inputs
    ]
    wanted, found = reference.run(graph, feeds), reference.run(again, feeds)
    assert list(found) == list(wanted)
    for name in wanted:
        np.testing.assert_array_equal(found[name], wanted[name], strict=True)
    return again


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("kind", quantized_nodes.KINDS)
def test_every_integer_node(kind, bits, rounding):
    for seed in range(6):
        node = quantized_nodes.KINDS[kind](quantized_nodes.Maker(seed, bits))
        graph = quantized_nodes.graph_of(node, rounding=rounding)
        again = assert_survives(graph, quantized_nodes.random_feeds(graph, seed))
        assert float_work(again) == []


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", CASES)
def test_every_operator_between_float_edges(name, dtype, rounding):
    graph = replace(zoo.retyped(zoo.graph_of({"out": CASES[name]}), dtype), rounding=rounding)
    again = assert_survives(graph, zoo.feeds(graph))
    assert bool(float_work(again)) == bool(float_work(graph))


@pytest.mark.parametrize("name", CASES)
def test_every_operator_in_float(name):
    graph = zoo.graph_of({"out": CASES[name]})
    feeds = zoo.feeds(graph)
    wanted, found = (reference.run(g, feeds)["out"] for g in (graph, read(write(graph))))
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6, strict=True)


def test_four_bit_weights_stay_narrow():
    graph = zoo.retyped(zoo.graph_of({"out": CASES["conv"]}), "int8", weight_bits=4)
    again = assert_survives(graph, zoo.feeds(graph))
    (conv,) = (x for x in again.nodes if isinstance(x.op, ops.Conv))
    assert conv.inputs[1].element.bits == 4


def test_work_that_was_left_in_float_stays_there():
    x = build.placeholder("x", (64, 9), quantized("int8", 0.05))
    y = build.convert(build.apply(ops.Softmax(), build.convert(x, FLOAT)), quantized("int8", 0.004))
    graph = quantized_nodes.graph_of(y)
    assert float_work(assert_survives(graph, quantized_nodes.random_feeds(graph))) == ["Softmax"]


def test_a_float_convolution_with_quantized_weights():
    x, _, bias = CASES["conv"].inputs
    element = quantized("int8", np.linspace(0.01, 0.02, 16))
    weights = build.constant(element.store(zoo.noise(16, 3, 3, 8)), element)
    graph = zoo.graph_of({"out": CASES["conv"].on(x, build.convert(weights, FLOAT), bias)})
    assert_survives(graph, zoo.feeds(graph))


def test_an_operator_with_two_results():
    source = read(
        onnx.parser.parse_model("""
        <ir_version: 7, opset_import: ["": 11]>
        g (float[4, 6] x) => (float[4, 2] values, int64[4, 2] indices) <int64[1] k = {2}> {
            values, indices = TopK (x, k)
        }""")
    )
    assert float_work(assert_survives(source, zoo.feeds(source))) == ["TopK"]


def test_opaque_nodes():
    source = read(single("MaxPool", (1, 2, 4, 4), outputs=2, kernel_shape=[2, 2]))
    assert labels(source, ops.Opaque) == ["MaxPool", "MaxPool"]
    assert float_work(assert_survives(source, zoo.feeds(source))) == ["MaxPool"]


def test_a_tflite_operator_comes_back_whole():
    op = ops.Opaque("tflite", "CUMSUM", bytes(range(256)), 1, (2, 3), "it has no form")
    node = build.apply(op, build.placeholder("x", (3,), plain("uint8")), element=plain("int32"))
    (again,) = read(write(zoo.graph_of({"out": node}))).operations
    assert (again.op, again.element, again.inputs[0].name) == (op, node.element, "x")
