"""How much of a frame lies at the ends of its input's range, and how much is too much.

runtime/c/saturation.h takes the same figures of the same values on the board.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from camshaft.data.preprocess import Preprocess
from camshaft.data.rig import one_image
from camshaft.errors import InputError
from camshaft.feeds import InputSpec
from camshaft.results.saturation import Figures, Saturation

Feeds = Mapping[str, np.ndarray]
Values = list[np.ndarray]  # for each channel, rows of a value and its neighbour

WATCHED = 512  # values of a frame, which give a share to within about 0.04
MARGIN = 1 / 64  # of the range: so near to an end, a sensor's noise still counts as at it
PADDING_MARGIN = 1.5 / 255  # for quantization
_NOISE = 0.8  # a roughness that no photograph has
_QUANTIZED = ("int8", "uint8", "int16", "uint16")
# What calibration is taken to have seen of an image, as a few samples miss bright skies and nights.
_OF_PHOTOGRAPHS = Figures(
    at_low=0.25, at_high=0.25, at_either=0.25, at_both=0.05, contrast=0.04, roughness=0.6
)


@dataclass(frozen=True)
class Watched:
    """The values of an input that are looked at, channel by channel."""

    shape: tuple[int, ...]
    axis: int | None

    @cached_property
    def pairs(self) -> list[np.ndarray]:
        """For each channel, rows of a flat index and that of the next pixel on its line."""
        size, count = prod(self.shape), min(prod(self.shape), WATCHED)
        spread = np.arange(count) * size // count
        gaps = np.diff(spread, append=size)
        picked = (spread + _scrambled(count) % gaps)[np.argsort(_scrambled(count) >> 16)]
        if self.axis is None:
            return [np.c_[picked, picked]]
        index = np.unravel_index(picked, self.shape)
        across = -2 if self.axis == -1 else -1
        step = np.where(index[across] + 1 < self.shape[across], 1, -1) * prod(
            self.shape[across:][1:]
        )
        pairs = np.c_[picked, picked + step]
        return [pairs[index[self.axis] == channel] for channel in range(self.shape[self.axis])]

    def values(self, feed: np.ndarray) -> Values:
        return [feed.flat[pairs].astype(np.float64) for pairs in self.pairs]

    def extremes(self, feed: np.ndarray) -> np.ndarray:
        """The lowest and the highest of each channel."""
        planes = [feed] if self.axis is None else np.moveaxis(feed, self.axis, 0)
        return np.array([(plane.min(), plane.max()) for plane in planes], np.float64).T


@dataclass(frozen=True)
class Watcher:
    """Makes the records of some inputs. `from_images` says whether `preprocess` made them."""

    inputs: Sequence[InputSpec]
    preprocess: Preprocess
    from_images: bool

    def calibrated(self, samples: Iterable[Feeds]) -> tuple[Saturation, ...]:
        """An array that is shaped like an image counts as one unless it is as rough as noise."""
        records = []
        for spec, axis, values, (low, high) in self._look_at(samples):
            record = self._record(spec, axis, values, low, high)
            is_noise = record and record.worst.roughness > _NOISE and not self.from_images
            if axis and (is_noise or not record):
                values = [[np.concatenate(each)] for each in values]
                record = self._record(
                    spec, None, values, low.min(None, keepdims=True), high.max(None, keepdims=True)
                )
            records.append(record)
        return tuple(filter(None, records))

    def assumed(
        self, samples: Iterable[Feeds], ranges: Mapping[str, tuple[float, float]]
    ) -> tuple[Saturation, ...]:
        """From a few samples. The range is that of the pixels, else of `ranges`, else their own."""
        records = []
        for spec, axis, values, ends in self._look_at(samples):
            if axis and self.from_images:
                ends = np.sort([self._level(pixel, spec, axis) for pixel in (0, 255)], axis=0)
            else:
                ends = np.reshape(ranges.get(spec.name, (ends.min(), ends.max())), (2, 1))
                ends = ends.repeat(len(values[0]), axis=1)
            records.append(self._record(spec, axis, values, *ends))
        return tuple(filter(None, records))

    def _look_at(
        self, samples: Iterable[Feeds]
    ) -> Iterator[tuple[InputSpec, int | None, list[Values], np.ndarray]]:
        """Each input that holds quantities, with its axis, its samples' values and their range."""
        inputs = [x for x in self.inputs if x.dtype.kind == "f" or x.dtype.name in _QUANTIZED]
        watched = {x.name: Watched(x.shape, self._channel_axis(x)) for x in inputs}
        seen = [
            {name: (x.values(feeds[name]), x.extremes(feeds[name])) for name, x in watched.items()}
            for feeds in samples
        ]
        for spec in inputs:
            values, extremes = zip(*(each[spec.name] for each in seen), strict=True)
            ends = np.array([np.min(extremes, axis=0)[0], np.max(extremes, axis=0)[1]])
            if np.isfinite(ends).all():  # a mask holds -inf
                yield spec, watched[spec.name].axis, list(values), ends

    def _record(
        self,
        spec: InputSpec,
        axis: int | None,
        values: list[Values],
        low: np.ndarray,
        high: np.ndarray,
    ) -> Saturation | None:
        """None for what never varies."""
        if not (high > low).all():
            return None
        padding = None
        if axis and self.from_images and self.preprocess.pads:
            padding = self._level(self.preprocess.pad_value, spec, axis).tolist()
        figures = [_figures(each, low, high, padding) for each in values]
        return Saturation(
            input=spec.name,
            axis=axis,
            low=low.tolist(),
            high=high.tolist(),
            padding=padding,
            samples=len(values),
            worst=_worst(figures if axis else list(map(_of_tensor, figures))),
        )

    def _channel_axis(self, spec: InputSpec) -> int | None:
        if spec.name in self.preprocess.fill or self.preprocess.input not in (None, spec.name):
            return None
        with suppress(InputError):  # an array whose channels could be first or last
            if one := one_image(spec, self.preprocess):
                return self.preprocess.channel_axis(one.name, one.shape)
        return None

    def _level(self, pixel: int, spec: InputSpec, axis: int) -> np.ndarray:
        """What a grey level becomes in each channel."""
        one = one_image(spec, self.preprocess)
        assert one
        feed = self.preprocess.normalised(np.full((one.shape[axis], 1, 1), pixel, np.uint8), one)
        return np.resize(Watched(one.shape, axis).extremes(feed)[0], spec.shape[axis])


