"""Values that QNN gets wrong, with no error, unless it is told them another way."""

import numpy as np
import pytest

from camshaft.backends import backend_for, ports
from camshaft.backends.hexagon.dialect import in_qnn_dialect
from camshaft.execute import reference
from camshaft.ir import FLOAT, INDEX, Graph, Window, build, ops, quantized
from camshaft.passes.legalize import legalize
from camshaft.targets import load_target
from tests import zoo
from tests.backends.hexagon.test_backend import build_and_compare, hexagon
from tests.needs import need_extra


def check(x, nodes, tmp_path):
    need_extra("onnxruntime_qnn", "hexagon")
    graph = Graph((x,), {name: build.convert(node, FLOAT) for name, node in nodes.items()})
    feeds = {"x": np.linspace(-1, 5, x.size, dtype=np.float32).reshape(x.shape)}
    backend = backend_for(load_target("sa8775p"))
    built = backend.compile(
        legalize(graph, backend.check_support, backend.lowerings), tmp_path, None
    )
    (results,) = backend.run_artifact(
        tmp_path, built, [ports.encode(built.io.inputs, feeds, graph)]
    )
    results = ports.decode(built.io.outputs, results, graph)
    assert not built.fallback
    for name, expected in reference.run(graph, feeds).items():
        np.testing.assert_allclose(results[name], expected, atol=0.1)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_clamp_inside_its_types_range_still_holds(bits, tmp_path):
    x = build.placeholder("x", (1, 4, 4, 2))
    stored = build.convert(x, quantized(f"int{bits}", 16 / 2**bits))
    roomy = quantized(f"int{bits}", 9 / 2**bits, -(1 << bits - 1))
    sums = {
        f"from_{low}": build.apply(ops.Binary("add", clamp=(low, 6)), stored, stored, element=roomy)
        for low in (0, 1)
    }
    check(x, sums, tmp_path)


def test_a_gather_on_a_long_outer_axis(tmp_path):
    x = build.placeholder("x", (1, 2, 32, 8))
    stored = build.convert(x, quantized("int8", 1 / 25))
    orders = {"mirrored": [1, *range(32), 30], "reversed": range(31, -1, -1)}
    check(x, {name: build.take(stored, 2, order) for name, order in orders.items()}, tmp_path)


def test_a_look_up_of_the_last_of_short_rows(tmp_path):
    x = build.placeholder("x", (20, 32))
    stored, rows = build.convert(x, quantized("int8", 1 / 25)), build.constant(range(20), INDEX)
    tables = {f"of_{count}": build.take(stored, 1, range(count)) for count in (8, 16, 32)}
    check(x, {name: build.apply(ops.Take(0), y, rows) for name, y in tables.items()}, tmp_path)


def agrees(graph, tmp_path):
    need_extra("onnxruntime_qnn", "hexagon")
    assert not build_and_compare(hexagon(), graph, tmp_path, 0.03).fallback


def retyped(dtype, **outputs):
    return zoo.retyped(zoo.graph_of(outputs), dtype)


def features(name, rows, columns, channels):
    """A Conv's output, which the NPU keeps in its own layout."""
    return zoo.conv(build.placeholder(name, (1, rows, columns, 8)), channels, (1, 1))


def padded_conv(x):
    return zoo.conv(x, 8, (3, 3), pads=(1, 1, 1, 1))


def more_channels(x, value=0.0):
    return build.pad(x, [(0, 0), (0, 0), (0, 0), (0, 4)], value)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_pad_of_a_few_channels_fills_them(dtype, tmp_path):
    graph = retyped(
        dtype,
        not_zero=more_channels(features("a", 8, 8, 24), 1.5),
        gated=more_channels(build.unary("sigmoid", features("b", 8, 8, 24))),
        sliced=more_channels(build.take(features("c", 8, 8, 32), 3, range(24))),
    )
    agrees(graph, tmp_path)


def test_a_residual_pad_of_channels_needs_no_help(tmp_path):
    total = build.binary("add", features("a", 8, 8, 24), features("b", 8, 8, 24))
    active = build.binary("prelu", build.unary("clip", total, 0, np.inf), zoo.noise(24))
    pooled = build.apply(ops.MaxPool(Window((2, 2), (2, 2))), active)
    graph = retyped("int8", out=more_channels(pooled))
    assert sum(node.macs for node in in_qnn_dialect(graph).nodes) == sum(
        x.macs for x in graph.nodes
    )
    agrees(graph, tmp_path)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float16"])
