"""Mean average precision of 3-D boxes, matched by the distance of their centres on the ground."""

from pathlib import Path

import numpy as np

from camshaft.data.labels import Centres
from camshaft.data.metric import MetricSettings, Outputs
from camshaft.data.precision import AveragePrecision, Boxes
from camshaft.data.samples import Sample, Samples
from camshaft.errors import InputError
from camshaft.results.decoder import Decoder

_MOST_BOXES = 500  # as nuScenes allows


class CentreDistance(AveragePrecision):
    name = "map3d"
    steps = -np.array([4, 2, 1, 0.5])  # in metres, as nuScenes and Argoverse have them

    def __init__(
        self,
        settings: MetricSettings,
        samples: Samples,
        folder: Path,
        labels: Centres | None,
        decoder: Decoder | None = None,
    ) -> None:
        where, names = (labels.path, labels.names) if labels else (None, {})
        if "max_boxes" not in settings.model_fields_set:
            settings = settings.model_copy(update={"max_boxes": _MOST_BOXES})
        super().__init__(settings, samples, folder, decoder, where, names)
        self.labels = labels

    def candidates(self, sample: Sample, outputs: Outputs) -> tuple[np.ndarray, ...]:
        result = self.prediction(sample, outputs)
        try:
            boxes, scores, classes = (np.asarray(part, np.float64) for part in result)
            centres = boxes.reshape(scores.size, -1 if scores.size else 2)[:, [0, 1]]
            return centres, scores.ravel(), classes.reshape(scores.size).astype(int)
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"Hook '{self.settings.decode}' should return N rows that start with a centre's x "
                f"and y in metres, N scores and N classes, but did not for '{sample.name}' "
                f"({error})."
            ) from error

    def predict(self, sample: Sample, outputs: Outputs) -> Boxes:
        centres, scores, categories = self.usable(sample, outputs)
        kept = np.argsort(-scores, kind="stable")[: self.limits.max_boxes]
        if self.labels:
            kept = kept[self.labels.read(sample.index).covers(centres[kept])]
        return Boxes.plain(centres[kept], categories[kept], scores[kept])

    def label(self, sample: Sample) -> Boxes:
        """Only objects on the decoder's grid can be found."""
        assert self.labels
        truth = self.labels.read(sample.index)
        centres = truth.centres[:, :2]
        crowd = outside = np.zeros(len(centres), bool)
        if self.decoder:
            head = self.decoder.heads[0]
            cells = (centres - head.origin) / head.unit
            outside = np.asarray(((cells < 0) | (cells > head.grid[::-1])).any(axis=1))
        return Boxes(
            centres, truth.categories, np.ones(len(centres)), crowd, outside | truth.ignored
        )

    def closeness(self, found: Boxes, truths: Boxes) -> np.ndarray:
        return np.asarray(-np.linalg.norm(found.places[:, None] - truths.places, axis=2))

    def extents(self, boxes: Boxes) -> np.ndarray:
        """The distance from the sensor, in metres."""
        return np.asarray(np.linalg.norm(boxes.places, axis=1))
