/* Pools and the bilinear resize. Lanes run over the channels of one pixel. */
#pragma once
#include "common.h"

/* Values of 4 bytes are floats, among which NaN wins. */
INLINE bytes greater_values(bytes a, bytes b, int64_t item) {
    if (item == 1) return GREATER(a, b);
    if (item == 2) return (bytes)GREATER((shorts)a, (shorts)b);
    return (bytes)SELECT(((floats)a > (floats)b) | ((floats)a != (floats)a), (floats)a, (floats)b);
}

INLINE void max_pool_row(const struct max_pool s, const char *x, char *y, const int32_t *taps,
                         int64_t item) {
    const int64_t length = s.channels * item;
    for (int64_t column = 0; column < s.grid.width;
         column++, x += s.grid.x_pixel, y += s.grid.y_pixel)
        for (int64_t at = 0; at < length; at += VECTOR_BYTES) {
            bytes most = LOAD(bytes, x + at + taps[0]);
            for (int64_t tap = 1; tap < s.tap_count; tap++)
                most = greater_values(most, LOAD(bytes, x + at + taps[tap]), item);
            if (at + VECTOR_BYTES <= length) STORE(y + at, most);
            else store_part(y + at, most, length - at);
        }
}

KERNEL(max_pool) {
    const int32_t *taps = (const int32_t *)AT(s.taps);
    for (int64_t task = first; task < last; task++) {
        const char *x =
            AT(s.x) + task / s.grid.height * s.grid.x_image + task % s.grid.height * s.grid.x_row;
        char *y = AT(s.y) + task * s.grid.y_row;
        if (s.item == 1) max_pool_row(s, x, y, taps, 1);
        else SPECIALIZE(item, s.item, 2, 4, max_pool_row(s, x, y, taps, item));
    }
}

/* `sum` is of stored values, with weights that add up to `count`. LiteRT rounds the stored mean,
   ties away from zero; a quotient of such whole numbers truncates rightly in a double. */
INLINE ints stored_from_mean(doubles sum, int64_t count, int64_t zero, int64_t rule,
                             struct scaling by, struct limits to) {
    if (rule == RULE_FLOAT)
        return stored_from_real(CONVERT(sum - (double)(zero * count), floats) * by.real, to);
    doubles half =
        (doubles)(((longs)sum & INT64_MIN) | (longs)((doubles){0} + (double)(count / 2)));
    return stored_from_sum(CONVERT((sum + half) / (double)count, ints) - (int32_t)zero, rule, by,
                           to);
}

/* Of `count` vectors. 2^16 values of 16 bits always fit an int32. */
INLINE doubles sum_of_vectors(const char *x, int64_t count, int64_t stride, int64_t item) {
    doubles total = {0};
    for (; count > 0; count -= 1 << 16) {
        ints sum = splat(0);
        for (int64_t i = least(count, 1 << 16); i; i--, x += stride) sum += load_values(x, item);
        total += CONVERT(sum, doubles);
    }
    return total;
}

/* The same for sums of at most 2^15 values, with a count for each lane. */
INLINE ints stored_from_short_mean(ints sum, ints count, int32_t zero, int64_t rule,
                                   struct scaling by, struct limits to) {
    if (rule == RULE_FLOAT)
        return stored_from_real(
            CONVERT(sum - zero * count, floats) * (by.real / CONVERT(count, floats)), to);
    sum += SELECT(sum < 0, -(count >> 1), count >> 1);
    return stored_from_sum(CONVERT(CONVERT(sum, doubles) / CONVERT(count, doubles), ints) - zero,
                           rule, by, to);
}

/* With pixels of 1, 2 or 4 bytes, lanes run along the whole row, and each gathers its window. */
INLINE void average_thin_row(const struct average_pool *s, const int32_t *columns, const char *x,
                             char *y, int32_t height, int64_t item, int64_t rule) {
    const int64_t length = s->grid.width * s->channels;
    for (int64_t at = 0; at < length; at += LANES, columns += 2 * LANES) {
        const ints start = LOAD(ints, columns), width = LOAD(ints, columns + LANES);
        ints sum = splat(0), words = sum;
        ROLLED for (int32_t row = 0; row < height; row++) ROLLED
            for (int32_t column = 0; column < s->thin_width; column++) {
                const int32_t step = s->grid.x_pixel;
                const ints inside = column < width;
                if (column * step % 4) words >>= 8 * step;
                else
                    words = gather_words(x + row * s->grid.x_row, start + (inside & column * step));
                sum += inside & first_values(words, item);
            }
        store_values(y + at * item,
                     stored_from_short_mean(sum, width * height, s->x_zero, rule,
                                            scaling_of(s->factor), limits_of(s->output)),
                     item, length - at);
    }
}

