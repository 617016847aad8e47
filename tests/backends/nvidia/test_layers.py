"""Graphs through the back end: the files keep NVIDIA's rules, and compute what was simulated."""

from dataclasses import replace
from math import inf

import numpy as np
import pytest

from camshaft.backends import backend_for, ports
from camshaft.backends.legal import legal
from camshaft.execute import reference
from camshaft.flow.plans import accepted
from camshaft.ir import Window, build, exact, ops, plain
from camshaft.passes import simplify
from camshaft.quantize.quantizer import PrecisionPlan
from camshaft.targets import load_target
from tests import test_random_graphs as random_graphs
from tests import zoo
from tests.backends.nvidia import documented
from tests.operator_table import quantizer_for

X = build.placeholder("x", zoo.IMAGE)
LARGE = build.placeholder("large", (1, 37, 48, 4))
DEEP = build.placeholder("deep", (1, 6, 6, 240))
on_both = pytest.mark.parametrize("target", ["orin-dla", "orin-gpu"])
ON_THE_GPU = {
    *(
        "arg_max",
        "atan",
        "ceil",
        "cos",
        "div",
        "elu",
        "exp",
        "floor",
        "grid_sample",
        "grid_sample_nearest",
        "layer_norm",
        "log",
    ),
    *("matmul", "max_pool_dilated", "mish", "pow", "reciprocal", "reduce_min", "round", "rsqrt"),
    *("select", "sign", "sin", "softplus", "sqrt", "grid_sample", "grid_sample_nearest"),
    "instance_norm",
}
BEYOND_A_LIMIT = {
    "wide_dilation": zoo.conv(LARGE, dilation=(16, 20), pads=(16, 20, 16, 20)),
    "long_stride": zoo.conv(LARGE, stride=(9, 12)),
    "wide_padding": zoo.conv(X, pads=(40, 0, 3, 5)),
    "wide_max_pool": build.apply(ops.MaxPool(Window((13, 19), pads=(6, 9, 6, 9))), LARGE),
    "wide_strided_pool": build.apply(
        ops.MaxPool(Window((11, 11), (3, 3), pads=(1, 0, 9, 2))), LARGE
    ),
    "tiled_average": build.apply(ops.AveragePool(Window((12, 24), (12, 24))), LARGE),
    "prime_mean": build.reduce("mean", LARGE, (1, 2)),
    "channel_mean": build.reduce("mean", X, (3,)),
    "global_max": build.reduce("max", LARGE, (1, 2)),
    "spatial_gate": build.binary("mul", X, zoo.conv(X, out=1, kernel=(1, 1))),
    "channel_gate": build.binary("mul", X, build.reduce("mean", X, (1, 2))),
    "by_position": build.binary("add", X, zoo.noise(1, 10, 12, 1)),
    "every_other_row": build.take(X, 1, range(1, 10, 2)),
    "rows_joined": zoo.conv(build.concat([zoo.conv(X), zoo.conv(X, kernel=(1, 3))], 1)),
    "sliced_rows": build.take(build.reshape(zoo.conv(X), (1, -1, 16)), 1, range(3, 9)),
    "long_flatten": build.dense(build.reshape(DEEP, (1, -1)), zoo.noise(3, DEEP.size) / 90),
    "softmax_sliced": build.take(build.apply(ops.Softmax(), zoo.conv(X)), 3, range(1, 5)),
    "relu6": zoo.conv(X, clamp=(0.0, 6.0)),
    "floored": build.unary("clip", X, -1, inf),
}


def orin(target="orin-dla", **options):
    loaded = load_target(target)
    return backend_for(loaded.model_copy(update={"options": {**loaded.options, **options}}))


def converted(graph, backend, precision="int8"):
    quantizer = quantizer_for(graph, backend)
    if precision == "fp16":
        return legal(quantizer.to_half(), backend)
    plan = PrecisionPlan(frozenset(quantizer.nodes[::2] if precision == "mixed" else ()))
    return legal(quantizer.convert(accepted(plan, quantizer, backend), clip=False).graph, backend)


def emulated(backend, graph, folder, made, feeds):
    (stored,) = backend.run_artifact(folder, made, [ports.encode(made.io.inputs, feeds, graph)])
    return ports.decode(made.io.outputs, stored, graph)


