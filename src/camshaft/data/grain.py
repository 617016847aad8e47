"""Grain for the flat areas of images, such as a letterbox's padding.

All of a flat area has the same rounding errors, in every sample. A fit learns to cancel them, and a
target that rounds one near-tie otherwise changes them all at once. With grain they are independent.
"""

from collections.abc import Mapping

import numpy as np

GRAIN = 2  # grey levels, of 255, either way
LEAST_SIDE = 32  # pixels; a stack of 3x3 matrices is no image
FLAT_OVER = (1, 8)  # pixels


def with_grain(feeds: Mapping[str, np.ndarray], seed: int) -> dict[str, np.ndarray]:
    """The same inputs, with grain where an image is flat."""
    random = np.random.default_rng(seed)
    return {name: _grainy(x, random) if _is_image(x) else x for name, x in feeds.items()}


def _is_image(x: np.ndarray) -> bool:
    coloured = x.ndim >= 4 and 3 in (x.shape[-3], x.shape[-1])
    return coloured and sorted(x.shape)[-2] >= LEAST_SIDE


def _grainy(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    flat = np.ones(image.shape, bool)
    for axis in np.argsort(image.shape)[-2:]:
        for distance in FLAT_OVER:
            flat &= image == np.roll(image, distance, axis)
    if not flat.any():
        return image
    low, high = float(image.min()), float(image.max())
    levels = random.integers(-GRAIN, GRAIN + 1, np.count_nonzero(flat))
    level = (high - low) / 255 if image.dtype.kind == "f" else 1
    grainy = image.copy()
    grainy[flat] = np.clip(image[flat] + levels * level, low, high)
    return grainy
