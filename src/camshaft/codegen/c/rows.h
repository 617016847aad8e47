/* Reductions, and the operators that work along the last axis. */
#pragma once
#include "pools.h"

/* With `flip` at -1 it gives the least, as ~x reverses the order. */
INLINE int32_t greatest_of_row(const char *x, int64_t count, int64_t item, int32_t flip) {
    ints most = splat(INT32_MIN);
    if (count * item >= VECTOR_BYTES) {
        bytes wide = LOAD(bytes, x + count * item - VECTOR_BYTES) ^ (int8_t)flip;
        for (int64_t at = 0; at + VECTOR_BYTES < count * item; at += VECTOR_BYTES)
            wide = greater_values(wide, LOAD(bytes, x + at) ^ (int8_t)flip, item);
        for (int64_t at = 0; at < VECTOR_BYTES; at += LANES * item)
            most = GREATER(most, load_values((const char *)&wide + at, item));
    } else {
        for (int64_t i = 0; i < count; i += LANES)
            most = GREATER(
                most, SELECT(first_lanes(count - i), load_values(x + i * item, item) ^ flip, most));
    }
    return greatest_lane(most) ^ flip;
}

INLINE int64_t sum_of_row(const char *x, int64_t count, int64_t item) {
    int64_t sum = 0;
    for (int64_t i = 0; i < count; i++) sum += load_value(x + i * item, item);
    return sum;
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

/* The input's zero point cancels. */
KERNEL(layer_norm) {
    const struct limits to = limits_of(s.output);
    SPECIALIZE(
        item, s.output.item, 1, 2, for (int64_t row = first; row < last; row++) {
            const char *x = AT(s.x) + row * s.count * item;
            char *y = AT(s.y) + row * s.count * item;
            int64_t sum = sum_of_row(x, s.count, item), squares = 0;
            for (int64_t i = 0; i < s.count; i++)
                squares += load_value(x + i * item, item) * load_value(x + i * item, item);
            const int64_t mean = sum / s.count - (sum % s.count < 0), rest = sum - mean * s.count;
            squares -= mean * (sum + rest);
            float spread =
                (float)((double)s.count * (double)squares - (double)(rest * rest)) + (float)s.floor;
            float factor = (float)s.unit / __builtin_sqrtf(spread > 1 ? spread : 1);
            for (int64_t i = 0; i < s.count; i += LANES) {
                doubles centred =
                    CONVERT(load_values(x + i * item, item), doubles) * (double)s.count -
                    (double)sum;
                store_values(y + i * item, stored_from_real(CONVERT(centred, floats) * factor, to),
                             item, s.count - i);
            }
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
