/* 8-bit depthwise convolutions.

   The bytes under several taps are zipped, so that a lane holds one channel's and a dot product
   sums them. Zipping deals the channels out to four vectors, and `stored_bytes` collects them. */
#pragma once
#include "epilogue.h"
#include "wide_depthwise.h"

enum { ZIPPED_TAPS = LANES == 8 ? 2 : 4, SHARING_ROWS = LANES == 8 ? 2 : 4 };

struct zipped {
    ints parts[4];
};

/* Of `count` taps. The weights of those that are missing are 0. */
INLINE struct zipped zip_taps(const char *x, const int32_t *taps, const int count, int8_t flip) {
    bytes values[4];
    struct zipped z;
    UNROLL for (int i = 0; i < ZIPPED_TAPS; i++)
        values[i] = i < count ? LOAD(bytes, x + taps[i]) ^ flip : values[i - 1];
    UNROLL for (int j = 0; j < 4; j++) {
        const bytes pairs = zip_bytes(values[0], values[1], j / 2);
        z.parts[j] = LANES == 8 ? (ints)zip_bytes(pairs, (bytes){0}, j % 2)
                                : zip_pairs(pairs, zip_bytes(values[2], values[3], j / 2), j % 2);
    }
    return z;
}

INLINE void add_taps(ints *sums, struct zipped z, const ints *weights) {
    UNROLL for (int j = 0; j < 4; j++)
#if LANES == 8
        sums[j] = dot2_16bit(sums[j], z.parts[j], weights[j]);
#else
        sums[j] = dot4_8bit(sums[j], z.parts[j], weights[j]);
#endif
}

/* All that one vector of a period needs. */
struct column {
    const ints *weights;
    struct epilogue_state epilogue;
    struct channel_factors k[4];
    ints bias[4];
};

INLINE struct column column_at(const struct depthwise *s, char *const *spaces, int64_t at,
                               int64_t rule) {
    struct column c;
    c.weights = (const ints *)AT(s->weights) + at / VECTOR_BYTES * s->weight_vectors;
    c.epilogue = load_epilogue(&s->epilogue, spaces);
    UNROLL for (int j = 0; j < 4; j++) {
        c.k[j] = factors_at(&c.epilogue, at + j * LANES, rule);
        c.bias[j] = LOAD(ints, c.epilogue.bias + 4 * (at + j * LANES));
    }
    return c;
}

#define FOR_DEPTHWISE_RULE(value, ...) \
    IF_QUICK_RULE(value, __VA_ARGS__) \
    else SPECIALIZE(rule, value, RULE_SIGNED, RULE_FIXED, __VA_ARGS__)

INLINE void store_vector(char *y, const ints *steps, const struct epilogue_state *f,
                         int64_t count) {
    const bytes stored = table_and_flip(f, stored_bytes(steps, f->to));
    store_first(y, (const char *)&stored, VECTOR_BYTES, count);
}

INLINE void store_sums(char *y, ints *sums, const struct column *c, int64_t count, int64_t rule) {
    UNROLL for (int j = 0; j < 4; j++)
        sums[j] = steps_from_sum(sums[j], &c->epilogue, c->k + j, 0, rule);
    store_vector(y, sums, &c->epilogue, count);
}

/* A window of one tap. */
INLINE void along_rows(const struct depthwise s, char *const *spaces, const char *x_row, char *y,
                       int64_t rows, int64_t at, const int64_t rule) {
    const struct column c = column_at(&s, spaces, at, rule);
    const ints weights[4] = {c.weights[0], c.weights[1], c.weights[2], c.weights[3]};
    const int32_t tap = 0;
    for (; rows; rows--, x_row += s.grid.x_row, y += s.grid.y_row) {
        const char *x = x_row;
        for (int64_t done = at; done < s.grid.y_row; done += s.grid.y_pixel, x += s.grid.x_pixel) {
            ints sums[4] = {c.bias[0], c.bias[1], c.bias[2], c.bias[3]};
            add_taps(sums, zip_taps(x, &tap, 1, s.x_flip), weights);
            store_sums(y + done, sums, &c, least(s.grid.y_pixel - at, s.grid.y_row - done), rule);
        }
    }
}

/* Taps that are zipped together, and the offset of each row's weights for them, or else -1. */
struct tap_group {
    int32_t taps[ZIPPED_TAPS], weights[SHARING_ROWS];
};

/* The sums of SHARING_ROWS outputs, one below the other. What their windows share is zipped once.
 */
INLINE void shared_sums(ints *sums, const char *x, const struct tap_group *group, int64_t count,
                        const char *weights, const ints *bias) {
    UNROLL for (int i = 0; i < 4 * SHARING_ROWS; i++)
        sums[i] = bias[i % 4];
    ROLLED do {
        const struct zipped z = zip_taps(x, group->taps, ZIPPED_TAPS, 0);
        UNROLL for (int row = 0; row < SHARING_ROWS; row++)
            if (__builtin_expect(group->weights[row] >= 0, 1))
                add_taps(sums + 4 * row, z, (const ints *)(weights + group->weights[row]));
    } while (group++, --count);
}

