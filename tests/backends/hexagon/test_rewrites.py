"""Each rewrite on the block that it is for: QNN finds it quicker, and computes it right."""

from functools import partial

import numpy as np
import pytest

from camshaft.backends.hexagon import Hexagon
from camshaft.backends.legal import legal
from camshaft.ir import Window, build, ops
from camshaft.passes.rewrites import everywhere
from camshaft.passes.rewrites.gathers import INVERTED_SCATTERS
from camshaft.quantize.draft import draft, draft_quantizer
from camshaft.quantize.quantizer import PrecisionPlan
from tests import zoo
from tests.backends.hexagon.test_backend import build_and_compare, hexagon
from tests.needs import need_extra
from tests.passes.rewrites import scenes
from tests.passes.rewrites.networks import attention
from tests.passes.rewrites.test_resizes import resized
from tests.passes.rewrites.test_tokens import block, tokens


@pytest.fixture(autouse=True)
def _qualcomm():
    need_extra("onnxruntime_qnn", "hexagon")


def same_size(x, count, dilation=1, **options):
    return zoo.conv(x, count, dilation=(dilation,) * 2, pads=(dilation,) * 4, **options)


def halved(x, count, **options):
    return same_size(x, count, stride=(2, 2), **options)


def features(rows, columns, channels):
    return zoo.conv(build.placeholder("x", (1, rows, columns, 8)), channels, (1, 1))


def shuffle_blocks():
    x = features(11, 13, 48)
    for _ in range(3):
        even, odd = (build.take(x, 3, range(start, 48, 2)) for start in (0, 1))
        x = build.concat([even, zoo.conv(odd, 24, (1, 1))], 3)
    return same_size(x, 48, groups=48)


def branches():
    x = features(21, 30, 12)
    return zoo.conv(build.concat([same_size(x, count) for count in (16, 12, 7)], 3), 32, (1, 1))


def running_sums():
    x = features(21, 30, 32)
    sums = [x]
    for dilation in (1, 2, 3):
        sums.append(build.binary("add", sums[-1], same_size(x, 32, dilation)))
    return zoo.conv(build.concat(sums, 3), 128, (1, 1), groups=128)


def separable():
    return zoo.conv(same_size(features(21, 30, 24), 24, groups=24), 24, (1, 1))


def thin_stages():
    x = halved(build.placeholder("x", (1, 70, 136, 3)), 16)
    x = build.binary("prelu", x, zoo.noise(16) / 2)
    deep = halved(halved(x, 16, groups=16), 32)
    return zoo.conv_transpose(zoo.conv_transpose(deep, 8), 2)


def dilated():
    x = build.unary("tanh", features(21, 30, 12))
    for dilation in (2, 3, 8, 16):
        x = same_size(x, 12, dilation)
    return x


