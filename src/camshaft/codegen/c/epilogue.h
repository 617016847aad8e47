/* The epilogue, from a convolution's sums to its output: scale, clamp, and the fused layer. */
#pragma once
#include "spline.h"

/* Runs the body with `rule` as a constant, if it is that one. An `else` may follow. */
#define IF_RULE(value, one, ...) \
    if ((value) == (one)) { \
        const int64_t rule = one; \
        __VA_ARGS__; \
    }

/* The rules that are short enough to be worth a copy in every loop. */
#define IF_QUICK_RULE(value, ...) \
    IF_RULE(value, RULE_FLOAT, __VA_ARGS__) \
    else IF_RULE(value, RULE_RECTIFIED, __VA_ARGS__) else IF_RULE(value, RULE_PRELU, __VA_ARGS__)

/* A `struct epilogue`, with its addresses found and its numbers in every lane. */
struct epilogue_state {
    int64_t rule;
    const char *bias, *factors, *shifts, *extras, *table, *other;
    struct byte_limits to;
    bytes flip;
    floats own_factor, other_factor;
    ints low, high, other_zero; /* the limits are the bits of floats that have gained 1.5 x 2^23 */
};

INLINE struct epilogue_state load_epilogue(const struct epilogue *f, char *const *spaces) {
    return (struct epilogue_state){
        .rule = f->output.rule,
        .bias = AT(f->bias),
        .factors = AT(f->factors),
        .shifts = AT(f->shifts),
        .extras = AT(f->extras),
        .table = f->tabled ? AT(f->table) : 0,
        .other = AT(f->other),
        .to = byte_limits_of(f->output),
        .flip = (bytes){0} + (int8_t)f->flip,
        .low = splat(0x4B400000 + f->low),
        .high = splat(0x4B400000 + f->high),
        .own_factor = splat_float(f->own_factor),
        .other_factor = splat_float(f->other_factor),
        .other_zero = splat(f->other_zero),
    };
}

/* What one vector of channels needs. Each rule reads a part. */
struct channel_factors {
    ints factor, shift;
    half_longs extras[2];
};

INLINE struct channel_factors factors_at(const struct epilogue_state *f, int64_t channel,
                                         int64_t rule) {
    struct channel_factors k = {
        LOAD(ints, f->factors + 4 * channel), LOAD(ints, f->shifts + 4 * channel), {{0}, {0}}};
    if (rule == RULE_RECTIFIED || rule == RULE_SIGNED || rule == RULE_DOUBLE) UNROLL
        for (int i = 0; i < 2; i++)
            k.extras[i] = LOAD(half_longs, f->extras + 8 * channel + i * VECTOR_BYTES);
    return k;
}

INLINE struct scaling channel_scaling(const struct channel_factors *k) {
    return scaling_of_lanes((floats)k->factor, k->factor, k->shift);
}

/* Ties away from zero. What is past 17 bits only keeps its sign. */
INLINE ints steps_by_doubles(doubles sum, const struct channel_factors *k) {
    const doubles most = (doubles){0} + 0x1p17, under_half = (doubles){0} + 0x1.fffffffffffffp-2,
                  steps = LESSER(GREATER(sum * LOAD(doubles, k->extras), -most), most);
    return CONVERT(steps + (doubles)(((longs)steps & INT64_MIN) | (longs)under_half), ints);
}

/* LiteRT's two roundings make one, whose ties lie a little nearer to 0. */
INLINE ints merged_steps(ints sum, const struct channel_factors *k, int64_t rule) {
#if LANES == 16
    const ints sign = rule == RULE_SIGNED ? sum & INT32_MIN : splat(0);
    return floor_of_sum(CONVERT(sum, floats), (floats)k->factor, (floats)k->shift,
                        (floats)((ints)k->extras[0] | sign));
#else
    if (rule == RULE_RECTIFIED)
        return high_sums(sum, k->factor, k->extras[0], k->extras[1]) >> k->shift;
    return (high_sums(sum + sum, k->factor, k->extras[0], k->extras[1]) + (sum >> 31)) >> k->shift;
#endif
}

/* The sum has its bias. `at` is where its results go, within the output. */
INLINE ints steps_from_sum(ints sum, const struct epilogue_state *f,
                           const struct channel_factors *k, int64_t at, int64_t rule) {
    if (rule == RULE_RECTIFIED || rule == RULE_SIGNED) return merged_steps(sum, k, rule);
    if (rule == RULE_FIXED) return scale_fixed(sum, channel_scaling(k));
    if (rule == RULE_DOUBLE) return steps_by_doubles(CONVERT(sum, doubles), k);
    floats steps = CONVERT(sum, floats) * (floats)k->factor;
    if (rule == RULE_FLOAT) return nearest_ints(steps);
    /* Clamped as integers, as the units that add floats have enough to do. */
    steps = (floats)LESSER(GREATER((ints)(steps + 0x1.8p23f), f->low), f->high) - 0x1.8p23f;
    if (rule == RULE_PRELU)
        return nearest_ints(steps * SELECT((ints)steps < 0, (floats)k->shift, f->own_factor));
    const floats other = CONVERT(load_values(f->other + at, 1) - f->other_zero, floats);
    return nearest_ints(steps * f->own_factor + other * f->other_factor);
}

#if LANES == 8
OUTLINE /* it takes so many steps that a call costs little */
#else
INLINE
#endif
bytes looked_up(const char *table, bytes stored) {
    return lookup_bytes(table, stored);
}

