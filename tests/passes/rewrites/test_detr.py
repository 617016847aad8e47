"""What the decoders of DETRs hold: RMSNorm, and boxes that are refined."""

import numpy as np
import pytest

from camshaft.execute import reference
from camshaft.ir import Graph, build
from camshaft.ir.build import binary, unary
from camshaft.passes import simplify
from camshaft.passes.rewrites import everywhere
from camshaft.passes.rewrites.rms_norm import RMS_AS_LAYER_NORM
from tests import zoo

X = build.placeholder("x", (1, 12, 20))


def graph_of(y):
    return Graph((X,), {"y": y})


def labels(graph):
    return {x.op.label for x in graph.operations}


def assert_same(graph, changed, spread=1, atol=1e-4):
    feeds = {"x": spread * zoo.noise(*X.shape)}
    np.testing.assert_allclose(*(reference.run(x, feeds)["y"] for x in (changed, graph)), atol=atol)


def mean_square(x, axis=-1):
    return binary("add", build.reduce("mean", unary("power", x, 2), [axis]), 0.1)


@pytest.mark.parametrize(
    "y",
    [
        binary("mul", X, unary("rsqrt", mean_square(X))),
        binary("mul", unary("reciprocal", unary("sqrt", mean_square(X))), X),
        binary("div", X, unary("sqrt", mean_square(X))),
        binary("mul", X, build.reshape(unary("rsqrt", mean_square(build.as_image(X))), (1, 12, 1))),
    ],
)
def test_rms_norm_becomes_a_layer_norm_however_it_is_written(y):
    changed = RMS_AS_LAYER_NORM.apply(graph := graph_of(y), everywhere)
    assert "LayerNorm" in labels(changed) and "ReduceMean" not in labels(changed)
    assert_same(graph, changed)


@pytest.mark.parametrize(
    "y",
    [
        binary("mul", X, unary("rsqrt", mean_square(X, 1))),
        binary("mul", X, unary("rsqrt", mean_square(unary("abs", X)))),
        binary("mul", X, unary("sqrt", mean_square(X))),
        binary("div", unary("sqrt", mean_square(X)), X),
    ],
)
def test_what_only_resembles_rms_norm_stays(y):
    assert RMS_AS_LAYER_NORM.apply(graph := graph_of(y), everywhere) is graph


@pytest.mark.parametrize(("guard", "cancels"), [(1e-5, True), (1e-3, True), (0.1, False)])
def test_the_inverse_of_a_sigmoid_cancels_it(guard, cancels):
    share = unary("clip", unary("sigmoid", X), 0, 1)
    sides = (unary("clip", x, guard, np.inf) for x in (share, binary("sub", 1, share)))
    graph = graph_of(unary("sigmoid", binary("add", unary("log", binary("div", *sides)), 0.5)))
    changed = simplify(graph)
    assert ("Log" not in labels(changed)) == cancels
    assert_same(graph, changed, spread=8, atol=1e-5)
