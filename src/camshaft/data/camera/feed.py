"""Which of a model's inputs the camera feeds, and where a frame lies in each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from camshaft.data.camera.sampling import Sampling, sampling
from camshaft.data.camera.settings import Camera
from camshaft.data.preprocess import Placement, Preprocess
from camshaft.data.rig import one_image
from camshaft.errors import InputError
from camshaft.feeds import InputSpec
from camshaft.results.camera import CameraFeed, CameraInput
from camshaft.units import format_shape


@dataclass(frozen=True)
class Framed:
    """An input that is made of frames."""

    feed: CameraFeed
    fed: CameraInput
    preprocess: Preprocess

    @property
    def camera(self) -> Camera:
        return camera_of(self.feed)

    @property
    def channels(self) -> int:
        """Of each frame."""
        return self._image.shape[self._axis]

    @property
    def sampling(self) -> Sampling:
        return sampling(self.camera, self.preprocess, *self.preprocess.takes(self._image))

    @property
    def levels(self) -> np.ndarray:
        """For each channel, the input's value for each of a pixel's 256."""
        shape = (self.channels, 16, 16) if self._axis == -3 else (16, 16, self.channels)
        pixels = np.arange(256, dtype=np.uint8).reshape(1, 16, 16)
        values = self.preprocess.normalised(pixels, replace(self._image, shape=shape))
        return np.moveaxis(values, self._axis, 0).reshape(-1, 256)

    def planes(self, tensor: np.ndarray) -> np.ndarray:
        """A tensor of the input's shape, as a plane for each channel of each frame."""
        images = tensor.reshape(-1, *self._image.shape)
        return np.moveaxis(images, self._axis, 1).reshape(-1, *self.fed.size)

    @property
    def _image(self) -> InputSpec:
        fed = self.fed
        one = one_image(InputSpec(fed.name, fed.shape, np.dtype(fed.dtype)), self.preprocess)
        assert one
        return replace(one, shape=one.shape[-3:])

    @property
    def _axis(self) -> int:
        return self.preprocess.channel_axis(self.fed.name, self._image.shape) or -3


def resolve(camera: Camera, inputs: Sequence[InputSpec], preprocess: Preprocess) -> CameraFeed:
    """It feeds each input that takes images and is not filled, or else `preprocess.input`."""
    fed = []
    for spec in inputs:
        if spec.name in preprocess.fill or preprocess.input not in (None, spec.name):
            continue
        if not (one := one_image(spec, preprocess)):
            continue
        place = preprocess.place(camera.size, preprocess.takes(one)[0])
        fed.append(
            CameraInput(
                name=spec.name,
                dtype=spec.dtype.name,
                shape=spec.shape,
                frames=prod(spec.shape) // prod(one.shape[-3:]),
                size=place.input_size,
                **{key: getattr(place, key) for key in ("top", "left", "height", "width")},
            )
        )
    if not fed:
        shapes = ", ".join(f"'{spec.name}' ({format_shape(spec.shape)})" for spec in inputs)
        raise InputError(
            f"[camera] needs an input that takes an image of 1 or 3 channels, but the model has "
            f"{shapes}. Remove [camera], and feed the model's own tensors."
        )
    values: dict[str, Any] = camera.model_dump(exclude={"fold"}) | {"stride": camera.row_stride}
    return CameraFeed(**values, frame_bytes=camera.frame_bytes, inputs=tuple(fed))


def camera_of(feed: CameraFeed) -> Camera:
    return Camera(**feed.model_dump(include=set(Camera.model_fields)))


def frame_placement(feed: CameraFeed, fed: CameraInput | None = None) -> Placement:
    """Where a frame lies in an input, by default the first. It maps boxes back to the frame."""
    fed = fed or feed.inputs[0]
    return Placement((feed.height, feed.width), fed.size, fed.top, fed.left, fed.height, fed.width)
