"""Kernels that Qualcomm's compiler has no cost for: avoided, or else counted."""

import numpy as np
import onnx
import pytest

from camshaft.backends import ports
from camshaft.backends.hexagon import models, qnn
from camshaft.backends.hexagon.missing_ops import with_costed_kernels
from camshaft.execute import reference
from camshaft.ir import Window, build, ops
from camshaft.passes.legalize import legalize
from tests import zoo
from tests.backends.hexagon.test_backend import build_and_compare, hexagon, named
from tests.needs import need_extra

IMAGE = build.placeholder("x", (1, 16, 40, 8))
FEATURES = zoo.conv(IMAGE, 48, (1, 1))


@pytest.fixture(autouse=True)
def _qualcomm():
    need_extra("onnxruntime_qnn", "hexagon")


def pool(kernel, stride=(1, 1), pad=0):
    return build.apply(ops.AveragePool(Window(kernel, stride, pads=(pad,) * 4)), FEATURES)


def prelu(x):
    return build.binary("prelu", x, zoo.noise(x.shape[-1]))


def read_by_conv(x):
    return zoo.conv(x, 8, (1, 1))


FORMS = {
    "int8": {
        "pool_1_2": pool((1, 1), (2, 2)),
        "pool_9_4": pool((9, 9), (4, 4)),
        "pool_padded": pool((7, 7), pad=3),
        "pool_padded_strided": pool((4, 4), (2, 2), pad=1),
        "pool_oblong": pool((3, 2), (2, 2)),
        "pool_of_columns": pool((16, 1)),
        "pool_long": pool((2, 36)),
        "upsampled_prelu": prelu(zoo.conv_transpose(FEATURES, 2)),
        "input_prelu": prelu(IMAGE),
        "sequence_prelu": prelu(build.reshape(FEATURES, (1, -1, 48))),
        "minimum": build.binary("min", FEATURES, zoo.conv(IMAGE, 48, (1, 3), pads=(0, 1, 0, 1))),
        "thin_product": build.apply(ops.MatMul(), IMAGE, build.placeholder("y", (1, 16, 8, 40))),
    },
    "int16": {
        "pool": pool((16, 16), (2, 2)),
        "hardsigmoid": build.unary("hardsigmoid", FEATURES, 0.2, 0.5),
        "hardswish": build.unary("hardswish", IMAGE),
        "elu": build.unary("elu", FEATURES, 0.5),
        "odd_channels": read_by_conv(build.take(FEATURES, 3, range(1, 48, 2))),
        "odd_rows": read_by_conv(build.take(FEATURES, 1, range(1, 16, 2))),
        "more_channels": read_by_conv(build.pad(FEATURES, [(0, 0)] * 3 + [(8, 40)], 0.5)),
        "depthwise": zoo.conv(FEATURES, 48, (3, 5), groups=48, stride=(2, 2)),
    },
    "float16": {
        "padded_input": read_by_conv(zoo.conv(IMAGE, 32, (3, 3), pads=(1, 1, 1, 1))),
        "pooled_input": build.apply(ops.MaxPool(Window((3, 3), pads=(1, 1, 1, 1))), IMAGE),
        "minimum": build.binary("min", FEATURES, zoo.conv(IMAGE, 48, (1, 3), pads=(0, 1, 0, 1))),
        "capped": build.binary("min", FEATURES, zoo.noise(48)),
    },
}


def graph_of(dtype, **outputs):
    return zoo.retyped(zoo.graph_of({f"out_{k}": x for k, x in outputs.items()}), dtype)


def missing_ops(model):
    return qnn.compile_model(model, qnn.COUNTING.provider_options).estimate.missing_ops


