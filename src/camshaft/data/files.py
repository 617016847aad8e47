"""Finding sample files in a folder, and decoding images."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from camshaft.errors import InputError

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
IMAGE_SUFFIXES = (*JPEG_SUFFIXES, ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm")
ARRAY_SUFFIXES = (".npy", ".npz")
_LITTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")


def list_files(folder: Path) -> list[Path]:
    """All files under `folder` in order of their paths, less what file managers leave behind."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}. Make the folder readable.")

    files: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        above = {path.resolve() for path in (here, *here.parents)}  # a link upwards would loop
        folders[:] = [
            name
            for name in folders
            if not name.startswith(_LITTER) and (here / name).resolve() not in above
        ]
        files += [here / name for name in names if not name.startswith(_LITTER)]
    return sorted(files)


def having(suffixes: tuple[str, ...], files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def natural(name: str) -> list[int | str]:
    """A key that sorts 2 before 10, as a file manager does."""
    pieces = re.split(r"(\d+)", name.casefold())
    return [int(piece) if piece.isdecimal() else piece for piece in pieces]


@contextmanager
def _opened(path: Path | IO[bytes], name: str = "") -> Iterator[ImageFile.ImageFile]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{name or path} cannot be read as an image ({error}). Replace it or remove it."
        ) from error


def image_size(path: Path) -> tuple[int, int]:
    """Height and width, upright."""
    with _opened(path) as image:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if on_its_side else (image.height, image.width)


def read_image(path: Path | IO[bytes], name: str = "") -> Image.Image:
    """The image as a viewer shows it, in 8-bit RGB. Alpha is dropped, as in training loaders."""
    with _opened(path, name) as stored:
        if stored.mode == "F":
            raise InputError(
                f"{name or path} has float pixels of unknown range. Save them as .npy arrays."
            )
        return as_rgb(ImageOps.exif_transpose(stored))


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion clips at 255 instead of scaling
        levels = np.rint(np.asarray(image) / 257).clip(0, 255)
        image = Image.fromarray(levels.astype(np.uint8))
    return image.convert("RGB")


def read_mask(path: Path) -> np.ndarray:
    """The label of each pixel: its grey level, or its index in the palette."""
    with _opened(path) as stored:
        if stored.format == "JPEG":
            raise InputError(f"{path} is a JPEG, which blurs class numbers. Save masks as PNG.")
        image = ImageOps.exif_transpose(stored)
        mask = np.asarray(image.convert("L") if image.mode == "1" else image)
    if mask.ndim == 2:
        return mask
    if mask.shape[2] >= 3 and (mask[..., :3] != mask[..., :1]).any():
        raise InputError(
            f"{path} is a colour image, not a mask of class numbers. Save masks as grey or "
            "palette PNGs whose values are the classes."
        )
    return mask[..., 0]


def is_deep_colour(path: Path) -> bool:
    """Whether it is a PNG with 16 bits for each of red, green and blue."""
    with suppress(OSError), path.open("rb") as file:  # which shows when it is read
        header = file.read(26)
        return header.startswith(b"\x89PNG") and header[24:] == bytes([16, 2])
    return False


def read_levels(path: Path) -> np.ndarray:
    """An image's values as they are stored, with all their bits."""
    with _opened(path) as image:
        high = np.asarray(image)
    if not is_deep_colour(path):
        return high
    # Of 16-bit colour, Pillow keeps each value's high byte. The other byte order gives the low.
    with _opened(path) as image:
        image.tile = [tile._replace(args="RGB;16L") for tile in image.tile]
        return np.asarray(high.astype(np.uint16) << 8 | np.asarray(image))
