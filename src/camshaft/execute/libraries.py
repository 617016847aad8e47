"""Loading a private copy of a shared library."""

import _ctypes
import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from camshaft.cache import scratch_folder


@contextmanager
def loaded_copy(name: str, write: Callable[[Path], object]) -> Iterator[ctypes.CDLL]:
    """Loads what `write` puts at a new path, or raises an OSError.

    The loader would answer a known path from memory, and a change to the file would crash it.
    """
    with scratch_folder() as scratch:
        write(path := Path(scratch, name))
        library = ctypes.CDLL(str(path))
    try:
        yield library
    finally:
        _ctypes.dlclose(library._handle)
