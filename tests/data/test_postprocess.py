"""Each usual export of a kind is written here from one scene, and must decode to that scene."""

import numpy as np
import pytest
from scipy.special import expit, logit

from camshaft.data.detection import suppress
from camshaft.data.postprocess import (
    Postprocess,
    Seen,
    decode,
    fitting_kinds,
    resolve,
    with_anchors,
)
from camshaft.errors import InputError
from camshaft.results.decoder import Decoder

SIZE, STRIDES, CLASSES = (128, 192), (8, 16, 32), 7
SIDES = np.array([192, 128] * 2)
BOXES = np.array([[45.0, 37, 20, 30], [150, 90, 50, 40], [100, 60, 90, 100]])  # centre and size
NUMBERS, SCORES = np.array([2, 0, 5]), np.array([0.9, 0.8, 0.7])
ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]


def corners(boxes):
    return np.concatenate([boxes[..., :2] + side * boxes[..., 2:] for side in (-0.5, 0.5)], -1)


def levels(kind, *, raw, logits=False, bins=1):
    """Each stride's values by anchor, row and column. Each stride finds one of the objects."""
    random, anchors, found = np.random.default_rng(0), 3 if kind == "yolov5" else 1, []
    for level, stride in enumerate(STRIDES):
        shape = anchors, SIZE[0] // stride, SIZE[1] // stride
        cells = np.indices(shape)[:0:-1].transpose(1, 2, 3, 0)
        priors = np.reshape(ANCHORS[level], (3, 1, 1, 2)) if anchors > 1 else 4 * stride
        centres = (cells + random.uniform(0.1, 0.9, cells.shape)) * stride
        sizes = priors * random.uniform(0.4, 1.5, cells.shape)
        objectness = random.uniform(1e-4, 1e-3, (*shape, 1))
        scores = random.uniform(0.01, 0.3, (*shape, CLASSES))
        at = anchors // 2, *(BOXES[level, 1::-1] // stride).astype(int)
        centres[at], sizes[at], objectness[at], scores[at] = *BOXES[level].reshape(2, 2), 0.95, 0.01
        scores[at][NUMBERS[level]] = SCORES[level] / 0.95
        scores = (
            objectness * scores if kind == "yolov8" else np.concatenate([objectness, scores], 3)
        )
        boxes = np.concatenate([centres, sizes], 3)
        if raw and kind == "yolox":
            boxes = np.concatenate([centres / stride - cells, np.log(sizes / stride)], 3)
        elif raw and kind == "yolov5":
            boxes = np.concatenate([centres / stride - cells + 0.5, (sizes / priors) ** 0.5], 3) / 2
            boxes = logit(boxes) if logits else boxes
        elif raw:
            boxes = np.abs(corners(boxes) / stride - np.tile(cells + 0.5, 2))
        if bins > 1:
            weights = (1 - np.abs(boxes[..., None] - np.arange(bins))).clip(1e-7)
            boxes = (np.log(weights) + 14).reshape(*shape, -1)
        found.append(np.concatenate([boxes, logit(scores) if logits else scores], 3))
    return found


def flat(kind, **coding):
    return np.vstack([x.reshape(-1, x.shape[3]) for x in levels(kind, **coding)])


def planes(level):
    return level.transpose(0, 3, 1, 2).reshape(-1, *level.shape[1:3])


def apart(found, *starts):
    return [part for level in found for part in np.split(planes(level), starts)]


def shares(rows):
    return np.hstack([rows[:, :4] / SIDES, rows[:, 4:]])


def queries(*, softmax):
    random = np.random.default_rng(0)
    boxes = np.vstack([BOXES / SIDES, random.uniform(0.05, 0.6, (47, 4))])
    scores = random.uniform(1e-5, 1e-4, (50, CLASSES))
    scores[range(3), NUMBERS] = SCORES
    if softmax:
        return np.log(np.c_[scores, 1 - scores.sum(axis=1)]) + 5, boxes
    return logit(scores), boxes


def finished():
    logits, boxes = queries(softmax=False)
    return corners(boxes * SIDES), expit(logits).max(axis=1), logits.argmax(axis=1)


def heat_maps():
    random = np.random.default_rng(0)
    heat = random.uniform(-9, -7, (CLASSES, 32, 48))
    sizes, offsets = random.uniform(1, 9, (2, 32, 48)), random.uniform(0, 1, (2, 32, 48))
    for box, number, score in zip(BOXES / 4, NUMBERS, SCORES, strict=True):
        x, y = box[:2].astype(int)
        heat[number, y - 1 : y + 2, x - 1 : x + 2] = 0.5  # sure, but no peak
        heat[number, y, x], sizes[:, y, x], offsets[:, y, x] = logit(score), box[2:], box[:2] % 1
    return heat, sizes, offsets


