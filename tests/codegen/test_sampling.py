"""The kernels whose lanes pick their own places, at the edges of their vectors."""

from itertools import product

import numpy as np
import pytest

from camshaft.ir import FLOAT, INDEX, Window, build, ops, plain
from tests.codegen.test_kernels import both_widths, check
from tests.codegen.test_unquantized import ODD, check_equal
from tests.quantized_nodes import Maker, graph_of, random_feeds


def samples(m, element):
    """Images of one or many places, so that a vector of places spans several or part of one."""
    for channels, (images, places) in product([1, 2, 9, 17], [(21, 1), (5, 7), (2, 49)]):
        x = m.input((images, m.int(1, 6), m.int(1, 6), channels), element)
        op = ops.GridSample(
            m.pick(["linear", "linear", "nearest"]), m.pick(["zeros", "border"]), m.int(0, 1) == 1
        )
        grid = build.binary("mul", m.input((images, 1, places, 2), FLOAT), 0.3)
        yield build.apply(op, x, grid, element=element or m.element())


@both_widths
def test_grid_sample(bits):
    check(*samples(Maker(0, bits), None))


@np.errstate(all="ignore")
def test_grid_sample_of_odd_floats_at_odd_places():
    nodes, rng = list(samples(Maker(1, 8), FLOAT)), np.random.default_rng(0)
    feeds = random_feeds(graph_of(*nodes))
    for value in feeds.values():
        value.flat[::7] = rng.choice(ODD, len(value.flat[::7]))
    check_equal(*nodes, feeds=feeds)


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_scatter_with_rows_that_meet(bits):
    m, nodes = Maker(2, min(bits, 16)), []
    for channels, reduction in product([1, 5, 16, 33, 70], ["none", "add", "max", "min"]):
        element = FLOAT if bits == 32 else m.element()
        x, updates = (m.input((rows, channels), element) for rows in (3, 11))
        nodes.append(build.apply(ops.Scatter(reduction), x, m.input((11,), INDEX), updates))
    (check_equal if bits == 32 else check)(*nodes)


def test_scattered_totals_pass_32_bits():
    element, count = Maker(3, 16).element(), 70_000
    x, updates = (build.placeholder(*x, element) for x in [("x", (2, 3)), ("u", (count, 3))])
    indices = build.constant(np.zeros(count, np.int32), INDEX)
    feeds = {"x": np.zeros(x.shape, np.int16), "u": np.full(updates.shape, 32767, np.int16)}
    (y,) = check(build.apply(ops.Scatter("add"), x, indices, updates), feeds=feeds).values()
    assert y[0].tolist() == [32767] * 3


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_top_k_of_rows_in_any_order(dtype):
    rng, x = np.random.default_rng(0), build.placeholder("x", (6, 1203), plain(dtype))
    rising, lowest = np.arange(1203), np.iinfo(np.int32).min
    rows = rising, -rising, rising // 50, rng.permutation(rising), 0 * rising + lowest, rising % 16
    nodes = (
        build.apply(ops.TopK(1, k, largest, 1), x)
        for k, largest in product([1, 4, 5, 16, 17, 64, 65, 256, 1024, 1025], [False, True])
    )
    check_equal(*nodes, feeds={"x": np.array(rows, dtype)})


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4"])
def test_single_values_are_gathered_by_lanes(dtype):
    m = Maker(4, 8)
    x = m.input((3, 5, 37), plain(dtype))
    indices = build.placeholder("i", x.shape, INDEX)
    nodes = [build.apply(ops.GatherElements(axis), x, indices) for axis in range(3)]
    nodes.append(build.apply(ops.Take(2), x, indices))
    feeds = random_feeds(graph_of(x)) | {"i": m.rng.integers(-45, 45, x.shape, np.int32)}
    check_equal(*nodes, feeds=feeds)


@both_widths
def test_pools_of_thin_images(bits):
    m, nodes = Maker(5, bits), []
    for channels, side, stride in product([1, 2, 4], [2, 3, 5], [1, 2]):
        x = m.input((2, 6, m.int(9, 40), channels))
        window = Window((2, side), (1, stride), pads=(1, side // 2, 0, 1))
        nodes += [build.apply(op(window), x) for op in (ops.AveragePool, ops.MaxPool)]
    check(*nodes)


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4"])
def test_transposes_at_the_edges_of_their_tiles(dtype):
    m, nodes = Maker(6, 8), []
    for rows, columns in [(5, 300), (16, 17), (33, 64), (65, 31), (130, 70)]:
        x = m.input((2, rows, 3, columns), plain(dtype))
        pairs = m.input((rows, columns, 2), plain(dtype))
        nodes += [build.transpose(x, perm) for perm in [(0, 2, 3, 1), (3, 0, 2, 1), (2, 3, 1, 0)]]
        nodes.append(build.transpose(pairs, (1, 0, 2)))
    check_equal(*nodes)


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_broadcasts_with_short_runs(bits):
    m, nodes = Maker(7, min(bits, 16)), []
    shapes = [(41, 5, 6, 2), (41, 1, 1, 2), (1, 1, 6, 1), (1, 5, 6, 2), (41, 5, 6, 1), (1, 1, 1, 2)]
    for pair in product(shapes, repeat=2):
        a, b = (m.operand(shape, FLOAT if bits == 32 else None) for shape in pair)
        if not (a.constant and b.constant):
            nodes.append(build.apply(ops.Binary("sub"), a, b, element=a.element))
    (check_equal if bits == 32 else check)(*nodes)
