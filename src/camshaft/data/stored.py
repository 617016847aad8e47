"""Arrays that stay on disk: in a .npy file, inside a .npz, or spooled to a temporary file."""

import math
import os
import shutil
import struct
import tempfile
import weakref
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from camshaft.errors import InputError
from camshaft.feeds import Shape, require_numbers

# zipfile raises RuntimeError for a password, or a compression that it lacks.
_UNREADABLE = (
    OSError,
    ValueError,
    RuntimeError,
    EOFError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
_ZIP_ENTRY = struct.Struct("<26xHH")  # a local header, up to the sizes of its two trailing fields


class Spool:
    """A temporary file that is made on first use and goes with the last array in it."""

    def __init__(self) -> None:
        self.path: Path | None = None

    def append(self, content: np.ndarray | IO[bytes]) -> tuple[Path, int]:
        try:
            if self.path is None:
                descriptor, name = tempfile.mkstemp(prefix="camshaft-samples-")
                os.close(descriptor)
                self.path = Path(name)
                weakref.finalize(self, self.path.unlink, missing_ok=True)
            with self.path.open("ab") as file:
                offset = file.tell()
                if isinstance(content, np.ndarray):
                    file.write(content.tobytes())
                else:
                    shutil.copyfileobj(content, file)
        except OSError as error:
            raise InputError(
                f"The samples cannot be kept in {tempfile.gettempdir()} ({error.strerror}). Give "
                "fewer, or set TMPDIR to a folder with more room."
            ) from error
        return self.path, offset

    def keep(self, array: np.ndarray) -> "StoredArray":
        return StoredArray(*self.append(array), array.shape, array.dtype, spool=self)


@dataclass(frozen=True)
class StoredArray:
    path: Path
    offset: int
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool = False
    spool: Spool | None = None

    def __getitem__(self, index: Any) -> np.ndarray:
        # Mapped afresh each time: pages of a lasting map would count as memory once touched.
        if 0 in self.shape:
            return np.array(np.empty(self.shape, self.dtype)[index])
        order: Any = "F" if self.fortran_order else "C"
        return np.array(
            np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order)[index]
        )


def open_arrays(path: Path, spool: Spool) -> dict[str | None, StoredArray]:
    """The arrays of a .npz by name, or the one array of a .npy under None."""
    try:
        with path.open("rb") as file:
            if file.read(2) == b"PK":
                return _open_archive(path, file, spool)
            file.seek(0)
            header = _read_header(file, path.stat().st_size, str(path))
            return {None: StoredArray(path, file.tell(), *header)}
    except _UNREADABLE as error:
        raise InputError(
            f"{path} cannot be read as NumPy arrays ({error}). Save it again with numpy.save or "
            "numpy.savez."
        ) from error


def _open_archive(path: Path, file: IO[bytes], spool: Spool) -> dict[str | None, StoredArray]:
    arrays: dict[str | None, StoredArray] = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                continue
            name = entry.filename.removesuffix(".npy")
            with archive.open(entry) as member:
                header = _read_header(member, entry.file_size, f"'{name}' in {path}")
                if entry.compress_type == zipfile.ZIP_STORED:
                    file.seek(entry.header_offset)
                    skipped = sum(_ZIP_ENTRY.unpack(file.read(_ZIP_ENTRY.size)))
                    arrays[name] = StoredArray(path, file.tell() + skipped + member.tell(), *header)
                else:
                    if entry.file_size > shutil.disk_usage(tempfile.gettempdir()).free:
                        raise InputError(
                            f"'{name}' in {path} unpacks to more than {tempfile.gettempdir()} "
                            "holds. Give fewer samples, or set TMPDIR to a folder with more room."
                        )
                    copy, offset = spool.append(member)
                    arrays[name] = StoredArray(copy, offset, *header, spool)
    if not arrays:
        raise ValueError("the archive holds none")
    return arrays


def _read_header(file: IO[bytes], size_bytes: int, name: str) -> tuple[Shape, np.dtype[Any], bool]:
    npy = np.lib.format
    old = npy.read_magic(file) == (1, 0)
    read = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
    shape, fortran_order, dtype = read(file)
    require_numbers(dtype, name)
    if min(shape, default=0) < 0:
        raise ValueError(f"it claims the shape {shape}")
    if size_bytes - file.tell() < math.prod(shape) * dtype.itemsize:
        raise ValueError("it is cut short")
    return shape, dtype, fortran_order
