from pathlib import Path

import pytest

from camshaft import InputError
from camshaft.flow.recipe import read_recipe

RECIPE = """
model = "net.onnx"
target = ["cpu", "boards/mine.toml"]
calibration = 'data\\frames'
labels = "${DATA}/labels.csv"
max_latency = "2.5 ms"
sram = "512KiB"
metric = "Top-1"
[input_shapes]
image = "1x3x8x8"
"""


def read(folder, text, **options):
    (path := folder / "recipe.toml").write_text(text, "utf-8-sig", newline="\r\n")
    return read_recipe(path, options)[0]


def test_paths_start_from_the_recipe_and_units_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", "/data")
    recipe = read(tmp_path, RECIPE)
    assert recipe.model == tmp_path / "net.onnx"
    assert recipe.target == ("cpu", str(tmp_path / "boards/mine.toml"))
    assert (Path(recipe.calibration), recipe.labels) == (
        tmp_path / "data/frames",
        Path("/data/labels.csv"),
    )
    assert (recipe.max_latency, recipe.sram, recipe.metric.name) == (2.5, 512 * 1024, "top1")
    assert recipe.input_shapes == {"image": (1, 3, 8, 8)}


def test_an_option_wins_and_one_left_out_does_not(tmp_path):
    text = 'model = "m.onnx"\nmax_drop = 3\neffort = "quick"\n[metric]\nname = "miou"\nignore = 11'
    recipe = read(tmp_path, text, max_drop=0, effort=None, metric="top1")
    assert (recipe.max_drop, recipe.effort) == (0, "quick")
    assert (recipe.metric.name, recipe.metric.ignore) == ("top1", (11,))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("max-drop = 1", "Did you mean 'max_drop'"),
        ('precision = "w8a61"', "Did you mean 'w8a16'"),
        ("max_drop = -1", "max_drop"),
        ("max_latency = 10", "max_latency"),
        ("version = 2\nnew_key = 1", "version 2. Upgrade Camshaft"),
        ("calibration = 3", "path in quotes"),
        ('labels = "${NOT_SET_ANYWHERE}/x"', "NOT_SET_ANYWHERE"),
        ("[preprocess]\nmeen = 0", "Did you mean 'mean'"),
    ],
)
def test_a_mistake_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=f"recipe.toml.*{message}"):
        read(tmp_path, f'model = "m.onnx"\n{line}')