def build_and_check(backend, graph, folder, feeds=None, share=0.01):
    made, feeds = backend.compile(graph, folder, None), feeds or zoo.feeds(graph)
    on_dla = backend.options.device == "dla"
    faults = documented.dla_faults if on_dla else documented.gpu_faults
    assert faults(folder, made.compiler.options) == []
    found = emulated(backend, graph, folder, made, feeds)
    random_graphs.assert_alike(found, reference.run(graph, feeds), share)
    return made


def one_of(name, node):
    return zoo.graph_of({"y": replace(node, sources=(name,))})


@on_both
@pytest.mark.parametrize("precision", ["int8", "mixed", "fp16"])
def test_every_operator_keeps_the_rules(target, precision, tmp_path):
    cases = {f"{name}_out": node for name, node in zoo.operators().items()}
    for steps in ("ceil_out", "floor_out", "round_out", "select_out", "arg_max_out"):
        del cases[steps]  # 16 bits and FP16 can round an input to different sides of a step
    build_and_check(orin(target), converted(zoo.graph_of(cases), orin(target), precision), tmp_path)


def test_only_what_the_dla_lacks_falls_back():
    backend = orin()
    graphs = {name: legal(one_of(name, x), backend) for name, x in zoo.operators().items()}
    refused = {name for name, x in graphs.items() if any(map(backend.check_support, x.operations))}
    assert refused == ON_THE_GPU | {"concat", "transpose"}  # of a constant, and of the batch


@pytest.mark.parametrize("name", BEYOND_A_LIMIT)
def test_a_layer_beyond_a_limit_is_lowered_within_it(name, tmp_path):
    backend, graph = orin(), simplify(one_of(name, BEYOND_A_LIMIT[name]))
    feeds = zoo.feeds(graph)
    random_graphs.assert_close(
        reference.run(legal(graph, backend), feeds), reference.run(graph, feeds)
    )
    assert build_and_check(backend, converted(graph, backend), tmp_path).fallback == ()


@on_both
@pytest.mark.parametrize("seed", random_graphs.SEEDS)
def test_random_models_keep_the_rules(seed, target, tmp_path):
    graph = legal(random_graphs.quantized(seed, target)[0], orin(target))
    build_and_check(orin(target), graph, tmp_path, random_graphs.source(seed)[1], share=0.03)


def test_int8_layers_give_the_simulators_own_integers(tmp_path):
    """So the weights survive TensorRT's rounding, and the cache has each tensor's scale."""
    first = zoo.conv(X, pads=(1, 1, 1, 1), clamp=(0.0, inf))
    joined = build.concat([first, zoo.conv(first, kernel=(1, 1))], 3)
    graph = converted(one_of("last", zoo.conv(joined)), backend := orin())
    made, feeds = build_and_check(backend, graph, tmp_path), zoo.feeds(graph)
    assert not any("fp16" in argument for argument in made.compiler.options if "=" in argument)
    found = emulated(backend, graph, tmp_path, made, feeds)["y"]
    assert np.mean(found == reference.run(graph, feeds)["y"]) > 0.99


def test_the_emulator_and_the_checker_read_the_files(tmp_path):
    pooled = build.apply(ops.MaxPool(Window((2, 2))), zoo.conv(X))
    graph = converted(one_of("last", zoo.conv(pooled)), backend := orin())
    made, feeds = build_and_check(backend, graph, tmp_path), zoo.feeds(graph)
    before = emulated(backend, graph, tmp_path, made, feeds)["y"]

    lines = (tmp_path / "model.cache").read_text().splitlines()
    coarse = [f"{x.rpartition(' ')[0]} 40000000" if "MaxPool" in x else x for x in lines]
    (tmp_path / "model.cache").write_text("\n".join(coarse))
    after = emulated(backend, graph, tmp_path, made, feeds)["y"]
    assert np.abs(after - before).mean() > 0.1 * np.abs(before).mean()

    (fault,) = documented.dla_faults(tmp_path, made.compiler.options)
    assert "MaxPool: equal ranges" in fault


def test_padding_within_the_dilated_kernel_is_an_option(tmp_path):
    graph = converted(one_of("dilated", BEYOND_A_LIMIT["wide_dilation"]), orin())
    strict = orin().compile(graph, tmp_path, None)
    lenient = orin(dilated_padding=True).compile(graph, tmp_path, None)
    assert lenient.latency.ms < strict.latency.ms
    (fault,) = documented.dla_faults(tmp_path, lenient.compiler.options)
    assert "padding below the kernel" in fault


