"""Each rewrite keeps the function of networks that it was not written for."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from camshaft.passes.rewrites import everywhere
from camshaft.passes.rewrites.attention import attention_in_tiles
from camshaft.passes.rewrites.channel_order import SHUFFLES_INTO_WEIGHTS
from camshaft.passes.rewrites.channel_padding import padded_channels
from camshaft.passes.rewrites.linear import LINEAR_CHAINS, MERGED_CONVS
from camshaft.passes.rewrites.normalisation import NORMALISATION_INTO_WEIGHTS
from camshaft.passes.rewrites.pooling import CASCADED_POOLS, SLICES_BY_POOLS, STRIDES_BY_POOLS
from camshaft.passes.rewrites.taps import dilation_by_shifts
from camshaft.passes.rewrites.thin_layers import PIXEL_PAIRS, folded_width
from camshaft.passes.rewrites.width_folding import can_fold, fold
from tests import zoo
from tests.passes.rewrites import networks as n

CASES = [
    (LINEAR_CHAINS, (n.pyramid, n.pointwise)),
    (MERGED_CONVS, (n.same_size, n.pointwise)),
    (SHUFFLES_INTO_WEIGHTS, (n.shuffled, n.shuffled)),
    (folded_width(32), (n.halved, n.joined, n.activation, n.doubled)),
    (padded_channels(8), (n.joined, n.convolution)),
    (dilation_by_shifts(8), (n.convolution, n.same_size)),
    (NORMALISATION_INTO_WEIGHTS, (n.normalised, n.convolution)),
    (SLICES_BY_POOLS, (n.sliced,)),
    (PIXEL_PAIRS, (n.stem,)),
    (CASCADED_POOLS, (n.pooled,)),
    (STRIDES_BY_POOLS, (n.joined, n.joined, n.joined, n.convolution)),
]


@pytest.mark.parametrize(("rewrite", "blocks"), CASES, ids=[x.name for x, _ in CASES])
@settings(max_examples=20)
@given(data=st.data())
def test_the_function_stays_wherever_it_is_applied(rewrite, blocks, data):
    graph = data.draw((n.quantized_networks if rewrite.exact else n.networks)(*blocks))
    assert rewrite.apply(graph, lambda _: False) is graph
    changed = rewrite.apply(graph, everywhere)
    assume(changed is not graph)
    n.assert_same(graph, changed)
    n.assert_same(graph, rewrite.apply(graph, lambda _: data.draw(st.booleans())))


@settings(max_examples=20)
@given(n.quantized_networks(n.convolution), st.data())
def test_any_node_can_take_any_fold(graph, data):
    folds = {
        node: data.draw(st.sampled_from([f for f in (4, 3, 2, 1) if node.shape[2] % f == 0]))
        for node in filter(can_fold, graph.operations)
    }
    n.assert_same(graph, fold(graph, folds))


@settings(max_examples=10)
@given(n.between(128, 260), n.between(1, 2), st.booleans(), st.sampled_from(["int8", "int16"]))
def test_attention_in_tiles_never_holds_all_scores(rows, heads, one_mask, dtype):
    output = n.attention(rows, heads, 1 if one_mask else rows)
    graph = zoo.retyped(zoo.graph_of({"out": output}), dtype)
    changed = attention_in_tiles(1 << 14).apply(graph, everywhere)
    assert max(node.size for node in changed.operations) <= heads * rows * (rows + 1) / 2
    n.assert_same(graph, changed)
