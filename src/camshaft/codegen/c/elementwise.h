/* Tables, changes of type, and arithmetic on two tensors. */
#pragma once
#include "common.h"
#include "halves.h"

/* Every byte of x, less `start`, indexes a table of bytes. y may be x. */
OUTLINE void lookup_run(char *y, const char *x, int64_t count, const char *restrict table,
                        int8_t start) {
    int64_t i = 0;
    for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES)
        STORE(y + i, lookup_bytes(table, LOAD(bytes, x + i) - start));
    if (i < count)
        store_part(y + i, lookup_bytes(table, load_part(x + i, count - i) - start), count - i);
}

/* From bytes to 16 bits. The entries' low bytes are one table, and their high bytes the next. */
INLINE int64_t lookup_planes(char *y, const char *x, const char *planes, int64_t i, int64_t last) {
    for (; i + VECTOR_BYTES <= last; i += VECTOR_BYTES) {
        const bytes indices = LOAD(bytes, x + i), low = lookup_bytes(planes, indices),
                    high = lookup_bytes(planes + 256, indices);
        UNROLL for (int at = 0; at < VECTOR_BYTES; at += 2 * LANES)
            STORE(y + 2 * (i + at),
                  (CONVERT(LOAD(half_bytes, (const char *)&low + at), shorts) & 255) |
                      CONVERT(LOAD(half_bytes, (const char *)&high + at), shorts) << 8);
    }
    return i;
}

/* Otherwise a value at a time, as gathers are no quicker. */
KERNEL(lookup) {
    const char *x = AT(s.x), *table = AT(s.table);
    char *y = AT(s.y);
    if (s.x_item == 1 && s.y_item == 1) {
        lookup_run(y + first, x + first, last - first, table, 0);
        return;
    }
    if (s.x_item == 1 && s.y_item == 2 && LANES != 8)
        first = lookup_planes(y, x, table + 512, first, last);
#define ENTRIES(size) \
    if (s.y_item == size) \
    SPECIALIZE( \
        x_item, s.x_item, 1, 2, _Pragma("GCC unroll 8") for (int64_t i = first; i < last; i++) { \
            int64_t index = x_item == 1 ? LOAD(uint8_t, x + i) : LOAD(uint16_t, x + 2 * i); \
            __builtin_memcpy(y + i * size, table + index * size, size); \
        })
    ENTRIES(1);
    ENTRIES(2);
    ENTRIES(4);
    ENTRIES(8);
#undef ENTRIES
}

KERNEL(rescale) {
    const struct scaling by = scaling_of(s.factor);
    const struct limits to = limits_of(s.output);
    const ints zero = splat(s.x_zero);
    const char *x = AT(s.x);
    char *y = AT(s.y);
    FOR_OUTPUT(s.output, for (; first < last; first += LANES) store_values(
                             y + first * item,
                             stored_from_sum(load_values(x + 2 * first, 2) - zero, rule, by, to),
                             item, last - first));
}

/* NaN fails the first comparison, and so becomes the lowest value. */
INLINE ints stored_from_quotient(floats steps, int64_t rule, struct limits to) {
    if (rule == RULE_FLOAT) return stored_from_real(steps, to);
    steps = LESSER(GREATER(steps, to.real_low), to.real_high);
    ints toward_zero = CONVERT(steps, ints);
    floats rest = steps - CONVERT(toward_zero, floats);
    return toward_zero - (rest >= 0.5f) + (rest <= -0.5f) + to.zero;
}

KERNEL(quantize) {
    const struct limits to = limits_of(s.output);
    const floats scale = splat_float(s.scale);
    const char *x = AT(s.x);
    char *y = AT(s.y);
    FOR_OUTPUT(s.output, for (; first + LANES <= last; first += LANES) store_values(
                             y + first * item,
                             stored_from_quotient(LOAD(floats, x + 4 * first) / scale, rule, to),
                             item, LANES));
    if (first == last) return;
    floats rest = (floats)load_part(x + 4 * first, 4 * (last - first));
    store_values(y + first * s.output.item, stored_from_quotient(rest / scale, s.output.rule, to),
                 s.output.item, last - first);
}

