"""Clips and downloaded labels, from a recipe's keys to the score."""

import numpy as np
import pytest

from camshaft.flow.evaluator import evaluator_for
from camshaft.flow.job import open_job
from camshaft.flow.model import open_model
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe
from tests.data import making
from tests.data.test_labels import CALIBRATION, KITTI, write
from tests.models import save

SUM = "(float[1,4] x, float[1,4] total) => (float[1,4] next) { next = Add(total, x) }"
GREY = "(float[1,1,8,8] x) => (float[1,1,8,8] y) { y = Relu(x) }"


def evaluator(model, **keys):
    job = open_job(read_recipe(model, keys)[0], model.parent, None, Progress())
    return evaluator_for(open_model(job), job.source.graph, False)


def images(folder, count=2):
    for n in range(count):
        making.save(folder / f"{n}.png", np.full((8, 8), 10 + n, np.uint8))
    return {"calibration": folder, "validation": folder, "preprocess": {"divide": 1}}


def test_state_starts_afresh_in_each_clip(tmp_path):
    (clips := tmp_path / "clips").mkdir()
    for name, length in (("a", 4), ("b", 2)):
        np.save(clips / f"{name}.npy", np.ones((length, 4), np.float32))
    keys = {"calibration": f"{clips}[1:]", "validation": clips, "state": {"total": "next"}}
    job = evaluator(save(tmp_path, SUM), **keys).job
    assert [x.feeds["total"].max() for x in job.calibration] == [0, 1, 2, 0, 1]
    doubled = job.pairs(lambda x: {"next": x["total"] + 2 * x["x"]}, job.validation, "")
    found = [(wanted["next"].max(), ours["next"].max()) for _, wanted, ours in doubled]
    assert found == [(1, 2), (2, 4), (3, 6), (4, 8), (1, 2), (2, 4)]


def test_frames_with_state_are_still_images(tmp_path):
    text = "(float[1,1,8,8] x, float[1,1,8,8] total) => (float[1,1,8,8] y) { y = Add(total, x) }"
    keys = images(tmp_path / "frames", 11) | {"state": {"total": "y"}}
    samples = evaluator(save(tmp_path, text), **keys).job.calibration
    assert [x.feeds["total"].max() for x in samples] == [sum(range(10, 10 + n)) for n in range(11)]
    assert samples.describe().startswith("Images are stretched")


@pytest.mark.parametrize("metric", ["agreement", "disparity"])
def test_more_frames_of_the_same_scenes_do_not_narrow_the_bound(tmp_path, metric):
    model = save(tmp_path, GREY.replace("x) =>", "x, float[1,1,8,8] later) =>"))

    def run(feeds):
        """It errs in three of the ten scenes."""
        return {"y": feeds["x"] + 2 * (feeds["x"] % 4 == 0) * (feeds["x"].min() < 60)}

    def bound(length):
        for scene in range(10):
            for n in range(length + 1):
                pixels = making.noise(8, 8, seed=scene) // 8 + 20 * scene
                making.save(tmp_path / f"{length}/{scene}/{n}.png", pixels)
        folder, preprocess = tmp_path / str(length), {"divide": 1, "frames": 2}
        keys = {"calibration": folder, "validation": folder, "preprocess": preprocess}
        evaluation = evaluator(model, metric=metric, **keys).evaluate(run, "")
        return evaluation.expected.high / evaluation.drop

    assert bound(8) == pytest.approx(bound(1), rel=0.05) and bound(1) > 1.5


def test_depth_maps_choose_their_metric(tmp_path):
    for n, millimetres in enumerate(([0, 10_000], [11_000, 30_000])):
        making.save(tmp_path / f"depth/{n}.png", np.uint16([millimetres] * 2))
    keys = images(tmp_path / "images") | {"metric": {"label_scale": 1000}}
    found = evaluator(save(tmp_path, GREY), labels=tmp_path / "depth", **keys)
    assert (found.name, found.reference.points) == ("depth", 75)


