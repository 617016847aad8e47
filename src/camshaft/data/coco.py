"""Boxes in COCO's JSON."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel, FiniteFloat

from camshaft.config import read_json, validate
from camshaft.data.matching import match_one_each
from camshaft.data.preprocess import Size
from camshaft.data.samples import Samples
from camshaft.errors import InputError


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool | None = False


class _Category(BaseModel):
    id: int
    name: str | None = None


class _Coco(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


@dataclass(frozen=True)
class Objects:
    xywh: np.ndarray
    categories: np.ndarray
    crowd: np.ndarray
    ignored: np.ndarray  # which includes the crowds
    size: Size | None  # of the labelled image
    position: int  # in the file, which breaks ties of score


class BoxLabels:
    def __init__(self, path: Path, samples: Samples) -> None:
        if path.suffix.lower() != ".json" or not isinstance(content := read_json(path), dict):
            raise InputError(
                f"{path} is not a COCO annotation file, which map needs as its labels."
            )
        coco, self.path = validate(_Coco, content, str(path)), path
        names = [image.file_name for image in coco.images]
        self._positions = match_one_each(samples, names, path, "image")
        self._images = {index: coco.images[place] for index, place in self._positions.items()}
        self.names = dict(sorted((x.id, x.name or str(x.id)) for x in coco.categories))
        self._truths: dict[str, list[_Annotation]] = {str(x.id): [] for x in self._images.values()}
        for annotation in coco.annotations:
            if annotation.category_id not in self.names:
                raise InputError(
                    f"{path}: a box has category {annotation.category_id}, which 'categories' "
                    "does not list. Add it there."
                )
            self._truths.get(str(annotation.image_id), []).append(annotation)
        if not any(self._truths.values()):
            raise InputError(f"{path} has no boxes on any of the samples. Check its image ids.")
        self._read: dict[int, Objects] = {}

    def read(self, index: int) -> Objects:
        if index not in self._read:
            image = self._images[index]
            truths = self._truths[str(image.id)]
            crowd = np.array([bool(truth.iscrowd) for truth in truths], bool)
            self._read[index] = Objects(
                np.array([truth.bbox for truth in truths], float).reshape(-1, 4),
                np.array([truth.category_id for truth in truths], int),
                crowd,
                crowd,
                (image.height, image.width) if image.height and image.width else None,
                self._positions[index],
            )
        return self._read[index]
