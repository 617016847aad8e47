"""The kernels of attention, the norms and deep 3x3 layers, against the reference interpreter."""

from dataclasses import replace

import numpy as np
import pytest

from camshaft.codegen import Tuning, find_isa, lower, softmax
from camshaft.codegen.prepare import prepare
from camshaft.ir import Rounding, Window, build, ops, quantized
from tests.codegen.test_kernels import both_widths, check, with_wide_output
from tests.quantized_nodes import Maker, graph_of


def kernels(*nodes):
    program = lower(graph_of(*nodes, rounding=Rounding.FLOAT), find_isa("avx512-vnni"))
    return [step.kernel for step in program.steps]


def product(m, a, b):
    return build.apply(ops.MatMul(), a, b, element=m.element(8 * a.shape[-1] ** 0.5))


def attention(m, tokens, heads, depth):
    """As timm spells it: one tensor holds the queries, keys and values of every head."""
    joined = build.transpose(m.input((2, tokens, 3, heads, depth)), (2, 0, 3, 1, 4))
    q, k, v = (build.reshape(build.take(joined, 0, [i]), joined.shape[1:]) for i in range(3))
    scores = product(m, q, build.transpose(k, (0, 1, 3, 2)))
    element = quantized(q.element.dtype, 2.0**-m.bits, q.element.limits[0])
    shares = build.apply(ops.Softmax(), scores, element=element)
    return build.transpose(build.apply(ops.MatMul(), shares, v, element=m.element(1)), (0, 2, 1, 3))


@both_widths
def test_heads_are_read_and_written_where_they_lie(bits):
    m = Maker(1, bits)
    nodes = [attention(m, *sizes) for sizes in [(5, 3, 1), (17, 2, 7), (67, 2, 65), (131, 1, 16)]]
    check(*nodes)
    assert kernels(nodes[2]) == ["copy", "pack", "matmul", "softmax", "pack", "matmul"]


