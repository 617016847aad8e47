"""Files that took work to make, kept between runs under the hash of all that went into them."""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from camshaft.errors import InputError

LIMIT_BYTES = 256 << 20  # for each namespace
ABANDONED_S = 24 * 3600
SCRATCH = "camshaft-"
_ENTRY = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}")


def cached(
    suffix: str, key: object, make: Callable[[Path], object], namespace: str = "kernels"
) -> Path:
    """The file for `key`. On a miss `make` writes it, at a path in a scratch folder.

    Processes that miss at once each make their own; a rename puts it in place whole.
    """
    if path := _sound_file(suffix, key, namespace):
        return path
    with scratch_folder(namespace) as scratch:
        make(made := Path(scratch, f"made{suffix}"))
        _evict(folder := _folder(namespace))
        return made.replace(folder / f"{_key_hash(key)}-{_hash(made.read_bytes())}{suffix}")


def holds(suffix: str, key: object, namespace: str = "kernels") -> bool:
    """Whether `cached` has nothing to make."""
    return bool(_files(suffix, key, namespace))


def read(key: object, namespace: str) -> bytes | None:
    """What `write` was given, unless it is gone or damaged."""
    with suppress(OSError):
        if path := _sound_file("", key, namespace):
            return path.read_bytes()
    return None


def write(key: object, content: bytes, namespace: str) -> None:
    """A cache that is full or read-only costs only time."""
    with suppress(OSError, InputError):
        for path in _files("", key, namespace):
            path.unlink(missing_ok=True)
        cached("", key, lambda path: path.write_bytes(content), namespace)


@cache
def code_hash() -> str:
    """Of Camshaft's own code, on which most results depend."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def scratch_folder(namespace: str = "kernels") -> tempfile.TemporaryDirectory[str]:
    """A temporary folder within the cache, since the system's own may forbid loading code."""
    try:
        _folder(namespace).mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=SCRATCH, dir=_folder(namespace))
    except OSError as error:
        raise InputError(
            f"The cache {_folder(namespace)} cannot be written: {error.strerror}. "
            "Set CAMSHAFT_CACHE to a folder that can."
        ) from None


def _sound_file(suffix: str, key: object, namespace: str) -> Path | None:
    """A file's name holds the hash of its content, so damage is a miss."""
    for path in _files(suffix, key, namespace):
        with suppress(OSError):
            if path.stem.endswith(_hash(path.read_bytes())):
                with suppress(OSError):  # a read-only cache still serves
                    os.utime(path)
                return path
    return None


def _files(suffix: str, key: object, namespace: str) -> list[Path]:
    return sorted(_folder(namespace).glob(f"{_key_hash(key)}-*{suffix}"))


def _key_hash(key: object) -> str:
    return _hash(repr(key).encode())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _folder(namespace: str) -> Path:
    root = Path(os.environ.get("CAMSHAFT_CACHE") or user_cache_path("camshaft"))
    return root.expanduser().absolute() / namespace


def _evict(folder: Path) -> None:
    """Keeps the files that were used last, and no scratch folder that a killed process left.

    It goes by our own names, as the cache may be set to a folder that holds other things.
    """
    with suppress(FileNotFoundError):  # another process is evicting too
        for path in folder.glob(f"{SCRATCH}????????"):
            if path.is_dir() and time.time() - path.stat().st_mtime > ABANDONED_S:
                shutil.rmtree(path, ignore_errors=True)
        files = [path for path in folder.iterdir() if _ENTRY.match(path.name)]
        kept_bytes = 0
        for path in sorted(files, key=lambda path: -path.stat().st_mtime):
            kept_bytes += path.stat().st_size
            if kept_bytes > LIMIT_BYTES:
                path.unlink()
