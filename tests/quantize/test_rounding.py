import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.quantize.rounding import (
    BLOCK,
    Hessian,
    round_at_best_scale,
    round_with_feedback,
    with_prior,
)
from camshaft.quantize.weights import to_steps

SIZES = st.sampled_from([16, BLOCK - 4, BLOCK, BLOCK + 4, 2 * BLOCK + 8])


def problem(seed, inputs, groups):
    random = np.random.default_rng(seed)
    x = random.normal(size=(groups, 600, 6)) @ random.normal(size=(6, inputs))
    x += 0.3 * random.normal(size=x.shape)
    return x, random.normal(size=(groups, inputs, 8)) * 2, Hessian(x.mT @ x)


@settings(max_examples=20)
@given(st.integers(0, 1000), SIZES, st.integers(1, 3))
def test_feedback_beats_rounding_to_nearest(seed, inputs, groups):
    x, steps, hessian = problem(seed, inputs, groups)
    rounded = round_with_feedback(steps, hessian, 4, sparse=False)
    assert np.array_equal(rounded, to_steps(rounded, 4))
    ours, nearest = (np.sum((x @ (q - steps)) ** 2) for q in (rounded, to_steps(steps, 4)))
    assert ours < 0.9 * nearest


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(1, 3))
def test_each_channel_of_a_short_kernel_gains_by_its_best_scale(seed, groups):
    x, weights, hessian = problem(seed, 9, groups)
    first = np.abs(weights).max(axis=1, keepdims=True) / 7
    once = round_with_feedback(weights / first, hessian, 4, sparse=False) * first
    tried = np.linspace(1, 1.3, 32)[:, None] * first.ravel()
    steps, scales = round_at_best_scale(weights, tried, hessian, 4, sparse=False)
    assert np.array_equal(steps, to_steps(steps, 4))
    ours, plain = (np.sum((x @ (q - weights)) ** 2, axis=1) for q in (steps * scales, once))
    assert (ours <= 1.0001 * plain).all()
    assert ours.sum() < 0.7 * plain.sum()


@settings(max_examples=20)
@given(st.integers(0, 1000), SIZES)
def test_two_of_four_are_zero_and_the_others_make_up_for_them(seed, inputs):
    x, steps, hessian = problem(seed, inputs, 1)
    steps *= 8
    rounded = round_with_feedback(steps, hessian, 8, sparse=True)
    assert ((rounded.reshape(-1, 4, 8) == 0).sum(axis=1) >= 2).all()
    fours = steps.reshape(-1, 4, 8)
    pruned = (fours * (abs(fours).argsort(1).argsort(1) >= 2)).reshape(steps.shape)
    assert np.sum((x @ (rounded - steps)) ** 2) < np.sum((x @ (pruned - steps)) ** 2)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.booleans())
def test_weights_that_were_rounded_earlier_make_up_for_a_clipped_one(seed, sparse):
    """The first input is rounded last, when feedback has no weight left to correct."""
    x, steps, hessian = problem(seed, 64, 1)
    steps[:, 0] = 40
    rounded = round_with_feedback(steps, hessian, 4, sparse)
    assert np.array_equal(rounded, to_steps(rounded, 4))
    ours, clipped = (np.sum((x @ (q - steps)) ** 2) for q in (rounded, steps.clip(-8, 7)))
    assert ours < 0.5 * clipped


def test_the_prior_joins_a_channels_taps_and_no_two_channels():
    """Two taps of three channels; the taps of each channel were always equal."""
    rows = np.tile(np.random.default_rng(0).standard_normal((50, 3)), 2)
    scatter = (rows.T @ rows)[None]
    added = (with_prior(scatter, 50, 3, 1e-3) - scatter)[0]
    assert np.array_equal(added > 0, np.tile(np.eye(3, dtype=bool), (2, 2)))
    assert np.linalg.eigvalsh(scatter[0] + added).min() > 0
