"""A recipe's [camera] table, and where each format keeps its values."""

from math import prod
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from camshaft import limits
from camshaft.config import Settings
from camshaft.results.camera import Format, Matrix, Range

Side = Annotated[int, Field(gt=0, le=limits.FRAME_SIDE)]


class Component(NamedTuple):
    """Y, U or V; or R, G or B. Its value x is byte `first` + x `step` of a row of its plane."""

    plane: int
    first: int
    step: int
    pixels: tuple[int, int] = (1, 1)  # that share one value, down and across


_COMPONENTS: dict[Format, tuple[Component, ...]] = {
    "nv12": (Component(0, 0, 1), Component(1, 0, 2, (2, 2)), Component(1, 1, 2, (2, 2))),
    "nv21": (Component(0, 0, 1), Component(1, 1, 2, (2, 2)), Component(1, 0, 2, (2, 2))),
    "yuyv": (Component(0, 0, 2), Component(0, 1, 4, (1, 2)), Component(0, 3, 4, (1, 2))),
    "uyvy": (Component(0, 1, 2), Component(0, 0, 4, (1, 2)), Component(0, 2, 4, (1, 2))),
    "rgb": (Component(0, 0, 3), Component(0, 1, 3), Component(0, 2, 3)),
    "bgr": (Component(0, 2, 3), Component(0, 1, 3), Component(0, 0, 3)),
}
_RED_AND_BLUE = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}  # their shares of luma
_ALIASES = {"yuy2": "yuyv", "rgb24": "rgb", "bgr24": "bgr"}


class Camera(Settings):
    """How a frame lies in its buffer. A second plane follows the first, with the same stride."""

    format: Format
    width: Side
    height: Side
    stride: Annotated[int, Field(gt=0, le=4 * limits.FRAME_SIDE)] | None = None
    scanlines: Annotated[int, Field(gt=0, le=2 * limits.FRAME_SIDE)] | None = None
    matrix: Matrix = "bt601"
    range: Range = "limited"
    fold: bool = True  # whether the search may give the pass to an NPU

    @field_validator("format", "matrix", "range", mode="before")
    @classmethod
    def _normalise(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        word = "".join(filter(str.isalnum, value.lower()))
        return _ALIASES.get(word, word)

    @model_validator(mode="after")
    def _check(self) -> Self:
        down, across = self.components[1].pixels
        for key, shared in (("height", down), ("width", across), ("scanlines", down)):
            if (getattr(self, key) or 0) % shared:
                raise ValueError(
                    f"'{key}' is {getattr(self, key)}, but it must be even, as two pixels of "
                    f"{self.format} share their colour"
                )
        if self.row_stride < self.row_bytes:
            raise ValueError(
                f"'stride' is {self.stride}, but it counts bytes, and a row of {self.width} "
                f"{self.format} pixels takes {self.row_bytes}"
            )
        if self.plane_rows < self.height:
            raise ValueError(
                f"'scanlines' is {self.scanlines}, but it counts the {self.height} rows of pixels "
                "as well as their padding"
            )
        return self

    def __str__(self) -> str:
        sizes = [f"stride {self.stride}"] if self.row_stride > self.row_bytes else []
        sizes += [f"{self.scanlines} scanlines"] if self.plane_rows > self.height else []
        padded = f" ({', '.join(sizes)})" if sizes else ""
        return f"{self.width}x{self.height} {self.format}{padded}"

    @property
    def components(self) -> tuple[Component, ...]:
        return _COMPONENTS[self.format]

    @property
    def is_yuv(self) -> bool:
        return self.format not in ("rgb", "bgr")

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def row_bytes(self) -> int:
        return self.width * self.components[0].step

    @property
    def row_stride(self) -> int:
        return self.stride or self.row_bytes

    @property
    def plane_rows(self) -> int:
        """Of the first plane, with its padding."""
        return self.scanlines or self.height

    @property
    def frame_bytes(self) -> int:
        last = self.components[-1]
        return (last.plane * self.plane_rows + self.plane_rows // last.pixels[0]) * self.row_stride

    def is_frame(self, shape: tuple[int, ...]) -> bool:
        """Whether bytes of this shape are a frame. With three channels they are an RGB image."""
        sizes = [size for size in shape if size != 1]
        return prod(sizes) == self.frame_bytes and (len(sizes) < 3 or sizes[2:] == [2])

    def rows(self, component: Component) -> slice:
        """Those of the buffer that hold its plane."""
        first = component.plane * self.plane_rows
        return slice(first, first + self.height // component.pixels[0])

    def values(self, frame: np.ndarray, component: Component) -> np.ndarray:
        """A view of one component in a frame's bytes."""
        rows = frame.reshape(-1, self.row_stride)[self.rows(component)]
        return rows[:, component.first : self.row_bytes : component.step]

    @property
    def from_rgb(self) -> np.ndarray:
        """The 4x4 matrix that makes a pixel's components of its (R, G, B, 1)."""
        matrix = np.eye(4)
        if self.is_yuv:
            red, blue = _RED_AND_BLUE[self.matrix]
            luma = np.array([red, 1 - red - blue, blue])
            u, v = ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)
            black, span, swing = (0, 255, 255) if self.range == "full" else (16, 219, 224)
            matrix[:3, :3] = np.array([span * luma, swing * u, swing * v]) / 255
            matrix[:3, 3] = black, 128, 128
        return matrix

    @property
    def to_rgb(self) -> np.ndarray:
        return np.linalg.inv(self.from_rgb)
