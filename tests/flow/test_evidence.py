"""The worst samples, and the command that repeats a build."""

import hashlib
import os
import subprocess
import sys
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

import camshaft
from camshaft.bundle.store import read_scored
from camshaft.data import InputSpec, Preprocess, open_samples, views
from tests.models import build, classifier, samples, save

NPU = "ethos-u55-128"
INPUTS = samples(1, 3, 16, 16, count=16)


def worst(bundle):
    return read_scored(bundle.path, bundle._record).worst


def pixels(view):
    return np.asarray(Image.open(BytesIO(view.picture))).astype(int)


def test_the_command_repeats_the_build_in_a_shell(cli, tmp_path):
    name = "-it's $(touch oops) `a`.onnx"
    classifier(tmp_path).rename(name)
    np.save("my samples.npy", np.concatenate(INPUTS))
    options = ["--calibration", tmp_path / "my samples.npy", "--effort", "quick", "--no-fallback"]
    options += ["--input-shape", "x=1x3x16x16", "--sram", "64KiB"]
    assert cli("optimize", f"./{name}", "-t", NPU, "-o", "first", *options)[0] == 0
    first = camshaft.load("first").manifest
    script = f'camshaft() {{ "$0" -m camshaft "$@"; }}\n{first["origin"]["command"]}'
    subprocess.run(["sh", "-c", script, sys.executable], check=True, capture_output=True)
    assert camshaft.load("rebuilt").manifest == first
    assert not (tmp_path / "oops").exists()
    digest = hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
    assert first["origin"]["sha256"]["model"] == digest


def test_a_build_from_python_gets_a_call(tmp_path, monkeypatch):
    first = build(classifier(tmp_path), NPU, calibration=INPUTS, layers={"deep": "w8a8"}).manifest
    assert first["origin"]["folder"] == "the folder that holds model.onnx"
    monkeypatch.chdir(tmp_path)
    again = eval(first["origin"]["command"], {"camshaft": camshaft, "your_calibration": INPUTS})
    assert again.manifest["hashes"] == first["hashes"]


@pytest.mark.parametrize("labelled", [True, False])
def test_the_worst_sample_is_the_one_that_is_clipped(tmp_path, labelled):
    model = save(tmp_path, "(float[1,3] x) => (y) { y = MatMul(x, w) }", w=np.eye(3, dtype="f"))
    calibration = np.eye(3, dtype="f")[np.arange(24) % 3]
    validation, labels = calibration.copy(), np.arange(24) % 3
    validation[17] = [0, 20, 30]  # both leave the calibrated range, and so tie
    np.save(tmp_path / "labels.npy", labels)
    given = {"labels": tmp_path / "labels.npy"} if labelled else {}
    found = worst(build(model, NPU, calibration=calibration, validation=validation, **given))
    assert len(found) == 4 and found[0].name == "samples[17]"
    source, built = found[0].views[:2]
    if labelled:
        assert found[0].scores == (100, 0) and source.bars["class 2"] == 30
        assert (source.caption, built.caption[:12]) == ("says class 2, right", "says class 1")
    else:
        assert source.curve == (0, 20, 30) and built.curve == pytest.approx((0, 1, 1), abs=0.1)


def test_a_sample_whose_name_is_not_utf_8_is_shown(tmp_path):
    (folder := tmp_path / os.fsdecode(b"Stra\xdfe")).mkdir()
    np.save(folder / os.fsdecode(b"S\xfcd.npy"), INPUTS[0])
    (found,) = worst(build(classifier(tmp_path), NPU, calibration=folder))
    assert found.name == "S?d.npy"


def test_images_can_be_kept_out(tmp_path):
    bundle = build(classifier(tmp_path), NPU, calibration=INPUTS, worst_samples=0)
    assert worst(bundle) == () and "<img" not in (bundle.path / "report.html").read_text()


@pytest.mark.parametrize("shape", [(1, 3, 6, 8), (1, 6, 8, 3)])
def test_an_image_is_shown_in_its_own_colours(tmp_path, shape):
    colours = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(colours).save(tmp_path / "a.png")
    recipe = Preprocess(channels="bgr", mean=(0.1, 0.2, 0.3), std=(1, 2, 3))
    opened = open_samples(tmp_path, [InputSpec("x", shape, np.dtype("f"))], recipe)
    assert np.array_equal(opened.image(opened[0]), colours)


def test_one_differing_pixel_shows_in_a_large_mask():
    wanted = np.zeros((900, 1800), int)
    found = wanted.copy()
    found[300, 1500] = 1
    red, green, _ = np.moveaxis(pixels(views.mask_views(None, wanted, found)[-1]), 2, 0)
    lit = np.argwhere(red - green > 50)
    assert len(lit) and np.abs(lit - [60, 300]).max() <= 3


def test_a_box_is_drawn_where_it_lies():
    image = Image.new("RGB", (720, 720))
    _, source, built = views.box_views(image, [((200, 100, 600, 400), "car", 0)], [], "boxes")
    lit = np.argwhere(pixels(source).sum(axis=2) > 200)
    assert [*lit.min(axis=0), *lit.max(axis=0)] == pytest.approx([50, 100, 200, 300], abs=1)
    assert not pixels(built).any()
