"""What a build does only once."""

from collections import Counter

import numpy as np
import pytest

from camshaft.execute.source import Source
from camshaft.flow.job import fingerprint
from camshaft.flow.optimize import optimize
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe
from tests.models import classifier, run_onnx, samples

TARGETS = ["ethos-u55-128", "orin-dla", "cpu-aarch64"]


class Counting(Progress):
    def __init__(self):
        self.passes = Counter()

    def track(self, items, label, total):
        self.passes[label] += 1
        return items


@pytest.fixture
def build(tmp_path):
    model, validation = classifier(tmp_path), samples(1, 3, 16, 16, count=40, seed=1)
    labels = [run_onnx(model, x)["logits"].argmax() for x in validation]
    np.save(tmp_path / "labels.npy", labels)
    options = {
        "calibration": samples(1, 3, 16, 16),
        "validation": validation,
        "labels": tmp_path / "labels.npy",
        "metric": "top1",
        "precision": "w8a8",
    }

    def run(name, targets):
        given = options | {"target": targets, "output": tmp_path / name}
        return optimize(*read_recipe(model, given), None, progress := Counting()), progress.passes

    return run


def test_targets_share_one_calibration_and_get_the_bundles_that_they_would_alone(build):
    together, passes = build("all", TARGETS)
    assert passes["Calibrating"] == passes["Scoring the source model"] == 1
    assert not passes["Measuring new tensors"]
    (alone,), _ = build("last", TARGETS[-1:])
    assert alone.manifest["accuracy"] == together[-1].manifest["accuracy"]


def test_the_source_model_runs_once_on_each_sample(build, monkeypatch):
    real, runs = Source.run, Counter()

    def counted(source, feeds):
        runs[fingerprint(feeds)] += 1
        return real(source, feeds)

    monkeypatch.setattr(Source, "run", counted)
    build("one", TARGETS[:1])
    assert len(runs) >= 40 and set(runs.values()) == {1}
