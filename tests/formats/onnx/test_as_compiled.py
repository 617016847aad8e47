"""A bundle's network is read back as its compiler was given it."""

import numpy as np

from camshaft.formats import onnx
from camshaft.ir import FLOAT, HALF, INDEX, Graph, build, ops, quantized
from camshaft.passes import restore
from tests.formats.onnx.making import noise


def outline(graph):
    return [(x.op.kind, x.shape, x.element) for x in graph.operations]


def test_fp16_layers_look_ups_and_the_moves_of_a_rewrite_all_stay(tmp_path):
    x = build.placeholder("x", (12, 4))
    rows = build.constant(np.arange(12)[::-1].reshape(1, 3, 4), INDEX)
    image = build.apply(ops.Take(0), build.convert(x, quantized("i1", 0.1)), rows)
    weights = build.constant(noise(4, 1, 1, 4).astype(np.float16), HALF)
    layer = build.conv(build.convert(image, HALF), noise(4, 1, 1, 4))
    layer = layer.on(layer.inputs[0], weights, build.constant(np.ones(4, np.float16), HALF))
    tokens = build.reshape(build.transpose(layer, (0, 2, 1, 3)), (4, 1, 3, 4))
    graph = Graph((x,), {"y": build.unary("sin", build.convert(tokens, FLOAT))})
    (path := tmp_path / "network.onnx").write_bytes(onnx.write(graph).SerializeToString())
    assert layer.element == HALF
    assert outline(restore(onnx.read_as_compiled(path))) == outline(graph)
