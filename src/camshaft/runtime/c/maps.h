/* From a model's ports to a value for each pixel: its class, depth, disparity or motion. */
#pragma once
#include "decoder.h"

/* The best scores of LANES pixels so far. Of equals the first wins, and so does a NaN. */
struct winners {
    floats score;
    ints column;
};

INLINE void challenge(struct winners *w, floats score, ints column) {
    const ints wins = ~(score <= w->score) & (w->score == w->score);
    w->score = SELECT(wins, score, w->score), w->column = SELECT(wins, column, w->column);
}

/* For bytes that lie side by side, four at a time. A key is a value over its column's complement.
 */
INLINE void challenge_by_bytes(struct winners *w, const struct block *b, const char *from) {
    const uint32_t flip = b->type == AS_UINT8 ? 0x80808080 : 0;
    ints keys = splat(INT32_MIN);
    for (int32_t next = 0; next < b->columns; next += 4) {
        const int32_t column = (int32_t)least(next, b->columns - 4);
        naturals four = {0};
        UNROLL for (int i = 0; i < LANES; i++)
            four[i] = LOAD(uint32_t, from + i * b->row_step + column);
        UNROLL for (int j = 0; j < 4; j++) {
            const naturals top = (four ^ flip) << (24 - 8 * j) & 0xFF000000;
            keys = GREATER(keys, (ints)top | (0xFFFFFF - column - j));
        }
    }
    const floats stored = CONVERT((keys >> 24) + (flip ? 128 : 0), floats);
    challenge(w, reals_of(b, stored), b->column + (~keys & 0xFFFFFF));
}

/* Of `count` pixels from `row` on, which the blocks from `b` on hold. */
INLINE ints classes_of(const struct decoder *d, const struct head *h, const struct block *b,
                       ports x, int32_t row, int32_t count) {
    struct winners w = {splat_float(-__builtin_inff()), {0}};
    for (const struct block *const end = b + h->values.across; b < end; b++) {
        const int32_t at = place_in(b, row, b->column);
        if (b->type <= AS_UINT8 && !b->cast && b->column_step == 1 && b->columns >= 4 &&
            count >= LANES)
            challenge_by_bytes(&w, b, (const char *)x[b->port] + at);
        else
            for (int32_t j = 0; j < b->columns; j++) {
                const floats stored =
                    stored_lanes(x[b->port], b->type, at + j * b->column_step, b->row_step, count);
                challenge(&w, reals_of(b, stored), splat(b->column + j));
            }
    }
    if (h->values.columns > 1) return w.column;
    if (!h->classes.count) return -(w.score > d->threshold);
    const floats named = LESSER(GREATER(w.score, splat_float(0)), splat_float(UINT16_MAX));
    return (ints)(named + 0x1.8p23f) & UINT16_MAX;
}

/* Each pixel's class, in `item` bytes. Of several heads it takes the highest. */
SHARED void segment(const struct decoder *d, ports x, int item, char *mask) {
    for (const struct head *h = d->heads; h < d->heads + d->head_count; h++) {
        const struct block *b = h->values.blocks, *const end = b + h->values.count;
        for (; b < end; b += h->values.across)
            for (int32_t row = b->row, count = b->rows; count > 0; row += LANES, count -= LANES) {
                ints classes = classes_of(d, h, b, x, row, count);
                if (h > d->heads) {
                    const floats before =
                        stored_lanes(mask, item == 1 ? AS_UINT8 : AS_UINT16, row, 1, count);
                    classes = GREATER(classes, CONVERT(before, ints));
                }
                store_values(mask + row * item, classes, item, count);
            }
    }
}

/* A plane of floats for each of the head's columns, in its unit. */
SHARED void measure(const struct decoder *d, ports x, float *planes) {
    const struct head *h = d->heads;
    for (const struct block *b = h->values.blocks; b < h->values.blocks + h->values.count; b++)
        for (int32_t column = b->column; column < b->column + b->columns; column++)
            for (int32_t row = b->row, count = b->rows; count > 0; row += LANES, count -= LANES) {
                const floats stored =
                    stored_lanes(x[b->port], b->type, place_in(b, row, column), b->row_step, count);
                const floats reals = reals_of(b, stored) * (float)h->unit[column];
                store_part((char *)(planes + column * h->rows * h->columns + row), (bytes)reals,
                           4 * least(count, LANES));
            }
}
