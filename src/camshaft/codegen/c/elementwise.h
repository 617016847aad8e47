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

/* Runs whole vectors of signed bytes under RULE_FLOAT. `real` has the steps of the values `at`. */
#define IN_BYTES(output, real) \
    for (const struct byte_limits limits = byte_limits_of(output); \
         output.rule == RULE_FLOAT && output.item == 1 && output.high <= INT8_MAX && \
         first + VECTOR_BYTES <= last; \
         first += VECTOR_BYTES) { \
        ints steps[4]; \
        UNROLL for (int64_t j = 0, at = first; j < 4; j++, at += LANES) \
            steps[j] = round_to_ints(real); \
        STORE(y + first, in_order(stored_bytes(steps, limits))); \
    }

KERNEL(rescale) {
    const struct scaling by = scaling_of(s.factor);
    const struct limits to = limits_of(s.output);
    const ints zero = splat(s.x_zero);
    const char *x = AT(s.x);
    char *y = AT(s.y);
    for (const float divisor = s.divisor; divisor && first < last; first += LANES) {
        const floats real = CONVERT(load_values(x + 2 * first, 2) - zero, floats) * by.real;
        store_values(y + 2 * first, stored_from_real(real / divisor, to), 2, last - first);
    }
    IN_BYTES(s.output, CONVERT(load_values(x + 2 * at, 2) - zero, floats) * by.real)
    for (; s.from_bytes && first < last; first += 2 * LANES) {
        ints steps[2];
        UNROLL for (int j = 0; j < 2; j++)
            steps[j] =
                stored_from_sum(load_values(x + first + j * LANES, 1) - zero, RULE_FLOAT, by, to);
        const shorts stored = narrow_pair(steps[0], steps[1]);
        store_first(y + 2 * first, (const char *)&stored, VECTOR_BYTES, 2 * (last - first));
    }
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

/* A model's input comes from far away. */
INLINE floats fetched_floats(const char *x) {
    __builtin_prefetch((const void *)((uintptr_t)x + 4096));
    return LOAD(floats, x);
}

KERNEL(quantize) {
    const struct limits to = limits_of(s.output);
    const floats scale = splat_float(s.scale);
    const char *x = AT(s.x);
    char *y = AT(s.y);
    IN_BYTES(s.output, fetched_floats(x + 4 * at) / scale)
    FOR_OUTPUT(s.output, for (; first + LANES <= last; first += LANES) store_values(
                             y + first * item,
                             stored_from_quotient(LOAD(floats, x + 4 * first) / scale, rule, to),
                             item, LANES));
    if (first == last) return;
    floats rest = (floats)load_part(x + 4 * first, 4 * (last - first));
    store_values(y + first * s.output.item, stored_from_quotient(rest / scale, s.output.rule, to),
                 s.output.item, last - first);
}

/* A row's last vector of pixels ends with it. */
INLINE void quantize_row(char *y, const char *x, const struct quantize_image *s, picked order,
                         const int channels) {
    const struct byte_limits to = byte_limits_of(s->epilogue.output);
    const floats scale = splat_float(s->scale);
    const int64_t end = s->grid.width - LANES, x_plane = s->x_plane;
    const int8_t flip = s->epilogue.flip;
    for (int64_t at = 0; at < end + LANES; at += LANES) {
        const int64_t pixel = least(at, end), size = PICKED_BYTES / 4 * channels;
        ints steps[4];
        UNROLL for (int c = 0; c < 4; c++)
            steps[c] = c < channels
                           ? round_to_ints(fetched_floats(x + c * x_plane + 4 * pixel) / scale)
                           : steps[c - 1];
        const bytes stored = stored_bytes(steps, to) ^ flip;
        UNROLL for (int i = 0; i < VECTOR_BYTES / PICKED_BYTES; i++) {
            const picked part = LOAD(picked, (const char *)&stored + i * PICKED_BYTES),
                         ordered = pick_bytes(part, order);
            store_first(y + pixel * channels + i * size, (const char *)&ordered, PICKED_BYTES,
                        size);
        }
    }
}

LARGE_KERNEL(quantize_image) {
    const struct grid *g = &s->grid;
    const picked order = LOAD(picked, AT(s->picks));
    for (; first < last; first++) {
        const int64_t image = first / g->height, row = first % g->height;
        const char *x = AT(s->x) + image * g->x_image + row * g->x_row;
        char *y = AT(s->y) + image * g->y_image + row * g->y_row;
        if (g->y_pixel <= 2)
            SPECIALIZE(count, g->y_pixel, 1, 2, quantize_row(y, x, s, order, count));
        else SPECIALIZE(count, g->y_pixel, 3, 4, quantize_row(y, x, s, order, count));
    }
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

/* A vector of bytes from each operand: see `struct paired`. */
INLINE void combine_pairs(ints *steps, bytes a, bytes b, const struct paired *p, floats factor,
                          int64_t function) {
    UNROLL for (int j = 0; j < 4; j++) {
        const ints pairs = (ints)zip_bytes(zip_bytes(a ^ -128, b ^ -128, j / 2), (bytes){0}, j % 2);
        if (function == MUL) {
            const shorts others = (shorts)(pairs >> 16) + (shorts)splat(p->low);
            const ints product = dot2_16bit(splat(p->start), pairs, (ints)others);
            steps[j] = nearest_ints(CONVERT(product, floats) * factor);
        } else {
            const ints fine = dot2_16bit(splat(p->start), pairs, splat(p->low));
            steps[j] = dot2_16bit(fine, pairs << 7, splat(p->high)) >> splat(p->shift);
        }
    }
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
        for (; LANES > 4 && item == 1 && function <= MUL && s.paired.used && left >= VECTOR_BYTES;
             left -= VECTOR_BYTES, a += VECTOR_BYTES, b += VECTOR_BYTES, y += VECTOR_BYTES) {
            ints steps[4];
            combine_pairs(steps, LOAD(bytes, a), LOAD(bytes, b), &s.paired, k.of_result.real,
                          function);
            STORE(y, stored_bytes(steps, to));
        }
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
