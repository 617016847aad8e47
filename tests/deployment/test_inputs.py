"""Inputs beside the camera's: the recipe's constants, a detector's size, and an unused one."""

import json

import numpy as np
import pytest

import camshaft
from camshaft.data.camera.feed import camera_of
from camshaft.data.camera.frames import to_frame
from tests.deployment.projects import outputs_of, raw_files, run
from tests.models import build, kernel, samples, save
from tests.runtime.test_saturation import photograph

DETECTOR = """(float[1,3,32,32] x, int64[1,2] size, float[1,1] gain) => (y) {
    c = Conv<strides=[8,8]>(x, w)  s = Sigmoid(c)  rows = Reshape(s, shape)
    shares, scores = Split<axis=1>(rows, parts)
    pair = Cast<to=1>(size)  sides = Concat<axis=1>(pair, pair)  column = Reshape(sides, four)
    boxes = Mul(shares, column)  scaled = Mul(scores, gain)
    y = Concat<axis=1>(boxes, scaled) }"""
SHAPES = {"shape": np.array([1, 7, 16]), "parts": np.array([4, 3]), "four": np.array([1, 4, 1])}
FEEDS = [{"unused": a, "x": b} for a, b in zip(samples(1, 4), samples(1, 3, 4, 4), strict=True)]


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """The program of one that scales its boxes by the size that it is told, and a frame."""
    folder, random = tmp_path_factory.mktemp("sized"), np.random.default_rng(0)
    (folder / "images").mkdir()
    for number in range(8):
        photograph(random, (96, 54)).save(folder / f"images/{number}.png")
    bundle = build(
        save(folder, DETECTOR, w=kernel(7, 3, 8, 8), **SHAPES),
        calibration=folder / "images",
        camera={"format": "nv12", "width": 96, "height": 54},
        preprocess={"fill": {"gain": 0.75}},
        postprocess={"kind": "yolov8", "boxes": "centre", "max_boxes": 5},
        max_drop=100,
    )
    project = camshaft.deploy(bundle.path, folder / "project")
    assert [name for name, _, _ in project.inputs] == ["x"]
    return project.program, to_frame(camera_of(bundle._record.camera), photograph(random))


def detections(program, folder, *arrays):
    return outputs_of(program, folder, arrays)[0]["detections"]


def test_a_filled_input_needs_no_file_and_takes_one(detector, tmp_path):
    program, frame = detector
    alone, size = detections(program, tmp_path, frame), np.int64([32, 32])
    assert alone and alone == detections(program, tmp_path, frame, size, np.float32(0.75))
    weaker = detections(program, tmp_path, frame, size, np.float32(0.25))
    assert weaker[0]["score"] == pytest.approx(alone[0]["score"] / 3, rel=0.2)
    for arrays in ([frame], [frame, size, np.float32(0.75)]):
        line, _ = run(program, *raw_files(tmp_path, arrays), "--stream", "--overlap")
        assert json.loads(line)["detections"] == alone
    _, errors = run(program, *raw_files(tmp_path, [frame, size]), status=2)
    assert "1, not 2" in errors and errors.count("it has its fill") == 2


def test_boxes_are_in_the_frames_pixels_whatever_size_is_given(detector, tmp_path):
    program, frame = detector
    told = detections(program, tmp_path, frame, np.int64([96, 54]), np.float32(0.75))
    assert told == detections(program, tmp_path, frame)
    assert "int64[1, 2], not read" in run(program, "--help")[0]


@pytest.fixture(scope="module")
def summing(tmp_path_factory):
    """A bundle with an unused input and a state that starts at its fill, and its program."""
    text = """(float[1,4] unused, float[1,3,4,4] x, float[1,4,4,4] sum) => (float[1,4,4,4] y) {
        c = Conv(x, w)  both = Add(c, sum)  y = Tanh(both) }"""
    model = save(folder := tmp_path_factory.mktemp("summing"), text, w=kernel(4, 3, 1, 1))
    options = {"state": {"sum": "y"}, "preprocess": {"fill": {"sum": 0.7}}, "max_drop": 100}
    bundle = build(model, "sa8775p", calibration=FEEDS, **options)
    return bundle, camshaft.deploy(bundle.path, folder / "project").program


def test_an_input_with_no_port_is_taken_and_not_watched(summing, tmp_path):
    (bundle, program), (unused, x) = summing, FEEDS[0].values()
    assert "unused" not in [port["source"] for port in bundle.manifest["io"]["inputs"]]
    assert not outputs_of(program, tmp_path, [1000 * unused, x])[0]["out_of_range"]
    assert outputs_of(program, tmp_path, [unused, 1000 * x])[0]["out_of_range"]


def test_a_state_starts_at_its_fill_as_it_was_scored(summing, tmp_path):
    def output(*state):
        return outputs_of(summing[1], tmp_path, [*FEEDS[0].values(), *state])[1]

    ones = np.ones(64, np.float32)
    assert output() == output(0.7 * ones) != output(0 * ones)
