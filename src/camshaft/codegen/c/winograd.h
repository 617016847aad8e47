/* 3x3 convolutions by Winograd's F(2, 3) and F(4, 3), in whole numbers.

   The transforms are scaled to have no fractions, so each sum comes out times 4 or 576, modulo
   2^32. As 9 has an inverse there, that gives the sum itself if it is under 2^29 or 2^25.

   A 16-bit value is 256 times its high byte, plus its low byte less 128, plus 128. Each of its
   image's tiles therefore comes twice: for the low bytes, and then for the high ones. */
#pragma once
#include "crossed.h"
#include "gemm.h"

enum { INVERSE_OF_9 = 0x38E38E39 };

/* In place, on the `size` + 2 values that lie `step` apart. */
INLINE void transform_input(shorts *d, const int step, const int size) {
    const shorts a = d[0], b = d[step], c = d[2 * step], e = d[3 * step];
    if (size == 2) {
        d[0] = a - c, d[step] = b + c, d[2 * step] = c - b, d[3 * step] = b - e;
        return;
    }
    const shorts f = d[4 * step], even = f - c, odd = e - b;
    const shorts far_even = f - c * 4, far_odd = e - b * 4;
    d[0] = (a - c) * 4 + even, d[5 * step] = d[5 * step] - e - odd * 4;
    d[step] = far_even + far_odd, d[2 * step] = far_even - far_odd;
    d[3 * step] = even + odd * 2, d[4 * step] = even - odd * 2;
}

/* From `size` + 2 values to `size`. */
INLINE void transform_output(ints *y, const int y_step, const ints *m, const int size) {
    const ints even = m[1] + m[2], odd = m[1] - m[2];
    if (size == 2) {
        y[0] = m[0] + even, y[y_step] = odd - m[3];
        return;
    }
    const ints far_even = m[3] + m[4], far_odd = (m[3] - m[4]) * 2;
    y[0] = m[0] + even + far_even, y[y_step] = odd + far_odd;
    y[2 * y_step] = even + far_even * 4, y[3 * y_step] = odd + (far_odd + m[5]) * 4;
}

INLINE struct position corner_of(const struct tiles *t, char *const *spaces, uint32_t tile) {
    tile >>= t->wide;
    const uint32_t columns = t->column_count, rows = t->row_count, line = tile / columns;
    return (struct position){line / rows, ((const int32_t *)AT(t->rows))[line % rows],
                             ((const int32_t *)AT(t->columns))[tile % columns]};
}

/* Bit i is set if pixel i of a tile's span lies in the image. */
INLINE int within(int64_t start, int64_t step, int64_t length, const int span) {
    int bits = 0;
    UNROLL for (int i = 0; i < span; i++)
        bits |= ((uint64_t)(start + i * step) < (uint64_t)length) << i;
    return bits;
}

/* One vector of channels. `corner` may lie outside the image, so it is no pointer. If the values
   are `wide`, a `shift` of 8 takes their low bytes. */
INLINE void transform_vector(char *y, uintptr_t corner, int64_t down, int64_t across,
                             int64_t point_bytes, int rows, int columns, const bytes *fill,
                             const int wide, int shift, const int size) {
    const int span = size + 2;
    shorts d[36];
    UNROLL for (int i = 0; i < span; i++) {
        const int present = rows >> i & 1 ? columns : 0;
        uintptr_t x = corner;
        UNROLL for (int j = 0; j < span; j++) {
            uintptr_t from = x;
            if (fill) ADVANCE(from, present >> j & 1 ? 0 : (uintptr_t)fill - x);
            d[i * span + j] = wide ? (LOAD(shorts, (const char *)from) ^ 128) << shift >> 8
                                   : CONVERT(LOAD(half_bytes, (const char *)from), shorts);
            ADVANCE(x, across);
        }
        ADVANCE(corner, down);
        transform_input(d + i * span, 1, size);
    }
    UNROLL for (int j = 0; j < span; j++) {
        transform_input(d + j, span, size);
        UNROLL for (int i = 0; i < span; i++) {
            STORE(y, d[i * span + j]);
            if (i + j < 2 * span - 2) ADVANCE(y, point_bytes);
        }
    }
}

INLINE void transform_tile(const struct image s, const struct tiles t, const char *x, char *y,
                           struct position at, const bytes *fill, int shift, const int size) {
    const int64_t top = at.row - s.top, left = at.column - s.left, pixel = s.channels << t.wide,
                  down = t.row_step * s.width * pixel, across = t.column_step * pixel;
    const int rows = within(top, t.row_step, s.height, size + 2),
              columns = within(left, t.column_step, s.width, size + 2);
    const uintptr_t corner = (uintptr_t)x + ((at.image * s.height + top) * s.width + left) * pixel;
    for (uint64_t done = 0; done < 2 * (uint64_t)s.channels; done += VECTOR_BYTES) {
        char *to = y + done / WINOGRAD_CHUNK * t.chunk_bytes + done % WINOGRAD_CHUNK;
        if (t.wide)
            transform_vector(to, corner + done, down, across, t.point_bytes, rows, columns, fill, 1,
                             shift, size);
        else
            SPECIALIZE(whole, (rows & columns) == (4 << size) - 1, 1, 0,
                       transform_vector(to, corner + done / 2, down, across, t.point_bytes, rows,
                                        columns, whole ? 0 : fill, 0, 0, size));
    }
}

