"""Whatever a user gives as samples, as a list of frames or of arrays that can be read again."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from camshaft.data.camera.settings import Camera
from camshaft.data.files import ARRAY_SUFFIXES, IMAGE_SUFFIXES, having, list_files
from camshaft.data.sources.bags import bag_frames, find_bags
from camshaft.data.sources.frames import Frame, Kind, file_frame
from camshaft.data.sources.raw import RAW_SUFFIXES, raw_frames
from camshaft.data.sources.sweeps import SWEEP_SUFFIXES
from camshaft.data.sources.video import VIDEO_SUFFIXES, video_frames
from camshaft.data.stored import Spool, StoredArray, open_arrays
from camshaft.errors import InputError, suggest
from camshaft.feeds import as_array

Array = np.ndarray | StoredArray

ALL = slice(None)
LISTED = "the samples"  # the name of a source that is no path
_SLICE = re.compile(r"(.+?)\s*\[ *(-?\d+)? *: *(-?\d+)? *(?:: *(-?\d+)? *)?\]")


@dataclass(frozen=True)
class Arrays:
    """One sample or a stack of them, by input name. An array with no name is under None."""

    name: str
    arrays: Mapping[str | None, Array]
    may_be_stack: bool
    path: Path | None = None

    @property
    def label(self) -> str:
        return str(self.path or self.name)


@dataclass(frozen=True)
class Source:
    """Frames that are still to be made into inputs, or else arrays that are inputs."""

    name: str
    frames: Sequence[Frame] = ()
    arrays: Sequence[Arrays] = ()
    picked: slice = field(default_factory=lambda: ALL)

    def refuse_mixed(self) -> None:
        """Arrays beside images, which no input takes, may be the samples that were meant."""
        images, arrays = ([x for x in self.frames if x.kind == kind] for kind in ("image", "array"))
        if images and arrays and (len(arrays) > 1 or len(images) == 1):
            raise InputError(
                f"{self.name} holds both images ({images[0].file.name}) and arrays "
                f"({arrays[0].file.name}). Keep the samples in a folder of their own."
            )


def hold(source: Any, camera: Camera | None = None) -> Source:
    """Opens `source` once, so that it can be read many times even if it is a generator."""
    if isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike):
        return _open_path(Path(source).expanduser(), camera)
    if isinstance(source, Mapping) or hasattr(source, "__array__"):
        stack = Arrays("samples", _by_name(source, LISTED), True)
        return Source(LISTED, arrays=[stack])
    if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
        raise InputError(
            f"Samples cannot be of type '{type(source).__name__}'. Give a path, an array, or an "
            "iterable of inputs."
        )

    spool = Spool()
    in_memory = isinstance(source, list | tuple)
    frames: list[Frame] = []
    parts: list[Arrays] = []
    for index, item in enumerate(source):
        name = f"sample {index}"
        if isinstance(item, str | os.PathLike):
            listed = _open_path(Path(item).expanduser(), camera)
            if listed.picked != ALL:
                raise InputError(f"{item}: a path in a list takes no range. Give it alone.")
            frames += listed.frames
            parts += listed.arrays
        elif in_memory:
            parts.append(Arrays(name, _by_name(item, name), False))
        else:
            kept = {key: spool.keep(array) for key, array in _by_name(item, name).items()}
            parts.append(Arrays(name, kept, False))
    if not frames and not parts:
        raise InputError("There are no samples: the iterable is empty, or was already used up.")
    return Source(LISTED, frames, parts)


def _by_name(value: Any, name: str) -> dict[str | None, np.ndarray]:
    named = value.items() if isinstance(value, Mapping) else [(None, value)]
    return {key: as_array(array, name) for key, array in named}


def require_path(path: Path) -> None:
    if not path.exists():
        siblings = [other.name for other in path.parent.glob("[!.]*")]
        hint = suggest(path.name, siblings)
        raise InputError(f"{path} does not exist. {hint if '?' in hint else 'Check the path.'}")


def split_slice(path: Path) -> tuple[Path, slice]:
    """Parts "frames[70::2]" into a path and a slice, unless a file has that very name."""
    found = _SLICE.fullmatch(str(path))
    if not found or path.exists():
        return path, ALL
    start, stop, step = (None if text is None else int(text) for text in found.groups()[1:])
    if step is not None and step < 1:
        raise InputError(f"{path}: the step of a range must be 1 or more.")
    return Path(found[1]), slice(start, stop, step)


def _open_path(given: Path, camera: Camera | None) -> Source:
    """Images or arrays come first. Raw frames, videos and bags count only without them."""
    path, picked = split_slice(given)
    require_path(path)
    root, files = (path, list_files(path)) if path.is_dir() else (path.parent, [path])
    images, arrays = having(IMAGE_SUFFIXES, files), having(ARRAY_SUFFIXES, files)
    raw = [] if images else having(RAW_SUFFIXES, files)
    shots = len(images) + (len(raw) if camera else 0)
    # One file of the other kind among many is a stray: labels.npy, preview.png.
    if len(arrays) > shots and shots <= 1:
        spool = Spool()
        stored = [
            Arrays(f.relative_to(root).as_posix(), open_arrays(f, spool), True, f) for f in arrays
        ]
        return Source(str(path), arrays=stored, picked=picked)

    kinds: dict[Kind, list[Path]] = {
        "image": images,
        "sweep": having(SWEEP_SUFFIXES, files),
        "array": arrays,
    }
    frames = [file_frame(file, root, kind) for kind, own in kinds.items() for file in own]
    if camera and raw:
        frames += [x for file in raw for x in raw_frames(file, root, camera)]
    elif not images:
        frames += [x for file in having(VIDEO_SUFFIXES, files) for x in video_frames(file, root)]
        frames += [x for bag in find_bags(files) for x in bag_frames(bag, root)]
    if raw and not frames:
        raise InputError(
            f"{path} holds only raw files. If they are frames, describe them in the recipe under "
            "[camera]. Save tensors as .npy arrays."
        )
    if not frames:
        others = sorted({file.suffix.lower() or file.name for file in files})[:5]
        raise InputError(
            f"{path} holds no samples{f', only {others}' if others else ''}. Give images "
            f"({', '.join(IMAGE_SUFFIXES)}), .npy or .npz arrays, videos, .bin sweeps, or ROS 2 "
            "bags."
        )
    return Source(str(path), frames, picked=picked)
