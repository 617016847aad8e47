"""Boxes in Pascal VOC's XML, a file for each image."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from camshaft import limits
from camshaft.config import read_text
from camshaft.data.labels.boxes import Box, BoxLabels, Classes, Numbering, Objects, from_corners
from camshaft.data.labels.own_files import numbers
from camshaft.errors import InputError

_ORDER = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def read_voc(folder: Path, files: Mapping[int, Path], classes: Classes) -> BoxLabels:
    roots = {index: _parsed(file) for index, file in files.items()}
    # Only an object's own children count, as its parts have names and boxes too.
    seen = {_text(x, "name", files[i]) for i, root in roots.items() for x in root.findall("object")}
    numbering = Numbering(folder, seen, classes, _ORDER)

    def objects(index: int) -> Objects:
        file, boxes = files[index], []
        for item in roots[index].findall("object"):
            texts = [_text(item, f"bndbox/{key}", file) for key in ("xmin", "ymin", "xmax", "ymax")]
            x, y, width, height = from_corners(numbers(texts, str(file)), str(file), 1)
            difficult = _FLAGS.get(item.findtext("difficult", "").strip().lower())
            if difficult is None:
                raise InputError(f"{file}: <difficult> should be 0 or 1.")
            if (number := numbering.get(_text(item, "name", file))) is not None:
                # Its pixels count from 1.
                boxes.append(Box(number, (x - 1, y - 1, width, height), ignored=difficult))
        sides = [roots[index].findtext(f"size/{key}", "").strip() for key in ("height", "width")]
        height, width = numbers([side or "0" for side in sides], str(file))
        return Objects.of(
            boxes, (int(height), int(width)) if min(height, width) >= 1 else None, index
        )

    return BoxLabels(folder, numbering.names, {index: objects(index) for index in files})


def _parsed(file: Path) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(read_text(file, limits.SETTINGS_BYTES).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{file} is damaged, or is not XML: {error}. Make it again.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()  # less any namespace
    if root.tag != "annotation":
        raise InputError(f"{file} is not Pascal VOC, whose outermost element is <annotation>.")
    return root


def _text(item: ElementTree.Element, key: str, file: Path) -> str:
    if not (text := item.findtext(key, "").strip()):
        raise InputError(f"{file} has an <object> with no {key}. Add it, or remove the object.")
    return text
