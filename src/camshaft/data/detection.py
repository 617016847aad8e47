"""COCO mean average precision, over IoU 0.5 to 0.95.

Each image's boxes are matched once, by COCOeval's rules. Precision is summed with a weight for each
image, so that a bootstrap can score a thousand resamples of those matches at a time.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, FiniteFloat

from camshaft.config import read_json, validate
from camshaft.data.labels import read_class_names
from camshaft.data.matching import match_one_each
from camshaft.data.metric import MetricSettings, Outputs, SelfLabelling
from camshaft.data.samples import Sample, Samples
from camshaft.data.views import Found, InputImage, Views, box_views
from camshaft.errors import InputError

_RECALLS = np.linspace(0, 1, 101)
_IOU_STEPS = np.linspace(0.5, 0.95, 10)
_NMS_BLOCK = 128  # boxes that are compared at once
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
class Boxes:
    """One image's predictions, best first, or its labels."""

    xywh: np.ndarray
    categories: np.ndarray
    scores: np.ndarray
    crowd: np.ndarray


@dataclass(frozen=True)
class Matches:
    """One image's boxes, best first. Flags have a row for each IoU step."""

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

    def predict(self, sample: Sample, outputs: Outputs) -> Boxes:
        """The sample's boxes after NMS, in the labelled image's pixels."""
        boxes, scores, classes = self._kept(sample, outputs)
        boxes = self._to_image(sample, boxes)
        boxes[:, 2:] -= boxes[:, :2]
        categories = np.array([self.category_of[number] for number in classes.tolist()], int)
        return Boxes(boxes, categories, scores, np.zeros(len(scores), bool))

    def views(self, sample: Sample, image: InputImage, wanted: Outputs, found: Outputs) -> Views:
        def sure(outputs: Outputs) -> Found:
            return [
                (box, f"{self.names[self.category_of[number]]} {score:.2f}", number)
                for box, score, number in zip(*self._kept(sample, outputs), strict=True)
                if score > _SURE_ABOVE
            ]

        caption = f"boxes over {_SURE_ABOVE}"
        return box_views(image, sure(wanted), sure(found), caption) if image else ()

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

    def _to_image(self, sample: Sample, boxes: np.ndarray) -> np.ndarray:
        image, place = self.images[sample.index], sample.placement
        if image.height and image.width:
            size = image.height, image.width
            if place and size[0] != size[1] and size == place.image_size[::-1]:
                raise InputError(
                    f"{self.path} gives '{sample.name}' a width of {size[1]}, but upright it is "
                    f"{size[0]} wide. Label the upright image, or remove its EXIF rotation."
                )
            if place:
                place = replace(place, image_size=size)  # the file may be a downsized copy
            elif self.samples.input_size:
                place = self.samples.preprocess.place(size, self.samples.input_size)
        return place.boxes_to_image(boxes) if place else boxes

    def label(self, sample: Sample) -> Boxes:
        truths = self.truths[str(self.images[sample.index].id)]
        return Boxes(
            np.array([truth.bbox for truth in truths], float).reshape(-1, 4),
            np.array([truth.category_id for truth in truths], int),
            np.ones(len(truths)),
            np.array([bool(truth.iscrowd) for truth in truths], bool),
        )

    def as_label(self, predicted: Boxes) -> Boxes:
        """The sure boxes. Of a detector that is never sure, those with half its best score."""
        sure = predicted.scores > min(_SURE_ABOVE, predicted.scores.max(initial=0) / 2)
        return Boxes(*(column[sure] for column in vars(predicted).values()))

    def match(self, sample: Sample, predicted: Boxes, label: Boxes) -> Matches:
        hit, ignored = _matched(predicted, label)
        objects = Counter(label.categories[~label.crowd].tolist())
        position = self.positions[sample.index]
        return Matches(position, predicted.categories, predicted.scores, hit, ignored, objects)

    def weighted_scores(self, records: Sequence[Matches], counts: np.ndarray) -> np.ndarray:
        owners = np.repeat(np.arange(len(records)), [len(record.scores) for record in records])
        positions = np.array([record.image_position for record in records])[owners]
        order = np.lexsort((positions, -np.concatenate([record.scores for record in records])))
        categories = np.concatenate([record.categories for record in records])[order]
        hit = np.hstack([record.hit for record in records])[:, order]
        ignored = np.hstack([record.ignored for record in records])[:, order]
        owners, weights = owners[order], np.ascontiguousarray(counts.T)

        total, present = np.zeros(len(counts)), np.zeros(len(counts))
        ids = sorted({category for record in records for category in record.objects})
        table = np.array([[x.objects.get(category, 0) for x in records] for category in ids], float)
        for category, objects in zip(ids, table.reshape(-1, len(records)) @ weights, strict=True):
            own = np.flatnonzero(categories == category)
            total += _average_precision(weights, owners[own], hit[:, own], ignored[:, own], objects)
            present += objects > 0
        return 100 * total / np.maximum(present, 1)


