/* Convolutions and matrix products in float32.

   A product and its sum are never fused, and a sum runs in the order of the taps, so every
   instruction set gives the same floats. */
#pragma once
#include "float_math.h"
#include "gemm.h"

/* `weights` is the panel's first row. */
INLINE void float_tile(const struct float_gemm *s, const struct block *b, const char *weights,
                       const int64_t *taps, int64_t pixel, const int rows, const int vectors,
                       const int per_channel) {
    floats sums[CONV_ROWS][2];
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int v = 0; v < vectors; v++)
            sums[row][v] = s->biased ? LOAD(floats, weights + v * VECTOR_BYTES) : splat_float(0);
    }
    weights += s->biased * s->weight_row;
    for (int64_t tap = 0; tap < s->tap_count; tap++)
        for (int64_t k = 0; k < (per_channel ? 1 : s->depth); k++, weights += s->weight_row) {
            UNROLL for (int row = 0; row < rows; row++) {
                const char *x = b->x + b->x_at[pixel + row] + (taps[tap] + 4 * k);
                UNROLL for (int v = 0; v < vectors; v++)
                    sums[row][v] += LOAD(floats, weights + v * VECTOR_BYTES) *
                                    (per_channel ? LOAD(floats, x + v * VECTOR_BYTES)
                                                 : splat_float(LOAD(float, x)));
            }
        }
    const floats low = splat_float(s->low), high = splat_float(s->high);
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            const floats result = clip(sums[row][v], low, high);
            store_first(b->y + b->sums.y_at[pixel + row] + v * VECTOR_BYTES, (const char *)&result,
                        VECTOR_BYTES, 4 * (b->count - v * LANES));
        }
    }
}

#define DEFINE(name, vectors, per_channel) \
    OUTLINE void FOR_ISA(name)(const struct float_gemm *s, const struct block *b, \
                               const char *weights, const int64_t *taps) { \
        int64_t pixel = 0; \
        for (; !per_channel && pixel + CONV_ROWS <= b->sums.pixels; pixel += CONV_ROWS) \
            float_tile(s, b, weights, taps, pixel, CONV_ROWS, vectors, per_channel); \
        for (; pixel < b->sums.pixels; pixel++) \
            float_tile(s, b, weights, taps, pixel, 1, vectors, per_channel); \
    }
DEFINE(gemm_F32_6x1v, 1, 0)
DEFINE(gemm_F32_6x2v, 2, 0)
DEFINE(gemm_DW_F32_1x1v, 1, 1)
DEFINE(gemm_DW_F32_1x2v, 2, 1)
#undef DEFINE

LARGE_KERNEL(float_gemm) {
    struct block b;
    const int64_t width = 2 * LANES, panels = (s->channels + width - 1) / width,
                  blocks = (s->grid.pixels + CONV_BLOCK - 1) / CONV_BLOCK,
                  *taps = (const int64_t *)AT(s->taps);
    struct loop at = {0};
    for (int64_t task = first; task < last; task++) {
        const int64_t panel = task % panels, pixel = task / panels % blocks * CONV_BLOCK;
        if (task == first || !panel) {
            struct position start = position_of(s->grid, pixel);
            at = locate((const struct loop *)AT(s->nest.loops), s->nest.rank,
                        task / panels / blocks);
            b.sums.pixels = 0;
            place_pixels(&b, s->grid, &start, least(CONV_BLOCK, s->grid.pixels - pixel));
        }
        const char *weights = AT(s->weights) + at.b + panel * s->weight_panel;
        b.x = AT(s->x) + at.a + s->per_channel * 4 * panel * width;
        b.y = AT(s->y) + at.y + 4 * panel * width;
        b.count = least(width, s->channels - panel * width);
        if (s->per_channel && b.count > LANES) FOR_ISA(gemm_DW_F32_1x2v)(s, &b, weights, taps);
        else if (s->per_channel) FOR_ISA(gemm_DW_F32_1x1v)(s, &b, weights, taps);
        else if (b.count > LANES) FOR_ISA(gemm_F32_6x2v)(s, &b, weights, taps);
        else FOR_ISA(gemm_F32_6x1v)(s, &b, weights, taps);
    }
}
