"""The suite's recipes give the float scores that were measured apart from this package."""

from pathlib import Path

import pytest

from camshaft import demo
from camshaft.demo.scenes import write_scenes
from camshaft.flow.job import open_job
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe

SUITE = Path(__file__).parents[2] / "benchmarks" / "suite"


def float_score(source, **options):
    recipe, folder = read_recipe(source, options | {"precision": "fp16"})
    job = open_job(recipe.model_copy(update={"calibration": None}), folder, None, Progress())
    records = [job.metric.record(x, job.source.run(x.feeds)) for x in job.validation]
    return job.metric.score(records)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("espnet", 58.8), ("twinlitenet", 89.9), ("yolox_nano", 33.8), ("fastestdet", 19.5)],
)
def test_float_scores(corpus, monkeypatch, name, expected):
    monkeypatch.setenv("CAMSHAFT_CORPUS", str(corpus))
    assert float_score(SUITE / f"{name}.toml") == pytest.approx(expected, abs=0.1)


def test_the_demos_model_segments_the_demos_scenes(tmp_path):
    write_scenes(tmp_path, 12, seed=1)
    model = Path(demo.__path__[0]) / "road.onnx"
    assert model.stat().st_size < 500_000
    assert float_score(model, validation=tmp_path / "images", labels=tmp_path / "masks") > 95
