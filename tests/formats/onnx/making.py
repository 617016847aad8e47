"""Small ONNX models, and holding what is read from them against ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from camshaft.execute import reference
from camshaft.execute.host import onnx_session
from camshaft.formats.onnx import read
from camshaft.ir import integer, ops
from camshaft.ir.verifier import verify


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def parse(text, opset=21, **constants):
    """A model from `(inputs) => (outputs) { nodes }`, with the arrays as its initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} test {text}")
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def single(op_type, shape, *constants, opset=21, outputs=1, **attributes):
    """One node on an input `x`. None stands for an input that is left out."""
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, ["x", *names], results, **attributes)],
        "test",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [onnx.ValueInfoProto(name=name) for name in results],
        [
            numpy_helper.from_array(np.asarray(v), k)
            for k, v in zip(names, constants, strict=True)
            if k
        ],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def feeds_for(graph, seed=0):
    return {
        node.name: noise(*node.shape, seed=seed + i).astype(node.element.dtype)
        for i, node in enumerate(graph.inputs)
    }


def runtime_outputs(model, feeds):
    session = onnx_session(model.SerializeToString(), optimize=False, threads=1)
    return dict(zip((x.name for x in model.graph.output), session.run(None, feeds), strict=True))


def labels(graph, kind=ops.Op):
    return [node.op.label for node in graph.operations if isinstance(node.op, kind)]


def float_work(graph):
    found = {node.op.label for node in graph.operations if not integer.is_integer(node)}
    return sorted(found - {"Convert", "ArgMax", "Transpose"})


def check(model, feeds=None, tolerance=1e-5, opaque=(), shapes=None, least_range=0):
    """Reads the model, and gives the graph once it has agreed with ONNX Runtime."""
    graph = verify(read(model, shapes or {}), "reading")
    feeds = feeds or feeds_for(graph)
    wanted, found = runtime_outputs(model, feeds), reference.run(graph, feeds)
    assert list(found) == list(wanted)
    for name, value in wanted.items():
        limit = tolerance * max(np.abs(value.astype(float)).max(), least_range)
        np.testing.assert_allclose(found[name], value, rtol=0, atol=limit, strict=True)
    assert labels(graph, ops.Opaque) == list(opaque)
    return graph
