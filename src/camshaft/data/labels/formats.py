"""Telling the format of labels, and the metric that they call for, from their files."""

import re
from pathlib import Path

from camshaft.config import read_json
from camshaft.data.files import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    JPEG_SUFFIXES,
    having,
    is_deep_colour,
    list_files,
    read_levels,
)
from camshaft.data.labels.bdd import is_bdd, read_bdd, read_bdd_files
from camshaft.data.labels.boxes import BoxLabels, Classes
from camshaft.data.labels.classes import open_label_array
from camshaft.data.labels.coco import is_coco, read_coco
from camshaft.data.labels.kitti import is_calibration, is_kitti, read_kitti, read_kitti_centres
from camshaft.data.labels.names import YAML_SUFFIXES
from camshaft.data.labels.own_files import files_by_sample, sample_stem, stems_of
from camshaft.data.labels.scenes import is_scene, read_scenes
from camshaft.data.labels.spots import Centres
from camshaft.data.labels.voc import read_voc
from camshaft.data.labels.yolo import NAME_FILES, read_yolo
from camshaft.data.samples import Samples
from camshaft.errors import InputError

_PLANES = (*(x for x in IMAGE_SUFFIXES if x not in JPEG_SUFFIXES), ".npy", ".flo", ".pfm")
_BOXES = ((".txt",), (".xml",), (".json",))
_WORDS = {"depth": "depth", "disparity": "disparity", "disp": "disparity", "flow": "flow"}


def label_kind(path: Path, samples: Samples, column: str | None) -> str:
    """The name of the metric that these labels call for."""
    suffix = path.suffix.lower()
    if path.is_dir():
        group, files = _commonest(path, samples, (_PLANES, *_BOXES))
        if group in _BOXES:
            scenes = group == (".json",) and is_scene(read_json(files[0]))
            return "map3d" if scenes or samples.preprocess.pillars else "map"
        return _kind_of_plane(files[0], path) if files else "miou"
    if suffix in ARRAY_SUFFIXES:
        return "miou" if len(open_label_array(path, column).shape) > 2 else "top1"
    if suffix == ".json":
        if is_scene(content := read_json(path)):
            return "map3d"
        return "map" if is_coco(content) or is_bdd(content) else "top1"
    return "map" if suffix in (*YAML_SUFFIXES, ".xml") else "top1"


def open_boxes(path: Path, samples: Samples, classes: Classes) -> BoxLabels:
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in YAML_SUFFIXES:
        return read_yolo(path, (), samples, classes)
    if suffix == ".json":
        if is_coco(content := read_json(path)):
            return read_coco(path, content, samples)
        if is_bdd(content):
            return read_bdd(path, content, samples, classes)
    (suffix,), files = _commonest(path, samples, _BOXES)
    if not files:
        raise InputError(
            f"{path} holds no boxes. Give COCO JSON, BDD100K's JSON, YOLO's data.yaml, or a folder "
            "with a file for each image: YOLO's or KITTI's text, or Pascal VOC's XML."
        )
    if suffix == ".txt" and not next((x for x in map(is_kitti, files) if x is not None), False):
        return read_yolo(path, files, samples, classes)
    own = files_by_sample(path, files, samples, "label file")
    return {".txt": read_kitti, ".xml": read_voc, ".json": read_bdd_files}[suffix](
        path, own, classes
    )


def open_centres(path: Path, samples: Samples, classes: Classes) -> Centres:
    (suffix,), files = _commonest(path, samples, ((".txt",), (".json",)))
    if path.is_file() and path.suffix.lower() == ".json":
        suffix, files = ".json", [path]
    if not files or (suffix == ".json" and not is_scene(read_json(files[0]))):
        raise InputError(
            f"{path} holds no 3-D boxes. Give a folder of KITTI's labels, or a JSON file for each "
            "sweep with its 'lidar' and its 'boxes'."
        )
    if suffix == ".json":
        return read_scenes(path, files, samples, classes)
    return read_kitti_centres(path, files_by_sample(path, files, samples, "label file"), classes)


def _commonest(
    folder: Path, samples: Samples, groups: tuple[tuple[str, ...], ...]
) -> tuple[tuple[str, ...], list[Path]]:
    """The group of suffixes with the most files named after samples, and those files."""
    stems, own = stems_of(samples), {x.path.resolve() for x in samples.entries if x.path}
    files = [
        file
        for file in (list_files(folder) if folder.is_dir() else ())
        if file.resolve() not in own and file.name not in NAME_FILES
        if not (file.suffix.lower() == ".txt" and is_calibration(file))
    ]
    files = [file for file in files if sample_stem(file, stems)] or files
    return max(((group, having(group, files)) for group in groups), key=lambda x: len(x[1]))


def _kind_of_plane(file: Path, folder: Path) -> str:
    """One channel of 16 bits may as well be a mask, so depth and disparity go by their names."""
    suffix, name = file.suffix.lower(), f"{folder.absolute().name}/{file.relative_to(folder)}"
    if suffix == ".flo" or is_deep_colour(file):
        return "flow"
    words = reversed(re.findall("[a-z]+", name.lower()))
    usual = "disparity" if suffix == ".pfm" else "miou"
    if (kind := next((_WORDS[word] for word in words if word in _WORDS), usual)) == "miou":
        return kind
    if suffix == ".npy":
        return kind if open_label_array(file, None).dtype.kind == "f" else "miou"
    return kind if read_levels(file).itemsize > 1 else "miou"
