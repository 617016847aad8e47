"""Numbers that no calibrated range holds come out right, from the bundle and from its artifact."""

import numpy as np
import pytest

from camshaft.bundle.bundle import run_artifact
from camshaft.formats.onnx import read
from camshaft.passes import simplify
from camshaft.quantize.statistics import calibrate
from camshaft.quantize.unquantized import kept_in_float
from tests.formats.onnx.making import noise, parse
from tests.models import build, kernel, run_onnx, samples, save, snr_db

F32, INF = np.float32, np.float32(np.inf)
LAYER = "t = Gemm<transB=1>(x, w)"
X = samples(16, 8, count=9)
W = kernel(4, 8)


def results(bundle, feeds):
    """Those of the simulator, and of the artifact."""
    graph = bundle._simulator.graph
    (exchange,) = run_artifact(bundle._backend, bundle.path, bundle._record, graph, [feeds])
    return bundle.run(feeds), exchange.outputs


def assert_close(wanted, found):
    """Sentinels are what they were, and the other values are within 25 dB."""
    sentinels = np.abs(wanted) >= 1e8
    np.testing.assert_allclose(found[sentinels], wanted[sentinels], rtol=1e-6)
    assert snr_db(wanted[~sentinels], found[~sentinels]) > 25


def rows(value):
    return np.where(np.arange(16)[:, None] % 4 == 0, F32(value), noise(16, 4))


SENTINELS = {
    "anchors": ("u = Add(t, c)  y = Sigmoid(u)", rows(INF)),
    "huge anchors": ("u = Add(t, c)  y = Sigmoid(u)", rows(np.finfo(F32).max)),
    "output": ("y = Add(t, c)", rows(-INF)),
    "where": ("y = Where(hidden, c, t)", F32(-1e9)),
    "masked maximum": ("u = Where(hidden, c, t)  y = ReduceMax<axes=[0]>(u)", -INF),
    "nearest": ("h = Cast<to=1>(hidden)  m = Mul(h, c)  u = Add(t, m)  y = Min(u, t)", F32(1e9)),
    "bias": ("y = Add(t, c)", F32([0, -1e9, 1, 1e9])),
    "bound": ("y = Min(t, c)", F32([INF, 0.5, INF, 1])),
    "joined": ("u = Concat<axis=0>(t, c)  y = Tanh(u)", np.full((1, 4), INF)),
}


def check_sentinel(folder, case, target, **options):
    nodes, constant = SENTINELS[case]
    text = f"(float[16,8] x, bool[16,4] hidden) => (float[m,4] y) {{ {LAYER}  {nodes} }}"
    model = save(folder, text, w=W, c=constant)
    feeds = [{"x": x, "hidden": noise(16, 4, seed=i) > 0.5} for i, x in enumerate(X)]
    bundle = build(model, target, calibration=feeds, **options)
    for found in results(bundle, feeds[0]):
        assert_close(run_onnx(model, feeds[0])["y"], found["y"])


@pytest.mark.parametrize("case", SENTINELS)
def test_a_sentinel_keeps_its_meaning(tmp_path, case):
    check_sentinel(tmp_path, case, "cpu")


SIZES = {
    "scaled": "unit = Sigmoid(t)  y = Mul(unit, f)",
    "bounded": "wide = Mul(t, many)  y = Min(wide, f)",
    "divided": "y = Div(t, f)",
    "through a layer": "u = Mul(t, f)  v = Relu(u)  y = MatMul(v, w)",
}


def check_size(folder, case, dtype, target, **options):
    text = f"""(float[16,8] x, {dtype}[1,4] size) => (float[16,n] y) {{
        {LAYER}  f = Cast<to=1>(size)  {SIZES[case]}
    }}"""
    model = save(folder, text, w=W, many=F32(800))
    feeds = [{"x": x, "size": np.full((1, 4), 640, F32 if dtype == "float" else dtype)} for x in X]
    bundle = build(model, target, calibration=feeds, **options)
    fresh = feeds[0] | {"size": np.array([[1920, 1080, 64, 48]], feeds[0]["size"].dtype)}
    for found in results(bundle, fresh):
        assert_close(run_onnx(model, fresh)["y"], found["y"])
    return bundle


@pytest.mark.parametrize(
    ("case", "dtype"), [*((case, "int64") for case in SIZES), ("scaled", "float")]
)
def test_a_size_is_not_clipped_to_the_one_that_was_calibrated(tmp_path, case, dtype):
    bundle = check_size(tmp_path, case, dtype, "cpu")
    assert any("'size'" in note for note in bundle.manifest["notes"])


