"""Builds that are scored through [postprocess], with labels and without."""

import json

import numpy as np
import pytest

import camshaft
from camshaft.bundle.compare.function import _scored_alike
from camshaft.flow.evaluator.predictions import ByPredictions
from camshaft.flow.job import open_job
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe
from tests.data.making import save as save_image
from tests.models import build, kernel, save

NPU = "cpu-aarch64"
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.random((80, 1, 3, 16, 16), np.float32)


def convolution(folder, channels, gain=1):
    text = "(float[1,3,16,16] x) => (y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    weights = kernel(channels, 3, 3, 3)
    return save(folder, text, w=gain * (weights - weights.mean(axis=(1, 2, 3), keepdims=True)))


@pytest.mark.parametrize(
    ("channels", "options", "metric"),
    [
        (4, {"postprocess": {"kind": "segmentation"}}, "miou"),
        (2, {"metric": "flow"}, "flow"),
        (1, {"postprocess": {"kind": "disparity"}}, "disparity"),
        (2, {"postprocess": {"kind": "centerpoint", "range": [0, 0, 99, 99]}}, "map3d"),
    ],
)
def test_with_no_labels_the_source_models_predictions_are_the_labels(
    tmp_path, channels, options, metric
):
    model = convolution(tmp_path, channels, gain=8)
    slices = {"near": {"distance": [0, 50]}} if metric == "map3d" else {"all": {"files": "*"}}
    bundle = build(model, NPU, calibration=IMAGES[:24], max_drop=15, slices=slices, **options)
    accuracy = bundle.manifest["accuracy"]
    assert (accuracy["metric"], accuracy["labelled"], bundle.met) == (metric, False, True)
    assert accuracy["reference"] == pytest.approx(100)
    assert "10 held-out calibration samples" in accuracy["rule"]
    (sliced,) = accuracy["slices"]
    assert sliced["interval"][0] <= sliced["drop"] <= sliced["interval"][1] < 30
    assert not _scored_alike(bundle, bundle)


@pytest.mark.parametrize(
    ("bias", "kind", "doubt"),
    [
        ([0] * 12, "classification", ""),
        ([50] + [0] * 11, "classification", "much the same for every sample"),
        ([0, 0, 0, 0, -50, -50] * 2, "detr", "finds nothing"),
    ],
)
def test_own_predictions_prove_something_only_if_they_vary(tmp_path, bias, kind, doubt):
    text = "(float[1,3,16,16] x) => (y) { a = Conv(x, w, b)  y = Reshape(a, shape) }"
    weights, rows = kernel(12, 3, 16, 16), [1, 2, 6] if kind == "detr" else [1, 12]
    weights -= weights.mean(axis=(1, 2, 3), keepdims=True)
    model = save(tmp_path, text, w=weights, b=np.float32(bias), shape=np.int64(rows))
    options = {"calibration": IMAGES, "postprocess": {"kind": kind}}
    job = open_job(*read_recipe(model, options), None, Progress())
    found = ByPredictions(job, job.source.graph, (), requantized=False).doubts
    assert [doubt in each.text for each in found] == ([True] if doubt else [])


def test_flow_that_is_a_pixel_off_misses_and_gives_its_end_point_error(tmp_path):
    model = convolution(tmp_path, 2, gain=200)
    bundle = build(model, NPU, calibration=IMAGES[:8], validation=IMAGES[8:28], metric="flow")
    (figure,) = bundle.manifest["accuracy"]["figures"]
    assert bundle.manifest["verdict"] == "missed"
    assert (figure["reference"], figure["result"] > 0.5) == (0, True)
    assert "end-point error" in (bundle.path / "report.html").read_text()


