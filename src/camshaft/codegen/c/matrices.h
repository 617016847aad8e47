/* Sums of bytes on Intel's matrix unit, AMX.

   One instruction multiplies a strip of pixels by a vector of channels, over a slab of the depth.
   The weights lie as for the vector kernels, which can therefore run the same step. Of the eight
   registers, four hold sums, two hold strips and two hold weights. */
#pragma once
#include "epilogue.h"

/* The compilers' own intrinsics do not all say that they read memory. */
#define LOAD_MATRIX(matrix, from, stride) \
    __asm__ volatile("tileloadd (%0,%1), %%tmm" #matrix::"r"(from), "r"((int64_t)(stride)) \
                     : "memory")
#define STORE_MATRIX(matrix, to, stride) \
    __asm__ volatile("tilestored %%tmm" #matrix ", (%0,%1)" ::"r"(to), "r"((int64_t)(stride)) \
                     : "memory")
#define ADD_PRODUCT(sums, x, w) __asm__ volatile("tdpbssd %%tmm" #w ", %%tmm" #x ", %%tmm" #sums::)

INLINE void shape_matrices(struct strips s) {
    const uint16_t run = 4 * s.slab;
    const uint8_t pixels = s.pixels, slab = s.slab;
    const struct {
        uint8_t palette, unused[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1,
                {0},
                {64, 64, 64, 64, run, run, 64, 64},
                {pixels, pixels, pixels, pixels, pixels, pixels, slab, slab}};
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}

/* Or the system would save 8 KiB more at each switch of threads. */
INLINE void release_matrices(void) { __asm__ volatile("tilerelease"); }

/* One or two strips by one or two vectors of a panel. */
struct square {
    const char *x[2], *weights, *bias;
    ints *sums;
};

/* Each slab also fetches `lines` more of the weights at `ahead`, which may pass their end. */
INLINE void sum_square(const struct conv *s, const int32_t *taps, struct square q, int64_t panel,
                       uintptr_t *ahead, int64_t lines, const int strips, const int vectors) {
    const int64_t row = panel * VECTOR_BYTES, pixel = s->grid.x_pixel, slab = s->strips.slab,
                  length = 4 * s->depth, second = s->strips.pixels * panel;
    LOAD_MATRIX(0, q.bias, 0);
    if (vectors == 2) LOAD_MATRIX(1, q.bias + VECTOR_BYTES, 0);
    if (strips == 2) LOAD_MATRIX(2, q.bias, 0);
    if (strips * vectors == 4) LOAD_MATRIX(3, q.bias + VECTOR_BYTES, 0);
    for (const int32_t *last = taps + s->tap_count; taps != last; taps++)
        for (int64_t at = *taps, end = at + length; at != end; at += 4 * slab) {
            LOAD_MATRIX(4, q.x[0] + at, pixel);
            LOAD_MATRIX(6, q.weights, row);
            ADD_PRODUCT(0, 4, 6);
            if (vectors == 2) LOAD_MATRIX(7, q.weights + VECTOR_BYTES, row);
            if (vectors == 2) ADD_PRODUCT(1, 4, 7);
            if (strips == 2) LOAD_MATRIX(5, q.x[1] + at, pixel);
            if (strips == 2) ADD_PRODUCT(2, 5, 6);
            if (strips * vectors == 4) ADD_PRODUCT(3, 5, 7);
            for (int64_t i = 0; i < lines; i++, *ahead += 64)
                __builtin_prefetch((void *)*ahead, 0, 2);
            q.weights += slab * row;
        }
    STORE_MATRIX(0, q.sums, row);
    if (vectors == 2) STORE_MATRIX(1, q.sums + 1, row);
    if (strips == 2) STORE_MATRIX(2, q.sums + second, row);
    if (strips * vectors == 4) STORE_MATRIX(3, q.sums + second + 1, row);
}

OUTLINE void multiply_matrices(int64_t count) {
    shape_matrices((struct strips){.pixels = 16, .slab = 16});
    for (; count > 0; count -= 4) {
        ADD_PRODUCT(0, 4, 6);
        ADD_PRODUCT(1, 4, 7);
        ADD_PRODUCT(2, 5, 6);
        ADD_PRODUCT(3, 5, 7);
    }
    release_matrices();
}
