"""Builds that take a camera's frames."""

import numpy as np
import pytest

from tests.data.camera.scenes import scene
from tests.models import build, classifier

CAMERA = {"format": "nv12", "width": 96, "height": 64}
TARGET = "ethos-u55-128"


def images(count, first=0):
    return np.stack([scene(48, 32, seed) for seed in range(first, first + count)])


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    model = classifier(tmp_path_factory.mktemp("camera"))
    return build(model, TARGET, calibration=images(16), validation=images(8, 16), camera=CAMERA)


def test_the_score_includes_the_cameras_pass(bundle):
    accuracy = bundle.manifest["accuracy"]
    step, stored = accuracy["steps"][0], accuracy["steps"][-2]
    assert step["step"] == "camera"
    assert 30 < step["outputs"][0]["snr_db"] < 100
    # Both are of the same eight samples, but the ledger's source model gets the pass's own pixels.
    assert accuracy["outputs"][0]["snr_db"] != pytest.approx(stored["outputs"][0]["snr_db"])
    assert "96x64 nv12" in bundle.manifest["inputs_described"]


def test_shared_samples_are_still_noticed(tmp_path):
    both = {"calibration": images(8), "validation": images(8), "max_drop": 20}
    budget = build(classifier(tmp_path), TARGET, camera=CAMERA, **both).manifest["budgets"][0]
    assert "are also calibration samples" in budget["doubts"][0]


@pytest.mark.parametrize("scale, doubted", [(1, True), (1 / 255, False)])
def test_tensors_must_be_like_what_the_camera_gives(tmp_path, scale, doubted):
    tensors = scale * images(16)[:, :16, :16].transpose(0, 3, 1, 2).astype("f4")
    manifest = build(classifier(tmp_path), TARGET, calibration=tensors, camera=CAMERA).manifest
    assert any("makes values from 0 to 1" in x for x in manifest["budgets"][0]["doubts"]) == doubted
    assert any("leaves out the rounding of the camera's pass" in x for x in manifest["notes"])
