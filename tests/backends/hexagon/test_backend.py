"""Against Qualcomm's own compiler and emulator. Many operators share each compile."""

import sys
from dataclasses import replace
from math import inf

import numpy as np
import onnx
import pytest

from camshaft.backends import backend_for, ports
from camshaft.backends.hexagon import Hexagon, qnn, support
from camshaft.errors import InputError
from camshaft.execute import reference
from camshaft.ir import FLOAT, Graph, Window, build, ops, quantized
from camshaft.passes.legalize import legalize
from camshaft.targets import load_target
from tests import zoo
from tests.needs import need_extra

MIB = 1 << 20
X = build.placeholder("x", zoo.IMAGE)
CASES = zoo.operators()
RANK_6 = build.placeholder("rank_6", (2, 3, 2, 3, 2, 3))


@pytest.fixture(autouse=True)
def _qualcomm():
    need_extra("onnxruntime_qnn", "hexagon")


def hexagon(name="sa8775p", **changes):
    """With one finalization mode, which halves the time."""
    target = load_target(name)
    options = {**target.options, "finalization_mode": 0, **changes.pop("options", {})}
    return Hexagon(target.model_copy(update={"options": options, **changes}))


def named(node, name):
    return replace(node, sources=(name,))


def build_and_compare(backend, graph, folder, share=0.02, feeds=None, runs=1):
    """Each output must be the reference's to within `share` of its range, in one of the runs."""
    made = backend.compile(graph, folder, None)
    feeds = feeds or zoo.feeds(graph)
    stored = backend.run_artifact(folder, made, [ports.encode(made.io.inputs, feeds, graph)] * runs)
    assert [(x.dtype, x.shape) for x in stored[0].values()] == [
        (port.dtype, port.shape) for port in made.io.outputs
    ]
    found = [ports.decode(made.io.outputs, each, graph) for each in stored]
    errors = {
        name: min(np.abs(x[name].astype(float) - value).max() for x in found)
        / max(np.ptp(value), 1e-6)
        for name, value in reference.run(graph, feeds).items()
    }
    assert {name: error for name, error in errors.items() if not error <= share} == {}
    return made


@pytest.mark.parametrize(
    ("target", "dtype", "weight_bits", "share"),
    [
        ("sa8775p", "int8", 8, 0.02),
        ("sa8775p", "int16", 8, 0.005),
        ("sa8295p", "int16", 4, 0.005),
        ("sa7255p", "float16", 8, 0.005),
        ("sa8797p", "int8", 4, 0.02),
    ],
)
def test_every_operator_runs_on_the_npu(target, dtype, weight_bits, share, tmp_path):
    backend = hexagon(target)
    cases = zoo.operators()
    cases["square"] = build.unary("power", cases["abs"], 2)
    cases["wide_stride"] = zoo.conv(cases["abs"], 16, groups=8, stride=(3, 2), dilation=(1, 2))
    cases["one_channel"] = zoo.conv(cases["conv_to_one"], 1, stride=(1, 2), dilation=(1, 3))
    cases["scaled_silu"] = build.unary("silu", build.binary("mul", cases["softmax"], 2.8))
    cases["narrow_gate"] = build.unary("hardsigmoid", cases["sigmoid"], 0.2, 0.5)
    graph = zoo.graph_of({f"out_{name}": node for name, node in cases.items()})
    graph = zoo.retyped(
        legalize(graph, backend.check_support, backend.lowerings), dtype, weight_bits
    )
    # In FP16, the emulator spoils 64 values of one of these outputs in about half of its runs.
    made = build_and_compare(backend, graph, tmp_path, share, runs=24 if dtype == "float16" else 1)
    assert made.fallback == ()
    assert made.latency.ms > 0
    has_estimate = target in ("sa8775p", "sa8797p")
    assert made.latency.source == ("vendor-estimate" if has_estimate else "model-estimate")


