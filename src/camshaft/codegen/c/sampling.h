/* GridSample and Scatter, whose places are computed while the model runs. */
#pragma once
#include "common.h"

struct neighbours {
    int64_t offset[2];
    float weight[2];
};

/* The two pixels around a place. One that is outside, or is not the nearest, has no weight. */
INLINE struct neighbours neighbours_of(struct sampled_axis axis, float place, int64_t nearest) {
    float pixel = (place + 1) * (float)axis.gain - (float)axis.inset;
    pixel = pixel > (float)axis.low ? pixel : (float)axis.low;
    pixel = pixel < (float)axis.high ? pixel : (float)axis.high;
    if (nearest) pixel = (pixel + 0x1.8p23f) - 0x1.8p23f;
    const int32_t first = (int32_t)pixel - (pixel < 0 && pixel > -1);
    const float share = pixel - (float)first;
    return (struct neighbours){
        {first * axis.stride, (first + 1) * axis.stride},
        {first >= 0 && first < axis.size ? 1 - share : 0, first + 1 < axis.size ? share : 0}};
}

INLINE void sample_pixel(const struct grid_sample *s, const char *image, const char *place, char *y,
                         int64_t item) {
    const struct neighbours across = neighbours_of(s->across, LOAD(float, place), s->nearest),
                            down = neighbours_of(s->down, LOAD(float, place + 4), s->nearest);
    const struct limits to = limits_of(s->output);
    for (int64_t channel = 0; channel < s->channels; channel += LANES) {
        floats sum = {0};
        UNROLL for (int tap = 0; tap < 4; tap++) {
            const float weight = down.weight[tap / 2] * across.weight[tap % 2];
            if (weight == 0) continue;
            const char *x = image + down.offset[tap / 2] + across.offset[tap % 2] + channel * item;
            sum += weight * (item == 4 ? LOAD(floats, x)
                                       : CONVERT(load_values(x, item) - (int32_t)s->x_zero, floats));
        }
        const int64_t count = least(s->channels - channel, LANES);
        if (item == 4) store_part(y + 4 * channel, (bytes)sum, 4 * count);
        else store_values(y + channel * item, stored_from_real(sum * (float)s->factor, to), item, count);
    }
}

LARGE_KERNEL(grid_sample) {
    const int64_t item = s->output.item, image_bytes = s->down.size * s->down.stride;
    const char *image = AT(s->x) + first / s->places * image_bytes;
    for (int64_t left = s->places - first % s->places; first < last; first++, left--) {
        if (!left) left = s->places, image += image_bytes;
        const char *place = AT(s->a) + 8 * first;
        char *y = AT(s->y) + first * s->channels * item;
        if (item == 4) sample_pixel(s, image, place, y, 4);
        else SPECIALIZE(narrow, item, 1, 2, sample_pixel(s, image, place, y, narrow));
    }
}

/* The row that update i goes to, or -1 if there is no such row. */
INLINE int64_t row_of(const struct scatter *s, const char *indices, int64_t i) {
    int64_t row = s->index_item == 4 ? LOAD(int32_t, indices + 4 * i) : LOAD(int64_t, indices + 8 * i);
    if (row < 0) row += s->rows;
    return row < 0 || row >= s->rows ? -1 : row;
}

#define COMBINE(total_type, type, combined) \
    for (int64_t j = 0; j < s->channels; j++) { \
        const total_type a = LOAD(total_type, y + j * sizeof a); \
        const type b = LOAD(type, update + j * sizeof b); \
        STORE(y + j * sizeof a, (total_type)(combined)); \
    }
#define COMBINE_TYPE(type) \
    do { \
        if (s->function == MAX) COMBINE(type, type, a > b || a != a ? a : b) \
        else if (s->function == MIN) COMBINE(type, type, a < b || a != a ? a : b) \
        else if (s->function == ADD) COMBINE(type, type, a + b) \
        else COMBINE(type, type, a * b) \
    } while (0)

LARGE_KERNEL(scatter) {
    (void)first, (void)last; /* one task, as two updates may meet in a row */
    const int64_t row_bytes = s->channels * s->item;
    const int32_t zero = s->zero;
    for (int64_t i = 0; i < s->count; i++) {
        const int64_t row = row_of(s, AT(s->a), i);
        if (row < 0) continue;
        const char *restrict update = AT(s->x) + i * row_bytes;
        char *restrict y = AT(s->y) + row * (s->function == SUM ? 8 * s->channels : row_bytes);
        if (s->function == REPLACE) copy_bytes(y, update, row_bytes);
        else if (s->function == SUM && s->item == 1) COMBINE(int64_t, int8_t, a + (b - zero))
        else if (s->function == SUM) COMBINE(int64_t, int16_t, a + (b - zero))
        else if (s->kind == REAL) COMBINE_TYPE(float);
        else if (s->item == 1) COMBINE_TYPE(int8_t);
        else if (s->item == 2) COMBINE_TYPE(int16_t);
        else if (s->item == 4) COMBINE_TYPE(int32_t);
        else COMBINE_TYPE(int64_t);
    }
}
#undef COMBINE_TYPE
#undef COMBINE

KERNEL(add_totals) {
    const struct limits to = limits_of(s.output);
    const int64_t item = s.output.item;
    for (; first < last; first += LANES) {
        const ints x = load_values(AT(s.x) + first * item, item) - (int32_t)s.x_zero;
        longs totals = {0};
        copy_bytes((char *)&totals, AT(s.a) + 8 * first, 8 * least(last - first, LANES));
        const floats steps = CONVERT(x, floats) * (float)s.x_factor +
                             CONVERT(totals, floats) * (float)s.a_factor;
        store_values(AT(s.y) + first * item, stored_from_real(steps, to), item, last - first);
    }
}
