"""ROS 2 sensor messages as images and points."""

from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from camshaft.data.files import as_rgb, read_image
from camshaft.errors import InputError

_RAW_MODES = {  # Pillow's mode and raw mode
    "rgb8": ("RGB", "RGB"),
    "bgr8": ("RGB", "BGR"),
    "rgba8": ("RGB", "RGBX"),
    "bgra8": ("RGB", "BGRX"),
    "mono8": ("L", "L"),
    "mono16": ("I;16", "I;16"),
}
_LUMA_PLACES = {"yuv422": 1, "uyvy": 1, "yuv422_yuy2": 0, "yuyv": 0}  # within a pixel's two bytes
_FIELD_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"], 1))


def as_image(message: Any, label: str) -> Image.Image:
    """A sensor_msgs Image or CompressedImage."""
    if hasattr(message, "format"):
        return read_image(BytesIO(message.data), label)
    encoding, size = message.encoding, (message.width, message.height)
    if encoding not in _RAW_MODES and encoding not in _LUMA_PLACES:
        raise InputError(
            f"{label} has the encoding '{encoding}', which is not read. Use a topic in one of "
            f"{[*_RAW_MODES, *_LUMA_PLACES]}, or a compressed one."
        )
    try:
        if encoding in _LUMA_PLACES:
            return _from_yuv(message, _LUMA_PLACES[encoding])
        mode, raw = _RAW_MODES[encoding]
        raw = "I;16B" if raw == "I;16" and message.is_bigendian else raw
        return as_rgb(Image.frombytes(mode, size, message.data.tobytes(), "raw", raw, message.step))
    except ValueError as error:
        raise InputError(f"{label} is not a whole image ({error}). Record it again.") from error


def _from_yuv(message: Any, luma: int) -> Image.Image:
    """By BT.601 in limited range, as cv_bridge converts it."""
    rows = message.data.reshape(message.height, message.step)[:, : 2 * message.width]
    u, v = (rows[:, start::4].repeat(2, axis=1) for start in (1 - luma, 3 - luma))
    full = (np.dstack([rows[:, luma::2], u, v]) - np.array([16, 128, 128])) * 255 / [219, 224, 224]
    pixels = np.rint(full + np.array([0, 128, 128])).clip(0, 255).astype(np.uint8)
    return Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes()).convert("RGB")


def as_points(message: Any, label: str) -> np.ndarray:
    """A PointCloud2 as rows of x, y, z and intensity."""
    fields, columns = {field.name: field for field in message.fields}, []
    shape, strides = (message.height, message.width), (message.row_step, message.point_step)
    for name in ("x", "y", "z", "intensity"):
        if name not in fields:
            raise InputError(f"{label} has no field '{name}', only {list(fields)}. Add it.")
        try:
            dtype = (">" if message.is_bigendian else "<") + _FIELD_TYPES[fields[name].datatype]
            columns.append(np.ndarray(shape, dtype, message.data, fields[name].offset, strides))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{label} is not a whole cloud ({error}). Record it again.") from error
    points = np.stack(columns, axis=-1, dtype=np.float32).reshape(-1, 4)
    return np.asarray(points[np.isfinite(points).all(axis=1)])
