"""The suite's recipes give the float scores that were measured apart from this package."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from camshaft import data, demo
from camshaft.config import read_toml
from camshaft.demo.scenes import write_scenes

SUITE = Path(__file__).parents[2] / "benchmarks" / "suite"


def float_score(model, validation, labels, preprocess, metric):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    inputs = [data.InputSpec(i.name, tuple(i.shape), np.dtype("f4")) for i in session.get_inputs()]
    samples = data.open_samples(validation, inputs, data.Preprocess(**preprocess))
    metric = data.open_metric(data.MetricSettings(**metric), labels, samples, SUITE)
    names = [output.name for output in session.get_outputs()]
    runs = ((s, dict(zip(names, session.run(None, s.feeds), strict=True))) for s in samples)
    return metric.score([metric.record(*run) for run in runs])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("espnet", 58.8), ("twinlitenet", 89.9), ("yolox_nano", 33.8), ("fastestdet", 19.5)],
)
def test_float_scores(corpus, name, expected):
    recipe = read_toml(SUITE / f"{name}.toml")
    keys = ("model", "validation", "labels")
    paths = [recipe[key].replace("${CAMSHAFT_CORPUS}", str(corpus)) for key in keys]
    score = float_score(*paths, recipe["preprocess"], recipe["metric"])
    assert score == pytest.approx(expected, abs=0.1)


def test_the_demos_model_segments_the_demos_scenes(tmp_path):
    write_scenes(tmp_path, 12, seed=1)
    model = Path(demo.__path__[0]) / "road.onnx"
    assert model.stat().st_size < 500_000
    assert float_score(model, tmp_path / "images", tmp_path / "masks", {}, {}) > 95
