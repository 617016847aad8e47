/* Convolutions whose channels fill vectors badly, for cores that can pick any byte of a vector.

   A vector holds a few channels each of several pixels, which make a group. One load has the next
   four inputs of all of them, and a pick spreads those over the lanes. */
#pragma once
#include "epilogue.h"

#if LANES == 16
enum { MOST_GROUPS = 8, THIN_SUMS = 24 };

/* Where a group's windows start, and its results. */
struct group {
    const char *x;
    char *y;
};

/* A group, and the pixels of its row that are left after it. */
struct walk {
    struct group at;
    int64_t left;
};

INLINE struct walk start_of_row(const struct thin_conv *s, char *const *spaces, int64_t task) {
    const struct grid *g = &s->grid;
    const int64_t image = task / g->height, row = task % g->height;
    return (struct walk){{AT(s->x) + image * g->x_image + row * g->x_row,
                          AT(s->y) + image * g->y_image + row * g->y_row},
                         g->width - s->pixels};
}

INLINE void step_on(struct walk *w, int64_t pixels, int64_t x_step, int64_t y_step) {
    w->left -= pixels, w->at.x += x_step, w->at.y += y_step;
}

INLINE void thin_sums(ints *sums, const struct thin_conv *s, char *const *spaces,
                      const struct group *at, const int groups, const int vectors, const int flip) {
    const bytes spread = LOAD(bytes, AT(s->picks));
    const int32_t *tap = (const int32_t *)AT(s->taps), *last = tap + s->tap_count;
    const ints *weights = (const ints *)AT(s->weights);
    do {
        UNROLL for (int g = 0; g < groups; g++) {
            const bytes x = permute_bytes(LOAD(bytes, at[g].x + *tap), spread);
            const ints values = flip ? (ints)x ^ sign_bits() : (ints)x;
            UNROLL for (int v = 0; v < vectors; v++)
                sums[g * vectors + v] = dot4_8bit(sums[g * vectors + v], values, weights[v]);
        }
        weights += vectors;
    } while (++tap != last);
}

/* Four vectors of steps make one of bytes, from which the pixels' channels are picked in order. */
INLINE void store_group(char *y, const ints *from, const struct epilogue_state *f,
                        const bytes *orders, int64_t size, const int vectors) {
    bytes stored[2];
    UNROLL for (int v = 0; v < vectors; v += 4) {
        ints steps[4];
        UNROLL for (int j = 0; j < 4; j++)
            steps[j] = from[v + j % (vectors - v)];
        stored[v / 4] = stored_bytes(steps, f->to);
    }
    UNROLL for (int i = 0; i <= (vectors > 4); i++) {
        const bytes ordered = vectors > 4 ? pick_bytes(stored[0], orders[2 * i]) |
                                                pick_bytes(stored[1], orders[2 * i + 1])
                                          : permute_bytes(stored[0], *orders);
        const int64_t count = least(size - i * VECTOR_BYTES, VECTOR_BYTES);
        if (!i || count > 0) store_part(y + i * VECTOR_BYTES, table_and_flip(f, ordered), count);
    }
}

INLINE void thin_rows(const struct thin_conv *s, char *const *spaces, int64_t first, int64_t last,
                      const int vectors) {
    const int groups = least(THIN_SUMS / vectors, MOST_GROUPS);
    const struct epilogue_state f = load_epilogue(&s->epilogue, spaces);
    const struct grid g = s->grid;
    const bytes *orders = (const bytes *)AT(s->picks) + 1;
    const int64_t pixels = s->pixels, x_step = pixels * g.x_pixel, size = pixels * g.y_pixel;
    struct walk next = start_of_row(s, spaces, first);
    while (first < last) {
        struct group at[MOST_GROUPS];
        ints sums[THIN_SUMS];
        /* A row's last group ends with it, and the last of all is repeated to fill the tile. */
        UNROLL for (int i = 0; i < groups; i++) {
            at[i] = next.at;
            if (__builtin_expect(next.left >= pixels, 1)) step_on(&next, pixels, x_step, size);
            else if (next.left)
                step_on(&next, next.left, next.left * g.x_pixel, next.left * g.y_pixel);
            else if (++first < last) next = start_of_row(s, spaces, first);
        }
        UNROLL for (int i = 0; i < groups * vectors; i++)
            sums[i] = LOAD(ints, f.bias + i % vectors * VECTOR_BYTES);
        SPECIALIZE(flip, s->x_flip, 0, 1, thin_sums(sums, s, spaces, at, groups, vectors, flip));
#define SCALE \
    UNROLL for (int v = 0; v < vectors; v++) { \
        const struct channel_factors k = factors_at(&f, v * LANES, rule); \
        UNROLL for (int i = v; i < groups * vectors; i += vectors) \
            sums[i] = steps_from_sum(sums[i], &f, &k, 0, rule); \
    }
        IF_QUICK_RULE(f.rule, SCALE)
        else IF_RULE(f.rule, RULE_SIGNED, SCALE)
#undef SCALE
        UNROLL for (int i = 0; i < groups; i++)
            store_group(at[i].y, sums + i * vectors, &f, orders, size, vectors);
    }
}

/* A function for each count of vectors, or their loops would compete for registers. */
#define DEFINE(vectors) \
    OUTLINE void thin_rows_##vectors(const struct thin_conv *s, char *const *spaces, \
                                     int64_t first, int64_t last) { \
        thin_rows(s, spaces, first, last, vectors); \
    }
DEFINE(2)
DEFINE(3)
DEFINE(4)
DEFINE(5)
#undef DEFINE

LARGE_KERNEL(thin_conv) {
    if (s->vectors == 2) thin_rows_2(s, spaces, first, last);
    else if (s->vectors == 3) thin_rows_3(s, spaces, first, last);
    else if (s->vectors == 4) thin_rows_4(s, spaces, first, last);
    else thin_rows_5(s, spaces, first, last);
}
#else
LARGE_KERNEL(thin_conv) { (void)s, (void)spaces, (void)first, (void)last; }
#endif
