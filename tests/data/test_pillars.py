import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from camshaft.config import validate
from camshaft.data import Preprocess, open_samples
from camshaft.errors import InputError
from tests.data.making import noise, save, spec

GRID = {"size": 0.5, "range": [-2, -1, -3, 2, 1, 1]}
POINTS = np.array([[1.1, -0.9, 0, 7], [-1.9, 0.6, -1, 3], [1.3, -0.7, -2, 5], [0, 0, 1, 1]], "f4")
INPUTS = [spec(16, 2, 9), spec(16, 2, name="cells", dtype=np.int64)]


def feeds(path, inputs=INPUTS, **keys):
    preprocess = validate(Preprocess, {"pillars": GRID | keys}, "recipe")
    return open_samples(path, inputs, preprocess)[0].feeds


def sweep(path, points=POINTS):
    path.parent.mkdir(parents=True, exist_ok=True)
    points.tofile(path)
    return path


def test_a_worked_example(tmp_path):
    found = feeds(sweep(tmp_path / "a.bin"), empty_cell=-1)
    wanted = np.zeros((16, 2, 9))
    wanted[0] = [
        [1.1, -0.9, 0, 7, -0.1, -0.1, 1, -0.15, -0.15],
        [1.3, -0.7, -2, 5, 0.1, 0.1, -1, 0.05, 0.05],
    ]
    wanted[1, 0] = [-1.9, 0.6, -1, 3, 0, 0, 0, -0.15, -0.15]
    np.testing.assert_allclose(found["x"], wanted, atol=1e-6)
    assert found["cells"].tolist() == [[0, 6], [3, 0], *[[-1, -1]] * 14]


@given(st.integers(0, 100), st.integers(1, 80))
def test_pillars_equal_those_of_a_plain_loop(seed, count):
    points = np.random.default_rng(seed).uniform(-2.5, 2.5, (count, 4)).astype("f4")
    points[0, :3] = 0
    wanted = {}
    for point in points:
        x, y, z = np.floor((point[:3] - [-2, -1, -3]) / [0.5, 0.5, 4])
        if 0 <= x < 8 and 0 <= y < 4 and z == 0 and ((y, x) in wanted or len(wanted) < 6):
            wanted.setdefault((y, x), []).append(point)
    specs = [spec(1, 6, 2, 4), spec(6, 4, name="cells"), spec(6, name="counts")]
    pillars = Preprocess(pillars=GRID).pillars
    found = pillars.make(points, pillars.inputs([*specs, spec(1, name="n", dtype="i4")]), "sweep")
    assert found["n"] == len(wanted) and found["counts"][len(wanted) :].sum() == 0
    for row, (cell, own) in enumerate(wanted.items()):
        assert found["cells"][row].tolist() == [0, 0, *cell]
        np.testing.assert_array_equal(found["x"][0, row, : found["counts"][row]], own[:2])


def test_the_length_of_a_row_shows_in_the_values(tmp_path):
    points = np.tile(POINTS, (5, 1))  # either file can be cut into rows of four or of five
    with_rings = np.c_[points, np.arange(20, dtype="f4")]
    wanted = feeds(sweep(tmp_path / "kitti.bin", points))["x"]
    for name in ("nuscenes.bin", "nuscenes.pcd.bin"):
        np.testing.assert_array_equal(feeds(sweep(tmp_path / name, with_rings))["x"], wanted)
    longer = sweep(tmp_path / "six.bin", np.c_[with_rings, points[:, 0]])
    np.testing.assert_array_equal(feeds(longer, columns=6)["x"], wanted)
    for path in (longer, sweep(tmp_path / "doubles.bin", points.astype("f8"))):
        with pytest.raises(InputError, match="whole rows of 4 or 5"):
            feeds(path)


def test_a_camera_and_a_lidar_together(tmp_path):
    for n in (0, 1):
        save(tmp_path / f"image_2/{n}.png", noise(4, 6, 3))
        sweep(tmp_path / f"velodyne/{n}.bin", POINTS[n:])
    inputs = [spec(1, 3, 4, 6, name="image"), *INPUTS]
    samples = open_samples(tmp_path, inputs, Preprocess(pillars=GRID))
    assert [(x.name, x.feeds["x"][0, 0, 3]) for x in samples] == [
        ("image_2/0.png", 7),
        ("image_2/1.png", 3),
    ]
    assert len(open_samples(tmp_path, inputs[:1])) == 2
    with pytest.raises(InputError, match="holds no images"):
        open_samples(tmp_path / "velodyne", inputs[:1])
    with pytest.raises(InputError, match=r"add \[preprocess.pillars\]"):
        open_samples(tmp_path, INPUTS)


@pytest.mark.parametrize(
    ("inputs", "keys", "message"),
    [
        ([spec(16, 2, 10)], {}, "'from_center'.* or .*'time'"),
        ([spec(16, 2, 9)], {"features": ["xyz"]}, "takes 9 values"),
        ([spec(1, 20, 9)], {}, "--input-shape"),
        ([spec(1, 9, 16, 2)], {}, "pillars x points x features"),
        (INPUTS, {"cells": ["z", "y", "x"]}, "names 3"),
        (INPUTS, {"range": [-2, 2, -1, 1, -3, 1]}, "least x, y and z"),
        (INPUTS, {"range": [50, 50, 0, 60, 60, 1]}, "no point within range"),
    ],
)
def test_pillars_that_cannot_be_meant(tmp_path, inputs, keys, message):
    with pytest.raises(InputError, match=message):
        feeds(sweep(tmp_path / "a.bin"), inputs, **keys)
