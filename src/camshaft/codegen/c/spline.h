/* A smooth function of 16-bit values, by the steps of ir/spline.py. */
#pragma once
#include "common.h"

/* As it lies among the constants. Each power's coefficients are a table for `lookup_shorts`. */
struct stored_spline {
    char coefficients[4][64];
    int16_t low, high, top, middle, rate, whole, fraction;
};

struct spline_state {
    const struct stored_spline *stored;
    shorts low, high, top, middle, rate, double_rate, whole, fraction;
};

INLINE struct spline_state load_spline(const char *from) {
    const struct stored_spline *s = (const struct stored_spline *)from;
    const shorts none = {0};
    return (struct spline_state){s,
                                 none + s->low,
                                 none + s->high,
                                 none + s->top,
                                 none + s->middle,
                                 none + s->rate,
                                 none + (int16_t)(2 * s->rate),
                                 none + s->whole,
                                 none + s->fraction};
}

/* In place, on two vectors. */
INLINE void apply_spline(shorts *v, const struct spline_state *s) {
    shorts segments[2], places[2], y[2], next[2];
    UNROLL for (int i = 0; i < 2; i++) {
        const shorts distance = LESSER(GREATER(v[i], s->low), s->high) - s->middle;
        segments[i] = short_product(distance, s->rate), places[i] = distance * s->double_rate;
    }
    lookup_shorts(y, s->stored->coefficients[3], segments);
    UNROLL for (int power = 2; power >= 0; power--) {
        lookup_shorts(next, s->stored->coefficients[power], segments);
        UNROLL for (int i = 0; i < 2; i++)
            y[i] = next[i] + short_product(y[i], places[i]);
    }
    UNROLL for (int i = 0; i < 2; i++) {
        const shorts past = LESSER(GREATER(v[i], s->high), s->top);
        v[i] = y[i] + past * s->whole + short_product(past, s->fraction);
    }
}

/* Of `size` bytes. y may be x. */
OUTLINE void spline_run(char *y, const char *x, int64_t size, const char *spline) {
    const struct spline_state s = load_spline(spline);
    for (; size >= 2 * VECTOR_BYTES; size -= 2 * VECTOR_BYTES) {
        shorts v[2] = {LOAD(shorts, x), LOAD(shorts, x + VECTOR_BYTES)};
        apply_spline(v, &s);
        STORE(y, v[0]), STORE(y + VECTOR_BYTES, v[1]);
        x += 2 * VECTOR_BYTES, y += 2 * VECTOR_BYTES;
    }
    for (; size > 0; size -= VECTOR_BYTES, x += VECTOR_BYTES, y += VECTOR_BYTES) {
        const int64_t count = least(size, VECTOR_BYTES);
        shorts v[2] = {(shorts)load_part(x, count)};
        apply_spline(v, &s);
        store_part(y, (bytes)v[0], count);
    }
}

KERNEL(spline) {
    spline_run(AT(s.y) + 2 * first, AT(s.x) + 2 * first, 2 * (last - first), AT(s.table));
}