/* y is where tile 0 goes, and that is tile `start` of the image. */
OUTLINE void transform_tiles(const struct image s, const struct tiles t, char *const *spaces,
                             const char *x, char *y, int64_t start, int64_t first, int64_t last) {
    const bytes fill = (bytes)((shorts){0} + (int16_t)(t.wide ? s.fill : (uint8_t)s.fill * 0x101));
    for (int64_t tile = first; tile < last; tile++) {
        const struct position at = corner_of(&t, spaces, start + tile);
        SPECIALIZE(size, t.size, 2, 4,
                   transform_tile(s, t, x, y + tile * WINOGRAD_CHUNK, at, &fill,
                                  (start + tile) % 2 ? 0 : 8, size));
        if (LANES == 16 && t.surpluses) sum_surpluses(t, y, (s.channels + 1) / 2, tile);
    }
}

KERNEL(winograd_input) {
    transform_tiles(s.image, s.tiles, spaces, AT(s.x), AT(s.y), s.tiles.start, first, last);
}

/* The products of some tiles at one point. Their inputs lie side by side, a chunk at a time. */
INLINE void multiply_tiles(ints *to, const char *x, const char *weights, uintptr_t *ahead,
                           int64_t depth, int64_t chunk_bytes, const int rows, const int vectors) {
    ints sums[MOST_SUMS];
    UNROLL for (int i = 0; i < rows * vectors; i++)
        sums[i] = splat(0);
    do {
        const char *at = x, *end = x + least(4 * depth, WINOGRAD_CHUNK);
        do {
            __builtin_prefetch((void *)*ahead, 0, 2), *ahead += vectors * VECTOR_BYTES;
            if (vectors * VECTOR_BYTES > 64) __builtin_prefetch((void *)(*ahead - 64), 0, 2);
            multiply_step(sums, at, weights, rows, vectors);
            weights += vectors * VECTOR_BYTES;
        } while ((at += 4) != end);
        x += chunk_bytes;
    } while ((depth -= WINOGRAD_CHUNK / 4) > 0);
    UNROLL for (int i = 0; i < rows * vectors; i++)
        to[i] = sums[i];
}

/* A matrix product for each point. `products` is [point, tile, vector]. The weights are too many
   to stay near, so the next ones are fetched meanwhile. */
INLINE void multiply_points(const struct winograd *s, ints *products, const char *x,
                            const char *weights, int64_t count, const int vectors) {
    const int64_t span = s->tiles.size + 2, depth = s->depth, chunk_bytes = s->tiles.chunk_bytes,
                  point_bytes = s->tiles.point_bytes;
    for (int64_t point = span * span; point; point--, x += point_bytes) {
        const char *next = weights + depth * vectors * VECTOR_BYTES;
        uintptr_t ahead = (uintptr_t)next;
        int64_t tile = 0;
        FOR_ROWS(tile, count, MOST_SUMS / vectors < MOST_ROWS ? MOST_SUMS / vectors : MOST_ROWS,
                 multiply_tiles(products + tile * vectors, x + tile * WINOGRAD_CHUNK, weights,
                                &ahead, depth, chunk_bytes, rows, vectors));
        products += count * vectors, weights = next;
    }
}

OUTLINE void multiply_block(const struct winograd *s, ints *products, const char *x,
                            const char *weights, int64_t count, int64_t panel) {
    FOR_PANEL(panel, multiply_points(s, products, x, weights, count, vectors));
}