@pytest.mark.parametrize("target", ["sa8295p", "sa8775p", "sa8797p"])
@pytest.mark.parametrize(("dtype", "share"), [("int8", 0.02), ("int16", 0.002), ("float16", 0.005)])
def test_known_forms_get_costed_kernels_that_compute_the_same(target, dtype, share, tmp_path):
    graph, runs = graph_of(dtype, **FORMS[dtype]), 4 if dtype == "float16" else 1
    made = build_and_compare(hexagon(target), graph, tmp_path, share, runs=runs)
    assert made.latency.uncosted == 0
    assert made.fallback == ()


@pytest.mark.parametrize("dtype", FORMS)
def test_the_forms_have_no_cost_as_they_are(dtype):
    core, _ = ports.strip_boundary(graph_of(dtype, **FORMS[dtype]))
    assert missing_ops(models.whole_model(core)) >= len(FORMS[dtype])


def test_any_8_bit_pool_stays_within_a_step():
    random = np.random.default_rng(0)
    pools = {}
    for index in range(30):
        kernel, stride = (tuple(random.integers(1, most, 2).tolist()) for most in (12, 5))
        pools[index] = pool(kernel, stride, int(random.integers(min(kernel))))
    backend = hexagon()
    graph = legalize(
        graph_of("int8", **{f"{k}": x for k, x in pools.items()}), backend.check_support
    )
    core, _ = ports.strip_boundary(graph)
    feeds = {x.name: x.element.store(zoo.noise(*x.shape)) for x in core.inputs}
    before, after = (reference.run(each, feeds) for each in (core, with_costed_kernels(core)))
    assert max(np.abs(before[x].astype(int) - after[x]).max() for x in before) <= 1


@pytest.mark.parametrize("target", ["sa7255p", "sa8775p"])
def test_what_remains_is_counted_and_named_with_or_without_a_counter(target, tmp_path):
    graph = graph_of("int16", wave=named(build.unary("sin", FEATURES), "phase"))
    made = hexagon(target).compile(graph, tmp_path, None)
    assert made.latency.uncosted == missing_ops((tmp_path / "model.onnx").read_bytes()) > 0
    assert any("Missing Ops" in note and "Sin ('phase')" in note for note in made.notes)


def test_cycles_past_the_counters_end_are_not_lost(tmp_path):
    def cycles(rows):
        x = build.placeholder("x", (1, rows, 128, 3))
        core, _ = ports.strip_boundary(graph_of("int8", y=zoo.conv(x, 3, (1, 128), groups=3)))
        model = models.whole_model(core)
        return qnn.compile_model(model, qnn.COUNTING.provider_options).estimate.cycles

    few, many = cycles(96), cycles(96 * 40)
    assert few < 2**32 < many / 2
    assert many == pytest.approx(40 * few, rel=0.02)


def test_a_count_of_cycles_with_its_top_bit_set_is_read_as_it_is(tmp_path):
    """The compiler writes it sign-extended to 64 bits."""
    cycles = 2_714_953_000
    rows = {"cycles": cycles - 2**32 + 2**64, "time us": round(cycles / 1497.6)}
    lines = (f"Simulated (Accelerator exec {name}),{value}" for name, value in rows.items())
    (path := tmp_path / "profile.csv").write_text("\n".join(["Event Identifier,Time", *lines]))
    assert qnn._estimate(path, 52).cycles == cycles


def test_the_wrapper_asks_no_more_of_a_runtime_than_its_source(tmp_path):
    """The plugin takes ONNX Runtime 1.24, which stops at IR version 13."""
    dilated = build.apply(ops.MaxPool(Window((2, 2), dilation=(3, 3))), FEATURES)
    made = hexagon().compile(graph_of("int8", y=read_by_conv(dilated)), tmp_path, None)
    roles = "context_model", "compiler_input"
    wrapper, source = (onnx.load(tmp_path / made.files[role]) for role in roles)
    assert made.fallback
    assert wrapper.ir_version == source.ir_version == 10
    assert {x.domain: x.version for x in wrapper.opset_import} == {"": 21, "com.microsoft": 1}
