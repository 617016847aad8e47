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

KERNEL(average_pool) {
    const int32_t (*rows)[2] = (const void *)AT(s.rows),
                  (*columns)[2] = (const void *)AT(s.columns);
    const struct limits to = limits_of(s.output);
    struct scaling by = scaling_of(s.factor);
    FOR_OUTPUT(
        s.output, for (int64_t task = first; task < last; task++) {
            const int64_t top = rows[task % s.grid.height][0],
                          height = rows[task % s.grid.height][1] - top;
            const char *x_row =
                AT(s.x) + task / s.grid.height * s.grid.x_image + top * s.grid.x_row;
            char *y = AT(s.y) + task * s.grid.y_row;
            for (int64_t column = 0; column < s.grid.width; column++, y += s.grid.y_pixel) {
                const int64_t left = columns[column][0], width = columns[column][1] - left;
                by.real = splat_float((float)s.factor.real / (float)(height * width));
                for (int64_t channel = 0; channel < s.channels; channel += LANES) {
                    const char *x = x_row + left * s.grid.x_pixel + channel * item;
                    doubles sum = {0};
                    for (int64_t row = 0; row < height; row++)
                        sum += sum_of_vectors(x + row * s.grid.x_row, width, s.grid.x_pixel, item);
                    store_values(y + channel * item,
                                 stored_from_mean(sum, height * width, s.x_zero, rule, by, to),
                                 item, s.channels - channel);
                }
            }
        });
}

INLINE ints blend(ints a, ints b, int32_t share) { return (a << 10) + (b - a) * share; }

KERNEL(bilinear) {
    const int32_t (*rows)[3] = (const void *)AT(s.rows),
                  (*columns)[3] = (const void *)AT(s.columns);
    const struct limits to = limits_of(s.output);
    struct scaling by = scaling_of(s.factor);
    by.real *= 0x1p-20f;
    FOR_OUTPUT(
        s.output, for (int64_t task = first; task < last; task++) {
            const int32_t *row = rows[task % s.grid.height], down = row[2];
            const char *image = AT(s.x) + task / s.grid.height * s.grid.x_image;
            const char *above = image + row[0] * s.grid.x_row,
                       *below = image + row[1] * s.grid.x_row;
            char *y = AT(s.y) + task * s.grid.y_row;
            for (int64_t column = 0; column < s.grid.width; column++, y += s.grid.y_pixel) {
                const int64_t left = columns[column][0] * s.grid.x_pixel,
                              right = columns[column][1] * s.grid.x_pixel;
                const int32_t across = columns[column][2];
                for (int64_t channel = 0; channel < s.channels; channel += LANES) {
                    const int64_t at = channel * item;
                    ints upper = blend(load_values(above + left + at, item),
                                       load_values(above + right + at, item), across);
                    ints lower = blend(load_values(below + left + at, item),
                                       load_values(below + right + at, item), across);
                    ints stored;
                    if (item == 1 && rule == RULE_FLOAT) {
                        stored = stored_from_sum(
                            blend(upper, lower, down) - (int32_t)(s.x_zero << 20), rule, by, to);
                    } else {
                        doubles sum = CONVERT(upper, doubles) * (double)(1024 - down) +
                                      CONVERT(lower, doubles) * (double)down;
                        stored = stored_from_mean(sum, 1 << 20, s.x_zero, rule, by, to);
                    }
                    store_values(y + at, stored, item, s.channels - channel);
                }
            }
        });
}
