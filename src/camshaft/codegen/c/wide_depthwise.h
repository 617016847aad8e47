/* 16-bit depthwise convolutions whose sums fit 32 bits.

   A lane holds two channels. One dot product takes the even one and another the odd one, as the
   other half of their weights is 0. So nothing is widened, and the results fall back into place. */
#pragma once
#include "spline.h"

/* One vector of a period, down `rows`. The weights of a `known` count of taps stay in registers. */
INLINE void wide_column(const struct depthwise s, char *const *spaces, const char *x_row, char *y,
                        int64_t rows, int64_t at, const int known) {
    const ints *weights = (const ints *)AT(s.weights) + at / VECTOR_BYTES * s.tap_count * 2;
    const int32_t *taps = (const int32_t *)AT(s.taps);
    const struct limits to = limits_of(s.epilogue.output);
    ints bias[2], held[18];
    floats factors[2];
    int32_t held_taps[9];
    UNROLL for (int j = 0; j < 2; j++) {
        bias[j] = LOAD(ints, AT(s.epilogue.bias) + 2 * at + j * VECTOR_BYTES);
        factors[j] = LOAD(floats, AT(s.epilogue.factors) + 2 * at + j * VECTOR_BYTES);
    }
    UNROLL for (int i = 0; i < 2 * known; i++)
        held[i] = weights[i], held_taps[i / 2] = taps[i / 2];
    for (; rows; rows--, x_row += s.grid.x_row, y += s.grid.y_row) {
        const char *x = x_row;
        for (int64_t done = at; done < s.grid.y_row; done += s.grid.y_pixel, x += s.grid.x_pixel) {
            ints sums[4] = {bias[0], bias[1]}; /* two for each, so that fewer products wait */
            UNROLL for (int i = 0; i < 2 * known; i++)
                sums[i % 4] = dot2_16bit(sums[i % 4], LOAD(ints, x + held_taps[i / 2]), held[i]);
            ROLLED for (int64_t tap = 0, count = known ? 0 : s.tap_count; tap < count; tap++)
                UNROLL for (int j = 0; j < 2; j++)
                    sums[j] = dot2_16bit(sums[j], LOAD(ints, x + taps[tap]), weights[2 * tap + j]);
            UNROLL for (int j = 0; j < 2; j++)
                sums[j] = stored_from_real(CONVERT(sums[j] + sums[j + 2], floats) * factors[j], to);
            const ints stored = (sums[0] & 0xFFFF) | sums[1] << 16;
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