def test_a_label_map_may_have_numbers_as_keys(tmp_path):
    for n in range(2):
        making.save(tmp_path / f"masks/{n}.png", np.full((8, 8), 7 + n, np.uint8))
    keys = images(tmp_path / "images") | {"metric": {"label_map": {7: 10, 8: 11}}}
    assert (
        evaluator(save(tmp_path, GREY), labels=tmp_path / "masks", **keys).reference.points == 100
    )


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("map", "[5, 5, 6, 6], [0, 4, 3, 8], [1, 1, 3, 3]"),  # in DontCare; on the van; on the car
        ("map3d", "[-9, 0, 0], [50.25, -2, 0], [20.25, -2, 0]"),  # behind the camera; the same
    ],
)
def test_what_kitti_leaves_unlabelled_is_no_false_alarm(tmp_path, name, found):
    rows = [
        KITTI.format("Car", "1 1 3 3"),
        KITTI.format("Van", "0 4 3 8").replace("20.0", "50.0"),
        KITTI.format("DontCare", "4 4 8 8"),
    ]
    hook = f"def decode(outputs, size):\n    return [{found}], [0.9, 0.8, 0.7], [1, 1, 1]"
    files = {"label_2/0.txt": "\n".join(rows), "calib/0.txt": CALIBRATION, f"{name}_hook.py": hook}
    metric = {"name": name, "decode": f"{name}_hook:decode", "class_names": ["Cyclist", "Car"]}
    keys = images(tmp_path / "image_2", 1) | {"labels": write(tmp_path, files) / "label_2"}
    assert evaluator(save(tmp_path, GREY), metric=metric, **keys).reference.points == 100


@pytest.mark.parametrize(
    ("frames", "count", "aside", "scored"),
    [(1, 40, range(0, 40, 4), 10), (2, 41, [*range(4), *range(12, 16), *range(24, 28)], 10)],
)
def test_a_clip_is_held_out_in_whole_blocks(tmp_path, frames, count, aside, scored):
    inputs = "x, float[1,1,8,8] later) =>" if frames == 2 else "x) =>"
    folder = images(tmp_path / "frames", count)["calibration"]
    keys = {"calibration": folder, "preprocess": {"frames": frames}}
    job = evaluator(save(tmp_path, GREY.replace("x) =>", inputs)), **keys).job
    fitted, held = (
        {x.index for x in samples.entries}
        for samples in (job.fitting(count, "").samples, job.held_out)
    )
    assert fitted == set(range(40)) - set(aside)
    assert len(held) == scored and held <= set(aside)


def test_state_runs_through_the_clip_but_only_unfitted_frames_are_scored(tmp_path):
    steps = np.arange(1, 41, dtype=np.float32)[:, None, None].repeat(4, 2)
    found = evaluator(save(tmp_path, SUM), calibration={"x": steps}, state={"total": "next"})
    job, scored = found.job, [*range(12, 16), *range(24, 28), *range(36, 40)]
    assert not {x.index for x in job.fitting(40, "").samples.entries} & set(scored)

    def drifting(feeds):
        return {"next": feeds["total"] + feeds["x"] + 1}

    rows = [
        (sample.index, wanted["next"][0, 0], ours["next"][0, 0] - wanted["next"][0, 0])
        for sample, wanted, ours in job.pairs(drifting, found.scored_on, "")
    ]
    assert rows == [(n, (n + 1) * (n + 2) / 2, n + 1) for n in scored]
    assert [x.index for x, _ in job.results(drifting, found.scored_on, "")] == scored
    assert "12 held-out calibration samples" in found.rule


def test_a_single_logit_is_not_taken_for_a_probability(tmp_path):
    logits = np.float32([0.3, -2, 4, -1, 0.8, 3, -5, 0.2]).reshape(8, 1, 1)
    model = save(tmp_path, "(float[1,1] x) => (float[1,1] y) { y = Add(x, b) }", b=np.float32([0]))
    job = evaluator(model, calibration=logits, postprocess={"kind": "classification"}).job
    assert job.decoder.activation == "sigmoid"


def test_a_built_in_score_of_zero_is_not_blamed_on_its_scale(tmp_path):
    model = save(tmp_path, "(float[1,4] x) => (float[1,4] y) { y = Neg(x) }")
    np.save(labels := tmp_path / "labels.npy", np.arange(4))
    rows = np.eye(4, dtype=np.float32)[:, None]
    doubts = evaluator(model, calibration=2 * rows, validation=rows, labels=labels).doubts
    assert "scores 0, " in doubts[-1].text and "from 0 to 1" not in doubts[-1].text
