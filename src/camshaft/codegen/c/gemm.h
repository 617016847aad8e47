/* The GEMM micro-kernels, and the convolutions and matrix products that are built on them.

   A tile is some pixels by up to MOST_PANEL vectors of channels, and its sums stay in registers.
   Whole tiles of the usual kinds get their epilogue right there. The others are stored, and get it
   a block at a time. The input's zero point is folded into the bias. */
#pragma once
#include "epilogue.h"
#if LANES == 16 && __AMX_INT8__
#define HAS_MATRICES
#include "matrices.h"
#endif

enum { MOST_SUMS = CONV_ROWS * MOST_PANEL, MOST_ROWS = 2 * CONV_ROWS };

/* `ahead` runs through the next panel's weights, to fetch them. It may pass their end. */
struct window {
    const char *weights;
    uintptr_t ahead;
    const int32_t *taps;
    int64_t tap_count, depth, split_count;
};

/* One task. Its sums start from `bias`, and y is where channel 0 goes. Under S8S8 each pixel's sums
   also gain one of the `row_terms`, if there are any. */
struct block {
    const char *x, *bias;
    const int64_t *row_terms;
    char *y;
    int64_t channel, count;
    struct window window;
    struct epilogue_state epilogue;
    int64_t x_at[MOST_BLOCK + 1];
    struct sums sums;
};

#include "gemm_i8mm.h"

INLINE int64_t weight_bytes(int64_t mode) {
    return mode == S16S8 ? VECTOR_BYTES / 2 : VECTOR_BYTES;
}

/* One pixel's step: `sums` gains the products of the input at `x` with a row of weights. */
INLINE void multiply_add(ints *sums, const char *x, const ints *w, const int vectors,
                         const int64_t mode) {
#ifdef HAS_LANE_PRODUCTS
    if (mode != DW_S16S16) {
        UNROLL for (int v = 0; v < vectors; v++)
            sums[v] = dot_by_word(sums[v], x, w[v], mode <= U8S8 ? 1 : 2);
        return;
    }
#endif
    ints values = splat(LOAD(int32_t, x));
    if (mode == S8S8 && LANES == 16) values ^= sign_bits();
    UNROLL for (int v = 0; v < vectors; v++) {
        if (mode == DW_S16S16) values = load_values(x + v * LANES * 2, 2);
        sums[v] =
            mode <= U8S8 ? dot4_8bit(sums[v], values, w[v]) : dot2_16bit(sums[v], values, w[v]);
    }
}

/* The tile's first pixel is `pixel`. */
INLINE void gemm_tile(ints *sums, const struct block *b, int64_t pixel, struct window *window,
                      const int rows, const int vectors, const int64_t mode) {
#ifdef HAS_I8MM
    if (mode == S8S8_2X2) return square_tile(sums, b, pixel, window, rows, vectors);
#endif
    const int splits = LANES == 8 && mode == U8S8;
    const int64_t length = mode == DW_S16S16 ? 4 : 4 * window->depth;
    const int32_t *tap = window->taps, *first_split = tap + window->tap_count,
                  *last_tap = first_split + (splits ? window->split_count : 0);
    const char *weights = window->weights, *x[MOST_ROWS];
    UNROLL for (int row = 0; row < rows; row++) {
        x[row] = b->x + b->x_at[pixel + row];
        UNROLL for (int v = 0; v < vectors; v++)
            sums[row * vectors + v] = LOAD(ints, b->bias + v * VECTOR_BYTES);
    }
    do {
        int64_t at = *tap, end = at + (splits && tap >= first_split ? 4 : length);
#ifdef IS_HELIUM /* its dot product sums a whole vector, which is four steps of one pixel */
        if (vectors == 1 && (mode == S8S8 || mode == S16S16)) {
            const int count = (int)length / VECTOR_BYTES;
            UNROLL for (int row = 0; row < rows; row++)
                sums[row] = dots_dealt(sums[row], x[row] + at, weights, count, 1 + (mode != S8S8));
            weights += count * 4 * VECTOR_BYTES;
            if ((at += count * VECTOR_BYTES) == end) continue;
        }
#endif
        do {
            ints w[4];
            if (vectors == MOST_PANEL && rows == CONV_ROWS)
                __builtin_prefetch((void *)(window->ahead += vectors * weight_bytes(mode) / 8), 0,
                                   2);
            UNROLL for (int v = 0; v < vectors; v++, weights += weight_bytes(mode))
                w[v] = mode == S16S8 ? (ints)CONVERT(LOAD(half_bytes, weights), shorts)
                                     : LOAD(ints, weights);
            UNROLL for (int row = 0; row < rows; row++)
                multiply_add(sums + row * vectors, x[row] + at, w, vectors, mode);
        } while ((at += 4) != end);
    } while (++tap != last_tap);
}

