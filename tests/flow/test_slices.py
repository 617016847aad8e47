"""Scores and budgets for classes and slices."""

import json

import numpy as np
import pytest

import camshaft
from camshaft.data import MetricSettings, open_metric
from camshaft.data.slices import SliceSettings, open_slices
from camshaft.flow.evaluator import Evaluation
from camshaft.report import tables
from camshaft.results import Estimate
from camshaft.results.subscore import Subscore
from tests.data.making import image_samples
from tests.models import build, save

NAMES = ["car", "truck", "cyclist"]


def scenes(count, rare, seed):
    """Cars and trucks differ by a large feature. One that 8 bits cannot hold marks a cyclist."""
    random = np.random.default_rng(seed)
    labels = np.r_[np.full(rare, 2), random.integers(0, 2, count - rare)]
    inputs = random.uniform(0, 1e-4, (count, 1, 16)).astype(np.float32)
    inputs[:, 0, 0] = np.where(labels == 2, -0.6, (2 * labels - 1) * random.uniform(0.5, 1, count))
    inputs[:, 0, 1] += (labels == 2) * 2e-3
    return inputs, labels


@pytest.fixture
def make(tmp_path):
    weights = np.zeros((16, 3), np.float32)
    weights[0, :2], weights[1, 2] = (-1, 1), 500
    text = "(float[1,16] x) => (y) { y = MatMul(x, w) }"
    model, rows = save(tmp_path, text, w=weights), ["file,label,weather"]
    for number, (x, label) in enumerate(zip(*scenes(240, 12, seed=1), strict=True)):
        folder = tmp_path / "scenes" / ("night" if number < 60 else "day")
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", x)
        rows.append(f"{number}.npy,{NAMES[label]},{['dry', 'Rain', 'dry', 'rain.'][number % 4]}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    given = {"validation": tmp_path / "scenes", "labels": tmp_path / "labels.csv", "max_drop": 12}
    given |= {"calibration": scenes(16, 4, seed=0)[0], "metric": {"class_names": NAMES}}
    return lambda target="cpu-aarch64", **options: build(model, target, **given | options)


def test_a_build_that_keeps_the_mean_and_loses_a_rare_class_misses_its_budget(make):
    slices = {
        "<b>cyclists": {"class": "Cyclist", "max_drop": 20},
        "cars": {"class": 0, "max_drop": 5},
        "wet trucks": {"class": "truck", "column": "weather", "value": "rain", "max_drop": 1},
        "light": {"folder": "*", "max_drop": 10},
        "weather": {"column": "weather"},
        "first": {"files": "*/?.npy"},
    }
    bundle = make(slices=slices, precision="w8a8")
    manifest = camshaft.load(bundle.path).manifest
    assert (manifest["verdict"], manifest["accuracy"]["drop"]) == ("missed", 5)
    assert [(x["slice"], x["verdict"], x["value"]) for x in manifest["budgets"]] == [
        (None, "met", 5),
        ("<b>cyclists", "missed", 100),
        ("cars", "met", 0),
        ("wet trucks", "unproven", 0),
        ("light: night", "missed", 20),
    ]
    assert "its budget takes at least 136" in manifest["budgets"][3]["doubts"][0]
    assert {x["name"]: x["drop"] for x in manifest["accuracy"]["classes"]} == dict(
        zip(NAMES, (0, 0, 100), strict=True)
    )
    found = {x["name"]: x for x in manifest["accuracy"]["slices"]}
    assert (found["light: day"]["cases"], found["first"]["cases"]) == (180, 10)
    assert [x["cases"] for name, x in found.items() if "weather" in name] == [120, 120]
    low, high = found["light: night"]["interval"]
    assert 10 < low < 20 < high < 32

    summary = tables.summary(bundle._record).rows
    assert dict(summary)["Worst class"].startswith("cyclist: 100.00 before, 0.00 after, on 12")
    assert "'<b>cyclists' and 'light: night' budgets are MISSED" in tables.headline(bundle._record)
    page = (bundle.path / "report.html").read_text()
    assert "&lt;b&gt;cyclists" in page
    assert "<b>cyclists" not in page


def test_a_subfolder_with_no_case_leaves_the_budget_of_all_unproven(make):
    """No cyclist is out by day, so nothing shows how one would fare."""
    slices = {"light": {"folder": "*", "class": "cyclist", "max_drop": 20}}
    manifest = make(slices=slices, precision="w8a16").manifest
    assert {x["name"]: x["cases"] for x in manifest["accuracy"]["slices"]} == {
        "light: day": 0,
        "light: night": 12,
    }
    assert [(x["slice"], x["verdict"]) for x in manifest["budgets"]] == [
        (None, "met"),
        ("light: day", "unproven"),
    ]


def test_a_slices_budget_steers_the_search(make):
    """8 bits meet the budget of the whole set, so nothing else would ask for more."""
    slices = {"each": {"class": "*", "max_drop": 20}}
    manifest = make("ethos-u65-512", effort="normal", slices=slices).manifest
    assert (manifest["verdict"], manifest["accuracy"]["drop"]) == ("met", 0)
    assert manifest["precision"]["wide_nodes"]


@pytest.mark.parametrize(
    ("limit", "max_drop", "more", "bound"),
    [
        (8, 2, {}, 1),  # half of its budget
        (2, 2, {}, 4),
        (2, 2, {"ample": False}, 1),  # no build could prove it, so the measured drop steers
        (2, 2, {"resolution": 3}, 1),
        (0, 2, {}, 6),
        (8, 0, {}, 0),
        (None, 2, {}, 0),
    ],
)
def test_one_bound_is_within_the_budget_only_if_every_slice_is(limit, max_drop, more, bound):
    values = {"name": "a", "key": "a", "cases": 50, "samples": 50, "ample": True, "resolution": 0}
    values |= {"reference": 51, "result": 50, "drop": 1, "interval": (0, 4), "max_drop": limit}
    none = Estimate(drop=0, low=0, high=0, method="")
    found = Evaluation(80, 0, none, slices=(Subscore(**values | more),), max_drop=max_drop)
    assert found.bound == bound


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"class": "cyclists"}, "no case .* Did you mean 'cyclist'"),
        ({"folder": "nigth"}, "Did you mean 'night'"),
        ({"column": "wether"}, "no column 'wether'. Did you mean 'weather'"),
        ({"column": "weather", "value": "snow"}, "no sample has the weather 'snow'"),
        ({"folder": "day", "files": "*/1.npy"}, "holds none of the samples"),
        ({"size": [0, 32]}, "has a size, which top1 does not know of"),
        ({"max_drop": 1}, "a slice needs a folder"),
    ],
)
def test_mistakes(make, entry, message):
    with pytest.raises(camshaft.InputError, match=message):
        make(slices={"mine": entry})


def test_bdd100ks_attributes_are_columns(tmp_path):
    samples = image_samples(tmp_path / "images", ["0.png", "1.png"])
    box = {"category": "car", "box2d": {"x1": 1, "y1": 1, "x2": 3, "y2": 3}}
    frames = [
        {"name": f"{number}.png", "labels": [box], "attributes": {"timeofday": time}}
        for number, time in enumerate(["night", "dawn/dusk"])
    ]
    (labels := tmp_path / "bdd.json").write_text(json.dumps(frames))
    (tmp_path / "hooks.py").write_text("def decode(outputs, size): pass")
    metric = open_metric(MetricSettings(decode="hooks:decode"), labels, samples, tmp_path)
    found = open_slices({"time": SliceSettings(column="timeofday")}, metric, labels, tmp_path)
    assert [(x.words, x.chosen) for x in found] == [(("dawn/dusk",), {1}), (("night",), {0})]


def test_slices_need_a_metric(make):
    with pytest.raises(camshaft.InputError, match="need a metric"):
        make(slices={"night": {"folder": "night"}}, metric="agreement")
