/* Convolutions and matrix products.

   A tile is CONV_ROWS pixels by up to MOST_PANEL vectors of channels, and its sums stay in
   registers. A block of tiles is then finished (bias, scale, clamp) while it is still in the
   first-level cache. The input's zero point is folded into the bias. */
#pragma once
#include "common.h"

struct block {
    const char *x, *weights;
    const int32_t *taps;
    int64_t pixels, tap_count, depth;
    int64_t x_at[CONV_BLOCK], y_at[CONV_BLOCK];
    ints sums[CONV_BLOCK][MOST_PANEL];
};

INLINE int64_t weight_bytes(int64_t mode) {
    return mode == PAIRS ? VECTOR_BYTES / 2 : VECTOR_BYTES;
}

/* One pixel's step: `sums` gains the products of the input at `x` with a row of weights. */
INLINE void multiply_add(ints *sums, const char *x, const ints *w, const int vectors,
                         const int64_t mode) {
    const int64_t item = mode == DEPTHWISE_8 ? 1 : 2;
    ints values = splat(LOAD(int32_t, x));
    if (mode == QUADS && LANES == 16) values ^= (int32_t)0x80808080;
    UNROLL for (int v = 0; v < vectors; v++) {
        if (mode >= DEPTHWISE_8) values = load_values(x + v * LANES * item, item);
#if LANES != 8
        if (mode <= OFFSET_QUADS) sums[v] = dot_quads(sums[v], values, w[v]);
#endif
        if (mode > OFFSET_QUADS) sums[v] = dot_pairs(sums[v], values, w[v]);
    }
}

INLINE void sum_tiles(struct block *b, const int vectors, const int64_t mode) {
    const int64_t length = mode >= DEPTHWISE_8 ? 4 : 4 * b->depth;
    for (int64_t pixel = 0; pixel < b->pixels; pixel += CONV_ROWS) {
        const char *weights = b->weights, *x[CONV_ROWS];
        ints sums[CONV_ROWS][MOST_PANEL];
        UNROLL for (int row = 0; row < CONV_ROWS; row++) {
            x[row] = b->x + b->x_at[pixel + row];
            UNROLL for (int v = 0; v < vectors; v++)
                sums[row][v] = splat(0);
        }
        const int32_t *tap = b->taps, *last_tap = tap + b->tap_count;
        do {
            int64_t at = *tap, end = at + length;
            do {
                ints w[MOST_PANEL];
                UNROLL for (int v = 0; v < vectors; v++, weights += weight_bytes(mode))
                    w[v] = mode == PAIRS ? (ints)CONVERT(LOAD(half_bytes, weights), shorts)
                                         : LOAD(ints, weights);
                UNROLL for (int row = 0; row < CONV_ROWS; row++)
                    multiply_add(sums[row], x[row] + at, w, vectors, mode);
            } while ((at += 4) != end);
        } while (++tap != last_tap);
        UNROLL for (int row = 0; row < CONV_ROWS; row++) {
            UNROLL for (int v = 0; v < vectors; v++)
                b->sums[pixel + row][v] = sums[row][v];
        }
    }
}

INLINE void sum_panel(struct block *b, int64_t vectors, const int64_t mode) {
    if (vectors == 1) sum_tiles(b, 1, mode);
    else if (vectors == 2 || MOST_PANEL == 2) sum_tiles(b, 2, mode);
    else if (vectors == 3) sum_tiles(b, 3, mode);
    else sum_tiles(b, 4, mode);
}

OUTLINE void sum_block(struct block *b, int64_t vectors, int64_t mode) {
    if (mode == QUADS && LANES != 8) sum_panel(b, vectors, QUADS);
    else if (mode == OFFSET_QUADS && LANES == 16) sum_panel(b, vectors, OFFSET_QUADS);
    else if (mode == PAIRS) sum_panel(b, vectors, PAIRS);
    else if (mode == LONG_PAIRS) sum_panel(b, vectors, LONG_PAIRS);
    else if (mode == DEPTHWISE_8) sum_panel(b, vectors, DEPTHWISE_8);
    else sum_panel(b, vectors, DEPTHWISE_16);
}