KERNEL(dequantize) {
    const float scale = s.scale;
    const int32_t zero = s.zero;
    const char *x = AT(s.x);
    char *y = AT(s.y);
    SPECIALIZE(item, s.item, 1, 2,
               for (; first + LANES <= last; first += LANES)
                   STORE(y + 4 * first,
                         CONVERT(load_values(x + first * item, item) - zero, floats) * scale));
    for (; first < last; first++)
        STORE(y + 4 * first, (float)(load_value(x + first * s.item, s.item) - zero) * scale);
}

/* To the float whose last bit is set if any was lost, so that rounding that again is harmless. */
INLINE float rounded_to_odd(double real) {
    const float nearest = real;
    const uint32_t toward_zero =
        bits_of_float(nearest) - (real < 0 ? nearest < real : nearest > real);
    return nearest < real || nearest > real ? float_of_bits(toward_zero | 1) : nearest;
}

INLINE void cast_value(char *y, const char *x, int64_t x_kind, int64_t x_item, int64_t y_kind,
                       int64_t y_item) {
    int64_t integer = 0, spare_bits = 64 - 8 * x_item;
    double real;
    if (x_kind == REAL) {
        real = x_item == 2   ? float_of_half(LOAD(uint16_t, x))
               : x_item == 4 ? LOAD(float, x)
                             : LOAD(double, x);
        integer = real > -0x1p63 && real < 0x1p63 ? (int64_t)real : INT64_MIN;
        if (y_kind == UNSIGNED && real >= 0x1p63 && real < 0x1p64) integer = (uint64_t)real;
    } else {
        copy_by_halves((char *)&integer, x, x_item & 15);
        if (x_kind == SIGNED) integer = integer << spare_bits >> spare_bits;
        if (x_kind == UNSIGNED && x_item == 8)
            real = y_item == 8 ? (double)(uint64_t)integer : (double)(float)(uint64_t)integer;
        else real = y_item == 8 ? (double)integer : (double)(float)integer;
    }
    if (y_kind == TRUTH) *y = real != 0;
    else if (y_kind != REAL) copy_by_halves(y, (const char *)&integer, y_item & 15);
    else if (y_item == 2) STORE(y, half_of_float(x_item == 8 ? rounded_to_odd(real) : (float)real));
    else if (y_item == 4) STORE(y, (float)real);
    else STORE(y, real);
}

/* The usual pairs of types get a loop of their own. */
KERNEL(cast) {
    const char *x = AT(s.x);
    char *y = AT(s.y);
#define PAIR(from_kind, from_item, to_kind, to_item) \
    if (s.x_kind == from_kind && s.x_item == from_item && s.y_kind == to_kind && \
        s.y_item == to_item) ROLLED \
        for (; first < last; first++) \
    cast_value(y + first * to_item, x + first * from_item, from_kind, from_item, to_kind, to_item)
    PAIR(REAL, 4, REAL, 2);
    PAIR(REAL, 2, REAL, 4);
    PAIR(REAL, 4, SIGNED, 4);
    PAIR(REAL, 4, SIGNED, 8);
    PAIR(SIGNED, 4, REAL, 4);
    PAIR(SIGNED, 4, SIGNED, 8);
    PAIR(SIGNED, 8, SIGNED, 4);
    PAIR(SIGNED, 8, REAL, 4);
    PAIR(TRUTH, 1, SIGNED, 4);
    PAIR(TRUTH, 1, REAL, 4);
    PAIR(REAL, 4, TRUTH, 1);
#undef PAIR
    for (; first < last; first++)
        cast_value(y + first * s.y_item, x + first * s.x_item, s.x_kind, s.x_item, s.y_kind,
                   s.y_item);
}

struct arithmetic {
    struct scaling of_a, of_b, of_result;
    struct limits to;
    int32_t bits;
};

/* The operands are counted from their zero points. A float32 product of two of them is the exact
   product, rounded once. */
