import numpy as np
import pytest

from camshaft.execute import reference
from camshaft.ir import FLOAT, build, ops
from camshaft.quantize.gradients import backpropagate
from tests import zoo

STEPPED = ("arg_max", "ceil", "floor", "round", "sign", "select")
CASES = zoo.operators() | {k: x for k, x in zoo.host_operators().items() if x.element == FLOAT}
GRAPHS = {k: zoo.graph_of({k: node}) for k, node in CASES.items() if k not in STEPPED}


def traced(graph):
    feeds = zoo.feeds(graph)
    values = {x: value for x, value in reference.trace(graph, feeds) if not x.constant}
    (output,) = graph.outputs.values()
    return feeds, values, output, zoo.noise(*output.shape)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_gradient_predicts_a_small_change(name):
    graph = GRAPHS[name]
    feeds, values, output, seed = traced(graph)
    gradients = dict(backpropagate(graph, values, {output: seed}))
    for x in graph.inputs:
        if x in gradients and x.element == FLOAT:
            change = np.sign(gradients[x]) * np.float32(2e-4)
            (after,) = reference.run(graph, {**feeds, x.name: feeds[x.name] + change}).values()
            measured = np.sum((after - values[output]) * seed, dtype=np.float64)
            assert measured > 0
            assert np.sum(gradients[x] * change) == pytest.approx(measured, rel=0.05)


@pytest.mark.parametrize("name", [name for name in GRAPHS if "conv" in name or name == "depthwise"])
def test_the_weights_gradient(name):
    _, values, layer, seed = traced(GRAPHS[name])
    assert isinstance(layer.op, ops.Conv | ops.ConvTranspose)
    x, change = values[layer.inputs[0]], build.constant(zoo.noise(*layer.inputs[1].shape)).value
    measured = np.sum(layer.op.products(x, change) * seed)
    found = layer.op.weight_gradient(x, seed)
    assert np.sum(found * change) == pytest.approx(measured, rel=1e-3)
