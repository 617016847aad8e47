/* Softmax. `powers` holds e^-d for each number of steps d below the row's greatest value. */
#pragma once
#include "elementwise.h"
#include "epilogue.h"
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

enum { RAISED = LANES == 16 ? 4 : 2 }; /* vectors at once, as each step waits for the last */

/* From d to 2^15 e^-(d x step), as the 512th power of Taylor's series: that is quicker than a large
   table. softmax.py has checked that its error moves no power across a tie. */
INLINE void compute_powers(int32_t *powers, double step) {
    doubles x[RAISED], power[RAISED];
    UNROLL for (int j = 0; j < RAISED; j++) {
        x[j] = CONVERT(LOAD(ints, powers + j * LANES), doubles) * (step / -512);
        power[j] = x[j] * (1. / 120) + 1. / 24;
    }
    UNROLL for (int term = 0; term < 4; term++) {
        UNROLL for (int j = 0; j < RAISED; j++)
            power[j] = power[j] * x[j] + (const double[]){1. / 6, 0.5, 1, 1}[term];
    }
    UNROLL for (int squarings = 0; squarings < 9; squarings++) {
        UNROLL for (int j = 0; j < RAISED; j++)
            power[j] *= power[j];
    }
    UNROLL for (int j = 0; j < RAISED; j++)
        STORE(powers + j * LANES, CONVERT(power[j] * 0x1p15 + 0.5, ints));
}

/* Of `count` values in each of some rows. The rows' powers follow each other with no gap, so that
   short rows share vectors. */
OUTLINE void raise_rows(const struct softmax *s, const int32_t *table, int32_t *powers,
                        const char *x, const int32_t *greatest, int64_t rows, int64_t count) {
    const double step = s->step;
    SPECIALIZE(
        item, s->output.item, 1, 2, for (int64_t r = 0; r < rows; r++) {
            const ints most = splat(greatest[r]);
            ROLLED for (int64_t i = 0; i < count; i += LANES)
                STORE(powers + r * count + i,
                      (most - load_values(x + i * item, item)) & ((1 << 8 * item) - 1));
            x += s->count * item;
        });
    const int32_t *end = powers + rows * count;
    UNROLL for (int j = 0; j < RAISED; j++)
        STORE(powers + rows * count + j * LANES, splat(0));
    if (LANES >= 8 && step)
        for (; powers < end; powers += RAISED * LANES) compute_powers(powers, step);
    else
        for (; powers < end; powers += LANES) STORE(powers, gather_ints(table, LOAD(ints, powers)));
}

/* LiteRT's 8-bit sum leaves out 12 bits of each power. */
INLINE int32_t sum_of_powers(const int32_t *powers, int64_t count, int64_t rule, int64_t item) {
    ints sums = splat(0);
    ROLLED for (int64_t i = 0; i < count; i += LANES) {
        const ints terms = LOAD(ints, powers + i) & (ints)first_bytes(4 * (count - i));
        sums += rule == RULE_FLOAT || item == 2 ? terms : shift_right(terms, splat(12));
    }
    return sum_of_lanes(sums);
}

/* Takes as many rows together as KEPT powers serve. Those of a longer row are found twice. */
INLINE void softmax_rows(const struct softmax *s, char *const *spaces, int64_t first, int64_t last,
                         const int64_t rule, const int64_t item) {
    enum { KEPT = 128 * LANES, MOST = 4 * ROWS_TOGETHER };
    int32_t powers[KEPT + RAISED * LANES] __attribute__((aligned(64))), greatest[MOST];
    int64_t totals[MOST];
    const int32_t *table = (const int32_t *)AT(s->powers);
    const struct limits to = limits_of(s->output);
    const int64_t length = s->count, together = length < KEPT ? least(KEPT / length, MOST) : 1;
    for (; first < last; first += together) {
        const int64_t rows = least(together, last - first);
        const char *x = AT(s->x) + first * length * item;
        char *y = AT(s->y) + first * length * item;
        for (int64_t r = 0; r < rows; r++)
            greatest[r] = greatest_of_row(x + r * length * item, length, item, 0), totals[r] = 0;
        for (int64_t start = 0; start < length; start += KEPT) {
            const int64_t count = least(KEPT, length - start);
            raise_rows(s, table, powers, x + start * item, greatest, rows, count);
            for (int64_t r = 0; r < rows; r++)
                totals[r] += sum_of_powers(powers + r * count, count, rule, item);
        }
        for (int64_t start = 0; start < length; start += KEPT) {
            const int64_t count = least(KEPT, length - start);
            if (length > KEPT) raise_rows(s, table, powers, x + start * item, greatest, 1, count);
            for (int64_t r = 0; r < rows; r++) {
                const struct scaling by = share_of(totals[r], s->unit, table, rule, item);
                ROLLED for (int64_t i = 0; i < count; i += LANES)
                    store_values(
                        y + (r * length + start + i) * item,
                        stored_from_powers(LOAD(ints, powers + r * count + i), by, to, rule, item),
                        item, count - i);
            }
        }
    }
}

