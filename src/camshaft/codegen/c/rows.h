/* Reductions, and the operators that work along the last axis. */
#pragma once
#include "pools.h"

/* So many 16-bit values have a sum that fits 32 bits. Each step is taken for some rows together,
   as the next step waits long for the end of a row's reduction. */
enum { SUMMED_VALUES = 1 << 15, ROWS_TOGETHER = 8 };

/* All ones in the first `count` bytes. */
INLINE bytes first_bytes(int64_t count) {
    static const int8_t edge[2 * VECTOR_BYTES] = {[0 ... VECTOR_BYTES - 1] = -1};
    return LOAD(bytes, edge + VECTOR_BYTES - least(count, VECTOR_BYTES));
}

/* With `flip` at -1 it gives the least, as ~x reverses the order. */
INLINE int32_t greatest_of_row(const char *x, int64_t count, int64_t item, int32_t flip) {
    const int64_t length = count * item, last = (length - 1) & -VECTOR_BYTES;
    const bytes lowest = (bytes)splat(item == 1 ? 0x80808080 : 0x80008000);
    bytes most = SELECT(first_bytes(length - last), LOAD(bytes, x + last) ^ (int8_t)flip, lowest);
    for (int64_t at = 0; at < last; at += VECTOR_BYTES)
        most = greater_values(most, LOAD(bytes, x + at) ^ (int8_t)flip, item);
    most = greater_values(most, (bytes)((ints)most << 16), item);
    if (item == 1) most = GREATER(most, (bytes)((ints)most << 8));
    return greatest_lane((ints)most) >> (32 - 8 * item) ^ flip;
}

/* Each lane gains the values that lie in it. */
INLINE ints add_values(ints sums, bytes v, int64_t item) {
    return item == 1 ? dot4_8bit(sums, splat(0x01010101), (ints)v)
                     : dot2_16bit(sums, splat(0x00010001), (ints)v);
}

INLINE int64_t sum_of_row(const char *x, int64_t count, int64_t item) {
    int64_t total = 0;
    for (int64_t left; (left = least(count, SUMMED_VALUES) * item) > 0; count -= SUMMED_VALUES) {
        ints sums = splat(0);
        for (; left >= VECTOR_BYTES; left -= VECTOR_BYTES, x += VECTOR_BYTES)
            sums += add_values(splat(0), LOAD(bytes, x), item);
        if (left) sums = add_values(sums, LOAD(bytes, x) & first_bytes(left), item);
        total += sum_of_lanes(sums);
    }
    return total;
}

INLINE ints extreme_of_vectors(const char *x, int64_t count, int64_t stride, int64_t item,
                               int32_t flip) {
    ints most = splat(INT32_MIN);
    for (int64_t i = 0; i < count; i++)
        most = GREATER(most, load_values(x + i * stride, item) ^ flip);
    return most ^ flip;
}

KERNEL(reduce) {
    const struct scaling by = scaling_of(s.factor);
    const struct limits to = limits_of(s.output);
    const int32_t flip = -(s.function == MIN);
    SPECIALIZE(
        item, s.output.item, 1, 2,
        for (int64_t task = first; task < last; task++) for (int64_t at = 0; at < s.inner;
                                                             at += LANES) {
            const char *x = AT(s.x) + (task * s.count * s.inner + at) * item;
            ints stored;
            if (s.function == SUM && s.inner > 1 && s.count <= 1 << 14 &&
                s.output.rule != RULE_FIXED_WIDE) {
                ints sum = splat(-s.x_zero * s.count);
                ROLLED for (int64_t i = 0; i < s.count; i++)
                    sum += load_values(x + i * s.inner * item, item);
                stored = stored_from_sum(sum, s.output.rule, by, to);
            } else if (s.function == SUM) {
                doubles sum = s.inner == 1 ? (doubles){0} + (double)sum_of_row(x, s.count, item)
                                           : sum_of_vectors(x, s.count, s.inner * item, item);
                stored =
                    stored_from_wide_sum(sum - (double)(s.x_zero * s.count), s.output.rule, by, to);
            } else {
                stored = s.inner == 1 ? splat(greatest_of_row(x, s.count, item, flip))
                                      : extreme_of_vectors(x, s.count, s.inner * item, item, flip);
            }
            store_values(AT(s.y) + (task * s.inner + at) * item, stored, item, s.inner - at);
        });
}

/* Values of 4 bytes are floats, among which the first NaN wins. */
INLINE int32_t index_of_greatest(const char *x, int64_t count, int64_t item) {
    int32_t best = 0;
    float most = -__builtin_inff();
    for (int64_t i = 0; i < count; i++) {
        float value = item == 4 ? LOAD(float, x + 4 * i) : (float)load_value(x + i * item, item);
        if (item == 4 && value != value) return i;
        best = value > most ? i : best;
        most = value > most ? value : most;
    }
    return best;
}

/* A key is a value above its index, reversed so that the first of equals wins. */
INLINE int32_t index_by_keys(const char *x, int64_t count, int64_t item) {
    ints most = splat(INT32_MIN), reversed = 0xFFFF - lane_numbers();
    for (; count > 0; count -= LANES, x += LANES * item, reversed -= LANES)
        most =
            GREATER(most, SELECT(first_lanes(count), load_values(x, item) << 16 | reversed, most));
    return ~greatest_lane(most) & 0xFFFF;
}

KERNEL(argmax) {
    const int by_keys = s.item < 4 && s.count >= 4 && s.count <= 0x10000;
    const char *x = AT(s.x) + first * s.count * s.item;
    char *y = AT(s.y);
    for (int64_t row = first; row < last; row++, x += s.count * s.item)
        if (by_keys)
            SPECIALIZE(item, s.item, 1, 2, STORE(y + 4 * row, index_by_keys(x, s.count, item)));
        else if (s.item == 1) STORE(y + 4 * row, index_of_greatest(x, s.count, 1));
        else STORE(y + 4 * row, index_of_greatest(x, s.count, s.item));
}
