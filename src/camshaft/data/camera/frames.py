"""Images as a camera's frames, and frames as images."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from camshaft.data.camera.sampling import sampling
from camshaft.data.camera.settings import Camera
from camshaft.data.preprocess import Placement, Preprocess, Size
from camshaft.feeds import InputSpec


class Fitted(NamedTuple):
    """A frame's bytes at an input's size, with a plane for each channel."""

    shipped: np.ndarray  # by the integer pass
    exact: np.ndarray  # by the recipe's own steps, from the frame's whole RGB image
    placement: Placement


def through_camera(
    camera: Camera, shot: Image.Image | np.ndarray, preprocess: Preprocess, spec: InputSpec
) -> Fitted:
    """Prepares a frame for an input. An image is first made into one."""
    size, channels = preprocess.takes(spec)
    frame, placement = filmed(camera, shot, preprocess, size)
    shipped = sampling(camera, preprocess, size, channels).apply(frame)
    return Fitted(shipped, preprocess.fitted(to_image(camera, frame), spec)[0], placement)


def to_frame(camera: Camera, image: Image.Image) -> np.ndarray:
    """The bytes of a frame that shows an RGB image, which is stretched to fill it."""
    image = image.resize((camera.width, camera.height), Image.Resampling.BICUBIC)
    bands = image.convert("RGB", tuple(camera.from_rgb[:3].flat)).split()
    frame = np.zeros(camera.frame_bytes, np.uint8)
    for component, band in zip(camera.components, bands, strict=True):
        camera.values(frame, component)[...] = band.reduce(component.pixels[::-1])
    return frame


def to_image(camera: Camera, frame: np.ndarray) -> Image.Image:
    """A frame in RGB. The pixels that share a colour each get it whole, as in OpenCV."""
    bands = [
        Image.fromarray(camera.values(frame, component)).resize(
            (camera.width, camera.height), Image.Resampling.NEAREST
        )
        for component in camera.components
    ]
    return Image.merge("RGB", bands).convert("RGB", tuple(camera.to_rgb[:3].flat))


def filmed(
    camera: Camera, image: Image.Image | np.ndarray, preprocess: Preprocess, size: Size
) -> tuple[np.ndarray, Placement]:
    """A frame that shows an image of any shape, and where that lies in an input of `size`.

    Within the part of the input that frames cover, it lies where `preprocess` would put it. So it
    keeps its shape unless the recipe stretches it.
    """
    outer = preprocess.place(camera.size, size)
    if isinstance(image, np.ndarray):  # a frame already
        return image, outer
    whole = replace(outer, image_size=(image.height, image.width))
    inner = preprocess.place(whole.image_size, size)
    if inner == whole:
        return to_frame(camera, image), whole
    if preprocess.resize == "letterbox":
        inner = preprocess.place(whole.image_size, (outer.height, outer.width))
        top, left = inner.top + outer.top, inner.left + outer.left
        inner = replace(inner, input_size=size, top=top, left=left)
    scale = np.divide(camera.size, (outer.height, outer.width))
    corner = np.array([inner.top - outer.top, inner.left - outer.left])
    (top, left), (bottom, right) = (
        np.rint(x * scale).astype(int)
        for x in (corner, np.add(corner, (inner.height, inner.width)))
    )
    shown = image.resize((max(right - left, 1), max(bottom - top, 1)), Image.Resampling.BICUBIC)
    canvas = Image.new("RGB", (camera.width, camera.height), (preprocess.padding,) * 3)
    canvas.paste(shown, (left, top))
    return to_frame(camera, canvas), inner
