"""The short paths for the small layers of quantized TFLite models."""

from itertools import product

import pytest

from camshaft.codegen import find_isa, lower
from camshaft.ir import Window, build, ops
from tests.codegen.test_kernels import check, with_wide_output
from tests.quantized_nodes import Maker, graph_of


@pytest.mark.parametrize("once", [False, True])
def test_dense_layers_at_the_edges_of_a_panel(once):
    m, nodes = Maker(0, 8), []
    for depth, channels in product([1, 6, 64], [63, 64, 65, 128, 200]):
        x = m.input((1, 1, 1, depth))
        for shape in [(channels, 1, 1, depth), (64, 1, 1, channels)]:
            x = with_wide_output(m.weighted(ops.Conv(rounds_once=once), x, shape))
        nodes += [x, build.apply(ops.Unary("tanh"), x, element=m.element())]
    check(*nodes)


def test_thin_layers_round_as_litert_does():
    m, nodes = Maker(1, 8), []
    for channels, clamp, once in product([5, 8, 16], [ops.UNCLAMPED, (0, 6)], [False, True]):
        op = ops.Conv(Window((3, 3), pads=(1, 1, 1, 1)), clamp=clamp, rounds_once=once)
        nodes.append(m.weighted(op, m.input((1, 3, 24, 16)), (channels, 3, 3, 16)))
    check(*nodes)
    steps = lower(graph_of(*nodes), find_isa("avx512-vnni")).steps
    rules = {x.arguments["epilogue"]["output"]["rule"] for x in steps if x.kernel == "thin_conv"}
    assert rules == {"RULE_SIGNED", "RULE_RECTIFIED"}
