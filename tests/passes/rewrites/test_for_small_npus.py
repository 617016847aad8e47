"""The rewrites for NPUs with few lanes and little SRAM keep the function of random networks."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from camshaft.backends import ports
from camshaft.ir import Rounding, build
from camshaft.passes.rewrites import everywhere
from camshaft.passes.rewrites.depth_to_space import DEPTH_TO_SPACE
from camshaft.passes.rewrites.dilation import SPACE_TO_BATCH, with_rows_stacked
from camshaft.passes.rewrites.means import MEANS_AS_POOLS
from camshaft.passes.rewrites.prelu import PRELU_BY_DEPTHWISE
from camshaft.passes.rewrites.sram_plan import Sram, plan_tiles
from camshaft.passes.rewrites.sram_tiles import in_sram_tiles
from camshaft.passes.rewrites.staging import copy_by_maximum, copy_by_pool, staged_inputs
from camshaft.passes.rewrites.stem import FOLDED_STEM
from camshaft.targets import Engine
from tests import zoo
from tests.passes.rewrites import networks as n

# Its layers start at no cost, so that tensors this small are cut.
ENGINE = Engine(clock_mhz=1000, macs_per_cycle=512, elements_per_cycle=16, bandwidth_gb_s=4)
COPIES = st.sampled_from([copy_by_maximum, copy_by_pool])


def stem(draw, x):
    kernel = draw(n.pairs(1, 7))
    before = [draw(n.between(0, size - 1)) for size in kernel]
    after = [
        size - 1 - pad + draw(n.between(0, 1)) for size, pad in zip(kernel, before, strict=True)
    ]
    groups = draw(st.sampled_from([1, x.shape[3]]))
    window = {"stride": draw(n.pairs(1, 4)), "pads": (*before, *after)}
    return zoo.conv(x, groups * draw(n.between(1, 5)), kernel, groups, **window)


def dilated(draw, x):
    dilation = draw(st.sampled_from([3, 4, 6, 8, 9, 16]))
    top, left = (dilation * draw(st.sampled_from([1, 1, 0, 2])) for _ in range(2))
    pads = top, left, 2 * dilation - top, 2 * dilation - left
    return zoo.conv(x, draw(n.between(1, 9)), dilation=(dilation, dilation), pads=pads)


def prelu(draw, x):
    low, high = draw(st.sampled_from([(-1, 1), (1, 2), (-1, 2)]))
    return build.binary("prelu", x, np.linspace(low, high, x.shape[3]))


def mean(draw, x):
    return build.reduce("mean", x, draw(st.sampled_from([[1], [2], [1, 2], [1, 3]])))


def residual(draw, x):
    return build.binary("add", x, n.same_size(draw, x))


@st.composite
def from_an_image(draw, *needed, exact=True, batch=2):
    """It starts with the `needed` blocks. Some rows are a whole number of bursts, and some not."""
    width = draw(st.sampled_from([8, 16, 24, 13]))
    shape = draw(n.between(1, batch)), draw(n.between(9, 27)), width, draw(n.between(1, 4))
    tensors = [build.placeholder("x", shape)]
    more = st.lists(st.sampled_from([*n.BLOCKS, dilated, residual]), max_size=3)
    for block in (*needed, *draw(more)):
        tensors.append(block(draw, tensors[-1]))
    graph = zoo.graph_of({"last": tensors[-1], "inner": draw(st.sampled_from(tensors[:0:-1]))})
    if not exact:
        return graph
    graph = zoo.retyped(graph, draw(st.sampled_from(["int8", "int16"])))
    return replace(graph, rounding=Rounding.TFLITE)


def assert_kept(rewrite, graph, data):
    assert rewrite.apply(graph, lambda _: False) is graph
    changed = rewrite.apply(graph, everywhere)
    assume(changed is not graph)
    n.assert_same(graph, changed)
    n.assert_same(graph, rewrite.apply(graph, lambda _: data.draw(st.booleans())))
    if rewrite.exact:
        assert ports.strip_boundary(changed)[1] == ports.strip_boundary(graph)[1]


CASES = [
    (FOLDED_STEM, (stem,)),
    (staged_inputs(copy_by_maximum), (stem,)),
    (SPACE_TO_BATCH, (dilated,)),
    (DEPTH_TO_SPACE, (n.doubled, n.pointwise, n.activation)),
    (PRELU_BY_DEPTHWISE, (n.joined, n.pointwise, prelu)),
    (MEANS_AS_POOLS, (mean,)),
]


@pytest.mark.parametrize(("rewrite", "blocks"), CASES, ids=[x.name for x, _ in CASES])
@settings(max_examples=20)
@given(data=st.data())
def test_the_function_stays(rewrite, blocks, data):
    assert_kept(rewrite, data.draw(from_an_image(*blocks, exact=rewrite.exact)), data)


@settings(max_examples=25)
@given(from_an_image(n.same_size, residual, n.activation, batch=1), COPIES, st.data())
def test_tiles_keep_every_bit(graph, copy, data):
    for rewrite in data.draw(st.sampled_from([(), (DEPTH_TO_SPACE, FOLDED_STEM)])):
        graph = rewrite.apply(graph, everywhere)
    sram = Sram(data.draw(n.between(3, 16)) << 10, data.draw(st.sampled_from([0.2, 0.5])), ENGINE)
    assert_kept(in_sram_tiles(sram, copy), graph, data)


@settings(max_examples=20)
@given(n.between(1, 30), n.between(1, 12), n.pairs(0, 24), n.pairs(1, 3))
def test_stacked_rows_give_the_same_sums(height, dilation, pads, kernel):
    assume(height + sum(pads) > (kernel[0] - 1) * dilation)
    window = {"dilation": (dilation, 2), "pads": (pads[0], 1, pads[1], 2), "stride": (1, 2)}
    x = build.take(build.placeholder("x", (1, height + 2, 7, 3)), 1, range(1, height + 1))
    conv = zoo.conv(x, 2, kernel, **window)
    n.assert_same(*(zoo.graph_of({"y": y}) for y in (conv, with_rows_stacked(conv))))


def test_what_fits_in_sram_is_not_cut():
    x = build.placeholder("x", (1, 16, 16, 16))
    graph = zoo.retyped(zoo.graph_of({"y": zoo.conv(zoo.conv(zoo.conv(x)))}), "int8")
    engine = ENGINE.model_copy(update={"layer_cycles": 1000})
    assert (
        in_sram_tiles(Sram(384 << 10, 0.5, engine), copy_by_pool).apply(graph, everywhere) is graph
    )


def test_tiles_are_cut_only_where_the_engine_gains_by_them():
    x = build.placeholder("x", (1, 64, 64, 16))
    graph = zoo.retyped(zoo.graph_of({"y": zoo.conv(zoo.conv(zoo.conv(x)))}), "int8")
    for bandwidth_gb_s, pays in ((1, True), (1e4, False)):
        engine = ENGINE.model_copy(update={"bandwidth_gb_s": bandwidth_gb_s, "layer_cycles": 1000})
        assert bool(plan_tiles(graph, Sram(64 << 10, 0.5, engine))) == pays
