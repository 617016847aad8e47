"""3-D boxes in a JSON file for each sweep, which names the files of its sensors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from camshaft.config import read_json, validate
from camshaft.data.labels.boxes import Classes, Numbering
from camshaft.data.labels.matching import match_one_each
from camshaft.data.labels.spots import Centres, Spots
from camshaft.data.samples import Samples


class _Sensor(BaseModel):
    file: str


class _Box(BaseModel):
    category: Annotated[str, Field(min_length=1)]
    box: Annotated[list[FiniteFloat], Field(min_length=7)]  # its centre, sizes and heading
    lidar_points: int | None = None


class _Scene(BaseModel):
    lidar: _Sensor
    cameras: dict[str, _Sensor] = {}
    boxes: list[_Box]


def is_scene(content: Any) -> bool:
    return isinstance(content, dict) and {"lidar", "boxes"} <= content.keys()


def read_scenes(path: Path, files: Sequence[Path], samples: Samples, classes: Classes) -> Centres:
    root = path if path.is_dir() else path.parent
    scenes = {file: validate(_Scene, read_json(file), str(file)) for file in files}
    # A sample goes by its first camera's file, or else by its sweep. Frames of a bag go by order.
    by_name = any(entry.path for entry in samples.entries)
    named = [
        ((file.parent.relative_to(root) / sensor.file).as_posix(), scene)
        for file, scene in scenes.items()
        for sensor in (scene.lidar, *(scene.cameras.values() if by_name else ()))
    ]
    positions = match_one_each(samples, [name for name, _ in named], path, "list of boxes")
    own = {index: named[at][1].boxes for index, at in positions.items()}
    numbering = Numbering(path, {x.category for boxes in own.values() for x in boxes}, classes)

    def spots(boxes: Sequence[_Box]) -> Spots:
        boxes = [x for x in boxes if numbering.get(x.category) is not None]
        return Spots(
            np.array([x.box[:3] for x in boxes], float).reshape(-1, 3),
            np.array([numbering.get(x.category) for x in boxes], int),
            np.array([x.lidar_points == 0 for x in boxes], bool),
        )

    return Centres(path, numbering.names, {index: spots(boxes) for index, boxes in own.items()})