def limits(record: Saturation, shape: tuple[int, ...]) -> Figures:
    """Beyond any of which a frame is out of range."""
    worst = _worst([record.worst, _OF_PHOTOGRAPHS]) if record.axis else record.worst
    chance = 0.1 + 3 / min(prod(shape), WATCHED)

    def most(share: float) -> float:
        return min(2 * share + chance, share + 0.4 * (1 - share) + chance / 4)

    return Figures(
        at_low=most(worst.at_low),
        at_high=most(worst.at_high),
        at_either=most(worst.at_either),
        at_both=most(worst.at_both),
        contrast=worst.contrast / 4,
        roughness=worst.roughness + 0.15,
    )


def is_out_of_range(record: Saturation, feed: np.ndarray) -> bool:
    values = Watched(feed.shape, record.axis).values(feed)
    if not all(np.isfinite(x[:, 0]).all() for x in values):
        return True
    found = _figures(values, record.low, record.high, record.padding)
    most = limits(record, feed.shape)
    return _worst([found if record.axis else _of_tensor(found), most]) != most


def _scrambled(count: int) -> np.ndarray:
    """Numbers with no pattern. NumPy's random ones may change with its version."""
    numbers = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    numbers = (numbers ^ numbers >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(numbers >> np.uint64(24), np.int64)


def _figures(
    values: Values,
    low: Iterable[float],
    high: Iterable[float],
    padding: Iterable[float] | None,
) -> Figures:
    ends, near, far = np.zeros(2), [], []
    pads = [np.inf] * len(values) if padding is None else padding
    for pairs, least, most, pad in zip(values, low, high, pads, strict=True):
        counted = np.abs(pairs[:, 0] - pad) > PADDING_MARGIN * (most - least)
        own, neighbours = (pairs[counted].T - least) / (most - least)
        ends += (own <= MARGIN).sum(), (own >= 1 - MARGIN).sum()
        near.append(np.abs(own - neighbours))
        far.append(np.abs(own - np.roll(own, 1)))
    count, apart = max(sum(map(len, near)), 1), np.concatenate(far).sum()
    at_low, at_high = ends / count
    return Figures(
        at_low=at_low,
        at_high=at_high,
        at_either=at_low + at_high,
        at_both=min(at_low, at_high),
        contrast=apart / count,
        roughness=np.concatenate(near).sum() / apart if apart else 0,
    )


def _of_tensor(found: Figures) -> Figures:
    """Only an image is wrong for being flat or rough."""
    return found.model_copy(update={"contrast": 0.0, "roughness": 0.0})


def _worst(found: Sequence[Figures]) -> Figures:
    pick = dict.fromkeys(Figures.model_fields, max) | {"contrast": min}
    return Figures(**{name: pick[name](getattr(x, name) for x in found) for name in pick})
