/* Winograd's inner product of 1968, on 16-bit values: x0 w0 + x1 w1 is (x0 + w1)(x1 + w0), less
   x0 x1, which serves every channel, and less w0 w1, which is constant.

   That trades a product for two sums. It pays where the adders are idle, as on AMD's cores with
   AVX-512. Of each three lanes two are crossed in this way, which keeps both kinds of unit busy.
   The sums must fit 16 bits; the totals may wrap, as the surplus then wraps alike. */
#pragma once
#include "common.h"

/* Three steps of a tile, whose rows start at x[row] + at. `w` has a row of weights for each. */
INLINE void multiply_crossed(ints *sums, const char *x, int64_t row_bytes, const char *weights,
                             const int rows, const int vectors) {
    shorts w[2][MOST_PANEL];
    UNROLL for (int i = 0; i < 2 * vectors; i++)
        w[i / vectors][i % vectors] = LOAD(shorts, weights + i * VECTOR_BYTES);
    UNROLL for (int row = 0; row < rows; row++) {
        const shorts first = (shorts)splat(LOAD(int32_t, x + row * row_bytes)),
                     second = (shorts)splat(LOAD(int32_t, x + row * row_bytes + 4));
        UNROLL for (int v = 0; v < vectors; v++)
            sums[row * vectors + v] = dot2_16bit(sums[row * vectors + v], (ints)(first + w[1][v]),
                                                 (ints)(second + w[0][v]));
    }
}

/* Each lane's part of the inputs' surplus, where the first `count` lanes are in use. */
INLINE ints add_surplus(ints sums, ints x, int64_t count) {
#define NEXT(i) 4 * i + 1, 4 * i + 2, 4 * i + 3, 4 * i + 4
    const ints firsts = (lane_numbers() % 3 == 0) & first_lanes(least(count, LANES) - 2);
    return dot2_16bit(sums, x & firsts, __builtin_shufflevector(x, x, PIECES(NEXT)));
#undef NEXT
}
