"""The tensors that a board wrote: raw files, NumPy files, or trtexec's --exportOutput."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError  # noqa: N812

import numpy as np
from pydantic import BaseModel

from camshaft.bundle.vectors import EXPECTED
from camshaft.errors import InputError
from camshaft.ir import Array, Shape
from camshaft.logs import text
from camshaft.units import format_shape

_RAW = (".raw", ".bin", ".dat")
# What qnn-net-run and trtexec add to a tensor's name.
_ADDED = re.compile(r"(?:_native|\.(?:in|out)put\.(?:\d+\.)*\w+)$")


class _Exported(BaseModel):
    name: str
    values: list[float]


@dataclass(frozen=True)
class Dump:
    """`values` is None for a raw file, whose type only its size can tell."""

    name: str
    path: Path
    values: Array | None = None
    is_stored: bool = False  # whether floats stand for themselves, and not for quantized values

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, _ADDED.sub("", self.name)

    def read(self, dtype: np.dtype[np.generic], shape: Shape, padded: int | None = None) -> Array:
        """In the tensor's own type, or in floats. `padded`: its elements in a packed buffer."""
        size = prod(shape)
        if self.values is not None:
            packed = self.values.shape == (padded,) and self.values.dtype == dtype
            if packed or (self.values.size == size and self.values.dtype.kind in "biuf"):
                return self.values
            found = f"is {format_shape(self.values.shape)} of {self.values.dtype}"
        else:
            stored = self.path.stat().st_size
            if stored == (padded or size) * dtype.itemsize:
                return np.fromfile(self.path, dtype.newbyteorder("<"))
            if stored == 4 * size:  # qnn-net-run dequantizes, unless it is told not to
                return np.fromfile(self.path, "<f4")
            found = f"has {stored:,} bytes"
        raise InputError(
            f"{self.path}: '{self.name}' {found}, but the tensor is {format_shape(shape)} of "
            f"{dtype.name}, in {(padded or size) * dtype.itemsize:,} bytes. Dump it again, whole."
        )


def dumps(source: Path) -> list[Dump]:
    """The tensors in a file, or in and under a folder, but for a copy of the expected outputs."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Name the folder of the board's outputs.")
    inner = sorted(path for path in source.rglob("*") if path.is_file())
    paths = [path for path in inner if EXPECTED not in path.relative_to(source).parts[:-1]]
    visible = [path for path in paths if not path.name.startswith(".")]
    return [dump for path in (visible if source.is_dir() else [source]) for dump in _file(path)]


def _file(path: Path) -> Iterator[Dump]:
    suffix = path.suffix.lower()
    if suffix in _RAW:
        yield Dump(path.stem, path)
    elif suffix in (".npy", ".npz"):
        yield from (Dump(name, path, values) for name, values in _arrays(path).items())
    elif suffix == ".json" and re.search(r'"values"\s*:', text.head(path)[:10_000]):
        in_json = {"nan": "NaN", "-nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
        source = re.sub(r"(?<= )-?(?:nan|inf)(?=[, ])", lambda x: in_json[x[0]], text.whole(path))
        tensors, cut = text.parse_json(path, source, list[_Exported])
        if cut:
            raise InputError(f"{path} is cut short. Copy it from the board again.")
        yield from (Dump(x.name, path, np.array(x.values), is_stored=True) for x in tensors)


def _arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file)
            return {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, BadZipFile, ZlibError) as error:
        raise InputError(f"{path} is not a whole NumPy file. Save it again.") from error
