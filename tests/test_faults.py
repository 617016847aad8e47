"""The ways in which tools of this kind fail their users, each with its right result."""

import tracemalloc

import numpy as np
import pytest

from camshaft import InputError
from camshaft.execute import reference
from camshaft.formats import onnx
from camshaft.ir import ops
from camshaft.passes import simplify
from tests.formats.onnx.making import noise
from tests.models import (
    build,
    classifier,
    kernel,
    on_every_target,
    run_onnx,
    samples,
    save,
    snr_db,
    step,
    step_db,
    worst_snr_db,
)

F32 = np.float32


def stored_graph(bundle):
    return simplify(onnx.read(bundle.path / bundle.manifest["files"]["qdq"]))


def assert_simplified_alike(model, feeds):
    graph = simplify(onnx.read(model))
    for name, wanted in run_onnx(model, feeds).items():
        np.testing.assert_allclose(reference.run(graph, feeds)[name], wanted, 1e-5, 1e-5)
    return graph


@on_every_target
def test_boxes_and_scores_each_have_a_scale_and_a_verdict(tmp_path, target):
    text = """(float[1,8,6,6] x) => (float[1,7,6,6] y) {
        raw = Conv(x, wb)  unit = Sigmoid(raw)  boxes = Mul(unit, size)
        logits = Conv(x, ws)  scores = Sigmoid(logits)
        y = Concat<axis=1>(boxes, scores)
    }"""
    model = save(tmp_path, text, wb=kernel(4, 8, 1, 1), ws=kernel(3, 8, 1, 1), size=F32(640))
    inputs = samples(1, 8, 6, 6)
    bundle = build(model, target, calibration=inputs)
    wanted, found = run_onnx(model, inputs[0])["y"], bundle.run(inputs[0])["y"]
    assert abs(found - wanted)[:, 4:].max() < 0.03
    for entry in bundle.manifest["accuracy"]["steps"]:
        assert [part["slice"] for part in entry["outputs"]] == [[1, 0, 4], [1, 4, 7]]
    assert step_db(bundle, "compile") > 28


@on_every_target
def test_a_bias_beside_tiny_weights_does_not_overflow(tmp_path, target):
    text = """(float[1,4,4,4] x) => (float[1,4,4,4] y, float[1,4,4,4] z) {
        y = Conv(x, w, b)  c = Conv(x, v)  z = BatchNormalization(c, gamma, b, mean, var)
    }"""
    tiny, ones = F32([1e-7, 1, 1, 1]), np.ones(4, F32)
    constants = {"b": F32([5, 0, 0, 0]), "gamma": tiny, "mean": 0 * ones, "var": ones}
    w, v = kernel(4, 4, 1, 1) * tiny[:, None, None, None], kernel(4, 4, 1, 1, seed=1)
    inputs = samples(1, 4, 4, 4)
    bundle = build(save(tmp_path, text, w=w, v=v, **constants), target, calibration=inputs)
    for output in bundle.run(inputs[0]).values():
        np.testing.assert_allclose(output[:, 0], 5, atol=0.06)
    assert step_db(bundle, "compile") > 28
    for node in stored_graph(bundle).nodes:
        if isinstance(node.op, ops.Conv):
            weights, bias = (abs(x.value.astype(np.int64)) for x in node.inputs[1:])
            assert (bias + 255 * weights.sum(axis=(1, 2, 3))).max() < 2**31


def test_a_dot_product_does_not_saturate(tmp_path):
    text = "(float[1,2,1,1] x) => (float[1,1,1,1] y) { y = Conv(x, w) }"
    model = save(tmp_path, text, w=np.full((1, 2, 1, 1), 127, F32))
    full = np.full((1, 2, 1, 1), 255, F32)
    assert build(model, calibration=[full, 0 * full]).run(full)["y"].item() == 64770


def test_shared_constants_are_quantized_for_each_reader(tmp_path):
    text = """(float[1,4,4,4] x) => (float[1,4,4,4] b0, float[1,4,4,4] y) {
        b0 = Conv(x, w, b)  loud = Mul(x, ten)  wide = Abs(loud)  y = Conv(wide, w, b)
    }"""
    model = save(tmp_path, text, w=kernel(4, 4, 1, 1), b=noise(4), ten=F32(10))
    inputs = samples(1, 4, 4, 4)
    bundle = build(model, calibration=inputs)
    assert worst_snr_db(model, bundle, inputs) > 30
    layers = [x for x in stored_graph(bundle).nodes if isinstance(x.op, ops.Conv)]
    assert len({x.inputs[2].element.scale for x in layers}) == 2