def test_heads_that_are_cut_from_a_yolov5_keep_its_anchors(tmp_path):
    text = """(float[1,3,16,16] x) => (y) {
        head = Conv<strides=[8,8]>(x, w)
        shares = Sigmoid(head)
        by_anchor = Reshape(shares, five)
        turned = Transpose<perm=[0,1,3,2]>(by_anchor)
        squares = Pow(turned, powers)
        sizes = Mul(squares, factors)
        y = Reshape(sizes, rows)
    }"""
    factors = np.float32([[16, 16, 4 * w, 8 * w, 1, 1] for w in (5, 7, 9)])[:, None]
    constants = {"five": np.int64([1, 3, 6, 4]), "rows": np.int64([1, 12, 6]), "factors": factors}
    powers = np.float32([1, 1, 2, 2, 1, 1])
    model = save(tmp_path, text, w=kernel(18, 3, 8, 8), powers=powers, **constants)
    options = {"calibration": IMAGES[:2], "cut": ["head"], "postprocess": {"kind": "yolov5"}}
    (head,) = open_job(*read_recipe(model, options), None, Progress()).decoder.heads
    assert (head.grid, head.anchors) == ((2, 2), ((5, 10), (7, 14), (9, 18)))


@pytest.fixture
def detector(tmp_path):
    """One box, as red, green and blue as the image: it ends at (red, green), and blue is sure."""
    text = """(float[1,3,8,16] x, int64[1,2] size) => (labels, boxes, scores) {
        colours = ReduceMean<axes=[2,3], keepdims=0>(x)
        shares = MatMul(colours, corner)
        sides = Cast<to=1>(size)
        both = Concat<axis=1>(sides, sides)
        row = Mul(shares, both)
        boxes = Mul(row, twice)
        scores = MatMul(colours, sure)
        labels = Cast<to=7>(scores)
    }"""
    corner, sure = np.eye(3, 4, 2, np.float32), np.float32([[0, 0], [0, 0], [0.9, 0.1]])
    model = save(tmp_path, text, corner=corner, sure=sure, twice=np.ones((1, 2, 1), np.float32))
    colours = RANDOM.integers(20, 255, (12, 3))
    for number, colour in enumerate(colours):
        pixels = colour + np.indices((50, 50, 3))[0] % 2 * 2 - 1
        save_image(tmp_path / f"images/{number}.png", pixels.astype(np.uint8))
    coco = {
        "images": [{"id": number, "file_name": f"{number}.png"} for number in range(12)],
        "annotations": [
            {"image_id": number, "category_id": 5, "bbox": [0, 0, *colour[:2] / 255 * 50]}
            for number, colour in enumerate(colours)
        ],
        "categories": [{"id": 5}],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(coco))
    options = {"validation": tmp_path / "images", "labels": tmp_path / "boxes.json"}
    return lambda **more: build(model, NPU, calibration=tmp_path / "images", **options, **more)


def test_a_detector_is_told_its_size_and_its_decoder_is_kept(detector):
    slices = {"small": {"size": [0, 25]}, "large": {"size": [25, 99], "class": 5}}
    settings = {"postprocess": {"kind": "detr", "nms_iou": 0.5}, "metric": {"max_boxes": 7}}
    bundle = detector(slices=slices, **settings)
    manifest = camshaft.load(bundle.path).manifest
    assert manifest["accuracy"]["reference"] == pytest.approx(100)
    small, large = manifest["accuracy"]["slices"]
    assert (small["cases"] + large["cases"], small["reference"]) == (12, pytest.approx(100))
    assert manifest["preprocess"]["fill"] == {"size": 16}
    decoder = manifest["postprocess"]
    assert (decoder["coding"], decoder["nms_iou"], decoder["max_boxes"]) == ("corners", 0.5, 7)
    assert decoder["heads"][0]["unit"] == [1, 0.5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preprocess": {"fill": {"size": 16}}}, 'kind = "detr" fits'),
        ({"postprocess": {"kind": "detectr"}}, "Did you mean 'detr'"),
        ({"postprocess": {"kind": "detr", "anchors": [[1, 2]]}}, "'anchors' has no effect"),
        ({"postprocess": {"kind": "detr"}, "metric": "top1"}, "scored by map, not by top1"),
        ({"postprocess": {"kind": "detr"}, "metric": {"decode": "a:b"}}, "Remove one"),
        ({"postprocess": {"kind": "detr", "nms_iou": 1}, "metric": {"nms_iou": 0.5}}, "differs"),
    ],
)
def test_mistakes(detector, options, message):
    with pytest.raises(camshaft.InputError, match=message):
        detector(**options)