def pyramid_of_pools():
    x = features(13, 11, 32)
    pools = [ops.MaxPool(Window((size, size), pads=(size // 2,) * 4)) for size in (5, 9, 13)]
    return build.concat([build.apply(pool, x) for pool in pools], 3)


def normalised_stem():
    x = build.placeholder("x", (1, 96, 96, 3))
    return halved(build.conv(x, np.full((3, 1, 1, 1), 0.5), np.full(3, -1.0)), 32)


def wide_stem():
    x = build.placeholder("x", (1, 96, 96, 3))
    return zoo.conv(x, 64, (7, 7), stride=(2, 2), pads=(3,) * 4)


def every_other_pixel():
    x = features(21, 30, 32)
    return zoo.conv(build.take(build.take(x, 1, range(1, 21, 2)), 2, range(0, 30, 3)), 8, (1, 1))


def every_other_row():
    return same_size(features(41, 30, 64), 32, stride=(2, 1))


def weighed():
    return zoo.conv(build.binary("mul", features(32, 32, 128), zoo.noise(32, 32, 1)), 8, (1, 1))


def rms_norm():
    x = features(10, 10, 64)
    mean_square = build.binary("add", build.reduce("mean", build.binary("mul", x, x), [3]), 1e-5)
    return build.binary("mul", x, build.unary("rsqrt", mean_square))


def output_of(scene):
    return lambda: legal(scene(), hexagon()).outputs["y"]


BLOCKS = {
    "deformable attention by heads": output_of(scenes.deformable),
    "constant grids and scatters as sums of gathers": output_of(scenes.splatted),
    "gathers straight into images": output_of(scenes.gathered),
    "points of a pillar as channels": output_of(scenes.encoded),
    "depth folded into channels": output_of(scenes.occupancy),
    "factors spread over channels": weighed,
    "normalisation into the first layer": normalised_stem,
    "RMSNorm as LayerNorm": rms_norm,
    "linear chains as convolutions": running_sums,
    "consecutive convolutions merged": separable,
    "strided slices by pools": every_other_pixel,
    "shuffles into weights": shuffle_blocks,
    "width folded into channels": thin_stages,
    "stem on pairs of pixels": wide_stem,
    "channel padding": branches,
    "dilation by shifted copies": dilated,
    "uneven strides by pools": every_other_row,
    "cascaded max pools": pyramid_of_pools,
    "bilinear resizes by filters": lambda: resized((44, 60), shape=(1, 11, 15, 40)),
    "tokens as an image": lambda: block(tokens(67, 64)),
    "attention in row tiles": partial(attention, 240, 2, 1),
}
# The others have tests of their own.
ON_NPU = [x for x in Hexagon.rewrites if not (x.uses_host or x.always)]


def both_graphs(rewrite, dtype, output):
    """As it is, and rewritten."""
    graph = zoo.graph_of({"out": output})
    plain = zoo.retyped(graph, dtype)
    if rewrite.exact:
        return plain, rewrite.apply(plain, everywhere)
    return plain, zoo.retyped(rewrite.apply(graph, everywhere), dtype)


@pytest.mark.parametrize("rewrite", ON_NPU, ids=lambda rewrite: rewrite.label)
def test_a_rewrite_pays(rewrite, tmp_path):
    graphs = both_graphs(rewrite, "int8", BLOCKS[rewrite.name]())
    before, after = (hexagon().compile(graph, tmp_path, None) for graph in graphs)
    assert not after.fallback and after.latency.uncosted <= before.latency.uncosted
    assert after.latency.ms < before.latency.ms


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_the_emulator_computes_every_rewrite_right(dtype, tmp_path):
    outputs = {}
    for index, rewrite in enumerate(ON_NPU):
        _, changed = both_graphs(rewrite, dtype, BLOCKS[rewrite.name]())
        outputs[f"{index}_{rewrite.name.replace(' ', '_')}"] = renamed(changed, index)
    # QNN's 8-bit Softmax of 240 values is itself 4% from the reference.
    assert not build_and_compare(hexagon(), zoo.graph_of(outputs), tmp_path, 0.05).fallback


def test_a_scatter_of_pillars_takes_one_call_and_leaves_the_host_only_indices(tmp_path):
    graph = draft(draft_quantizer(scenes.scattered(), hexagon().target.rules), PrecisionPlan())
    before = hexagon().compile(graph, tmp_path, None)
    changed = INVERTED_SCATTERS.apply(graph, everywhere)
    after = build_and_compare(hexagon(), changed, tmp_path, feeds=scenes.feeds(graph))
    assert [part.on_host for part in after.parts] == [True, False]
    assert {x.dtype for x in after.parts[0].outputs} == {"int32"}
    assert not after.latency.uncosted and after.latency.ms < before.latency.ms


def renamed(graph, suffix):
    """Its output, from inputs whose names no other block has."""
    became = {x: build.placeholder(f"{x.name}{suffix}", x.shape) for x in graph.inputs}
    for node in graph.nodes[len(graph.inputs) :]:
        became[node] = node.on(*(became[x] for x in node.inputs))
    return became[graph.outputs["out"]]
