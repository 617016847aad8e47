"""New images from the few at hand. The float model labels whatever it is shown."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from camshaft.ir import Array

REACH = 0.25  # of a side, for a shift
PITCHES = (0.55, 1.6)  # old pixels from one new pixel to the next
# Shares of the images. Most are not zoomed, since that blurs them.
MIRRORED, TURNED, RECOLOURED, ZOOMED, PATCHED = 0.5, 0.2, 0.15, 0.3, 0.5

Track: TypeAlias = Callable[[Iterable[Any], str, int], Iterable[Any]]


def untracked(items: Iterable[Any], *_: object) -> Iterable[Any]:
    return items


class Feeds(Protocol):
    """Samples that are read when they are asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int, /) -> Mapping[str, Array]: ...


@dataclass(frozen=True)
class ImageInput:
    """The input that takes one."""

    name: str
    channel_axis: int  # -3 or -1

    @property
    def axes(self) -> tuple[int, int]:
        """Its height and width."""
        return (-2, -1) if self.channel_axis == -3 else (-3, -2)

    def varied(self, x: Array, other: Array, random: np.random.Generator) -> Array:
        """Another view of `x`, perhaps with a patch of another view of `other`."""
        x = self._view(x, random)
        if random.random() < PATCHED:
            patch = [slice(None)] * x.ndim
            for axis in self.axes:
                length = int(x.shape[axis] * random.uniform(0.4, 0.9))
                start = random.integers(x.shape[axis] - length + 1)
                patch[axis] = slice(start, start + length)
            x[tuple(patch)] = self._view(other, random)[tuple(patch)]
        return x

    def _view(self, x: Array, random: np.random.Generator) -> Array:
        """Zoomed and shifted, with the edges reflected; perhaps mirrored or turned."""
        height, width = self.axes
        if random.random() < MIRRORED:
            x = np.flip(x, width)
        if random.random() < TURNED and x.shape[height] == x.shape[width]:
            x = x.swapaxes(height, width)
        if random.random() < RECOLOURED:
            x = random.permutation(x, x.ndim + self.channel_axis)
        y = x.astype(np.float32)
        pitch = np.exp(random.uniform(*np.log(PITCHES))) if random.random() < ZOOMED else 1
        for axis in self.axes:
            last = x.shape[axis] - 1
            centre = last / 2 + round(last * random.uniform(-REACH, REACH))
            places = centre + (np.arange(last + 1) - last / 2) * pitch
            places = last - np.abs(places % (2 * last) - last)
            first = np.minimum(places.astype(int), last - 1)
            share = (places - first).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
            y = y.take(first, axis) * (1 - share) + y.take(first + 1, axis) * share
        return np.asarray(y if x.dtype.kind == "f" else np.rint(y), x.dtype)


def batches(samples: Feeds, size: int) -> Iterator[dict[str, Array]]:
    """The samples, stacked."""
    for start in range(0, len(samples), size):
        batch = [samples[i] for i in range(start, min(start + size, len(samples)))]
        yield {name: np.stack([feeds[name] for feeds in batch]) for name in batch[0]}


def view(samples: Feeds, image: ImageInput | None, number: int) -> Mapping[str, Array]:
    """An augmented sample. It depends on `number` alone, so a resumed run needs no random state."""
    epoch, place = divmod(number, len(samples))
    feeds = samples[int(np.random.default_rng([0, epoch]).permutation(len(samples))[place])]
    if image is None:
        return feeds
    random, name = np.random.default_rng([1, number]), image.name
    other = samples[int(random.integers(len(samples)))]
    return {**feeds, name: image.varied(feeds[name], other[name], random)}