@pytest.mark.parametrize(
    ("target", "precision"),
    [("ethos-u55-128", "auto"), ("sa8775p", "auto"), ("sa8775p", "fp16"), ("orin-dla", "fp16")],
)
def test_indices_sizes_and_sentinels_are_right_beside_an_npu(tmp_path, target, precision):
    text = f"""(float[16,8] x, int32[4] size, int32[2] at, float[4] place)
      => (float[16,4] boxes, float[16,4] costs, int32[2] next, int32[4] cells) {{
        {LAYER}  unit = Sigmoid(t)  f = Cast<to=1>(size)  boxes = Mul(unit, f)
        costs = Add(t, invalid)
        start = Mul(at, side)  next = Add(start, at)
        scaled = Mul(place, many)  whole = Cast<to=6>(scaled)  cells = Mod(whole, side)
    }}"""
    constants = {"invalid": rows(1e9), "side": np.int32(4099), "many": F32([7e3, 5e3, 3e3, 1e3])}
    model = save(tmp_path, text, w=W, **constants)
    small = {"size": np.full(4, 640, np.int32), "at": np.int32([1, 2])}
    feeds = [small | {"x": x, "place": x[0, :4]} for x in X]
    bundle = build(model, target, calibration=feeds, precision=precision)
    fresh = feeds[0] | {"size": np.int32([1920, 1080] * 2), "at": np.int32([500_001, 77])}
    fresh["place"] = 3 * fresh["place"]
    wanted = run_onnx(model, fresh)
    for found in results(bundle, fresh):
        for name in ("next", "cells"):
            np.testing.assert_array_equal(found[name], wanted[name], strict=True)
        for name in ("boxes", "costs"):
            assert_close(wanted[name], found[name])
    assert sum(entry["macs"] for entry in bundle.manifest["fallback"]) < 16 * W.size


def test_a_model_of_integers_alone_builds_for_hexagon(tmp_path):
    text = "(int64[2] t, int64[2] t0) => (int64[2] dt) { dt = Sub(t, t0) }"
    feeds = [{"t": np.array([i, 9 * i]), "t0": np.array([1, 2])} for i in range(8)]
    bundle = build(save(tmp_path, text), "sa8775p", calibration=feeds)
    late = {"t": np.array([2**50 + 33, 5]), "t0": np.array([2**50, 7])}
    assert [found["dt"].tolist() for found in results(bundle, late)] == [[33, -2]] * 2
    assert bundle.manifest["latency"]["ms"] >= bundle.manifest["latency"]["fallback_ms"] > 0


@pytest.mark.parametrize(
    ("declared", "nodes", "given"),
    [
        ("int8[16,4] z", "f = Cast<to=1>(z)  u = Add(t, f)", lambda x: (9 * x[:, :4]).astype("i1")),
        ("int64[16,4] z", "f = Cast<to=1>(z)  u = Mul(t, f)", lambda x: (x[:, :4] > 0) * 1),
        ("float[1,4] z", "u = Mul(t, z)", lambda x: x[:1, :4]),
        ("float[1,4] z", "u = Mul(t, large)", lambda x: x[:1, :4]),
    ],
)
def test_data_that_calibration_covers_is_still_quantized(declared, nodes, given):
    text = f"(float[16,8] x, {declared}) => (float[16,8] y) {{ {LAYER} {nodes} y = MatMul(u, w) }}"
    graph = simplify(read(parse(text, w=W, large=F32(32768))))
    assert not kept_in_float(graph, calibrate(graph, [{"x": x, "z": given(x)} for x in X]))


def counter(folder, dtype, count, target="cpu-aarch64"):
    """Calibrated on counts under 10, and a sample with counts in the thousands."""
    text = f"""(float[16,8] x, {dtype}[1,{count}] counts) => (float[16,4] y) {{
        {LAYER}  f = Cast<to=1>(counts)  u = MatMul(f, v)  y = Add(t, u)
    }}"""
    model, random = save(folder, text, w=W, v=noise(count, 4) / 50), np.random.default_rng(0)
    feeds = [{"x": x, "counts": random.integers(0, 10, (1, count), dtype)} for x in X]
    fresh = feeds[0] | {"counts": 500 * feeds[0]["counts"]}
    return model, build(model, target, calibration=feeds), fresh


@pytest.mark.parametrize(("dtype", "count"), [("int64", 300), ("uint16", 32)])
def test_counts_that_a_layer_reads_are_not_clipped(tmp_path, dtype, count):
    model, bundle, fresh = counter(tmp_path, dtype, count)
    assert_close(run_onnx(model, fresh)["y"], bundle.run(fresh)["y"])


def test_a_signal_of_integers_is_quantized_and_named(tmp_path):
    _, bundle, _ = counter(tmp_path, "int32", 2000)
    assert not bundle.manifest["fallback"]
    assert any("'counts' are taken for" in note for note in bundle.manifest["notes"])


@pytest.mark.parametrize("target", ["cpu-aarch64", "ethos-u55-128", "orin-dla", "sa8775p"])
def test_a_quotient_is_cut_to_the_right_whole_number(tmp_path, target):
    text = f"""(float[16,8] x, int32[64] i) => (float[16,4] t, float[64] low, int32[64] row) {{
        {LAYER}  f = Cast<to=1>(i)  ratio = Div(f, width)  low = Floor(ratio)
        row = Cast<to=6>(ratio)
    }}"""
    model, rows = save(tmp_path, text, w=W, width=F32(41)), np.arange(64, dtype=np.int32)
    feeds = [{"x": x, "i": 41 * rows + n} for n, x in enumerate(X)]
    for found in results(build(model, target, calibration=feeds), feeds[0]):
        assert found["low"].tolist() == found["row"].tolist() == rows.tolist()
