"""The bounds on a drop, against populations whose true drop is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from camshaft.data import draws, drop

GAINS = [sign * 2**power for power in range(6) for sign in (1, -1)]


def population(labelling, error, random, count=40_000):
    logits = random.standard_normal((count, 5))
    labels = (logits + (labelling == "teacher") * random.normal(0, 0.4, logits.shape)).argmax(1)
    if labelling == "mislabelled":
        labels = np.where(random.random(count) < 0.2, random.integers(0, 5, count), labels)
    return logits, random.normal(0, error, logits.shape), labels


def estimate(logits, errors, labels):
    count, own = len(labels), logits.argmax(1)
    weights = np.vstack([np.ones(count), draws(count)[:200]]) * 100 / count

    def loss(predicted):
        lost = (own == labels).astype(float) - (predicted == labels)
        return drop.Loss(weights @ lost, weights @ (predicted != own))

    losses = {gain: loss((logits + gain * errors).argmax(1)) for gain in GAINS}
    return drop.from_gains(losses, loss(np.roll(own, 1)), count, 100 / count)


@pytest.mark.parametrize("labelling", ["exact", "teacher", "mislabelled"])
def test_amplified_errors_bound_a_drop_that_a_hundred_samples_cannot_count(labelling):
    logits, errors, labels = population(labelling, 0.02, np.random.default_rng(0))
    lost = (logits.argmax(1) == labels).astype(float) - ((logits + errors).argmax(1) == labels)
    truth, sets = 100 * lost.mean(), np.arange(6000).reshape(60, 100)
    found = [estimate(logits[x], errors[x], labels[x]) for x in sets]
    assert np.mean([x.high >= truth - 0.1 for x in found]) >= 0.75
    assert np.std([x.drop for x in found]) < 0.55 * np.std(100 * lost[sets].mean(axis=1))
    assert np.median([x.high for x in found]) < truth + 0.7


def test_no_change_in_a_few_samples_does_not_mean_none():
    assert drop.from_count(0, 100 / 50).high > 2 > 0.2 > drop.from_count(0, 100 / 1000).high


def test_the_bound_on_noise_covers_the_truth():
    random = np.random.default_rng(0)
    for count in (4, 16, 100):
        sets = random.chisquare(1, (300, count)) / count
        assert np.mean([drop.from_noise(losses).high >= 1 for losses in sets]) > 0.75


@given(st.lists(st.floats(0, 5), min_size=1, max_size=20))
def test_bounds_lie_about_the_estimate(losses):
    values, total = np.array(losses), sum(losses)
    resampled = drop.from_resamples(total, draws(len(values)) @ values, len(values))
    for found in (drop.from_noise(values), drop.from_count(total, 0.5), resampled):
        assert found.low - 1e-9 <= found.drop <= found.high + 1e-9


def test_blocks_keep_the_confidence_where_a_frames_loss_follows_the_last():
    steps = np.random.default_rng(0).normal(size=(300, 400))
    clips = lfilter([1], [1, -0.9], steps)[:, 100:]  # whose true mean is 0

    def covered(blocks):
        counts, count = draws(blocks)[:200] / 300, blocks[-1] + 1
        return np.mean([drop.from_resamples(x.mean(), counts @ x, count).high > 0 for x in clips])

    assert covered(np.arange(300)) < 0.7 < 0.82 < covered(np.arange(300) // 30)
