"""Samples in exactly the shapes and types that a model takes, read one at a time."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from camshaft.data.assign import assign, sole_input
from camshaft.data.feeds import Feeds, InputSpec, Shape, arrange, cast, fits, wrong_shape
from camshaft.data.files import read_image
from camshaft.data.preprocess import Placement, Preprocess, Size, size_of
from camshaft.data.sources import Array, Arrays, ImageFile, hold
from camshaft.data.spill import Spill
from camshaft.errors import InputError


@dataclass(frozen=True)
class Sample:
    name: str
    feeds: Feeds
    index: int = 0  # its position in the whole source, which a subset keeps
    placement: Placement | None = None  # for an image
    path: Path | None = None  # for a sample that has a file to itself


@dataclass(frozen=True)
class Entry:
    """A sample before it is read."""

    name: str
    index: int
    path: Path | None
    arrays: Mapping[str, Array] | None = None  # None for an image file
    row: int | None = None


@dataclass(frozen=True)
class Samples:
    source_name: str
    entries: Sequence[Entry]
    inputs: Sequence[InputSpec]
    preprocess: Preprocess
    total: int  # in the whole source, of which this may be a subset
    decoded: Spill = field(default_factory=Spill, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Sample]:
        return map(self._read, self.entries)

    def __getitem__(self, position: int) -> Sample:
        return self._read(self.entries[position])

    def spread(self, count: int) -> "Samples":
        """At most `count` samples, evenly spaced, as neighbouring frames tell much the same."""
        count = min(count, len(self))
        picked = [self.entries[step * len(self) // count] for step in range(count)]
        return replace(self, entries=picked)

    @property
    def image_input(self) -> InputSpec | None:
        """The input that takes an image, if there is one."""
        specs = [spec for spec in self.inputs if self.preprocess.input in (None, spec.name)]
        specs = [spec for spec in specs if spec.name not in self.preprocess.fill]
        return next((s for s in specs if self.preprocess.channel_axis(s.name, s.shape)), None)

    @property
    def input_size(self) -> Size | None:
        spec = self.image_input
        axis = spec and self.preprocess.channel_axis(spec.name, spec.shape)
        return size_of(spec.shape, axis) if spec and axis else None

    def describe(self) -> str:
        """One sentence on how the samples become inputs."""
        entry = self.entries[0]
        if entry.arrays is None or self[0].placement:
            return self.preprocess.describe(self.image_input)
        return "Arrays are fed as they are, with no preprocessing."

    def image(self, sample: Sample) -> Image.Image | None:
        """As the model sees it, if it takes one."""
        with suppress(InputError):  # an array whose channels could be first or last
            spec = self.image_input
            if spec and (axis := self.preprocess.channel_axis(spec.name, spec.shape)):
                return self.preprocess.restore(
                    sample.feeds[spec.name], axis, bool(sample.placement)
                )
        return None

    def digest(self) -> str:
        """A SHA-256 of the samples as they are stored, in order, whatever their names."""
        digest = hashlib.sha256()
        for entry in self.entries:
            if entry.arrays is None and entry.path:
                digest.update(entry.path.read_bytes())
            for array in (entry.arrays or {}).values():
                digest.update(np.asarray(array[... if entry.row is None else entry.row]).tobytes())
        return digest.hexdigest()

    def _read(self, entry: Entry) -> Sample:
        label = str(entry.path or entry.name)
        feeds, placement = {}, None
        for spec in self.inputs:
            if entry.arrays is not None and spec.name in entry.arrays:
                array = np.asarray(entry.arrays[spec.name][... if entry.row is None else entry.row])
                if _is_raw_image(array.shape, array.dtype, spec, self.preprocess):
                    feed, placement = self._from_image(entry, spec, partial(_as_image, array))
                elif (view := arrange(array, spec.shape)) is not None:
                    feed = view
                else:
                    raise wrong_shape(label, array.shape, spec.name, spec.shape)
            elif spec.name in self.preprocess.fill:
                feed = np.full(spec.shape, self.preprocess.fill[spec.name])
            else:
                feed, placement = self._from_image(entry, spec, partial(read_image, Path(label)))
            feeds[spec.name] = _finite(cast(feed, spec, label), spec, label)
        return Sample(entry.name, feeds, entry.index, placement, entry.path)

    def _from_image(
        self, entry: Entry, spec: InputSpec, read: Callable[[], Image.Image]
    ) -> tuple[np.ndarray, Placement]:
        """The resized pixels are kept, as they take a quarter of the input's room."""
        key = entry.index, spec.name
        planes, placement = self.decoded.get(key, lambda: self.preprocess.fitted(read(), spec))
        return self.preprocess.normalised(planes, spec), placement


