"""The kernels for few channels against the reference, bit for bit."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from camshaft.codegen import Tuning, find_isa, lower
from camshaft.execute import reference
from camshaft.execute.native import Native
from camshaft.ir import FLOAT, Rounding, Window, build, ops
from tests.codegen.test_kernels import both_widths, check, with_wide_output
from tests.quantized_nodes import Maker, graph_of, random_feeds, random_values

DIRECT = Tuning(tile_size=lambda node: 1)


def steps_of(*nodes, isa="avx512-vnni"):
    """Lowering needs no such processor."""
    return lower(graph_of(*nodes, rounding=Rounding.FLOAT), find_isa(isa), tuning=DIRECT).steps


def kernels_of(*nodes, **options):
    return [step.kernel for step in steps_of(*nodes, **options)]


def same(size, dilation=1, stride=1):
    return Window((size, size), (stride, stride), (dilation, dilation), (size // 2 * dilation,) * 4)


def layer(m, x, channels, window):
    return with_wide_output(m.weighted(ops.Conv(window), x, (channels, *window.kernel, x.shape[3])))


def check_in_threads(*nodes):
    check(*nodes, tuning=DIRECT)
    graph = graph_of(*nodes, rounding=Rounding.FLOAT)
    feeds = random_feeds(graph)
    found = Native(graph, tuning=DIRECT).run(feeds, threads=3)
    np.testing.assert_equal(found, reference.run(graph, feeds))


def test_pixels_share_vectors_and_rows_end_within_a_group():
    m, nodes = Maker(1, 8), []
    for depth, channels in [(1, 1), (2, 2), (3, 3), (3, 16), (7, 8), (12, 12), (19, 19), (25, 25)]:
        for window in (same(3), same(3, dilation=2), same(1), same(3, stride=2)):
            y = layer(m, m.input((2, 3, m.int(30, 50), depth)), channels, window)
            slopes = m.input((1, 1, 1, channels), m.element(1))
            slopes = build.constant(random_values(slopes, m.rng), slopes.element)
            readers = [
                y,
                build.apply(ops.Binary("prelu"), y, slopes, element=m.element(8)),
                layer(m, build.apply(ops.Unary("tanh"), y, element=m.element(1)), 2, same(3)),
                build.concat([y, m.input(y.shape, y.element)], m.pick([2, 3])),
            ]
            nodes.append(m.pick(readers))
    check_in_threads(*nodes)
    thin = [step.arguments for step in steps_of(*nodes) if step.kernel == "thin_conv"]
    assert {step["vectors"] for step in thin} == {2, 3, 4, 5}
    assert {step["x_flip"] for step in thin} == {False, True}


def test_depthwise_rows_share_their_taps_down_to_any_height():
    m, nodes = Maker(2, 8), []
    for height, size, (dilation, stride) in product(
        [1, 2, 3, 5, 18], [3, 5, 7], [(1, 1), (2, 1), (1, 2), (1, 3)]
    ):
        channels, window = m.pick([5, 24, 70]), same(size, dilation, stride)
        x = m.input((2, height, m.int(1, 6), channels))
        nodes.append(m.weighted(ops.Conv(window, channels), x, (channels, size, size, 1)))
    check_in_threads(*nodes)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_planar_image_is_quantized_straight_into_its_margin(channels):
    m, nodes = Maker(channels, 8), []
    for width in (3, 16, 37):
        planes = m.input((2, channels, 3, width), FLOAT)
        image = build.convert(build.transpose(planes, build.TO_NHWC), m.element(3))
        nodes.append(layer(m, image, 5, same(3)) if width > 16 else image)
    feeds = random_feeds(graph_of(*nodes))
    feeds[planes.name][0, 0, 0, :4] = np.nan, np.inf, -np.inf, 1e30
    check(*nodes, feeds=feeds)
    first, margin, _ = steps_of(nodes[-1])
    assert (first.kernel, margin.arguments["in_place"]) == ("quantize_image", True)


@both_widths
def test_few_channels_are_joined_and_parted_in_one_pass(bits):
    m, nodes = Maker(3, bits), []
    for parts in [(16, 3), (1, 1), (16, 12, 12, 12, 12), (64, 64, 3), (2,) * 6, (2,) * 7]:
        shape, element = (2, m.int(1, 9), m.int(1, 30)), m.element()
        whole = m.input((*shape, 70), element)
        xs = [m.operand((*shape, count), element) for count in parts[1:]]
        joined = build.concat([build.take(whole, 3, range(2, 2 + parts[0])), *xs], 3)
        nodes += [build.transpose(joined, build.TO_NCHW), build.take(whole, 3, range(0, 70, 2))]
    long = m.input((1, 9001, 12))
    nodes.append(build.transpose(long, (0, 2, 1)))
    check(*nodes)
    assert "shuffle" in kernels_of(nodes[4])
    assert bits == 16 or "transpose" not in kernels_of(nodes[-1])


def test_branches_share_one_padded_copy():
    m = Maker(4, 8)
    x = m.input((2, 9, 11, 12))
    windows = same(3), same(3, dilation=4), Window((3, 3), pads=(0, 5, 2, 0)), same(1)
    nodes = [layer(m, x, 12, window) for window in windows]
    check(*nodes, tuning=DIRECT)
    assert kernels_of(*nodes).count("pad_image") == 1


@both_widths
def test_a_large_max_pool_goes_down_and_then_across(bits):
    m = Maker(5, bits)
    windows = same(5), same(13), same(3, stride=2), same(5, dilation=2, stride=3)
    nodes = [build.apply(ops.MaxPool(window), m.image(m.pick([3, 24]))) for window in windows]
    check(*nodes)
    assert kernels_of(nodes[1]).count("max_pool") == 2


@pytest.mark.parametrize("function", ["add", "sub", "mul"])
def test_every_pair_of_bytes_by_dot_products(function):
    values, paired = np.arange(-128, 128, dtype=np.int8), 0
    for seed in range(8):
        m = Maker(seed, 8)
        a, b = m.input((256, 256)), m.input((256, 256))
        op = ops.Binary(function, clamp=m.pick([ops.UNCLAMPED, (0.0, 6.0)]))
        node = build.apply(op, a, b, element=m.element(8))
        check(node, feeds=dict(zip([a.name, b.name], np.meshgrid(values, values), strict=True)))
        paired += any(step.arguments.get("paired") for step in steps_of(node))
    assert paired >= 4
    x = m.input((1, 19, 17, 24))
    gate = m.input((1, 1, 1, 24))
    check(build.apply(op, x, gate, element=m.element(8)), replace(node, inputs=(a, a)))
