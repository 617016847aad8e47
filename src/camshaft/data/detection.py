"""COCO mean average precision, over IoU 0.5 to 0.95.

pycocotools matches each image's boxes once. Precision is summed here, with a weight for each
image, so that a bootstrap can score a thousand resamples of those matches at a time.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, FiniteFloat

from camshaft.config import read_json, validate
from camshaft.data.labels import read_class_names
from camshaft.data.matching import match_one_each
from camshaft.data.metric import MetricSettings, Outputs, SelfLabelling
from camshaft.data.samples import Sample, Samples
from camshaft.data.views import Found, Picture, Views, box_views
from camshaft.errors import InputError

_RECALLS = np.linspace(0, 1, 101)
_IOU_STEPS = 10
_ANY_AREA = (0, np.inf)
_SURE_ABOVE = 0.25  # the score of a box that is drawn, or stands as a label


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool | None = False


class _Category(BaseModel):
    id: int
    name: str | None = None


class _Coco(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


@dataclass(frozen=True)
class Matches:
    """One image's boxes, best first within each category. Flags have a row for each IoU step."""

    image_position: int
    categories: np.ndarray
    scores: np.ndarray
    hit: np.ndarray
    ignored: np.ndarray  # on a crowd
    objects: dict[int, int]  # the number to be found, by category


