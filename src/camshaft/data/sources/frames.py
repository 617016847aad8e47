"""What one sensor gave at one moment, before it is read."""

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from camshaft.data.files import image_size, read_image
from camshaft.data.sources.sweeps import read_sweep
from camshaft.data.stored import Spool, open_arrays
from camshaft.errors import InputError

Kind = Literal["image", "sweep", "array"]


@dataclass(frozen=True)
class Frame:
    """A file of its own. The frames of videos and bags are subclasses."""

    name: str  # under the source, with forward slashes
    file: Path
    kind: Kind
    stream: str  # the name with no extension or number, in which a sensor's name is looked for
    number: int | None = None  # within a video or a topic
    topic: str = ""
    time_ns: int | None = None

    @property
    def path(self) -> Path | None:
        """The file, if the frame has it to itself."""
        return self.file if self.number is None else None

    @property
    def label(self) -> str:
        return f"{self.file}{self.topic}" + ("" if self.number is None else f"[{self.number}]")

    def image(self) -> Image.Image:
        return read_image(self.file)

    def size(self) -> tuple[int, int]:
        """The image's height and width."""
        return image_size(self.file)

    def points(self, columns: int | None) -> np.ndarray:
        """Rows of x, y, z and intensity."""
        return read_sweep(self.file, columns)

    def array(self) -> np.ndarray:
        first, *others = open_arrays(self.file, Spool()).values()
        if others:
            raise InputError(f"{self.file} holds several arrays. Give each input files of its own.")
        return first[...]

    def content(self) -> bytes:
        """Bytes that tell this frame from any other."""
        return self.file.read_bytes()


def file_frame(file: Path, root: Path, kind: Kind) -> Frame:
    relative = file.relative_to(root)
    stream = relative.with_suffix("").as_posix().removesuffix(".pcd")
    # Microseconds since 1970, as nuScenes names its files, or nanoseconds.
    stamp = re.search(r"(?<!\d)(\d{16}|\d{19})\D*$", stream.rpartition("/")[2])
    time_ns = int(stamp[1].ljust(19, "0")) if stamp else None
    return Frame(relative.as_posix(), file, kind, stream, time_ns=time_ns)


def require_extra(module: str, extra: str, file: Path) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"Reading {file} needs the package {module}. Install the extra: "
            f'pip install ".[{extra}]" in a clone.'
        )
