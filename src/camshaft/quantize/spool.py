"""Arrays that go to disk once they fill their room, so that memory is flat in their number."""

import shutil
import weakref
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import count
from math import prod
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import numpy as np

from camshaft.ir import Array

ROOM_BYTES = 1 << 27


class _Place(NamedTuple):
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Spool:
    """For each key, a sequence of arrays. Its files go when it does.

    A key has one file, as some disks take minutes to remove a file for each array.
    """

    def __init__(self) -> None:
        self._room_bytes, self._numbers = ROOM_BYTES, count()
        self._kept: dict[Hashable, list[Array | _Place]] = {}
        self._paths: dict[Hashable, Path] = {}

    def append(self, key: Hashable, value: Array) -> None:
        kept = self._kept.setdefault(key, [])
        if value.nbytes <= self._room_bytes:
            self._room_bytes -= value.nbytes
            kept.append(value)
            return
        if key not in self._paths:
            self._paths[key] = self._folder / str(next(self._numbers))
        with self._paths[key].open("ab") as file:
            kept.append(_Place(file.tell(), value.dtype, value.shape))
            file.write(np.ascontiguousarray(value).data)

    def read(self, key: Hashable) -> Iterator[Array]:
        for x in self._kept.get(key, ()):
            if isinstance(x, _Place):
                values = np.fromfile(self._paths[key], x.dtype, prod(x.shape), offset=x.offset)
                yield values.reshape(x.shape)
            else:
                yield x

    def drop(self, key: Hashable) -> None:
        kept = self._kept.pop(key, ())
        self._room_bytes += sum(x.nbytes for x in kept if not isinstance(x, _Place))
        if key in self._paths:
            self._paths.pop(key).unlink()

    @cached_property
    def _folder(self) -> Path:
        folder = mkdtemp(prefix="camshaft-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)
