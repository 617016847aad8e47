/* 16-bit depthwise convolutions whose sums fit 32 bits.

   The values under two taps are zipped, so that a lane holds one channel's and a dot product sums
   them. Zipping deals the channels out to two vectors, and `unzipped` collects them. */
#pragma once
#include "spline.h"

/* The low 16 bits of each lane. Each 16 bytes take four lanes of one vector, then of the other. */
INLINE shorts unzipped(ints a, ints b) {
#define FOUR(i) i, i + 2, i + 4, i + 6
#define BOTH(i) FOUR(8 * i), FOUR(8 * i + 2 * LANES)
    return __builtin_shufflevector((shorts)a, (shorts)b, PIECES(BOTH));
#undef FOUR
#undef BOTH
}

INLINE void add_pair(ints *sums, const char *first, const char *second, const ints *weights) {
    const bytes a = LOAD(bytes, first), b = LOAD(bytes, second);
    UNROLL for (int j = 0; j < 2; j++)
        sums[j] = dot2_16bit(sums[j], zip_pairs(a, b, j), weights[j]);
}

/* One vector of a period, down `rows`. The weights of a `known` count of taps stay in registers. */
INLINE void wide_column(const struct depthwise s, char *const *spaces, const char *x_row, char *y,
                        int64_t rows, int64_t at, const int known) {
    const ints *weights = (const ints *)AT(s.weights) + at / VECTOR_BYTES * s.weight_vectors;
    const int32_t *taps = (const int32_t *)AT(s.taps);
    const struct limits to = limits_of(s.epilogue.output);
    const shorts zero = (shorts){0} + (int16_t)s.epilogue.output.zero;
    ints bias[2], held[10];
    floats factors[2];
    int32_t held_taps[10];
    UNROLL for (int j = 0; j < 2; j++) {
        bias[j] = LOAD(ints, AT(s.epilogue.bias) + 2 * at + j * VECTOR_BYTES);
        factors[j] = LOAD(floats, AT(s.epilogue.factors) + 2 * at + j * VECTOR_BYTES);
    }
    UNROLL for (int i = 0; i < known + known % 2; i++)
        held[i] = weights[i], held_taps[i] = taps[least(i, known - 1)];
    for (; rows; rows--, x_row += s.grid.x_row, y += s.grid.y_row) {
        const char *x = x_row;
        for (int64_t done = at; done < s.grid.y_row; done += s.grid.y_pixel, x += s.grid.x_pixel) {
            ints sums[2] = {bias[0], bias[1]};
            UNROLL for (int i = 0; i < known; i += 2)
                add_pair(sums, x + held_taps[i], x + held_taps[i + 1], held + i);
            ROLLED for (int64_t i = 0, count = known ? 0 : s.tap_count; i < count; i += 2)
                add_pair(sums, x + taps[i], x + taps[i + 1], weights + i);
            UNROLL for (int j = 0; j < 2; j++)
                sums[j] = rounded_within(CONVERT(sums[j], floats) * factors[j], to);
            const shorts stored = unzipped(sums[0], sums[1]) + zero;
            store_first(y + done, (const char *)&stored, VECTOR_BYTES,
                        least(s.grid.y_pixel - at, s.grid.y_row - done));
        }
    }
}

OUTLINE void wide_depthwise_tile(const struct depthwise *s, char *const *spaces, const char *x,
                                 char *y, int64_t rows) {
    for (int64_t at = 0; at < s->grid.y_pixel; at += VECTOR_BYTES)
        SPECIALIZE(known, s->tap_count, 9, 0, wide_column(*s, spaces, x + at, y, rows, at, known));
    if (s->epilogue.tabled) spline_run(y, y, rows * s->grid.y_row, AT(s->epilogue.table));
}
