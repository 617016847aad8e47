"""What pip installs is whole."""

from pathlib import Path
from zipfile import ZipFile

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if name.startswith("camshaft/")}
    source = ROOT / "src"
    files = (path for path in source.glob("camshaft/**/*") if path.is_file())
    assert packed == {str(path.relative_to(source)) for path in files if path.suffix != ".pyc"}
