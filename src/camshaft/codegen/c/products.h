/* Convolutions and matrix products.

   A tile is CONV_ROWS pixels by up to MOST_PANEL vectors of channels, and its sums stay in
   registers. A block of tiles is then finished (bias, scale, clamp) while it is still in the
   first-level cache. The input's zero point is folded into the bias. */
#pragma once
#include "finish.h"

/* `ahead` runs through the next panel's weights, to fetch them. It may pass their end. */
struct window {
    const char *weights;
    uintptr_t ahead;
    const int32_t *taps;
    int64_t tap_count, depth;
};

struct block {
    const char *x;
    struct window window;
    int64_t x_at[CONV_BLOCK];
    struct sums sums;
};

INLINE int64_t weight_bytes(int64_t mode) {
    return mode == PAIRS ? VECTOR_BYTES / 2 : VECTOR_BYTES;
}

/* One pixel's step: `sums` gains the products of the input at `x` with a row of weights. */
INLINE void multiply_add(ints *sums, const char *x, const ints *w, const int vectors,
                         const int64_t mode) {
    ints values = splat(LOAD(int32_t, x));
    if (mode == QUADS && LANES == 16) values ^= sign_bits();
    UNROLL for (int v = 0; v < vectors; v++) {
        if (mode == SINGLES) values = load_values(x + v * LANES * 2, 2);
#if LANES != 8
        if (mode <= OFFSET_QUADS) sums[v] = dot_quads(sums[v], values, w[v]);
#endif
        if (mode > OFFSET_QUADS) sums[v] = dot_pairs(sums[v], values, w[v]);
    }
}

INLINE void sum_tile(ints *to, const char *const *x, struct window *window, const int rows,
                     const int vectors, const int64_t mode) {
    const int64_t length = mode == SINGLES ? 4 : 4 * window->depth;
    const int32_t *tap = window->taps, *last_tap = tap + window->tap_count;
    const char *weights = window->weights;
    ints sums[CONV_ROWS][4];
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int v = 0; v < vectors; v++)
            sums[row][v] = splat(0);
    }
    do {
        int64_t at = *tap, end = at + length;
        do {
            ints w[4];
            if (vectors == MOST_PANEL && rows == CONV_ROWS)
                __builtin_prefetch((void *)(window->ahead += vectors * weight_bytes(mode) / 8), 0,
                                   2);
            UNROLL for (int v = 0; v < vectors; v++, weights += weight_bytes(mode))
                w[v] = mode == PAIRS ? (ints)CONVERT(LOAD(half_bytes, weights), shorts)
                                     : LOAD(ints, weights);
            UNROLL for (int row = 0; row < rows; row++)
                multiply_add(sums[row], x[row] + at, w, vectors, mode);
        } while ((at += 4) != end);
    } while (++tap != last_tap);
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int v = 0; v < vectors; v++)
            to[row * vectors + v] = sums[row][v];
    }
}

/* Covers `count` with tiles of a constant number of `rows`. The last may have one too many. */
#define FOR_ROWS(start, count, most, ...) \
    do { \
        int64_t start = 0; \
        for (const int rows = most; start + rows <= (count) + 1; start += rows) __VA_ARGS__; \
        for (const int rows = 4; start + rows <= (count) + 1; start += rows) __VA_ARGS__; \
        for (const int rows = 1; start < (count); start += rows) __VA_ARGS__; \
    } while (0)

INLINE void sum_tiles(struct block *b, const int vectors, const int64_t mode) {
    const int64_t pixels = b->sums.pixels;
    struct window window = b->window;
    FOR_ROWS(pixel, pixels, CONV_ROWS, {
        const char *x[CONV_ROWS];
        UNROLL for (int row = 0; row < rows; row++)
            x[row] = b->x + b->x_at[pixel + row];
        sum_tile(b->sums.values + pixel * vectors, x, &window, rows, vectors, mode);
    });
}

OUTLINE void sum_block(struct block *b, int64_t panel, int64_t mode) {
    if (mode == QUADS && LANES != 8) FOR_PANEL(panel, sum_tiles(b, vectors, QUADS));
    else if (mode == OFFSET_QUADS && LANES == 16)
        FOR_PANEL(panel, sum_tiles(b, vectors, OFFSET_QUADS));
    else if (mode == PAIRS) FOR_PANEL(panel, sum_tiles(b, vectors, PAIRS));
    else if (mode == LONG_PAIRS) FOR_PANEL(panel, sum_tiles(b, vectors, LONG_PAIRS));
    else FOR_PANEL(panel, sum_tiles(b, vectors, SINGLES));
}

/* A row past the last pixel repeats it, so that every tile is whole. */
INLINE void place_block(struct block *b, struct grid g, int64_t pixel) {
    int64_t column = pixel % g.width, row = pixel / g.width % g.height,
            image = pixel / g.width / g.height;
    const int64_t pixels = b->sums.pixels = least(CONV_BLOCK, g.pixels - pixel);
    for (int64_t i = 0; i < pixels; column = 0) {
        int64_t x = image * g.x_image + row * g.x_row + column * g.x_pixel;
        int64_t y = image * g.y_image + row * g.y_row + column * g.y_pixel;
        for (int64_t end = least(pixels, i + g.width - column); i < end;
             i++, x += g.x_pixel, y += g.y_pixel)
            b->x_at[i] = x, b->sums.y_at[i] = y;
        if (++row == g.height) row = 0, image++;
    }
    if (pixels < CONV_BLOCK) b->x_at[pixels] = b->x_at[pixels - 1];
}