@on_every_target
def test_thirty_residual_blocks_are_equal_to_the_artifact_or_the_gap_is_told(tmp_path, target):
    blocks = " ".join(f"c{i} = Conv(x{i}, w) x{i + 1} = Add(x{i}, c{i})" for i in range(30))
    text = f"(float[1,8,4,4] x0) => (float[1,8,4,4] x30) {{ {blocks} }}"
    halves = np.round(noise(8, 8, 1, 1)) / F32(32)  # many sums land on a tie
    bundle = build(save(tmp_path, text, w=halves), target, calibration=samples(1, 8, 4, 4))
    exact = target != "sa8775p"
    assert bundle.manifest["accuracy"]["exact"] == exact
    assert ("bit for bit" if exact else "the simulator") in step(bundle, "compile")["detail"]


def nine_times(folder, operator):
    chain = " ".join(
        f"c{i} = Conv(x{i}, w) x{i + 1} = {operator.format(f'c{i}')}" for i in range(9)
    )
    text = f"(float[1,4,4,4] x0) => (float[1,4,4,4] x9) {{ {chain} }}"
    return save(folder, text, w=kernel(4, 4, 1, 1), grid=np.tanh(noise(1, 4, 4, 2)))


@pytest.mark.parametrize(
    ("target", "operator"),
    [(target, 'GridSample<mode="bicubic">({}, grid)') for target in ("cpu", "sa8775p")],
)
def test_no_fallback_is_silent(tmp_path, target, operator):
    model, inputs = nine_times(tmp_path, operator), samples(1, 4, 4, 4)
    bundle = build(model, target, calibration=inputs)
    fallback, latency = bundle.manifest["fallback"], bundle.manifest["latency"]
    assert [entry["node"] for entry in fallback] == [f"x{i + 1}" for i in range(9)]
    assert all(x["reason"] and x["cost_ms"] > 0 and x["boundary_bytes"] for x in fallback)
    assert latency["ms"] >= latency["fallback_ms"] > 0
    assert bundle.run(inputs[0])["x9"].shape == (1, 4, 4, 4)
    with pytest.raises(InputError, match=r"no-fallback.*'x1'"):
        build(model, target, calibration=inputs, no_fallback=True)


def test_shape_arithmetic_is_folded_away(tmp_path):
    text = """(float[N,4,3,3] x) => (float[N,36] y) {
        c = Conv(x, w)  shape = Shape(c)  batch = Slice(shape, zero, one)
        target = Concat<axis=0>(batch, rest)  y = Reshape(c, target)
    }"""
    model = save(tmp_path, text, w=kernel(4, 4, 1, 1), zero=[0], one=[1], rest=[-1])
    graph = assert_simplified_alike(model, {"x": noise(1, 4, 3, 3)})
    assert {node.op.label for node in graph.operations} == {"Transpose", "Conv", "Reshape"}


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-512"])
def test_a_mean_past_the_vendors_limit_stays_on_the_npu(tmp_path, target):
    text = "(float[1,256,400] x) => (float[1,1,1] y) { y = ReduceMean<axes=[1,2]>(x) }"
    inputs = [x + shift for shift, x in enumerate(samples(1, 256, 400, count=4))]
    model = save(tmp_path, text)
    bundle = build(model, target, calibration=inputs, no_fallback=True)
    assert worst_snr_db(model, bundle, inputs) > 30


LAYOUTS = {
    "equal sizes": "c = Conv(x, w)  z = Reshape(c, flat)  s = Reshape(z, cube)  out = Add(s, y)",
    "shuffle": """c = Conv(x, w)  a = Reshape(c, five)  b = Transpose<perm=[0,2,1,3,4]>(a)
        s = Reshape(b, cube)  d = Conv<group=4>(s, depthwise)  out = Add(d, y)""",
    "mixed": """c = Conv(x, w)  t = Transpose<perm=[0,3,1,2]>(y)  r = Reshape(t, flat)
        s = Reshape(r, cube)  out = Add(c, s)""",
}


@on_every_target
@pytest.mark.parametrize("case", LAYOUTS)
def test_no_layout_slips(tmp_path, case, target):
    text = f"(float[1,4,4,4] x, float[1,4,4,4] y) => (float[1,4,4,4] out) {{ {LAYOUTS[case]} }}"
    shapes = {"flat": [1, 16, 4], "cube": [1, 4, 4, 4], "five": [1, 2, 2, 4, 4]}
    model = save(tmp_path, text, w=kernel(4, 4, 1, 1), depthwise=kernel(4, 1, 1, 1), **shapes)
    inputs = [{"x": x, "y": x[:, ::-1, ::-1].copy()} for x in samples(1, 4, 4, 4)]
    assert_simplified_alike(model, inputs[0])
    assert step_db(build(model, target, calibration=inputs), "compile") > 28


