"""The gate fails a bundle that computes something else, is damaged or is not met."""

import json
import shutil
from itertools import count

import numpy as np
import pytest

from camshaft.bundle.attach import measure
from camshaft.bundle.compare import Limits, compare
from tests.formats.onnx.making import noise
from tests.logs.samples import TIMES, saved
from tests.models import build, kernel, save

TEXT = """(float[1,3,4,4] x) => (float[1,{width}] {y}) {{
    flat = Flatten(x)
    hidden = Gemm<transB=1>(flat, w0)
    active = Relu(hidden)
    {y} = Gemm<transB=1>(active, w1)
}}"""
HEADS = {
    "ranked": ("float[1,8] y, int64[1,8] i", "y, i = TopK(z, c)", np.array([8]), 40),
    "unlike": ("float[1,2] y", "y = Mul(z, c)", np.float32([300, 0.05]), 2),
}
SAMPLES = noise(600, 3, 4, 4, seed=5)


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    root, numbers = tmp_path_factory.mktemp("builds"), count()

    def made(samples=SAMPLES[:300], nudge=0.0, y="y", width=6, **options):
        (folder := root / str(next(numbers))).mkdir()
        last = kernel(width, 24) + np.float32(nudge) * kernel(width, 24, seed=9)
        model = save(folder, TEXT.format(y=y, width=width), w0=kernel(24, 48), w1=last)
        return build(model, "orin-dla", calibration=samples, worst_samples=0, **options).path

    return made


@pytest.fixture(scope="module")
def old(make):
    return make(max_latency="2ms")


def failed(old, new, **limits):
    checks = compare(old, new, Limits(**limits)).checks
    return {check.name: check.basis for check in checks if check.failed and check.unit == "faults"}


@pytest.mark.parametrize(
    "changes",
    [
        {"samples": SAMPLES[300:]},
        {"precision": "fp16"},
        {"y": "renamed", "samples": SAMPLES[300:]},
        {"preprocess": {"divide": 255, "channels": "rgb"}},
    ],
    ids=["other samples", "another precision", "another export", "the same in other words"],
)
def test_honest_builds_of_one_model_raise_no_alarm(make, old, changes):
    new = make(**changes)
    assert failed(old, new) == failed(new, old) == {}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nudge": 0.2}, "dB from the old"),
        ({"samples": SAMPLES[:300] / 4}, "On the old bundle's stored inputs"),
        ({"width": 7}, "outputs were float32 1x6, and are float32 1x7"),
        ({"preprocess": {"channels": "bgr"}}, "preprocessing differs"),
    ],
    ids=["weights", "range", "shape", "preprocessing"],
)
def test_another_function_fails_unless_it_is_allowed(make, old, changes, cause):
    new = make(**changes)
    assert cause in failed(old, new)["function"]
    assert failed(old, new, allow_unlike=True) == {}


def test_one_stored_input_is_enough_for_other_weights(make, monkeypatch):
    monkeypatch.setattr("camshaft.bundle.probe.MOST_BYTES", 0)
    old, honest, other = make(), make(SAMPLES[300:]), make(nudge=2)
    assert failed(old, honest) == {} and "function" in failed(old, other)


@pytest.mark.parametrize("stored_bytes", [0, 1 << 20])
@pytest.mark.parametrize("head", HEADS)
def test_ranked_rows_and_small_values_are_judged_for_what_they_are(
    tmp_path, monkeypatch, head, stored_bytes
):
    monkeypatch.setattr("camshaft.bundle.probe.MOST_BYTES", stored_bytes)
    outputs, node, constant, width = HEADS[head]
    text = f"(float[1,48] x) => ({outputs}) {{ z = Gemm<transB=1>(x, w) {node} }}"

    def made(name, weights, samples):
        (folder := tmp_path / name).mkdir()
        model = save(folder, text, w=weights, c=constant)
        return build(model, "orin-gpu", calibration=samples.reshape(-1, 48)).path

    weights = kernel(width, 48)
    old, honest = made("old", weights, SAMPLES[:100]), made("honest", weights, SAMPLES[100:200])
    weights[1:] *= -1
    assert "function" not in failed(old, honest)
    assert "function" in failed(old, made("other", weights, SAMPLES[:100]))


@pytest.mark.parametrize("name", ["model.onnx", "model.qdq.onnx", "scored.json", "build.sh"])
def test_a_missing_or_changed_file_fails(old, tmp_path, name):
    new = shutil.copytree(old, tmp_path / "new")
    (new / name).write_text("other")
    assert failed(old, new, allow_unlike=True) == {"files": f"{name} has changed."}
    (new / name).unlink()
    assert failed(old, new) == {"files": f"{name} is missing."}


@pytest.mark.parametrize(("doubts", "verdict"), [([], "missed"), (["Too few."], "unproven")])
def test_a_bundle_that_is_not_met_fails_even_against_itself(old, tmp_path, doubts, verdict):
    new = shutil.copytree(old, tmp_path / "new")
    manifest = json.loads((new / "manifest.json").read_text()) | {"met": False}
    manifest["budgets"][0] |= {"met": False, "doubts": doubts}
    (new / "manifest.json").write_text(json.dumps(manifest))
    assert f"max_drop is {verdict}" in failed(new, new)["verdict"] and failed(new, old) == {}


def test_a_latency_budget_that_the_board_misses_fails(old, tmp_path):
    new = shutil.copytree(old, tmp_path / "new")
    measure([saved(tmp_path, TIMES)], new)
    assert "On a board it takes 3.00 ms" in failed(old, new)["verdict"]


def test_a_quick_call_does_not_excuse_a_slow_profile(old, tmp_path):
    new = shutil.copytree(old, tmp_path / "new")
    measure([saved(tmp_path, '[{"latencyMs": 0.001}]', "cold")], new, [25])
    measure([saved(tmp_path, '[{"count": 9}, {"name": "a", "averageMs": 7}]', "hot")], new, [105])
    assert "On a board it takes 7.00 ms" in failed(old, new)["verdict"]