def test_imported_scales_weights_and_mixed_widths(tmp_path):
    narrow, wide = quantized("i1", 0.025, 3), quantized("i2", 1e-4, 700)
    x, x16 = build.convert(X, narrow), build.convert(build.convert(X, narrow), wide)
    stored = np.random.default_rng(0).integers(-128, 128, (8, 3, 3, 8))

    def conv(scale, zero_point, groups=1):
        weights = build.constant(stored[..., : 8 // groups], quantized("i1", scale, zero_point))
        bias = build.constant(
            stored[:, 0, 0, 0], quantized("i4", np.multiply(scale, narrow.tensor_scale))
        )
        op = ops.Conv(Window((3, 3)), groups)
        return build.apply(op, x, weights, bias, element=quantized("i1", 0.04, -9))

    rows = build.convert(build.placeholder("rows", (1, 8, 8)), wide)
    gate = build.unary("sigmoid", build.reduce("mean", rows, [1]))
    gated = replace(build.binary("mul", rows, gate), element=quantized("i2", 4.3e-5, 15471))
    plain_conv = conv(0.0005, 0)
    outputs = {
        "per_tensor": conv(0.001, 17),
        "per_channel": conv([0.001] * 8, np.arange(-70, 90, 20)),
        "depthwise": conv([0.003] * 8, np.arange(-70, 90, 20), groups=8),
        "softmax": build.apply(ops.Softmax(), x, element=quantized("i1", 1 / 200, -100)),
        "clamped": replace(plain_conv, op=replace(plain_conv.op, clamp=(-inf, 1.0))),
        "silu": build.unary("silu", x),
        "mish": build.unary("mish", x),
        "sigmoid": build.unary("sigmoid", x16),
        "tanh": build.unary("tanh", x16),
        "log": replace(build.unary("log", build.unary("exp", x16)), element=quantized("i2", 2e-5)),
        "padded": build.pad(gated, [(0, 0), (2, 0), (0, 1)], 0.5),
        "narrowed": build.unary("abs", build.convert(build.unary("sin", x16), narrow)),
        "requantized": build.unary("abs", build.convert(x, quantized("i1", 0.04, -30))),
    }
    graph = zoo.graph_of({name: build.convert(node, FLOAT) for name, node in outputs.items()})
    backend = hexagon()
    legal = legalize(graph, backend.check_support, backend.lowerings)
    np.testing.assert_equal(*(reference.run(each, zoo.feeds(graph)) for each in (graph, legal)))
    assert build_and_compare(backend, legal, tmp_path, 0.03).fallback == ()


def test_ports_are_the_tensors_of_the_artifact(tmp_path):
    image = build.placeholder("image: 0", (1, 8, 10, 12), quantized("u1", 0.02, 120))
    x = build.convert(build.transpose(image, build.TO_NHWC), quantized("i1", 0.02, -8))
    pooled = build.convert(build.apply(CASES["max_pool"].op, x), FLOAT)
    wide = build.convert(build.unary("abs", build.convert(x, quantized("i2", 1e-4))), FLOAT)
    outputs = {
        "z": build.transpose(pooled, build.TO_NCHW),
        "again": pooled,
        "echo": image,
        "parts": build.concat([wide, build.convert(build.unary("sin", x), FLOAT)], 3),
        "constant": build.constant([1.0, 2.0]),
    }
    graph = Graph((X, image), outputs)
    feeds = zoo.feeds(graph) | {image.name: image.element.store(zoo.noise(*image.shape))}
    made = build_and_compare(hexagon(), graph, tmp_path, feeds=feeds)
    wrapper = onnx.load(tmp_path / made.files["context_model"]).graph
    (context,) = wrapper.node
    assert [port.name for port in made.io.inputs] == [entry.name for entry in wrapper.input]
    assert [port.name for port in made.io.inputs] == list(context.input)
    assert [port.name for port in made.io.outputs] == [entry.name for entry in wrapper.output]
    assert {port.name for port in made.io.outputs[:-1]} == set(context.output)
    assert {port.dtype for port in made.io.outputs[:-1]} == {"uint8", "uint16"}
    assert made.fallback == ()


def test_a_build_repeats_from_its_files_and_holds_no_path(tmp_path):
    graph = zoo.retyped(zoo.graph_of({"out": CASES["matmul"]}), "int8")
    target = load_target("sa8775p")
    made = backend_for(target).compile(graph, tmp_path, None)
    files = {role: (tmp_path / name).read_bytes() for role, name in made.files.items()}
    again = qnn.compile_model(files["compiler_input"], made.compiler.options)
    assert again.estimate.cycles == made.latency.cycles
    assert again.files[made.files["artifact"]] == files["artifact"]
    for content in (*files.values(), made.model_dump_json().encode()):
        assert str(tmp_path.parents[1]).encode() not in content
        assert sys.prefix.encode() not in content


@pytest.mark.parametrize(
    ("chip_bytes", "budget_bytes", "reserved_mb"),
    [(64 * MIB, 32 * MIB, 8), (8 * MIB, 5 * MIB // 2, 2), (8 * MIB, 1000, 1)],
)
def test_vtcm_is_whole_and_no_more_than_the_soc_has(
    chip_bytes, budget_bytes, reserved_mb, tmp_path
):
    graph = zoo.retyped(zoo.graph_of({"out": CASES["conv"]}), "int8")
    made = hexagon(sram=chip_bytes).compile(graph, tmp_path, budget_bytes)
    assert made.memory.sram_bytes == reserved_mb * MIB
    assert made.compiler.options["vtcm_mb"] == str(reserved_mb)


def test_refused_nodes_run_on_the_host_and_are_costed(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 14]>
        sums (float[1, 8, 10, 16] x) => (float[1, 8, 10, 16] y) <int64 axis = {3}> {
            y = CumSum (x, axis)
        }""").SerializeToString()
    first = zoo.conv(X)
    sums = build.apply(ops.Opaque("onnx", "CumSum", model, 0, first.shape, "it is a scan"), first)
    pool = build.apply(CASES["max_pool_dilated"].op, zoo.conv(named(sums, "sums")))
    graph = zoo.retyped(zoo.graph_of({"out": zoo.conv(named(pool, "pool"))}), "int8")
    made = build_and_compare(hexagon(), graph, tmp_path, 0.03)
    assert [(entry.node, entry.op, entry.reason, entry.island) for entry in made.fallback] == [
        ("sums", "CumSum", "it is a scan", 0),
        ("pool", "MaxPool", "QNN has no dilated pooling", 1),
    ]
    assert made.latency.ms > made.latency.fallback_ms == sum(x.cost_ms for x in made.fallback) > 0


@pytest.mark.parametrize(
    ("node", "dtype", "words"),
    [
        (CASES["max_pool_dilated"], "int8", "dilations"),  # left on the CPU
        (build.apply(ops.ArgMax(), RANK_6), "int8", "QNN rejected"),  # fails the session
        (CASES["prelu"], "int16", "prelu"),  # fails only when the graph is finalized
    ],
)
def test_a_rejection_that_was_not_predicted_is_reported(node, dtype, words, tmp_path, monkeypatch):
    monkeypatch.setattr(support, "check_support", lambda node: None)
    graph = zoo.retyped(zoo.graph_of({"a": named(node, "odd"), "b": CASES["conv"]}), dtype)
    (entry,) = build_and_compare(hexagon(), graph, tmp_path).fallback
    assert entry.node == "odd"
    assert words in entry.reason


def test_what_cannot_be_built_says_why(tmp_path):
    graph = zoo.retyped(zoo.graph_of({"out": named(build.unary("abs", RANK_6), "odd")}), "int8")
    with pytest.raises(InputError, match=r"No part of the model.*'odd'.*6 axes"):
        hexagon().compile(graph, tmp_path, None)
    graph = zoo.retyped(zoo.graph_of({"out": CASES["conv"]}), "int8")
    with pytest.raises(InputError, match="does not know soc_model 999"):
        hexagon(options={"soc_model": 999}).compile(graph, tmp_path, None)
    op = ops.Opaque("tflite", "CUMSUM", b"", 0, X.shape, "it is a scan")
    with pytest.raises(InputError, match=r"'sums' \(CUMSUM\).*Export the model as ONNX"):
        hexagon().compile(zoo.graph_of({"out": named(build.apply(op, X), "sums")}), tmp_path, None)
