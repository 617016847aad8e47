import json

import numpy as np
import pytest
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from camshaft.data import MetricSettings, open_metric
from camshaft.data.detection import suppress
from camshaft.data.precision import Boxes
from camshaft.errors import InputError
from tests.data.making import image_samples

CATEGORIES = [1, 4, 9]


def open_map(tmp_path, annotations, count=1, **settings):
    """Images of 100x50 in the middle of an input of 200x200."""
    names = [f"{index}.png" for index in range(count)]
    samples = image_samples(
        tmp_path / "images", names, (50, 100), (1, 3, 200, 200), resize="letterbox"
    )
    coco = {
        "info": {},
        "images": [
            {"id": index, "file_name": name, "width": 100, "height": 50}
            for index, name in enumerate(names)
        ],
        "annotations": [a | {"id": n, "area": 1} for n, a in enumerate(annotations, 1)],
        "categories": [{"id": category, "name": f"c{category}"} for category in CATEGORIES],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(coco))
    (tmp_path / "hooks.py").write_text("def decode(outputs, size): return outputs.values()")
    settings = MetricSettings(**{"decode": "hooks:decode"} | settings)
    return samples, open_metric(settings, tmp_path / "boxes.json", samples, tmp_path)


def outputs(boxes, scores, classes):
    return {"boxes": np.array(boxes), "scores": np.array(scores), "classes": np.array(classes)}


@pytest.mark.parametrize("seed", range(6))
def test_score_equals_cocoeval_and_prints_nothing(tmp_path, capsys, seed):
    random = np.random.default_rng(seed)
    annotations, predictions = [], []
    for image in range(8):
        boxes = random.uniform([0, 0, 10, 10], [60, 25, 35, 25], (random.integers(0, 6), 4))
        classes = random.integers(0, 3, len(boxes))
        annotations += [
            {"image_id": image, "category_id": CATEGORIES[c], "bbox": box.tolist()}
            | {"iscrowd": int(random.random() < 0.2)}
            for box, c in zip(boxes, classes, strict=True)
        ]
        boxes[:, 2:] += boxes[:, :2]
        guesses = np.tile(boxes * 2 + [0, 50, 0, 50], (3, 1))
        guesses += random.normal(0, 3, guesses.shape)
        scores = random.integers(0, 10, len(guesses)) / 10  # ties, as from a quantized model
        predictions.append(outputs(guesses, scores, np.r_[classes, classes, classes[::-1]]))
    samples, metric = open_map(tmp_path, annotations, 8)
    records = [metric.record(*pair) for pair in zip(samples, predictions, strict=True)]
    score = metric.score(records)
    assert capsys.readouterr().out == ""

    truth = COCO(tmp_path / "boxes.json")
    found = [
        {"image_id": image, "category_id": category, "bbox": box.tolist(), "score": score}
        for image, x in enumerate(map(metric.predict, samples, predictions))
        for box, category, score in zip(x.places, x.categories, x.scores, strict=True)
    ]
    peer = COCOeval(truth, truth.loadRes(found), "bbox")
    peer.evaluate()
    peer.accumulate()
    peer.summarize()
    assert 5 < score < 95
    assert score == pytest.approx(100 * peer.stats[0], abs=1e-9)

    # Objects of one size score as in COCOeval's own ranges of area.
    peer.params.areaRng[1] = [15**2, 22**2]
    for annotation in truth.anns.values():
        annotation["area"] = np.prod(annotation["bbox"][2:])
    peer.evaluate()
    peer.accumulate()
    peer.summarize()
    sized = metric.score([metric.within(record, 15, 22) for record in records])
    assert sized == pytest.approx(100 * peer.stats[3], abs=1e-9)

    # A resample scores as the same images would, written out one by one.
    for record in records:
        record.found.scores[:] += random.uniform(0, 0.01, len(record.found.scores))  # no ties
    counts = random.multinomial(8, [1 / 8] * 8, 4)
    written_out = [[records[i] for i in np.arange(8).repeat(row)] for row in counts]
    expected = [metric.score(resample) for resample in written_out]
    np.testing.assert_allclose(metric.weighted_scores(records, counts), expected)


BOX = [{"image_id": 0, "category_id": 4, "bbox": [10, 20, 30, 10]}]


