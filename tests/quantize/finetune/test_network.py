import numpy as np
import pytest
from onnx import TensorProto, helper

from camshaft.execute import reference
from camshaft.ir import INDEX, Rounding, build, ops
from tests import quantized_nodes, zoo

OPERATORS = zoo.operators() | zoo.host_operators()


def network(graph):
    import torch

    from camshaft.quantize.finetune.network import Network

    return Network(graph, torch.device("cpu"))


def assert_like_reference(graph, samples, **tolerance):
    (node,) = graph.outputs.values()
    stacked = {name: np.stack([feeds[name] for feeds in samples]) for name in samples[0]}
    found = network(graph).run(stacked, [node])[node].numpy()
    wanted = [node.element.real(*reference.run(graph, feeds).values()) for feeds in samples]
    np.testing.assert_allclose(found, np.stack(wanted), **tolerance)


def two_samples(graph):
    feeds = zoo.feeds(graph)
    return [feeds, {name: np.flip(value).copy() for name, value in feeds.items()}]


@pytest.mark.parametrize("name", OPERATORS)
def test_float_operators_equal_the_reference(name):
    graph = zoo.graph_of({"y": OPERATORS[name]})
    assert_like_reference(graph, two_samples(graph), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("kind", quantized_nodes.KINDS)
def test_integer_operators_are_within_a_step_of_the_reference(kind, bits):
    for seed in range(4):
        node = quantized_nodes.KINDS[kind](quantized_nodes.Maker(seed, bits))
        graph = quantized_nodes.graph_of(node, rounding=Rounding.FLOAT)
        samples = [quantized_nodes.random_feeds(graph, number) for number in range(2)]
        step = node.element.tensor_scale if node.element.quantized else 1e-6
        # These two kernels work from tables that are coarser than a 16-bit step.
        coarse = {"bilinear": 2**-9 * np.ptp(node.inputs[0].element.limits), "softmax": 8}
        steps = coarse.get(kind, 1) if bits == 16 else 1
        scale = max(step, node.inputs[0].element.tensor_scale) if kind == "bilinear" else step
        assert_like_reference(graph, samples, atol=1.01 * steps * scale)


def test_values_are_rounded_and_gradients_pass_the_rounding():
    import torch

    graph = zoo.retyped(zoo.graph_of({"y": OPERATORS["conv"]}), np.int8)
    conv = graph.outputs["y"].inputs[0]
    bias = torch.zeros(conv.shape[3], requires_grad=True)
    feeds = {"x": zoo.feeds(graph)["x"][None] / 10}
    y = network(graph).run(feeds, [conv], {conv.inputs[2]: bias})[conv]
    y.sum().backward()
    steps = y.detach().numpy() / conv.element.tensor_scale
    np.testing.assert_allclose(steps, np.rint(steps), atol=1e-4)
    assert bias.grad.tolist() == [conv.size / len(bias)] * len(bias)


def test_a_rough_run_is_near_the_exact_one():
    y = zoo.conv(build.placeholder("x", (1, 5, 5, 32)), out=4)
    graph = zoo.graph_of({"y": y})
    feeds = {"x": zoo.feeds(graph)["x"][None]}
    exact, rough = (network(graph).run(feeds, [y], rough=each)[y] for each in (False, True))
    assert 1e-4 < (rough - exact).norm() / exact.norm() < 1e-2


def test_a_root_of_zero_leaves_the_gradients_finite():
    import torch

    shift = build.constant(np.zeros((1, 1)))
    y = build.unary("sqrt", build.binary("add", build.placeholder("x", (1, 2)), shift))
    value = torch.zeros(1, 1, requires_grad=True)
    found = network(zoo.graph_of({"y": y})).run({"x": np.float32([[[0, 4]]])}, [y], {shift: value})
    found[y].sum().backward()
    assert value.grad.item() == 0.25


def test_an_opaque_node_runs_on_the_host():
    x = build.placeholder("x", (2, 5))
    a, b = (helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name in "ab")
    body = helper.make_graph([helper.make_node("Hardmax", ["a"], ["b"])], "g", [a], [b])
    model = helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    op = ops.Opaque("onnx", "Hardmax", model.SerializeToString(), 0, x.shape, "no form")
    graph = zoo.graph_of({"y": build.apply(op, x)})
    assert_like_reference(graph, two_samples(graph))


def test_an_operator_with_no_row_is_trained_through_by_its_own_gradient():
    import torch

    table = build.constant([1.0, 2.0, 3.0])
    y = build.apply(ops.Take(0), table, build.placeholder("i", (2,), INDEX))
    value = torch.tensor(table.value, requires_grad=True)
    feeds = {"i": np.int32([[0, 2], [-1, 2]])}
    found = network(zoo.graph_of({"y": y})).run(feeds, [y], {table: value})[y]
    found.sum().backward()
    assert (found.tolist(), value.grad.tolist()) == ([[1, 3], [3, 3]], [1, 0, 3])
