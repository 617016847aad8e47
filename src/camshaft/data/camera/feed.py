"""Which of a model's inputs the camera feeds, and where a frame lies in each."""

from collections.abc import Sequence
from math import prod
from typing import Any

from camshaft.data.camera.settings import Camera
from camshaft.data.feeds import InputSpec
from camshaft.data.preprocess import Placement, Preprocess
from camshaft.data.rig import one_image
from camshaft.errors import InputError
from camshaft.results.camera import CameraFeed, CameraInput
from camshaft.units import format_shape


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
    values: dict[str, Any] = camera.model_dump() | {"stride": camera.row_stride}
    return CameraFeed(**values, frame_bytes=camera.frame_bytes, inputs=tuple(fed))


def camera_of(feed: CameraFeed) -> Camera:
    return Camera(**feed.model_dump(include=set(Camera.model_fields)))


def frame_placement(feed: CameraFeed, fed: CameraInput | None = None) -> Placement:
    """Where a frame lies in an input, by default the first. It maps boxes back to the frame."""
    fed = fed or feed.inputs[0]
    return Placement((feed.height, feed.width), fed.size, fed.top, fed.left, fed.height, fed.width)
