/* Softmax. `powers` holds e^-d for each number of steps d below the row's greatest value. */
#pragma once
#include "elementwise.h"
#include "rows.h"

INLINE int64_t scalar_high_product(int64_t a, int64_t b) { return (a * b + (1 << 30)) >> 31; }

/* 1 / x for x in [1, 2), both with 31 fraction bits, by LiteRT's three Newton steps. */
INLINE int32_t reciprocal(int64_t x) {
    int64_t half = x >> 1, estimate = 1515870810 + scalar_high_product(half, -1010580540);
    for (int i = 0; i < 3; i++)
        estimate +=
            4 * scalar_high_product(estimate, (1 << 29) - scalar_high_product(half, estimate));
    return least(2 * estimate, INT32_MAX);
}

/* LiteRT's 16-bit division: `knots` are 513 points of 1 / (1 + x), and the sum has `bits` + 1 bits.
 */
INLINE int32_t wide_reciprocal(const int32_t *knots, int64_t total, int64_t bits) {
    const int64_t x = least(((((total << 17) >> bits) + 1) >> 1) - 65536, 65535);
    const int32_t *knot = knots + (x >> 7);
    return knot[0] + (((knot[1] - knot[0]) * (int32_t)(x & 127) + 64) >> 7);
}

/* What divides a row by its sum. At 16 bits the knots follow the powers. */
INLINE struct scaling share_of(int64_t total, float unit, const int32_t *powers, int64_t rule,
                               int64_t item) {
    const int64_t bits = 63 - __builtin_clzll(total);
    struct scaling by = {splat_float(unit / (float)total), splat(0), splat(0), splat(0)};
    if (rule == RULE_FLOAT) return by;
    if (item == 2)
        by.multiplier = splat(wide_reciprocal(powers + 65536, total, bits)), by.right = splat(bits);
    else if (bits + 4 < 32)
        by.multiplier = splat(reciprocal(total << (31 - bits))), by.right = splat(bits + 4);
    return by;
}

INLINE ints stored_from_powers(ints powers, struct scaling by, struct limits to, int64_t rule,
                               int64_t item) {
    if (rule != RULE_FLOAT && item == 2)
        return stored_from_steps(shift_right(powers * by.multiplier, by.right), to);
    return stored_from_sum(powers, rule, by, to);
}

INLINE ints powers_at(const int32_t *powers, const char *x, int32_t most, int64_t count,
                      int64_t item) {
    ints within = first_lanes(count);
    return gather_ints(powers, (most - load_values(x, item)) & within) & within;
}

/* The first KEPT vectors of powers are looked up only once. */
INLINE void softmax_row(const struct softmax s, const int32_t *table, const char *x, char *y,
                        int64_t rule, int64_t item) {
    enum { KEPT = 128 };
    ints kept[KEPT];
    const struct limits to = limits_of(s.output);
    const int32_t most = greatest_of_row(x, s.count, item, 0);
    int64_t total = 0;
    for (int64_t i = 0; i < s.count; i += LANES) {
        ints powers = powers_at(table, x + i * item, most, s.count - i, item);
        if (i < KEPT * LANES) kept[i / LANES] = powers;
        total +=
            sum_of_lanes(rule == RULE_FLOAT || item == 2 ? powers : shift_right(powers, splat(12)));
    }
    const struct scaling by = share_of(total, s.unit, table, rule, item);
    for (int64_t i = 0; i < s.count; i += LANES) {
        ints powers = i < KEPT * LANES ? kept[i / LANES]
                                       : powers_at(table, x + i * item, most, s.count - i, item);
        store_values(y + i * item, stored_from_powers(powers, by, to, rule, item), item,
                     s.count - i);
    }
}

INLINE int64_t sum_of_bytes(const char *x, int64_t count) {
    ints sums = splat(0);
    int64_t i = 0;
    for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES) {
        shorts pairs = LOAD(shorts, x + i);
        sums = dot2_16bit(sums, (ints)((pairs & 255) + (pairs >> 8 & 255)), splat(0x10001));
    }
    int64_t sum = sum_of_lanes(sums);
    for (; i < count; i++) sum += (uint8_t)x[i];
    return sum;
}

/* A long row has only 256 results, so tables of bytes do it all. These, and its powers, are in
   reverse: indexed by 255 - d. */
OUTLINE void long_softmax_row(const struct softmax *s, char *const *spaces, const char *x,
                              char *y) {
    const int32_t most = greatest_of_row(x, s->count, 1, 0);
    int64_t total = 0;
    for (int64_t plane = 0; plane < s->plane_count; plane++) {
        lookup_run(y, x, s->count, AT(s->planes) + 256 * plane, most + 1);
        total += sum_of_bytes(y, s->count) << 8 * plane;
    }
    const struct scaling by = share_of(total, s->unit, 0, s->output.rule, 1);
    const struct limits to = limits_of(s->output);
    char results[256];
    for (int i = 0; i < 256; i += LANES)
        store_values(results + i,
                     stored_from_sum(LOAD(ints, AT(s->powers) + 4 * i), s->output.rule, by, to), 1,
                     LANES);
    lookup_run(y, x, s->count, results, most + 1);
}

KERNEL(softmax) {
    FOR_OUTPUT(
        s.output, for (int64_t row = first; row < last; row++) {
            const char *x = AT(s.x) + row * s.count * item;
            char *y = AT(s.y) + row * s.count * item;
            if (s.plane_count) long_softmax_row(&s, spaces, x, y);
            else softmax_row(s, (const int32_t *)AT(s.powers), x, y, rule, item);
        });
}
