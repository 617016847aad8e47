"""Mean average precision, however a box is matched to an object.

Each sample's boxes are matched once, by COCOeval's rules. Precision is summed with a weight for
each sample, so that a bootstrap can score a thousand resamples of those matches at a time.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from camshaft.data.labels import plain_name, read_class_names
from camshaft.data.metric import MetricSettings, Outputs, SelfLabelling
from camshaft.data.samples import Sample, Samples
from camshaft.errors import InputError
from camshaft.results.decoder import Decoder

SURE_ABOVE = 0.25  # the score of a box that is drawn, or stands as a label
_RECALLS = np.linspace(0, 1, 101)
# DETR has a class for each of COCO's ids, although its 80 categories leave gaps.
_COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})


@dataclass(frozen=True)
class Boxes:
    """One sample's predictions, best first, or its labels."""

    places: np.ndarray  # x, y, width and height in an image, or x and y on the ground
    categories: np.ndarray
    scores: np.ndarray
    crowd: np.ndarray  # which any number of boxes may hit
    ignored: np.ndarray  # need not be found, and a hit on it does not count; crowds too

    @classmethod
    def plain(cls, places: np.ndarray, categories: np.ndarray, scores: np.ndarray) -> "Boxes":
        return cls(places, categories, scores, *np.zeros((2, len(scores)), bool))


@dataclass(frozen=True)
class Matches:
    """One sample's boxes against its objects. Flags have a row for each step of strictness."""

    position: int  # of the sample, which breaks ties of score
    found: Boxes
    truths: Boxes
    hit: np.ndarray
    ignored: np.ndarray
    objects: dict[int, int]  # the number to be found, by category


