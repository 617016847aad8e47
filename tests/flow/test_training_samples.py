import numpy as np
import onnx
import pytest

from camshaft import cache
from camshaft.errors import InputError
from camshaft.flow.compress import pruned
from camshaft.flow.evaluator import evaluator_for
from camshaft.flow.job import open_job
from camshaft.flow.model import open_model
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe
from camshaft.formats.onnx import write
from camshaft.ir import build
from tests import zoo
from tests.models import save
from tests.needs import need_extra

SAMPLES = np.random.default_rng(0).normal(size=(64, 1, 4, 4, 8)).astype(np.float32)


def opened(folder, **options):
    y = zoo.conv(build.placeholder("x", (1, 4, 4, 8)), out=4)
    onnx.save(write(zoo.graph_of({"y": y})), folder / "model.onnx")
    options = {"calibration": SAMPLES[:16], **options}
    return open_job(*read_recipe(folder / "model.onnx", options), None, Progress())


def contents(samples):
    return {sample.feeds["x"].tobytes() for sample in samples}


def test_by_default_it_learns_from_the_calibration_samples_that_are_not_held_out(tmp_path):
    job = opened(tmp_path)
    assert contents(job.learning) == contents(job.calibration) - contents(job.held_out)


def test_held_out_samples_are_left_out_of_the_training_samples(tmp_path):
    np.save(tmp_path / "training.npy", SAMPLES)
    job = opened(tmp_path, training=tmp_path / "training.npy")
    assert contents(job.learning) == {x.tobytes() for x in SAMPLES} - contents(job.held_out)
    with pytest.raises(InputError, match="held out"):
        opened(tmp_path, training=[sample.feeds for sample in job.held_out])


@pytest.mark.parametrize(("state", "nearest"), [({}, 1), ({"h": "y"}, 4)])
def test_in_a_clip_no_training_frame_is_nearer_to_one_held_out_than_calibrations_are(
    tmp_path, state, nearest
):
    text = "(float[1,4,4,8] x, float[1,4,4,8] h) => (float[1,4,4,8] y) { y = Max(x, h) }"
    model = save(tmp_path, text)
    np.savez(clip := tmp_path / "clip.npz", x=SAMPLES, **({} if state else {"h": SAMPLES}))
    options = {"calibration": f"{clip}[::4]", "training": clip, "state": state}
    job = open_job(*read_recipe(model, options), None, Progress())
    held, learned = ([x.index for x in each.entries] for each in (job.held_out, job.learning))
    assert np.abs(np.subtract.outer(held, learned)).min() == nearest


def test_distilled_weights_are_not_taken_up_once_other_samples_are_held_out(tmp_path, monkeypatch):
    need_extra("torch", "train")
    reviewed = []

    def distil(teacher, student, samples, held_out, *_):
        reviewed.append(len(held_out))
        return {}

    monkeypatch.setattr("camshaft.compress.distil.distil", distil)
    monkeypatch.setattr(cache, "code_hash", lambda: str(tmp_path))
    for options in ({}, {}, {"validation": SAMPLES[48:]}):
        model = open_model(opened(tmp_path, training=SAMPLES[16:48], **options))
        pruned(model, (), period=None, block=1, distilled=48)
    assert reviewed == [4, 2]


@pytest.mark.parametrize("options", [{}, {"precision": "fp16", "prune": True}])
def test_validation_samples_that_were_trained_on_prove_nothing(tmp_path, options):
    job = opened(tmp_path, training=SAMPLES[16:], validation=SAMPLES[40:], **options)
    (doubt,) = evaluator_for(open_model(job), job.source.graph, False).doubts
    assert "24 of the 24 validation samples are also calibration or training" in doubt.text
