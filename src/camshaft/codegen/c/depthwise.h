/* 8-bit depthwise convolutions.

   The bytes under several taps are zipped, so that a lane holds one channel's and a dot product
   sums them. Zipping deals the channels out to four vectors, and `stored_bytes` collects them. */
#pragma once
#include "epilogue.h"
#include "wide_depthwise.h"

enum { ZIPPED_TAPS = LANES == 8 ? 2 : 4 };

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
    const int64_t groups = (s->tap_count + ZIPPED_TAPS - 1) / ZIPPED_TAPS;
    struct column c;
    c.weights = (const ints *)AT(s->weights) + at / VECTOR_BYTES * groups * 4;
    c.epilogue = load_epilogue(&s->epilogue, spaces);
    UNROLL for (int j = 0; j < 4; j++) {
        c.k[j] = factors_at(&c.epilogue, at + j * LANES, rule);
        c.bias[j] = LOAD(ints, c.epilogue.bias + 4 * (at + j * LANES));
    }
    return c;
}

INLINE void store_sums(char *y, ints *sums, const struct column *c, int64_t count, int64_t rule) {
    UNROLL for (int j = 0; j < 4; j++)
        sums[j] = steps_from_sum(sums[j], &c->epilogue, c->k + j, 0, rule);
    const bytes stored = table_and_flip(&c->epilogue, stored_bytes(sums, c->epilogue.to));
    store_first(y, (const char *)&stored, VECTOR_BYTES, count);
}

/* Any window. `known` is the count of taps where the loop is made for it, or else 0. */
INLINE void along_rows(const struct depthwise s, char *const *spaces, const char *x_row, char *y,
                       int64_t rows, int64_t at, const int known, const int64_t rule) {
    const struct column c = column_at(&s, spaces, at, rule);
    const int32_t *taps = (const int32_t *)AT(s.taps);
    const int8_t flip = known == 9 ? 0 : s.x_flip;
    for (; rows; rows--, x_row += s.grid.x_row, y += s.grid.y_row) {
        const char *x = x_row;
        for (int64_t done = at; done < s.grid.y_row; done += s.grid.y_pixel, x += s.grid.x_pixel) {
            ints sums[4] = {c.bias[0], c.bias[1], c.bias[2], c.bias[3]};
            const ints *weights = c.weights;
            UNROLL for (int tap = 0; tap < known; tap += ZIPPED_TAPS, weights += 4)
                add_taps(sums, zip_taps(x, taps + tap, known - tap, flip), weights);
            for (int64_t tap = 0; !known && tap < s.tap_count; tap += ZIPPED_TAPS, weights += 4)
                add_taps(sums, zip_taps(x, taps + tap, ZIPPED_TAPS, flip), weights);
            store_sums(y + done, sums, &c, least(s.grid.y_pixel - at, s.grid.y_row - done), rule);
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
        else if (LANES == 8 && s.tap_count == 9 && !s.x_flip)
            along_rows(s, spaces, x + at, y, rows, at, 9, rule);
        else
            SPECIALIZE(known, s.tap_count, 1, 0,
                       along_rows(s, spaces, x + at, y, rows, at, known, rule));
}

LARGE_KERNEL(depthwise) {
    for (int64_t rows; first < last; first += rows) {
        const int64_t row = first % s->grid.height;
        const char *x = AT(s->x) + first / s->grid.height * s->grid.x_image + row * s->grid.x_row;
        char *y = AT(s->y) + first * s->grid.y_row;
        rows = least(least(s->tile_rows, last - first), s->grid.height - row);
#define ROW_TILE depthwise_tile(*s, spaces, x, y, rows, rule)
        if (s->epilogue.output.item == 2) wide_depthwise_tile(s, spaces, x, y, rows);
        else IF_QUICK_RULE(s->epilogue.output.rule, ROW_TILE)
        else SPECIALIZE(rule, s->epilogue.output.rule, RULE_SIGNED, RULE_FIXED, ROW_TILE);
#undef ROW_TILE
    }
}