/* Rows past the last pixel repeat it, so that every tile is whole. */
INLINE void place_block(struct block *b, struct grid g, int64_t pixel) {
    int64_t column = pixel % g.width, row = pixel / g.width % g.height,
            image = pixel / g.width / g.height;
    b->pixels = least(CONV_BLOCK, g.pixels - pixel);
    for (int64_t i = 0; i < b->pixels; column = 0) {
        int64_t x = image * g.x_image + row * g.x_row + column * g.x_pixel;
        int64_t y = image * g.y_image + row * g.y_row + column * g.y_pixel;
        for (int64_t end = least(b->pixels, i + g.width - column); i < end;
             i++, x += g.x_pixel, y += g.y_pixel)
            b->x_at[i] = x, b->y_at[i] = y;
        if (++row == g.height) row = 0, image++;
    }
    for (int64_t i = b->pixels; i % CONV_ROWS; i++) b->x_at[i] = b->x_at[i - 1];
}

INLINE struct scaling channel_scaling(const struct conv *s, char *const *spaces, int64_t channel) {
    ints factors = LOAD(ints, AT(s->factors) + 4 * channel);
    return scaling_of_lanes((floats)factors, factors, LOAD(ints, AT(s->shifts) + 4 * channel));
}

OUTLINE void finish_block(const struct conv *s, char *const *spaces, const struct block *b,
                          int64_t channel, int64_t vectors) {
    const struct limits to = limits_of(s->output);
    const int64_t pixels = b->pixels;
    FOR_OUTPUT(
        s->output, for (int64_t v = 0; v < vectors; v++, channel += LANES) {
            const struct scaling by = channel_scaling(s, spaces, channel);
            const ints bias = LOAD(ints, AT(s->bias) + 4 * channel);
            const int64_t count = s->channels - channel;
            char *y = AT(s->y) + channel * item;
            EITHER(
                full, count >= LANES, 1, 0, for (int64_t i = 0; i < pixels; i++) {
                    ints stored = stored_from_sum(b->sums[i][v] + bias, rule, by, to);
                    store_values(y + b->y_at[i], stored, item, full ? LANES : count & (LANES - 1));
                });
        });
}

/* Sums in parts that each fit 32 bits: whole taps where those are short, or else parts of one. */
OUTLINE void wide_block(const struct conv *s, char *const *spaces, struct block *b, int64_t channel,
                        int64_t vectors) {
    doubles totals[MOST_PANEL][CONV_BLOCK];
    const char *x = b->x;
    const int64_t pixels = b->pixels, taps_at_once = s->depth < s->flush ? s->flush / s->depth : 1;
    for (int64_t v = 0; v < vectors; v++)
        for (int64_t i = 0; i < pixels; i++)
            totals[v][i] = LOAD(doubles, AT(s->bias) + 8 * (channel + v * LANES));
    for (int64_t tap = 0; tap < s->tap_count; tap += taps_at_once)
        for (int64_t done = 0; done < s->depth; done += s->flush) {
            b->x = x + 4 * done;
            b->taps = (const int32_t *)AT(s->taps) + tap;
            b->tap_count = least(taps_at_once, s->tap_count - tap);
            b->depth = least(s->flush, s->depth - done);
            sum_block(b, vectors, s->mode);
            b->weights += b->tap_count * b->depth * vectors * weight_bytes(s->mode);
            for (int64_t v = 0; v < vectors; v++)
                for (int64_t i = 0; i < pixels; i++)
                    totals[v][i] += CONVERT(b->sums[i][v], doubles);
        }
    const struct output output = s->output;
    const struct limits to = limits_of(output);
    for (int64_t v = 0; v < vectors; v++, channel += LANES) {
        const struct scaling by = channel_scaling(s, spaces, channel);
        const int64_t count = s->channels - channel;
        char *y = AT(s->y) + channel * output.item;
        EITHER(rule, output.rule, RULE_FLOAT, RULE_FIXED_WIDE,
               for (int64_t i = 0; i < pixels; i++)
                   store_values(y + b->y_at[i], stored_from_wide_sum(totals[v][i], rule, by, to),
                                output.item, count));
    }
}

