import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.ir import Graph, build
from camshaft.quantize import ranges
from camshaft.quantize.scales import element_for
from camshaft.quantize.statistics import calibrate
from camshaft.targets import Rules
from tests.models import build as optimize
from tests.models import kernel, samples, save, worst_snr_db


def distribution(values, response=np.positive):
    x = build.placeholder("x", (len(values) // 8,))
    feeds = [{"x": part} for part in values.astype(np.float32).reshape(8, -1)]
    seen = calibrate(Graph((x,), {"y": build.unary("abs", x)}), feeds)[x]
    return ranges.Distribution(*seen.histogram, seen.bounds, response)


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
    assert abs(found - wanted).max() <= 0.52 * element.tensor_scale


@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
def test_a_range_from_a_few_values_holds_on_fresh_samples(tmp_path, precision):
    text = "(float[1,8] x) => (y) { a = MatMul(x, v)  b = Relu(a)  y = MatMul(b, w) }"
    model = save(tmp_path, text, v=kernel(8, 16), w=kernel(16, 1, seed=1))
    bundle = optimize(model, calibration=samples(1, 8, count=16), precision=precision)
    assert worst_snr_db(model, bundle, samples(1, 8, count=1000, seed=500)) > 23


def test_a_tensor_of_many_values_gets_no_headroom():
    values = np.linspace(-4, 4, 801)
    data = ranges.Distribution(values, 1e6 * np.exp(-(values**2) / 2), (-4, 4), np.positive)
    assert ranges.extrapolated(data, np.array([0.3, 0.3])) == (-4, 4)
