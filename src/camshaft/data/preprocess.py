"""From an image to a model's input, and from the input's pixels back to the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from PIL import Image
from pydantic import Field, NonNegativeInt, field_validator, model_validator

from camshaft.config import Settings
from camshaft.data.pillars import Pillars
from camshaft.errors import InputError
from camshaft.feeds import InputSpec
from camshaft.units import format_shape

Size = tuple[int, int]  # height, width

_ALIASES = {"centre": "center", "gray": "grey", "_": "-", " ": "-"}
_ONLY_WITH = {"short_side": "center-crop", "margin": "stretch", "align": "letterbox"}
_ROUTING = ("layout", "input", "fill", "cameras", "frames", "pillars")


@dataclass(frozen=True)
class Placement:
    """Where the resized image lies in the network's input. A crop makes it overhang."""

    image_size: Size
    input_size: Size
    top: int
    left: int
    height: int
    width: int

    @property
    def visible(self) -> tuple[slice, slice]:
        """The input's rows and columns that the image covers."""
        rows, columns = self.input_size
        return (
            slice(max(self.top, 0), min(self.top + self.height, rows)),
            slice(max(self.left, 0), min(self.left + self.width, columns)),
        )

    def boxes_to_image(self, boxes: np.ndarray) -> np.ndarray:
        """Rows of (x1, y1, x2, y2) in the input's pixels, in the image's and clipped to it."""
        shares = (boxes - [self.left, self.top] * 2) / ([self.width, self.height] * 2)
        return np.asarray(shares.clip(0, 1) * (self.image_size[::-1] * 2))


