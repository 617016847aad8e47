/* GridSample and Scatter, whose places are computed while the model runs. */
#pragma once
#include "common.h"

/* For a place in each lane: the offsets of the two pixels around it, and their weights. */
struct neighbours {
    ints offset[2];
    floats weight[2];
};

/* A `sampled_axis`, in every lane. */
struct axis {
    floats gain, inset, low, high;
    ints end, stride;
};

INLINE struct axis axis_of(const struct sampled_axis *a) {
    return (struct axis){splat_float(a->gain), splat_float(a->inset), splat_float(a->low),
                         splat_float(a->high), splat(a->size - 1),    splat(a->stride)};
}

/* A pixel that is outside, or is not the nearest, has no weight, and the offset of one inside. */
INLINE struct neighbours neighbours_of(const struct axis *axis, floats place, int nearest) {
    const ints end = axis->end;
    floats pixel = LESSER(GREATER((place + 1) * axis->gain - axis->inset, axis->low), axis->high);
    if (nearest) pixel = (pixel + 0x1.8p23f) - 0x1.8p23f;
    const ints first = SELECT(pixel < 0, splat(-1), CONVERT(pixel, ints));
    const floats share = pixel - CONVERT(first, floats);
    const ints offset = LESSER(GREATER(first, splat(0)), end) * axis->stride;
    return (struct neighbours){
        {offset, offset + ((first >= 0) & (first < end) & axis->stride)},
        {(floats)((first >= 0) & (first <= end) & (ints)(1 - share)),
         (floats)((first < end) & (ints)share)}};
}

/* The four pixels around each place, in the order of their rows. */
struct corners {
    ints offset[4];
    floats weight[4];
};

/* Of `count` places, the first `left` of which are in the image at offset 0. */
INLINE void find_corners(struct corners *c, const struct grid_sample *s, const struct axis *axes,
                         const char *grid, int64_t count, int64_t left) {
    floats pairs[2] = {{0}, {0}};
    if (count == LANES) __builtin_memcpy(pairs, grid, sizeof pairs);
    else copy_bytes((char *)pairs, grid, 8 * count);
#define ACROSS(i) 8 * i, 8 * i + 2, 8 * i + 4, 8 * i + 6
#define DOWN(i) 8 * i + 1, 8 * i + 3, 8 * i + 5, 8 * i + 7
#define ALONG(axis, LANE) \
    neighbours_of(axes + axis, __builtin_shufflevector(pairs[0], pairs[1], PIECES(LANE)), s->nearest)
    const struct neighbours across = ALONG(0, ACROSS), down = ALONG(1, DOWN);
#undef ALONG
#undef DOWN
#undef ACROSS
    ints image = splat(0);
    for (; left < count; left += s->places)
        image += ~first_lanes(left) & (int32_t)(s->down.size * s->down.stride);
    UNROLL for (int tap = 0; tap < 4; tap++) {
        c->offset[tap] = image + down.offset[tap / 2] + across.offset[tap % 2];
        c->weight[tap] = down.weight[tap / 2] * across.weight[tap % 2];
    }
}

/* A float with no weight counts for nothing, even if it is not finite. */
INLINE floats weighted(ints values, floats weight, int32_t zero, int64_t item) {
    if (item == 4) return (floats)((weight != 0) & (ints)(weight * (floats)values));
    return weight * CONVERT(values - zero, floats);
}

INLINE void store_samples(char *y, floats sum, float factor, struct limits to, int64_t item,
                          int64_t count) {
    if (item == 4) store_first(y, (const char *)&sum, VECTOR_BYTES, 4 * count);
    else store_values(y, stored_from_real(sum * factor, to), item, count);
}

/* From memory: a subscript would copy the whole vector each time. */
#define LANE(type, vector, i) LOAD(type, (const char *)&(vector) + sizeof(type) * (i))

/* Lanes run over places to find their corners, and then over channels. With one channel they stay
   on places, and one word holds both of a row's quantized values. */
INLINE void sample_places(const struct grid_sample *s, char *const *spaces, int64_t first,
                          int64_t last, int64_t item) {
    const int64_t image_bytes = s->down.size * s->down.stride, channels = s->channels;
    const struct limits to = limits_of(s->output);
    const struct axis axes[] = {axis_of(&s->across), axis_of(&s->down)};
    const int32_t zero = s->x_zero;
    const float factor = s->factor;
    const char *x = AT(s->x) + first / s->places * image_bytes;
    for (int64_t left = s->places - first % s->places; first < last; first += LANES) {
        const int64_t count = least(last - first, LANES);
        char *y = AT(s->y) + first * channels * item;
        struct corners c;
        find_corners(&c, s, axes, AT(s->a) + 8 * first, count, left);
        if (channels == 1) {
            floats sum = {0};
            ints words = {0};
            UNROLL for (int tap = 0; tap < 4; tap++) {
                words = item < 4 && tap % 2 ? words >> 8 * (c.offset[tap] - c.offset[tap & 2])
                                            : gather_words(x, c.offset[tap]);
                sum += weighted(first_values(words, item), c.weight[tap], zero, item);
            }
            store_samples(y, sum, factor, to, item, count);
        } else {
            ROLLED for (int64_t i = 0; i < count; i++, y += channels * item) ROLLED
                for (int64_t channel = 0; channel < channels; channel += LANES) {
                    floats sum = {0};
                    UNROLL for (int tap = 0; tap < 4; tap++) {
                        const char *from = x + LANE(int32_t, c.offset[tap], i) + channel * item;
                        sum += weighted(item == 4 ? LOAD(ints, from) : load_values(from, item),
                                        splat_float(LANE(float, c.weight[tap], i)), zero, item);
                    }
                    store_samples(y + channel * item, sum, factor, to, item, channels - channel);
                }
        }
        for (left -= LANES; left <= 0; left += s->places) x += image_bytes;
    }
}
#undef LANE

