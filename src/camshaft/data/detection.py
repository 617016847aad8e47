"""COCO mean average precision, over IoU 0.5 to 0.95."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from camshaft.data.labels import BoxLabels
from camshaft.data.metric import MetricSettings, Outputs
from camshaft.data.postprocess import suppress
from camshaft.data.precision import SURE_ABOVE, AveragePrecision, Boxes
from camshaft.data.samples import Sample, Samples
from camshaft.data.views import Found, InputImage, Views, box_views
from camshaft.errors import InputError
from camshaft.results.decoder import Decoder


class MeanAveragePrecision(AveragePrecision):
    name = "map"
    steps = np.linspace(0.5, 0.95, 10)

    def __init__(
        self,
        settings: MetricSettings,
        samples: Samples,
        folder: Path,
        labels: BoxLabels | None,
        decoder: Decoder | None = None,
    ) -> None:
        where, names = (labels.path, labels.names) if labels else (None, {})
        super().__init__(settings, samples, folder, decoder, where, names)
        self.labels = labels

    def predict(self, sample: Sample, outputs: Outputs) -> Boxes:
        """The sample's boxes after NMS, in the labelled image's pixels."""
        boxes, scores, categories = self._kept(sample, outputs)
        boxes = self._to_image(sample, boxes)
        boxes[:, 2:] -= boxes[:, :2]
        if not self.labels:  # a box with no area would not even match itself
            boxes[:, 2:] = boxes[:, 2:].clip(1e-3)
        return Boxes.plain(boxes, categories, scores)

    def views(self, sample: Sample, image: InputImage, wanted: Outputs, found: Outputs) -> Views:
        def sure(outputs: Outputs) -> Found:
            return [
                (box, f"{self.class_name(category)} {score:.2f}", category)
                for box, score, category in zip(*self._kept(sample, outputs), strict=True)
                if score > SURE_ABOVE
            ]

        caption = f"boxes over {SURE_ABOVE}"
        return box_views(image, sure(wanted), sure(found), caption) if image else ()

    def _kept(self, sample: Sample, outputs: Outputs) -> tuple[np.ndarray, ...]:
        """Boxes in the input's pixels, scores and categories, after NMS."""
        boxes, scores, categories = self.usable(sample, outputs)
        if self.decoder:
            return boxes, scores, categories
        kept = suppress(boxes, scores, categories, self.limits.nms_iou, self.limits.max_boxes)
        return boxes[kept], scores[kept], categories[kept]

    def candidates(self, sample: Sample, outputs: Outputs) -> tuple[np.ndarray, ...]:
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
        place = sample.placement
        if size := self.labels and self.labels.read(sample.index).size:
            if place and size[0] != size[1] and size == place.image_size[::-1]:
                raise InputError(
                    f"{self.where} gives '{sample.name}' a width of {size[1]}, but upright it is "
                    f"{size[0]} wide. Label the upright image, or remove its EXIF rotation."
                )
            if place:
                place = replace(place, image_size=size)  # the file may be a downsized copy
            elif self.samples.input_size:
                place = self.samples.preprocess.place(size, self.samples.input_size)
        return place.boxes_to_image(boxes) if place else boxes

    def label(self, sample: Sample) -> Boxes:
        assert self.labels
        truth = self.labels.read(sample.index)
        ones = np.ones(len(truth.categories))
        return Boxes(truth.xywh, truth.categories, ones, truth.crowd, truth.ignored)

    def attributes(self, index: int) -> Mapping[str, str]:
        return self.labels.attributes(index) if self.labels else {}

    def position(self, sample: Sample) -> int:
        return self.labels.read(sample.index).position if self.labels else sample.index

    def closeness(self, found: Boxes, truths: Boxes) -> np.ndarray:
        from pycocotools.mask import iou

        return np.asarray(iou(found.places, truths.places, truths.crowd))

    def extents(self, boxes: Boxes) -> np.ndarray:
        """The side of a square of the same area, in pixels."""
        return np.asarray(np.sqrt(boxes.places[:, 2:].clip(0).prod(axis=1)))