class Preprocess(Settings):
    """A recipe's [preprocess] table. Each value is (pixel / divide - mean) / std."""

    resize: Literal["stretch", "center-crop", "letterbox"] = "stretch"
    short_side: int | None = Field(default=None, gt=0)
    margin: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    pad_value: int = Field(default=114, ge=0, le=255)
    align: Literal["top-left", "center"] = "center"
    interpolation: Literal["nearest", "bilinear", "bicubic", "box", "lanczos"] = "bilinear"
    antialias: bool = True
    channels: Literal["rgb", "bgr", "grey"] | None = None
    divide: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    layout: Literal["nchw", "nhwc"] | None = None
    input: str | None = None
    fill: dict[str, float] = Field(default_factory=dict)
    cameras: tuple[Annotated[str, Field(pattern=r"\w")], ...] = ()
    frames: Annotated[int, Field(gt=0, le=1000)] | tuple[int, ...] = 1
    pillars: Pillars | None = None

    @field_validator("resize", "align", "interpolation", "channels", "layout", mode="before")
    @classmethod
    def _normalise(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = value.strip().lower()
            for alias, ours in _ALIASES.items():
                value = value.replace(alias, ours)
        return value

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _one_for_all_channels(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int | float) else value

    @field_validator("cameras", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, resize in _ONLY_WITH.items():
            if self.resize != resize and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"'{key}' has no effect without resize = \"{resize}\"")
        if not self.pads and self.pad_value != type(self).model_fields["pad_value"].default:
            raise ValueError("'pad_value' has no effect without resize = \"letterbox\" or a margin")
        for key, values in (("mean", self.mean), ("std", self.std)):
            if values is not None and not (len(values) in (1, 3) and np.isfinite(values).all()):
                raise ValueError(f"'{key}' takes one number or three, not {list(values)}")
        if self.std and 0 in self.std:
            raise ValueError("'std' cannot be 0, as values are divided by it")
        if self.divide is None and self.mean and max(self.mean) > 1:
            raise ValueError(
                "'mean' is above 1, but pixels are divided by 255 first unless 'divide' says "
                "otherwise. Add divide = 1 if it is in pixel values"
            )
        if not self.antialias and self.interpolation in ("box", "lanczos"):
            raise ValueError(f"{self.interpolation} interpolation needs antialias = true")
        if 0 not in self.offsets:
            raise ValueError("'frames' counts from the frame that names the sample, so it holds 0")
        return self

    @property
    def changes_pixels(self) -> bool:
        """Whether the recipe says anything about images, beyond which input they go to."""
        return self != Preprocess(**{key: getattr(self, key) for key in _ROUTING})

    @property
    def pads(self) -> bool:
        return self.resize == "letterbox" or any(self.margin)

    @property
    def padding(self) -> int:
        """The value of an input's pixels that the image does not cover."""
        return self.pad_value if self.pads else 0

    @property
    def offsets(self) -> tuple[int, ...]:
        """Of a sample's frames in time, from the one that names it."""
        return tuple(range(self.frames)) if isinstance(self.frames, int) else self.frames

    @property
    def images_a_sample(self) -> int:
        return max(len(self.cameras), 1) * len(self.offsets)

    def channel_axis(self, name: str, shape: Sequence[int | None]) -> int | None:
        """Counted from the end: -3 or -1. None if the input cannot take an image."""
        if len(shape) not in (3, 4):
            return None
        axes = {"nchw": [-3], "nhwc": [-1], None: [-3, -1]}[self.layout]
        fitting = [axis for axis in axes if shape[axis] in (1, 3) and 1 not in size_of(shape, axis)]
        if len(fitting) > 1:
            raise InputError(
                f"Input '{name}' ({format_shape(tuple(shape))}) could have its channels first or "
                'last. Set layout = "nchw" or "nhwc" under [preprocess].'
            )
        return fitting[0] if fitting else None

    def place(self, image_size: Size, input_size: Size) -> Placement:
        image, target = np.array(image_size), np.array(input_size)
        size, corner = target - 2 * np.array(self.margin), np.array(self.margin)
        if size.min() < 1:
            raise InputError(
                f"A margin of {list(self.margin)} leaves no room in {format_shape(input_size)}."
            )
        if self.resize != "stretch":
            ratios = target / image
            scale = ratios.min() if self.resize == "letterbox" else ratios.max()
            scale = self.short_side / image.min() if self.short_side else scale
            exact = np.round(image * scale, 6)
            size = np.maximum(1, np.floor(exact) if self.resize == "letterbox" else np.rint(exact))
            if self.align == "center":
                corner = np.trunc((target - size) / 2)
        return Placement(image_size, input_size, *map(int, corner), *map(int, size))

    def apply(self, image: Image.Image, spec: InputSpec) -> tuple[np.ndarray, Placement]:
        """An RGB image as the input `spec`, and where in it the image lies."""
        planes, placement = self.fitted(image, spec)
        return self.normalised(planes, spec), placement

    def fitted(self, image: Image.Image, spec: InputSpec) -> tuple[np.ndarray, Placement]:
        """The image's bytes at the input's size, with a plane for each channel."""
        size, channels = self.takes(spec)
        placement = self.place((image.height, image.width), size)
        image = image.convert("L") if channels == "grey" else image
        pixels = np.atleast_3d(self._fit(image, placement))
        planes = np.moveaxis(pixels[..., ::-1] if channels == "bgr" else pixels, 2, 0)
        return planes.copy(), placement

    def takes(self, spec: InputSpec) -> tuple[Size, str]:
        """The size and the channels of the images that an input is made of."""
        axis = self.channel_axis(spec.name, spec.shape)
        assert axis, "only an input that takes images is given one"
        if spec.shape[axis] == 1 and (
            self.channels in ("rgb", "bgr") or 3 in (len(self.mean or ()), len(self.std or ()))
        ):
            raise InputError(
                f"Input '{spec.name}' has one channel, but [preprocess] describes three. Use "
                'channels = "grey", with one mean and one std.'
            )
        grey = spec.shape[axis] == 1
        return size_of(spec.shape, axis), "grey" if grey else self.channels or "rgb"

    def restore(self, feed: np.ndarray, axis: int, applied: bool) -> Image.Image:
        """The image in an input. One that was not `applied` here has an unknown range."""
        values = np.moveaxis(feed.reshape(-1, *feed.shape[-3:])[0], axis, -1).astype(np.float32)
        values = np.nan_to_num(values, posinf=0, neginf=0)
        if applied:
            divide, mean, std = self._formula(feed.dtype)
            values = (values * np.asarray(std) + mean) * divide
        else:
            values = 255 * (values - values.min()) / (np.ptp(values) or 1)
        pixels = np.rint(values[..., ::-1] if self.channels == "bgr" else values).clip(0, 255)
        return Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8))

    def resized(self, image: Image.Image, height: int, width: int) -> Image.Image:
        size, method = (width, height), Image.Resampling[self.interpolation.upper()]
        if self.antialias:
            return image.resize(size, method)
        # A transform samples at points, as OpenCV's resize does.
        return image.transform(size, Image.Transform.EXTENT, (0, 0, *image.size), method)

    def _fit(self, image: Image.Image, place: Placement) -> np.ndarray:
        resized = self.resized(image, place.height, place.width)
        canvas = Image.new(image.mode, place.input_size[::-1], (self.padding,) * len(image.mode))
        canvas.paste(resized, (place.left, place.top))
        return np.asarray(canvas)

    def _formula(self, dtype: np.dtype[Any]) -> tuple[float, Sequence[float], Sequence[float]]:
        if self.divide or self.mean or self.std or dtype.kind == "f":
            default = 255 if dtype.kind == "f" else 1
            return self.divide or default, self.mean or (0,), self.std or (1,)
        return 1, (128 if dtype == np.int8 else 0,), (1,)

    def ends(self, dtype: np.dtype[Any]) -> np.ndarray:
        """The values of black and of white, in each channel."""
        divide, mean, std = self._formula(dtype)
        return np.asarray((np.array([[0], [255]]) / divide - mean) / std)

    def normalised(self, planes: np.ndarray, spec: InputSpec) -> np.ndarray:
        """What `fitted` gave, as the input `spec`."""
        dtype = np.dtype(spec.dtype)
        divide, mean, std = (np.asarray(term, np.float32) for term in self._formula(dtype))
        values: np.ndarray = (planes / divide - mean[:, None, None]) / std[:, None, None]
        if dtype.kind in "iu":
            ends, limits = self.ends(dtype), np.iinfo(dtype)
            if np.ptp(ends) < 16 or ends.min() < limits.min - 1 or ends.max() > limits.max + 1:
                raise InputError(
                    f"[preprocess] gives values from {ends.min():g} to {ends.max():g}, which input "
                    f"'{spec.name}' of type {dtype} cannot tell apart or hold. Remove divide, "
                    "mean and std to feed it raw pixels."
                )
            values = np.rint(values).clip(limits.min, limits.max)
        values = np.moveaxis(values, 0, self.channel_axis(spec.name, spec.shape) or -3)
        return np.broadcast_to(values, spec.shape).astype(dtype, order="C")

    def describe(self, spec: InputSpec | None = None) -> str:
        """One sentence for the summary; without `spec`, as for a float input in colour."""
        axis = self.channel_axis(spec.name, spec.shape) if spec else None
        target = format_shape(size_of(spec.shape, axis)) if spec and axis else "the input's size"
        resized = f"resized to {self.short_side} on the short side, " if self.short_side else ""
        fitting = {
            "stretch": f"stretched to {target}",
            "center-crop": f"{resized}centre-cropped to {target}",
            "letterbox": f"letterboxed to {target} ({self.align}, padded with {self.pad_value})",
        }[self.resize]
        if any(self.margin):
            fitting += f" (less a margin of {list(self.margin)}, padded with {self.pad_value})"
        channels = self.channels or ("grey" if spec and axis and spec.shape[axis] == 1 else "rgb")
        divide, mean, std = self._formula(np.dtype(spec.dtype if spec else np.float32))
        formula = "pixel" if divide == 1 else f"pixel / {divide:g}"
        if any(mean):
            formula += f" - {_listed(mean)}"
        if set(std) != {1}:
            formula = f"({formula}) / {_listed(std)}"
        return (
            f"Images are {fitting} with {self.interpolation} interpolation and fed as "
            f"{channels if channels == 'grey' else channels.upper()}, value = {formula}."
        )


def size_of(shape: Sequence[Any], channel_axis: int) -> Size:
    height, width = shape[-2:] if channel_axis == -3 else shape[-3:-1]
    return height, width


def _listed(values: Sequence[float]) -> str:
    text = ", ".join(f"{value:g}" for value in values)
    return f"[{text}]" if len(values) > 1 else text