def _matched(found: Boxes, truths: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """At each IoU step, which boxes hit an object or a crowd, and which of those hit a crowd.

    In order of score, each box takes the free object that it overlaps most, or else a crowd.
    """
    from pycocotools.mask import iou

    alike = found.categories[:, None] == truths.categories
    ious = np.reshape(iou(found.xywh, truths.xywh, truths.crowd), alike.shape)
    box, truth = np.nonzero(alike & (ious >= _IOU_STEPS[0]))
    overlap, crowd = ious[box, truth], truths.crowd[truth]
    # A set of steps is an integer, with a bit for each.
    reached = (1 << _IOU_STEPS.searchsorted(overlap, side="right")) - 1
    pairs = np.array([box, truth, reached, crowd]).T[np.lexsort((-truth, -overlap, crowd, box))]
    hit, ignored, taken = [0] * len(found.xywh), [0] * len(found.xywh), [0] * len(truths.xywh)
    for row, column, steps, is_crowd in pairs.tolist():
        won = steps & ~hit[row] & ~taken[column]
        hit[row] |= won
        if is_crowd:
            ignored[row] |= won
        else:
            taken[column] |= won
    bits = 1 << np.arange(len(_IOU_STEPS))[:, None]
    return np.array(hit, int) & bits > 0, np.array(ignored, int) & bits > 0


def _average_precision(
    weights: np.ndarray,
    owners: np.ndarray,
    hit: np.ndarray,
    ignored: np.ndarray,
    objects: np.ndarray,
) -> np.ndarray:
    """One category's AP in each resample. `owners` has each box's row of `weights`, best first."""
    total = np.zeros(len(objects))
    # Precision peaks and recall moves only at a hit, so the other boxes are only counted.
    if not len(places := np.flatnonzero(hit.any(axis=0))):
        return total
    drawn = weights[owners[: places[-1] + 1]]
    claimed = np.add.reduceat(drawn, np.r_[0, places[:-1] + 1]).cumsum(axis=0)
    drawn = drawn[places]
    # Neighbouring steps often have the same hits.
    steps = Counter(map(bytes, np.hstack([hit[:, places], ignored[:, places]])))
    for flags, repeats in steps.items():
        matched, skipped = np.frombuffer(flags, bool).reshape(2, -1)
        if not (hits := matched & ~skipped).any():
            continue
        right, counted = drawn[hits].cumsum(axis=0), claimed[hits]
        if skipped.any():
            counted = counted - (drawn * skipped[:, None]).cumsum(axis=0)[hits]
        envelope = np.maximum.accumulate((right / np.maximum(counted, 1))[::-1], axis=0)[::-1]
        recall = right / np.maximum(objects, 1)
        nearest = (recall * (len(_RECALLS) - 1) + 0.5).astype(int)
        reached = nearest + (_RECALLS[nearest] <= recall)  # as searchsorted gives, but sooner
        reached[1:] -= reached[:-1].copy()
        total += repeats * (envelope * reached).sum(axis=0)
    return total / (len(_RECALLS) * len(hit))


def suppress(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, max_iou: float, max_boxes: int
) -> list[int]:
    """Greedy non-maximum suppression within each class: the rows to keep, best first."""
    order, kept = np.argsort(-scores, kind="stable"), np.zeros(0, int)
    for start in range(0, len(order), _NMS_BLOCK):
        rows, old = np.concatenate([kept, order[start : start + _NMS_BLOCK]]), len(kept)
        same_class = np.triu(classes[rows, None] == classes[rows[old:]], 1 - old)
        better, worse = np.divmod(np.flatnonzero(same_class), len(rows) - old)
        worse += old
        left, top, right, bottom = boxes[rows].T
        width = np.minimum(right[better], right[worse]) - np.maximum(left[better], left[worse])
        height = np.minimum(bottom[better], bottom[worse]) - np.maximum(top[better], top[worse])
        overlap = np.maximum(width, 0) * np.maximum(height, 0)
        areas = np.maximum(right - left, 0) * np.maximum(bottom - top, 0)
        covers = overlap > max_iou * (areas[better] + areas[worse] - overlap)
        alive = [True] * len(rows)
        for winner, loser in zip(better[covers].tolist(), worse[covers].tolist(), strict=True):
            if alive[winner]:
                alive[loser] = False
        if len(kept := rows[alive]) >= max_boxes:
            break
    return list(kept[:max_boxes].tolist())