def wide(height, width, channels):
    return build.placeholder("wide", (1, height, width, channels))


@pytest.mark.parametrize(
    ("x", "layer", "precision"),
    [
        (wide(4, 80, 256), {"dilation": (12, 12), "pads": (12,) * 4}, "int8"),
        (wide(4, 80, 256), {"dilation": (6, 6), "pads": (6,) * 4, "stride": (2, 2)}, "fp16"),
        (wide(4, 80, 256), {"dilation": (12, 12), "pads": (12,) * 4, "groups": 2}, "int8"),
        (wide(8, 1100, 64), {"kernel": (7, 3), "pads": (3, 1, 3, 1), "stride": (1, 2)}, "int8"),
    ],
)
def test_a_layer_beyond_the_convolution_buffer_is_cut_to_fit(x, layer, precision, tmp_path):
    backend, graph = orin(), one_of("large", zoo.conv(x, out=4, **layer))
    window = graph.outputs["y"].op.window
    value_bytes = 1 if precision == "int8" else 2
    assert (
        documented.banks(x.shape[3], x.shape[2], window.kernel, window.dilation[0], value_bytes)
        > 16
    )
    made = build_and_check(backend, built := converted(graph, backend, precision), tmp_path)
    assert made.fallback == ()
    feeds = zoo.feeds(graph)
    random_graphs.assert_alike(reference.run(built, feeds), reference.run(graph, feeds), 0.03)


@pytest.mark.parametrize(("width", "fits"), [(640, True), (641, False)])
def test_the_convolution_buffer_is_used_to_its_last_bank(width, fits):
    assert (documented.banks(256, width, (3, 3), 1, 1) <= 16) == fits
    assert (orin().check_support(zoo.conv(wide(3, width, 256), out=1)) is None) == fits


def test_a_copy_that_the_convolution_buffer_cannot_hold_is_a_fallback(tmp_path):
    padded = build.pad(wide(1, 4000, 64), [(0, 0), (1, 0), (0, 0), (0, 0)])
    made = build_and_check(orin(), converted(one_of("pad", padded), orin()), tmp_path)
    assert [x.node for x in made.fallback if "convolution buffer" in x.reason] == ["pad"]


@pytest.mark.parametrize(
    ("function", "shape", "allowed"),
    [
        ("add", (8,), False),
        ("sub", (8,), False),
        ("mul", (1,), False),
        ("add", (10, 12, 8), True),
        ("prelu", (8,), True),
    ],
)
def test_fallback_is_allowed_only_for_constants_that_tensorrt_must_fold(
    function, shape, allowed, tmp_path
):
    node = build.binary(function, build.unary("abs", X), zoo.noise(*shape))
    made = build_and_check(orin(), converted(one_of("y", node), orin()), tmp_path)
    assert made.fallback == ()
    assert ("--allowGPUFallback" in made.compiler.options) == allowed
    assert any("add --buildDLAStandalone" in note for note in made.notes) != allowed


@on_both
def test_a_port_whose_values_fit_has_32_bits(target, tmp_path):
    best = build.convert(build.apply(ops.ArgMax(), X), plain("i8"))
    index = build.placeholder("index", (3,), plain("i8"))
    graph = zoo.graph_of({"best": best, "y": build.apply(ops.Take(1), X, index)})
    feeds = zoo.feeds(graph) | {"index": np.array([7, 0, 2])}
    made = build_and_check(orin(target), graph, tmp_path, feeds, share=0.05)
    assert {x.dtype for x in (*made.io.inputs, *made.io.outputs)} <= {"int32", "float32", "float16"}
    assert emulated(orin(target), graph, tmp_path, made, feeds)["best"].dtype == np.int64
    assert made.compiler.version == "8.6 to 10.x"


@on_both
def test_int64_between_narrow_ports_needs_tensorrt_10_too(target, tmp_path):
    a = build.placeholder("a", (4,), plain("i4"))
    square = exact.apply("mul", np.dtype("i8"), a, a)
    graph = zoo.graph_of({"y": exact.apply("less", np.dtype("i8"), square, 9)})
    assert orin(target).compile(graph, tmp_path, None).compiler.version == "10.x"


