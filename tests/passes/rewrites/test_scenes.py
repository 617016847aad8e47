"""The rewrites for BEV and lidar keep the function, and leave none of what they are for."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.backends import backend_for
from camshaft.execute import reference
from camshaft.ir import build, ops
from camshaft.passes.rewrites import everywhere
from camshaft.passes.rewrites.deformable import DEFORMABLE_BY_HEADS
from camshaft.passes.rewrites.gathers import GATHERS_INTO_IMAGES, INVERTED_SCATTERS
from camshaft.passes.rewrites.pillars import FOLDED_PILLARS
from camshaft.passes.rewrites.places import origin, places, rearranged
from camshaft.passes.rewrites.sparse import TABLES_AS_SUMS
from camshaft.passes.rewrites.volumes import folded_depth
from camshaft.quantize.draft import draft, draft_quantizer
from camshaft.quantize.quantizer import PrecisionPlan
from camshaft.targets import load_target
from tests.passes.rewrites import scenes

RULES = load_target("sa8775p").rules
FOLDED_DEPTH = folded_depth(16)
WEIGHED = "m = Mul(g, seen)  v = ReduceSum(m, zero)"
BORDER = '<mode="nearest", padding_mode="border", align_corners=1>'
gathered, sampled, splatted = (
    partial(x, 4, 16) for x in (scenes.gathered, scenes.sampled, scenes.splatted)
)
CASES = {
    "rows": (GATHERS_INTO_IMAGES, gathered),
    "columns": (GATHERS_INTO_IMAGES, partial(gathered, heights_last=True)),
    "computed rows": (GATHERS_INTO_IMAGES, partial(gathered, computed=True)),
    "computed columns": (GATHERS_INTO_IMAGES, partial(gathered, heights_last=True, computed=True)),
    "canvas": (INVERTED_SCATTERS, partial(scenes.scattered, 4, 17)),
    "filled canvas": (INVERTED_SCATTERS, partial(scenes.scattered, 4, 17, blank=False)),
    "cameras added": (TABLES_AS_SUMS, sampled),
    "cameras weighed": (TABLES_AS_SUMS, partial(sampled, after=WEIGHED, reach=1.1)),
    "cameras apart": (TABLES_AS_SUMS, partial(sampled, after="v = Relu(g)", options=BORDER)),
    "nothing seen": (TABLES_AS_SUMS, partial(sampled, reach=1e6)),
    "lift-splat": (TABLES_AS_SUMS, splatted),
    "crowded cells": (TABLES_AS_SUMS, partial(splatted, crowded=True)),
    "splat alone": (TABLES_AS_SUMS, partial(splatted, lifted=False)),
    "one level": (DEFORMABLE_BY_HEADS, partial(scenes.deformable, queries=12)),
    "two levels": (DEFORMABLE_BY_HEADS, partial(scenes.deformable, ((6, 8), (3, 4)), 3, 4, 7)),
    "many queries": (DEFORMABLE_BY_HEADS, partial(scenes.deformable, queries=300)),
    "a batch": (DEFORMABLE_BY_HEADS, partial(scenes.deformable, queries=6, boxes=True, batch=3)),
    "in boxes": (DEFORMABLE_BY_HEADS, partial(scenes.deformable, queries=12, boxes=True)),
    "eight points": (FOLDED_PILLARS, scenes.encoded),
    "thirty points": (FOLDED_PILLARS, partial(scenes.encoded, 67, 30, 10, 8)),
    "wide points": (FOLDED_PILLARS, partial(scenes.encoded, 64, 5, 100, 8)),
    "volume": (FOLDED_DEPTH, scenes.occupancy),
    "strided volume": (FOLDED_DEPTH, partial(scenes.occupancy, 4, 9, options="strides=[2,2,1]")),
    "grouped volume": (FOLDED_DEPTH, partial(scenes.occupancy, groups=2)),
}


def is_left(rewrite, node):
    """Whether it is of the work that the rewrite is there to remove."""
    if rewrite is FOLDED_DEPTH:
        return isinstance(node.op, ops.Conv) and node.shape[0] > 1
    if rewrite is DEFORMABLE_BY_HEADS:
        return node.rank > 4 or isinstance(node.op, ops.Reduce)
    flat = isinstance(node.op, ops.Gather | ops.Take | ops.Scatter) and node.rank < 4
    wide = flat and node.element.dtype != np.int32
    return wide or isinstance(node.op, ops.GridSample | ops.Reduce)


@pytest.mark.parametrize("case", CASES)
def test_the_function_stays_and_the_slow_form_goes(case):
    rewrite, make = CASES[case]
    graph = make()
    graph = draft(draft_quantizer(graph, RULES), PrecisionPlan()) if rewrite.exact else graph
    assert rewrite.apply(graph, lambda _: False) is graph
    changed, feeds = rewrite.apply(graph, everywhere), scenes.feeds(graph)
    wanted, found = (reference.run(x, feeds)["y"] for x in (graph, changed))
    assert np.ptp(wanted) or case == "nothing seen"
    np.testing.assert_allclose(found, wanted, 0, 0 if rewrite.exact else 1e-5 * np.ptp(wanted))
    assert any(is_left(rewrite, x) for x in graph.operations)
    assert not [x for x in changed.operations if is_left(rewrite, x)]
    edges = {*changed.inputs, *changed.outputs.values()}
    inner = (x for x in changed.operations if edges.isdisjoint((x, *x.inputs)))
    assert sum(isinstance(x.op, ops.Transpose) for x in inner) == (case == "a batch")


def test_a_cell_that_few_cameras_see_costs_few_look_ups():
    changed = TABLES_AS_SUMS.apply(scenes.sampled(4, 64), everywhere)
    rows = sum(x.inputs[1].size for x in changed.operations if isinstance(x.op, ops.Take))
    assert rows < 0.5 * 3 * 4 * 64 * 64


def test_folded_depth_keeps_the_convolutions_of_a_volume_in_one_part_of_the_dla():
    dla = backend_for(load_target("orin-dla"))
    (rewrite,) = (x for x in dla.rewrites if x.name == FOLDED_DEPTH.name)
    graph = draft(draft_quantizer(scenes.occupancy(), dla.target.rules), PrecisionPlan())
    placements = map(dla.predicted_placement, (graph, rewrite.apply(graph, everywhere)))
    before, after = ([any(x.macs for x in part.nodes) for part in y.parts] for y in placements)
    assert sum(before) > sum(after) == 1


@settings(max_examples=30)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.data())
def test_any_transpose_is_found_from_its_places_and_nothing_else_is(shape, data):
    x = build.placeholder("x", shape)
    wanted = places(x).transpose(data.draw(st.permutations(range(x.rank)))).ravel()
    source, found = origin(rearranged(x, wanted))
    assert source is x and np.array_equal(found, wanted)
    assert x.size == 1 or rearranged(x, wanted[::-1]) is None
