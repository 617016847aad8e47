/* Products of two activations. The second is packed as weights, and the GEMM micro-kernels
   multiply.

   Neither loses its zero point. With zero points p and q, the sum of (a - p)(b - q) is that of a b,
   less p times the sum of b's column, less q times that of a - p along its row. */
#pragma once
#include "gemm.h"
#include "rows.h"

/* Each round interleaves vector i with vector i + LANES / 2. */
INLINE void transpose_words(ints *words) {
#define LOWER(i) ZIP_2(2 * i, LANES)
#define UPPER(i) ZIP_2(2 * i + LANES / 2, LANES)
    ints zipped[LANES];
    UNROLL for (int round = 1; round < LANES; round *= 2) {
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            const ints a = words[i], b = words[i + LANES / 2];
            zipped[2 * i] = __builtin_shufflevector(a, b, PIECES(LOWER));
            zipped[2 * i + 1] = __builtin_shufflevector(a, b, PIECES(UPPER));
        }
        UNROLL for (int i = 0; i < LANES; i++)
            words[i] = zipped[i];
    }
#undef LOWER
#undef UPPER
}

/* Up to LANES vectors from row `row` on, in which a lane holds four bytes of one column. Rows past
   the last are 0, and columns past the last are anything. */
INLINE void load_words(ints *words, const struct pack *s, const char *x, int64_t row,
                       int64_t columns, const int64_t item) {
    if (s->row_step == item) {
        const bytes present = first_bytes((s->rows - row) * item);
        UNROLL for (int i = 0; i < LANES; i++)
            words[i] = (ints)(LOAD(bytes, x + row * item) & present),
            x += i + 1 < columns ? s->column_step : 0;
        transpose_words(words);
        return;
    }
    for (int i = 0; i < LANES && row < s->rows; i++) {
        ints word = splat(0);
        UNROLL for (int bit = 0; bit < 32; bit += 8 * item, row++)
            if (row < s->rows)
                word |= (load_values(x + row * s->row_step, item) & ((1 << 8 * item) - 1)) << bit;
        words[i] = word;
    }
}

/* One vector of columns. A part of its panel is a row of the columns' sums, and then the weights.
 */
INLINE void pack_vector(const struct pack *s, const char *x, char *y, int64_t columns,
                        int64_t y_row, const int64_t item) {
    const int64_t depth = (s->rows * item + 3) / 4, part_bytes = (1 + depth) * y_row;
    ints words[LANES], sums[2] = {{0}, {0}};
    for (int64_t done = 0; done < depth; done += LANES) {
        load_words(words, s, x, done * 4 / item, columns, item);
        for (int64_t i = 0, count = least(LANES, depth - done); i < count; i++) {
            char *to = y + (1 + done + i) * y_row;
            ints low = words[i];
            if (item == 2 && s->parts == 2) {
                const ints high = (ints)((shorts)low >> 8);
                STORE(to + part_bytes, high);
                sums[1] = add_values(sums[1], (bytes)high, item), low &= 0x00FF00FF;
            }
            STORE(to, low);
            sums[0] = add_values(sums[0], (bytes)low, item);
        }
    }
    for (int64_t part = 0; part < s->parts; part++) STORE(y + part * part_bytes, sums[part]);
}

LARGE_KERNEL(pack) {
    const int64_t all_vectors = (s->columns + LANES - 1) / LANES,
                  vector_bytes = s->parts * (1 + (s->rows * s->item + 3) / 4) * VECTOR_BYTES;
    for (int64_t task = first; task < last; task++) {
        const struct loop at =
            locate((const struct loop *)AT(s->nest.loops), s->nest.rank, task / all_vectors);
        const int64_t vector = task % all_vectors, start = vector - vector % s->panel;
        const char *x = AT(s->x) + at.a + vector * LANES * s->column_step;
        char *y = AT(s->y) + at.y + start * vector_bytes + (vector - start) * VECTOR_BYTES;
        SPECIALIZE(item, s->item, 1, 2,
                   pack_vector(s, x, y, s->columns - vector * LANES,
                               least(s->panel, all_vectors - start) * VECTOR_BYTES, item));
    }
}

INLINE int64_t row_term(const struct matmul *s, const char *x) {
    const int64_t sum = s->mode == S8S8 ? sum_of_row(x, s->count, 1) : sum_of_row(x, s->count, 2);
    return s->weight_zero * (s->count * s->x_zero - sum);
}

/* `x_zero` is as the micro-kernel sees it. */
INLINE void narrow_panel(const struct matmul *s, struct block *b, const int64_t *row_terms,
                         int32_t x_zero, int64_t vectors) {
    ints bias[MOST_PANEL];
    for (int64_t v = 0; v < vectors; v++, b->window.weights += VECTOR_BYTES)
        bias[v] = LOAD(ints, b->window.weights) * -x_zero;
    b->bias = (const char *)bias, b->row_terms = row_terms;
    byte_block(b, vectors, s->mode);
}

