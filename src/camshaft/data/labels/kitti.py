"""KITTI's object labels: boxes in the image, and their centres in the lidar's frame."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from camshaft.data.labels.boxes import Box, BoxLabels, Classes, Numbering, Objects, from_corners
from camshaft.data.labels.names import plain_name
from camshaft.data.labels.own_files import is_number, numbers, text_rows
from camshaft.data.labels.spots import Centres, Spots
from camshaft.errors import InputError

_DONT_CARE = "dontcare"
_NEIGHBOURS = {"van": "car", "person sitting": "pedestrian"}  # which the devkit forgives
_MATRICES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}


class _Row(NamedTuple):
    where: str
    name: str
    corners: list[float]
    height: float
    foot: list[float]  # the centre of its underside, in the rectified camera's frame


def is_calibration(file: Path) -> bool:
    return file.stem.lower().endswith("_calib") or file.parent.name.lower() == "calib"


def is_kitti(file: Path) -> bool | None:
    """Its rows start with a name, and YOLO's with a number. None if it has no rows."""
    first = next((words for _, words in text_rows(file)), None)
    return None if first is None else len(first) > 5 and not is_number(first[0])


def read_kitti(folder: Path, files: Mapping[int, Path], classes: Classes) -> BoxLabels:
    rows, numbering = _read(folder, files, classes)

    def objects(index: int) -> Objects:
        boxes = []
        for row in rows[index]:
            xywh = from_corners(row.corners, row.where)
            if plain_name(row.name) == _DONT_CARE:
                boxes += [Box(number, xywh, crowd=True) for number in numbering.names]
            boxes += [Box(x, xywh, ignored=ignored) for x, ignored in _classes(row, numbering)]
        return Objects.of(boxes, None, index)

    return BoxLabels(folder, numbering.names, {index: objects(index) for index in rows})


def read_kitti_centres(folder: Path, files: Mapping[int, Path], classes: Classes) -> Centres:
    """Each label needs its calibration: in a folder calib/ here or beside, or as N_calib.txt."""
    rows, numbering = _read(folder, files, classes)

    def spots(index: int) -> Spots:
        to_camera, projection = _calibration(files[index])
        own = [(row, *each) for row in rows[index] for each in _classes(row, numbering)]
        if flat := next((row for row, *_ in own if row.height <= 0), None):
            raise InputError(f"{flat.where} has no 3-D box: its height is {flat.height:g}.")
        # The camera's y points down.
        centres = [np.append(np.subtract(row.foot, (0, row.height / 2, 0)), 1) for row, *_ in own]
        return Spots(
            np.linalg.solve(to_camera, np.reshape(centres, (-1, 4)).T).T[:, :3],
            np.array([number for _, number, _ in own], int),
            np.array([ignored for *_, ignored in own], bool),
            projection,
        )

    return Centres(folder, numbering.names, {index: spots(index) for index in rows})


def _read(
    folder: Path, files: Mapping[int, Path], classes: Classes
) -> tuple[dict[int, list[_Row]], Numbering]:
    rows = {index: [_row(*line) for line in text_rows(file)] for index, file in files.items()}
    seen = {row.name for own in rows.values() for row in own if plain_name(row.name) != _DONT_CARE}
    return rows, Numbering(folder, seen, classes)


def _row(where: str, words: list[str]) -> _Row:
    if len(words) not in (15, 16) or is_number(words[0]):  # a result has a score too
        raise InputError(
            f"{where} has {len(words)} values. KITTI's rows have a class with no space in it, and "
            "then 14 numbers, parted by spaces."
        )
    values = numbers(words[1:], where)
    return _Row(where, words[0], values[3:7], values[7], values[10:13])


def _classes(row: _Row, numbering: Numbering) -> list[tuple[int, bool]]:
    """The model's classes that a row counts for, each with whether it is ignored there."""
    name = plain_name(row.name)
    own = None if name == _DONT_CARE else numbering.get(name)
    neighbour = numbering.get(_NEIGHBOURS[name]) if name in _NEIGHBOURS else None
    return [(x, ignored) for x, ignored in ((own, False), (neighbour, True)) if x is not None]


def _calibration(label: Path) -> tuple[np.ndarray, np.ndarray]:
    """From the lidar's frame to the rectified camera's; and to the image, as -1 to 1 across."""
    stem, folder = label.stem.partition("_label")[0], label.absolute().parent
    places = (folder.parent / "calib", folder / "calib")
    near = (*(place / f"{stem}.txt" for place in places), folder / f"{stem}_calib.txt")
    if not (file := next(filter(Path.is_file, near), None)):
        raise InputError(f"{label} has no calibration, which 3-D boxes need. Put it at {near[0]}.")
    lines = {words[0].rstrip(":"): (where, words[1:]) for where, words in text_rows(file)}
    matrices = []
    for key, shape in _MATRICES.items():
        where, words = lines.get(key, (str(file), []))
        if len(words) != shape[0] * shape[1]:
            raise InputError(f"{where}: KITTI's calibration has {key}, of {shape[0]}x{shape[1]}.")
        matrices.append(matrix := np.eye(4))
        matrix[: shape[0], : shape[1]] = np.reshape(numbers(words, where), shape)
    camera, to_camera = matrices[0], matrices[1] @ matrices[2]
    if abs(np.linalg.det(to_camera) - 1) > 0.1 or camera[0, 2] <= 0:
        raise InputError(f"{file} does not hold a camera's pose. Give the set's own calibration.")
    # The image is taken to be twice as wide as its principal point is far from its left edge.
    camera[0] = camera[0] / camera[0, 2] - camera[2]
    return to_camera, (camera @ to_camera)[:3]
