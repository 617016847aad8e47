"""The verdict is that of the file that ships."""

import numpy as np
import pytest

from camshaft.backends.hexagon import Hexagon
from camshaft.backends.nvidia import Nvidia
from camshaft.bundle.verify import verify
from camshaft.flow import shipped
from camshaft.flow.explore import uniform
from tests import models
from tests.backends.nvidia.test_bundles import faults


def barometer(folder, outputs=1, mean=1013.0):
    """A regressor on readings that vary by about one of FP16's steps, and 200 of them."""
    text = f"""(float[1,16] x) => (float[1,{outputs}] y) {{
        centred = Sub(x, mean)  hidden = Gemm(centred, w0)  active = Relu(hidden)
        y = Gemm(active, w1)
    }}"""
    weights = {"w0": models.noise(16, 32), "w1": models.noise(32, outputs, seed=1)}
    path = models.save(folder, text, mean=np.asarray(mean, np.float32), **weights)
    return path, [np.float32(mean) + x * np.float32(0.4) for x in models.samples(1, 16, count=200)]


@pytest.mark.parametrize("target", ["sa8775p", "orin-dla", "orin-gpu"])
def test_an_fp16_build_is_scored_and_run_with_its_rounding(target, tmp_path):
    model, readings = barometer(tmp_path, outputs=8)
    bundle = models.build(model, target, calibration=readings, precision="fp16")
    assert bundle.manifest["verdict"] == "missed" and bundle.manifest["sound"]
    assert models.worst_snr_db(model, bundle, readings) < 12
    assert models.step_db(bundle, "quantize") < 12 > models.step_db(bundle, "compile")


@pytest.mark.parametrize("target", ["orin-dla", "orin-gpu"])
@pytest.mark.parametrize("mean", [1013.0, np.linspace(900, 1100, 16)], ids=["one", "each"])
def test_orin_reads_in_float32_an_input_that_fp16_cannot_resolve(target, mean, tmp_path):
    model, readings = barometer(tmp_path, mean=mean)
    bundle = models.build(model, target, calibration=readings, effort="normal")
    assert bundle.met and faults(bundle) == [] and verify(bundle.path).ok
    assert bundle.manifest["io"]["inputs"][0]["dtype"] == "float32"
    assert models.worst_snr_db(model, bundle, readings) > 20 < models.step_db(bundle, "compile")


@pytest.mark.parametrize("target", ["orin-dla", "orin-gpu"])
def test_orin_gives_in_float32_an_output_that_fp16_cannot_resolve(target, tmp_path):
    text = "(float[1,16] x) => (float[1,4] y) { change = Gemm(x, w)  y = Add(change, usual) }"
    model = models.save(tmp_path, text, w=models.noise(16, 4) / 8, usual=np.float32(1013))
    inputs = models.samples(1, 16, count=200)
    bundle = models.build(model, target, calibration=inputs, effort="normal")
    assert bundle.met and faults(bundle) == [] and models.step_db(bundle, "compile") > 20


def regressor(folder, outputs):
    model, _ = barometer(folder, outputs, mean=0)
    return model, models.samples(1, 16, count=200)


def spoil(monkeypatch, change, samples=None):
    """A compiler that changes each output, and an artifact that is too slow for more samples."""
    real = Nvidia.run_artifact

    def spoilt(*arguments):
        return [{name: change(y) for name, y in each.items()} for each in real(*arguments)]

    monkeypatch.setattr(Nvidia, "run_artifact", spoilt)
    if samples:
        monkeypatch.setattr(shipped, "_affordable", lambda *_: samples)


def with_noise(size):
    random = np.random.default_rng(0)
    return lambda y: y + size * random.standard_normal(y.shape, np.float32)


def spread(model, inputs):
    return np.std([models.run_onnx(model, x)["y"] for x in inputs])


@pytest.mark.parametrize("samples", [None, 16], ids=["on every sample", "on a few"])
@pytest.mark.parametrize("outputs", [1, 8])
def test_an_artifact_that_loses_more_than_the_budget_misses_it(
    outputs, samples, tmp_path, monkeypatch
):
    model, inputs = regressor(tmp_path, outputs)
    spoil(monkeypatch, with_noise(0.2 * spread(model, inputs)), samples)
    manifest = models.build(model, "orin-gpu", calibration=inputs).manifest
    assert manifest["verdict"] == "missed" and manifest["sound"]
    *_, stored, _ = manifest["accuracy"]["steps"]
    assert stored["score"] > 99.5 and manifest["accuracy"]["result"] == pytest.approx(96, abs=2)
    assert (manifest["accuracy"]["executor"] == Nvidia.executor) == (samples is None)


@pytest.mark.parametrize("samples", [None, 3])
def test_one_wrong_value_fails_the_check_and_verify(samples, tmp_path, monkeypatch):
    model, inputs = regressor(tmp_path, 1)
    spoil(monkeypatch, np.negative, samples)
    bundle = models.build(model, "orin-gpu", calibration=inputs)
    assert not bundle.manifest["sound"] and bundle.manifest["accuracy"]["result"] < 50
    assert "failed its check" in verify(bundle.path).problems[0]


def test_noise_that_chance_explains_costs_nothing(tmp_path, monkeypatch):
    model, inputs = regressor(tmp_path, 1)
    spoil(monkeypatch, with_noise(0.01 * spread(model, inputs)), samples=3)
    accuracy = models.build(model, "orin-gpu", calibration=inputs).manifest["accuracy"]
    assert accuracy["result"] == accuracy["steps"][-2]["score"] > 99.5


