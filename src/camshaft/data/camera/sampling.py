"""The specification of the camera's pass: resizing and colour conversion, in integers.

Each component is filtered down its columns and then along its rows, at its own resolution, and
only the resized pixels are converted. `runtime/c/camera.h` gives the same bytes.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import Any

import numpy as np
from PIL import Image

from camshaft.data.camera.settings import Camera
from camshaft.data.preprocess import Placement, Preprocess, Size

ACROSS_BITS = 14  # of the weights along a row
FRACTION_BITS = 6  # of a resized component
COLOUR_BITS = 13
_WIDEST_RADIUS = 3  # Lanczos's, in the pixels of the smaller image
_CHANNELS = {"rgb": np.eye(3), "bgr": np.eye(3)[::-1], "grey": np.array([[0.299, 0.587, 0.114]])}


@dataclass(frozen=True, eq=False)
class Sampling:
    """`down` and `across` have a matrix for each component, with a row for each visible pixel."""

    camera: Camera
    place: Placement
    padding: int
    down: tuple[Any, ...]
    down_bits: int
    across: tuple[Any, ...]
    colour: np.ndarray  # for each channel, a factor for each component, and a bias

    @property
    def needed(self) -> list[int]:
        """The components on which any channel depends. Grey may need luma alone."""
        return [index for index in range(3) if self.colour[:, index].any()]

    def apply(self, frame: np.ndarray) -> np.ndarray:
        """A frame's bytes as those of the input's channels, with a plane for each."""
        shift = self.down_bits + ACROSS_BITS - FRACTION_BITS
        sums = self.colour[:, 3, None, None]
        for index, component in enumerate(self.camera.components):
            values = self.camera.values(frame, component).astype(np.int32) - 128
            filtered = (self.across[index] @ (self.down[index] @ values).T).T
            sums = sums + self.colour[:, index, None, None] * (filtered + (1 << shift - 1) >> shift)
        planes = np.full((len(sums), *self.place.input_size), self.padding, np.uint8)
        planes[:, *self.place.visible] = (sums >> FRACTION_BITS + COLOUR_BITS).clip(0, 255)
        return planes


def sampling(camera: Camera, preprocess: Preprocess, size: Size, channels: str) -> Sampling:
    """The pass that does to a frame what `preprocess` does to its image, to within rounding."""
    return _sampling(camera, preprocess.model_dump_json(), size, channels)


@lru_cache(8)
def _sampling(camera: Camera, table: str, size: Size, channels: str) -> Sampling:
    from scipy.sparse import csr_array

    preprocess = Preprocess.model_validate_json(table)
    place = preprocess.place(camera.size, size)
    rows, columns = place.visible
    down = _weights(preprocess, camera.height, place.height, rows, place.top)
    across = _weights(preprocess, camera.width, place.width, columns, place.left)
    downs, acrosses = (
        [x.reshape(len(x), -1, each.pixels[axis]).sum(axis=2) for each in camera.components]
        for axis, x in enumerate((down, across))
    )
    # A column's sum must fit 16 bits, and negative weights let it overshoot.
    down_bits = 8 if all(_rounded(x, 8).min() >= 0 for x in downs) else 7
    return Sampling(
        camera,
        place,
        preprocess.padding,
        tuple(csr_array(_rounded(x, down_bits)) for x in downs),
        down_bits,
        tuple(csr_array(_rounded(x, ACROSS_BITS)) for x in acrosses),
        _colour(camera, channels),
    )


def _weights(preprocess: Preprocess, size: int, count: int, kept: slice, first: int) -> np.ndarray:
    """The recipe's own filter, from `size` pixels to `count`, read off its response to combs."""
    scale = size / count
    period = min(2 * ceil(_WIDEST_RADIUS * max(scale, 1)) + 4, size)
    combs = np.arange(size) % period == np.arange(period)[:, None]
    responses = np.asarray(preprocess.resized(Image.fromarray(combs.astype("f4")), period, count))
    pixels = np.arange(kept.start, kept.stop)[:, None] - first
    starts = (((pixels + 0.5) * scale).astype(int) - period // 2).clip(0, size - period)
    taps = starts + np.arange(period)
    weights = np.zeros((len(pixels), size), np.float32)
    np.put_along_axis(weights, taps, responses[taps % period, pixels], axis=1)
    return weights


def _rounded(weights: np.ndarray, bits: int) -> np.ndarray:
    """It rounds their running sums, so that each row still adds up to one."""
    sums = np.rint(weights.cumsum(axis=1) * (1 << bits)).astype(np.int32)
    return np.asarray(np.diff(sums, axis=1, prepend=np.int32(0)))


def _colour(camera: Camera, channels: str) -> np.ndarray:
    """For components less 128. The bias holds the half that rounds the result."""
    matrix = _CHANNELS[channels] @ camera.to_rgb[:3]
    bias = matrix @ [128, 128, 128, 1] + 0.5
    fixed = np.column_stack([matrix[:, :3], bias * (1 << FRACTION_BITS)]) * (1 << COLOUR_BITS)
    return np.asarray(np.rint(fixed), np.int32)