/* Of the entries that a row's values, less `start`, pick from a table. */
INLINE int32_t sum_of_entries(const char *table, const char *x, int64_t count, int8_t start) {
    ints sums = splat(0);
    for (; count > VECTOR_BYTES; count -= VECTOR_BYTES, x += VECTOR_BYTES)
        sums = add_values(sums, looked_up(table, LOAD(bytes, x) - start), 1);
    const bytes rest = looked_up(table, LOAD(bytes, x) - start) & first_bytes(count);
    return sum_of_lanes(add_values(sums, rest, 1));
}

/* The last `reach` of a row's 256 results. */
INLINE void tabulate_shares(char *results, const char *powers, int64_t reach, struct scaling by,
                            struct byte_limits to, int64_t rule) {
    for (int64_t i = (256 - reach) & -VECTOR_BYTES; i < 256; i += VECTOR_BYTES) {
        ints steps[4];
        UNROLL for (int j = 0; j < 4; j++) {
            const ints power = LOAD(ints, powers + 4 * i + j * VECTOR_BYTES);
            steps[j] = rule == RULE_FLOAT ? round_to_ints(CONVERT(power, floats) * by.real)
                                          : scale_fixed(power, by);
        }
        STORE(results + i, in_order(stored_bytes(steps, to)));
    }
}

/* A row of bytes has only 256 results, so tables of bytes do it all. These, and its powers, are in
   reverse: indexed by 255 - d. */
OUTLINE void tabled_softmax(const struct softmax s, char *const *spaces, int64_t first,
                            int64_t last) {
    bytes results[ROWS_TOGETHER][256 / VECTOR_BYTES];
    const struct byte_limits to = byte_limits_of(s.output);
    const char *planes = AT(s.planes), *powers = AT(s.powers);
    for (int r = 0; r < ROWS_TOGETHER; r++) ROLLED
        for (int i = 0; i < 256 / VECTOR_BYTES; i++)
            results[r][i] = (bytes){0} + (int8_t)s.output.zero;
    for (; first < last; first += ROWS_TOGETHER) {
        const int64_t rows = least(ROWS_TOGETHER, last - first);
        const char *x = AT(s.x) + first * s.count;
        char *y = AT(s.y) + first * s.count;
        int64_t starts[ROWS_TOGETHER], totals[ROWS_TOGETHER];
        for (int64_t r = 0; r < rows; r++)
            starts[r] = greatest_of_row(x + r * s.count, s.count, 1, 0) + 1, totals[r] = 0;
        for (int64_t plane = 0; plane < s.plane_count; plane++)
            for (int64_t r = 0; r < rows; r++)
                totals[r] += (128 * s.count + sum_of_entries(planes + 256 * plane, x + r * s.count,
                                                             s.count, starts[r]))
                             << 8 * plane;
        SPECIALIZE(rule, s.output.rule, RULE_FLOAT, RULE_FIXED,
                   for (int64_t r = 0; r < rows; r++)
                       tabulate_shares((char *)results[r], powers, s.reach,
                                       share_of(totals[r], s.unit, 0, rule, 1), to, rule));
        for (int64_t r = 0; r < rows; r++)
            lookup_run(y + r * s.count, x + r * s.count, s.count, (char *)results[r], starts[r]);
    }
}

KERNEL(softmax) {
    if (s.plane_count) tabled_softmax(s, spaces, first, last);
    else FOR_OUTPUT(s.output, softmax_rows(&s, spaces, first, last, rule, item));
}
