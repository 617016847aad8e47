/* From a convolution's sums to its 8-bit output: bias, scale, clamp, and perhaps a table. */
#pragma once
#include "common.h"

#define FOR_FINISH(finish, ...) \
    do { \
        if ((finish).output.rule == RULE_RECTIFIED) { \
            const int64_t rule = RULE_RECTIFIED; \
            __VA_ARGS__; \
        } else { \
            EITHER(rule, (finish).output.rule, RULE_FLOAT, RULE_FIXED, __VA_ARGS__); \
        } \
    } while (0)

/* What one vector of channels needs. Each rule uses a part. */
struct channel_factors {
    struct scaling by;
    ints bias, shift;
    half_longs even, odd;
};

INLINE struct scaling channel_scaling(const struct finish *f, char *const *spaces,
                                      int64_t channel) {
    ints factors = LOAD(ints, AT(f->factors) + 4 * channel);
    return scaling_of_lanes((floats)factors, factors, LOAD(ints, AT(f->shifts) + 4 * channel));
}

INLINE struct channel_factors factors_at(const struct finish *f, char *const *spaces,
                                         int64_t channel, int64_t rule) {
    struct channel_factors k = {.by = channel_scaling(f, spaces, channel)};
    if (rule == RULE_RECTIFIED) {
        k.shift = LOAD(ints, AT(f->shifts) + 4 * channel);
        k.even = LOAD(half_longs, AT(f->bias) + 8 * channel);
        k.odd = LOAD(half_longs, AT(f->bias) + 8 * channel + VECTOR_BYTES);
    } else {
        k.bias = LOAD(ints, AT(f->bias) + 4 * channel);
    }
    return k;
}

INLINE ints steps_from_sum(ints sum, const struct channel_factors *k, int64_t rule) {
    if (rule == RULE_RECTIFIED)
        return high_sums(sum, k->by.multiplier, k->even, k->odd) >> k->shift;
    if (rule == RULE_FIXED) return scale_fixed(sum + k->bias, k->by);
    return round_to_ints(CONVERT(sum + k->bias, floats) * k->by.real);
}

/* With 8 lanes a table takes so many registers that it is better left to a step of its own. */
INLINE const char *table_of(const struct finish *f, char *const *spaces) {
    return LANES != 8 && f->tabled ? AT(f->table) : 0;
}

/* Sums of `pixels` pixels, each of as many vectors as the panel has, and their offsets in y. */
struct sums {
    int64_t pixels, y_at[CONV_BLOCK];
    ints values[CONV_BLOCK * MOST_PANEL];
};

/* Four vectors make one of bytes, so a thin panel does several pixels at once. */
INLINE void finish_pixels(const struct finish *f, char *const *spaces, const struct sums *sums,
                          char *y, int64_t channel, int64_t count, const int vectors,
                          const int64_t rule) {
    const int together = 4 / vectors, width = VECTOR_BYTES / together;
    const struct byte_limits to = byte_limits_of(f->output);
    const char *table = table_of(f, spaces);
    const int64_t pixels = sums->pixels;
    const int8_t flip = f->flip;
    struct channel_factors k[4];
    UNROLL for (int v = 0; v < vectors; v++)
        k[v] = factors_at(f, spaces, channel + v * LANES, rule);
    for (int64_t i = 0; i < pixels; i += together) {
        ints steps[4];
        UNROLL for (int j = 0; j < 4; j++)
            steps[j] = j < together * vectors
                           ? steps_from_sum(sums->values[i * vectors + j], k + j % vectors, rule)
                           : steps[j - 1];
        bytes stored = in_order(stored_bytes(steps, rule, to));
        if (table) stored = lookup_bytes(table, stored);
        stored ^= flip;
        UNROLL for (int p = 0; p < together; p++)
            if (!p || i + p < pixels)
                store_first(y + sums->y_at[i + p], (char *)&stored + p * width, width, count);
    }
}

#define FOR_PANEL(count, ...) \
    do { \
        if ((count) <= 2 || MOST_PANEL == 2) EITHER(vectors, count, 1, 2, __VA_ARGS__); \
        else EITHER(vectors, count, 3, 4, __VA_ARGS__); \
    } while (0)

/* `count` channels from `channel` on. y is where channel 0 goes. */
OUTLINE void finish_bytes(const struct finish *f, char *const *spaces, const struct sums *sums,
                          char *y, int64_t channel, int64_t count) {
    FOR_FINISH(
        *f, FOR_PANEL((count + LANES - 1) / LANES,
                      finish_pixels(f, spaces, sums, y + channel, channel, count, vectors, rule)));
}
