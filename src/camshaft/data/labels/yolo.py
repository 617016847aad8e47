"""Boxes in YOLO's text: a file for each image, with a class and shares of the image in each row."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

from camshaft.data.entries import Entry
from camshaft.data.labels.boxes import Box, BoxLabels, Classes, Objects
from camshaft.data.labels.matching import match_names
from camshaft.data.labels.names import YAML_SUFFIXES, names_in, read_yaml
from camshaft.data.labels.own_files import (
    files_by_sample,
    label_names,
    numbers,
    stems_of,
    text_rows,
)
from camshaft.data.preprocess import Size
from camshaft.data.samples import Samples
from camshaft.errors import InputError

NAME_FILES = ("data.yaml", "dataset.yaml", "data.yml", "classes.txt", "obj.names")
_OVERHANG = 0.01  # of the image, which tools leave by rounding
_MOST_CLASSES = 100_000


def read_yolo(path: Path, files: Sequence[Path], samples: Samples, classes: Classes) -> BoxLabels:
    """`path` is a data.yaml, or the folder that holds `files`. An image with no file is empty."""
    described = path
    if path.is_dir():
        near = (x / name for x in (path, *path.absolute().parents[:2]) for name in NAME_FILES)
        described = next(filter(Path.is_file, near), path)
    names = names_in(described) if described.is_file() else None
    if not names or (classes.names and names == [*map(str, range(len(names)))]):
        names = [*(classes.names or ())]
    own = _by_rule(path, samples) or _by_name(path, files, samples)
    count, extra = len(names or ()), _keypoint_values(described)
    rows = {index: _rows(file, count, extra) for index, file in own.items()}
    if not names:
        most = max((row[0] for each in rows.values() for row in each), default=0)
        names = [str(number) for number in range(max(int(most) + 1, classes.total or 0))]

    def objects(position: int, entry: Entry) -> Objects:
        height, width = size = _size(samples, position)
        boxes = [
            Box(int(number), (x * width, y * height, w * width, h * height))
            for number, x, y, w, h in rows.get(entry.index, ())
        ]
        return Objects.of(boxes, size, entry.index)

    found = {entry.index: objects(at, entry) for at, entry in enumerate(samples.entries)}
    return BoxLabels(path, dict(enumerate(names)), found)


def _by_rule(path: Path, samples: Samples) -> dict[int, Path]:
    """Where Ultralytics looks: the image's path, with labels/ for its last images/."""
    found = {}
    for entry in samples.entries:
        if entry.path:
            head, folder, tail = entry.path.absolute().as_posix().rpartition("/images/")
            beside = Path(f"{head}/labels/{tail}" if folder else tail).with_suffix(".txt")
            meant = path.is_file() or beside.resolve().is_relative_to(path.resolve())
            if meant and beside.is_file():
                found[entry.index] = beside
    if path.is_file() and not found:
        raise InputError(
            f"{path}: no sample in {samples.source_name} has a .txt file, beside it or in a folder "
            "labels/ beside images/. Give the folder of those files as the labels."
        )
    return found


def _by_name(folder: Path, files: Sequence[Path], samples: Samples) -> dict[int, Path]:
    if not (stems := stems_of(samples)):
        return files_by_sample(folder, files, samples, "label file")
    matches = match_names(samples.entries, label_names(folder, files, stems))
    labelled = replace(samples, entries=[x for x in samples.entries if x.index in matches])
    return files_by_sample(folder, files, labelled, "label file") if matches else {}


def _keypoint_values(described: Path) -> int:
    if described.suffix.lower() not in YAML_SUFFIXES:
        return 0
    shape = read_yaml(described).get("kpt_shape")
    return int(prod(numbers([*map(str, shape)], str(described)))) if shape else 0


def _rows(file: Path, count: int, keypoint_values: int) -> list[tuple[float, ...]]:
    """Each object's class, left, top, width and height. A row that is repeated counts once."""
    found: list[tuple[float, ...]] = []
    for where, words in text_rows(file):
        number, *values = numbers(words, where)
        if len(values) == 4 + keypoint_values:
            x, y, width, height = values = values[:4]
            box = x - width / 2, y - height / 2, width, height
        elif len(values) >= 6 and len(values) % 2 == 0 and not keypoint_values:
            left, top = min(values[::2]), min(values[1::2])
            box = left, top, max(values[::2]) - left, max(values[1::2]) - top
        else:
            raise InputError(
                f"{where} has {len(words)} values. YOLO's rows have a class and then a box's "
                "centre and size, or a polygon's points."
            )
        if min(values) < -_OVERHANG or max(values) > 1 + _OVERHANG or min(box[2:]) < 0:
            raise InputError(
                f"{where} has values outside 0 to 1. Give them as shares of the image's width "
                "and height."
            )
        if not (number.is_integer() and 0 <= number < (count or _MOST_CLASSES)):
            known = f"one of the {count} that are named" if count else "a whole number"
            raise InputError(f"{where}: the class '{words[0]}' is not {known}, counted from 0.")
        found.append((number, *box))
    return list(dict.fromkeys(found))


def _size(samples: Samples, position: int) -> Size:
    frames = (x for own in samples.entries[position].frames.values() for x in own)
    if image := next((frame for frame in frames if frame.kind == "image"), None):
        return image.size()
    place = samples[position].placement
    if not (size := place.image_size if place else samples.input_size):
        raise InputError(f"YOLO's labels are for images, and {samples.source_name} has none.")
    return size
