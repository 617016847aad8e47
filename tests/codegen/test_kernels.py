"""Every kernel against the reference interpreter, bit for bit, on all that this host runs."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from camshaft.codegen import Tuning, host_isas
from camshaft.codegen.program import MATRICES
from camshaft.execute import reference
from camshaft.execute.native import Native
from camshaft.ir import FLOAT, Rounding, Window, build, litert_unary, ops, plain, quantized
from camshaft.ir.litert_unary import fixed_output
from tests.quantized_nodes import (
    KINDS,
    Maker,
    followed,
    graph_of,
    random_feeds,
    random_values,
    splined,
)

# Below, at, above and a multiple of: 4, 8 and 16 lanes, and panels of 16 and 64 channels.
CHANNELS = [1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 19, 32, 33, 48, 63, 64, 65, 80, 128, 131]
# The same for tiles of 6 pixels and blocks of 60.
PIXELS = [1, 5, 6, 7, 12, 59, 60, 61, 120, 125]

both_widths = pytest.mark.parametrize("bits", [8, 16])


def check(*nodes, feeds=None, on_host=0, tuning=None, using=None):
    """`using` must hold of the arguments of some step, under one rounding or the other."""
    used = using is None
    for rounding in Rounding:
        graph = graph_of(*nodes, rounding=rounding)
        feeds = feeds or random_feeds(graph)
        expected = reference.run(graph, feeds)
        for isa in host_isas():
            native = Native(graph, isa.name, tuning)
            used = used or any(using(step.arguments) for step in native.program.steps)
            assert len(native.program.host_nodes) == on_host
            for name, value in native.run(feeds).items():
                node = graph.outputs[name]
                about = f"{isa.name}, {rounding}: {node.op} of {[x.shape for x in node.inputs]}"
                np.testing.assert_array_equal(value, expected[name], about, strict=True)
    assert used
    return expected


def with_wide_output(node):
    """A scale at which long sums still fall within the output's range."""
    spread = node.inputs[1].size / node.shape[3]
    scale = node.element.tensor_scale * spread**0.5 / 4
    element = quantized(node.element.dtype, scale, node.element.zero)
    return replace(node, element=element, op=replace(node.op, clamp=ops.UNCLAMPED))


@both_widths
@pytest.mark.parametrize("kind", KINDS)
def test_every_operator(kind, bits):
    count = 2 if isinstance(KINDS[kind](Maker(0, bits)).op, ops.Unary) else 12
    for seed in range(count):
        check(KINDS[kind](Maker(seed, bits)))


@both_widths
def test_convolution_at_the_edges_of_its_tiles(bits):
    m, nodes = Maker(1, bits), []
    for index, channels in enumerate(CHANNELS * 2):
        depth, pixels = m.pick(CHANNELS), PIXELS[index % len(PIXELS)]
        window = m.pick([Window(), Window((3, 3), pads=(1, 1, 1, 1))])
        x = m.input(m.pick([(1, 1, pixels, depth), (1, pixels, 1, depth), (pixels, 1, 1, depth)]))
        node = m.weighted(ops.Conv(window), x, (channels, *window.kernel, depth), index % 5 == 0)
        nodes.append(with_wide_output(node))
    check(*nodes)


def test_16_bit_results_of_bytes():
    m, wide, nodes = Maker(6, 8), Maker(6, 16), []
    for channels in CHANNELS:
        window, source = m.window(), m.image(depth := m.pick(CHANNELS))
        if channels % 2:  # a layer, which then writes into the margin
            source = m.weighted(ops.Conv(Window()), source, (depth, 1, 1, depth))
        x = build.convert(source, quantized(np.int16, source.element.tensor_scale))
        node = wide.weighted(ops.Conv(window), x, (channels, *window.kernel, depth), channels == 9)
        nodes.append(with_wide_output(replace(node, element=quantized(np.int16, 1e-3, channels))))
    expected = check(*nodes, using=lambda x: x.get("mode") in ("S8S8", "U8S8"))
    assert np.median([len(np.unique(x)) for x in expected.values()]) > 50