def test_padding_shows_neither_a_cropped_input_nor_other_padding(dtype, tmp_path):
    def cropped(name):
        return build.take(build.placeholder(name, (1, 5, 11, 8)), 2, range(10))

    border = [(0, 0), (1, 1), (1, 1), (0, 0)]
    graph = retyped(
        dtype,
        conv=padded_conv(cropped("a")),
        pad=build.pad(cropped("b"), border),
        twice=padded_conv(build.pad(features("c", 8, 8, 9), border, 0.5)),
    )
    agrees(graph, tmp_path)


@pytest.mark.parametrize("rows", [9, 12])
def test_a_max_of_a_block_of_rows_and_a_bit(rows, tmp_path):
    x = build.take(features("x", rows + 3, 16, 32), 1, range(3, rows + 3))
    (square,) = retyped("int8", out=build.binary("mul", x, x)).outputs["out"].inputs
    largest = build.binary("max", square, build.convert(square.inputs[0], square.element))
    agrees(zoo.graph_of({"out": build.convert(largest, FLOAT)}), tmp_path)


@pytest.mark.parametrize("rows", [9, 12])
def test_a_16_bit_silu_leaves_other_tensors_alone(rows, tmp_path):
    x, y = (build.placeholder(name, (1, rows, 12, 8)) for name in ("x", "positive"))
    linear = zoo.conv(x, 8, (1, 1))
    graph = retyped(
        "int16",
        silu=build.binary("mul", linear, build.unary("sigmoid", linear)),
        product=build.binary("mul", x, y),
        ratio=build.binary("mul", x, build.unary("reciprocal", y)),
        mean=build.reduce("mean", x, (1, 2)),
    )
    agrees(graph, tmp_path)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_an_unpadded_kernel_on_a_crop_that_starts_inside_a_block(dtype, tmp_path):
    def cropped(name, top, left):
        x = features(name, 26, 34, 32)
        return build.take(build.take(x, 1, range(top, 25)), 2, range(left, 33))

    graph = retyped(
        dtype,
        rows=zoo.conv(cropped("a", 2, 0), 32),
        columns=zoo.conv(cropped("b", 0, 4), 32, pads=(1, 1, 1, 1)),
        joined=zoo.conv(build.concat([cropped("c", 2, 2), features("d", 23, 31, 32)], 3), 32),
        mean=build.apply(ops.AveragePool(Window((3, 3))), cropped("e", 2, 2)),
    )
    agrees(graph, tmp_path)


def test_a_strided_column_kernel_on_a_cropped_image(tmp_path):
    cropped = build.take(features("x", 9, 17, 8), 2, range(3, 12))
    agrees(retyped("int8", y=zoo.conv(cropped, 8, (3, 1), stride=(2, 2))), tmp_path)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_an_average_in_stages_with_a_narrow_result(dtype, tmp_path):
    x = build.placeholder("x", (1, 24, 24, 8))
    pools = {f"by_{n}": build.apply(ops.AveragePool(Window((n, n), (n, n))), x) for n in (4, 6, 8)}
    agrees(retyped(dtype, **pools), tmp_path)


def test_an_average_with_wide_or_uneven_padding(tmp_path):
    windows = {
        "wide": Window((5, 5), (2, 2), pads=(2, 2, 2, 2)),
        "before": Window((3, 3), pads=(1, 1, 0, 0)),
        "after": Window((3, 3), (2, 2), pads=(0, 0, 2, 2)),
    }
    pools = {
        name: build.apply(ops.AveragePool(window), features(f"x_{name}", 10, 13, 8))
        for name, window in windows.items()
    }
    graph = retyped("int8", **pools)
    agrees(legalize(graph, hexagon().check_support, hexagon().lowerings), tmp_path)


def test_a_kernel_of_one_row_between_rows_of_padding(tmp_path):
    x = build.reshape(features("x", 27, 5, 64), (1, 27, 10, 32))
    agrees(retyped("int8", out=zoo.conv(x, 28, (1, 3), pads=(2, 1, 3, 1))), tmp_path)


