"""Listing the samples of a source, in order, without reading them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from camshaft.data.assign import assign
from camshaft.data.camera.settings import Camera
from camshaft.data.files import natural
from camshaft.data.preprocess import Preprocess
from camshaft.data.rig import Frames, Picked, Rig
from camshaft.data.sources import Array, Arrays, Source
from camshaft.data.sources.source import ALL, LISTED
from camshaft.errors import InputError
from camshaft.feeds import InputSpec, Shape, fits, wrong_shape


@dataclass(frozen=True)
class Entry:
    """A sample before it is read."""

    name: str
    index: int
    path: Path | None
    arrays: Mapping[str, Array] = field(default_factory=dict)
    row: int | None = None
    frames: Frames = field(default_factory=dict)
    clip: str | None = None  # None for a sample that stands alone


def list_entries(
    source: Source,
    inputs: Sequence[InputSpec],
    preprocess: Preprocess,
    camera: Camera | None,
    stateful: bool,
) -> tuple[list[Entry], int]:
    """Those in the source's range, and how many it has in all."""
    entries, total = _from_arrays(source, inputs, preprocess, camera, stateful)
    if source.frames:
        framed, count = _from_rig(source, Rig(source, inputs, preprocess), stateful)
        entries = framed + [replace(entry, index=count + entry.index) for entry in entries]
        total += count
    if not total:
        raise InputError(f"{source.name}: the arrays are empty. Give at least one sample.")
    if not entries:
        raise InputError(f"{source.name} has {total} samples, and its range holds none of them.")
    return entries, total


def _from_rig(source: Source, rig: Rig, stateful: bool) -> tuple[list[Entry], int]:
    if rig.is_plain and not stateful:
        stills = [_entry(x, None) for x in rig.stills()]
        return _picked(stills, source, in_time=False), len(stills)
    found, total = rig.samples()
    # The numbered files of a labelled set, such as KITTI's, are seldom neighbours in time.
    linked = stateful or len(rig.offsets) > 1
    clips = [x.clip if linked or x.first.time_ns or not x.first.path else None for x in found]
    return [*map(_entry, found, clips)], total


def _entry(picked: Picked, clip: str | None) -> Entry:
    first = picked.first
    return Entry(first.name, picked.position, first.path, frames=picked.frames, clip=clip)


def _from_arrays(
    source: Source,
    inputs: Sequence[InputSpec],
    preprocess: Preprocess,
    camera: Camera | None,
    stateful: bool,
) -> tuple[list[Entry], int]:
    """A file with a stack is a clip, and so is a folder of single samples."""
    specs = {spec.name: spec for spec in inputs}
    declared = {spec.name: spec.shape for spec in inputs}
    entries: list[Entry] = []
    for part in source.arrays:
        arrays = assign(part, declared, preprocess)
        rows = _count_rows(part, arrays, specs, preprocess, camera)
        clip = part.name if part.path and (rows or 0) > 1 else part.name.rpartition("/")[0]
        entry = Entry(part.name, len(entries), part.path, arrays, clip=clip if stateful else None)
        if rows is None:
            entries.append(entry)
        for row in range(rows or 0):
            name = f"{part.name}[{row}]"
            entries.append(replace(entry, name=name, index=len(entries), path=None, row=row))
    return _picked(entries, source, in_time=stateful), len(entries)


def _picked(entries: list[Entry], source: Source, *, in_time: bool) -> list[Entry]:
    """In time and in a range, frame 2 comes before frame 10. A list keeps its own order."""
    if source.name != LISTED and (in_time or source.picked != ALL):
        entries = sorted(entries, key=lambda entry: natural(entry.name))
    return entries[source.picked]


def _count_rows(
    part: Arrays,
    arrays: Mapping[str, Array],
    specs: Mapping[str, InputSpec],
    recipe: Preprocess,
    camera: Camera | None,
) -> int | None:
    """How many samples are stacked in `arrays`, or None if they are one sample."""

    def usable(name: str, shape: Shape) -> bool:
        raw = is_raw_image(shape, arrays[name].dtype, specs[name], recipe, camera)
        return raw or fits(shape, specs[name].shape)

    label = part.label
    misfits = [name for name, array in arrays.items() if not usable(name, array.shape)]
    if not misfits:
        return None
    shapes = {name: array.shape for name, array in arrays.items()}
    for name in misfits:
        # A loader's batch is a stack too, but only with every axis of the input in place.
        is_stack = part.may_be_stack or len(shapes[name]) == len(specs[name].shape)
        if not (is_stack and shapes[name] and usable(name, shapes[name][1:])):
            raise wrong_shape(label, shapes[name], name, specs[name].shape)
    counts = {name: shape[0] if name in misfits else 1 for name, shape in shapes.items()}
    if len(set(counts.values())) > 1:
        raise InputError(
            f"{label} has unequal numbers of samples: {counts}. Give each input as many."
        )
    return counts[misfits[0]]


def is_raw_image(
    shape: Shape,
    dtype: np.dtype[Any],
    spec: InputSpec,
    preprocess: Preprocess,
    camera: Camera | None,
) -> bool:
    """Bytes for a float input, with a recipe for images, are images still to be prepared.

    So is a camera's frame, for an input of any type.
    """
    sizes = [size for size in shape if size != 1]
    image = (
        np.dtype(spec.dtype).kind == "f"
        and (len(sizes) == 2 or (len(sizes) == 3 and 3 in (sizes[0], sizes[2])))
        and (preprocess.changes_pixels or camera is not None)
        and not (camera and camera.is_frame(shape[1:]))  # a stack of frames
    )
    return (
        dtype == np.uint8
        and (image or (camera is not None and camera.is_frame(shape)))
        and preprocess.input in (None, spec.name)
        and preprocess.channel_axis(spec.name, spec.shape) is not None
    )