@both_widths
def test_windows_and_rows_at_the_edges_of_a_vector(bits):
    m, nodes = Maker(2, bits), []
    for channels in CHANNELS:
        x, window = m.image(channels), m.window()
        nodes += [
            m.weighted(ops.Conv(window, channels), x, (channels, *window.kernel, 1)),
            m.weighted(ops.ConvTranspose(window), m.image(3), (channels, *window.kernel, 3)),
            build.apply(ops.MaxPool(window), x),
            build.apply(ops.AveragePool(window), x, element=m.element()),
            build.apply(ops.Bilinear((7, 20), "half_pixel"), x, element=m.element()),
            build.apply(ops.Softmax(), x, element=quantized(x.element.dtype, 2.0**-bits, -128)),
            build.apply(ops.LayerNorm(1e-5), x, element=m.element()),
            build.apply(ops.ArgMax(), x),
            *(build.reduce(m.pick(["mean", "max", "min"]), x, axes) for axes in ([1, 2], [3])),
            build.apply(ops.MatMul(), x, m.input((1, 1, channels, m.pick(CHANNELS)))),
        ]
    check(*nodes)


@both_widths
def test_elementwise_and_movement_at_the_edges_of_a_vector(bits):
    m, nodes = Maker(3, bits), []
    for channels in CHANNELS:
        x = m.image(channels)
        per_channel = m.operand((1, 1, 1, channels))
        for other in (m.input(x.shape), per_channel, m.input((*x.shape[:3], 1))):
            op = ops.Binary(m.pick(["add", "sub", "mul", "prelu"]))
            nodes.append(build.apply(op, *m.pick([(x, other), (other, x)]), element=m.element(8)))
        nodes += [
            build.concat([x, m.input((*x.shape[:3], m.pick(CHANNELS)), x.element)], 3),
            build.take(x, 3, m.rng.permutation(channels)),
            build.take(x, 3, range(0, channels, 2)),
            build.transpose(build.convert(x, FLOAT), build.TO_NCHW),
            build.convert(
                build.transpose(m.input((2, channels, 9, 15), FLOAT), build.TO_NHWC), x.element
            ),
        ]
    check(*nodes)


@both_widths
def test_a_constant_for_each_row_or_column_of_a_square(bits):
    m = Maker(4, bits)
    x, element = m.input((37, 37)), m.element()
    constants = (
        build.constant(np.arange(37).reshape(shape), element) for shape in [(37, 1), (1, 37)]
    )
    check(*(build.apply(ops.Binary("add"), x, constant) for constant in constants))


@both_widths
def test_thin_and_long_movement(bits):
    m = Maker(5, bits)
    shapes = [(1, 3, 1037), (1, 1037, 2), (2, 1100, 2), (3, 700, 3), (1, 17, 2000), (600, 2, 5)]
    images = [m.input(shape) for shape in shapes]
    check(
        *(build.transpose(x, (0, 2, 1)) for x in images),
        *(build.take(x, 2, range(1, x.shape[2], 2)) for x in images),
    )


def tiles_of(size):
    return {
        "tuning": Tuning(tile_size=lambda node: size),
        "using": lambda arguments: arguments.get("tiles", {}).get("size", 1) == size,
    }


@pytest.mark.parametrize("size", [2, 4])
def test_winograd_at_the_edges_of_its_tiles(size):
    m, nodes = Maker(size, 8), []
    for channels in CHANNELS:
        dilation = m.pick([(1, 1), m.pair(1, 5)])
        pads = tuple(m.pick([step, m.int(0, 2 * step)]) for step in dilation * 2)
        image = (m.int(1, 2), *(2 * step + m.int(1, 24) for step in dilation), m.pick(CHANNELS))
        op = ops.Conv(Window((3, 3), (1, 1), dilation, pads))
        nodes.append(with_wide_output(m.weighted(op, m.input(image), (channels, 3, 3, image[3]))))
    check(*nodes, **tiles_of(size))


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize(("depth", "channels"), [(3, 5), (25, 25), (32, 48), (64, 17)])
def test_thin_winograd_layers_keep_their_tiles_out_of_the_arena(depth, channels, size):
    m = Maker(size, 8)
    op = ops.Conv(Window((3, 3), (1, 1), (2, 1), (2, 1, 2, 1)))
    node = with_wide_output(m.weighted(op, m.input((2, 27, 29, depth)), (channels, 3, 3, depth)))
    check(node, **tiles_of(size))
    graph = graph_of(node)
    native = Native(graph, "portable", tiles_of(size)["tuning"])
    kernels = [step.kernel for step in native.program.steps]
    assert (kernels.count("winograd"), kernels.count("winograd_input")) == (1, 0)
    feeds = random_feeds(graph)
    expected = reference.run(graph, feeds)["y0"]
    np.testing.assert_array_equal(native.run(feeds, threads=3)["y0"], expected)