def test_a_softmax_of_small_results_is_not_too_large(tmp_path):
    def flat(name, length):
        x = build.placeholder(name, (1, 2, 8, length))
        x = build.convert(x, quantized("i1", 0.004))
        output = quantized("i1", 2 / length / 255, -128)
        return build.convert(build.apply(ops.Softmax(), x, element=output), FLOAT)

    agrees(zoo.graph_of({"short": flat("a", 200), "long": flat("b", 1000)}), tmp_path)


@pytest.mark.parametrize(
    ("dtype", "clamp"), [("i1", (0, np.inf)), ("i2", (0, np.inf)), ("i1", (-2, 2))]
)
def test_a_second_scale_keeps_the_clamp_that_was_only_a_range(dtype, clamp, tmp_path):
    levels = np.iinfo(dtype).max
    x = build.placeholder("x", (1, 4, 4, 2))
    stored = build.convert(x, quantized(dtype, 6 / levels))
    tight = (
        quantized(dtype, 5 / levels, -levels - 1) if clamp[0] == 0 else quantized(dtype, 2 / levels)
    )
    total = build.apply(ops.Binary("add", clamp=clamp), stored, stored, element=tight)
    check(x, {"y": build.convert(total, quantized(dtype, 10 / levels))}, tmp_path)


def test_the_emulator_loads_no_library_that_a_manifest_names(tmp_path):
    need_extra("onnxruntime_qnn", "hexagon")
    x = build.placeholder("x", (1, 4, 4, 2))
    graph = retyped("int8", y=zoo.conv(x))
    backend, feeds = hexagon(), zoo.feeds(graph)
    built = backend.compile(graph, tmp_path, None)
    built.compiler.options["backend_path"] = str(tmp_path / "libother.so")
    assert backend.run_artifact(tmp_path, built, [ports.encode(built.io.inputs, feeds, graph)])


def test_a_window_that_gives_one_column_reads_the_cropped_ones(tmp_path):
    image = zoo.conv(build.placeholder("x", (1, 10, 7, 3)), 6)
    pool = ops.AveragePool(Window((1, 2), (1, 2)))
    graph = retyped(
        "int8",
        scaled=zoo.conv(build.take(image, 2, range(3, 4)), 6, (1, 1), groups=6),
        pooled=build.apply(pool, build.take(image, 2, range(image.shape[2])[-2:])),
    )
    agrees(graph, tmp_path)


def test_an_8_bit_silu_is_the_simulators_table(tmp_path):
    """Were it simulated as a rounded Sigmoid and a product, biases would be fitted to that."""
    need_extra("onnxruntime_qnn", "hexagon")
    x = build.convert(build.placeholder("x", (1, 16, 16, 32)), quantized("i1", 0.04, 0))
    y = build.apply(ops.Unary("silu"), x, element=quantized("i1", 0.011, -100))
    graph = Graph(x.inputs, {"y": build.convert(y, FLOAT)})
    feeds = {"x": np.resize(np.arange(-128, 128, dtype=np.float32) * 0.04, x.shape)}
    assert not build_and_compare(hexagon(), graph, tmp_path, 0, feeds).fallback


@pytest.mark.parametrize(("channels", "groups"), [(16, 1), (321, 1), (352, 11)])
def test_a_16_bit_scale_for_each_channel_avoids_the_depthwise_kernel(channels, groups, tmp_path):
    scaled = zoo.conv(features("x", 4, 4, channels), channels, (1, 1), groups=channels)
    graph = retyped("int16", y=scaled)
    layers = [node.op for node in in_qnn_dialect(graph).operations if isinstance(node.op, ops.Conv)]
    assert layers[-1].groups == groups
    agrees(graph, tmp_path)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_small_strided_kernel_reads_the_right_pixels(dtype, tmp_path):
    block, image = (build.placeholder(f"x{size}", (1, 20, 24, size)) for size in (32, 3))
    graph = retyped(
        dtype,
        dense=zoo.conv(block, 64, (1, 1), stride=(2, 2)),
        depthwise=zoo.conv(image, 3, (1, 1), stride=(2, 2), groups=3),
        pooling=zoo.conv(image, 3, (2, 2), stride=(2, 2), groups=3),
    )
    agrees(graph, tmp_path)