/* Adds a tile's pixels to `sums`. Those past the image's edge are written, but not counted. */
INLINE void collect_tile(const struct winograd *s, struct sums *sums, struct position at,
                         const ints *products, const char *bias, int64_t point_step,
                         int64_t vectors, const int size) {
    const int span = size + 2;
    int64_t rows = 0, columns = 0;
    UNROLL for (int i = 0; i < size; i++) {
        rows += at.row + i * s->tiles.row_step < s->height;
        columns += at.column + i * s->tiles.column_step < s->width;
    }
    const int64_t pixel = sums->pixels, across = s->tiles.column_step * s->channels,
                  down = s->tiles.row_step * s->width * s->channels,
                  corner = ((at.image * s->height + at.row) * s->width + at.column) * s->channels;
    UNROLL for (int i = 0; i < size; i++) {
        UNROLL for (int j = 0; j < size; j++)
            sums->y_at[pixel + i * columns + j] = corner + i * down + j * across;
    }
    for (int64_t v = 0; v < vectors; v++) {
        const ints *from = products + v, start = LOAD(ints, bias + v * VECTOR_BYTES);
        ints half[4 * 6], line[6], *to = sums->values + pixel * vectors + v;
        UNROLL for (int j = 0; j < span; j++) {
            UNROLL for (int i = 0; i < span; i++) {
                line[i] = *from;
                if (i + j < 2 * span - 2) ADVANCE(from, point_step);
            }
            transform_output(half + j, span, line, size);
        }
        UNROLL for (int i = 0; i < size; i++) {
            transform_output(line, 1, half + i * span, size);
            UNROLL for (int j = 0; j < size; j++)
                to[j * vectors] = start + (size == 2 ? line[j] >> 2 : line[j] * INVERSE_OF_9 >> 6);
            ADVANCE(to, columns * vectors);
        }
    }
    sums->pixels += rows * columns;
}

/* One tile's 16-bit results. `sums` has those of its low bytes, and then those of its high ones. */
OUTLINE void store_wide_tile(const struct epilogue_state *f, const struct output output,
                             const struct sums *sums, char *y, int64_t channel, int64_t count) {
    const struct limits to = limits_of(output);
    const int64_t pixels = sums->pixels / 2, vectors = (count + LANES - 1) / LANES;
    for (const ints *low = sums->values; count > 0; low++, channel += LANES, count -= LANES) {
        const struct channel_factors k = factors_at(f, channel, output.rule);
        const doubles bias = LOAD(doubles, f->bias + 8 * channel);
        for (int64_t i = 0; i < pixels; i++) {
            const doubles total = CONVERT(low[(pixels + i) * vectors], doubles) * 256 +
                                  (CONVERT(low[i * vectors], doubles) + bias);
            store_values(y + 2 * (sums->y_at[i] + channel),
                         stored_from_total(total, &k, output.rule, to), 2, count);
        }
    }
}

/* One panel of the `count` tiles from `start` on. Transformed, they are those from `first` on at x.
 */
OUTLINE void winograd_panel(const struct winograd *s, char *const *spaces, ints *products,
                            const char *x, int64_t first, int64_t start, int64_t count,
                            int64_t channel) {
    static const ints no_bias[MOST_PANEL];
    struct sums sums;
    const struct epilogue_state epilogue = load_epilogue(&s->epilogue, spaces);
    const int64_t points = (s->tiles.size + 2) * (s->tiles.size + 2),
                  channels = least(s->panel * LANES, s->channels - channel),
                  panel = (channels + LANES - 1) / LANES;
    const int crosses = LANES == 16 && s->tiles.surpluses;
    const char *weights = AT(s->weights) + 4 * channel * points * (crosses + s->depth);
    if (crosses) cross_block(s, products, x, first, weights, count, panel);
    else multiply_block(s, products, x + first * WINOGRAD_CHUNK, weights, count, panel);
    const char *bias = s->tiles.wide ? (const char *)no_bias : epilogue.bias + 4 * channel;
    sums.pixels = 0;
    for (int64_t tile = 0; tile < count; tile++) {
        const struct position at = corner_of(&s->tiles, spaces, s->tiles.start + start + tile);
        SPECIALIZE(
            size, s->tiles.size, 2, 4,
            collect_tile(s, &sums, at, products + tile * panel, bias, count * panel, panel, size));
        const int is_full = sums.pixels + s->tiles.size * s->tiles.size > CONV_BLOCK;
        if (s->tiles.wide ? tile % 2 == 0 : tile + 1 < count && !is_full) continue;
        if (s->tiles.wide)
            store_wide_tile(&epilogue, s->epilogue.output, &sums, AT(s->y), channel, channels);
        else epilogue_s8(&epilogue, &sums, 0, AT(s->y), channel, channels);
        sums.pixels = 0;
    }
}

LARGE_KERNEL(winograd) {
    ints room[WINOGRAD_BYTES / VECTOR_BYTES + MOST_PANEL] __attribute__((aligned(64)));
    const int64_t points = (s->tiles.size + 2) * (s->tiles.size + 2), width = s->panel * LANES,
                  blocks = (s->tiles.count + s->block - 1) / s->block;
    for (int64_t task = first; task < last; task++) {
        const int64_t start = task % blocks * s->block,
                      count = least(s->block, s->tiles.count - start);
        if (!s->image.channels) {
            winograd_panel(s, spaces, room, AT(s->x), start, start, count, task / blocks * width);
            continue;
        }
        ints *products = room + points * s->tiles.point_bytes / VECTOR_BYTES;
        transform_tiles(s->image, s->tiles, spaces, AT(s->x), (char *)room, start, 0, count);
        for (int64_t channel = 0; channel < s->channels; channel += width)
            winograd_panel(s, spaces, products, (char *)room, 0, start, count, channel);
    }
}
