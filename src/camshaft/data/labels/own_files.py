"""Labels that are a file for each sample."""

import re
from collections.abc import Collection, Iterator, Sequence
from math import isfinite
from pathlib import Path

from camshaft.config import read_text
from camshaft.data.files import ARRAY_SUFFIXES, IMAGE_SUFFIXES
from camshaft.data.labels.matching import match_one_each, require_plain_order
from camshaft.data.samples import Samples
from camshaft.errors import InputError

_TAGS = "masks?|labels?|seg|gt|l|train_?ids?|depth|disp|disparity|flow"
_RENAMINGS = (  # from a label's stem to its sample's
    (f"[-_.]({_TAGS})$", ""),
    ("_(gt(Fine|Coarse)_label(Train)?Ids|disparity)$", "_leftImg8bit"),  # Cityscapes
    ("_groundtruth_depth_", "_image_"),  # KITTI's selection of depth maps
    ("_flow$", "_img1"),  # Flying Chairs
)


def stems_of(samples: Samples) -> set[str]:
    return {entry.path.stem.casefold() for entry in samples.entries if entry.path}


def sample_stem(file: Path, stems: Collection[str]) -> str | None:
    """The stem of the sample that a label's file is named after, if it is among `stems`."""
    renamed = (re.sub(old, new, file.stem, flags=re.IGNORECASE) for old, new in _RENAMINGS)
    return next((stem for stem in (file.stem, *renamed) if stem.casefold() in stems), None)


def files_by_sample(
    folder: Path, files: Sequence[Path], samples: Samples, what: str
) -> dict[int, Path]:
    """Each sample's file by its name, or by order where the samples are no files."""
    stems = stems_of(samples)
    names = label_names(folder, files, stems)
    if not stems:
        require_plain_order(names, folder)
    return {i: files[at] for i, at in match_one_each(samples, names, folder, what).items()}


def label_names(folder: Path, files: Sequence[Path], stems: Collection[str]) -> list[str]:
    """Each file's path under `folder`, as its sample would be named."""
    return [
        file.with_name((sample_stem(file, stems) or file.stem) + _kept_suffix(file))
        .relative_to(folder)
        .as_posix()
        for file in files
    ]


def _kept_suffix(file: Path) -> str:
    return file.suffix if file.suffix.lower() in (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES) else ""


def text_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """The words of each line that has any, with its place for a message."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if words := line.replace("\x1a", "").split():
            yield f"{path}, line {number}", words


def numbers(words: Sequence[str], where: str) -> list[float]:
    for word in words:
        if not is_number(word):
            raise InputError(
                f"{where}: '{word[:40]}' is not a number. Part the values with spaces, and write "
                "decimals with a point."
            )
    return [float(word) for word in words]


def is_number(word: str) -> bool:
    try:
        return isfinite(float(word))
    except ValueError:
        return False