@pytest.mark.parametrize("samples", [None, 8], ids=["on every sample", "on a few"])
@pytest.mark.parametrize("by_function", [False, True])
def test_a_task_is_not_met_by_a_noisy_artifact(by_function, samples, tmp_path, monkeypatch):
    model, inputs = regressor(tmp_path, 10)
    fresh = models.samples(1, 16, count=300, seed=1000)
    labels = [int(models.run_onnx(model, x)["y"].argmax()) for x in fresh]

    def top1(run):
        return 100 * np.mean(
            [run(x)["y"].argmax() == y for x, y in zip(fresh, labels, strict=True)]
        )

    (path := tmp_path / "labels.txt").write_text("\n".join(map(str, labels)))
    scoring = {"evaluate": top1} if by_function else {"validation": fresh, "labels": path}
    spoil(monkeypatch, with_noise(0.2 * spread(model, inputs)), samples)
    bundle = models.build(model, "orin-gpu", calibration=inputs, precision="fp16", **scoring)
    assert top1(bundle.run) > 99.5 and not bundle.met and bundle.manifest["sound"]
    if samples is None:
        assert bundle.manifest["verdict"] == "missed" and bundle.manifest["accuracy"]["drop"] > 5


def magnifier(folder, layers):
    """Each layer magnifies the steps of the last, so two right ways to round drift apart."""
    text, weights = "q0 = QuantizeLinear(x, fine, zero)  a0 = DequantizeLinear(q0, fine, zero)", {}
    for i in range(layers):
        weights[f"w{i}"] = (models.noise(32, 32, 1, 1, seed=i) * 40).clip(-127, 127).astype("i1")
        text += f"""
            v{i} = DequantizeLinear(w{i}, step, zero)  c{i} = Conv(a{i}, v{i})
            p{i} = QuantizeLinear(c{i}, coarse, zero)  d{i} = DequantizeLinear(p{i}, coarse, zero)
            t{i} = Tanh(d{i})  q{i + 1} = QuantizeLinear(t{i}, fine, zero)
            a{i + 1} = DequantizeLinear(q{i + 1}, fine, zero)"""
    scales = {"fine": np.float32(1 / 128), "coarse": np.float32(0.3), "step": np.float32(0.0137)}
    text = f"(float[1,32,6,6] x) => (float[1,32,6,6] a{layers}) {{ {text} }}"
    return models.save(folder, text, zero=np.int8(0), **scales, **weights)


def test_rounding_that_would_hide_any_fault_proves_nothing(tmp_path):
    inputs = models.samples(1, 32, 6, 6)
    manifest = models.build(magnifier(tmp_path, 14), "sa8775p", calibration=inputs).manifest
    assert manifest["sound"] and manifest["verdict"] == "unproven"
    assert "would hide any fault" in manifest["budgets"][0]["doubts"][0]


def test_a_quantized_models_own_rounding_raises_no_alarm(tmp_path, monkeypatch):
    model = magnifier(tmp_path, 6)
    bundle = models.build(model, "sa8775p", calibration=models.samples(1, 32, 6, 6))
    assert models.step_db(bundle, "compile") < 15 and bundle.met
    assert "own rounding" in models.step(bundle, "compile")["detail"]

    real = Hexagon.run_artifact
    monkeypatch.setattr(
        Hexagon,
        "run_artifact",
        lambda *a: [{k: y[:, ::-1] for k, y in x.items()} for x in real(*a)],
    )
    assert not models.build(model, "sa8775p").manifest["sound"]


def test_the_search_allows_for_an_artifact_that_loses_more_than_its_simulation(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(uniform, "rivals", lambda *_: ())  # as fast, on so small a model
    model, inputs = regressor(tmp_path, 8)
    options = {"calibration": inputs, "effort": "normal"}
    plain = models.build(model, "orin-dla", precision="w8a8", **options).manifest["accuracy"]
    spoil(monkeypatch, with_noise(spread(model, inputs) * (0.6 * plain["drop"] / 100) ** 0.5))
    options["max_drop"] = 1.1 * plain["expected"]["high"]
    assert not models.build(model, "orin-dla", precision="w8a8", **options).met
    bundle = models.build(model, "orin-dla", **options)
    assert bundle.met and bundle.manifest["precision"]["wide_nodes"]


def test_a_simulator_that_only_rounds_by_another_rule_loses_nothing(tmp_path):
    inputs = models.samples(1, 32, 6, 6)
    bundle = models.build(magnifier(tmp_path, 8), "ethos-u55-128", calibration=inputs)
    assert models.step_db(bundle, "store") < 22 and bundle.met
    assert "own rounding" in bundle.manifest["accuracy"]["expected"]["method"]
    assert not models.build(magnifier(tmp_path, 14), "ethos-u55-128", calibration=inputs).met


def test_auto_takes_fp16_where_weights_of_8_bits_lose_too_much(tmp_path):
    model, inputs = regressor(tmp_path, 8)
    bundle = models.build(model, "orin-dla", calibration=inputs, effort="normal", max_drop=1e-4)
    assert bundle.met and bundle.manifest["precision"]["name"] == "fp16"
    assert verify(bundle.path).ok