INLINE bytes table_and_flip(const struct epilogue_state *f, bytes stored) {
    return (__builtin_expect(!!f->table, 0) ? looked_up(f->table, stored) : stored) ^ f->flip;
}

/* Four vectors make one of bytes, so a thin panel stores several pixels at once. */
INLINE void store_pixels(const struct epilogue_state *f, const ints *from, char *y,
                         const int64_t *y_at, int64_t pixels, int64_t count, const int vectors) {
    const int together = 4 / vectors, width = VECTOR_BYTES / together;
    ints steps[4];
    UNROLL for (int j = 0; j < 4; j++)
        steps[j] = j < together * vectors ? from[j] : steps[j - 1];
    const bytes stored = table_and_flip(f, in_order(stored_bytes(steps, f->to)));
    UNROLL for (int p = 0; p < together; p++)
        if (!p || p < pixels) store_first(y + y_at[p], (char *)&stored + p * width, width, count);
}

/* Sums of `pixels` pixels, each of as many vectors as the panel has, and their offsets in y. */
struct sums {
    int64_t pixels, y_at[MOST_BLOCK];
    ints values[(MOST_BLOCK + 1) * MOST_PANEL];
};

INLINE void epilogue_pixels(const struct epilogue_state f, const struct sums *sums, int64_t first,
                            char *y, int64_t channel, int64_t count, const int vectors,
                            const int64_t rule) {
    const int together = 4 / vectors;
    const int64_t pixels = sums->pixels;
    struct channel_factors k[4];
    UNROLL for (int v = 0; v < vectors; v++)
        k[v] = factors_at(&f, channel + v * LANES, rule);
    for (int64_t i = first; i < pixels; i += together) {
        ints steps[4];
        UNROLL for (int j = 0; j < together * vectors; j++) {
            const int64_t v = j % vectors, pixel = least(i + j / vectors, pixels - 1);
            steps[j] = steps_from_sum(sums->values[i * vectors + j], &f, k + v,
                                      sums->y_at[pixel] + channel + v * LANES, rule);
        }
        store_pixels(&f, steps, y + channel, sums->y_at + i, pixels - i, count, vectors);
    }
}

#define FOR_PANEL(count, ...) \
    do { \
        if ((count) <= 2 || MOST_PANEL == 2) SPECIALIZE(vectors, count, 1, 2, __VA_ARGS__); \
        else SPECIALIZE(vectors, count, 3, 4, __VA_ARGS__); \
    } while (0)

/* Of the pixels from `first` on, `count` channels from `channel` on. y is where channel 0 goes. */
OUTLINE void epilogue_s8(const struct epilogue_state *f, const struct sums *sums, int64_t first,
                         char *y, int64_t channel, int64_t count){
#define EPILOGUE \
    FOR_PANEL((count + LANES - 1) / LANES, \
              epilogue_pixels(*f, sums, first, y, channel, count, vectors, rule))
    IF_QUICK_RULE(f -> rule, EPILOGUE) IF_RULE(f->rule, RULE_SIGNED, EPILOGUE)
        IF_RULE(f->rule, RULE_RESIDUAL, EPILOGUE) IF_RULE(f->rule, RULE_DOUBLE, EPILOGUE)
            IF_RULE(f->rule, RULE_FIXED, EPILOGUE)
#undef EPILOGUE
}

INLINE void wide_pixels(const struct epilogue_state *f, const struct output *output,
                        const struct sums *sums, char *y, int64_t channel, int64_t count,
                        const int vectors) {
    const int together = 4 / vectors;
    const int64_t pixels = sums->pixels, tabled = !!f->table;
    const struct limits to = limits_of(*output);
    const shorts zero = (shorts){0} + (int16_t)output->zero;
    const struct spline_state spline = tabled ? load_spline(f->table) : (struct spline_state){0};
    floats factors[4];
    UNROLL for (int v = 0; v < vectors; v++)
        factors[v] = LOAD(floats, f->factors + 4 * (channel + v * LANES));
    for (int64_t i = 0; i < pixels; i += together) {
        ints steps[4];
        UNROLL for (int j = 0; j < together * vectors; j++)
            steps[j] = rounded_within(
                CONVERT(sums->values[i * vectors + j], floats) * factors[j % vectors], to);
        shorts stored[2] = {narrow_pair(steps[0], steps[1]) + zero,
                            narrow_pair(steps[2], steps[vectors == 3 ? 2 : 3]) + zero};
        if (tabled) apply_spline(stored, &spline);
        UNROLL for (int p = 0; p < together; p++) {
            const int size = vectors == 1 ? VECTOR_BYTES / 2 : VECTOR_BYTES;
            if (p && i + p >= pixels) break;
            char *at = y + sums->y_at[i + p];
            const int whole = vectors > 2 ? size : 0;
            if (whole) STORE(at, stored[0]);
            store_first(at + whole, (char *)stored + p * size + whole, size, 2 * count - whole);
        }
    }
}

/* The same to 16 bits, for all the pixels. From sums of 32 bits, only RULE_FLOAT gives those. */
OUTLINE void epilogue_s16(const struct epilogue_state *f, const struct output *output,
                          const struct sums *sums, char *y, int64_t channel, int64_t count) {
    FOR_PANEL((count + LANES - 1) / LANES,
              wide_pixels(f, output, sums, y + 2 * channel, channel, count, vectors));
}
