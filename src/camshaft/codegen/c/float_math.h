/* Elementary functions of float32 values, worked out in doubles so that one rounding is all their
   error. They are not libm's, which would need linking, and differs from one system to the next. */
#pragma once
#include "vector.h"

typedef VECTOR(uint64_t, LANES) natural_longs;

INLINE doubles splat_double(double value) { return value - (doubles){0}; }
INLINE doubles size_of(doubles x) { return (doubles)((longs)x & INT64_MAX); }
INLINE doubles times_sign_of(doubles x, doubles size) {
    return (doubles)((longs)size ^ ((longs)x & INT64_MIN));
}

/* NaN stays. */
INLINE floats clip(floats x, floats low, floats high) {
    x = SELECT(x < low, low, x);
    return SELECT(x > high, high, x);
}

INLINE floats square_root(floats x) {
    UNROLL for (int i = 0; i < LANES; i++)
        x[i] = __builtin_sqrtf(x[i]);
    return x;
}

INLINE doubles round_to_even(doubles x) {
    return SELECT(size_of(x) < 0x1p52, times_sign_of(x, size_of(x) + 0x1p52 - 0x1p52), x);
}

INLINE doubles round_down(doubles x) {
    const doubles nearest = round_to_even(x);
    return SELECT(nearest > x, nearest - 1, nearest);
}

/* e^x + addend, as 2^n (e^r - 1) + (2^n + addend), so that e^x - 1 keeps its digits. */
OUTLINE doubles exp_plus(doubles x, double addend) {
    x = SELECT(size_of(x) > 700, times_sign_of(x, splat_double(700)), x);
    const doubles n = x * 1.4426950408889634 + 0x1.8p52,
                  r = x - (n - 0x1.8p52) * 0.6931471805599453,
                  scale = (doubles)(((natural_longs)n + 1023) << 52);
    doubles series = splat_double(1.0 / 40320);
    UNROLL for (int k = 7, factorial = 5040; k; factorial /= k--)
        series = series * r + 1.0 / factorial;
    return scale * (series * r) + (scale + addend);
}

/* 1 + z / 3 + z^2 / 5 + ... Times s, it is atanh(s) at z = s^2, and atan(s) at z = -s^2. */
INLINE doubles odd_series(doubles z, const int terms) {
    doubles sum = splat_double(1.0 / (2 * terms - 1));
    UNROLL for (int k = terms - 2; k >= 0; k--)
        sum = sum * z + 1.0 / (2 * k + 1);
    return sum;
}

/* x is 2^n m, with m within a factor of the root of 2 from 1. */
OUTLINE doubles logarithm(doubles x) {
    const natural_longs biased = (natural_longs)(x * 1.4142135623730951) >> 52;
    const doubles n = (doubles)(biased | 0x4330000000000000) - (0x1p52 + 1023),
                  m = (doubles)((natural_longs)x - ((biased - 1023) << 52)), s = (m - 1) / (m + 1),
                  result = n * 0.6931471805599453 + 2 * s * odd_series(s * s, 7),
                  odd = SELECT(x < 0, splat_double(__builtin_nan("")), x);
    return SELECT((x > 0) & (x < __builtin_inf()), result,
                  SELECT(x == 0, splat_double(-__builtin_inf()), odd));
}

OUTLINE doubles power(doubles x, doubles y) {
    const doubles one = splat_double(1), half = 0.5 * y;
    const longs fraction = round_to_even(y) != y, odd = ~fraction & (round_to_even(half) != half),
                unit = (y == 0) | (x == 1) | ((x == -1) & ~fraction);
    const doubles size = SELECT(unit, one, exp_plus(y * logarithm(size_of(x)), 0));
    return SELECT(fraction & (x < 0) & (x > -__builtin_inf()), splat_double(__builtin_nan("")),
                  SELECT(odd, times_sign_of(x, size), size));
}

INLINE doubles hyperbolic_tangent(doubles x) {
    const doubles less_one = exp_plus(2 * x, -1);
    return less_one / (less_one + 2);
}

OUTLINE doubles softplus(doubles x) {
    const doubles small = exp_plus(-size_of(x), 0);
    return GREATER(x, splat_double(0)) + SELECT(small < 1e-8, small, logarithm(1 + small));
}

/* 1 - e^(-x P(x)). P interpolates at Chebyshev's points up to 4.2, where a float32 erf is 1. */
OUTLINE doubles error_function(doubles x) {
    static const double terms[] = {1.128379185,     0.6366187775,   0.10278049,      -0.01914590326,
                                   -2.158484219e-4, 1.781476818e-3, -7.471973378e-4, 1.790669664e-4,
                                   -2.675806925e-5, 2.317821124e-6, -8.90100246e-8};
    const doubles size = size_of(x), held = LESSER(size, splat_double(4.2));
    doubles sum = splat_double(terms[10]);
    UNROLL for (int k = 9; k >= 0; k--)
        sum = sum * held + terms[k];
    return times_sign_of(x, size_of(exp_plus(-size * sum, -1)));
}

/* The angle is measured from the nearest multiple of pi / 4. */
OUTLINE doubles arc_tangent(doubles x) {
    const doubles size = size_of(x), one = splat_double(1), quarter = one * 0.7853981633974483;
    const longs flat = size < 0.41421356, steep = size > 2.41421356;
    const doubles s = SELECT(flat, size, SELECT(steep, -one, size - 1)) /
                      SELECT(flat, one, SELECT(steep, size, size + 1)),
                  start = SELECT(flat, splat_double(0), SELECT(steep, 2 * quarter, quarter));
    return times_sign_of(x, start + s * odd_series(-s * s, 10));
}

/* Of x radians and `turns` turns. 1 / 2 pi is cut into parts whose products with a float32 are
   exact, so that whole turns drop out of any x. */
OUTLINE doubles sine(doubles x, double turns) {
    static const double parts[] = {0x1.45f306dp-3,  0x1.9391054p-32,  0x1.4fe13abp-61,
                                   0x1.d1f534dp-90, 0x1.b81b6c5p-119, 0x1.5993c4p-150,
                                   0x1.c820ff2p-177};
    doubles turn = splat_double(turns);
    for (int i = 0; i < 7; i++) turn += x * parts[i] - round_to_even(x * parts[i]);
    turn -= round_to_even(turn);
    turn = SELECT(size_of(turn) > 0.25, times_sign_of(turn, splat_double(0.5)) - turn, turn);
    const doubles angle = turn * 6.283185307179586;
    doubles series = splat_double(1);
    UNROLL for (int k = 14; k; k -= 2)
        series = 1 - angle * angle * (1.0 / (k * (k + 1))) * series;
    return angle * series;
}