INLINE void scale_block(ints *sums, const struct epilogue_state *f, int64_t at,
                        const int64_t rule) {
    UNROLL for (int j = 0; j < 4; j++) {
        const struct channel_factors k = factors_at(f, at + j * LANES, rule);
        UNROLL for (int row = 0; row < SHARING_ROWS; row++)
            sums[4 * row + j] = steps_from_sum(sums[4 * row + j], f, &k, 0, rule);
    }
}

/* Any window. `below` counts the image's rows from here on, as the last block starts early. */
OUTLINE void in_blocks(const struct depthwise *s, char *const *spaces, const char *x_row, char *y,
                       int64_t rows, int64_t below, int64_t at) {
    const struct epilogue_state f = load_epilogue(&s->epilogue, spaces);
    const struct grid g = s->grid;
    const struct tap_group *groups = (const struct tap_group *)AT(s->taps);
    const char *weights = AT(s->weights) + at * s->weight_vectors;
    for (int64_t row = 0; row < rows; row += SHARING_ROWS) {
        const int64_t top = least(row, below - least(SHARING_ROWS, g.height));
        const char *x = x_row + top * g.x_row;
        for (int64_t done = at; done < g.y_row; done += g.y_pixel, x += g.x_pixel) {
            ints sums[4 * SHARING_ROWS];
            shared_sums(sums, x, groups, s->tap_count, weights, (const ints *)(f.bias + 4 * at));
            FOR_DEPTHWISE_RULE(f.rule, scale_block(sums, &f, at, rule));
            UNROLL for (int i = 0; i < SHARING_ROWS; i++)
                if (top + i >= row && top + i < rows)
                    store_vector(y + (top + i) * g.y_row + done, sums + 4 * i, &f,
                                 least(g.y_pixel - at, g.y_row - done));
        }
    }
}

/* A 3x3 window, whose rows are zipped once and kept for the outputs below. */
INLINE void down_columns(const struct depthwise s, char *const *spaces, const char *top, char *y,
                         int64_t rows, int64_t at, const int stride, const int64_t rule) {
    const struct column c = column_at(&s, spaces, at, rule);
    const int32_t *all = (const int32_t *)AT(s.taps), taps[3] = {0, all[1], all[2]}, down = all[4];
    for (int64_t done = at; done < s.grid.y_row; done += s.grid.y_pixel, top += s.grid.x_pixel) {
        const int64_t count = least(s.grid.y_pixel - at, s.grid.y_row - done);
        const char *x = top;
        struct zipped upper = zip_taps(x, taps, 3, 0), middle = upper;
        if (stride == 1) middle = zip_taps(x += down, taps, 3, 0);
        for (int64_t row = 0; row < rows; row++) {
            ints sums[4] = {c.bias[0], c.bias[1], c.bias[2], c.bias[3]};
            add_taps(sums, upper, c.weights);
            if (stride == 2) middle = zip_taps(x += down, taps, 3, 0);
            add_taps(sums, middle, c.weights + 4);
            const struct zipped lower = zip_taps(x += down, taps, 3, 0);
            add_taps(sums, lower, c.weights + 8);
            store_sums(y + row * s.grid.y_row + done, sums, &c, count, rule);
            upper = stride == 1 ? middle : lower, middle = lower;
        }
    }
}

INLINE void depthwise_tile(const struct depthwise s, char *const *spaces, const char *x, char *y,
                           int64_t rows, const int64_t rule) {
    for (int64_t at = 0; at < s.grid.y_pixel; at += VECTOR_BYTES)
        if (LANES != 8 && s.slide)
            SPECIALIZE(stride, s.slide, 1, 2,
                       down_columns(s, spaces, x + at, y, rows, at, stride, rule));
        else along_rows(s, spaces, x + at, y, rows, at, rule);
}

LARGE_KERNEL(depthwise) {
    for (int64_t rows; first < last; first += rows) {
        const int64_t row = first % s->grid.height;
        const char *x = AT(s->x) + first / s->grid.height * s->grid.x_image + row * s->grid.x_row;
        char *y = AT(s->y) + first * s->grid.y_row;
        rows = least(least(s->tile_rows, last - first), s->grid.height - row);
        if (s->epilogue.output.item == 2) wide_depthwise_tile(s, spaces, x, y, rows);
        else if (s->tap_count && !s->slide)
            for (int64_t at = 0; at < s->grid.y_pixel; at += VECTOR_BYTES)
                in_blocks(s, spaces, x + at, y, rows, s->grid.height - row, at);
        else
            FOR_DEPTHWISE_RULE(s->epilogue.output.rule,
                               depthwise_tile(*s, spaces, x, y, rows, rule));
    }
}