INLINE void sum_tile(ints *sums, const struct block *b, int64_t pixel, struct window *window,
                     const int rows, const int vectors, const int64_t mode) {
    gemm_tile(sums, b, pixel, window, rows, vectors, mode);
    if (mode == S8S8 && b->row_terms) UNROLL
        for (int i = 0; i < rows * vectors; i++)
            sums[i] += (int32_t)b->row_terms[pixel + i / vectors];
}

INLINE void scale_tile(ints *sums, const struct block *b, int64_t pixel, const int rows,
                       const int vectors, const int64_t rule) {
    UNROLL for (int v = 0; v < vectors; v++) {
        const int64_t channel = b->channel + v * LANES;
        const struct channel_factors k = factors_at(&b->epilogue, channel, rule);
        UNROLL for (int row = 0; row < rows; row++)
            sums[row * vectors + v] = steps_from_sum(sums[row * vectors + v], &b->epilogue, &k,
                                                     b->sums.y_at[pixel + row] + channel, rule);
    }
}

/* Runs whole tiles with their epilogue, and gives the count of their pixels. A lone vector takes
   more rows, so that its products need not wait for each other. */
INLINE int64_t fused_tiles(struct block *b, const int vectors, const int64_t mode) {
    const int rows = vectors == 1 ? MOST_ROWS : CONV_ROWS;
    struct window window = b->window;
    int64_t pixel = 0;
    for (; pixel + rows <= b->sums.pixels; pixel += rows) {
        ints sums[MOST_SUMS];
        sum_tile(sums, b, pixel, &window, rows, vectors, mode);
#define SCALE scale_tile(sums, b, pixel, rows, vectors, rule)
        IF_QUICK_RULE(b->epilogue.rule, SCALE)
        else SPECIALIZE(rule, b->epilogue.rule, RULE_SIGNED, RULE_RESIDUAL, SCALE);
#undef SCALE
        UNROLL for (int row = 0; row < rows; row += 4 / vectors)
            store_pixels(&b->epilogue, sums + row * vectors, b->y + b->channel,
                         b->sums.y_at + pixel + row, 4, b->count, vectors);
    }
    return pixel;
}

/* Covers the rest of `count` with tiles of a constant number of `rows`. The last may have one too
   many. */
#define FOR_ROWS(start, count, most, ...) \
    do { \
        for (const int rows = most; start + rows <= (count) + 1; start += rows) __VA_ARGS__; \
        for (const int rows = 4; start + rows <= (count) + 1; start += rows) __VA_ARGS__; \
        for (const int rows = 1; start < (count); start += rows) __VA_ARGS__; \
    } while (0)

INLINE void stored_tiles(struct block *b, int64_t pixel, const int vectors, const int64_t mode) {
    const int64_t pixels = b->sums.pixels;
    struct window window = b->window;
    FOR_ROWS(pixel, pixels, CONV_ROWS, {
        ints sums[MOST_SUMS];
        sum_tile(sums, b, pixel, &window, rows, vectors, mode);
        UNROLL for (int i = 0; i < rows * vectors; i++)
            b->sums.values[pixel * vectors + i] = sums[i];
    });
}

