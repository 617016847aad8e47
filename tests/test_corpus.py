"""Real models, end to end. benchmarks/ has the long runs."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from camshaft.execute import reference
from camshaft.execute.source import Source
from tests.models import build, on_every_target, step, step_db
from tests.needs import need_extra

ROOT = Path(__file__).parents[1]


@pytest.fixture
def suite(corpus, monkeypatch):
    monkeypatch.setenv("CAMSHAFT_CORPUS", str(corpus))
    return ROOT / "benchmarks/suite"


@on_every_target
def test_a_detector_builds_with_no_fallback(suite, tmp_path, target):
    """Hexagon's build has the default settings, and so goes through the whole search."""
    effort = "normal" if target == "sa8775p" else "quick"
    bundle = build(suite / "fastestdet.toml", target, tmp_path, no_fallback=True, effort=effort)
    if effort == "normal":
        plain, *_, last = bundle.manifest["search"]["steps"]
        assert bundle.met and last["cycles"] < plain["cycles"] / 2
    accuracy = bundle.manifest["accuracy"]
    assert accuracy["reference"] == pytest.approx(19.5, abs=0.1)
    assert accuracy["drop"] < 1.5
    assert accuracy["exact"] == (target != "sa8775p")
    assert max(part["max_error"] for part in step(bundle, "legalize")["outputs"]) < 1e-4


def test_the_resnet18_example(corpus, tmp_path):
    need_extra("huggingface_hub", "examples")
    need_extra("safetensors", "examples")
    example, images = ROOT / "examples/resnet18", corpus / "data/imagenet"
    runpy.run_path(str(example / "export.py"))["export"](tmp_path / "resnet18.onnx")
    (tmp_path / "recipe.toml").write_bytes((example / "recipe.toml").read_bytes())
    data = {key: images / key for key in ("calibration", "validation")}
    bundle = build(tmp_path / "recipe.toml", labels=images / "validation_labels.csv", **data)
    assert bundle.manifest["accuracy"]["reference"] == pytest.approx(80.4, abs=0.21)
    assert bundle.manifest["accuracy"]["drop"] <= 1.5
    assert bundle.manifest["profile"]["macs"] == 1_814_073_344
    assert bundle.manifest["fallback"] == []


@on_every_target
def test_a_quantized_model_keeps_its_numbers(corpus, tmp_path, target):
    model = corpus / "models/mlperf_tiny/vww_int8.tflite"
    bundle, source = build(model, target, tmp_path, no_fallback=True), Source(model, {})
    (x,) = source.graph.inputs
    feeds = {x.name: np.random.default_rng(1).integers(-128, 128, x.shape, np.int8)}
    for name, wanted in source.run(feeds).items():
        np.testing.assert_array_equal(bundle.run(feeds)[name], wanted, strict=True)
        np.testing.assert_array_equal(reference.run(source.graph, feeds)[name], wanted)
    assert bundle.met and step_db(bundle, "store") == 200
