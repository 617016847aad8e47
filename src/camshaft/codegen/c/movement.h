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

/* Runs the body with `run` as a constant, if it is one of the usual short ones. */
#define FOR_RUN(value, ...) \
    do { \
        if ((value) <= 2) SPECIALIZE(run, value, 1, 2, __VA_ARGS__); \
        else if ((value) == 4 || (value) == 8) SPECIALIZE(run, value, 4, 8, __VA_ARGS__); \
        else SPECIALIZE(run, value, 16, value, __VA_ARGS__); \
    } while (0)

INLINE void copy_runs(char *y, const char *x, struct loop inner, int64_t count, int64_t run) {
    ROLLED for (int64_t i = 0; i < count; i++, x += inner.a, y += inner.y)
        copy_bytes(y, x, run);
}

KERNEL(copy) {
    const struct loop *loops = (const struct loop *)AT(s.nest.loops),
                      inner = loops[s.nest.rank - 1];
    while (first < last) {
        struct loop at = locate(loops, s.nest.rank, first);
        int64_t count = least(at.count, last - first);
        const char *x = AT(s.x) + at.a;
        char *y = AT(s.y) + at.y;
        FOR_RUN(s.run, copy_runs(y, x, inner, count, run));
        first += count;
    }
}

INLINE void gather_runs(const struct gather *s, char *y, const char *x, const char *indices,
                        struct loop inner, int64_t count, int64_t run) {
    ROLLED for (; count; count--, x += inner.a, indices += inner.b, y += run) {
        int64_t index = s->index_item == 4 ? LOAD(int32_t, indices) : LOAD(int64_t, indices);
        if (index < 0) index = index < -s->size ? 0 : index + s->size;
        copy_bytes(y, x + least(index, s->size - 1) * s->x_step, run);
    }
}

/* The same for a vector of runs of 1, 2 or 4 bytes, whose indices are side by side. */
INLINE void gather_lanes(const struct gather *s, char *y, const char *x, const char *indices,
                         int32_t step) {
    const ints size = splat(s->size), given = LOAD(ints, indices),
               index = LESSER(GREATER(given + ((given < 0) & size), splat(0)), size - 1),
               words = gather_words(x, index * (int32_t)s->x_step + lane_numbers() * step);
    if (s->run == 4) STORE(y, words);
    else store_values(y, words, s->run, LANES);
}

KERNEL(gather) {
    const struct loop *loops = (const struct loop *)AT(s.nest.loops),
                      inner = loops[s.nest.rank - 1];
    while (first < last) {
        const struct loop at = locate(loops, s.nest.rank, first);
        int64_t count = least(at.count, last - first);
        const char *x = AT(s.x) + at.a, *indices = AT(s.indices) + at.b;
        char *y = AT(s.y) + at.y;
        first += count;
        for (; s.by_lanes && count >= LANES; count -= LANES) {
            gather_lanes(&s, y, x, indices, inner.a);
            x += LANES * inner.a, indices += VECTOR_BYTES, y += LANES * s.run;
        }
        FOR_RUN(s.run, gather_runs(&s, y, x, indices, inner, count, run));
    }
}
#undef FOR_RUN

/* The pieces for one place in the output follow each other; the last has a `count` to store. */
struct shuffle_piece {
    int64_t x, x_stride;
    int32_t y;
    int16_t source, count;
    int8_t indices[PICKED_BYTES];
};

INLINE void shuffle_rows(const struct shuffle_piece *piece, int64_t count, const char **sources,
                         int64_t start, int64_t row, char *y, int64_t y_stride, const int rows) {
    picked found[8];
    UNROLL for (int r = 0; r < rows; r++)
        found[r] = (picked){0};
    for (; count; count--, piece++) {
        const int64_t stride = piece->x_stride, stored = piece->count;
        const char *x = sources[piece->source] + start + piece->x + row * stride;
        const picked indices = LOAD(picked, piece->indices);
        UNROLL for (int r = 0; r < rows; r++, x += stride)
            found[r] |= pick_bytes(LOAD(picked, x), indices);
        if (!stored) continue;
        char *to = y + piece->y;
        UNROLL for (int r = 0; r < rows; r++, to += y_stride) {
            const picked whole = found[r];
            store_first(to, (const char *)&whole, PICKED_BYTES, stored);
            found[r] = (picked){0};
        }
    }
}

