"""The demo is an ordinary recipe and ECU file, written out with its data for you to change."""

import shutil
from pathlib import Path

from camshaft.demo.scenes import write_scenes
from camshaft.errors import InputError

HERE = Path(__file__).parent
RECIPE = "demo.toml"
ECU = "ecu.toml"


def write_demo(folder: Path) -> Path:
    """Gives the recipe's path."""
    if (
        folder.exists()
        and not (folder / RECIPE).is_file()
        and (folder.is_file() or any(folder.iterdir()))
    ):
        raise InputError(f"{folder} holds something other than the demo. Choose another with -o.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in (RECIPE, ECU):
        if not (folder / name).is_file():
            shutil.copyfile(HERE / name, folder / name)
    shutil.copyfile(HERE / "road.onnx", folder / "road.onnx")
    write_scenes(folder / "calibration", 24, seed=1001)
    write_scenes(folder / "validation", 32, seed=1002)
    return folder / RECIPE