KERNEL(conv) {
    struct block b;
    const int64_t all_vectors = (s.channels + LANES - 1) / LANES,
                  panels = (all_vectors + s.panel - 1) / s.panel;
    const int64_t x_channel = s.mode == DEPTHWISE_8 ? 1 : s.mode == DEPTHWISE_16 ? 2 : 0;
    for (int64_t task = first; task < last; task++) {
        int64_t vector = task % panels * s.panel, vectors = least(s.panel, all_vectors - vector);
        if (task == first || !vector) place_block(&b, s.grid, task / panels * CONV_BLOCK);
        b.x = AT(s.x) + vector * LANES * x_channel;
        b.weights = AT(s.weights) + vector * s.tap_count * s.depth * weight_bytes(s.mode);
        if (s.flush) {
            wide_block(&s, spaces, &b, vector * LANES, vectors);
            continue;
        }
        b.taps = (const int32_t *)AT(s.taps), b.tap_count = s.tap_count, b.depth = s.depth;
        sum_block(&b, vectors, s.mode);
        finish_block(&s, spaces, &b, vector * LANES, vectors);
    }
}

KERNEL(pack) {
    const int64_t depth = (s.rows + 1) / 2, all_vectors = (s.columns + LANES - 1) / LANES;
    for (int64_t vector = first; vector < last; vector++) {
        int64_t start = vector - vector % s.panel, vectors = least(s.panel, all_vectors - start);
        const char *x = AT(s.x) + vector * LANES;
        char *y = AT(s.y) + (start * depth + vector - start) * VECTOR_BYTES;
        for (int64_t row = 0; row < s.rows; row += 2, y += vectors * VECTOR_BYTES) {
            ints pairs = (load_values(x + row * s.columns, 1) - (int32_t)s.zero) & 0xFFFF;
            if (row + 1 < s.rows)
                pairs |= (load_values(x + (row + 1) * s.columns, 1) - (int32_t)s.zero) << 16;
            STORE(y, pairs);
        }
    }
}

/* Four rows at a time share each converted vector of b. Rows past the last repeat it. */
KERNEL(matmul) {
    enum { ROWS = 4 };
    const struct scaling by = scaling_of(s.factor);
    const struct limits to = limits_of(s.output);
    const int64_t item = s.output.item;
    for (int64_t row = first; row < last; row += ROWS)
        for (int64_t column = 0; column < s.columns; column += LANES) {
            const char *a[ROWS], *b = AT(s.b) + column * item;
            doubles sums[ROWS];
            UNROLL for (int r = 0; r < ROWS; r++)
                a[r] = AT(s.a) + least(row + r, last - 1) * s.depth * item, sums[r] = (doubles){0};
            EITHER(
                size, item, 1, 2, for (int64_t k = 0; k < s.depth; k++, b += s.columns * size) {
                    const doubles values =
                        CONVERT(load_values(b, size) - (int32_t)s.b_zero, doubles);
                    UNROLL for (int r = 0; r < ROWS; r++)
                        sums[r] += values * (double)(load_value(a[r] + k * size, size) - s.a_zero);
                });
            for (int r = 0; r < least(ROWS, last - row); r++) {
                ints stored = stored_from_wide_sum(sums[r], s.output.rule, by, to);
                store_values(AT(s.y) + ((row + r) * s.columns + column) * item, stored, item,
                             s.columns - column);
            }
        }
}
