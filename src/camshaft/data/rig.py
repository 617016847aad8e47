"""Which camera, lidar or array feeds each of a model's inputs, and from which moments."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np

from camshaft.data.assign import unfilled
from camshaft.data.preprocess import Preprocess
from camshaft.data.sources import Frame, Source
from camshaft.data.sources.frames import Kind
from camshaft.data.sources.moments import Moment, Shot, by_sensor, moments, of_one_sensor
from camshaft.data.sources.source import LISTED
from camshaft.errors import InputError
from camshaft.feeds import InputSpec
from camshaft.units import format_shape

Frames = Mapping[str, tuple[Frame, ...]]  # by input

_STEREO = (  # in general, and as KITTI, Cityscapes and Middlebury name the two sides
    ("left", "right"),
    ("image_2", "image_3"),
    ("image_02", "image_03"),
    ("leftImg8bit", "rightImg8bit"),
    ("im0", "im1"),
)


class Picked(NamedTuple):
    position: int  # in the whole source
    clip: str
    first: Frame  # which names the sample
    frames: Frames


def one_image(spec: InputSpec, preprocess: Preprocess) -> InputSpec | None:
    """The input as far as one image goes, if it takes any. It may stack several."""
    shape, asked = spec.shape, preprocess.images_a_sample
    if asked > 1 and len(shape) == 4 and shape[1] == 3 * asked:
        shape = (3, *shape[2:])
    elif len(shape) > 4 or (len(shape) == 4 and shape[0] == asked > 1):
        shape = shape[-3:]
    return replace(spec, shape=shape) if preprocess.channel_axis(spec.name, shape) else None


def image_counts(inputs: Sequence[InputSpec], preprocess: Preprocess) -> dict[str, int]:
    """How many images each input takes, of those that take any."""
    ones = ((x, one_image(x, preprocess)) for x in inputs if x.name not in preprocess.fill)
    return {
        x.name: prod(x.shape[1:-3]) if len(x.shape) > 4 else prod(x.shape) // prod(one.shape)
        for x, one in ones
        if one
    }


def stacked(images: Sequence[np.ndarray], spec: InputSpec) -> np.ndarray:
    """Prepared images as one input. They fill every row of a fixed batch."""
    if images[0].shape == spec.shape:
        return images[0]
    return np.broadcast_to(np.stack(images).reshape(-1, *spec.shape[1:]), spec.shape)


def lidar_inputs(inputs: Sequence[InputSpec], preprocess: Preprocess) -> dict[str, InputSpec]:
    """Those that a sweep feeds, by role."""
    free = [x for x in inputs if x.name not in preprocess.fill and not one_image(x, preprocess)]
    return preprocess.pillars.inputs(free) if preprocess.pillars else {}


class Rig:
    """The sensors of a source, matched to the inputs of a model."""

    def __init__(self, source: Source, inputs: Sequence[InputSpec], preprocess: Preprocess) -> None:
        self._source, self._preprocess = source, preprocess
        free = unfilled([spec.name for spec in inputs], preprocess)
        self._lidar = [spec.name for spec in lidar_inputs(inputs, preprocess).values()]
        rest = [spec for spec in inputs if spec.name in free and spec.name not in self._lidar]
        self._counts = image_counts(rest, preprocess)
        self._others = [spec for spec in rest if spec.name not in self._counts]
        if not self._counts and not self._lidar:
            raise self._unfed(rest)
        if not self._others:
            source.refuse_mixed()
        self.cameras, self.offsets = self._views()

    @property
    def is_plain(self) -> bool:
        """Whether each image file is a sample, and nothing more."""
        alone = not (self.cameras or self._lidar or self._others) and self.offsets == (0,)
        images = self._frames("image")
        return alone and bool(images) and all(frame.path for frame in images)

    def stills(self) -> list[Picked]:
        """The samples of a plain rig, in the order of their paths."""
        (name,) = self._counts
        return [Picked(i, "", x, {name: (x,)}) for i, x in enumerate(self._frames("image"))]

    def samples(self) -> tuple[list[Picked], int]:
        """The samples in order of time, and their number in the whole source."""
        whole = moments(self._sensors(), self._source.name)
        indices = {whole[at].frames[0]: i for i, at in enumerate(self._anchors(whole))}
        picked = whole[self._source.picked]
        found = []
        for at in self._anchors(picked):
            first = picked[at].frames[0]
            found.append(Picked(indices[first], picked[at].clip, first, self._fed(picked, at)))
        if picked and not found:
            raise InputError(
                f"{self._source.name} has no clip long enough for frames = {list(self.offsets)}. "
                "The files of a clip lie in one folder, and differ only by their last number."
            )
        return found, len(indices)

    def _anchors(self, found: Sequence[Moment]) -> list[int]:
        low, high = min(self.offsets), max(self.offsets)
        starts = range(-low, len(found) - high)
        return [at for at in starts if found[at + low].clip == found[at + high].clip]

    def _fed(self, found: Sequence[Moment], at: int) -> Frames:
        views = max(len(self.cameras), 1) if self._counts else 0
        images = (frame for step in self.offsets for frame in found[at + step].frames[:views])
        fed = {name: tuple(islice(images, count)) for name, count in self._counts.items()}
        rest = iter(found[at].frames[views:])
        fed |= dict.fromkeys(self._lidar, (next(rest),)) if self._lidar else {}
        return fed | {spec.name: (next(rest),) for spec in self._others}

    def _frames(self, kind: Kind) -> list[Frame]:
        return [frame for frame in self._source.frames if frame.kind == kind]

    def _sensors(self) -> list[list[Shot]]:
        sensors = self._named("image", self.cameras) if self._counts else []
        if pillars := self._preprocess.pillars:
            sensors += self._named("sweep", [pillars.sensor] if pillars.sensor else [])
        arrays = by_sensor(self._frames("array"), [spec.name for spec in self._others])
        for spec, shots in zip(self._others, arrays, strict=True):
            if not shots:
                raise InputError(
                    f"{self._source.name} gives nothing for input '{spec.name}'. Put .npy files "
                    f"in a subfolder of that name, give every input by name (a .npz or a dict), "
                    f'or add fill = {{ "{spec.name}" = 0 }} under [preprocess].'
                )
        return sensors + arrays

    def _named(self, kind: Kind, names: Sequence[str]) -> list[list[Shot]]:
        frames, where = self._frames(kind), self._source.name
        if not frames:
            raise InputError(f"{where} holds no {kind}s, which the model takes. Check the path.")
        if not names:
            return [of_one_sensor(frames, listed=where == LISTED)]
        sensors = by_sensor(frames, names)
        for name, shots in zip(names, sensors, strict=True):
            if not shots:
                raise InputError(
                    f"{where} has no {kind} with '{name}' in its path or topic. "
                    f"It has {_sensor_names(frames)}."
                )
        return sensors

    def _views(self) -> tuple[Sequence[str], tuple[int, ...]]:
        """The cameras and the offsets in time, from the recipe or else from the names."""
        preprocess, slots = self._preprocess, sum(self._counts.values())
        cameras, offsets = preprocess.cameras, preprocess.offsets
        if slots == preprocess.images_a_sample or not (slots or cameras or offsets[1:]):
            return cameras, offsets
        frames, names = self._frames("image"), tuple(self._counts)
        if not cameras and offsets == (0,) and len(names) == slots:
            sides = [[side for side in _STEREO[0] if side in name.lower()] for name in names]
            order = {"left right": 1, "right left": -1}.get(" ".join(x[0] for x in sides if x))
            pairs = [pair[::order] for pair in _STEREO] if order and slots == 2 else []
            for guess in (names, *pairs):
                if all(by_sensor(frames, guess)):
                    return guess, offsets
            one_stream = len({x.topic or x.file for x in frames}) == 1 and not frames[0].path
            if slots == 2 and one_stream and not order:
                return (), (0, 1)
        raise InputError(
            f"The model takes {slots} images a sample, in {list(names)}, but [preprocess] gives "
            f"{preprocess.images_a_sample}. There, list the cameras in the model's order, as "
            f"cameras = [...]; set frames = {slots} for consecutive frames; or give an input a "
            f"constant with fill. {self._source.name} has {_sensor_names(frames)}."
        )

    def _unfed(self, specs: Sequence[InputSpec]) -> InputError:
        if not specs:
            return InputError(
                "[preprocess]: 'fill' names the input that the samples are for. Remove it."
            )
        layout = f" in layout {self._preprocess.layout}" if self._preprocess.layout else ""
        fix = "Give the samples as .npy or .npz arrays."
        if self._frames("sweep"):
            fix = "To feed it lidar sweeps, add [preprocess.pillars] with their size and range."
        return InputError(
            f"Input '{specs[0].name}' ({format_shape(specs[0].shape)}) is not an image with 1 or 3 "
            f"channels{layout}, so images cannot feed it. {fix}"
        )


def _sensor_names(frames: Sequence[Frame]) -> list[str]:
    """A few topics, folders or files, as a hint."""
    names = {
        x.topic or x.stream.rpartition("/")[0] or re.sub(r"\d{3,}", "#", x.stream) for x in frames
    }
    return sorted(names)[:12]
