/* Kernels that only pick and place values. */
#pragma once
#include "common.h"

INLINE char *fill_bytes(char *y, bytes pattern, intptr_t count) {
    intptr_t i = 0;
    for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES) STORE(y + i, pattern);
    if (i < count) store_part(y + i, pattern, count - i);
    return y + count;
}

INLINE void widen_bytes(char *y, const char *x, int64_t count, int16_t offset) {
    int64_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES)
        STORE(y + 2 * i, CONVERT(LOAD(half_bytes, x + i), shorts) + offset);
    if (i == count) return;
    bytes rest = load_part(x + i, count - i);
    store_part(y + 2 * i, (bytes)(CONVERT(LOAD(half_bytes, &rest), shorts) + offset),
               2 * (count - i));
}

INLINE void offset_bytes(char *y, const char *x, intptr_t count, int8_t offset) {
    intptr_t i = 0;
    for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES) STORE(y + i, LOAD(bytes, x + i) + offset);
    if (i < count) store_part(y + i, load_part(x + i, count - i) + offset, count - i);
}

/* `fill` is a pattern of four bytes. */
KERNEL(pad_image) {
    const bytes pattern = (bytes)splat(s.fill);
    const int64_t height = s.top + s.height + s.bottom,
                  row_bytes = (s.left + s.length + s.right) * s.y_item;
    int64_t image = first / height, row = first % height - s.top;
    for (int64_t task = first; task < last; task++, row++) {
        if (row == s.height + s.bottom) row = -s.top, image++;
        char *y = AT(s.y) + task * row_bytes;
        if (row < 0 || row >= s.height) {
            fill_bytes(y, pattern, row_bytes);
            continue;
        }
        y = fill_bytes(y, pattern, s.left * s.y_item);
        if (!s.in_place) {
            const char *x = AT(s.x) + (image * s.height + row) * s.length * s.x_item;
            if (s.x_item == s.y_item) offset_bytes(y, x, s.length * s.x_item, s.offset);
            else widen_bytes(y, x, s.length, s.offset);
        }
        fill_bytes(y + s.length * s.y_item, pattern, s.right * s.y_item);
    }
}

INLINE void copy_runs(char *y, const char *x, struct loop inner, int64_t count, int64_t run) {
    for (int64_t i = 0; i < count; i++, x += inner.a, y += inner.y) copy_bytes(y, x, run);
}

KERNEL(copy) {
    const struct loop *loops = (const struct loop *)AT(s.nest.loops),
                      inner = loops[s.nest.rank - 1];
    while (first < last) {
        struct loop at = locate(loops, s.nest.rank, first);
        int64_t count = least(at.count, last - first);
        const char *x = AT(s.x) + at.a;
        char *y = AT(s.y) + at.y;
        if (s.run == 1) copy_runs(y, x, inner, count, 1);
        else if (s.run == 2) copy_runs(y, x, inner, count, 2);
        else if (s.run == 4) copy_runs(y, x, inner, count, 4);
        else copy_runs(y, x, inner, count, s.run);
        first += count;
    }
}

KERNEL(gather) {
    const struct loop *loops = (const struct loop *)AT(s.nest.loops),
                      inner = loops[s.nest.rank - 1];
    const char *x = AT(s.x), *indices = AT(s.indices);
    char *y = AT(s.y);
    for (struct loop at = {0}; first < last;
         first++, at.count--, at.a += inner.a, at.b += inner.b, at.y += inner.y) {
        if (!at.count) at = locate(loops, s.nest.rank, first);
        int64_t index =
            s.index_item == 4 ? LOAD(int32_t, indices + at.b) : LOAD(int64_t, indices + at.b);
        if (index < 0) index = index < -s.size ? 0 : index + s.size;
        const char *from = x + at.a + least(index, s.size - 1) * s.x_step;
        if (s.run == 4) copy_bytes(y + at.y, from, 4);
        else copy_bytes(y + at.y, from, s.run);
    }
}

/* The pieces for one place in the output follow each other; the last has a `count` to store. */
struct shuffle_piece {
    int32_t x, y;
    int64_t count;
    int8_t indices[16];
};

KERNEL(shuffle) {
    enum { ROWS = 4 };
    const struct shuffle_piece *pieces = (const struct shuffle_piece *)AT(s.pieces);
    for (int64_t row = first; row < last; row += ROWS) {
        const char *x[ROWS];
        char *y[ROWS];
        piece picked[ROWS];
        UNROLL for (int r = 0; r < ROWS; r++) {
            x[r] = AT(s.x) + least(row + r, last - 1) * s.x_stride;
            y[r] = AT(s.y) + least(row + r, last - 1) * s.y_stride;
            picked[r] = (piece){0};
        }
        for (int64_t i = 0; i < s.piece_count; i++) {
            const int64_t from = pieces[i].x, to = pieces[i].y, count = pieces[i].count;
            const piece indices = LOAD(piece, pieces[i].indices);
            UNROLL for (int r = 0; r < ROWS; r++)
                picked[r] |= pick_bytes(LOAD(piece, x[r] + from), indices);
            if (!count) continue;
            UNROLL for (int r = 0; r < ROWS; r++) {
                store_piece(y[r] + to, picked[r], count);
                picked[r] = (piece){0};
            }
        }
    }
}

/* Four rounds of interleaving row i with row i + 8 transpose 16 x 16 bytes. */
INLINE void transpose_tile(char *y, const char *x, int64_t rows, int64_t columns, int64_t y_stride,
                           int64_t x_stride) {
    piece a[16], b[16];
    UNROLL for (int i = 0; i < 16; i++)
        a[i] = LOAD(piece, x + least(i, rows - 1) * x_stride);
    UNROLL for (int round = 0; round < 4; round++) {
        UNROLL for (int i = 0; i < 8; i++) {
            b[2 * i] = __builtin_shufflevector(a[i], a[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5,
                                               21, 6, 22, 7, 23);
            b[2 * i + 1] = __builtin_shufflevector(a[i], a[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12,
                                                   28, 13, 29, 14, 30, 15, 31);
        }
        UNROLL for (int i = 0; i < 16; i++)
            a[i] = b[i];
    }
    for (int64_t i = 0; i < least(columns, 16); i++) store_piece(y + i * y_stride, a[i], rows);
}

KERNEL(transpose) {
    const int tall = s.rows > s.columns;
    const int64_t strips = ((tall ? s.rows : s.columns) + 15) / 16;
    for (int64_t task = first; task < last; task++) {
        int64_t matrix = task / strips * s.rows * s.columns, along = task % strips * 16;
        for (int64_t across = 0; across < least(s.rows, s.columns); across += 16) {
            int64_t row = tall ? along : across, column = tall ? across : along;
            transpose_tile(AT(s.y) + matrix + column * s.rows + row,
                           AT(s.x) + matrix + row * s.columns + column, s.rows - row,
                           s.columns - column, s.rows, s.columns);
        }
    }
}
