from dataclasses import replace

import numpy as np
import pytest

from camshaft.backends import backend_for
from camshaft.backends.legal import legal
from camshaft.execute import reference
from camshaft.formats import onnx, tflite
from camshaft.ir import Rounding, build, ops, quantized, spline
from camshaft.passes import simplify
from camshaft.targets import load_target
from tests.quantized_nodes import PARAMETERS, graph_of

EVERY_VALUE = np.arange(-32768, 32768, dtype=np.int16)


def spanning(low, high):
    scale = (max(high, 0) - min(low, 0)) / 65535
    return quantized(np.int16, scale, round(-32768 - min(low, 0) / scale))


def activation(function, low, high, output=None):
    """Its result spans the function's values, so that the ends of its range are reached."""
    op = ops.Unary(function, PARAMETERS.get(function, [()])[0], by_spline=True)
    values = op.evaluate(np.linspace(low, high, 10_001))
    x = build.placeholder("x", EVERY_VALUE.shape, spanning(low, high))
    return build.apply(op, x, element=output or spanning(values.min(), values.max()))


def values_of(node, rounding=Rounding.FLOAT):
    return reference.run(graph_of(node, rounding=rounding), {"x": EVERY_VALUE})["y0"].astype(int)


def by_table(node):
    return replace(node, op=replace(node.op, by_spline=False))


@pytest.mark.parametrize("function", sorted(spline.FUNCTIONS))
def test_a_spline_is_near_the_table_on_every_value(function):
    for low, high in [(-1, 1), (-15, 12), (-90, 15), (-300, 400)]:
        node = activation(function, low, high)
        assert spline.spline_of(node, Rounding.FLOAT)
        errors = values_of(node) - values_of(by_table(node))
        assert np.abs(errors).max() <= 16
        assert errors.std() < 3


def test_the_table_stays_where_no_spline_is_near_it_and_under_literts_rule():
    steep = activation("silu", -20, 20, output=spanning(-0.1, 0.001))
    assert not spline.spline_of(steep, Rounding.FLOAT)
    np.testing.assert_array_equal(values_of(steep), values_of(by_table(steep)))
    node = activation("gelu", -8, 8)
    found, wanted = (values_of(x, Rounding.TFLITE) for x in (node, by_table(node)))
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("function", sorted(spline.FUNCTIONS))
def test_a_stored_graph_says_which_functions_are_splines(function):
    node = activation(function, -8, 8)
    graph = graph_of(node, by_table(node), rounding=Rounding.FLOAT)
    found, wanted = (
        reference.run(x, {"x": EVERY_VALUE})
        for x in (simplify(onnx.read(onnx.write(graph))), graph)
    )
    assert np.any(wanted["y0"] != wanted["y1"])
    np.testing.assert_equal(found, wanted)


@pytest.mark.parametrize(("target", "kept"), [("cpu", True), ("cortex-m55", False)])
def test_only_a_target_that_runs_splines_keeps_those_of_a_quantized_model(target, kept):
    graph = graph_of(activation("tanh", -8, 8), rounding=Rounding.FLOAT)
    (node,) = legal(graph, backend_for(load_target(target))).operations
    assert node.op.by_spline == kept


@pytest.mark.parametrize("function", sorted(spline.FUNCTIONS - {"erf"}))
def test_tflite_has_the_same_operators_for_a_spline_as_for_its_table(function):
    node = activation(function, -8, 8)
    found, wanted = (
        tflite.write(graph_of(x, rounding=Rounding.FLOAT)) for x in (node, by_table(node))
    )
    assert found == wanted
