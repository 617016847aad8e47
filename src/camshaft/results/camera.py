"""The camera frames that a deployed build takes."""

from typing import Literal, TypeAlias

from camshaft.results.figures import Record

Format: TypeAlias = Literal["nv12", "nv21", "yuyv", "uyvy", "rgb", "bgr"]
Matrix: TypeAlias = Literal["bt601", "bt709"]
Range: TypeAlias = Literal["limited", "full"]


class CameraInput(Record):
    """An input of the source model that is made of `frames` frames, one after another.

    Each is resized to `width` by `height`, and lies at `left`, `top` in the input, which a crop
    makes it overhang. So the input's x is (x - left) frame width / width in the frame.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    frames: int
    size: tuple[int, int]  # the input's height and width
    top: int
    left: int
    height: int
    width: int
    port: str | None = None  # of the artifact, where that takes the frames as they are


class CameraFeed(Record):
    """A recipe's [camera], resolved against the model."""

    format: Format
    width: int
    height: int
    stride: int  # bytes from one row to the next
    scanlines: int | None = None  # rows of the first plane with its padding; None: the height
    matrix: Matrix
    range: Range
    frame_bytes: int
    inputs: tuple[CameraInput, ...]