@pytest.mark.parametrize(("depth", "size"), [(227, 4), (228, 2)])
def test_winograd_is_used_only_while_its_sums_are_exact(depth, size):
    """At a depth of 228 the largest sum passes 2^25."""
    x = build.placeholder("x", (1, 6, 6, depth), quantized(np.int8, 1.0))
    node = filled_conv(x, -128, depth, 1.0, bias=5 - 9 * depth * 128 * 128, kernel=(3, 3))
    feeds = {"x": np.full(x.shape, -128, np.int8)}
    assert np.all(check(node, feeds=feeds, **tiles_of(size))["y0"] == 5)
    steps = Native(graph_of(node), tuning=tiles_of(4)["tuning"]).program.steps
    assert any(step.kernel == "winograd" for step in steps) == (size == 4)


def by_rule(rule):
    return lambda arguments: arguments.get("epilogue", {}).get("output", {}).get("rule") == rule


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(("function", "rule"), [("prelu", "RULE_PRELU"), ("add", "RULE_RESIDUAL")])
def test_a_convolution_takes_in_the_layer_after_it(function, rule, size):
    m, nodes = Maker(size, 8), []
    for channels in (2, 8, 16, 19, 32, 48, 80):
        for kernel, groups in [(1, 1), (3, 1), (1, channels), (3, channels), (1, 2 - channels % 2)]:
            y = followed(m, function, channels, kernel, groups)
            padded = build.apply(ops.MaxPool(Window((3, 3), pads=(1, 1, 1, 1))), y)
            reread = m.weighted(ops.Conv(), y, (3, 1, 1, channels))
            nodes.append(
                m.pick([y, padded, reread, build.concat([y, m.input(y.shape, y.element)], 3)])
            )
    check(*nodes, tuning=tiles_of(size)["tuning"], using=by_rule(rule))


def test_every_sum_is_rounded_as_litert_does():
    """The biases sweep the sums across all of the output's steps, and their ties."""
    x = build.placeholder("x", (1, 1, 256, 1), quantized(np.int8, 1.0))
    feeds = {"x": np.arange(-128, 128, dtype=np.int8).reshape(x.shape)}
    nodes = []
    for scale, once, low in product([2, 16, 37.3, 96], [False, True], [-np.inf, 0.0]):
        weights = build.constant(np.ones((100, 1, 1, 1)), quantized(np.int8, 1.0))
        bias = build.constant(256 * np.arange(-50, 50), quantized(np.int32, 1.0))
        op = ops.Conv(clamp=(low, np.inf), rounds_once=once)
        nodes.append(build.apply(op, x, weights, bias, element=quantized(np.int8, scale, -3)))
    check(*nodes, feeds=feeds, using=by_rule("RULE_SIGNED"))


@pytest.mark.parametrize("low", [-np.inf, 0.0])
def test_long_sums_next_to_every_step(low):
    """Each channel's sums straddle one step, but for the last layer's, which are constant."""
    x = build.placeholder("x", (1, 1, 7, 1), quantized(np.int8, 1.0))
    feeds, nodes = {"x": np.arange(-3, 4, dtype=np.int8).reshape(x.shape)}, []
    for scale in [1.0, 1.7, 1234.567, 8000.7, 16001.3, 16500.1, 30011.7, 400_001.0, 2.0**23]:
        steps = np.arange(-128, 128) + 0.5 * (scale < 2**23)
        weights = build.constant(np.ones((256, 1, 1, 1)), quantized(np.int8, 1.0))
        bias = build.constant(np.rint(steps * np.float32(scale)), quantized(np.int32, 1.0))
        op = ops.Conv(clamp=(low, np.inf))
        nodes.append(build.apply(op, x, weights, bias, element=quantized(np.int8, scale)))
    check(*nodes, feeds=feeds)