def test_algebra_is_careful(tmp_path):
    text = """(float[1,8] x) => (float[1,8] ratio, float[1,8] twice) {
        r = Relu(x)  guarded = Add(r, epsilon)  ratio = Div(r, guarded)
        once = Clip(x, c0, c1)  twice = Clip(once, c2, c3)
    }"""
    model = save(tmp_path, text, epsilon=F32(1e-9), **{f"c{i}": F32(i) for i in range(4)})
    inputs = samples(1, 8)
    assert_simplified_alike(model, {"x": inputs[0]})
    outputs = build(model, calibration=inputs).run(inputs[0])
    assert np.isfinite(outputs["ratio"]).all()
    np.testing.assert_allclose(outputs["twice"], 2, atol=1e-6)


def test_memory_is_flat_in_the_samples(tmp_path):
    text = "(float[1,3,96,96] x) => (float[1,4,1,1] y) { c = Conv(x, w) y = GlobalMaxPool(c) }"
    model = save(tmp_path, text, w=kernel(4, 3, 3, 3))

    def peak_bytes(count):
        tracemalloc.start()
        build(model, calibration=(noise(1, 3, 96, 96, seed=seed) for seed in range(count)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak_bytes(2)  # imports and caches; from 128 samples on, the probes are full
    assert peak_bytes(400) < peak_bytes(130) + 0.05 * 270 * 3 * 96 * 96 * 4


def test_a_sample_with_nan_is_named(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    for index, x in enumerate(samples(1, 3, 16, 16, count=9)):
        np.save(folder / f"frame{index}.npy", x * (np.nan if index == 7 else 1))
    with pytest.raises(InputError, match=r"frame7\.npy.*NaN"):
        build(classifier(tmp_path), calibration=folder)


@on_every_target
def test_a_tensor_that_is_all_zero_has_a_finite_scale(tmp_path, target):
    text = """(float[1,4,4,4] x) => (float[1,4,4,4] y) {
        c = Conv(x, w, low)  dead = Relu(c)  d = Conv(dead, w)  y = Add(d, x)
    }"""
    model = save(tmp_path, text, w=kernel(4, 4, 1, 1), low=np.full(4, -100, F32))
    bundle = build(model, target, calibration=samples(1, 4, 4, 4))
    scales = [np.array(x.element.scale) for x in stored_graph(bundle).nodes if x.element.quantized]
    assert all(np.all(np.isfinite(scale) & (scale > 0)) for scale in scales)
    assert step_db(bundle, "compile") > 35


MASKS = {
    "constant": ("float[1,8,8] unused", "masked = Add(logits, causal)"),
    "input": ("float[1,8,8] mask", "masked = Add(logits, mask)"),
    "where": ("bool[1,8,8] hidden", "masked = Where(hidden, lowest, logits)"),
    "product": ("float[1,8,8] flags", "m = Mul(flags, huge)  masked = Add(logits, m)"),
}


@on_every_target
@pytest.mark.parametrize("case", MASKS)
def test_an_attention_mask_does_not_swamp_the_logits(tmp_path, case, target):
    declared, masking = MASKS[case]
    text = f"""(float[1,8,8] x, {declared}) => (float[1,8,8] y) {{
        k = Transpose<perm=[0,2,1]>(x)  q = MatMul(x, w)  logits = MatMul(q, k)
        {masking}  p = Softmax(masked)  y = MatMul(p, x)
    }}"""
    hidden = np.triu(np.ones((1, 8, 8), bool), 1)
    causal = np.where(hidden, F32(-np.inf), F32(0))
    constants = {"causal": causal, "lowest": F32(-np.inf), "huge": F32(-1e9)}
    model = save(tmp_path, text, w=kernel(8, 8) / 3, **constants)
    name = declared.split()[1]
    given = {"mask": causal, "hidden": hidden}.get(name, hidden.astype(F32))
    inputs = [{"x": x, name: given} for x in samples(1, 8, 8)]
    bundle = build(model, target, calibration=inputs, no_fallback=True)
    assert worst_snr_db(model, bundle, inputs) > 26
    assert step_db(bundle, "compile") > 24


@on_every_target
def test_softmax_sums_to_one(tmp_path, target):
    text = "(float[1,16] x) => (float[1,10] y) { z = Gemm<transB=1>(x, w)  y = Softmax(z) }"
    bundle = build(save(tmp_path, text, w=2 * kernel(10, 16)), target, calibration=samples(1, 16))
    for x in samples(1, 16, seed=500):
        assert abs(bundle.run(3 * x)["y"].sum() - 1) <= 10 / 2 / 255


def test_a_decomposed_layer_norm_is_fused_and_the_float_time_is_shown(tmp_path):
    text = """(float[1,16,8,8] x) => (float[1,16,8,8] y) {
        c = Conv(x, w)  mean = ReduceMean<axes=[1]>(c)  d = Sub(c, mean)  square = Pow(d, two)
        variance = ReduceMean<axes=[1]>(square)  v = Add(variance, epsilon)  root = Sqrt(v)
        n = Div(d, root)  g = Mul(n, gain)  y = Conv(g, w)
    }"""
    constants = {"two": F32(2), "epsilon": F32(1e-5), "gain": noise(1, 16, 1, 1)}
    model = save(tmp_path, text, w=kernel(16, 16, 1, 1), **constants)
    bundle = build(model, calibration=samples(1, 16, 8, 8))
    work = [x.op.label for x in stored_graph(bundle).operations]
    assert [x for x in work if x not in ("Convert", "Transpose")] == ["Conv", "LayerNorm", "Conv"]
    assert bundle.manifest["float_latency"]["source"] == "measured"
    assert "Source model" in (bundle.path / "report.html").read_text()


def with_an_offset(folder, width=8, side=8):
    """The third layer has a large offset, which no factor can take out of its range."""
    layer = "conv{1} = Conv(x{0}, w{0}, b{0})  x{1} = Clip(conv{1}, low, high)"
    chain = " ".join(layer.format(i, i + 1) for i in range(5))
    tensor = f"float[1,{width},{side},{side}]"
    text = f"({tensor} x0) => ({tensor} x5) {{ {chain} }}"
    turns = [np.linalg.qr(noise(width, width, seed=i))[0].astype(F32) for i in range(5)]
    biases = np.zeros((5, width), F32)
    biases[2] = 300
    biases[3] = -turns[3] @ biases[2]
    constants = {f"w{i}": turns[i][:, :, None, None] for i in range(5)}
    constants |= {"low": F32(-1000), "high": F32(1000)}  # or the five would be merged into one
    return save(folder, text, **constants, **{f"b{i}": biases[i] for i in range(5)})


@on_every_target
def test_the_layer_with_outliers_is_named_and_only_it_is_widened(tmp_path, target):
    model = with_an_offset(tmp_path, 96, 24)  # on less, converting costs more than 16 bits do
    inputs = samples(1, 96, 24, 24)
    if target == "cpu":  # the same kernels, but a busy host's timings cannot sway the search
        target = "cpu-aarch64"
    bundle = build(model, target, calibration=inputs, effort="normal")
    assert bundle.manifest["accuracy"]["sensitivity"][0]["node"] == "conv3"
    assert bundle.manifest["precision"]["wide_tensors"] == ["conv3"]
    assert bundle.manifest["precision"]["wide_nodes"] == ["conv3", "conv4"]
    assert bundle.met
    assert snr_db(run_onnx(model, inputs[0])["x5"], bundle.run(inputs[0])["x5"]) > 20


def test_another_build_of_the_front_can_be_picked(tmp_path):
    options = {"calibration": samples(1, 8, 8, 8), "effort": "normal"}
    model, target = with_an_offset(tmp_path), "ethos-u55-128"
    fastest = build(model, target, **options).manifest["search"]["front"][0]
    assert not fastest["chosen"] and not fastest["met"]
    picked = build(model, target, pick=1, **options)
    assert picked.manifest["search"]["front"][0] == fastest | {"chosen": True}
    assert picked.manifest["latency"]["cycles"] == fastest["cycles"] and not picked.met
    with pytest.raises(InputError, match="--pick 99: the Pareto front ends at build"):
        build(model, target, pick=99, **options)
    with pytest.raises(InputError, match="neither --effort quick"):
        build(model, target, pick=1, **options | {"effort": "quick"})


def test_a_tiny_channel_before_a_gate_survives_at_16_bits(tmp_path):
    text = """(float[1,8,8,8] x) => (float[1,8,8,8] y) {
        c = Conv(x, w)  s = Sigmoid(c)  m = Mul(c, s)  y = Conv(m, back)
    }"""
    sizes = np.array([100] * 7 + [0.02], F32)
    w, back = kernel(8, 8, 1, 1) * sizes[:, None, None, None], kernel(8, 8, 1, 1)
    model = save(tmp_path, text, w=w, back=back / sizes[:, None, None])
    inputs = samples(1, 8, 8, 8)
    bundle = build(model, "ethos-u55-128", calibration=inputs, effort="normal", max_drop=0.1)
    assert bundle.met and bundle.manifest["precision"]["wide_nodes"]