def test_layers_skip_the_rows_that_nothing_reads():
    m = Maker(6, 8)

    def layer(x, rows=1):
        window = Window((rows, 1), pads=(rows // 2, 0, rows // 2, 0))
        return with_wide_output(m.weighted(ops.Conv(window), x, (16, *window.kernel, 16)))

    def heads(x, perm):
        return build.transpose(build.reshape(layer(x), (1, 20, 2, 8)), perm)

    x = layer(m.input((1, 20, 1, 16)))
    scores = product(m, heads(x, (0, 2, 1, 3)), heads(x, (0, 2, 3, 1)))
    mixed = build.transpose(product(m, scores, heads(x, (0, 2, 1, 3))), (0, 2, 1, 3))
    stream = build.apply(ops.Binary("add"), build.reshape(mixed, x.shape), x, element=m.element(9))
    near = layer(build.apply(ops.LayerNorm(1e-5), stream), 3)
    last = build.apply(ops.Binary("add"), near, stream, element=m.element(9))
    for kept, others, rows in [([0], [], [1, 2]), ([7, 8], [], [2, 4]), ([0], [stream], [1, 20])]:
        outputs = build.take(last, 1, kept), *others
        assert len(np.unique(check(*outputs)["y0"])) > 3
        layers = [y for y in prepare(graph_of(*outputs)).nodes if isinstance(y.op, ops.Conv)]
        assert sorted(y.shape[1] for y in layers) == [*rows, 20, 20, 20]


@both_widths
def test_operands_that_a_product_cannot_read_in_place(bits):
    m = Maker(2, bits)
    x = m.input((6, 9, 12))
    turned, other = build.transpose(x, (0, 2, 1)), build.transpose(x, (2, 1, 0))
    nodes = [product(m, turned, x), product(m, x, turned)]
    nodes.append(product(m, build.take(other, 0, range(0, 12, 2)), build.take(x, 1, range(6))))
    nodes.append(product(m, build.take(x, 1, range(8, 0, -2)), build.take(turned, 0, [3])))
    nodes.append(product(m, m.input((1, 4, 9)), build.transpose(m.input((5, 9, 2)), (2, 1, 0))))
    check(*nodes, other, build.transpose(product(m, x, turned), (2, 1, 0)))


@both_widths
@pytest.mark.parametrize("depth", [256, 257, 40_000])
def test_the_largest_products(bits, depth):
    low, high = -(1 << bits - 1), (1 << bits - 1) - 1
    a, b = (
        build.placeholder(name, shape, quantized(f"int{bits}", 1.0, high))
        for name, shape in [("a", (2, depth)), ("b", (depth, 3))]
    )
    feeds = {"a": np.array([[low], [high]]), "b": np.array([[low, -1, high - 1]])}
    feeds = {x.name: np.broadcast_to(feeds[x.name], x.shape).astype(f"int{bits}") for x in (a, b)}
    element = quantized(f"int{bits}", depth * 2.0 ** (bits + 2))
    check(build.apply(ops.MatMul(), a, b, element=element), feeds=feeds)


def test_every_computed_power_is_the_table_s():
    """A row's sum is at most 2^16, as is the unit, so each share shows its power."""
    values = np.arange(-32768, 32768, dtype=np.int16)
    rows = np.stack([np.full_like(values, 32767), values], 1)
    steps = [1e-4, 7.3e-4, 5e-3, 0.1]
    inputs = [build.placeholder(str(x), rows.shape, quantized(np.int16, x)) for x in steps]
    element = quantized(np.int16, 2.0**-16, -32768)
    nodes = [build.apply(ops.Softmax(), x, element=element) for x in inputs]
    check(*nodes, feeds={x.name: rows for x in inputs})
    assert softmax._computes(7.3e-4)
    assert not softmax._computes(np.log(32768 / 20000.5) / 1000)  # a power lies on a tie


def test_a_layer_norm_takes_in_the_narrowing_after_it():
    wide, narrow = Maker(3, 16), Maker(3, 8)
    nodes = []
    for count in (32, 96, 768, 33):
        x = build.apply(ops.LayerNorm(1e-5), wide.input((11, count)), element=wide.element(1))
        nodes.append(build.convert(x, narrow.element(1)))
    check(*nodes)
    assert kernels(*nodes).count("rescale") == 1


@both_widths
def test_norms(bits):
    m = Maker(4, bits)
    shapes = [(2, 7, 5, channels) for channels in (1, 3, 8, 24, 32, 33, 64, 131)]
    images = [m.input(shape) for shape in [*shapes, (1, 257, 259, 17)]]
    nodes = [build.apply(ops.InstanceNorm(1e-5), x, element=m.element(3)) for x in images]
    row = m.input((2, 70_001))
    nodes.append(build.apply(ops.LayerNorm(1e-5), row, element=m.element(3)))
    check(*nodes)
    assert kernels(nodes[3]) == ["copy", "instance_norm"]
    feeds = {
        x.name: np.full(x.shape, x.element.limits[0], x.element.dtype) for x in (row, images[-1])
    }
    for values in feeds.values():
        values.flat[::1001] = row.element.limits[1]
    check(*nodes[-2:], feeds=feeds)


@pytest.mark.parametrize("crosses", [False, True])
@pytest.mark.parametrize("size", [2, 4])
def test_crossed_products(size, crosses):
    """The inputs, and the last layer's weights, are as large as they can be."""
    m, nodes, op = Maker(5, 8), [], ops.Conv(Window((3, 3), pads=(1, 1, 1, 1)))
    for side, depth, channels in [
        (3, 48, 48),
        (25, 53, 64),
        (9, 66, 70),
        (17, 69, 96),
        (8, 64, 64),
    ]:
        x = m.input((1, side, side + 3, depth))
        nodes.append(with_wide_output(m.weighted(op, x, (channels, 3, 3, depth))))
    _, weights, bias = nodes[-1].inputs
    extreme = build.constant(np.full(weights.shape, -128), replace(weights.element, zero_point=0))
    nodes[-1] = nodes[-1].on(x, extreme, bias)
    graph = graph_of(*nodes)
    feeds = {x.name: m.rng.choice(np.int8([-128, 127]), x.shape) for x in graph.inputs}
    tuning = Tuning(tile_size=lambda node: size, crosses=crosses)
    check(*nodes, feeds=feeds, tuning=tuning)
    steps = lower(graph, find_isa("avx512-vnni"), tuning=tuning).steps
    assert any("surpluses" in step.arguments.get("tiles", {}) for step in steps) == crosses


@pytest.mark.parametrize("size", [2, 4])
def test_winograd_takes_16_bit_values_a_byte_at_a_time(size):
    m, nodes = Maker(size, 16), []
    for side, depth, channels in [(1, 1, 1), (30, 7, 19), (9, 33, 40), (14, 64, 70), (5, 200, 48)]:
        x = m.input((2, side, side + 1, depth), quantized(np.int16, 1e-4, m.int(-32768, 32767)))
        step = m.int(1, 2)
        op = ops.Conv(Window((3, 3), dilation=(step, 1), pads=(step, 1, step, 1)))
        nodes.append(with_wide_output(m.weighted(op, x, (channels, 3, 3, depth))))
    tuning = Tuning(tile_size=lambda node: size, crosses=True)
    check(*nodes, tuning=tuning, using=lambda arguments: arguments.get("tiles", {}).get("wide"))


def test_a_16_bit_clip_needs_no_table():
    m, values = Maker(7, 16), np.arange(-32768, 32771).astype(np.int16)
    x = m.input(values.shape)
    unaries = [ops.Unary("clip", (0.0, np.inf)), ops.Unary("clip", (-0.3, 1.0)), ops.Unary("abs")]
    nodes = [build.apply(op, x, element=m.element(2)) for op in unaries]
    check(*nodes, feeds={x.name: values})
    assert kernels(*nodes) == ["copy", "rescale", "rescale", "lookup"]
