"""Depth, disparity and optical flow, as KITTI, Cityscapes, Middlebury and Sintel store them."""

import re
from pathlib import Path

import numpy as np

from camshaft.data.files import having, list_files, read_levels
from camshaft.data.labels.masks import Planes
from camshaft.data.samples import Samples
from camshaft.errors import InputError
from camshaft.units import format_shape

MAP_SUFFIXES = (".png", ".tif", ".tiff", ".pfm", ".flo", ".npy")
_LEVELS_A_UNIT = {"depth": 256, "disparity": 256, "flow": 64}  # KITTI's
_NO_FLOW = 2**15
_UNKNOWN_FLOW = 1e9  # and above, in a .flo
_FLO_TAG = b"PIEH"
_CITYSCAPES = re.compile(r".+_\d{6}_\d{6}_disparity")  # whose levels are one higher


class Maps(Planes):
    """`scale` is how many levels of a file make a metre or a pixel."""

    def __init__(
        self, path: Path, samples: Samples, kind: str, column: str | None, scale: float | None
    ) -> None:
        files = having(MAP_SUFFIXES, list_files(path)) if path.is_dir() else []
        floats = having((".flo", ".pfm"), files)  # which may lie among the images
        super().__init__(path, floats or files, samples, column, f"{kind} map")
        self._kind, self._scale = kind, scale

    def read(self, index: int) -> np.ndarray:
        """A plane of metres or pixels, or two for flow. It is NaN where nothing is known."""
        values = self._values(index, _stored)
        values = values.squeeze() if values.ndim > 2 else values
        if values.ndim == 3 and len(values) == 2:
            values = np.moveaxis(values, 0, 2)
        flow, whole = self._kind == "flow", values.dtype.kind != "f"
        wanted = ((3 if whole else 2,) if flow else ()) if values.ndim >= 2 else None
        if values.shape[2:] != wanted or (whole and values.itemsize < 2 and not self._scale):
            raise InputError(
                f"{self.name(index)} ({format_shape(values.shape)}, {values.dtype}) is not a "
                f"{self._kind} map. Give {'three channels' if flow else 'one channel'} of 16 bits, "
                f"or {'two' if flow else 'one'} of floats."
            )
        planes = np.moveaxis(np.atleast_3d(values), 2, 0).astype(np.float32)
        scale = self._scale or (_LEVELS_A_UNIT[self._kind] if whole else 1)
        if flow and whole:
            return np.where(planes[2] > 0, (planes[:2] - _NO_FLOW) / scale, np.float32("nan"))
        known = (abs(planes) < _UNKNOWN_FLOW).all(axis=0) & (flow or planes[0] > 0)
        if whole and self._is_cityscapes(index):
            planes -= 1
        return np.where(known, planes / scale, np.float32("nan"))

    def _is_cityscapes(self, index: int) -> bool:
        if not (self.files and _CITYSCAPES.fullmatch(self.files[index].stem)):
            return False
        if self._kind != "disparity":
            raise InputError(f"{self.name(index)} holds disparity, not {self._kind}.")
        return True


def _stored(file: Path) -> np.ndarray:
    if file.suffix.lower() != ".flo":
        return read_levels(file)
    try:
        content = file.read_bytes()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Make it readable.") from error
    width, height = (int.from_bytes(content[at : at + 4], "little") for at in (4, 8))
    if not (content.startswith(_FLO_TAG) and 12 < len(content) == 12 + 8 * width * height):
        raise InputError(f"{file} is cut short, or is not Middlebury's .flo. Make it again.")
    return np.frombuffer(content, "<f4", offset=12).reshape(height, width, 2)
