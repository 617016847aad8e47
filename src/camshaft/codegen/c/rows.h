/* Reductions, and the operators that work along the last axis. */
#include "common.h"

/* With `flip` at -1 it gives the least, as ~x reverses the order. */
INLINE int32_t greatest_of_row(const char *x, int64_t count, int64_t item, int32_t flip) {
    ints most = splat(INT32_MIN);
    for (int64_t i = 0; i < count; i += LANES)
        most = GREATER(most, SELECT(first_lanes(count - i), load_values(x + i * item, item) ^ flip, most));
    return greatest_lane(most) ^ flip;
}

INLINE int64_t sum_of_row(const char *x, int64_t count, int64_t item) {
    int64_t sum = 0;
    for (int64_t i = 0; i < count; i++) sum += load_value(x + i * item, item);
    return sum;
}

INLINE ints extreme_of_vectors(const char *x, int64_t count, int64_t stride, int64_t item, int32_t flip) {
    ints most = splat(INT32_MIN);
    for (int64_t i = 0; i < count; i++) most = GREATER(most, load_values(x + i * stride, item) ^ flip);
    return most ^ flip;
}

KERNEL(reduce) {
    const struct scaling by = scaling_of(s.factor);
    const struct limits to = limits_of(s.output);
    const int32_t flip = -(s.function == MIN);
    EITHER(item, s.output.item, 1, 2, for (int64_t task = first; task < last; task++)
        for (int64_t at = 0; at < s.inner; at += LANES) {
            const char *x = AT(s.x) + (task * s.count * s.inner + at) * item;
            ints stored;
            if (s.function == SUM) {
                doubles sum = s.inner == 1 ? (doubles){0} + (double)sum_of_row(x, s.count, item)
                                           : sum_of_vectors(x, s.count, s.inner * item, item);
                stored = stored_from_wide_sum(sum - (double)(s.x_zero * s.count), s.output.rule, by, to);
            } else {
                stored = s.inner == 1 ? splat(greatest_of_row(x, s.count, item, flip))
                                      : extreme_of_vectors(x, s.count, s.inner * item, item, flip);
            }
            store_values(AT(s.y) + (task * s.inner + at) * item, stored, item, s.inner - at);
        });
}

INLINE int64_t scalar_high_product(int64_t a, int64_t b) { return (a * b + (1 << 30)) >> 31; }

/* 1 / x for x in [1, 2), both with 31 fraction bits, by LiteRT's three Newton steps. */
INLINE int32_t reciprocal(int64_t x) {
    int64_t half = x >> 1, estimate = 1515870810 + scalar_high_product(half, -1010580540);
    for (int i = 0; i < 3; i++) estimate += 4 * scalar_high_product(estimate, (1 << 29) - scalar_high_product(half, estimate));
    return least(2 * estimate, INT32_MAX);
}

INLINE ints powers_at(const int32_t *table, const char *x, int32_t most, int64_t count, int64_t item) {
    ints within = first_lanes(count);
    return gather_ints(table, (most - load_values(x, item)) & within) & within;
}

/* LiteRT's 16-bit division: `knots` are 513 points of 1 / (1 + x), and the sum has `bits` + 1 bits. */
INLINE int32_t wide_reciprocal(const int32_t *knots, int64_t total, int64_t bits) {
    const int64_t x = least(((((total << 17) >> bits) + 1) >> 1) - 65536, 65535);
    const int32_t *knot = knots + (x >> 7);
    return knot[0] + (((knot[1] - knot[0]) * (int32_t)(x & 127) + 64) >> 7);
}

/* The first KEPT vectors of powers are looked up only once. */
INLINE void softmax_row(const struct softmax s, const int32_t *table, const char *x, char *y, int64_t rule, int64_t item) {
    enum { KEPT = 64 };
    const int wide = rule != RULE_FLOAT && item == 2; /* then the knots follow the powers in `table` */
    ints kept[KEPT];
    const struct limits to = limits_of(s.output);
    const int32_t most = greatest_of_row(x, s.count, item, 0);
    int64_t total = 0;
    for (int64_t i = 0; i < s.count; i += LANES) {
        ints powers = powers_at(table, x + i * item, most, s.count - i, item);
        if (i < KEPT * LANES) kept[i / LANES] = powers;
        total += sum_of_lanes(rule == RULE_FLOAT || wide ? powers : shift_right(powers, splat(12)));
    }
    const int64_t length = 64 - __builtin_clzll(total), bits = length + 3;
    const int32_t share = wide ? wide_reciprocal(table + 65536, total, length - 1) : 0;
    const struct scaling by = {
        .real = splat_float((float)s.unit / (float)total),
        .multiplier = splat(rule == RULE_FLOAT || wide || bits > 31 ? 0 : reciprocal(total << (32 - length))),
        .right = splat(least(bits, 31)),
    };
    for (int64_t i = 0; i < s.count; i += LANES) {
        ints powers = i < KEPT * LANES ? kept[i / LANES] : powers_at(table, x + i * item, most, s.count - i, item);
        ints stored = wide ? LESSER(shift_right(powers * share, splat(length - 1)), to.high) : stored_from_sum(powers, rule, by, to);
        store_values(y + i * item, stored, item, s.count - i);
    }
}

KERNEL(softmax) {
    FOR_OUTPUT(s.output, for (int64_t row = first; row < last; row++)
        softmax_row(s, (const int32_t *)AT(s.powers), AT(s.x) + row * s.count * item, AT(s.y) + row * s.count * item, rule, item));
}

/* The input's zero point cancels. */
KERNEL(layer_norm) {
    const struct limits to = limits_of(s.output);
    EITHER(item, s.output.item, 1, 2, for (int64_t row = first; row < last; row++) {
        const char *x = AT(s.x) + row * s.count * item;
        char *y = AT(s.y) + row * s.count * item;
        int64_t sum = sum_of_row(x, s.count, item), squares = 0;
        for (int64_t i = 0; i < s.count; i++) squares += load_value(x + i * item, item) * load_value(x + i * item, item);
        float spread = (float)(s.count * squares - sum * sum) + (float)s.floor;
        float factor = (float)s.unit / __builtin_sqrtf(spread > 1 ? spread : 1);
        for (int64_t i = 0; i < s.count; i += LANES) {
            doubles centred = CONVERT(load_values(x + i * item, item), doubles) * (double)s.count - (double)sum;
            store_values(y + i * item, stored_from_real(CONVERT(centred, floats) * factor, to), item, s.count - i);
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

KERNEL(argmax) {
    for (int64_t row = first; row < last; row++) {
        const char *x = AT(s.x) + row * s.count * s.item;
        if (s.item == 1) STORE(AT(s.y) + 4 * row, index_of_greatest(x, s.count, 1));
        else STORE(AT(s.y) + 4 * row, index_of_greatest(x, s.count, s.item));
    }
}
