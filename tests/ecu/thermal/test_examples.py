import re
import tomllib
from pathlib import Path

from camshaft.config import validate
from camshaft.ecu.file import read_ecu
from camshaft.ecu.thermal.drive import read_profile
from camshaft.ecu.thermal.settings import Point, Thermal, Trip, Vehicle

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples/front-camera"


def test_the_front_cameras_readme_builds_each_bundle_that_it_needs():
    steps = re.findall(r"optimize (\S+) -t \S+ -o (\S+)", (EXAMPLE / "README.md").read_text())
    tasks = [task for path in EXAMPLE.glob("*.toml") for task in read_ecu(path).task]
    stages = [stage for task in tasks for stage in task.stages]
    needed = {(EXAMPLE / stage.bundle).resolve() for stage in stages if stage.bundle}
    assert needed == {(ROOT / output).resolve() for _, output in steps}
    assert all((ROOT / recipe).is_file() for recipe, _ in steps)
    assert read_profile(EXAMPLE / "summer.csv").time_s[-1] == 3600


def test_the_page_shows_a_valid_table_and_names_every_key():
    page = (ROOT / "docs/thermal.md").read_text(encoding="utf-8")
    (table,) = re.findall(r"```toml\n(.*?)```", page, re.S)
    assert len(validate(Thermal, tomllib.loads(table)["thermal"], "the page").levels) == 2
    keys = [key for model in (Thermal, Point, Trip, Vehicle) for key in model.model_fields]
    assert [key for key in keys if f"`{key}`" not in page] == []
