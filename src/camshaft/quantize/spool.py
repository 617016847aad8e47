"""Arrays that go to disk once they fill their room, so that memory is flat in their number."""

import shutil
import weakref
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from camshaft.ir import Array

ROOM_BYTES = 1 << 27


class Spool:
    """For each key, a sequence of arrays. Its files go when it does."""

    def __init__(self) -> None:
        self._room_bytes, self._numbers = ROOM_BYTES, count()
        self._kept: dict[Hashable, list[Array | tuple[Path, np.dtype, tuple[int, ...]]]] = {}

    def append(self, key: Hashable, value: Array) -> None:
        kept = self._kept.setdefault(key, [])
        if value.nbytes <= self._room_bytes:
            self._room_bytes -= value.nbytes
            kept.append(value)
        else:
            path = self._folder / str(next(self._numbers))
            path.write_bytes(np.ascontiguousarray(value).data)
            kept.append((path, value.dtype, value.shape))

    def read(self, key: Hashable) -> Iterator[Array]:
        for x in self._kept.get(key, ()):
            yield np.fromfile(x[0], x[1]).reshape(x[2]) if isinstance(x, tuple) else x

    def drop(self, key: Hashable) -> None:
        for x in self._kept.pop(key, ()):
            if isinstance(x, tuple):
                x[0].unlink()
            else:
                self._room_bytes += x.nbytes

    @cached_property
    def _folder(self) -> Path:
        folder = mkdtemp(prefix="camshaft-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)
