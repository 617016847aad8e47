"""Depth, disparity, flow and 3-D boxes."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from camshaft.data import MetricSettings, drop
from camshaft.data.centres import CentreDistance
from camshaft.data.dense import DENSE_METRICS
from camshaft.data.labels.spots import Spots
from camshaft.data.metric import draws
from camshaft.data.postprocess import Postprocess, Seen, resolve
from tests.data.making import image_samples

DOWN, ACROSS = (np.indices((20, 40)) + 0.5) / [[[20]], [[40]]]  # of the image, as shares


def dense(tmp_path, name, truth, output, postprocess=(), **settings):
    """Images of 40x20 at the top of an input of 16x16."""
    samples = image_samples(
        tmp_path, ["a.png"], (20, 40), (1, 3, 16, 16), resize="letterbox", align="top-left"
    )
    outputs = {"y": output[None].astype(np.float32)}
    decoder = resolve(Postprocess(kind=name, **dict(postprocess)), Seen([outputs], (16, 16)))
    maps = None if truth is None else SimpleNamespace(read=lambda _: truth)
    metric = DENSE_METRICS[name](MetricSettings(**settings), samples, tmp_path, maps, decoder)
    return metric, samples[0], outputs


def scored(metric, sample, outputs):
    records = [metric.record(sample, outputs)]
    return metric.score(records), *metric.figures(records).values()


def test_flow_is_scored_in_the_labels_pixels(tmp_path):
    truth = np.stack([np.full((20, 40), 5.0), np.full((20, 40), -10.0)])
    truth[1, :, :10] += 3  # the model is wrong here,
    truth[:, :, 20:] = np.nan  # and this half is not known
    coarse = np.full((8, 8, 2), [1.0, -2.0])  # in its own cells, each five of the image's pixels
    assert scored(*dense(tmp_path, "flow", truth, coarse)) == pytest.approx((50, 1.5))
    assert scored(*dense(tmp_path, "flow", truth, coarse, tolerance=4))[0] == 100
    shares = np.full((1, 16, 16), 5 / 40)
    found = dense(tmp_path, "disparity", truth[:1], shares, {"normalized": True})
    assert scored(*found) == pytest.approx((100, 0), abs=1e-5)


@pytest.mark.parametrize(
    ("predicted", "align", "wanted"),
    [
        (lambda x: 1.2 * x, "none", (100, 0.2)),
        (lambda x: 0.75 * x, "none", (0, 0.25)),
        (lambda x: 7 * x, "median", (100, 0)),
        (lambda x: 30 / x + 4, "inverse", (100, 0)),
        (lambda x: x * np.nan, "none", (0, 0)),
    ],
)
def test_depth_counts_ratios_under_five_quarters(tmp_path, predicted, align, wanted):
    truth = np.where(DOWN < 0.2, 0, 10 + 8 * ACROSS)[None]
    output = np.tile(10 + 8 * (np.arange(16) + 0.5) / 16, (16, 1))
    found = scored(*dense(tmp_path, "depth", truth, predicted(output), align=align))
    assert found == pytest.approx(wanted, abs=0.005)


def test_with_no_labels_the_padding_does_not_count_and_nothing_is_aligned(tmp_path):
    metric, sample, wanted = dense(tmp_path, "depth", None, np.ones((16, 16)), align="median")
    found = wanted["y"].copy()
    found[0, :6] = 2
    assert metric.score([metric.record_against(sample, wanted, {"y": found})]) == 25


def test_centres_count_at_four_distances(tmp_path):
    samples = image_samples(tmp_path, ["a.png"])
    centres, all_round = (
        np.array([[10, 0, 1], [0, 40, 1], [99, 0, 1]]),
        np.diag([0, 0, 0, 1])[[0, 1, 3]],
    )
    truth = Spots(centres, np.r_[3, 7, 7], np.zeros(3, bool), all_round)
    labels = SimpleNamespace(path=Path(), names={3: "car", 7: "bus"}, read=lambda _: truth)
    outputs = {"hm": np.zeros((1, 2, 100, 100), np.float32)}
    outputs["hm"][0, [0, 1], [50, 91], [60, 50]] = 0.9  # 0.7 m and 1.6 m off
    settings = Postprocess(kind="centerpoint", range=(-50, -50, 50, 50))
    decoder = resolve(settings, Seen([outputs], None))
    metric = CentreDistance(MetricSettings(), samples, tmp_path, labels, decoder)
    record = metric.record(samples[0], outputs)
    by_class = metric.class_scores([record], np.ones((1, 1), int))
    assert by_class == {3: pytest.approx([75]), 7: pytest.approx([50])}  # a bus is off the grid
    assert metric.score([metric.within(record, 0, 20)]) == pytest.approx(75)


@pytest.mark.parametrize("count", [10, 40])
@pytest.mark.parametrize("spread", [0.5, 1.2])
def test_the_bound_on_skewed_losses_holds_nine_times_in_ten(count, spread):
    losses = np.random.default_rng(0).lognormal(-(spread**2) / 2, spread, (300, count))
    counts = draws(count)[:400]
    highs = [drop.from_losses(x.mean(), counts @ x / count, count).high for x in losses]
    assert np.mean(np.array(highs) >= 1) >= 0.88
    assert np.median(highs) < 2.5
