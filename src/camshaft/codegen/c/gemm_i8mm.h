/* The GEMM micro-kernel for Arm's i8mm, whose one step is 2 pixels by 2 channels by 8 bytes deep.
   It is a part of gemm.h. A vector of its weights is eight bytes of each of two channels. */
#pragma once

#if __ARM_FEATURE_MATMUL_INT8 && !defined(IS_PORTABLE)
#define HAS_I8MM

/* As `gemm_tile`. Until the end, a square holds two channels of one pixel and then of the next. */
INLINE void square_tile(ints *sums, const struct block *b, int64_t pixel,
                        const struct window *window, const int rows, const int vectors) {
    const int pairs = (rows + 1) / 2;
    const int32_t *tap = window->taps, *last_tap = tap + window->tap_count;
    const char *weights = window->weights, *x[MOST_ROWS];
    int32x4_t squares[MOST_ROWS / 2][2 * MOST_PANEL];
    UNROLL for (int row = 0; row < 2 * pairs; row++)
        x[row] = b->x + b->x_at[pixel + least(row, rows - 1)];
    UNROLL for (int h = 0; h < 2 * vectors; h++) UNROLL
        for (int p = 0; p < pairs; p++)
            squares[p][h] = (int32x4_t)vdupq_n_s64(LOAD(int64_t, b->bias + 8 * h));
    do {
        int64_t at = *tap, end = at + 4 * window->depth;
        ROLLED do {
            int8x16_t values[MOST_ROWS / 2];
            UNROLL for (int p = 0; p < pairs; p++)
                values[p] =
                    vcombine_s8(LOAD(int8x8_t, x[2 * p] + at), LOAD(int8x8_t, x[2 * p + 1] + at));
            UNROLL for (int v = 0; v < vectors; v++) {
                const bytes w[] = {LOAD(bytes, weights), LOAD(bytes, weights + VECTOR_BYTES)};
                /* In this order, or all the weights are loaded first, and the sums spill. */
                UNROLL for (int i = 0; i < 2 * pairs; i++)
                    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b"
                                     : "+w"(squares[i / 2][2 * v + i % 2])
                                     : "w"(values[i / 2]), "w"(w[i % 2]));
                weights += 2 * VECTOR_BYTES;
            }
        } while ((at += 8) != end);
    } while (++tap != last_tap);
    UNROLL for (int row = 0; row < rows; row++) UNROLL
        for (int v = 0; v < vectors; v++) {
            const int64x2_t low = (int64x2_t)squares[row / 2][2 * v],
                            high = (int64x2_t)squares[row / 2][2 * v + 1];
            sums[row * vectors + v] =
                (ints)(row % 2 ? vzip2q_s64(low, high) : vzip1q_s64(low, high));
        }
}
#elif LANES == 4 && WIDEST_PANEL + 0 != 1
#define IMITATES_I8MM

/* The same sums from the same weights, so that such a program can be checked on any processor. */
OUTLINE void imitated_squares(struct block *b, int64_t pixel, int64_t vectors) {
    for (; pixel < b->sums.pixels; pixel++)
        for (int64_t v = 0; v < vectors; v++) {
            const char *w = b->window.weights + 2 * v * VECTOR_BYTES;
            ints low = splat(0), high = splat(0);
            for (int64_t tap = 0; tap < b->window.tap_count; tap++) {
                const char *x = b->x + b->x_at[pixel] + b->window.taps[tap];
                for (int64_t at = 0; at < 4 * b->window.depth;
                     at += 8, w += 2 * vectors * VECTOR_BYTES) {
                    const ints values = (ints)((half_longs){0} + LOAD(int64_t, x + at));
                    low = dot4_8bit(low, values, LOAD(ints, w));
                    high = dot4_8bit(high, values, LOAD(ints, w + VECTOR_BYTES));
                }
            }
            b->sums.values[pixel * vectors + v] = LOAD(ints, b->bias + v * VECTOR_BYTES) +
                                                  __builtin_shufflevector(low, high, 0, 2, 4, 6) +
                                                  __builtin_shufflevector(low, high, 1, 3, 5, 7);
        }
}
#endif