/* Only RULE_FLOAT has 16-bit outputs from 32-bit sums. */
OUTLINE void finish_shorts(const struct conv *s, char *const *spaces, const struct sums *sums,
                           int64_t channel, int64_t vectors) {
    const struct limits to = limits_of(s->finish.output);
    const int64_t pixels = sums->pixels;
    for (int64_t v = 0; v < vectors; v++, channel += LANES) {
        const struct channel_factors k = factors_at(&s->finish, spaces, channel, RULE_FLOAT);
        const int64_t count = s->channels - channel;
        char *y = AT(s->y) + channel * 2;
        for (int64_t i = 0; i < pixels; i++) {
            const ints sum = sums->values[i * vectors + v] + k.bias;
            store_values(y + sums->y_at[i], stored_from_sum(sum, RULE_FLOAT, k.by, to), 2, count);
        }
    }
}

/* Sums in parts that each fit 32 bits: whole taps where those are short, or else parts of one. */
OUTLINE void wide_block(const struct conv *s, char *const *spaces, struct block *b, int64_t channel,
                        int64_t vectors) {
    doubles totals[MOST_PANEL][CONV_BLOCK];
    struct window *window = &b->window;
    const char *x = b->x;
    const int64_t pixels = b->sums.pixels,
                  taps_at_once = s->depth < s->flush ? s->flush / s->depth : 1;
    for (int64_t v = 0; v < vectors; v++)
        for (int64_t i = 0; i < pixels; i++)
            totals[v][i] = LOAD(doubles, AT(s->finish.bias) + 8 * (channel + v * LANES));
    for (int64_t tap = 0; tap < s->tap_count; tap += taps_at_once)
        for (int64_t done = 0; done < s->depth; done += s->flush) {
            b->x = x + 4 * done;
            window->taps = (const int32_t *)AT(s->taps) + tap;
            window->tap_count = least(taps_at_once, s->tap_count - tap);
            window->depth = least(s->flush, s->depth - done);
            sum_block(b, vectors, s->mode);
            window->weights += window->tap_count * window->depth * vectors * weight_bytes(s->mode);
            for (int64_t v = 0; v < vectors; v++)
                for (int64_t i = 0; i < pixels; i++)
                    totals[v][i] += CONVERT(b->sums.values[i * vectors + v], doubles);
        }
    const struct output output = s->finish.output;
    const struct limits to = limits_of(output);
    for (int64_t v = 0; v < vectors; v++, channel += LANES) {
        const struct scaling by = channel_scaling(&s->finish, spaces, channel);
        const int64_t count = s->channels - channel;
        char *y = AT(s->y) + channel * output.item;
        EITHER(rule, output.rule, RULE_FLOAT, RULE_FIXED_WIDE,
               for (int64_t i = 0; i < pixels; i++) store_values(
                   y + b->sums.y_at[i], stored_from_wide_sum(totals[v][i], rule, by, to),
                   output.item, count));
    }
}

KERNEL(conv) {
    struct block b;
    const int64_t width = s.panel * LANES, panels = (s.channels + width - 1) / width,
                  vector_bytes = s.tap_count * s.depth * weight_bytes(s.mode);
    for (int64_t task = first, channel = first % panels * width; task < last; task++) {
        const int64_t count = least(width, s.channels - channel),
                      vectors = (count + LANES - 1) / LANES;
        const char *weights = AT(s.weights) + channel / LANES * vector_bytes;
        if (task == first || !channel) place_block(&b, s.grid, task / panels * CONV_BLOCK);
        b.x = AT(s.x) + (s.mode == SINGLES ? 2 * channel : 0);
        b.window = (struct window){weights, (uintptr_t)weights + vectors * vector_bytes,
                                   (const int32_t *)AT(s.taps), s.tap_count, s.depth};
        if (s.flush) {
            wide_block(&s, spaces, &b, channel, vectors);
        } else {
            sum_block(&b, vectors, s.mode);
            if (s.finish.output.item == 2) finish_shorts(&s, spaces, &b.sums, channel, vectors);
            else finish_bytes(&s.finish, spaces, &b.sums, AT(s.y), channel, count);
        }
        if ((channel += width) >= s.channels) channel = 0;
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

/* Each sum feeds another, so that the compiler can skip none. */
KERNEL(peak) {
    ints sums[PEAK_SUMS], w = LOAD(ints, AT(s.y));
    UNROLL for (int i = 0; i < PEAK_SUMS; i++)
        sums[i] = w + i;
    for (; first < last; first++) {
        UNROLL for (int i = 0; i < PEAK_SUMS; i++)
#if LANES == 8
            sums[i] = dot_pairs(sums[i], sums[(i + 1) % PEAK_SUMS], w);
#else
            sums[i] = dot_quads(sums[i], sums[(i + 1) % PEAK_SUMS], w);
#endif
    }
    UNROLL for (int i = 0; i < PEAK_SUMS; i++)
        w ^= sums[i];
    STORE(AT(s.y), w);
}