/* The micro-kernels that this instruction set has, as F(types, vectors). Each is named for its
   types, its tile of pixels by vectors, and the instruction set: gemm_U8S8_6x2v_avx2. */
#if LANES == 8
#define PANELS(F, types) F(types, 1) F(types, 2)
#define FUSED_GEMMS(F) PANELS(F, U8S8) PANELS(F, S16S8)
#define BYTE_GEMMS(F) PANELS(F, U8S8)
#elif WIDEST_PANEL + 0 == 1 /* as for Helium, which has eight registers and little room for code \
                             */
#define PANELS(F, types) F(types, 1)
#define FUSED_GEMMS(F)
#define BYTE_GEMMS(F) PANELS(F, S8S8)
#else
#define PANELS(F, types) F(types, 1) F(types, 2) F(types, 3) F(types, 4)
#define FUSED_GEMMS BYTE_GEMMS
#if LANES == 16
#define BYTE_GEMMS(F) PANELS(F, S8S8) PANELS(F, U8S8)
#elif defined(HAS_I8MM)
#define BYTE_GEMMS(F) PANELS(F, S8S8) PANELS(F, S8S8_2X2)
#else
#define BYTE_GEMMS(F) PANELS(F, S8S8)
#endif
#endif
#ifdef IS_PORTABLE /* its sums are in memory anyway */
#undef FUSED_GEMMS
#define FUSED_GEMMS(F)
#endif
#define GEMMS(F) BYTE_GEMMS(F) PANELS(F, S16S8) PANELS(F, S16S16) PANELS(F, DW_S16S16)

#define DEFINE(types, vectors) \
    OUTLINE void FOR_ISA(gemm_##types##_6x##vectors##v)(struct block * b, int64_t first) { \
        stored_tiles(b, first, vectors, types); \
    }
GEMMS(DEFINE)
#undef DEFINE

#define DEFINE(types, vectors) \
    OUTLINE int64_t FOR_ISA(gemm_fused_##types##_##vectors##v)(struct block * b) { \
        return fused_tiles(b, vectors, types); \
    }
FUSED_GEMMS(DEFINE)
#undef DEFINE

