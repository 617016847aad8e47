"""Files of a camera's own frames, as its driver gives them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from camshaft.data.camera.frames import to_image
from camshaft.data.camera.settings import Camera
from camshaft.data.sources.frames import Frame, file_frame
from camshaft.errors import InputError

_FORMATS = (".nv12", ".nv21", ".yuyv", ".uyvy", ".rgb", ".bgr")
RAW_SUFFIXES = (".raw", ".yuv", *_FORMATS)


@dataclass(frozen=True, kw_only=True)
class RawFrame(Frame):
    camera: Camera

    def array(self) -> np.ndarray:
        size = self.camera.frame_bytes
        return np.fromfile(self.file, np.uint8, size, offset=size * (self.number or 0))

    def image(self) -> Image.Image:
        return to_image(self.camera, self.array())

    def size(self) -> tuple[int, int]:
        return self.camera.size

    def content(self) -> bytes:
        return self.array().tobytes()


def raw_frames(file: Path, root: Path, camera: Camera) -> list[Frame]:
    """A file that holds several frames, one after another, is a clip."""
    suffix, size = file.suffix.lower(), file.stat().st_size
    if suffix in _FORMATS and suffix[1:] != camera.format:
        raise InputError(
            f'{file} is named as {suffix[1:]}, but [camera] has format = "{camera.format}". '
            "Correct the one that is wrong."
        )
    count, rest = divmod(size, camera.frame_bytes)
    if rest or not count:
        raise InputError(
            f"{file} has {size:,} bytes, but a frame of {camera} has {camera.frame_bytes:,}. "
            "Check the format, the size, the stride and the scanlines under [camera]."
        )
    one = RawFrame(**vars(file_frame(file, root, "image")), camera=camera)
    if count == 1:
        return [one]
    return [replace(one, name=f"{one.name}[{i}]", number=i, time_ns=None) for i in range(count)]
