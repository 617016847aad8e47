"""LiteRT's fixed-point steps against exact arithmetic."""

from fractions import Fraction
from math import exp, floor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from camshaft.ir import fixed_point
from camshaft.ir.fixed_point import ONE

HALF = Fraction(1, 2)
int32 = st.integers(-ONE, ONE - 1)


@given(st.floats(1e-9, 1e4) | st.just(1 - 2.0**-40))
def test_a_split_factor_keeps_31_bits(factor):
    multiplier, shift = map(int, fixed_point.split(factor))
    assert ONE // 2 <= multiplier < ONE
    assert abs(multiplier - Fraction(factor) * 2 ** (31 - shift)) <= HALF


@given(int32, st.integers(0, ONE - 1) | st.just(ONE // 2))
def test_the_high_product_rounds_ties_up(a, b):
    assert fixed_point.high_product(a, b) == floor(Fraction(a * b, ONE) + HALF)


@given(int32 | st.integers(-9, 9), st.integers(0, 31))
def test_a_right_shift_rounds_ties_away_from_zero(x, bits):
    expected = np.sign(x) * floor(Fraction(abs(x), 1 << bits) + HALF)
    assert fixed_point.shift_right(np.int64(x), bits) == expected


@given(st.integers(-(1 << 24), 1 << 24), st.floats(1e-7, 50))
def test_scaling_is_within_a_step(x, factor):
    result = fixed_point.scale(np.int64(x), *fixed_point.split(factor))
    assert abs(int(result) - x * Fraction(factor)) <= 1


@given(st.integers(-(1 << 40), 1 << 40), st.floats(1e-9, 1))
def test_wide_scaling_keeps_15_bits(x, factor):
    exact = x * Fraction(factor)
    result = fixed_point.scale_wide(np.int64(x), *fixed_point.split(factor))
    assert abs(int(result) - exact) <= HALF + abs(exact) / (1 << 15)


@given(st.integers(-ONE, 0))
def test_the_exponential(x):
    assert abs(fixed_point.exp_of_negative(np.int64(x)) / ONE - exp(x / (1 << 26))) < 5e-7


@given(st.integers(0, ONE - 1))
def test_the_reciprocal(x):
    assert abs(fixed_point.reciprocal_of_one_plus(np.int64(x)) / ONE - ONE / (ONE + x)) < 1e-8
