"""Whatever a user gives as samples, as a list of images or of arrays that can be read again."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from camshaft.data.feeds import as_array
from camshaft.data.files import ARRAY_SUFFIXES, IMAGE_SUFFIXES, having, list_files
from camshaft.data.stored import Spool, StoredArray, open_arrays
from camshaft.errors import InputError, suggest

Array = np.ndarray | StoredArray


@dataclass(frozen=True)
class ImageFile:
    name: str
    path: Path


@dataclass(frozen=True)
class Arrays:
    """One sample or a stack of them, by input name. An array with no name is under None."""

    name: str
    arrays: Mapping[str | None, Array]
    may_be_stack: bool
    path: Path | None = None


@dataclass(frozen=True)
class Source:
    name: str
    parts: Sequence[ImageFile | Arrays]


def hold(source: Any) -> Source:
    """Opens `source` once, so that it can be read many times even if it is a generator."""
    if isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike):
        return _open_path(Path(source).expanduser())
    if isinstance(source, Mapping) or hasattr(source, "__array__"):
        return Source("the samples", [Arrays("samples", _by_name(source, "the samples"), True)])
    if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
        raise InputError(
            f"Samples cannot be of type '{type(source).__name__}'. Give a path, an array, or an "
            "iterable of inputs."
        )

    spool = Spool()
    in_memory = isinstance(source, list | tuple)
    parts: list[ImageFile | Arrays] = []
    for index, item in enumerate(source):
        name = f"sample {index}"
        if isinstance(item, str | os.PathLike):
            parts += _open_path(Path(item).expanduser()).parts
        elif in_memory:
            parts.append(Arrays(name, _by_name(item, name), False))
        else:
            kept = {key: spool.keep(array) for key, array in _by_name(item, name).items()}
            parts.append(Arrays(name, kept, False))
    if not parts:
        raise InputError("There are no samples: the iterable is empty, or was already used up.")
    return Source("the samples", parts)


def _by_name(value: Any, name: str) -> dict[str | None, np.ndarray]:
    named = value.items() if isinstance(value, Mapping) else [(None, value)]
    return {key: as_array(array, name) for key, array in named}


def require_path(path: Path) -> None:
    if not path.exists():
        siblings = [other.name for other in path.parent.glob("[!.]*")]
        hint = suggest(path.name, siblings)
        raise InputError(f"{path} does not exist. {hint if '?' in hint else 'Check the path.'}")


def _open_path(path: Path) -> Source:
    require_path(path)
    root, files = (path, list_files(path)) if path.is_dir() else (path.parent, [path])
    images, arrays = having(IMAGE_SUFFIXES, files), having(ARRAY_SUFFIXES, files)
    if not images and not arrays:
        kinds = sorted({file.suffix.lower() or file.name for file in files})[:5]
        raise InputError(
            f"{path} holds no samples{f', only {kinds}' if kinds else ''}. Give images "
            f"({', '.join(IMAGE_SUFFIXES)}) or .npy or .npz arrays."
        )
    # One file of the other kind among many is a stray: labels.npy, preview.png.
    if images and arrays and (min(len(images), len(arrays)) > 1 or len(images) == len(arrays)):
        raise InputError(
            f"{path} holds both images ({images[0].name}) and arrays ({arrays[0].name}). Keep "
            "the samples in a folder of their own."
        )
    if len(images) > len(arrays):
        return Source(str(path), [ImageFile(f.relative_to(root).as_posix(), f) for f in images])
    spool = Spool()
    parts = [Arrays(f.relative_to(root).as_posix(), open_arrays(f, spool), True, f) for f in arrays]
    return Source(str(path), parts)
