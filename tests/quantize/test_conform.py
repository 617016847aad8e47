import numpy as np
import pytest

from camshaft.execute import reference
from camshaft.ir import build, ops, quantized
from camshaft.quantize import conform, ranges
from camshaft.quantize.weights import bias_constant
from tests import models, zoo

STEP = quantized("i1", 0.03)


def layer(weights, element):
    constants = (
        build.constant(weights, element),
        bias_constant(np.ones(len(weights)), STEP, element),
    )
    conv = build.apply(
        ops.Conv(), build.convert(build.placeholder("x", (1, 4, 4, 480)), STEP), *constants
    )
    return zoo.graph_of({"y": conv})


def test_a_peak_just_short_of_127_is_raised_and_a_far_one_is_rescaled():
    weights = np.random.default_rng(0).integers(-40, 41, (4, 1, 1, 480))
    weights[:, 0, 0, 7], weights[3] = [127, -125, 60, 0], 0
    graph = conform.spanning_weights(layer(weights, quantized("i1", [1e-3] * 4)))
    found = graph.outputs["y"].inputs[1]
    assert found.value[:, 0, 0, 7].tolist() == [127, -127, 127, 0]
    assert np.count_nonzero(found.value[:2] != weights[:2]) == 1
    np.testing.assert_allclose(found.element.real(found.value)[2], weights[2] * 1e-3, atol=3e-4)
    assert conform.spanning_weights(graph) is graph


@pytest.mark.parametrize(
    "name", ["conv", "conv_relu", "add", "prelu", "max_pool", "sigmoid", "pad"]
)
def test_zero_points_go_and_the_function_stays(name):
    graph = zoo.retyped(zoo.graph_of({"y": zoo.conv(zoo.operators()[name])}), "int8")
    assert any(node.element.zero_point for node in graph.nodes)
    centred, feeds = conform.symmetric(graph), zoo.feeds(graph)
    assert not any(node.element.zero_point for node in centred.nodes)
    assert models.snr_db(*(reference.run(x, feeds)["y"] for x in (graph, centred))) > 25
    assert conform.symmetric(centred) is centred


def test_a_symmetric_range_is_clipped_harder_as_its_step_is_coarser():
    values = np.linspace(0.01, 30, 3000)
    found = [
        ranges.least_squares(ranges.Distribution(values, np.exp(-values), (0, 30), np.positive, x))
        for x in (False, True)
    ]
    assert found[1] == (-found[1][1], found[1][1]) and found[1][1] < found[0][1]
