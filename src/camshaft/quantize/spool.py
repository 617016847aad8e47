"""Arrays kept on disk, so that memory is flat in the number of samples."""

from collections.abc import Hashable, Iterator
from itertools import count
from pathlib import Path

import numpy as np

from camshaft.ir import Array


class Spool:
    """For each key, a sequence of arrays of one shape and type."""

    def __init__(self, folder: Path) -> None:
        self._paths = (folder / str(number) for number in count())
        self._kept: dict[Hashable, tuple[Path, np.dtype, tuple[int, ...]]] = {}

    def append(self, key: Hashable, value: Array) -> None:
        if key not in self._kept:
            self._kept[key] = next(self._paths), value.dtype, value.shape
        with self._kept[key][0].open("ab") as file:
            file.write(np.ascontiguousarray(value).data)

    def read(self, key: Hashable) -> Iterator[Array]:
        path, dtype, shape = self._kept[key]
        with path.open("rb") as file:
            while data := file.read(dtype.itemsize * int(np.prod(shape))):
                yield np.frombuffer(data, dtype).reshape(shape)

    def drop(self, key: Hashable) -> None:
        self._kept.pop(key)[0].unlink()