@both_widths
def test_some_channels_are_read_where_they_lie(bits):
    m, nodes = Maker(11, bits), []
    for depth in (8, 19, 32):
        x = m.image(2 * depth + 3)
        a, b, c, d = (build.take(x, 3, range(i, i + depth)) for i in (0, 1, 3, depth + 3))
        nodes += [
            m.weighted(ops.Conv(), a, (m.int(1, 20), 1, 1, depth)),
            build.concat([d, a], 3),
            build.concat([d, a], 0),
            m.weighted(ops.Conv(Window((2, 2)), depth), b, (depth, 2, 2, 1)),
            m.weighted(ops.Conv(Window((3, 3))), b, (5, 3, 3, depth)),
            m.weighted(ops.ConvTranspose(Window((2, 2), (2, 2))), a, (3, 2, 2, depth)),
            build.apply(ops.MaxPool(Window((2, 2))), a),
            build.binary("add", c, d),
            c,
        ]
    check(*nodes)
    steps = Native(graph_of(*nodes[:2]), "portable").program.steps
    assert sum(step.kernel == "copy" for step in steps) == 3  # the input, and the concat's parts


@pytest.mark.parametrize(("heads", "rows", "bits"), [(1, 800, 8), (3, 190, 16)])
def test_attention_runs_in_tiles(heads, rows, bits):
    m = Maker(12, bits)
    queries, keys = m.input((1, heads, rows, 4)), m.input((1, 1, 4, 1000))
    scores = build.apply(ops.MatMul(), queries, keys, element=m.element(10))
    scores = build.apply(ops.Binary("add"), m.operand((1, 1, rows, 1000)), scores)
    shares = build.apply(ops.Softmax(), scores, element=fixed_output("Softmax", bits))
    result = build.apply(ops.MatMul(), shares, m.input((1, heads, 1000, 5)), element=m.element(1))
    check(result)
    lowered = Native(graph_of(result)).program.graph
    assert max(x.nbytes for x in lowered.nodes if x.op == ops.Softmax()) < scores.nbytes / 2


@pytest.mark.parametrize(
    ("window", "bits"),
    [
        (Window((3, 3), pads=(1, 1, 1, 1)), 8),
        (Window((3, 3), (2, 2), pads=(0, 0, 1, 1)), 8),
        (Window((5, 3), (3, 1), pads=(3, 1, 0, 2)), 16),
        (Window((2, 2), dilation=(3, 2)), 8),
    ],
)
def test_a_bottleneck_runs_in_tiles(window, bits):
    m = Maker(15, bits)
    expanded = m.weighted(ops.Conv(), m.input((1, 131, 90, 4)), (72, 1, 1, 4))
    wide = build.apply(ops.Unary("tanh"), expanded, element=m.element(1))
    wide = m.weighted(ops.Conv(window, 72), wide, (72, *window.kernel, 1))
    slopes = m.input((1, 1, 1, 72), m.element(1))
    slopes = build.constant(random_values(slopes, m.rng), slopes.element)
    wide = build.apply(ops.Binary("prelu"), wide, slopes, element=m.element(8))
    result = replace(m.weighted(ops.Conv(), wide, (5, 1, 1, 72)), op=ops.Conv())
    assert len(np.unique(check(result)["y0"])) > 10
    lowered = Native(graph_of(result)).program.graph
    assert max(x.nbytes for x in lowered.nodes) < 0.6 * expanded.nbytes
    assert expanded.nbytes in {x.nbytes for x in Native(graph_of(result, wide)).program.graph.nodes}


def test_strips_at_the_edges_of_the_matrix_unit():
    m, nodes = Maker(16, 8), []
    for width, channels in product([1, 2, 7, 15, 16, 17, 33, 70], [5, 16, 33, 64, 83]):
        depth, window = m.pick([1, 3, 16, 63, 64, 65, 131]), m.pick([Window(), m.window(2)])
        rows, columns = (extent - 1 for extent in window.extent)
        x = m.input((m.int(1, 2), rows + m.int(1, 9), columns + width, depth))
        node = m.weighted(ops.Conv(window), x, (channels, *window.kernel, depth))
        nodes.append(with_wide_output(node))
    nodes += [followed(m, function, 32, 3) for function in ("prelu", "add")]
    tuning = Tuning(tile_size=lambda node: 1, unit=lambda node: MATRICES)
    has_unit = any(isa.matrices for isa in host_isas())
    check(*nodes, tuning=tuning, using=lambda arguments: arguments.get("strips") or not has_unit)


