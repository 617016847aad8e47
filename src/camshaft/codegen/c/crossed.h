/* Winograd's inner product of 1968, on 16-bit values: x0 w0 + x1 w1 is (x0 + w1)(x1 + w0), less
   x0 x1, which serves every channel, and less w0 w1, which is constant.

   That trades a product for two sums. It pays where the adders are idle, as on AMD's cores with
   AVX-512. Of each three lanes two are crossed in this way, which keeps both kinds of unit busy.
   The sums must fit 16 bits; the totals may wrap, as the surplus then wraps alike. */
#pragma once
#include "gemm.h"

/* One plain step of some tiles, whose inputs lie a chunk apart. */
INLINE void multiply_step(ints *sums, const char *x, const char *weights, const int rows,
                          const int vectors) {
    ints w[4];
    UNROLL for (int v = 0; v < vectors; v++)
        w[v] = LOAD(ints, weights + v * VECTOR_BYTES);
    UNROLL for (int row = 0; row < rows; row++)
        multiply_add(sums + row * vectors, x + row * WINOGRAD_CHUNK, w, vectors, S16S16);
}

/* Two steps of a tile at once. `weights` has a row for each. */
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

/* A point's chunks are followed by the surplus of each tile's crossed products, negated. */
INLINE void sum_surpluses(const struct tiles t, char *y, int64_t depth, int64_t tile) {
    const int64_t whole = (depth - 1) / LANES;
    for (int64_t point = (t.size + 2) * (t.size + 2); point; point--, y += t.point_bytes) {
        const char *x = y + tile * WINOGRAD_CHUNK;
        ints sums = splat(0);
        ROLLED for (int64_t chunk = 0; chunk < whole; chunk++, x += t.chunk_bytes)
            sums = add_surplus(sums, LOAD(ints, x), LANES);
        sums = add_surplus(sums, LOAD(ints, x), depth - whole * LANES);
        STORE(y + t.surpluses + 4 * tile, -sum_of_lanes(sums));
    }
}

/* The products of some tiles at one point, as in winograd.h. A point's weights start with their own
   surplus, negated. Each three steps fetch three lines that lie `pace` apart, and each chunk the
   next point's inputs. */
INLINE void cross_tiles(ints *to, const char *x, const char *surpluses, const char *weights,
                        uintptr_t *ahead, int64_t pace, int64_t depth, int64_t chunk_bytes,
                        int64_t point_bytes, const int rows, const int vectors) {
    ints sums[MOST_SUMS];
    UNROLL for (int i = 0; i < rows * vectors; i++)
        sums[i] = LOAD(ints, weights + i % vectors * VECTOR_BYTES) +
                  LOAD(int32_t, surpluses + 4 * (i / vectors));
    weights += vectors * VECTOR_BYTES;
    do {
        UNROLL for (int row = 0; row < rows; row++)
            __builtin_prefetch((void *)((uintptr_t)x + point_bytes + row * WINOGRAD_CHUNK), 0, 2);
        const char *at = x, *end = x + least(4 * depth, WINOGRAD_CHUNK);
        do {
            if (end - at >= 12) {
                UNROLL for (int line = 0; line < 3; line++, *ahead += pace)
                    __builtin_prefetch((void *)*ahead, 0, 2);
                multiply_crossed(sums, at, WINOGRAD_CHUNK, weights, rows, vectors);
                at += 8, weights += 2 * vectors * VECTOR_BYTES;
            }
            multiply_step(sums, at, weights, rows, vectors);
            weights += vectors * VECTOR_BYTES;
        } while ((at += 4) != end);
        x += chunk_bytes;
    } while ((depth -= WINOGRAD_CHUNK / 4) > 0);
    UNROLL for (int i = 0; i < rows * vectors; i++)
        to[i] = sums[i];
}

INLINE void cross_points(const struct winograd *s, ints *products, const char *x, int64_t first,
                         const char *weights, int64_t count, const int vectors) {
    const int most = vectors == 2 ? 8 : 6;
    const int64_t span = s->tiles.size + 2, depth = s->depth, chunk_bytes = s->tiles.chunk_bytes,
                  pace = vectors * VECTOR_BYTES * 17 / 15 / ((count + most - 1) / most);
    for (int64_t point = span * span; point; point--, x += s->tiles.point_bytes) {
        const char *next = weights + (1 + depth) * vectors * VECTOR_BYTES;
        uintptr_t ahead = (uintptr_t)next;
        int64_t tile = 0;
        FOR_ROWS(tile, count, most,
                 cross_tiles(products + tile * vectors, x + (first + tile) * WINOGRAD_CHUNK,
                             x + s->tiles.surpluses + 4 * (first + tile), weights, &ahead, pace,
                             depth, chunk_bytes, s->tiles.point_bytes, rows, vectors));
        products += count * vectors, weights = next;
    }
}

OUTLINE void cross_block(const struct winograd *s, ints *products, const char *x, int64_t first,
                         const char *weights, int64_t count, int64_t panel) {
    SPECIALIZE(vectors, panel, 2, 3, cross_points(s, products, x, first, weights, count, vectors));
}
