import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.execute.unlike import Ranges, alike

R = np.random.default_rng


def groups(values, full_scale=0.0):
    """The flat places of each group, for [sample, ...] values."""
    shape = values.shape[1:]
    ranges = Ranges.seen(values.astype(np.float32), np.broadcast_to(full_scale, shape))
    return [np.flatnonzero(mask).tolist() for mask in alike(ranges, np.ones(shape, bool))]


@pytest.mark.parametrize(
    ("spreads", "offsets", "wanted"),
    [
        ([50, 0.04], [100, 0], [[0], [1]]),
        ([30, 1, 30, 1], 0, [[0, 2], [1, 3]]),
        ([1, 1, 1], [1000, 0, 1], [[0], [1, 2]]),
        ([100, 0.01, 0.01], [0, 0, 5], [[0], [1], [2]]),
        ([0, 0.1], [1000, 0], [[0], [1]]),
        ([100, 100, 0.1, 0, 0.1], 0, [[0, 1], [2, 3, 4]]),
    ],
)
def test_unlike_values_are_told_by_spread_and_by_offset(spreads, offsets, wanted):
    assert groups(R(0).normal(offsets, spreads, (32, len(spreads)))) == wanted


def test_no_value_hides_at_the_end_of_a_gradual_fall():
    spreads = np.geomspace(1, 1e4, 120)
    found = groups(R(0).normal(0, spreads, (32, 120)))
    assert max(spreads[group].max() / spreads[group].min() for group in found) < 30
    assert len(found) <= 10


@settings(max_examples=40)
@given(st.permutations(range(3)), st.booleans(), st.integers(0, 1000))
def test_scores_are_found_beside_a_grid_of_boxes_in_any_layout(axes, flat, seed):
    grid = np.linspace(0, 640, 48).reshape(6, 8, 1) * [1, 1, 0, 0, 0, 0]
    values = grid + R(seed).random((16, 6, 8, 6)) * [8, 8, 300, 300, 1, 1]
    is_score = np.broadcast_to(np.arange(6) >= 4, (6, 8, 6)).transpose(axes)
    values = values.transpose(0, *np.add(axes, 1))
    found = groups(values.reshape(16, -1) if flat else values)
    assert np.flatnonzero(is_score).tolist() in found


@settings(max_examples=60)
@given(
    st.sampled_from([(2,), (10,), (1000,), (5, 12, 12), (40, 6)]),
    st.sampled_from([1, 2, 4, 8, 32]),
    st.integers(0, 1000),
)
def test_logits_are_alike_however_few_the_samples(shape, count, seed):
    rng = R(seed)
    values = rng.normal(rng.normal(0, 3, shape), rng.uniform(0.7, 2, shape), (count, *shape))
    assert len(groups(values)) == 1


@pytest.mark.parametrize("shape", [(10,), (1000,), (50, 80)])
def test_scores_are_alike_though_some_classes_never_show(shape):
    logits = R(0).normal(R(1).uniform(-20, 0, shape[-1]), 1, (32, *shape))
    assert len(groups(1 / (1 + np.exp(-logits)), full_scale=1.0)) == 1


@pytest.mark.parametrize("shape", [(16,), (512,), (8, 8, 20)])
def test_rectified_channels_are_alike_though_some_are_rarely_active(shape):
    values = R(0).normal(R(1).uniform(-5, 2, shape[-1]), 1, (32, *shape))
    assert len(groups(np.maximum(values, 0))) == 1


def test_dead_constant_and_infinite_channels_raise_no_alarm():
    values = R(0).normal([0, 0, 5, 0, 0, 0], [1, 0, 1e-7, 1e-8, 1, 1], (32, 9, 6))
    values[..., 4] = -np.inf
    values[3, 2, 5] = np.nan
    assert len(groups(values)) == 1
