/* LayerNorm and InstanceNorm. The input's zero point cancels. */
#pragma once
#include "rows.h"

/* At 16 bits a lane's two squares can take all its 32 bits, so their upper halves are also summed
   apart: that says how often the whole sum wrapped. */
INLINE int64_t squares_of_row(const char *x, int64_t count, const int64_t item) {
    int64_t total = 0;
    for (int64_t left; (left = least(count, SUMMED_VALUES)) > 0; count -= SUMMED_VALUES) {
        naturals sums = {0}, uppers = {0};
#define ADD_SQUARES(keep) \
    do { \
        const ints v = \
            keep & (item == 1 ? (ints)CONVERT(LOAD(half_bytes, x), shorts) : LOAD(ints, x)); \
        const naturals squares = (naturals)dot2_16bit(splat(0), v, v); \
        sums += squares; \
        if (item == 2) uppers += squares >> 16; \
    } while (0)
        for (; left >= 2 * LANES; left -= 2 * LANES, x += 2 * LANES * item) ADD_SQUARES(-1);
        if (left) ADD_SQUARES((ints)first_bytes(2 * left));
#undef ADD_SQUARES
        total += sum_of_lanes((ints)(sums - (uppers << 16))) +
                 ((int64_t)sum_of_lanes((ints)uppers) << 16);
    }
    return total;
}

/* What takes count x value - sum to the output's steps. */
INLINE float factor_of(const struct spread s, int64_t sum, int64_t squares) {
    const int64_t mean = sum / s.count - (sum % s.count < 0), rest = sum - mean * s.count;
    squares -= mean * (sum + rest);
    const float square =
        (float)((double)s.count * (double)squares - (double)(rest * rest)) + (float)s.floor;
    return (float)s.unit / __builtin_sqrtf(square > 1 ? square : 1);
}

/* Whether count x value - sum may pass 32 bits. */
INLINE int is_long(struct spread s, int64_t item) { return s.count << 8 * item > INT32_MAX; }

INLINE floats centred(ints values, int32_t count, ints sums) {
    return CONVERT(values * count - sums, floats);
}

INLINE floats long_centred(ints values, double count, doubles sums) {
    return CONVERT(CONVERT(values, doubles) * count - sums, floats);
}

INLINE void store_steps(char *y, const floats *steps, struct byte_limits to, int64_t count) {
    ints whole[4];
    UNROLL for (int j = 0; j < 4; j++)
        whole[j] = round_to_ints(steps[j]);
    const bytes stored = in_order(stored_bytes(whole, to));
    store_first(y, (const char *)&stored, VECTOR_BYTES, count);
}

INLINE floats narrowed_steps(floats steps, struct limits to, float narrowing) {
    return (LESSER(GREATER(steps, to.real_low), to.real_high) + 0x1.8p23f - 0x1.8p23f) * narrowing;
}

INLINE void normalise_row(const struct layer_norm s, const char *x, char *y, int32_t sum,
                          float factor, const int64_t item, const int narrows) {
#define STEPS(i) (centred(load_values(x + (i) * item, item), count, splat(sum)) * factor)
    const struct limits to = limits_of(s.output);
    const int64_t count = s.spread.count;
    for (int64_t i = 0; item == 2 && !narrows && i < count; i += LANES)
        store_values(y + i * item, stored_from_real(STEPS(i), to), item, count - i);
    for (int64_t i = 0; (item == 1 || narrows) && i < count; i += VECTOR_BYTES) {
        floats steps[4];
        UNROLL for (int j = 0; j < 4; j++)
            steps[j] = narrows ? narrowed_steps(STEPS(i + j * LANES), to, s.narrowing)
                               : STEPS(i + j * LANES);
        store_steps(y + i, steps, byte_limits_of(narrows ? s.narrowed : s.output), count - i);
    }
#undef STEPS
}

INLINE void normalise_long_row(const struct layer_norm s, const char *x, char *y, double sum,
                               float factor) {
    const int64_t item = s.output.item, count = s.spread.count;
    for (int64_t i = 0; i < count; i += LANES) {
        const floats steps =
            long_centred(load_values(x + i * item, item), count, (doubles){0} + sum) * factor;
        store_values(y + i * item, stored_from_real(steps, limits_of(s.output)), item, count - i);
    }
}

