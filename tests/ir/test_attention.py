"""The Attention node: where it is recognised, and that it is its decomposition."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from camshaft.execute import reference
from camshaft.execute.floating import Floating
from camshaft.execute.host import onnx_session
from camshaft.execute.native import Native
from camshaft.formats import onnx, tflite
from camshaft.ir import build, ops, rewrite
from camshaft.ir.attention import decompose_attention, recognise_attention
from camshaft.ir.digest import digest
from camshaft.passes import simplify
from camshaft.passes.legalize import legalize
from tests import zoo
from tests.passes.rewrites import networks


def example(dtype=None):
    graph = zoo.graph_of({"out": networks.attention(6, 2, 6)})
    return zoo.retyped(graph, dtype) if dtype else graph


def count(graph):
    return sum(isinstance(node.op, ops.Attention) for node in graph.operations)


@pytest.mark.parametrize("dtype", [None, "int8", "int16"])
def test_recognising_and_decomposing_changes_no_node_and_no_bit(dtype):
    graph = example(dtype)
    whole = rewrite(graph, recognise_attention)
    again = decompose_attention(whole)
    assert (count(whole), whole.macs) == (1, graph.macs)
    assert digest(again) == digest(graph)
    assert [x.id for x in again.nodes] == [x.id for x in graph.nodes]
    feeds = zoo.feeds(graph)
    np.testing.assert_equal(reference.run(whole, feeds), reference.run(graph, feeds))


def test_what_has_no_kernel_for_it_is_given_its_decomposition(tmp_path):
    graph = simplify(example())
    assert count(graph) == 1
    assert not count(legalize(graph, lambda _: None))
    (tmp_path / "m.tflite").write_bytes(tflite.write(graph))
    feeds = zoo.feeds(graph)
    wanted = reference.run(example(), feeds)["out"]
    reread = reference.run(tflite.read(tmp_path / "m.tflite"), feeds)
    for found in (Floating(graph).run(feeds), Native(graph).run(feeds), reread):
        np.testing.assert_allclose(found["out"], wanted, rtol=1e-4, atol=1e-5)


def test_weights_that_are_also_an_output_stay_in_sight():
    output = networks.attention(6, 2, 6)
    assert not count(simplify(zoo.graph_of({"out": output, "weights": output.inputs[0]})))


def test_two_products_with_only_a_factor_between_them_are_no_attention():
    a, b = build.placeholder("a", (4, 4)), build.placeholder("b", (4, 4))
    scaled = build.binary("mul", build.apply(ops.MatMul(), a, b), 2)
    assert not count(simplify(zoo.graph_of({"out": build.apply(ops.MatMul(), scaled, a)})))


def test_the_gradient_of_each_input_is_the_slope():
    node = rewrite(example(), recognise_attention).outputs["out"]
    rng = np.random.default_rng(0)
    inputs, seed = [rng.normal(size=x.shape) for x in node.inputs], rng.normal(size=node.shape)
    y = node.op.evaluate(*inputs)
    for index, x in enumerate(inputs):
        nudge = 1e-6 * rng.normal(size=x.shape)
        change = node.op.evaluate(*inputs[:index], x + nudge, *inputs[index + 1 :]) - y
        slope = node.op.gradient(index, seed, y, inputs)
        assert np.sum(slope * nudge) == pytest.approx(np.sum(seed * change), rel=1e-3)


@pytest.mark.parametrize(
    ("attributes", "masked", "key_heads"),
    [({}, False, 4), ({"is_causal": 1}, False, 2), ({"softcap": 2.0, "scale": 0.3}, True, 1)],
)
def test_onnxs_own_operator_becomes_one_node(attributes, masked, key_heads):
    shapes = {"q": (1, 4, 5, 8), "k": (1, key_heads, 5, 8), "v": (1, key_heads, 5, 3)}
    if masked:
        shapes["mask"] = (5, 5)
    declared = [helper.make_tensor_value_info(k, TensorProto.FLOAT, x) for k, x in shapes.items()]
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, (1, 4, 5, 3))
    node = helper.make_node("Attention", list(shapes), ["y"], **attributes)
    model = helper.make_model(
        helper.make_graph([node], "attention", declared, [result]),
        opset_imports=[helper.make_opsetid("", 23)],
        ir_version=11,
    )
    graph = simplify(onnx.read(model))
    assert count(graph) == 1
    assert not any(isinstance(x.op, ops.Softmax | ops.MatMul) for x in graph.operations)
    feeds = zoo.feeds(graph)
    (wanted,) = onnx_session(model.SerializeToString()).run(None, feeds)
    np.testing.assert_allclose(reference.run(graph, feeds)["y"], wanted, rtol=1e-4, atol=1e-5)