@pytest.mark.parametrize(
    ("predicted", "settings"),
    [
        (1, {}),
        (2, {"label_offset": 1}),
        (4, {"classes_are_ids": True}),
        (3, {"class_names": ["a", "b", "c", "c4"]}),
    ],
)
def test_classes_reach_their_category_and_boxes_their_place(tmp_path, predicted, settings):
    samples, metric = open_map(tmp_path, BOX, **settings)
    hit = metric.record(samples[0], outputs([[20, 90, 80, 110]], [0.9], [predicted]))
    assert metric.score([hit]) == pytest.approx(100)
    assert metric.score([metric.record(samples[0], outputs([], [], []))]) == 0


def test_pooled_classes_share_one_ranking(tmp_path):
    samples, metric = open_map(tmp_path, BOX)
    record = metric.record(samples[0], outputs([[20, 90, 80, 110]] * 2, [0.9, 0.8], [0, 1]))
    assert metric.score([record]) == pytest.approx(100)
    assert metric.score([metric.pooled(record)]) == pytest.approx(50)


def test_mistakes(tmp_path):
    with pytest.raises(InputError, match="needs decode"):
        open_map(tmp_path, BOX, decode=None)
    samples, metric = open_map(tmp_path, BOX)
    with pytest.raises(InputError, match=r"hooks:decode.*1 boxes, 2 scores"):
        metric.record(samples[0], outputs([[0, 0, 1, 1]], [1, 1], [0]))
    with pytest.raises(InputError, match="only 3 categories"):
        metric.record(samples[0], outputs([[0, 0, 1, 1]], [1], [3]))


def test_suppression_is_by_class():
    boxes = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [1, 0, 11, 10], [8, 0, 18, 10]], float)
    scores, classes = np.array([0.8, 0.9, 0.7, 0.6]), np.array([0, 0, 1, 0])
    assert suppress(boxes, scores, classes, 0.5, 100) == [1, 2, 3]
    assert suppress(boxes, scores, classes, 0.9, 2) == [1, 0]


@pytest.mark.parametrize(("count", "most"), [(0, 5), (128, 500), (129, 500), (400, 30), (400, 500)])
def test_suppression_in_blocks_equals_one_box_at_a_time(count, most):
    random = np.random.default_rng(count)
    xywh = random.integers([0, 0, 0, 0], [20, 20, 15, 15], (count, 4)).astype(float)
    scores, classes = random.integers(0, 50, count), random.integers(0, 3, count)
    ious, kept = mask.iou(xywh, xywh, [0] * count), []
    for row in np.argsort(-scores, kind="stable").tolist():
        if not any(classes[row] == classes[x] and ious[row, x] > 0.25 for x in kept):
            kept.append(row)
    corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    assert suppress(corners, scores, classes, 0.25, most) == kept[:most]


@pytest.mark.parametrize("seed", range(8))
def test_boxes_that_tie_and_crowd_are_matched_as_by_cocoeval(tmp_path, seed):
    random = np.random.default_rng(seed)
    wanted, found = (random.integers([0, 0, 7, 7], [3, 3, 11, 11], (n, 4)) * 1.0 for n in (12, 20))
    crowd = random.random(12) < 0.2
    labels = [
        {"image_id": 0, "category_id": 4, "bbox": box.tolist(), "iscrowd": int(flag)}
        for box, flag in zip(wanted, crowd, strict=True)
    ]
    samples, metric = open_map(tmp_path, labels)
    predicted = Boxes.plain(found, np.full(20, 4), np.full(20, 0.5))
    record = metric.match(samples[0], predicted, metric.label(samples[0]))

    truth = COCO(tmp_path / "boxes.json")
    results = [{"image_id": 0, "category_id": 4, "bbox": x, "score": 0.5} for x in found.tolist()]
    peer = COCOeval(truth, truth.loadRes(results), "bbox")
    peer.evaluate()
    expected = next(filter(None, peer.evalImgs))
    np.testing.assert_array_equal(record.hit, expected["dtMatches"] > 0)
    np.testing.assert_array_equal(record.ignored, expected["dtIgnore"])
    assert record.objects == {4: 12 - crowd.sum()}
