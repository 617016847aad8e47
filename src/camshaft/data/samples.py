"""Samples in exactly the shapes and types that a model takes, read one at a time."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress, groupby
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from camshaft.data.camera.frames import filmed, through_camera
from camshaft.data.camera.settings import Camera
from camshaft.data.entries import Entry, is_raw_image, list_entries
from camshaft.data.preprocess import Placement, Preprocess, Size, size_of
from camshaft.data.rig import image_counts, lidar_inputs, one_image, stacked
from camshaft.data.sources import Frame, hold
from camshaft.data.sources.raw import RawFrame
from camshaft.data.spill import Spill
from camshaft.errors import InputError
from camshaft.feeds import Feeds, InputSpec, arrange, cast, wrong_shape

LEAST_BLOCKS, LONGEST_BLOCK = 10, 100


@dataclass(frozen=True)
class Sample:
    name: str
    feeds: Feeds
    index: int = 0  # its position in the whole source, which a subset keeps
    placement: Placement | None = None  # of its first image
    path: Path | None = None  # for a sample that has a file to itself
    clip: str | None = None  # state is carried on while this stays the same


@dataclass(frozen=True)
class Samples:
    source_name: str
    entries: Sequence[Entry]
    inputs: Sequence[InputSpec]
    preprocess: Preprocess
    total: int  # in the whole source, of which this may be a subset
    camera: Camera | None = None  # whose frames its images become
    exact: bool = False  # whether the recipe's own steps prepare those, and not the integer pass
    decoded: Spill = field(default_factory=Spill, repr=False, compare=False)
    lead_in: Sequence[Entry] = ()  # the whole clips, through which a model's state is carried

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Sample]:
        return map(self._read, self.entries)

    def __getitem__(self, position: int) -> Sample:
        return self._read(self.entries[position])

    @property
    def for_source(self) -> "Samples":
        """As the source model is given them, so that a build answers for the camera's pass too."""
        return replace(self, exact=True) if self.camera else self

    def spread(self, count: int) -> "Samples":
        """At most `count` samples, evenly spaced, as neighbouring frames tell much the same."""
        count = min(count, len(self))
        picked = [self.entries[step * len(self) // count] for step in range(count)]
        return replace(self, entries=picked)

    @cached_property
    def blocks(self) -> np.ndarray:
        """For each sample, the number of its block. Only blocks are taken to be independent.

        A block is a sample that stands alone, a short clip, or a stretch of a long one.
        """
        longest = min(-(-len(self) // LEAST_BLOCKS), LONGEST_BLOCK)
        sizes: list[int] = []
        for clip, entries in groupby(self.entries, lambda entry: entry.clip):
            count = len(list(entries))
            parts = count if clip is None else -(-count // longest)
            sizes += np.diff(np.arange(parts + 1) * count // parts).tolist()
        return np.arange(len(sizes)).repeat(sizes)

    @property
    def independent(self) -> int:
        """The number of blocks."""
        return int(self.blocks[-1]) + 1

    def in_blocks(self, count: int, *, from_end: bool = False) -> "Samples":
        """Those of `count` whole blocks, evenly spaced from the first or from the last."""
        picked = np.arange(count) * self.independent // count
        kept = np.isin(self.blocks, self.independent - 1 - picked if from_end else picked)
        return replace(self, entries=[*compress(self.entries, kept)])

    def led_in(self) -> "Samples":
        """These with all that comes before them in the clips of `lead_in`."""
        if not self.lead_in:
            return self
        last = {entry.clip: entry.index for entry in self.entries}
        needed = (x for x in self.lead_in if x.index <= last.get(x.clip, -1))
        return replace(self, entries=[*needed], lead_in=())

    @property
    def image_input(self) -> InputSpec | None:
        """The first input that takes images, if there is one, as far as one image goes."""
        specs = [spec for spec in self.inputs if self.preprocess.input in (None, spec.name)]
        specs = [spec for spec in specs if spec.name not in self.preprocess.fill]
        return next(filter(None, (one_image(spec, self.preprocess) for spec in specs)), None)

    @property
    def input_size(self) -> Size | None:
        spec = self.image_input
        axis = spec and self.preprocess.channel_axis(spec.name, spec.shape)
        return size_of(spec.shape, axis) if spec and axis else None

    @property
    def image_counts(self) -> dict[str, int]:
        return image_counts(self.inputs, self.preprocess)

    def from_images(self, name: str, images: Sequence[Image.Image]) -> np.ndarray:
        """The input that takes these images."""
        spec = next(spec for spec in self.inputs if spec.name == name)
        one = one_image(spec, self.preprocess) or spec
        return stacked([self.preprocess.apply(image, one)[0] for image in images], spec)

    def are_images(self, name: str) -> bool:
        """Whether every sample gives this input images or frames, and none a tensor."""
        spec = next(spec for spec in self.inputs if spec.name == name)

        def is_image(entry: Entry) -> bool:
            if (array := entry.arrays.get(name)) is None:
                return entry.frames[name][0].kind == "image"
            shape = array.shape if entry.row is None else array.shape[1:]
            return is_raw_image(shape, array.dtype, spec, self.preprocess, self.camera)

        return all(map(is_image, self.lead_in or self.entries))

    def frames_of(self, entry: Entry, name: str) -> np.ndarray:
        """The camera's frames that such an input is made of, each as rows of bytes."""
        spec = next(spec for spec in self.inputs if spec.name == name)
        one, camera = one_image(spec, self.preprocess), self.camera
        assert one and camera

        def film() -> np.ndarray:
            given = entry.frames.get(name) or [_array_of(entry, name)]
            size = self.preprocess.takes(one)[0]
            frames = [filmed(camera, self._shot(x), self.preprocess, size)[0] for x in given]
            count = prod(spec.shape) // prod(one.shape[-3:])
            return np.stack(frames * (count // len(frames))).reshape(count, -1, camera.row_stride)

        return self.decoded.get((entry.index, name, "frames"), film)

    def describe(self) -> str:
        """A sentence or two on how the samples become inputs."""
        frames, pillars = self.entries[0].frames, self.preprocess.pillars
        said = [self.preprocess.describe(self.image_input)] if self[0].placement else []
        if said and self.camera:
            said.insert(0, f"The camera gives frames of {self.camera}.")
        if frames and pillars:
            said.append(pillars.describe(lidar_inputs(self.inputs, self.preprocess)["points"]))
        if len({frame for own in frames.values() for frame in own}) > 1:
            fed = (f"'{key}' gets {', '.join(x.name for x in own)}" for key, own in frames.items())
            said.append(f"In the first sample, {'; '.join(fed)}.".encode(errors="replace").decode())
        return " ".join(said) or "Arrays are fed as they are, with no preprocessing."

    def image(self, sample: Sample) -> Image.Image | None:
        """As the model sees it, if it takes one."""
        with suppress(InputError):  # an array whose channels could be first or last
            spec = self.image_input
            if spec and (axis := self.preprocess.channel_axis(spec.name, spec.shape)):
                feed = sample.feeds[spec.name].reshape(-1, *spec.shape[-3:])
                return self.preprocess.restore(feed, axis, bool(sample.placement))
        return None

    def digest(self) -> str:
        """A SHA-256 of the samples as they are stored, in order, whatever their names."""
        digest = hashlib.sha256()
        for entry in self.entries:
            for frame in dict.fromkeys(x for own in entry.frames.values() for x in own):
                digest.update(frame.content())
            for array in entry.arrays.values():
                digest.update(np.asarray(array[... if entry.row is None else entry.row]).tobytes())
        return digest.hexdigest()

    def _read(self, entry: Entry) -> Sample:
        label = str(entry.path or entry.name)
        feeds, placement = {}, None
        for spec in self.inputs:
            placed = None
            if spec.name in entry.arrays:
                array = _array_of(entry, spec.name)
                if is_raw_image(array.shape, array.dtype, spec, self.preprocess, self.camera):
                    feed, placed = self._from_image(entry.index, spec, partial(self._shot, array))
                else:
                    feed = _arranged(array, spec, label)
            elif spec.name in self.preprocess.fill:
                feed = np.full(spec.shape, self.preprocess.fill[spec.name])
            else:
                feed, placed = self._from_frames(entry.frames[spec.name], spec)
            feeds[spec.name] = _finite(cast(feed, spec, label), spec, label)
            placement = placement or placed
        return Sample(entry.name, feeds, entry.index, placement, entry.path, entry.clip)

    def _from_frames(
        self, frames: Sequence[Frame], spec: InputSpec
    ) -> tuple[np.ndarray, Placement | None]:
        first = frames[0]
        if first.kind == "array":
            return _arranged(first.array(), spec, first.label), None
        if first.kind == "sweep":
            return self.decoded.get(first, partial(self._pillars, first))[spec.name], None
        one = one_image(spec, self.preprocess)
        assert one
        fitted = (self._from_image(x, one, partial(self._shot, x)) for x in frames)
        images, places = zip(*fitted, strict=True)
        return stacked(images, spec), places[0]

    def _pillars(self, frame: Frame) -> Feeds:
        pillars = self.preprocess.pillars
        assert pillars
        inputs = lidar_inputs(self.inputs, self.preprocess)
        return pillars.make(frame.points(pillars.columns), inputs, frame.label)

    def _shot(self, given: Frame | np.ndarray) -> Image.Image | np.ndarray:
        """A camera's own bytes, or else an image."""
        if isinstance(given, Frame):
            return given.array() if isinstance(given, RawFrame) else given.image()
        return (
            given.ravel() if self.camera and self.camera.is_frame(given.shape) else _as_image(given)
        )

    def _from_image(
        self, owner: Hashable, spec: InputSpec, read: Callable[[], Any]
    ) -> tuple[np.ndarray, Placement]:
        """The resized pixels are kept, as they take a quarter of the input's room."""
        key = owner, spec.shape if isinstance(owner, Frame) else spec.name
        preprocess = self.preprocess
        if camera := self.camera:
            both = self.decoded.get(key, lambda: through_camera(camera, read(), preprocess, spec))
            planes, placement = both.exact if self.exact else both.shipped, both.placement
        else:
            planes, placement = self.decoded.get(key, lambda: preprocess.fitted(read(), spec))
        return preprocess.normalised(planes, spec), placement


def _array_of(entry: Entry, name: str) -> np.ndarray:
    return np.asarray(entry.arrays[name][... if entry.row is None else entry.row])


def _arranged(array: np.ndarray, spec: InputSpec, label: str) -> np.ndarray:
    if (view := arrange(array, spec.shape)) is None:
        raise wrong_shape(label, array.shape, spec.name, spec.shape)
    return view


def _finite(feed: np.ndarray, spec: InputSpec, label: str) -> np.ndarray:
    # -inf is how an attention mask says "never".
    if feed.dtype.kind == "f" and feed.size and not feed.max() < np.inf:
        value = "NaN" if np.isnan(feed).any() else "an infinite value"
        raise InputError(f"{label} holds {value} in input '{spec.name}'. Fix or remove the sample.")
    return feed if feed.flags.writeable else feed.copy()


def _as_image(array: np.ndarray) -> Image.Image:
    pixels = array.squeeze()
    channels_first = pixels.ndim == 3 and pixels.shape[2] != 3
    return Image.fromarray(np.moveaxis(pixels, 0, 2) if channels_first else pixels).convert("RGB")


def open_samples(
    source: Any,
    inputs: Sequence[InputSpec],
    preprocess: Preprocess | None = None,
    *,
    camera: Camera | None = None,
    stateful: bool = False,
) -> Samples:
    """Samples from a path, stacked arrays or an iterable of inputs. Shapes are checked at once.

    For a `stateful` model, even single images and arrays are the frames of clips.
    """
    source, preprocess = hold(source, camera), preprocess or Preprocess()
    entries, total = list_entries(source, inputs, preprocess, camera, stateful)
    samples = Samples(source.name, entries, tuple(inputs), preprocess, total, camera)
    samples[0]  # a recipe that does not suit the model fails here, not minutes into a build
    return samples
