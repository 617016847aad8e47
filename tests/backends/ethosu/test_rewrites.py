"""Each rewrite on the real Vela: it gains where it is meant to, all on the NPU, to the bit."""

import numpy as np
import pytest

from camshaft.backends import backend_for
from camshaft.backends.legal import legal
from camshaft.ir import Window, build, ops
from camshaft.passes.rewrites import everywhere
from camshaft.targets import load_target
from tests import zoo
from tests.backends.ethosu.test_backend import compile_exactly

U55, U65, U85 = "ethos-u55-128", "ethos-u65-512", "ethos-u85-512"
SAME = {"pads": (1, 1, 1, 1)}


def image(size, depth):
    return build.placeholder("x", (1, size, size, depth))


def features(size, depth):
    return zoo.conv(image(size, 16), depth, (1, 1))


def prelu(x):
    return build.binary("prelu", x, np.linspace(-0.2, 0.4, x.shape[3]))


def stem():
    return zoo.conv(zoo.conv(image(96, 3), 8, stride=(2, 2), **SAME), 16, (1, 1))


def dilated(x, dilation):
    return zoo.conv(x, x.shape[3], dilation=(dilation,) * 2, pads=(dilation,) * 4)


def large_block():
    """A thin input and output, a tensor that only just fits, a wide dilation and a residual."""
    x = zoo.conv(image(176, 3), 48, stride=(2, 2), **SAME)
    x = build.binary("mul", x, build.unary("sigmoid", x))
    y = zoo.conv(dilated(zoo.conv(x, 12, (1, 1)), 8), 48, (1, 1))
    return zoo.conv(prelu(build.binary("add", x, y)), 12, (1, 1))


BLOCKS = {
    "PRelu by depthwise convolutions": (U55, lambda: prelu(features(24, 32))),
    "means as average pools": (U65, lambda: build.reduce("mean", features(14, 64), [1, 2])),
    "cascaded max pools": (
        U85,
        lambda: build.apply(ops.MaxPool(Window((13, 13), pads=(6,) * 4)), features(13, 32)),
    ),
    "dilation by space-to-batch": (U55, lambda: dilated(features(31, 32), 4)),
    "transposed convolutions by depth-to-space": (
        U85,
        lambda: prelu(zoo.conv_transpose(features(32, 16), 2)),
    ),
    "stem folded": (U65, stem),
    "inputs staged": (U85, stem),
}


def cycles(target, graph, folder):
    built = compile_exactly(target, graph, folder)
    assert not built.fallback
    return built.latency.cycles


def assert_pays(target, name, output, dtype, folder):
    backend = backend_for(load_target(target))
    rewrite = next(x for x in backend.rewrites if x.name == name)
    graph = zoo.graph_of({"out": output})
    plain = legal(zoo.retyped(graph, dtype), backend)
    if rewrite.exact:
        changed = rewrite.apply(plain, everywhere)
    else:
        changed = legal(zoo.retyped(rewrite.apply(graph, everywhere), dtype), backend)
    assert cycles(target, changed, folder) < backend.compile(plain, folder, None).latency.cycles


@pytest.mark.parametrize("name", BLOCKS)
def test_a_rewrite_pays(name, tmp_path):
    target, block = BLOCKS[name]
    assert_pays(target, name, block(), "int8", tmp_path)


@pytest.mark.parametrize("target", [U65, U85])
def test_tiles_pay(target, tmp_path):
    assert_pays(target, "row tiles that stay in SRAM", large_block(), "int8", tmp_path)


def test_an_npu_without_a_cache_tries_no_copies():
    shared, cached = ({x.name for x in backend_for(load_target(t)).rewrites} for t in (U55, U65))
    assert cached - shared == {"row tiles that stay in SRAM", "inputs staged"}
