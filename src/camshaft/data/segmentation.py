"""Mean intersection over union, at the masks' own resolution."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from pathlib import Path

import numpy as np

from camshaft.data.labels import VOID, Masks, read_class_names, whole_number
from camshaft.data.metric import Metric, MetricSettings, Outputs, percent
from camshaft.data.postprocess.decoding import best_class
from camshaft.data.preprocess import Placement, Size
from camshaft.data.samples import Sample, Samples
from camshaft.data.views import InputImage, Views, mask_views
from camshaft.errors import InputError
from camshaft.feeds import as_array
from camshaft.results.decoder import Decoder
from camshaft.units import format_shape

_IGNORED = -1
_PRIOR_SAMPLES = 64


class MeanIou(Metric):
    name = "miou"

    def __init__(
        self,
        settings: MetricSettings,
        samples: Samples,
        folder: Path,
        path: Path | None,
        decoder: Decoder | None = None,
    ) -> None:
        super().__init__(settings, samples, folder, decoder)
        self.labelled, self.names = path is not None, read_class_names(settings, folder) or ()
        self.ignored: tuple[int, ...] = ()
        self.label_map: dict[int | None, int] = {}
        if path:
            self._open_masks(path)

    def _open_masks(self, path: Path) -> None:
        settings, samples = self.settings, self.samples
        self.masks = Masks(path, samples, settings.label_column, as_stored=bool(settings.label_map))
        if self.masks.class_names and not (self.names or settings.label_offset):
            self.names = self.masks.class_names
        self.ignored = (VOID,) if settings.ignore is None else settings.ignore
        self.label_map = {whole_number(label): value for label, value in settings.label_map.items()}
        if None in self.label_map:
            raise InputError("[metric]: for masks, the keys of label_map are numbers: { 3 = 1 }.")
        if VOID in self.label_map and settings.ignore is None:
            self.ignored = ()
        # In black-and-white masks, white is the object and not void.
        masks = map(self.masks.read, self.masks.indices)
        plain = settings.ignore is None and not self.label_map
        if plain and all(np.isin(mask, (0, VOID)).all() for mask in masks):
            self.ignored, self.label_map = (), {VOID: 1}

    def _class_of(self, label: int) -> int:
        other = label if self.settings.other_labels is None else self.settings.other_labels
        return self.label_map.get(label, other) + self.settings.label_offset

    def _truth(self, index: int, class_count: int | None) -> np.ndarray:
        mask = self.masks.read(index)
        lengths, (labels,) = _runs(mask)
        truth = np.full_like(labels, _IGNORED)
        for label in set(np.unique(labels).tolist()) - set(self.ignored):
            if not 0 <= self._class_of(label) < (class_count or 2**16):
                classes = f"its classes are 0 to {class_count - 1}" if class_count else "no class"
                raise InputError(
                    f"{self.masks.name(index)} holds label {label}, which the model does not "
                    f"predict ({classes}). Under [metric], list it in ignore or in label_map."
                )
            truth[labels == label] = self._class_of(label)
        return truth.repeat(lengths).reshape(mask.shape)

    def record(self, sample: Sample, outputs: Outputs) -> np.ndarray:
        """Two rows, with each class's intersection and union in pixels."""
        predicted, class_count = self._predicted(sample, outputs)
        truth = self._truth(sample.index, class_count)
        size = truth.shape[0], truth.shape[1]
        place = sample.placement
        if place and size[0] != size[1] and size == place.image_size[::-1]:
            raise InputError(
                f"{self.masks.name(sample.index)} is {format_shape(size)}, but '{sample.name}' is "
                f"{format_shape(place.image_size)} once upright. Rotate the mask to match."
            )
        input_size = self.samples.input_size or size
        predicted = _resample(
            predicted, size, place or self.samples.preprocess.place(size, input_size)
        )
        return self._overlaps(truth, predicted)

    def record_against(self, sample: Sample, wanted: Outputs, found: Outputs) -> np.ndarray:
        masks = [self._predicted(sample, outputs)[0] for outputs in (wanted, found)]
        if place := sample.placement:  # a letterbox's padding is no part of the image
            masks = [mask[window(place, mask.shape)] for mask in masks]
        return self._overlaps(*masks)

    def _predicted(self, sample: Sample, outputs: Outputs) -> tuple[np.ndarray, int | None]:
        """The class of each pixel, and the number of classes where the output shows it."""
        output = as_array(self.prediction(sample, outputs), "What the decode hook returns")
        if self.decoder and not self.decode:
            return output, self.decoder.class_count
        return _classes(output, self.samples.input_size)

    def prior_score(self) -> float:
        """That of each mask as a guess at another."""
        indices = [entry.index for entry in self.samples.spread(_PRIOR_SAMPLES).entries]
        masks = (self._truth(x, None) for x in np.random.default_rng(0).permutation(indices))
        records = []
        for truth, guess in pairwise(masks):
            sizes = zip(truth.shape, guess.shape, strict=True)
            rows, columns = (np.arange(ours) * theirs // ours for ours, theirs in sizes)
            records.append(self._overlaps(truth, guess.take(rows, 0).take(columns, 1)))
        return self.score(records) if records else 0.0

    def _overlaps(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        pixels, (truth, predicted) = _runs(truth, predicted)
        counted = (truth != _IGNORED) & (predicted != _IGNORED)
        pixels, truth, predicted = pixels[counted], truth[counted], predicted[counted]
        length = max(truth.max(initial=0), predicted.max(initial=0)) + 1
        both = np.bincount(truth, pixels * (truth == predicted), length)
        either = np.bincount(truth, pixels, length) + np.bincount(predicted, pixels, length)
        if not self.label_map:  # predicting void is a miss, but void has no score of its own
            voids = [label + self.settings.label_offset for label in self.ignored]
            either[[void for void in voids if 0 <= void < length]] = 0
        return np.stack([both, either - both]).astype(np.int64)

    def views(self, sample: Sample, image: InputImage, wanted: Outputs, found: Outputs) -> Views:
        return mask_views(image, *(self._predicted(sample, x)[0] for x in (wanted, found)))

    def weighted_scores(self, records: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
        both, either = _summed(records, counts)
        ious = both / np.maximum(either, 1)
        return np.asarray(100 * ious.sum(axis=1) / np.maximum((either > 0).sum(axis=1), 1))

    def class_scores(
        self, records: Sequence[np.ndarray], counts: np.ndarray
    ) -> dict[int, np.ndarray]:
        both, either = _summed(records, counts)
        return dict(enumerate(percent(both, either).T))

    def class_sizes(self, record: np.ndarray) -> dict[int, int]:
        return dict.fromkeys(np.flatnonzero(record[1]).tolist(), 1)

    def class_name(self, number: int) -> str:
        return self.names[number] if number < len(self.names) else str(number)


def window(place: Placement, shape: Sequence[int]) -> tuple[slice, slice]:
    """The rows and columns that show the image, of a map over the whole input."""

    def span(start: int, length: int, axis: int) -> slice:
        scale = shape[axis] / place.input_size[axis]
        return slice(int(max(start, 0) * scale), ceil((start + length) * scale))

    return span(place.top, place.height, 0), span(place.left, place.width, 1)


def _summed(records: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
    table = np.zeros((2, len(records), max(record.shape[1] for record in records)))
    for position, record in enumerate(records):
        table[:, position, : record.shape[1]] = record
    return np.asarray(counts @ table)


def _runs(*masks: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The lengths of the runs along which no mask changes, and each mask's value on them."""
    flat = [mask.ravel() for mask in masks]
    changes = np.zeros(flat[0].size, bool)
    changes[:1] = True
    for values in flat:
        changes[1:] |= values[1:] != values[:-1]
    starts = np.flatnonzero(changes)
    return np.diff(starts, append=len(changes)), [values[starts] for values in flat]


def _classes(output: np.ndarray, input_size: Size | None) -> tuple[np.ndarray, int | None]:
    """The class of each pixel, and the number of classes where the output shows it."""
    scores = output[0] if output.ndim == 4 else output[None] if output.ndim == 2 else output
    if scores.ndim != 3:
        raise InputError(
            f"miou needs class scores for each pixel, but the output is "
            f"{format_shape(output.shape)}. Under [metric], set output or decode."
        )
    # Rows and columns are the two axes that have the input's proportions.
    aspect = np.log(input_size[0] / input_size[1]) if input_size else 0
    first, last = (abs(np.log(h / w) - aspect) for h, w in (scores.shape[1:], scores.shape[:2]))
    if scores.shape[0] > 1 and (last < first or scores.shape[2] == 1):
        scores = np.moveaxis(scores, 2, 0)
    if len(scores) > 1:
        return best_class(scores), len(scores)
    plane = scores[0]
    if plane.min() >= 0 and (plane == np.rint(plane)).all():
        return plane.astype(np.int64), None
    is_probability = plane.min() >= 0 and plane.max() <= 1
    return (plane > (0.5 if is_probability else 0)).astype(np.int64), 2


def _resample(predicted: np.ndarray, size: Size, place: Placement) -> np.ndarray:
    """The prediction under each of the mask's pixels; those that a crop cut off are ignored."""
    for axis, (start, length) in enumerate([(place.top, place.height), (place.left, place.width)]):
        centres = start + (np.arange(size[axis]) + 0.5) * length / size[axis]
        cells = np.floor(centres * predicted.shape[axis] / place.input_size[axis]).astype(int)
        outside = (cells < 0) | (cells >= predicted.shape[axis])
        predicted = predicted.take(cells, axis, mode="clip")
        predicted.swapaxes(0, axis)[outside] = _IGNORED
    return predicted