class MeanAveragePrecision(SelfLabelling):
    name = "map"
    gains = (1, 2, 4)

    def __init__(
        self, settings: MetricSettings, samples: Samples, folder: Path, path: Path
    ) -> None:
        super().__init__(settings, samples, folder)
        if path.suffix.lower() != ".json" or not isinstance(content := read_json(path), dict):
            raise InputError(
                f"{path} is not a COCO annotation file, which map needs as its labels."
            )
        coco = validate(_Coco, content, str(path))
        if not self.decode:
            raise InputError(
                f'Scoring boxes against {path} needs decode = "module:function" under [metric]: a '
                "function of (outputs, input_size) that returns boxes, scores and classes."
            )
        self.path = path
        names = [image.file_name for image in coco.images]
        self.positions = match_one_each(samples, names, path, "image")
        self.images = {index: coco.images[position] for index, position in self.positions.items()}

        self.truths: dict[str, list[_Annotation]] = {str(i.id): [] for i in self.images.values()}
        ids = sorted({category.id for category in coco.categories})
        for annotation in coco.annotations:
            if annotation.category_id not in ids:
                raise InputError(
                    f"{path}: a box has category {annotation.category_id}, which 'categories' "
                    "does not list. Add it there."
                )
            self.truths.get(str(annotation.image_id), []).append(annotation)
        if not any(self.truths.values()):
            raise InputError(f"{path} has no boxes on any of the samples. Check its image ids.")

        self.category_of = dict(enumerate(ids))
        self.names = {category.id: category.name or category.id for category in coco.categories}
        self.by_position = False
        if class_names := read_class_names(settings, folder):
            by_name = {category.name: category.id for category in coco.categories}
            self.category_of = {i: by_name[n] for i, n in enumerate(class_names) if n in by_name}
            if not self.category_of:
                raise InputError(f"{path} has no category of any name in class_names. Check both.")
        elif settings.classes_are_ids:
            self.category_of = {category: category for category in ids}
        else:
            self.by_position = True

    def predict(self, sample: Sample, outputs: Outputs) -> list[dict[str, Any]]:
        """The sample's boxes after NMS, in COCO's result format."""
        boxes, scores, classes = self._kept(sample, outputs)
        boxes = self._to_picture(sample, boxes)
        boxes[:, 2:] -= boxes[:, :2]
        image_id = self.images[sample.index].id
        return [
            {"image_id": image_id, "category_id": self.category_of[c], "bbox": box, "score": score}
            for box, score, c in zip(boxes.tolist(), scores.tolist(), classes.tolist(), strict=True)
        ]

    def views(self, sample: Sample, picture: Picture, wanted: Outputs, found: Outputs) -> Views:
        def sure(outputs: Outputs) -> Found:
            return [
                (box, f"{self.names[self.category_of[number]]} {score:.2f}", number)
                for box, score, number in zip(*self._kept(sample, outputs), strict=True)
                if score > _SURE_ABOVE
            ]

        caption = f"boxes over {_SURE_ABOVE}"
        return box_views(picture, sure(wanted), sure(found), caption) if picture else ()

    def _kept(self, sample: Sample, outputs: Outputs) -> tuple[np.ndarray, ...]:
        """Boxes in the input's pixels, scores and classes, after NMS."""
        boxes, scores, classes = self._candidates(sample, outputs)
        usable = (scores > self.settings.score_threshold) & np.isfinite(boxes).all(axis=1)
        classes = classes - self.settings.label_offset
        if self.by_position and classes[usable].max(initial=0) >= len(self.category_of):
            raise InputError(
                f"The model predicts class {classes[usable].max()}, but {self.path} has only "
                f"{len(self.category_of)} categories. Under [metric], set class_names, "
                "label_offset, or classes_are_ids = true."
            )
        usable &= np.isin(classes, list(self.category_of))
        boxes, scores, classes = boxes[usable], scores[usable], classes[usable]
        kept = suppress(boxes, scores, classes, self.settings.nms_iou, self.settings.max_boxes)
        return boxes[kept], scores[kept], classes[kept]

    def _candidates(self, sample: Sample, outputs: Outputs) -> tuple[np.ndarray, ...]:
        result = self.prediction(sample, outputs)
        try:
            boxes, scores, classes = (np.asarray(part, np.float64) for part in result)
            scores, classes = scores.ravel(), classes.ravel().astype(int)
            if boxes.size and boxes.shape[-1] != 4:
                raise ValueError(f"its boxes have shape {boxes.shape}")
            boxes = boxes.reshape(-1, 4)
            if not len(boxes) == len(scores) == len(classes):
                raise ValueError(
                    f"{len(boxes)} boxes, {len(scores)} scores, {len(classes)} classes"
                )
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Hook '{self.settings.decode}' should return N boxes as (x1, y1, x2, y2), N "
                f"scores and N classes, but did not for '{sample.name}' ({error})."
            ) from error
        return boxes, scores, classes

    def _to_picture(self, sample: Sample, boxes: np.ndarray) -> np.ndarray:
        image, place = self.images[sample.index], sample.placement
        if image.height and image.width:
            size = image.height, image.width
            if place and size[0] != size[1] and size == place.picture_size[::-1]:
                raise InputError(
                    f"{self.path} gives '{sample.name}' a width of {size[1]}, but upright it is "
                    f"{size[0]} wide. Label the upright picture, or remove its EXIF rotation."
                )
            if place:
                place = replace(place, picture_size=size)  # the file may be a downsized copy
            elif self.samples.input_size:
                place = self.samples.preprocess.place(size, self.samples.input_size)
        return place.boxes_to_picture(boxes) if place else boxes

    def label(self, sample: Sample) -> list[_Annotation]:
        return self.truths[str(self.images[sample.index].id)]

    def as_label(self, predicted: list[dict[str, Any]]) -> list[_Annotation]:
        """The sure boxes. Of a detector that is never sure, those with half its best score."""
        least = min(_SURE_ABOVE, max((box["score"] for box in predicted), default=0) / 2)
        return [_Annotation(**box) for box in predicted if box["score"] > least]

    def match(
        self, sample: Sample, predicted: list[dict[str, Any]], label: list[_Annotation]
    ) -> Matches:
        from pycocotools.cocoeval import COCOeval

        # Filled in by hand, as COCOeval.evaluate prints, and wants all images at once.
        matcher = COCOeval(iouType="bbox")
        matcher.params.maxDets = [self.settings.max_boxes]
        truths, found = matcher._gts, matcher._dts = defaultdict(list), defaultdict(list)
        for number, truth in enumerate(label, 1):
            crowd = int(bool(truth.iscrowd))
            truths[0, truth.category_id].append(
                {
                    "id": number,
                    "bbox": list(truth.bbox),
                    "area": 1,
                    "iscrowd": crowd,
                    "ignore": crowd,
                }
            )
        for number, box in enumerate(predicted, 1):
            found[0, box["category_id"]].append(box | {"id": number, "area": 1})

        keys = sorted(truths.keys() | found.keys())
        matcher.ious = {key: matcher.computeIoU(*key) for key in keys}
        results = [matcher.evaluateImg(*key, _ANY_AREA, self.settings.max_boxes) for key in keys]
        none = np.zeros((_IOU_STEPS, 0))
        return Matches(
            self.positions[sample.index],
            np.array([r["category_id"] for r in results for _ in r["dtScores"]], int),
            np.array([score for r in results for score in r["dtScores"]]),
            np.hstack([none, *(r["dtMatches"] for r in results)]) > 0,
            np.hstack([none, *(r["dtIgnore"] for r in results)]) > 0,
            {r["category_id"]: int((r["gtIgnore"] == 0).sum()) for r in results},
        )

    def weighted_scores(self, records: Sequence[Matches], counts: np.ndarray) -> np.ndarray:
        owners = np.repeat(np.arange(len(records)), [len(record.scores) for record in records])
        positions = np.array([record.image_position for record in records])[owners]
        order = np.lexsort((positions, -np.concatenate([record.scores for record in records])))
        categories = np.concatenate([record.categories for record in records])[order]
        hit = np.hstack([record.hit for record in records])[:, order]
        ignored = np.hstack([record.ignored for record in records])[:, order]
        owners, weights = owners[order], np.ascontiguousarray(counts.T)

        total, present = np.zeros(len(counts)), np.zeros(len(counts))
        for category in sorted({category for record in records for category in record.objects}):
            objects = counts @ np.array([record.objects.get(category, 0) for record in records])
            own = categories == category
            precision = _average_precision(
                weights[owners[own]], hit[:, own], ignored[:, own], objects
            )
            total += precision
            present += objects > 0
        return 100 * total / np.maximum(present, 1)