KERNEL(layer_norm) {
    const int64_t count = s.spread.count, x_row = count * s.output.item,
                  y_row = s.narrowing ? count : x_row;
    for (; first < last; first += ROWS_TOGETHER) {
        const int64_t rows = least(ROWS_TOGETHER, last - first);
        const char *x = AT(s.x) + first * x_row;
        char *y = AT(s.y) + first * y_row;
        int64_t sums[ROWS_TOGETHER], squares[ROWS_TOGETHER];
        float factors[ROWS_TOGETHER];
        SPECIALIZE(
            item, s.output.item, 1, 2, ROLLED for (int64_t r = 0; r < rows; r++) {
                sums[r] = sum_of_row(x + r * x_row, count, item);
                squares[r] = squares_of_row(x + r * x_row, count, item);
            });
        ROLLED for (int64_t r = 0; r < rows; r++)
            factors[r] = factor_of(s.spread, sums[r], squares[r]);
        for (int64_t r = 0; r < rows; r++, x += x_row, y += y_row)
            if (is_long(s.spread, s.output.item)) normalise_long_row(s, x, y, sums[r], factors[r]);
            else if (s.narrowing) normalise_row(s, x, y, sums[r], factors[r], 2, 1);
            else if (s.output.item == 1) normalise_row(s, x, y, sums[r], factors[r], 1, 0);
            else normalise_row(s, x, y, sums[r], factors[r], 2, 0);
    }
}

/* For each value in a vector of bytes. */
struct moments {
    int64_t sums[VECTOR_BYTES], squares[VECTOR_BYTES];
};

/* Over `rows` vectors that lie `step` apart. The squares wrap as in `squares_of_row`. */
INLINE void add_moments(struct moments *to, const char *x, int64_t rows, int64_t step,
                        const int64_t item) {
    const int width = VECTOR_BYTES / item;
    for (; rows > 0; rows -= SUMMED_VALUES) {
        naturals sums[4] = {{0}}, squares[4] = {{0}}, uppers[4] = {{0}};
        for (int64_t left = least(rows, SUMMED_VALUES); left; left--, x += step) UNROLL
            for (int j = 0; j < 4 / item; j++) {
                const naturals v = (naturals)load_values(x + j * LANES * item, item);
                sums[j] += v, squares[j] += v * v;
                if (item == 2) uppers[j] += v * v >> 16;
            }
        ROLLED for (int i = 0; i < width; i++) {
            const uint32_t upper = ((const uint32_t *)uppers)[i];
            to->sums[i] += ((const int32_t *)sums)[i];
            to->squares[i] +=
                (((const uint32_t *)squares)[i] - (upper << 16)) + ((int64_t)upper << 16);
        }
    }
}

/* `own` channels of one image. If they are all, and few, `fold` pixels share a vector. */
INLINE void normalise_channels(const struct instance_norm s, const char *x, char *y, int64_t own,
                               const int64_t item) {
    const int64_t width = VECTOR_BYTES / item, count = s.spread.count,
                  fold = own == s.channels ? width / own : 1, step = fold * s.channels * item,
                  rows = count / fold, rest = count % fold * own;
    struct moments of;
    ROLLED for (int i = 0; i < VECTOR_BYTES; i++)
        of.sums[i] = of.squares[i] = 0;
    add_moments(&of, x, rows, step, item);
    ROLLED for (int64_t i = 0; i < rest; i++) {
        const int32_t value = load_value(x + rows * step + i * item, item);
        of.sums[i] += value, of.squares[i] += value * value;
    }
    ROLLED for (int64_t i = own; i < fold * own; i++)
        of.sums[i % own] += of.sums[i], of.squares[i % own] += of.squares[i];
    ints sums[4];
    doubles long_sums[4];
    floats factors[4], steps[4];
    ROLLED for (int64_t i = 0; i < width; i++) {
        ((double *)long_sums)[i] = of.sums[i % own], ((int32_t *)sums)[i] = of.sums[i % own];
        ((float *)factors)[i] = factor_of(s.spread, of.sums[i % own], of.squares[i % own]);
    }
    const struct limits to = limits_of(s.output);
    for (int64_t left = count; left > 0; left -= fold, x += step, y += step) {
        const int64_t values = least(left, fold) * own;
        if (item == 1 && !is_long(s.spread, item)) {
            UNROLL for (int j = 0; j < 4; j++)
                steps[j] = centred(load_values(x + j * LANES, 1), count, sums[j]) * factors[j];
            store_steps(y, steps, byte_limits_of(s.output), values);
            continue;
        }
        UNROLL for (int64_t j = 0; j < 4 / item; j++) {
            const int64_t i = j * LANES;
            if (i >= values) break;
            const floats real = long_centred(load_values(x + i * item, item), count, long_sums[j]);
            store_values(y + i * item, stored_from_real(real * factors[j], to), item, values - i);
        }
    }
}

KERNEL(instance_norm) {
    const int64_t width = VECTOR_BYTES / s.output.item, groups = (s.channels + width - 1) / width;
    for (int64_t task = first; task < last; task++) {
        const int64_t channel = task % groups * width,
                      at = (task / groups * s.spread.count * s.channels + channel) * s.output.item;
        SPECIALIZE(item, s.output.item, 1, 2,
                   normalise_channels(s, AT(s.x) + at, AT(s.y) + at,
                                      least(width, s.channels - channel), item));
    }
}
