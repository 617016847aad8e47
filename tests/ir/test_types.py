import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from camshaft.ir import Rounding, quantized

elements = st.builds(
    quantized, st.sampled_from([np.int8, np.int16]), st.floats(1e-4, 10), st.integers(-128, 127)
)


@given(elements, st.sampled_from(Rounding))
def test_every_stored_value_survives_being_made_real(element, rounding):
    lowest, highest = element.limits
    stored = np.arange(lowest, highest + 1).astype(element.dtype)
    np.testing.assert_array_equal(element.store(element.real(stored), rounding), stored)


@given(elements, st.floats(width=32, allow_nan=False), st.sampled_from(Rounding))
def test_storing_picks_the_nearest_value(element, real, rounding):
    ends = element.real(np.array(element.limits))
    error = element.real(element.store(np.array(real), rounding)) - np.clip(real, *ends)
    assert abs(error) <= 0.51 * element.tensor_scale


def test_ties_follow_the_rounding_rule():
    element, ties = quantized(np.int8, 1), np.array([-2.5, -0.5, 0.5, 1.5, 2.5])
    assert element.store(ties, Rounding.FLOAT).tolist() == [-2, 0, 0, 2, 2]
    assert element.store(ties, Rounding.TFLITE).tolist() == [-3, -1, 1, 2, 3]


def test_narrow_weights_saturate_and_nan_is_the_lowest():
    stored = quantized(np.int8, 1, bits=4).store(np.array([np.inf, -100, np.nan]))
    assert stored.tolist() == [7, -8, -8]


def test_scales_run_along_the_first_axis():
    element = quantized(np.int8, [1, 10], [0, 1])
    assert element.real(np.int8([[1, 2], [1, 2]])).tolist() == [[1, 2], [0, 10]]


def test_equal_types_compare_equal_however_they_are_given():
    assert quantized("int8", np.float32([0.1]), [3, 3], bits=8) == quantized(np.int8, 0.1, 3)
