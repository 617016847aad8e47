import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

from camshaft.errors import InputError, ToolError
from camshaft.execute import reference
from camshaft.execute.native import Native
from camshaft.ir import FLOAT, Graph, Node, Window, build, ops, quantized
from tests.quantized_nodes import KINDS, Maker, graph_of, random_feeds


def checked(graph, threads=1):
    native, feeds = Native(graph), random_feeds(graph)
    np.testing.assert_equal(native.run(feeds, threads), reference.run(graph, feeds))
    return native


def kernels(native):
    return [step.kernel for step in native.program.steps]


def opaque(op_type, x, dims):
    model = helper.make_model(
        helper.make_graph(
            [helper.make_node(op_type, ["x"], ["y"])],
            "one",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        ),
        opset_imports=[helper.make_opsetid("", 20)],
        ir_version=10,
    )
    op = ops.Opaque("onnx", op_type, model.SerializeToString(), 0, dims, "it has no form here")
    return Node(op, (x,), FLOAT, sources=("odd one",))


def residual_network():
    m = Maker(0, 8)
    x = m.input((2, 30, 31, 24))
    for _ in range(4):
        y = m.weighted(ops.Conv(Window((3, 3), pads=(1, 1, 1, 1))), x, (24, 3, 3, 24))
        x = build.apply(ops.Binary("add"), x, build.unary("tanh", y), element=m.element())
    return graph_of(x, opaque("Tan", build.convert(x, FLOAT), x.shape))


def test_any_node_can_be_an_output():
    x = Maker(0, 8).input((2, 6))
    y, flat = build.unary("abs", x), build.reshape(x, (12,))
    nodes = (
        x,
        flat,
        y,
        y,
        build.reshape(y, (3, 4)),
        build.constant([1.0, 2.0]),
        build.pad(y, [(1, 1)] * 2),
    )
    graph = graph_of(*nodes)
    feeds = random_feeds(graph)
    native = checked(graph)
    arrays = [*feeds.values(), *native.run(feeds).values(), *native.run(feeds).values()]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_a_graph_of_elementwise_nodes_is_one_table():
    m = Maker(0, 8)
    x = m.input((3, 50))
    gate = build.apply(ops.Unary("sigmoid"), x, element=quantized(np.int8, 1 / 256, -128))
    silu = build.apply(ops.Binary("mul"), x, gate, element=m.element())
    halved = build.binary("div", build.convert(silu, FLOAT), 2.0)
    result = build.reshape(build.convert(halved, m.element()), (150,))
    assert kernels(checked(graph_of(result))) == ["lookup"]


def test_only_opaque_nodes_leave_the_kernels():
    x = build.placeholder("x", (1, 4, 4, 2))
    y = build.binary("div", build.unary("abs", build.conv(x, np.ones((3, 1, 1, 2)))), 0.3)
    native = checked(graph_of(build.concat([opaque("Tan", y, y.shape), x], 3)))
    assert [node.op.label for node in native.program.host_nodes] == ["Tan"]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_host_nodes_error_reaches_the_caller(threads):
    graph = graph_of(opaque("Tan", build.placeholder("x", (4,)), (5,)))
    with pytest.raises(ToolError, match="odd one"):
        Native(graph).run(random_feeds(graph), threads)


def test_threads_share_one_run():
    checked(residual_network(), threads=3)
    m = Maker(1, 8)
    checked(graph_of(*(make(m) for make in KINDS.values())), threads=2)


def test_threads_run_at_once():
    graph = residual_network()
    native, samples = Native(graph), [random_feeds(graph, seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(native.run, samples)), list(map(native.run, samples)))


def test_feeds_are_checked_and_may_be_strided():
    x = build.placeholder("x", (2, 3))
    native = Native(Graph((x,), {"y": x}))
    value = np.arange(6.0).reshape(3, 2).T
    np.testing.assert_array_equal(native.run({"x": value})["y"], value)
    with pytest.raises(InputError, match=r"'x' has the shape \(3, 2\)"):
        native.run({"x": value.T})
    with pytest.raises(InputError, match="'x' is missing"):
        native.run({})


def test_the_shortcut_takes_only_what_needs_no_conversion():
    graph = graph_of(KINDS["dense"](Maker(0, 8)))
    native, samples = Native(graph), [random_feeds(graph, seed) for seed in range(2)]
    shortcut, expected = native.shortcut(), [native.run(feeds) for feeds in samples]
    ((name, value),) = samples[1].items()
    np.testing.assert_equal([shortcut(samples[0]), shortcut(np.asfortranarray(value))], expected)
    others = value.astype(np.int16), value[0], value.tolist(), {"y": value}, {name: value, "y": 0}
    assert not any(map(shortcut, others))


def test_it_is_freed_as_soon_as_it_is_dropped():
    gc.disable()
    try:
        constants = weakref.ref(checked(residual_network()).program.constants)
        assert constants() is None
    finally:
        gc.enable()