KERNEL(shuffle) {
    enum { ROWS = LANES > 4 ? 8 : 4 };
    const struct shuffle_piece *pieces = (const struct shuffle_piece *)AT(s.pieces);
    const char *sources[] = {AT(s.x), AT(s.a), AT(s.b), AT(s.c), AT(s.d), AT(s.e)};
    const int64_t *planes = (const int64_t *)AT(s.planes);
    for (int64_t most; first < last; first += most) {
        char *y = AT(s.y) + first * s.y_stride;
        most = last - first < ROWS ? 1 : ROWS;
        for (int64_t i = 0; i < s.plane_count; i++, y += s.y_plane)
            SPECIALIZE(rows, most, ROWS, 1,
                       shuffle_rows(pieces, s.piece_count, sources, planes[i], first, y, s.y_stride,
                                    rows));
    }
}

INLINE bytes zip_values(bytes a, bytes b, int upper, int64_t item) {
    if (item < 4) return item == 1 ? zip_bytes(a, b, upper) : (bytes)zip_pairs(a, b, upper);
#define LOWER(i) ZIP_2(4 * i, LANES)
#define UPPER(i) ZIP_2(4 * i + 2, LANES)
    return (bytes)(upper ? __builtin_shufflevector((ints)a, (ints)b, PIECES(UPPER))
                         : __builtin_shufflevector((ints)a, (ints)b, PIECES(LOWER)));
#undef LOWER
#undef UPPER
}

/* Transposes the squares of 16 bytes a row that lie side by side in a vector's worth of columns.
   Each round interleaves a row with the one that is half a square below it. */
INLINE void transpose_squares(bytes *to, const char *x, int64_t rows, int64_t x_stride,
                              const int64_t item) {
    const int side = 16 / item;
    bytes a[16], b[16];
    UNROLL for (int i = 0; i < side; i++, x += i < rows ? x_stride : 0)
        a[i] = LOAD(bytes, x);
    UNROLL for (int round = 1; round < side; round *= 2) {
        UNROLL for (int i = 0; i < side; i++)
            b[i] = zip_values(a[i / 2], a[i / 2 + side / 2], i % 2, item);
        UNROLL for (int i = 0; i < side; i++)
            a[i] = b[i];
    }
    UNROLL for (int i = 0; i < side; i++)
        to[i] = a[i];
}

/* A tile is a vector each way. Rows that are a power of two apart evict each other from the cache,
   so each is read or written at once. */
INLINE void transpose_tile(const struct transpose *s, char *y, const char *x, int64_t rows,
                           int64_t columns, const int64_t item) {
    const int side = 16 / item;
    bytes squares[LANES / 4][16];
    ROLLED for (int64_t row = 0; row < rows; row += side)
        transpose_squares(squares[row / side], x + row * s->x_stride, rows - row, s->x_stride,
                          item);
    ROLLED for (uint64_t column = 0; column < (uint64_t)columns; column++, y += s->y_stride) UNROLL
        for (int i = 0; i < LANES / 4; i++) {
            const char *from = (const char *)&squares[i][column % side] + column / side * 16;
            if (i * side < rows) store_piece(y + 16 * i, LOAD(piece, from), rows * item - 16 * i);
        }
}

KERNEL(transpose) {
    const int tall = s.rows > s.columns;
    const int64_t side = VECTOR_BYTES / s.item,
                  strips = ((tall ? s.rows : s.columns) - 1) / side + 1;
    for (int64_t task = first; task < last; task++) {
        const struct loop at =
            locate((const struct loop *)AT(s.nest.loops), s.nest.rank, task / strips);
        const int64_t along = task % strips * side;
        for (int64_t across = 0; across < least(s.rows, s.columns); across += side) {
            const int64_t row = tall ? along : across, column = tall ? across : along,
                          rows = least(s.rows - row, side),
                          columns = least(s.columns - column, side);
            const char *x = AT(s.x) + at.a + row * s.x_stride + column * s.item;
            char *y = AT(s.y) + at.y + column * s.y_stride + row * s.item;
            if (s.item == 4) transpose_tile(&s, y, x, rows, columns, 4);
            else SPECIALIZE(item, s.item, 1, 2, transpose_tile(&s, y, x, rows, columns, item));
        }
    }
}