def _average_precision(
    weights: np.ndarray, hit: np.ndarray, ignored: np.ndarray, objects: np.ndarray
) -> np.ndarray:
    """One category's AP in each resample. `weights` has a row for each box, best box first."""
    claimed = weights.cumsum(axis=0)
    total = np.zeros(len(objects))
    for hits, skipped in zip(hit & ~ignored, ignored, strict=True):
        # Precision peaks and recall moves only at a hit, so the other boxes need no visit.
        right = weights[hits].cumsum(axis=0)
        excused = np.vstack([np.zeros(len(objects)), weights[skipped].cumsum(axis=0)])
        precision = right / np.maximum(claimed[hits] - excused[skipped.cumsum()[hits]], 1)
        envelope = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
        reached = _RECALLS.searchsorted(right / np.maximum(objects, 1), side="right")
        total += (envelope * np.diff(reached, axis=0, prepend=0)).sum(axis=0)
    return total / (len(_RECALLS) * len(hit))


def suppress(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, max_iou: float, max_boxes: int
) -> list[int]:
    """Greedy non-maximum suppression within each class: the rows to keep, best first."""
    areas = (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)
    waiting = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(waiting) and len(kept) < max_boxes:
        best, waiting = waiting[0], waiting[1:]
        kept.append(int(best))
        rivals = np.flatnonzero(classes[waiting] == classes[best])
        rows = waiting[rivals]
        low = np.maximum(boxes[rows, :2], boxes[best, :2])
        high = np.minimum(boxes[rows, 2:], boxes[best, 2:])
        overlap = (high - low).clip(0).prod(axis=1)
        waiting = np.delete(
            waiting, rivals[overlap > max_iou * (areas[rows] + areas[best] - overlap)]
        )
    return kept