LARGE_KERNEL(grid_sample) {
    if (s->output.item == 4) sample_places(s, spaces, first, last, 4);
    else SPECIALIZE(item, s->output.item, 1, 2, sample_places(s, spaces, first, last, item));
}

/* The row that update i goes to, or -1 if there is no such row. */
INLINE int64_t row_of(const struct scatter *s, const char *indices, int64_t i) {
    int64_t row =
        s->index_item == 4 ? LOAD(int32_t, indices + 4 * i) : LOAD(int64_t, indices + 8 * i);
    if (row < 0) row += s->rows;
    return row < 0 || row >= s->rows ? -1 : row;
}

/* Runs the body for each update that has a row, with the two at `update` and y. */
#define FOR_UPDATES(y_bytes, ...) \
    for (int64_t i = 0; i < s.count; i++) { \
        const int64_t row = row_of(&s, indices, i); \
        if (row < 0) continue; \
        const char *update = x + i * row_bytes; \
        char *y = all_y + row * (y_bytes); \
        __VA_ARGS__; \
    }

INLINE bytes combined(bytes old, bytes update, int64_t function, int64_t kind, int64_t item) {
#define AS(type) \
    ({ \
        const type a = (type)old, b = (type)update; \
        (bytes)(function == MAX   ? SELECT((a > b) | (a != a), a, b) \
                : function == MIN ? SELECT((a < b) | (a != a), a, b) \
                : function == ADD ? a + b \
                                  : a * b); \
    })
    if (kind == REAL) return AS(floats);
    return item == 1 ? AS(bytes) : item == 2 ? AS(shorts) : item == 4 ? AS(ints) : AS(half_longs);
#undef AS
}

/* Lanes past a row's end add 0 to the next totals, or to the room after the last. */
#define ADD_TO_TOTALS(type) \
    FOR_UPDATES(s.channels * sizeof(type) / LANES, { \
        ROLLED for (int64_t j = 0; j < s.channels; j += LANES, y += sizeof(type)) { \
            ints values = load_values(update + j * s.item, s.item) - (int32_t)s.zero; \
            if (j + LANES > s.channels) values &= first_lanes(s.channels - j); \
            STORE(y, LOAD(type, y) + CONVERT(values, type)); \
        } \
    })

KERNEL(scatter) {
    (void)first, (void)last; /* one task, as two updates may meet in a row */
    const int64_t row_bytes = s.channels * s.item;
    const char *x = AT(s.x), *indices = AT(s.a);
    char *all_y = AT(s.y);
    if (s.function == REPLACE) FOR_UPDATES(row_bytes, copy_bytes(y, update, row_bytes))
    else if (s.function == SUM && s.total_item == 4) ADD_TO_TOTALS(ints)
    else if (s.function == SUM) ADD_TO_TOTALS(longs)
    else
        FOR_UPDATES(row_bytes, {
            ROLLED for (int64_t at = 0; at < row_bytes; at += VECTOR_BYTES) {
                const int64_t count = least(row_bytes - at, VECTOR_BYTES);
                const bytes old = count < VECTOR_BYTES ? load_part(y + at, count)
                                                       : LOAD(bytes, y + at),
                            both =
                                combined(old, LOAD(bytes, update + at), s.function, s.kind, s.item);
                store_first(y + at, (const char *)&both, VECTOR_BYTES, count);
            }
        })
}
#undef ADD_TO_TOTALS
#undef FOR_UPDATES

KERNEL(add_totals) {
    const struct limits to = limits_of(s.output);
    const int64_t item = s.output.item;
    for (; first < last; first += LANES) {
        const ints x = load_values(AT(s.x) + first * item, item) - (int32_t)s.x_zero;
        const char *a = AT(s.a) + first * s.total_item;
        const floats totals =
            s.total_item == 4 ? CONVERT(LOAD(ints, a), floats) : CONVERT(LOAD(longs, a), floats);
        const floats steps = CONVERT(x, floats) * (float)s.x_factor + totals * (float)s.a_factor;
        store_values(AT(s.y) + first * item, stored_from_real(steps, to), item, last - first);
    }
}
