"""`camshaft init`."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

from camshaft.flow.recipe import read_recipe
from tests.data.making import save as save_image
from tests.models import save

RANDOM = np.random.default_rng(0)


def written(cli, *arguments):
    status, output, errors = cli("init", "model.onnx", *arguments, "--json")
    assert status == 0, errors
    found = json.loads(output)
    read_recipe(found["recipe"], {})
    return found, tomllib.loads(Path(found["recipe"]).read_text(encoding="utf-8"))


def test_it_finds_a_classifiers_colours_crop_and_first_class(cli):
    """The class is the nearest of six colours, as BGR in 0..255. A frame has another class's."""
    colours = np.float32(
        [[40, 0, 0], [120, 0, 0], [200, 0, 0], [0, 0, 90], [0, 90, 0], [0, 0, 200]]
    )
    text = """(float[1,3,8,8] x) => (y) {
        mean = ReduceMean<axes=[2,3], keepdims=0>(x)  near = MatMul(mean, w)  y = Sub(near, b)
    }"""
    save(Path(), text, w=colours[:, ::-1].T.copy(), b=(colours**2).sum(axis=1) / 2)
    rows = []
    for number, label in enumerate(np.arange(36) % 6):
        pixels = np.full((16, 48, 3), colours[label - 1], np.uint8)
        pixels[:, 14:34] = colours[label]
        save_image(Path(f'my "set"/val/{number}.png'), pixels)
        rows.append(f"{number}.png,{label + 1}\n")
    Path('my "set"/val_labels.csv').write_text("".join(rows))
    found, recipe = written(cli, 'my "set"/val', "-o", "recipes/mine.toml")
    assert (found["scored_by"], found["score"], found["samples"]) == ("top1", 100, 36)
    assert recipe["labels"] == '../my "set"/val_labels.csv'
    assert recipe["preprocess"] == {
        "resize": "center-crop",
        "short_side": 9,
        "channels": "bgr",
        "divide": 1,
    }
    assert (recipe["metric"], found["problem"]) == ({"label_offset": -1}, "")


def test_it_says_when_no_preprocessing_works(cli):
    """The model wants values near 1000, and gives class 0 for any smaller ones."""
    text = """(float[1,3,8,8] x) => (y) {
        mean = ReduceMean<axes=[2,3], keepdims=0>(x)  y = Sub(mean, b)
    }"""
    save(Path(), text, b=np.float32([0, 1000, 1000]))
    for number in range(30):
        pixels = RANDOM.integers(0, 40, (8, 8, 3)) + 200 * np.eye(3)[number % 3]
        save_image(Path(f"val/{number % 3}/{number}.png"), pixels.astype(np.uint8))
    found, recipe = written(cli, "val")
    assert "is shown to work: the best scores 33.33 on 30 samples" in found["problem"]
    assert f"needs your edit. {found['problem']}" in Path("recipe.toml").read_text()
    assert recipe["preprocess"] == {"resize": "stretch", "channels": "rgb", "divide": 255}


@pytest.mark.parametrize("name", ["${HOME}.npy", "a\\b.npy", "\udce9.npy"], ids=ascii)
def test_a_path_that_a_recipe_would_misread_is_refused(cli, name):
    Path("samples.npy").rename(name)
    status, _, errors = cli("init", "model.onnx", "--calibration", name, "-o", "new.toml")
    assert (status, "A recipe cannot name" in errors, Path("new.toml").exists()) == (2, True, False)


def test_it_finds_the_label_that_a_model_of_two_classes_is_for(cli):
    text = "(float[1,3,8,12] x) => (y) { y = Conv(x, w, b) }"
    save(Path(), text, w=np.float32([0, 1, 0]).reshape(1, 3, 1, 1), b=np.float32([-0.5]))
    for number in range(10):
        mask = RANDOM.integers(0, 3, (8, 12))
        save_image(Path(f"images/{number}.png"), (np.eye(3)[mask] * 200 + 30).astype(np.uint8))
        save_image(Path(f"masks/{number}.png"), (4 * mask).astype(np.uint8))
    found, recipe = written(cli, "--validation", "images", "--labels", "masks")
    assert (found["score"], recipe["postprocess"]) == (100, {"kind": "segmentation"})
    assert recipe["preprocess"] == {"resize": "stretch", "channels": "rgb", "divide": 255}
    assert recipe["metric"] == {"label_map": {"4": 1}, "other_labels": 0}


def test_with_no_samples_it_fills_inputs_finds_state_and_keeps_a_file_in_its_way(cli):
    text = """(float[1,3,8,8] x, float[1,4] state, float[1,1] "a\nb") => (y, next) {
        y = Add(x, "a\nb")  next = Relu(state)
    }"""
    save(Path(), text)
    Path("recipe.toml").write_text("# mine")
    _, recipe = written(cli, "-t", "cpu")
    assert (recipe["state"], recipe["preprocess"]["fill"]) == ({"state": "next"}, {"a\nb": 0})
    assert Path("recipe.toml.kept").read_text() == "# mine"
    written(cli, "-t", "cpu")
    assert not Path("recipe.toml.kept-2").exists()


def test_samples_that_do_not_fit_yet_are_explained_in_the_recipe(cli):
    save(Path(), "(float[1,6,3,8,8] x) => (y) { y = Relu(x) }")
    save_image(Path("images/0.png"), np.zeros((8, 8, 3), np.uint8))
    _, recipe = written(cli, "--calibration", "images")
    assert recipe["calibration"] == "images"
    assert "needs your edit. The model takes 6 images" in Path("recipe.toml").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model.onnx", "sample.npy"], "Did you mean 'samples.npy'"),
        (["model.onnx", "samples.npy", "--validation", "samples.npy"], "Give one"),
        (["model.onnx", "--labels", "samples.npy"], "labels need their samples"),
        (["model.onnx", "-o", "model.onnx"], "ends in .toml"),
        (["recipe.toml", "-o", "other.toml"], "is a recipe already"),
    ],
)
def test_mistakes(cli, arguments, message):
    status, _, errors = cli("init", *arguments)
    assert (status, message in errors) == (2, True), errors
