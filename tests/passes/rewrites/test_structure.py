"""What the rewrites leave, beyond the same function."""

from dataclasses import replace

import numpy as np

from camshaft.compress.resolution import shrunk
from camshaft.ir import Window, build, ops
from camshaft.passes.rewrites import everywhere
from camshaft.passes.rewrites.channel_order import SHUFFLES_INTO_WEIGHTS
from camshaft.passes.rewrites.linear import LINEAR_CHAINS
from camshaft.passes.rewrites.pooling import CASCADED_POOLS
from camshaft.passes.rewrites.staging import comes_in, goes_out
from camshaft.passes.rewrites.thin_layers import folded_width
from camshaft.quantize.channels import FIXED, classes
from tests import zoo
from tests.passes.rewrites.networks import RELU, count

X = build.placeholder("x", (1, 16, 32, 8))


def layer(x, channels, **options):
    return zoo.conv(x, channels, pads=(1, 1, 1, 1), **options)


def quantized(**outputs):
    return zoo.retyped(zoo.graph_of(outputs), "int8")


def test_the_readers_of_shuffled_blocks_share_one_picking_layer():
    x = layer(X, 96)
    for _ in range(3):
        even, odd = (build.take(x, 3, range(start, 96, 2)) for start in (0, 1))
        x = build.concat([even, layer(odd, 48)], 3)
    graph = quantized(a=layer(x, 96, groups=96), b=build.unary("tanh", x), c=layer(x, 8))
    changed = SHUFFLES_INTO_WEIGHTS.apply(graph, everywhere)
    assert count(changed, "Slice") == count(changed, "Gather") == 0
    assert count(changed, "Conv") == count(graph, "Conv") + 1


def test_a_collapsed_chain_keeps_its_sources_and_can_be_equalised():
    a, b = layer(X, 4), layer(X, 4, clamp=RELU)
    total = replace(build.binary("add", a, b), sources=("sum",))
    joined = replace(build.concat([a, total], 3), sources=("join",))
    graph = zoo.graph_of({"out": replace(zoo.conv(joined, 8, (1, 1), 8), sources=("norm",))})
    changed = LINEAR_CHAINS.apply(graph, everywhere)
    assert count(changed, "Add") == 0
    assert changed.outputs["out"].sources == ("norm", "join", "sum")
    of = classes(changed, [X, *changed.operations], {})
    assert len({FIXED, *np.concatenate([of[a], of[b]])}) == 9


def test_a_layer_that_only_mixes_a_sum_joins_its_chain():
    total = build.binary("add", layer(X, 4), layer(X, 4, clamp=RELU))
    joined = build.concat([total, zoo.conv(total, 4, (1, 1))], 3)
    changed = LINEAR_CHAINS.apply(zoo.graph_of({"out": zoo.conv(joined, 8, (1, 1), 8)}), everywhere)
    assert (count(changed, "Add"), count(changed, "Conv")) == (0, 3)


def test_resized_rows_are_staged_as_ports_are():
    image = build.placeholder("x", (1, 10, 16, 3))
    floats = shrunk(zoo.graph_of({"out": layer(layer(image, 12), 12)}), 5, 16)
    graph = quantized(**floats.outputs)
    first, second = (x for x in graph.operations if x.macs)
    assert comes_in(first.inputs[0]) and not comes_in(second.inputs[0])
    assert goes_out(graph, second) and not goes_out(graph, first)


def test_the_parts_of_an_output_stay_apart():
    a, b = layer(X, 4), layer(X, 5)
    graph = zoo.graph_of({"out": build.concat([build.binary("add", a, layer(a, 4)), b], 3)})
    assert LINEAR_CHAINS.apply(graph, everywhere) is graph


def test_a_thin_stage_between_two_strides_folds_without_a_reshape():
    thin = build.unary("tanh", layer(X, 16, stride=(2, 2)))
    graph = quantized(out=layer(layer(thin, 16, groups=16), 64, stride=(2, 2)))
    changed = folded_width(32).apply(graph, everywhere)
    assert count(changed, "Reshape") == 0
    assert [x.shape for x in changed.operations if x.op.label == "Tanh"] == [(1, 8, 8, 32)]


def test_whole_blocks_of_channels_are_not_folded():
    graph = quantized(out=layer(layer(X, 32, stride=(2, 2)), 64))
    assert folded_width(32).apply(graph, everywhere) is graph


def test_pools_of_one_tensor_share_their_steps():
    pools = (ops.MaxPool(Window((size, size), pads=(size // 2,) * 4)) for size in (5, 9, 13))
    graph = quantized(out=build.concat([build.apply(pool, X) for pool in pools], 3))
    changed = CASCADED_POOLS.apply(graph, everywhere)
    assert [x.op.window.kernel for x in changed.nodes if x.op.label == "MaxPool"] == [(5, 5)] * 3