/* What each column's totals lose. The second part is the high bytes. */
INLINE doubles column_terms(const struct matmul *s, const char *weights, int32_t x_zero,
                            int64_t vectors) {
    doubles sums = CONVERT(LOAD(ints, weights), doubles);
    if (s->parts == 2)
        sums +=
            CONVERT(LOAD(ints, weights + (1 + s->depth) * vectors * VECTOR_BYTES), doubles) * 256;
    return sums * (double)x_zero;
}

OUTLINE void wide_panel(const struct matmul *s, struct block *b, const int64_t *row_terms,
                        int32_t x_zero, int64_t vectors) {
    struct totals totals;
    for (int64_t v = 0; v < vectors; v++) {
        const doubles lost = column_terms(s, b->window.weights + v * VECTOR_BYTES, x_zero, vectors);
        for (int64_t i = 0; i < b->sums.pixels; i++)
            totals.values[v][i] = (double)row_terms[i] - lost;
    }
    for (int64_t part = 0; part < s->parts; part++) {
        b->window.weights += vectors * VECTOR_BYTES;
        add_products(&totals, b, vectors, s->mode, s->flush, part ? 256 : 1);
    }
    store_totals(&totals, b, vectors, s->epilogue.output);
}

/* The usual 16-bit case: each part's sums fit 32 bits, so one pass makes results of them. */
OUTLINE void shallow_panel(const struct matmul *s, struct block *b, const int64_t *row_terms,
                           int64_t vectors) {
    static const ints no_bias[MOST_PANEL];
    ints lows[CONV_BLOCK * MOST_PANEL];
    const char *weights = b->window.weights;
    const int64_t pixels = b->sums.pixels;
    b->bias = (const char *)no_bias, b->window.weights += vectors * VECTOR_BYTES;
    gemm(b, 0, vectors, S16S16);
    ROLLED for (int64_t i = 0; i < pixels * vectors; i++)
        lows[i] = b->sums.values[i];
    b->window.weights += (1 + s->depth) * vectors * VECTOR_BYTES;
    gemm(b, 0, vectors, S16S16);
    const struct limits to = limits_of(s->epilogue.output);
    const floats factor = LOAD(floats, b->epilogue.factors);
    for (int64_t v = 0; v < vectors; v++) {
        const doubles lost = column_terms(s, weights + v * VECTOR_BYTES, s->x_zero, vectors);
        const int64_t count = b->count - v * LANES;
        char *y = b->y + 2 * (b->channel + v * LANES);
        for (int64_t i = 0, at = v; i < pixels; i++, at += vectors) {
            const doubles total = CONVERT(b->sums.values[at], doubles) * 256 +
                                  (CONVERT(lows[at], doubles) + ((double)row_terms[i] - lost));
            store_values(y + b->sums.y_at[i], stored_from_real(CONVERT(total, floats) * factor, to),
                         2, count);
        }
    }
}

LARGE_KERNEL(matmul) {
    static const int32_t no_offset;
    struct block b;
    int64_t row_terms[CONV_BLOCK + 1];
    const int64_t blocks = (s->grid.pixels + CONV_BLOCK - 1) / CONV_BLOCK, width = s->panel * LANES;
    const int32_t x_zero = s->x_zero + (s->mode == S8S8 && LANES == 16 ? 128 : 0);
    b.epilogue = load_epilogue(&s->epilogue, spaces), b.row_terms = 0;
    for (int64_t task = first; task < last; task++) {
        const struct loop at =
            locate((const struct loop *)AT(s->nest.loops), s->nest.rank, task / blocks);
        struct position start = {0, 0, task % blocks * CONV_BLOCK};
        b.x = AT(s->x) + at.a, b.y = AT(s->y) + at.y, b.sums.pixels = 0;
        place_pixels(&b, s->grid, &start, least(CONV_BLOCK, s->grid.pixels - start.column));
        for (int64_t i = 0; i <= b.sums.pixels; i++)
            row_terms[i] = s->weight_zero ? row_term(s, b.x + b.x_at[i]) : 0;
        const char *weights = AT(s->weights) + at.b;
        for (b.channel = 0; b.channel < s->channels; b.channel += width) {
            b.count = least(width, s->channels - b.channel);
            const int64_t vectors = (b.count + LANES - 1) / LANES;
            b.window = (struct window){weights, (uintptr_t)weights, &no_offset, 1, s->depth, 0};
            if (!s->flush) narrow_panel(s, &b, row_terms, x_zero, vectors);
            else if (s->parts == 2 && s->depth <= s->flush && b.epilogue.rule == RULE_FLOAT)
                shallow_panel(s, &b, row_terms, vectors);
            else wide_panel(s, &b, row_terms, x_zero, vectors);
            weights += s->parts * (1 + s->depth) * vectors * VECTOR_BYTES;
        }
    }
}