def seen(outputs, **more):
    named = outputs if isinstance(outputs, dict) else {f"y{i}": x for i, x in enumerate(outputs)}
    types = {name: np.float32 if x.dtype == float else x.dtype for name, x in named.items()}
    return Seen([{name: x[None].astype(types[name]) for name, x in named.items()}], SIZE, **more)


def check_scene(settings, outputs, tolerance=0.01):
    decoder = resolve(Postprocess(**settings), outputs)
    decoder = Decoder.model_validate_json(decoder.model_dump_json())
    boxes, scores, classes = decode(decoder, outputs.examples[0])
    kept = [x for x in suppress(boxes, scores, classes, decoder.nms_iou, 9) if scores[x] > 0.3]
    assert classes[kept].tolist() == NUMBERS.tolist()
    np.testing.assert_allclose(scores[kept], SCORES, atol=0.01)
    np.testing.assert_allclose(boxes[kept], corners(BOXES), atol=tolerance)
    return decoder


V8, MASKS = flat("yolov8", raw=False), np.random.default_rng(0).normal(size=(504, 32))
BINNED = levels("yolov8", raw=True, logits=True, bins=16)
RAW_V5 = levels("yolov5", raw=True, logits=True)
EXPORTS = {
    "yolox as its authors export it": [flat("yolox", raw=True)],
    "yolox decoded": [flat("yolox", raw=False)],
    "yolox decoded, as shares": [shares(flat("yolox", raw=False))],
    "yolox transposed, in logits": [flat("yolox", raw=True, logits=True).T],
    "yolox by stride": list(map(planes, levels("yolox", raw=True))),
    "yolox channels last, coarsest first": [x[0] for x in levels("yolox", raw=True)[::-1]],
    "yolox in nine outputs": apart(levels("yolox", raw=True, logits=True), 4, 5),
    "yolox as a list for each stride": [x.reshape(-1, 12) for x in levels("yolox", raw=True)],
    "yolov5 as its authors export it": [flat("yolov5", raw=False)],
    "yolov5 as shares, a cell's anchors together": [
        shares(
            np.vstack(
                [x.transpose(1, 2, 0, 3).reshape(-1, 12) for x in levels("yolov5", raw=False)]
            )
        )
    ],
    "yolov5 with its raw heads beside": [flat("yolov5", raw=False), *RAW_V5],
    "yolov5 raw, five axes": RAW_V5,
    "yolov5 raw, after the sigmoid": list(map(planes, levels("yolov5", raw=True))),
    "yolov5 raw, channels last": [planes(x).transpose(1, 2, 0) for x in RAW_V5],
    "yolov5 raw, joined": [flat("yolov5", raw=True, logits=True)],
    "yolov8 as its authors export it": [V8.T],
    "yolov8 as shares": [shares(V8).T],
    "yolov8 in rows": [V8],
    "yolov8 in logits": [flat("yolov8", raw=False, logits=True).T],
    "yolov8 with corners apart": [corners(V8[:, :4]), V8[:, 4:].T],
    "yolov8 with masks": [np.c_[V8, MASKS].T, np.ones((32, 32, 48))],
    "yolov8 by stride": list(map(planes, BINNED)),
    "yolov8 joined, with bins": [flat("yolov8", raw=True, logits=True, bins=16).T],
    "yolov8 joined, with distances": [flat("yolov8", raw=True).T],
    "yolov8 in six outputs": apart(BINNED, 64),
    "yolov8 with sums of scores": [
        part
        for level in levels("yolov8", raw=True, bins=16)
        for part in (planes(level)[:64], planes(level)[64:], level[..., 64:].sum(axis=3))
    ],
    "yolov8 with no bins": list(map(planes, levels("yolov8", raw=True, logits=True))),
    "yolov8 with no need of NMS": [np.column_stack(finished())],
    "detr with softmax": queries(softmax=True),
    "detr with sigmoid, boxes first": queries(softmax=False)[::-1],
    "detr after the softmax": [np.exp(queries(softmax=True)[0] - 5), queries(softmax=True)[1]],
    "detr in one output": [np.c_[queries(softmax=False)[1], expit(queries(softmax=False)[0])]],
    "detr with labels, boxes and scores": [finished()[i] for i in (2, 0, 1)],
    "detr with labels apart": [np.column_stack(finished()[:2]), finished()[2]],
    "detr with its hidden state": dict(
        zip(("logits", "pred_boxes", "state"), (*queries(softmax=True), MASKS[:50]), strict=True)
    ),
    "centernet as its authors train it": heat_maps(),
    "centernet channels last, in another order": [x.transpose(1, 2, 0) for x in heat_maps()[::-1]],
    "centernet in one output": [np.vstack([expit(heat_maps()[0]), *heat_maps()[1:]])],
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_recognised_and_gives_its_scene(name):
    kind, outputs = name.split()[0], seen(EXPORTS[name])
    check_scene({"kind": kind} | ({"anchors": ANCHORS} if "v5 raw" in name else {}), outputs)
    assert fitting_kinds(outputs)[0].kind == kind


@pytest.mark.parametrize(
    ("kind", "outputs"),
    [
        ("YOLOv5", [V8.T]),
        ("detr", [np.c_[finished()[2], finished()[1], finished()[0]]]),
        ("centernet", [np.c_[finished()[0] / 4, finished()[1], finished()[2]]]),
    ],
)
def test_an_export_that_looks_like_another_kind(kind, outputs):
    check_scene({"kind": kind}, seen(outputs))


def test_rows_are_told_from_columns_that_also_fit_a_pyramid():
    outputs = Seen([{"y": np.zeros((1, 84, 85), np.float32)}], (64, 64))
    assert resolve(Postprocess(kind="yolox"), outputs).class_count == 80


def test_no_kind_is_said_to_fit_a_head_of_its_own():
    assert fitting_kinds(seen([np.random.default_rng(0).normal(size=(85, 8, 12))])) == []


def test_anchors_come_from_the_decoded_boxes_only_if_those_agree():
    settings, decoded = Postprocess(kind="yolov5"), flat("yolov5", raw=False)
    found = with_anchors(settings, seen(RAW_V5), seen([shares(decoded)]))
    np.testing.assert_allclose(found.anchors, ANCHORS)
    assert with_anchors(settings, seen(RAW_V5), seen([decoded[::-1]])).anchors is None


def test_quantized_outputs_and_a_told_size():
    stored = np.rint(shares(V8).T * 200 - 120).clip(-128, 127).astype(np.int8)
    check_scene({"kind": "yolov8"}, seen([stored], scales={"y0": (0.005, -120)}), tolerance=1)
    boxes, scores, classes = finished()
    square = seen([classes, boxes / SIDES * 192, scores], told_size=192)
    assert check_scene({"kind": "detr"}, square).nms_iou == 1


def test_heat_maps_on_the_ground_number_their_classes_on():
    heat, _, offsets = heat_maps()
    outputs = seen({"reg_0": offsets, "hm_0": heat[:2], "reg_1": offsets, "hm_1": heat[2:]})
    decoder = resolve(Postprocess(kind="centerpoint", range=(-24, 0, 24, 16)), outputs)
    centres, scores, classes = decode(decoder, outputs.examples[0])
    order = np.argsort(-scores)
    assert classes[order].tolist() == NUMBERS.tolist()
    np.testing.assert_allclose(centres[order], BOXES[:, :2] / [4, 8] - [24, 0])


def test_classes_of_pixels():
    mask = np.random.default_rng(0).integers(0, 3, (32, 48))
    scores = np.eye(3)[mask]
    for outputs in ([scores], [scores.transpose(2, 0, 1)], [mask], [mask[..., None] * 1.0]):
        decoder = resolve(Postprocess(kind="segmentation"), seen(outputs))
        np.testing.assert_array_equal(decode(decoder, seen(outputs).examples[0]), mask)
    for low, high in ((0.1, 0.7), (-0.5, 0.3)):  # probabilities, and logits
        both = seen([np.where(mask == number, high, low) for number in (1, 2)])
        for outputs, wanted in ((None, mask == 1), (["y0", "y1"], mask > 0)):
            decoder = resolve(Postprocess(kind="segmentation", outputs=outputs), both)
            np.testing.assert_array_equal(decode(decoder, both.examples[0]), wanted)


@pytest.mark.parametrize(
    ("settings", "outputs", "message"),
    [
        ({"kind": "yolov5"}, RAW_V5, r"Set 'anchors' to 3 .* \[8, 16, 32\]"),
        ({"kind": "yolox"}, [flat("yolox", raw=True)[:500]], "Set 'strides'"),
        ({"kind": "yolox", "outputs": "out"}, [V8], "no output 'out'"),
        ({"kind": "yolov8", "classes": 9}, [V8], "only 7 classes"),
        ({"kind": "detr"}, [np.ones(10)], "no output holds boxes. The outputs are 'y0' 1x10"),
        ({"kind": "detr"}, [*queries(softmax=True), MASKS[:50]], "Set 'outputs'"),
        ({"kind": "centernet"}, heat_maps()[:1] * 2, "sizes and offsets"),
        ({"kind": "centerpoint"}, heat_maps(), "Set 'range'"),
        ({"kind": "flow"}, heat_maps()[:1], "shapes do not fit"),
    ],
)
def test_what_cannot_be_worked_out_is_asked_for(settings, outputs, message):
    with pytest.raises(InputError, match=message):
        resolve(Postprocess(**settings), seen(outputs))
