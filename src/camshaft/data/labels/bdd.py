"""Boxes in BDD100K's JSON, which is Scalabel's: one file for all frames, or one for each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, FiniteFloat

from camshaft.config import read_json, validate
from camshaft.data.labels.boxes import Box, BoxLabels, Classes, Numbering, Objects, from_corners
from camshaft.data.labels.matching import match_one_each
from camshaft.data.samples import Samples
from camshaft.errors import InputError

# As the makers' toolkit has them.
_ORDER = (
    *("pedestrian", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle"),
    *("traffic light", "traffic sign"),
)
_SYNONYMS = {
    "person": "pedestrian",
    "bike": "bicycle",
    "motor": "motorcycle",
    "van": "car",
    "caravan": "car",
}
_DISTRACTORS = {"other person": "pedestrian", "other vehicle": "car", "trailer": "truck"}


class _Corners(BaseModel):
    x1: FiniteFloat
    y1: FiniteFloat
    x2: FiniteFloat
    y2: FiniteFloat


class _Flags(BaseModel):
    crowd: bool | None = None
    ignored: bool | None = None


class _Label(BaseModel):
    category: str
    box2d: _Corners | None = None  # lanes and drivable areas have none
    attributes: _Flags | None = None


class _Size(BaseModel):
    height: int
    width: int


class _Frame(BaseModel):
    labels: list[_Label] | None = Field(None, validation_alias=AliasChoices("labels", "objects"))
    attributes: dict[str, Any] | None = None
    size: _Size | None = None


def _frames(content: Any) -> list[dict[str, Any]]:
    """A file for one frame has its name and its attributes outside its list of frames."""
    outer = content if isinstance(content, dict) else {}
    frames = outer.get("frames", [outer] if outer else content)
    return [outer | x for x in frames if isinstance(x, dict)] if isinstance(frames, list) else []


def is_bdd(content: Any) -> bool:
    return any(isinstance(x.get("labels", x.get("objects")), list) for x in _frames(content))


def read_bdd(path: Path, content: Any, samples: Samples, classes: Classes) -> BoxLabels:
    frames = _frames(content)
    names = [str(frame.get("name", "")) for frame in frames]
    positions = match_one_each(samples, names, path, "frame")
    own = {index: (f"{path}, '{names[at]}'", frames[at]) for index, at in positions.items()}
    return _labels(path, own, classes)


def read_bdd_files(folder: Path, files: Mapping[int, Path], classes: Classes) -> BoxLabels:
    own = {}
    for index, file in files.items():
        if len(frames := _frames(content := read_json(file))) != 1 or not is_bdd(content):
            raise InputError(f"{file} does not hold one frame of BDD100K. Check the labels' path.")
        own[index] = str(file), frames[0]
    return _labels(folder, own, classes)


def _labels(
    path: Path, own: Mapping[int, tuple[str, dict[str, Any]]], classes: Classes
) -> BoxLabels:
    frames = {index: validate(_Frame, content, where) for index, (where, content) in own.items()}
    seen = {x.category for frame in frames.values() for x in frame.labels or () if x.box2d}
    numbering = Numbering(path, seen, classes, _ORDER, _SYNONYMS | _DISTRACTORS)

    def objects(index: int) -> Objects:
        frame, boxes = frames[index], []
        for label in frame.labels or ():
            if label.box2d and (number := numbering.get(label.category)) is not None:
                xywh = from_corners([*vars(label.box2d).values()], own[index][0], 1)
                flagged = label.attributes and (label.attributes.crowd or label.attributes.ignored)
                stands_in = label.category in _DISTRACTORS.keys() - numbering.names.values()
                boxes.append(Box(number, xywh, crowd=bool(flagged or stands_in)))
        size = (frame.size.height, frame.size.width) if frame.size else None
        attributes = {key: str(value) for key, value in (frame.attributes or {}).items()}
        return Objects.of(boxes, size, index, **attributes)

    return BoxLabels(path, numbering.names, {index: objects(index) for index in frames})
