import numpy as np
import onnx
import pytest

from camshaft.errors import InputError
from camshaft.flow.evaluator import evaluator_for
from camshaft.flow.job import open_job
from camshaft.flow.model import open_model
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe
from camshaft.formats.onnx import write
from camshaft.ir import build
from tests import zoo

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


def test_validation_samples_that_were_trained_on_prove_nothing(tmp_path):
    job = opened(tmp_path, training=SAMPLES[16:], validation=SAMPLES[40:])
    (doubt,) = evaluator_for(open_model(job), job.source.graph, False).doubts
    assert "24 of the 24 validation samples are also calibration or training" in doubt.text
