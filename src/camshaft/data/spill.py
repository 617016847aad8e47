"""Making each sample's value once, with memory that is flat in the number of samples."""

import os
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from threading import Lock
from typing import Any, TypeVar

T = TypeVar("T")
MOST_BYTES = 2 << 30
MOST_OF_FREE_SPACE = 0.25


class Spill:
    """Results in a temporary file that has no name. What does not fit is made each time."""

    def __init__(self) -> None:
        self._places: dict[Hashable, tuple[int, int]] = {}  # a size and an offset
        self._descriptor: int | None = None
        self._end = self._room = 0
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Spill, ()  # another process starts afresh

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key. Each caller gets a copy of its own."""
        if self._descriptor is not None and key in self._places:
            kept: T = pickle.loads(os.pread(self._descriptor, *self._places[key]))
            return kept
        value = make()
        with self._lock, suppress(OSError):
            self._keep(key, pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        return value

    def _keep(self, key: Hashable, content: bytes) -> None:
        if self._descriptor is None:
            free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
            self._room = min(MOST_BYTES, int(MOST_OF_FREE_SPACE * free_bytes))
            with tempfile.TemporaryFile() as file:
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
        size = len(content)
        if (
            self._end + size <= self._room
            and os.pwrite(self._descriptor, content, self._end) == size
        ):
            self._places[key] = size, self._end
            self._end += size