class AveragePrecision(SelfLabelling):
    gains = (1, 2, 4)
    steps: np.ndarray  # the closeness that makes a hit, from the most lenient

    def __init__(
        self,
        settings: MetricSettings,
        samples: Samples,
        folder: Path,
        decoder: Decoder | None,
        where: Path | None,
        names: Mapping[int, str],
    ) -> None:
        """`names` are the categories of the labels at `where`, in the usual order of classes."""
        super().__init__(settings, samples, folder, decoder)
        self.where, self.labelled, self.limits = where, where is not None, decoder or settings
        class_names = read_class_names(settings, folder)
        self.names = names if where else dict(enumerate(class_names or ()))
        self.category_of, self.by_position = dict(enumerate(names)), False
        count = decoder.class_count if decoder and not settings.label_offset else None
        if class_names and where:
            by_name = {plain_name(name): category for category, name in names.items()}
            by_name |= {name: category for category, name in names.items()}
            found = (by_name.get(name, by_name.get(plain_name(name))) for name in class_names)
            self.category_of = {i: x for i, x in enumerate(found) if x is not None}
            if not self.category_of:
                raise InputError(f"{where} has no category of any name in class_names. Check both.")
        elif settings.classes_are_ids or count == max(names, default=0) + 1:
            self.category_of = {category: category for category in names}
        elif count == _COCO_IDS[-1] + 1 and len(names) == len(_COCO_IDS):
            self.category_of = dict(zip(_COCO_IDS, names, strict=True))
        else:
            self.by_position = True

    @abstractmethod
    def closeness(self, found: Boxes, truths: Boxes) -> np.ndarray:
        """Of each box to each object."""

    @abstractmethod
    def extents(self, boxes: Boxes) -> np.ndarray:
        """What a slice may choose objects by."""

    @abstractmethod
    def candidates(self, sample: Sample, outputs: Outputs) -> tuple[np.ndarray, ...]:
        """Places, scores and the model's classes."""

    def position(self, sample: Sample) -> int:
        return sample.index

    def usable(self, sample: Sample, outputs: Outputs) -> tuple[np.ndarray, ...]:
        """Places, scores and categories of the candidates that are over the threshold."""
        places, scores, classes = self.candidates(sample, outputs)
        usable = (scores > self.limits.score_threshold) & np.isfinite(places).all(axis=1)
        if not self.labelled:
            return places[usable], scores[usable], classes[usable]
        classes = classes - self.settings.label_offset
        if self.by_position and classes[usable].max(initial=0) >= len(self.category_of):
            raise InputError(
                f"The model predicts class {classes[usable].max()}, but {self.where} has only "
                f"{len(self.category_of)} categories. Under [metric], set class_names, "
                "label_offset, or classes_are_ids = true."
            )
        usable &= np.isin(classes, list(self.category_of))
        known, categories = np.array(sorted(self.category_of.items())).T
        return places[usable], scores[usable], categories[known.searchsorted(classes[usable])]

    def as_label(self, predicted: Boxes) -> Boxes:
        """The sure boxes. Of a detector that is never sure, those with half its best score."""
        sure = predicted.scores > min(SURE_ABOVE, predicted.scores.max(initial=0) / 2)
        return Boxes(*(column[sure] for column in vars(predicted).values()))

    def match(self, sample: Sample, predicted: Boxes, label: Boxes) -> Matches:
        return self._matched(self.position(sample), predicted, label)

    def within(self, record: Matches, least: float, most: float) -> Matches:
        """The record for the objects of such an extent, as COCOeval has it for its sizes."""
        found, truths = (self.extents(x) for x in (record.found, record.truths))
        others = record.truths.ignored | (truths < least) | (truths > most)
        again = self._matched(record.position, record.found, replace(record.truths, ignored=others))
        strays = ~again.hit & ((found < least) | (found > most))
        return replace(again, hit=again.hit | strays, ignored=again.ignored | strays)

    def pooled(self, record: Matches) -> Matches:
        """The same hits, as if all were of one class."""
        found = replace(record.found, categories=np.zeros_like(record.found.categories))
        return replace(record, found=found, objects={0: sum(record.objects.values())})

    def _matched(self, position: int, found: Boxes, truths: Boxes) -> Matches:
        """In order of score, each box takes the closest free object, or else an ignored one."""
        alike = found.categories[:, None] == truths.categories
        closeness = np.reshape(self.closeness(found, truths), alike.shape)
        box, truth = np.nonzero(alike & (closeness >= self.steps[0]))
        close, skipped = closeness[box, truth], truths.ignored[truth]
        # A set of steps is an integer, with a bit for each.
        reached = (1 << self.steps.searchsorted(close, side="right")) - 1
        pairs = np.array([box, truth, reached, skipped, truths.crowd[truth]]).T
        hit, ignored, taken = [0] * len(alike), [0] * len(alike), [0] * alike.shape[1]
        for row, column, steps, is_ignored, is_crowd in pairs[
            np.lexsort((-truth, -close, skipped, box))
        ].tolist():
            won = steps & ~hit[row] & ~taken[column]
            hit[row] |= won
            if is_ignored:
                ignored[row] |= won
            if not is_crowd:
                taken[column] |= won
        bits = 1 << np.arange(len(self.steps))[:, None]
        hits, skips = (np.array(flags, int) & bits > 0 for flags in (hit, ignored))
        objects = Counter(truths.categories[~truths.ignored].tolist())
        return Matches(position, found, truths, hits, skips, objects)

    def weighted_scores(self, records: Sequence[Matches], counts: np.ndarray) -> np.ndarray:
        scores = np.reshape([*self.class_scores(records, counts).values()], (-1, len(counts)))
        return np.asarray(np.nansum(scores, axis=0) / np.isfinite(scores).sum(axis=0).clip(1))

    def class_scores(self, records: Sequence[Matches], counts: np.ndarray) -> dict[int, np.ndarray]:
        owners = np.repeat(np.arange(len(records)), [len(x.found.scores) for x in records])
        positions = np.array([record.position for record in records])[owners]
        order = np.lexsort((positions, -np.concatenate([x.found.scores for x in records])))
        categories = np.concatenate([record.found.categories for record in records])[order]
        hit = np.hstack([record.hit for record in records])[:, order]
        ignored = np.hstack([record.ignored for record in records])[:, order]
        owners, weights, scores = owners[order], np.ascontiguousarray(counts.T), {}
        ids = sorted({category for record in records for category in record.objects})
        table = np.array([[x.objects.get(category, 0) for x in records] for category in ids], float)
        for category, objects in zip(ids, table.reshape(-1, len(records)) @ weights, strict=True):
            own = np.flatnonzero(categories == category)
            found = _average_precision(weights, owners[own], hit[:, own], ignored[:, own], objects)
            scores[category] = np.where(objects > 0, 100 * found, np.nan)
        return scores

    def counted(self, records: Sequence[Matches]) -> int:
        return sum(sum(record.objects.values()) for record in records)

    def class_sizes(self, record: Matches) -> dict[int, int]:
        return record.objects

    def class_name(self, number: int) -> str:
        return self.names.get(number, str(number))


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