INLINE floats combine_reals(ints a, ints b, const struct arithmetic *k, int64_t function) {
    floats x = CONVERT(a, floats), y = CONVERT(b, floats), alone = x * k->of_a.real;
    if (function == ADD) return alone + y * k->of_b.real;
    if (function == SUB) return alone - y * k->of_b.real;
    floats product = x * y * k->of_result.real;
    return function == MUL ? product : SELECT(a >= 0, alone, product);
}

INLINE ints combine(ints a, ints b, const struct arithmetic *k, int64_t function, int64_t rule) {
    if (function == MAX) return stored_from_steps(GREATER(a, b), k->to);
    if (function == MIN) return stored_from_steps(LESSER(a, b), k->to);
    if (rule == RULE_FLOAT) return stored_from_real(combine_reals(a, b, k, function), k->to);
    if (function == MUL) return stored_from_sum(a * b, rule, k->of_result, k->to);
    if (function == PRELU)
        return stored_from_steps(
            SELECT(a >= 0, scale_fixed(a, k->of_a), scale_fixed(a * b, k->of_result)), k->to);
    a = scale_fixed(a << k->bits, k->of_a), b = scale_fixed(b << k->bits, k->of_b);
    return stored_from_sum(function == ADD ? a + b : a - b, rule, k->of_result, k->to);
}

/* An operand that does not move is read from a vector's worth of copies. */
INLINE const char *operand(const char *x, int64_t moves, int64_t item, lane_shorts *copies) {
    if (moves) return x;
    *copies = (lane_shorts){0} + (int16_t)(item == 1 ? LOAD(uint8_t, x) * 0x101 : LOAD(int16_t, x));
    return (const char *)copies;
}

INLINE void binary_runs(const struct binary s, char *const *spaces, int64_t first, int64_t last,
                        int64_t function, int64_t rule, int64_t item) {
    const struct arithmetic k = {scaling_of(s.a_factor), scaling_of(s.b_factor),
                                 scaling_of(s.factor), limits_of(s.output), s.bits};
    const struct loop *loops = (const struct loop *)AT(s.nest.loops),
                      inner = loops[s.nest.rank - 1];
    const ints a_zero = splat(s.a_zero), b_zero = splat(s.b_zero);
    const int64_t a_step = s.a_moves * LANES * item, b_step = s.b_moves * LANES * item;
    const char *all_a = AT(s.a), *all_b = AT(s.b);
    char *all_y = AT(s.y);
    const struct byte_limits to = byte_limits_of(s.output);
    lane_shorts copies[2];
    for (struct loop at = {0}; first < last;
         first++, at.count--, at.a += inner.a, at.b += inner.b, at.y += inner.y) {
        if (!at.count) at = locate(loops, s.nest.rank, first);
        const char *a = operand(all_a + at.a, s.a_moves, item, copies),
                   *b = operand(all_b + at.b, s.b_moves, item, copies + 1);
        char *y = all_y + at.y;
        int64_t left = s.run;
        for (; item == 1 && rule == RULE_FLOAT && left >= VECTOR_BYTES; left -= VECTOR_BYTES) {
            ints steps[4];
            UNROLL for (int j = 0; j < 4; j++, a += a_step, b += b_step)
                steps[j] = round_to_ints(combine_reals(load_values(a, 1) - a_zero,
                                                       load_values(b, 1) - b_zero, &k, function));
            STORE(y, in_order(stored_bytes(steps, to)));
            y += VECTOR_BYTES;
        }
        for (; left > 0; left -= LANES) {
            ints of_a = load_values(a, item) - a_zero, of_b = load_values(b, item) - b_zero;
            store_values(y, combine(of_a, of_b, &k, function, rule), item, left);
            a += a_step, b += b_step, y += LANES * item;
        }
    }
}

KERNEL(binary) {
#define CASE(name) \
    if (s.function == name) \
    FOR_OUTPUT(s.output, binary_runs(s, spaces, first, last, name, rule, item))
    CASE(ADD);
    CASE(SUB);
    CASE(MUL);
    CASE(PRELU);
#undef CASE
    if (s.function == MAX || s.function == MIN)
        SPECIALIZE(function, s.function, MAX, MIN,
                   binary_runs(s, spaces, first, last, function, RULE_FIXED, s.output.item));
}