def _finite(feed: np.ndarray, spec: InputSpec, label: str) -> np.ndarray:
    # -inf is how an attention mask says "never".
    if feed.dtype.kind == "f" and feed.size and not feed.max() < np.inf:
        value = "NaN" if np.isnan(feed).any() else "an infinite value"
        raise InputError(f"{label} holds {value} in input '{spec.name}'. Fix or remove the sample.")
    return feed if feed.flags.writeable else feed.copy()


def _is_raw_image(
    shape: Shape, dtype: np.dtype[Any], spec: InputSpec, preprocess: Preprocess
) -> bool:
    """Bytes for a float input, with a recipe for images, are images still to be prepared."""
    sizes = [size for size in shape if size != 1]
    return (
        dtype == np.uint8
        and np.dtype(spec.dtype).kind == "f"
        and (len(sizes) == 2 or (len(sizes) == 3 and 3 in (sizes[0], sizes[2])))
        and preprocess.changes_pixels
        and preprocess.input in (None, spec.name)
        and preprocess.channel_axis(spec.name, spec.shape) is not None
    )


def _as_image(array: np.ndarray) -> Image.Image:
    pixels = array.squeeze()
    channels_first = pixels.ndim == 3 and pixels.shape[2] != 3
    return Image.fromarray(np.moveaxis(pixels, 0, 2) if channels_first else pixels).convert("RGB")


def open_samples(
    source: Any, inputs: Sequence[InputSpec], preprocess: Preprocess | None = None
) -> Samples:
    """Samples from a path, stacked arrays or an iterable of inputs. Shapes are checked at once."""
    source, preprocess = hold(source), preprocess or Preprocess()
    specs = {spec.name: spec for spec in inputs}
    declared = {spec.name: spec.shape for spec in inputs}
    entries: list[Entry] = []
    for part in source.parts:
        if isinstance(part, ImageFile):
            sole_input(source.name, declared, preprocess)
            entries.append(Entry(part.name, len(entries), part.path))
            continue
        arrays = assign(part, declared, preprocess)
        rows = _count_rows(part, arrays, specs, preprocess)
        if rows is None:
            entries.append(Entry(part.name, len(entries), part.path, arrays))
        for row in range(rows or 0):
            entries.append(Entry(f"{part.name}[{row}]", len(entries), None, arrays, row))
    if not entries:
        raise InputError(f"{source.name}: the arrays are empty. Give at least one sample.")
    samples = Samples(source.name, entries, tuple(inputs), preprocess, len(entries))
    samples[0]  # a recipe that does not suit the model fails here, not minutes into a build
    return samples


def _count_rows(
    part: Arrays, arrays: Mapping[str, Array], specs: Mapping[str, InputSpec], recipe: Preprocess
) -> int | None:
    """How many samples are stacked in `arrays`, or None if they are one sample."""

    def usable(name: str, shape: Shape) -> bool:
        raw = _is_raw_image(shape, arrays[name].dtype, specs[name], recipe)
        return raw or fits(shape, specs[name].shape)

    label = str(part.path or part.name)
    misfits = [name for name, array in arrays.items() if not usable(name, array.shape)]
    if not misfits:
        return None
    shapes = {name: array.shape for name, array in arrays.items()}
    for name in misfits:
        # A loader's batch is a stack too, but only with every axis of the input in place.
        stacked = part.may_be_stack or len(shapes[name]) == len(specs[name].shape)
        if not (stacked and shapes[name] and usable(name, shapes[name][1:])):
            raise wrong_shape(label, shapes[name], name, specs[name].shape)
    counts = {name: shape[0] if name in misfits else 1 for name, shape in shapes.items()}
    if len(set(counts.values())) > 1:
        raise InputError(
            f"{label} has unequal numbers of samples: {counts}. Give each input as many."
        )
    return counts[misfits[0]]
