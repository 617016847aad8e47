"""Depth, disparity and optical flow: the share of each sample's pixels that are near the truth."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from camshaft.data.labels import Maps
from camshaft.data.metric import Metric, MetricSettings, Outputs
from camshaft.data.preprocess import Placement, Size
from camshaft.data.samples import Sample, Samples
from camshaft.data.segmentation import window
from camshaft.errors import InputError
from camshaft.feeds import as_array
from camshaft.results.decoder import Decoder
from camshaft.units import format_shape


class Nearness(NamedTuple):
    known: bool  # whether the sample has any pixel to judge
    share: float
    error: float  # the mean


class Dense(Metric):
    quantities = 1
    usual_tolerance: float
    error_name: str

    def __init__(
        self,
        settings: MetricSettings,
        samples: Samples,
        folder: Path,
        maps: Maps | None,
        decoder: Decoder | None = None,
    ) -> None:
        super().__init__(settings, samples, folder, decoder)
        self.maps, self.labelled = maps, maps is not None
        self.tolerance = settings.tolerance or self.usual_tolerance

    @abstractmethod
    def _compared(self, truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each pixel is near, and its error. Each has a row for each quantity."""

    def _known(self, truth: np.ndarray) -> np.ndarray:
        return np.asarray(np.isfinite(truth).all(axis=0))

    def _in_labelled_image(self, predicted: np.ndarray, place: Placement, size: Size) -> np.ndarray:
        return predicted

    def record(self, sample: Sample, outputs: Outputs) -> Nearness:
        assert self.maps
        truth, planes = self.maps.read(sample.index), self._planes(sample, outputs)
        size = truth.shape[1], truth.shape[2]
        place = sample.placement
        place = place or self.samples.preprocess.place(size, self.samples.input_size or size)
        inside, predicted = _under(planes, place, size, np.nonzero(known := self._known(truth)))
        return self._nearness(
            truth[:, known][:, inside], self._in_labelled_image(predicted, place, size)
        )

    def record_against(self, sample: Sample, wanted: Outputs, found: Outputs) -> Nearness:
        pair = np.stack([self._planes(sample, wanted), self._planes(sample, found)])
        if sample.placement:
            pair = pair[..., *window(sample.placement, pair.shape[2:])]
        truth, predicted = pair.reshape(2, self.quantities, -1)
        known = self._known(truth)
        return self._nearness(truth.compress(known, 1), predicted.compress(known, 1))

    def _planes(self, sample: Sample, outputs: Outputs) -> np.ndarray:
        planes = as_array(self.prediction(sample, outputs), "What the decode hook returns")
        if planes.ndim < 2 or planes.size != self.quantities * np.prod(planes.shape[-2:]):
            raise InputError(
                f"{self.name} needs {self.quantities} x height x width values, but has "
                f"{format_shape(planes.shape)} for '{sample.name}'."
            )
        return planes.reshape(self.quantities, *planes.shape[-2:]).astype(np.float32, copy=False)

    def _nearness(self, truth: np.ndarray, predicted: np.ndarray) -> Nearness:
        if not truth.size:
            return Nearness(False, 0, 0)
        with np.errstate(all="ignore"):
            near, errors = self._compared(truth, predicted)
        errors = errors[np.isfinite(errors)]
        return Nearness(True, float(near.mean()), float(errors.sum() / max(errors.size, 1)))

    def weighted_scores(self, records: Sequence[Nearness], counts: np.ndarray) -> np.ndarray:
        known, shares, _ = (counts @ np.array(records, float)).T
        return np.asarray(100 * shares / known.clip(1))

    def figures(self, records: Sequence[Nearness]) -> dict[str, float]:
        known, _, errors = np.sum(records, axis=0)
        return {self.error_name: float(errors / max(known, 1))}


class Flow(Dense):
    name, quantities = "flow", 2
    usual_tolerance, error_name = 1.0, "end-point error in pixels"

    def _in_labelled_image(self, predicted: np.ndarray, place: Placement, size: Size) -> np.ndarray:
        scales = np.array([[size[1] / place.width], [size[0] / place.height]])
        return np.asarray(predicted * scales[: self.quantities])

    def _compared(self, truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = np.sqrt(np.square(predicted - truth).sum(axis=0))
        return errors < self.tolerance, errors


class Disparity(Flow):
    name, quantities = "disparity", 1


class Depth(Dense):
    name = "depth"
    usual_tolerance, error_name = 0.25, "absolute relative error"

    def _known(self, truth: np.ndarray) -> np.ndarray:
        return np.asarray(super()._known(truth) & (truth[0] > 0))

    def _compared(self, truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        truth, predicted = truth[0], predicted[0]
        # Only labels differ in scale from the source model. A build's own scale must be right.
        if self.maps and self.settings.align == "median":
            predicted = predicted * np.median(truth) / np.median(predicted)
        elif self.maps and self.settings.align == "inverse":
            centred, inverse = predicted - predicted.mean(), 1 / truth
            slope = max(np.mean(centred * inverse) / np.mean(centred**2), 0)
            predicted = 1 / (inverse.mean() + slope * centred).clip(inverse.min() / 2)
        ratios, most = predicted / truth, 1 + self.tolerance
        return (ratios < most) & (ratios > 1 / most), np.abs(ratios - 1)


DENSE_METRICS: dict[str, type[Dense]] = {kind.name: kind for kind in (Depth, Disparity, Flow)}


def _under(
    planes: np.ndarray, place: Placement, size: Size, pixels: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Which of a label's pixels a crop leaves in the input, and the planes' values under those."""
    from scipy.ndimage import map_coordinates

    starts, lengths = [[place.top], [place.left]], [[place.height], [place.width]]
    centres = starts + (np.array(pixels) + 0.5) * lengths / np.c_[size].T
    shares = centres / np.c_[place.input_size].T
    inside = ((shares >= 0) & (shares < 1)).all(axis=0)
    places = shares[:, inside] * np.c_[planes.shape[1:]].T - 0.5
    return inside, np.stack([map_coordinates(x, places, order=1, mode="nearest") for x in planes])
