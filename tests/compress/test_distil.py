"""Distilling wins back what least squares cannot, and gives nothing where it gains nothing."""

import numpy as np
import pytest

from camshaft.compress.refit import refit, with_weights
from camshaft.compress.student import cut_down
from camshaft.execute import reference
from camshaft.ir import Window, build, ops
from tests import zoo
from tests.compress.test_order import FEEDS, FRESH, SAME, X, dense, relu, surveyed
from tests.models import kernel, snr_db
from tests.needs import need_extra


@pytest.fixture
def distil():
    need_extra("torch", "train")
    from camshaft.compress.distil import distil

    return distil


def network():
    """With a depthwise, a transposed and a dead channel."""
    x = relu(build.conv(X, kernel(32, 1, 1, 8), np.where(np.arange(32), 0, -99).astype("f")))
    x = build.conv(x, kernel(32, 3, 3, 1, seed=1), window=SAME)
    up, x = ops.ConvTranspose(Window((2, 2), (2, 2))), relu(dense(x, 16, 2))
    return build.apply(up, x, *map(build.constant, (kernel(4, 2, 2, 16, seed=3), np.zeros(4))))


def test_it_lessens_the_error_that_refitting_leaves(distil):
    survey, found = surveyed(network())
    student = cut_down(survey.graph, next(x for x in found if x.noise > 0.05).cuts)
    fitted = refit(student, survey.rows, FEEDS)
    start = with_weights(student.graph, fitted)
    trained = distil(survey.graph, start, FEEDS[2:], FEEDS[:2], 400)
    graphs = survey.graph, start, with_weights(start, trained)
    wanted, before, after = (reference.run(x, FRESH)["y"] for x in graphs)
    assert snr_db(wanted, after) > snr_db(wanted, before) + 0.5


def test_weights_that_are_worse_on_held_out_samples_are_not_given(distil, monkeypatch):
    teacher = zoo.graph_of({"y": dense(X, 8)})
    student = zoo.graph_of({"y": build.conv(X, 1.01 * kernel(8, 1, 1, 8))})
    assert distil(teacher, student, FEEDS[2:], FEEDS[:2], 80)
    assert not distil(teacher, teacher, FEEDS[2:], FEEDS[:2], 80)
    monkeypatch.setattr("camshaft.compress.distil.RATE", 1e4)
    assert not distil(teacher, student, FEEDS[2:], FEEDS[:2], 80)
