"""A bilinear resize as a filter keeps every integer, ties included."""

from dataclasses import replace

import pytest

from camshaft.ir import Rounding, build, ops
from camshaft.passes.rewrites import everywhere
from camshaft.passes.rewrites.resizes import RESIZES_BY_FILTERS
from tests import zoo
from tests.passes.rewrites import networks as n


def resized(size, coordinates="half_pixel", shape=(2, 3, 5, 4)):
    x = zoo.conv(build.placeholder("x", shape), shape[3], (1, 1))
    return build.apply(ops.Bilinear(size, coordinates), x)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("size", [(6, 10), (12, 20), (3, 20), (12, 10)])
def test_every_integer_stays(size, coordinates, dtype):
    graph = zoo.retyped(zoo.graph_of({"out": resized(size, coordinates)}), dtype)
    changed = RESIZES_BY_FILTERS.apply(graph, everywhere)
    assert not n.count(changed, "Bilinear")
    n.assert_same(graph, changed)


@pytest.mark.parametrize(
    ("output", "rounding"),
    [
        (resized((9, 15)), Rounding.FLOAT),
        (resized((6, 11)), Rounding.FLOAT),
        (resized((6, 10), "align_corners"), Rounding.FLOAT),
        (resized((6, 10)), Rounding.TFLITE),
    ],
)
def test_what_a_filter_would_round_otherwise_is_left(output, rounding):
    graph = replace(zoo.retyped(zoo.graph_of({"out": output}), "int8"), rounding=rounding)
    assert RESIZES_BY_FILTERS.apply(graph, everywhere) is graph
