"""The demo is an ordinary recipe, written out with its data so that it can be changed and rerun."""

import shutil
from pathlib import Path

from camshaft.demo.scenes import write_scenes
from camshaft.errors import InputError

HERE = Path(__file__).parent
RECIPE = "demo.toml"


def write_demo(folder: Path) -> Path:
    """Gives the recipe's path."""
    if (
        folder.exists()
        and not (folder / RECIPE).is_file()
        and (folder.is_file() or any(folder.iterdir()))
    ):
        raise InputError(f"{folder} holds something other than the demo. Choose another with -o.")
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / RECIPE).is_file():
        shutil.copyfile(HERE / RECIPE, folder / RECIPE)
    shutil.copyfile(HERE / "road.onnx", folder / "road.onnx")
    write_scenes(folder / "calibration", 24, seed=1001)
    write_scenes(folder / "validation", 32, seed=1002)
    return folder / RECIPE