/* Stores the sums of the pixels from `first` on. */
INLINE void gemm(struct block *b, int64_t first, int64_t panel, int64_t mode) {
#ifdef IMITATES_I8MM
    if (mode == S8S8_2X2) imitated_squares(b, first, panel);
#endif
#define CASE(types, vectors) \
    case types *MOST_PANEL + vectors: \
        FOR_ISA(gemm_##types##_6x##vectors##v)(b, first); \
        break;
    switch (mode * MOST_PANEL + panel) { GEMMS(CASE) }
#undef CASE
}

/* Runs whole tiles with their epilogue, if a micro-kernel can, and gives their count of pixels. */
INLINE int64_t gemm_fused(struct block *b, int64_t panel, int64_t mode) {
    if (b->epilogue.rule == RULE_FIXED || b->epilogue.rule == RULE_DOUBLE) return 0;
#define CASE(types, vectors) \
    case types *MOST_PANEL + vectors: \
        return FOR_ISA(gemm_fused_##types##_##vectors##v)(b);
    switch (mode * MOST_PANEL + panel) { FUSED_GEMMS(CASE) }
#undef CASE
    return 0;
}

/* Sums that fit 32 bits, to results of 8. */
INLINE void byte_block(struct block *b, int64_t vectors, int64_t mode) {
    const int64_t done = gemm_fused(b, vectors, mode);
    if (done == b->sums.pixels) return;
    gemm(b, done, vectors, mode);
    epilogue_s8(&b->epilogue, &b->sums, done, b->y, b->channel, b->count);
}

struct position {
    int64_t image, row, column;
};

INLINE struct position position_of(struct grid g, int64_t pixel) {
    if (!pixel) return (struct position){0, 0, 0}; /* a tiny layer would notice the divisions */
    return (struct position){pixel / g.width / g.height, pixel / g.width % g.height,
                             pixel % g.width};
}

/* Adds pixels to the block. A row past the last pixel repeats it, so that every tile is whole. */
INLINE void place_pixels(struct block *b, struct grid g, struct position *at, int64_t count) {
    const int64_t pixels = b->sums.pixels + count;
    for (int64_t i = b->sums.pixels; i < pixels;) {
        const int64_t run = least(pixels - i, g.width - at->column);
        int64_t x = at->image * g.x_image + at->row * g.x_row + at->column * g.x_pixel;
        int64_t y = at->image * g.y_image + at->row * g.y_row + at->column * g.y_pixel;
        for (int64_t end = i + run; i < end; i++, x += g.x_pixel, y += g.y_pixel)
            b->x_at[i] = x, b->sums.y_at[i] = y;
        if ((at->column += run) < g.width) break;
        at->column = 0;
        if (++at->row == g.height) at->row = 0, at->image++;
    }
    b->x_at[pixels] = b->x_at[pixels - 1];
    b->sums.pixels = pixels;
}

OUTLINE void place_strips(struct block *b, const struct conv *s, int64_t block) {
    const struct strips t = s->strips;
    const int64_t in_span = (t.span + t.pixels - 1) / t.pixels, first = block * t.together;
    int64_t span = first / in_span, strip = first % in_span;
    for (int64_t left = least(t.together, t.count - first); left; left--) {
        struct position at =
            position_of(s->grid, span * t.span + least(strip * t.pixels, t.span - t.pixels));
        place_pixels(b, s->grid, &at, t.pixels);
        if (++strip == in_span) strip = 0, span++;
    }
}

#ifdef HAS_MATRICES
/* Only the first block finds the weights far away, so only it `fetches` the next panel's. */
OUTLINE void matrix_block(const struct conv *s, struct block *b, const char *bias, int64_t panel,
                          int fetches) {
    const int64_t strip = s->strips.pixels, pixels = b->sums.pixels;
    const int64_t lines = fetches ? (4 * s->strips.slab * strip + pixels - 1) / pixels : 0;
    for (int64_t v = 0; v < panel; v += 2)
        for (int64_t pixel = 0; pixel < pixels; pixel += 2 * strip) {
            const int64_t other = least(pixel + strip, pixels - strip);
            const struct square q = {{b->x + b->x_at[pixel], b->x + b->x_at[other]},
                                     b->window.weights + v * VECTOR_BYTES,
                                     bias + v * VECTOR_BYTES,
                                     b->sums.values + pixel * panel + v};
            SPECIALIZE(strips, 1 + (other > pixel), 1, 2,
                       SPECIALIZE(vectors, panel - v, 1, 2,
                                  sum_square(s, b->window.taps, q, panel, &b->window.ahead, lines,
                                             strips, vectors)));
        }
    epilogue_s8(&b->epilogue, &b->sums, 0, b->y, b->channel, b->count);
}
#endif

INLINE ints stored_from_total(doubles total, const struct channel_factors *k, int64_t rule,
                              struct limits to) {
    if (rule == RULE_DOUBLE) return stored_from_steps(steps_by_doubles(total, k), to);
    return stored_from_wide_sum(total, rule, channel_scaling(k), to);
}

/* A block's sums, where they may pass 32 bits. */
struct totals {
    doubles values[MOST_PANEL][CONV_BLOCK];
};

/* Adds `gain` times the window's sums, in parts of `flush` steps that each fit 32 bits: whole taps
   where those are short, or else parts of one. It leaves the window's weights at their end. */
OUTLINE void add_products(struct totals *totals, struct block *b, int64_t vectors, int64_t mode,
                          int64_t flush, double gain) {
    static const ints no_bias[MOST_PANEL];
    struct window *window = &b->window;
    const char *x = b->x;
    const int32_t *taps = window->taps;
    const int64_t pixels = b->sums.pixels, tap_count = window->tap_count, depth = window->depth,
                  taps_at_once = depth < flush ? flush / depth : 1;
    b->bias = (const char *)no_bias;
    for (int64_t tap = 0; tap < tap_count; tap += taps_at_once)
        for (int64_t done = 0; done < depth; done += flush) {
            b->x = x + 4 * done;
            window->taps = taps + tap;
            window->tap_count = least(taps_at_once, tap_count - tap);
            window->depth = least(flush, depth - done);
            gemm(b, 0, vectors, mode);
            window->weights += window->tap_count * window->depth * vectors * weight_bytes(mode);
            for (int64_t v = 0; v < vectors; v++)
                for (int64_t i = 0; i < pixels; i++)
                    totals->values[v][i] +=
                        CONVERT(b->sums.values[i * vectors + v], doubles) * gain;
        }
    b->x = x, window->taps = taps, window->tap_count = tap_count, window->depth = depth;
}

OUTLINE void store_totals(const struct totals *totals, const struct block *b, int64_t vectors,
                          const struct output output) {
    const struct limits to = limits_of(output);
    const int64_t pixels = b->sums.pixels;
    for (int64_t v = 0, channel = b->channel; v < vectors; v++, channel += LANES) {
        const int64_t count = b->count - v * LANES;
        char *y = b->y + channel * output.item;
#define STORE_ALL \
    const struct channel_factors k = factors_at(&b->epilogue, channel, rule); \
    for (int64_t i = 0; i < pixels; i++) \
    store_values(y + b->sums.y_at[i], stored_from_total(totals->values[v][i], &k, rule, to), \
                 output.item, count)
        IF_RULE(output.rule, RULE_DOUBLE, STORE_ALL)
        else IF_RULE(output.rule, RULE_FIXED, STORE_ALL) else SPECIALIZE(
            rule, output.rule, RULE_FLOAT, RULE_FIXED_WIDE, STORE_ALL);
#undef STORE_ALL
    }
}

OUTLINE void wide_block(const struct conv *s, struct block *b, int64_t vectors) {
    struct totals totals;
    for (int64_t v = 0; v < vectors; v++)
        for (int64_t i = 0; i < b->sums.pixels; i++)
            totals.values[v][i] = LOAD(doubles, b->epilogue.bias + 8 * (b->channel + v * LANES));
    add_products(&totals, b, vectors, s->mode, s->flush, 1);
    store_totals(&totals, b, vectors, s->epilogue.output);
}

/* The whole panels of a dense layer's one pixel, and then the first that is left. A panel is so
   little work that setting up a block, and a pass for the epilogue, would take a third longer. */
INLINE int64_t dense_panels(const struct conv *s, char *const *spaces, int64_t first, int64_t last,
                            const int64_t mode, const int64_t rule) {
    enum { WIDTH = 4 * LANES };
    const struct epilogue_state f = load_epilogue(&s->epilogue, spaces);
    const int64_t length = 4 * s->depth, whole = least(last, s->channels / WIDTH);
    const char *x = AT(s->x) + LOAD(int32_t, AT(s->taps));
    const ints *weights = (const ints *)AT(s->weights) + first * length;
    for (; first < whole; first++) {
        ints sums[4];
        UNROLL for (int v = 0; v < 4; v++)
            sums[v] = LOAD(ints, f.bias + 4 * (first * WIDTH + v * LANES));
        for (int64_t at = 0; at < length; at += 4, weights += 4)
            multiply_add(sums, x + at, weights, 4, mode);
        UNROLL for (int v = 0; v < 4; v++) {
            const struct channel_factors k = factors_at(&f, first * WIDTH + v * LANES, rule);
            sums[v] = steps_from_sum(sums[v], &f, &k, 0, rule);
        }
        STORE(AT(s->y) + first * WIDTH, table_and_flip(&f, in_order(stored_bytes(sums, f.to))));
    }
    return first;
}

INLINE int is_dense(const struct conv *s) {
    const struct output *o = &s->epilogue.output;
    return LANES == 16 && s->grid.pixels == 1 && s->tap_count == 1 && s->panel == 4 &&
           s->mode <= U8S8 && !s->flush && !s->strips.count && o->item == 1 &&
           (o->rule == RULE_FLOAT || o->rule == RULE_DOUBLE);
}

LARGE_KERNEL(conv) {
    if (is_dense(s))
        SPECIALIZE(mode, s->mode, S8S8, U8S8,
                   SPECIALIZE(rule, s->epilogue.output.rule, RULE_FLOAT, RULE_DOUBLE,
                              first = dense_panels(s, spaces, first, last, mode, rule)));
    if (first == last) return;
    struct block b;
    const int64_t width = s->panel * LANES, splits = LANES == 8 ? s->split_count : 0,
                  vector_bytes = (s->tap_count * s->depth + splits) * weight_bytes(s->mode);
    const int in_strips = LANES == 16 && s->strips.count;
    int64_t block = first ? first / s->panel_count : 0, panel = first ? first % s->panel_count : 0;
    struct position at = position_of(s->grid, block * CONV_BLOCK);
#ifdef HAS_MATRICES
    if (in_strips) shape_matrices(s->strips);
#endif
    b.epilogue = load_epilogue(&s->epilogue, spaces);
    b.y = AT(s->y), b.row_terms = 0;
    for (int64_t task = first; task < last; task++) {
        if (task == first || !panel) {
            const int64_t left = s->grid.pixels - block * CONV_BLOCK;
            b.sums.pixels = 0;
            if (in_strips) place_strips(&b, s, block);
            else place_pixels(&b, s->grid, &at, least(CONV_BLOCK, left));
        }
        b.channel = panel * width, b.count = least(width, s->channels - b.channel);
        b.x = AT(s->x) + (s->mode == DW_S16S16 ? 2 * b.channel : 0);
        b.bias = b.epilogue.bias + 4 * b.channel;
        const int64_t vectors = (b.count + LANES - 1) / LANES;
        const char *weights = AT(s->weights) + panel * s->panel * vector_bytes;
        const int32_t *taps =
            (const int32_t *)AT(s->taps) + (splits ? panel * (s->tap_count + splits) : 0);
        b.window = (struct window){weights,  (uintptr_t)weights + vectors * vector_bytes,
                                   taps,     s->tap_count,
                                   s->depth, splits};
        if (s->flush) {
            wide_block(s, &b, vectors);
        } else if (s->epilogue.output.item == 2) {
            gemm(&b, 0, vectors, s->mode);
            epilogue_s16(&b.epilogue, &s->epilogue.output, &b.sums, b.y, b.channel, b.count);
#ifdef HAS_MATRICES
        } else if (in_strips) {
            matrix_block(s, &b, AT(s->strips.bias) + 4 * b.channel, vectors, !block);
#endif
        } else {
            byte_block(&b, vectors, s->mode);
        }
        if (++panel == s->panel_count) panel = 0, block++;
    }
#ifdef HAS_MATRICES
    if (in_strips) release_matrices();
#endif
}

/* Each sum feeds another, so that the compiler can skip none. */
KERNEL(peak) {
#ifdef HAS_MATRICES
    multiply_matrices((last - first) * PEAK_SUMS / 256); /* each does the work of 256 vectors */
    return;
#endif
    ints sums[PEAK_SUMS], w = LOAD(ints, AT(s.y));
    UNROLL for (int i = 0; i < PEAK_SUMS; i++)
        sums[i] = w + i;
    for (; first < last; first++) {
        UNROLL for (int i = 0; i < PEAK_SUMS; i++)
            sums[i] = dot4_8bit(sums[i], sums[(i + 1) % PEAK_SUMS], w);
    }
    UNROLL for (int i = 0; i < PEAK_SUMS; i++)
        w ^= sums[i];
    STORE(AT(s.y), w);
}
