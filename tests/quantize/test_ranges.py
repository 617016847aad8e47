import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.ir import Graph, build
from camshaft.quantize import ranges
from camshaft.quantize.scales import element_for
from camshaft.quantize.statistics import calibrate
from camshaft.targets import Rules


def distribution(values, response=np.positive):
    x = build.placeholder("x", (len(values) // 8,))
    feeds = [{"x": part} for part in values.astype(np.float32).reshape(8, -1)]
    seen = calibrate(Graph((x,), {"y": build.unary("abs", x)}), feeds)[x]
    return ranges.Distribution(*seen.histogram(), seen.bounds, response)


def error(values, ends):
    element = element_for(ends, 8, Rules())
    return np.mean((element.real(element.store(values)) - values) ** 2)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(2.5, 20), st.floats(-6, 6), st.booleans())
def test_least_squares_is_near_the_best_range(seed, tails, decades, rectified):
    values = np.random.default_rng(seed).standard_t(tails, 80_000) * 10**decades
    values = np.maximum(values, 0) if rectified else values
    data = distribution(values)
    assert data.bounds == pytest.approx((values.min(), values.max()))
    tried = [(values.min() * a, values.max() * b) for a in (0.5, 0.8, 1) for b in (0.5, 0.8, 1)]
    best = min(error(values, ends) for ends in tried)
    assert error(values, ranges.least_squares(data)) <= 1.1 * best


@pytest.mark.parametrize("method", [ranges.percentile, ranges.entropy])
def test_a_lone_outlier_is_cut_off(method):
    values = np.random.default_rng(0).normal(size=240_000)
    values[0] = 40
    assert 2.5 < method(distribution(values))[1] < 20


def test_the_range_before_a_sigmoid_stops_where_it_is_flat():
    values = np.random.default_rng(0).normal(size=80_000) * 20
    low, high = ranges.least_squares(distribution(values, lambda x: 1 / (1 + np.exp(-x))))
    assert -10 < low < -4 and 4 < high < 10


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6), st.sampled_from([8, 16]), st.booleans())
def test_a_type_holds_its_range_and_an_exact_zero(low, span, bits, symmetric):
    element = element_for((low, low + span), bits, Rules(symmetric_16_bit=symmetric))
    wanted = np.array([low, 0, low + span])
    found = element.real(element.store(wanted))
    assert found[1] == 0
    assert abs(found - wanted).max() <= 0.52 * element.step
