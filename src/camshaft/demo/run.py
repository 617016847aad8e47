"""The demo is an ordinary recipe and ECU file, written out with its data for you to change."""

import os
import shutil
from pathlib import Path

from camshaft.demo.scenes import write_scenes
from camshaft.errors import InputError
from camshaft.files import is_vacant, naming, replacing

HERE = Path(__file__).parent
RECIPE = "demo.toml"
CAMERA = "camera.toml"
ECU = "ecu.toml"
MODEL = "road.onnx"
SCENES = {"calibration": (24, 1001), "validation": (32, 1002)}  # how many, and their seed


def write_demo(folder: Path) -> Path:
    """Writes what is missing of it, and gives the recipe's path. What is there is the user's."""
    if not (is_vacant(folder) or (folder / RECIPE).is_file()):
        raise InputError(f"{folder} holds something other than the demo. Choose another with -o.")
    paths = (folder / name for name in (RECIPE, CAMERA, ECU, MODEL, *SCENES))
    missing = [path for path in paths if not os.path.lexists(path)]
    with replacing(missing) as drafts, naming(folder):
        for path, draft in zip(missing, drafts, strict=True):
            if path.name in SCENES:
                write_scenes(draft, *SCENES[path.name])
            else:
                shutil.copyfile(HERE / path.name, draft)
    return folder / RECIPE
