"""Boxes in COCO's JSON."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat

from camshaft.config import validate
from camshaft.data.labels.boxes import Box, BoxLabels, Objects
from camshaft.data.labels.matching import match_one_each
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


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and bool({"images", "annotations"} & content.keys())


def read_coco(path: Path, content: Any, samples: Samples) -> BoxLabels:
    coco = validate(_Coco, content, str(path))
    positions = match_one_each(samples, [image.file_name for image in coco.images], path, "image")
    names = dict(sorted((x.id, x.name or str(x.id)) for x in coco.categories))
    boxes: dict[str, list[Box]] = {str(coco.images[at].id): [] for at in positions.values()}
    for annotation in coco.annotations:
        if annotation.category_id not in names:
            raise InputError(
                f"{path}: a box has category {annotation.category_id}, which 'categories' "
                "does not list. Add it there."
            )
        box = Box(annotation.category_id, annotation.bbox, bool(annotation.iscrowd))
        boxes.get(str(annotation.image_id), []).append(box)

    def objects(position: int) -> Objects:
        image = coco.images[position]
        size = (image.height, image.width) if image.height and image.width else None
        return Objects.of(boxes[str(image.id)], size, position)

    return BoxLabels(path, names, {index: objects(at) for index, at in positions.items()})