@both_widths
def test_every_value_changes_width_and_the_first_greatest_wins(bits):
    m, other = Maker(13, bits), Maker(14, 24 - bits)
    values = np.arange(-(1 << bits - 1), (1 << bits - 1) + 3).astype(f"int{bits}")
    x = m.input(values.shape)
    elements = [maker.element() for maker in (m, other, other, other)]
    check(*(build.convert(x, element) for element in elements), feeds={x.name: values})
    for count in (4, 17, 65536, 65537):
        x = m.input((3, count))
        values = np.full(x.shape, x.element.limits[0], x.element.dtype)
        values[1, -1] = values[2, [2, -1]] = x.element.limits[1]
        found = check(build.apply(ops.ArgMax(), x), feeds={x.name: values})["y0"]
        assert found.ravel().tolist() == [0, count - 1, 2]


@pytest.mark.parametrize("unrolling", [1, 2, 3, 4])
def test_any_unrolling(unrolling):
    m = Maker(unrolling, 8)
    nodes = [followed(m, "add", channels, kernel) for channels in (48, 83) for kernel in (1, 3)]
    check(*nodes, tuning=Tuning(tile_size=lambda node: 4, unrolling=lambda node: unrolling))


def test_a_few_large_weights_do_not_saturate():
    """AVX2 takes them apart. Pairs that add up to 128 are the largest that it need not."""
    m, nodes, feeds = Maker(10, 8), [], {}
    for kernel, depth, channels in [(1, 128, 40), (3, 61, 16), (3, 64, 3)]:
        values = m.rng.integers(-20, 21, (channels, kernel * kernel * depth))
        for pair in [(64, 64), (64, 65), (-64, -65), (-128, -128), (127, 127)]:
            start = 2 * m.int(0, depth // 2 - 1)
            values[m.int(0, channels - 1), start : start + 2] = pair
        x = m.input((1, 7, 9, depth), quantized(np.int8, 1.0))
        weights = build.constant(values.reshape(-1, kernel, kernel, depth), quantized(np.int8, 1.0))
        bias = build.constant(-126 * values.sum(axis=1), quantized(np.int32, 1.0))
        op = ops.Conv(Window((kernel, kernel), (2, 2)))
        nodes.append(build.apply(op, x, weights, bias, element=quantized(np.int8, 4.0)))
        feeds[x.name] = m.rng.integers(126, 128, x.shape, np.int8)
    splits = any(isa.dot4_saturates for isa in host_isas())
    check(*nodes, feeds=feeds, using=lambda arguments: arguments.get("split_count") or not splits)


def test_thin_layers_and_depthwise_rows():
    m, nodes = Maker(8, 8), []
    for channels, stride in product([1, 2, 3, 6, 8, 12, 24, 40, 144], [1, 2]):
        x, size = m.input((2, 5, m.pick([16, 32, 23]), channels)), m.pick([1, 3, 3, 5])
        window = Window((size, size), (stride, stride), pads=(m.pick([0, size // 2]),) * 4)
        nodes += [
            m.weighted(ops.Conv(window, channels), x, (channels, size, size, 1)),
            m.weighted(ops.Conv(window), x, (m.int(1, 12), size, size, channels)),
            m.weighted(
                ops.ConvTranspose(Window((2, 2), (2, 2))), x, (m.int(1, 12), 2, 2, channels)
            ),
        ]
    check(*nodes, using=by_rule("RULE_RECTIFIED"))
    tabled = [build.apply(ops.Unary("tanh"), node, element=m.element()) for node in nodes]
    check(*tabled, nodes[0], using=lambda arguments: "table" in arguments.get("epilogue", {}))


def test_wide_depthwise_rows_and_wide_results_in_place():
    m, nodes = Maker(8, 16), []
    for channels, stride in product([2, 6, 9, 16, 24, 40, 144], [1, 2]):
        x, size = m.input((2, 5, m.pick([16, 32, 23]), 3)), m.pick([1, 3, 3, 5])
        made, other = (m.weighted(ops.Conv(), x, (channels, 1, 1, 3)) for _ in range(2))
        window = Window((size, size), (stride, stride), pads=(m.pick([0, size // 2]),) * 4)
        nodes.append(m.weighted(ops.Conv(window, channels), made, (channels, size, size, 1)))
        joined = build.concat([other, m.input(other.shape, other.element)], 3)
        nodes.append(m.weighted(ops.Conv(), joined, (4, 1, 1, 2 * channels)))
    check(*nodes, using=lambda step: "tile_rows" in step)
    check(*nodes, using=lambda step: step.get("in_place"))


def test_a_spline_on_every_value_and_within_a_convolution():
    m, values = Maker(17, 16), np.arange(-32768, 32768 + 37).astype(np.int16)
    x = m.input(values.shape, quantized(np.int16, 1 / 2000, 77))
    check(splined(x), splined(x, "sigmoid"), feeds={x.name: values})
    nodes, element = [], quantized(np.int16, 1 / 2000, -5)
    for channels, groups in product([1, 9, 16, 19, 33, 50, 80], [False, True]):
        op = ops.Conv(Window((3, 3), pads=(1, 1, 1, 1)), channels if groups else 1)
        x = m.image(channels if groups else 3)
        y = m.weighted(op, x, (channels, 3, 3, 1 if groups else 3))
        y = splined(replace(y, element=element))
        nodes.append(m.pick([y, build.concat([y, m.input(y.shape, y.element)], 3)]))
    check(*nodes, build.convert(splined(x), Maker(0, 8).element()))
    steps = Native(graph_of(*nodes, rounding=Rounding.FLOAT)).program.steps
    assert not {"spline", "lookup"} & {step.kernel for step in steps}


def test_a_convolution_writes_into_its_readers_margin_or_concat():
    m, nodes, padded = Maker(9, 8), [], Window((3, 3), pads=(1, 2, 0, 1))
    for channels in (2, 8, 19, 64) * 2:
        element = m.element(8)

        def made(channels=channels, element=element):
            x = m.weighted(ops.Conv(), m.input((2, 5, 8, 4)), (channels, 1, 1, 4))
            tabled = build.apply(ops.Unary("tanh"), x, element=element)
            single = m.weighted(ops.Conv(groups=channels), x, (channels, 1, 1, 1))
            return replace(m.pick([x, tabled, single]), element=element)

        twice, shared, output = made(), made(), made()
        nodes += [
            m.weighted(ops.Conv(padded, channels), made(), (channels, 3, 3, 1)),
            m.weighted(ops.Conv(padded), made(), (5, 3, 3, channels)),
            m.weighted(ops.Conv(groups=channels), made(), (channels, 1, 1, 1)),
            m.weighted(ops.Conv(), made(), (5, 1, 1, channels)),
            m.weighted(ops.ConvTranspose(Window((2, 2), (2, 2))), made(), (5, 2, 2, channels)),
            build.apply(ops.MaxPool(padded), made()),
            build.apply(ops.MaxPool(padded), build.reshape(made(), (1, 8, 10, channels))),
            *(build.concat([made(), shared, made()], axis) for axis in range(4)),
            build.concat([twice, output, twice], 3),
            output,
        ]
    check(*nodes, using=lambda arguments: arguments.get("in_place"))


def test_every_sum_of_two_bytes():
    values = np.arange(-128, 128, dtype=np.int8)
    for seed in range(12):
        m = Maker(seed, 8)
        a, b = m.input((256, 256)), m.input((256, 256))
        feeds = dict(zip([a.name, b.name], np.meshgrid(values, values), strict=True))
        check(build.apply(ops.Binary("add"), a, b, element=m.element(8)), feeds=feeds)


def test_a_deep_product():
    m = Maker(6, 8)
    a, b = m.input((2, 50, 7001)), m.input((1, 7001, 19))
    check(build.apply(ops.MatMul(), a, b, element=m.element(1000)))


def filled_conv(x, weight, depth, scale, bias=0, groups=1, kernel=(1, 1), zero_point=0):
    element = quantized(np.int8, 1.0, zero_point)
    weights = build.constant(np.full((groups, *kernel, depth), weight), element)
    biases = build.constant(np.full(groups, bias), quantized(np.int32, 1.0))
    op = ops.Conv(Window(kernel), groups)
    return build.apply(op, x, weights, biases, element=quantized(x.element.dtype, scale))


def test_a_dot_product_does_not_saturate():
    x = build.placeholder("x", (1, 1, 1, 2), quantized(np.int8, 1.0, -128))
    node = filled_conv(x, 127, 2, scale=1.0, bias=-64_700)
    assert check(node, feeds={"x": np.full(x.shape, 127, np.int8)})["y0"].item() == 70


@pytest.mark.parametrize(("weight", "zero_point"), [(-128, 0), (127, 0), (-128, 127)])
@pytest.mark.parametrize(
    ("kernel", "depth", "groups"), [((1, 1), 2100, 1), ((25, 25), 3, 1), ((25, 25), 1, 2)]
)
def test_16_bit_sums_pass_32_bits(weight, zero_point, kernel, depth, groups):
    x = build.placeholder("x", (1, *kernel, depth * groups), quantized(np.int16, 1.0))
    node = filled_conv(x, weight, depth, 2.0**20, 0, groups, kernel, zero_point)
    result = check(node, feeds={"x": np.full(x.shape, -32768, np.int16)})["y0"]
    total = -32768 * (weight - zero_point) * depth * kernel[0] * kernel[1]
    assert abs(total) > 2**31
    assert abs(result.flat[0] - total / 2**20) <= 0.5


def test_8_bit_sums_pass_32_bits_with_a_large_bias():
    x = build.placeholder("x", (1, 1, 1, 70_000), quantized(np.int8, 1.0, -128))
    node = filled_conv(x, 127, 70_000, 2.0**26, bias=2**31 - 1)
    check(node, feeds={"x": np.full(x.shape, 127, np.int8)})


@both_widths
@pytest.mark.parametrize("scale", [1e-22, 1e-12, 1e-9, 1e9])
def test_extreme_output_scales(bits, scale):
    m = Maker(7, bits)
    kinds = ["conv", "matmul", "add", "mul", "average_pool", "reduce_mean", "reduce_sum"]
    element = quantized(f"int{bits}", scale)
    check(*(replace(KINDS[kind](m), element=element) for kind in kinds))


def test_16_bit_zero_points():
    m = Maker(4, 16)
    m.element = lambda reach=4: quantized(np.int16, m.scale(reach / 2**15), m.int(-32768, 32767))
    kinds = ["conv", "conv_transpose", "matmul", "add", "mul", "prelu", "bilinear", "reduce_mean"]
    check(*(KINDS[kind](m) for kind in [*kinds, "average_pool"] * 4))


@both_widths
def test_long_rows(bits):
    m = Maker(5, bits)
    rows = [
        m.input((9, count), m.element(reach)) for count in (191, 192, 2500) for reach in (0.5, 60)
    ]
    x = rows[-1]
    image = build.placeholder("image", (1, 300, 300, 2), x.element)
    softmaxes = [build.apply(ops.Softmax(), x, element=fixed_output("Softmax", bits)) for x in rows]
    nodes = *softmaxes, build.apply(ops.LayerNorm(1e-5), x), build.reduce("mean", image, [1, 2])
    nodes += (build.apply(ops.Softmax(), x, element=litert_unary.fixed_output("Softmax", bits)),)
    feeds = random_feeds(graph_of(*nodes))
    feeds["image"][..., 0] = x.element.limits[0]
    check(*nodes, feeds=feeds)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_quantizing_ties_and_values_out_of_range(dtype):
    odd = [np.nan, np.inf, -np.inf, 1e30, -1e30, -0.0, 0.49999997 / 4, -0.49999997 / 4]
    values = np.array([*odd, *np.arange(-600, 600) / 8], np.float32)
    x = build.convert(build.placeholder("x", values.shape), quantized(dtype, 0.25, 3))
    check(x, build.convert(x, FLOAT), feeds={"x": values})


def test_casts():
    rng = np.random.default_rng(0)
    types = ["f2", "f4", "f8", "i1", "u1", "i2", "i4", "u4", "i8", "?"]
    for before, after in product(types, types):
        if (before, after) != ("f8", "f2"):
            x = build.placeholder("x", (50,), plain(before))
            values = (rng.uniform(0, 120, 50) * rng.integers(0, 2, 50)).astype(before)
            check(build.convert(x, plain(after)), feeds={"x": values})


def test_every_half_and_the_ties_between_them():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    check(
        build.convert(build.placeholder("x", halves.shape, plain("f2")), FLOAT), feeds={"x": halves}
    )
    finite = halves[:0x7C00].astype(np.float32)
    singles = np.concatenate([finite, -(finite[1:] + finite[:-1]) / 2, [65519, 65520, np.nan]])
    x = build.placeholder("x", singles.shape)
    check(build.convert(x, plain("f2")), feeds={"x": singles.astype(np.float32)})


@pytest.mark.parametrize("kind", ["slice", "gather", "concat", "pad", "transpose", "max_pool"])
def test_movement_of_floats(kind):
    m = Maker(6, 8)
    m.element = lambda: FLOAT
    check(*(KINDS[kind](m) for _ in range(10)))


def test_a_constant_for_each_row_of_a_square():
    m = Maker(6, 8)
    x = m.input((1, 8, 8))
    check(build.binary("add", x, build.constant(np.arange(8).reshape(8, 1) * 9, x.element)))
