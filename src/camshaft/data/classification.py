"""Top-1 accuracy."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from camshaft.data.labels import read_class_names, whole_number
from camshaft.data.metric import MetricSettings, Outputs, SelfLabelling, percent
from camshaft.data.samples import Sample, Samples
from camshaft.data.views import InputImage, Views, class_views
from camshaft.errors import InputError, suggest
from camshaft.feeds import as_array
from camshaft.results.decoder import Decoder
from camshaft.units import format_shape


class Answer(NamedTuple):
    right: bool
    label: int


class Top1(SelfLabelling):
    name = "top1"
    least_samples = 30
    gains = (1, 2, 4, 8, 16, 32)

    def __init__(
        self,
        settings: MetricSettings,
        samples: Samples,
        folder: Path,
        labels: Mapping[int, str],
        where: str,
        decoder: Decoder | None = None,
    ) -> None:
        super().__init__(settings, samples, folder, decoder)
        self.where, self.labelled = where, bool(labels)
        self.alphabet: list[str] = []  # the names, if their order is all that numbers them
        self.names = read_class_names(settings, folder)
        classes = self._number(sorted(set(labels.values())), self.names)
        self.classes = {index: classes[label] for index, label in labels.items()}

    def _number(self, labels: list[str], names: Sequence[str] | None) -> dict[str, int]:
        settings = self.settings
        # A line of a synset file starts with the folder's name and goes on to describe it.
        known = {name.partition(" ")[0]: index for index, name in enumerate(names or ())}
        known |= {name: index for index, name in enumerate(names or ())} | settings.label_map
        numbers = {label: whole_number(label) for label in labels}
        unnumbered = [label for label in labels if numbers[label] is None]
        if len(unnumbered) == len(labels) and not known:
            self.alphabet = labels
            return {label: index + settings.label_offset for index, label in enumerate(labels)}

        classes = {}
        for label, number in numbers.items():
            found = known.get(label, known.get(str(number), settings.other_labels))
            if found is None and number is None:
                fix = suggest(label, known) if known else "Make every label a whole number."
                raise InputError(f"{self.where}: '{label}' is not a known class. {fix[:200]}")
            classes[label] = (number or 0 if found is None else found) + settings.label_offset
        return classes

    def misfit(self, shape: tuple[int, ...]) -> str | None:
        """Why an output of this shape cannot be the scores of these classes."""
        batch = self.samples.inputs[0].shape[:1]
        sizes = shape[1:] if shape[:1] == batch and shape[1:] else shape
        if sum(size > 1 for size in sizes) > 1:
            return (
                f"top1 needs one score for each class, but the output is {format_shape(shape)}. "
                'Under [metric], set output, decode or another name ("agreement" needs no labels).'
            )
        count = max([2, *sizes])
        if self.alphabet and len(self.alphabet) + self.settings.label_offset != count:
            return (
                f"there are {len(self.alphabet)} class names ('{self.alphabet[0]}', ...), but the "
                f"model has {count} classes. List all of them in order with class_names under "
                '[metric], or set name = "agreement" if these are not classes.'
            )
        low, high = min(self.classes.values(), default=0), max(self.classes.values(), default=0)
        if low < 0 or high >= count:
            return (
                f"the classes run from {low} to {high}, but the model's run from 0 to {count - 1}. "
                "If labels count from 1, set label_offset = -1 under [metric]."
            )
        return None

    def label(self, sample: Sample) -> int:
        return self.classes[sample.index]

    def as_label(self, predicted: float) -> float:
        return predicted

    def match(self, sample: Sample, predicted: float, label: float) -> Answer:
        return Answer(predicted == label, int(np.nan_to_num(label, nan=-1)))

    def predict(self, sample: Sample, outputs: Outputs) -> float:
        """The class, or NaN if the scores hold one."""
        scores = as_array(self.prediction(sample, outputs), "What the decode hook returns")
        if scores.size == 1 and (self.decode or scores.dtype in (np.int32, np.int64)):
            return float(scores.item())  # the model ends in ArgMax
        if scores.size == 1:
            raise InputError(
                "top1 needs a score for each class, but the output is one number. Give a decode "
                "hook under [metric] that returns the class."
            )
        if sample.index == self.samples.entries[0].index and (why := self.misfit(scores.shape)):
            raise InputError(f"{self.where}: {why}")
        row = _first_row(scores)
        return np.nan if np.isnan(row).any() else float(row.argmax())

    def views(self, sample: Sample, image: InputImage, wanted: Outputs, found: Outputs) -> Views:
        first, second = (as_array(self.prediction(sample, x), sample.name) for x in (wanted, found))
        if first.size == 1:
            return ()
        truth = self.classes.get(sample.index, int(_first_row(first).argmax()))
        return class_views(image, _first_row(first), _first_row(second), truth, self._names)

    @property
    def _names(self) -> Sequence[str]:
        return () if self.settings.label_offset else self.names or self.alphabet

    def weighted_scores(self, records: Sequence[Answer], counts: np.ndarray) -> np.ndarray:
        right = np.array([record.right for record in records], np.int64)
        return np.asarray(100 * (counts @ right) / counts.sum(axis=1))

    def counted(self, records: Sequence[Answer]) -> int:
        return len(records)

    def class_scores(self, records: Sequence[Answer], counts: np.ndarray) -> dict[int, np.ndarray]:
        right, labels = np.array(records).T
        scores = {}
        for label in np.unique(labels).tolist():
            own = counts[:, labels == label]
            scores[label] = percent(own @ right[labels == label], own.sum(axis=1))
        return scores

    def class_sizes(self, record: Answer) -> dict[int, int]:
        return {record.label: 1}

    def class_name(self, number: int) -> str:
        return self._names[number] if 0 <= number < len(self._names) else str(number)


def _first_row(scores: np.ndarray) -> np.ndarray:
    count = next(size for size in reversed(scores.shape) if size > 1)
    return np.asarray(scores.reshape(-1, count)[0])
