"""Each rewrite on the block that it is for: QNN finds it quicker, and computes it right."""


import pytest

from camshaft.backends.hexagon import Hexagon
from camshaft.ir import Window, build, ops
from camshaft.passes.rewrites import everywhere
from tests import zoo
from tests.backends.hexagon.test_backend import build_and_compare, hexagon
from tests.needs import need_extra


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


BLOCKS = {
    "linear chains as convolutions": running_sums,
    "consecutive convolutions merged": separable,
    "shuffles into weights": shuffle_blocks,
    "width folded into channels": thin_stages,
    "channel padding": branches,
    "dilation by shifted copies": dilated,
    "cascaded max pools": pyramid_of_pools,
}


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("rewrite", Hexagon.rewrites, ids=lambda rewrite: rewrite.label)
def test_a_rewrite_pays_and_runs_right(rewrite, dtype, tmp_path):
    need_extra("onnxruntime_qnn", "hexagon")
    graph = zoo.graph_of({"out": BLOCKS[rewrite.name]()})
    plain = zoo.retyped(graph, dtype)
    if rewrite.exact:
        changed = rewrite.apply(plain, everywhere)
    else:
        changed = zoo.retyped(rewrite.apply(graph, everywhere), dtype)
    after = build_and_compare(hexagon(), changed, tmp_path, 0.03)
    assert not after.fallback and not after.latency.uncosted
    if dtype == "int8":
        assert after.latency.ms < hexagon().compile(plain, tmp_path, None).latency.ms