def test_a_sum_of_unlike_scales_runs_in_fp16(tmp_path):
    small = zoo.conv(X)
    large = build.conv(small, 40 * zoo.noise(16, 1, 1, 16))
    graph = converted(one_of("sum", build.binary("add", small, large)), orin())
    made = build_and_check(orin(), graph, tmp_path)
    assert list(documented.Files(tmp_path, made.compiler.options).precisions.values()) == ["fp16"]


def test_a_residual_sum_stays_in_int8(tmp_path):
    trunk = zoo.conv(X, out=8, kernel=(1, 1))
    total = build.binary("add", trunk, zoo.conv(trunk, out=8, pads=(1, 1, 1, 1)))
    made = build_and_check(orin(), converted(one_of("sum", total), orin()), tmp_path)
    assert documented.Files(tmp_path, made.compiler.options).precisions == {}


def test_values_beyond_fp16_keep_a_layer_off_the_dla(tmp_path):
    huge = build.conv(X, 1e5 * zoo.noise(8, 1, 1, 8))
    graph = converted(one_of("square", build.binary("mul", huge, X)), orin())
    made = build_and_check(orin(), graph, tmp_path)
    assert [(x.node, x.reason) for x in made.fallback if x.op == "Mul"] == [
        ("square", "its values are too large for FP16")
    ]


@pytest.mark.parametrize(("most", "subgraphs"), [(16, 9), (8, 8), (2, 2)])
def test_fallbacks_leave_few_subgraphs(most, subgraphs, tmp_path):
    x = X
    for index in range(9):
        x = replace(zoo.conv(x, out=8, pads=(1, 1, 1, 1)), sources=(f"conv{index}",))
        x = replace(build.unary("sin", x), sources=(f"sin{index}",))
    backend = orin(most_subgraphs=most)
    made = build_and_check(backend, converted(zoo.graph_of({"y": x}), backend), tmp_path)
    assert documented.Files(tmp_path, made.compiler.options).subgraphs == subgraphs
    reasons = {entry.node: entry.reason for entry in made.fallback}
    assert all(reasons[f"sin{index}"] == "the DLA has no Sin layer" for index in range(9))
    assert sum(f"more than {most} subgraphs" in x for x in reasons.values()) == 9 - subgraphs
    hand_over_ms = backend.target.engine.call_ms + backend.target.host.call_ms
    assert made.latency.fallback_ms > (subgraphs - 1) * hand_over_ms
    assert sum(entry.boundary_bytes for entry in made.fallback) >= (2 * subgraphs - 1) * X.size


def test_a_little_work_between_two_fallbacks_joins_them(tmp_path):
    between = replace(build.unary("abs", build.unary("sin", zoo.conv(X))), sources=("abs",))
    graph = converted(zoo.graph_of({"y": zoo.conv(build.unary("cos", between))}), orin())
    made = build_and_check(orin(), graph, tmp_path)
    assert documented.Files(tmp_path, made.compiler.options).subgraphs == 2
    assert "worth a hand-over" in next(x.reason for x in made.fallback if x.node == "abs")


@pytest.mark.parametrize(
    ("asked", "pool", "spec"),
    [
        (None, 1 << 20, "1"),
        (8 << 20, 1 << 20, "1"),
        (600_000, 1 << 19, "0.5"),
        (9, 4096, "0.00390625"),
    ],
)
def test_sram_is_the_pool(asked, pool, spec, tmp_path):
    made = orin().compile(converted(one_of("conv", zoo.conv(X)), orin()), tmp_path, asked)
    assert made.memory.sram_bytes == pool
    assert f"--memPoolSize=dlaSRAM:{spec}" in made.compiler.options


def test_the_gpu_rounds_nothing_between_a_layer_and_its_sum_or_activation(tmp_path):
    trunk = build.unary("silu", zoo.conv(X, out=8))
    total = build.binary("add", trunk, zoo.conv(trunk, out=8, pads=(1, 1, 1, 1)))
    backend = orin("orin-gpu")
    made = build_and_check(backend, converted(one_of("y", zoo.conv(total)), backend), tmp_path)
    files = documented.Files(tmp_path, made.compiler.options)
    convs = [layer for layer in files.graph.node if layer.op_type == "Conv"]
    after = [{x.op_type for x in files.readers(layer.output[0])} for layer in convs]
    assert after[:2] == [{"Sigmoid", "Mul"}, {"Add"}]
    assert {files.makers[x].op_type for y in convs for x in y.input[:2]} == {"DequantizeLinear"}
    assert "uncalibrated" in made.latency.method and made.latency.band_ms is None