INLINE ints average_window(const struct average_pool *s, const char *x, int64_t height,
                           int64_t width, int64_t item, int64_t rule) {
    const struct limits to = limits_of(s->output);
    struct scaling by = scaling_of(s->factor);
    if (height * width <= 1 << 15) {
        ints sum = splat(0);
        ROLLED for (int64_t row = 0; row < height; row++) ROLLED
            for (int64_t column = 0; column < width; column++)
                sum += load_values(x + row * s->grid.x_row + column * s->grid.x_pixel, item);
        return stored_from_short_mean(sum, splat(height * width), s->x_zero, rule, by, to);
    }
    doubles sum = {0};
    for (int64_t row = 0; row < height; row++)
        sum += sum_of_vectors(x + row * s->grid.x_row, width, s->grid.x_pixel, item);
    by.real /= (float)(height * width);
    return stored_from_mean(sum, height * width, s->x_zero, rule, by, to);
}

KERNEL(average_pool) {
    const int32_t (*rows)[2] = (const void *)AT(s.rows),
                  (*columns)[2] = (const void *)AT(s.columns);
    const int64_t rule = s.output.rule;
    SPECIALIZE(
        item, s.output.item, 1, 2, for (int64_t task = first; task < last; task++) {
            const int64_t top = rows[task % s.grid.height][0],
                          height = rows[task % s.grid.height][1] - top;
            const char *x_row =
                AT(s.x) + task / s.grid.height * s.grid.x_image + top * s.grid.x_row;
            char *y = AT(s.y) + task * s.grid.y_row;
            if (s.thin_width) {
                average_thin_row(&s, *columns, x_row, y, height, item, rule);
                continue;
            }
            for (int64_t column = 0; column < s.grid.width; column++, y += s.grid.y_pixel) {
                const int64_t left = columns[column][0], width = columns[column][1] - left;
                for (int64_t channel = 0; channel < s.channels; channel += LANES) {
                    const char *x = x_row + left * s.grid.x_pixel + channel * item;
                    store_values(y + channel * item,
                                 average_window(&s, x, height, width, item, rule), item,
                                 s.channels - channel);
                }
            }
        });
}

INLINE ints blend(ints a, ints b, int32_t share) { return (a << 10) + (b - a) * share; }

/* Of a vector of channels. Each column of x is blended down once, for all that lie beside it. */
INLINE void bilinear_row(const struct bilinear *s, const int32_t (*columns)[3], const char *above,
                         const char *below, int32_t down, char *y, int64_t count, int64_t item,
                         int64_t rule) {
    const struct limits to = limits_of(s->output);
    struct scaling by = scaling_of(s->factor);
    by.real *= 0x1p-20f;
#define DOWN(column) \
    blend(load_values(above + (column) * s->grid.x_pixel, item), \
          load_values(below + (column) * s->grid.x_pixel, item), down)
    for (int64_t at = 0; at < s->grid.width;) {
        const int32_t first = columns[at][0], second = columns[at][1];
        const ints left = DOWN(first), right = DOWN(second);
        do {
            const int32_t across = columns[at][2];
            ints stored;
            if (item == 1 && rule == RULE_FLOAT) {
                stored = stored_from_sum(blend(left, right, across) - (int32_t)(s->x_zero << 20),
                                         rule, by, to);
            } else {
                const doubles sum =
                    CONVERT(left, doubles) * 1024 + CONVERT(right - left, doubles) * (double)across;
                stored = stored_from_mean(sum, 1 << 20, s->x_zero, rule, by, to);
            }
            store_values(y + at * s->grid.y_pixel, stored, item, count);
        } while (++at < s->grid.width && columns[at][0] == first && columns[at][1] == second);
    }
#undef DOWN
}

KERNEL(bilinear) {
    const int32_t (*rows)[3] = (const void *)AT(s.rows),
                  (*columns)[3] = (const void *)AT(s.columns);
    FOR_OUTPUT(
        s.output, for (int64_t task = first; task < last; task++) {
            const int32_t *row = rows[task % s.grid.height];
            const char *x = AT(s.x) + task / s.grid.height * s.grid.x_image;
            char *y = AT(s.y) + task * s.grid.y_row;
            for (int64_t at = 0; at < s.channels; at += LANES, x += LANES * item)
                bilinear_row(&s, columns, x + row[0] * s.grid.x_row, x + row[1] * s.grid.x_row,
                             row[2], y + at * item, s.channels - at, item, rule);
        });
}
