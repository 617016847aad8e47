"""The fixed-point steps of LiteRT's reference kernels, on int64 arrays."""

from typing import Any

import numpy as np

from camshaft.ir.types import Array

ONE = 1 << 31
EXP_OF_POWERS = [round(np.exp(-(2.0**power)) * ONE) for power in range(-2, 5)]


def split(real: Any) -> tuple[Array, Array]:
    """A positive factor as multiplier x 2^(shift - 31), with the multiplier in [2^30, 2^31)."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = np.floor(fraction * ONE + 0.5).astype(np.int64)
    carried = multiplier == ONE
    multiplier, shift = np.where(carried, ONE // 2, multiplier), shift.astype(np.int64) + carried
    # C cannot shift an int32 further than 31 bits.
    return np.where(shift < -31, 0, multiplier), np.where(shift < -31, 0, np.minimum(shift, 31))


def high_product(a: Any, b: Any) -> Array:
    """a x b / 2^31, ties up."""
    return np.asarray((np.asarray(a, np.int64) * b + (1 << 30)) >> 31)


def shift_right(x: Array, bits: Any) -> Array:
    """x / 2^bits, ties away from zero."""
    mask = (np.int64(1) << bits) - 1
    return np.asarray((x >> bits) + ((x & mask) > (mask >> 1) + (x < 0)))


def scale(x: Array, multiplier: Array, shift: Array) -> Array:
    """A 32-bit accumulator times a split factor. It rounds twice, and wraps as C does."""
    raised = (x << np.maximum(shift, 0)).astype(np.int32)
    return shift_right(high_product(raised, multiplier), np.maximum(-shift, 0))


def scale_wide(x: Array, multiplier: Array, shift: Array) -> Array:
    """A 64-bit accumulator times a split factor, of which only 16 bits are used."""
    reduced = np.minimum((multiplier + (1 << 15)) >> 16, 0x7FFF)
    shift = np.minimum(shift, 14)  # LiteRT defines no more, and it all but saturates
    return np.asarray((x * reduced + (np.int64(1) << (14 - shift))) >> (15 - shift))


def exp_of_negative(x: Array) -> Array:
    """e^x with 31 fraction bits, for x <= 0 with 26."""
    quarter = 1 << 24
    within_quarter = (x & (quarter - 1)) - quarter
    t = (within_quarter << 5) + (1 << 28)  # a Taylor series around -1/8
    t2 = high_product(t, t)
    t3, t4 = high_product(t2, t), high_product(t2, t2)
    tail = shift_right(high_product(shift_right(t4, 2) + t3, round(ONE / 3)) + t2, 1)
    centre = round(np.exp(-1 / 8) * ONE)
    result = centre + high_product(centre, t + tail)
    for bit, factor in enumerate(EXP_OF_POWERS, start=24):
        result = np.where((within_quarter - x) >> bit & 1, high_product(result, factor), result)
    return np.where(x == 0, ONE - 1, result)


def reciprocal_of_one_plus(x: Array) -> Array:
    """1 / (1 + x) for x in [0, 1), both with 31 fraction bits, by three Newton steps."""
    half = (x + ONE) >> 1
    estimate = 1515870810 + high_product(half, -1010580540)  # 48/17 - 32/17 x half
    for _ in range(3):
        estimate = estimate + (
            high_product(estimate, (1 << 29) - high_product(half, estimate)) << 2
        )
    return np.asarray(np.minimum(estimate << 1, ONE - 1))
