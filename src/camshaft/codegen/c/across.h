/* Convolutions for a core whose dot product sums across a whole vector, as Helium's does.

   The sums of a tile lie in scalar registers, and counts have 32 bits as those do. Other cores of
   four lanes run the same programs, slowly, which is how a build is checked. */
#pragma once
#include "epilogue.h"

#ifndef IS_HELIUM
INLINE shorts load_widened(const char *from) { return CONVERT(LOAD(half_bytes, from), shorts); }

INLINE void store_narrowed(char *to, shorts v, int count) {
    const half_bytes narrow = CONVERT(v, half_bytes);
    store_first(to, (const char *)&narrow, sizeof narrow, count);
}

INLINE ints between(ints v, ints low, ints high) { return LESSER(GREATER(v, low), high); }

/* Of a patch with a channel, whose weights take turns with those of the next. */
INLINE int32_t dot_across(const char *x, const char *w, int depth, int item) {
    ints sum = splat(0);
    for (; depth; depth--, x += VECTOR_BYTES, w += 2 * VECTOR_BYTES / item)
        if (item == 1) sum = dot4_8bit(sum, LOAD(ints, x), LOAD(ints, w));
        else sum = dot2_16bit(sum, LOAD(ints, x), (ints)load_widened(w));
    return sum_of_lanes(sum);
}

/* Three patches by a pair of channels. Each patch's sums start a vector. */
INLINE void dots_3x2(int32_t *sums, const char *const *patches, const char *w, int depth,
                     int item) {
    ROLLED for (int i = 0; i < 6; i++)
        sums[i / 2 * LANES + i % 2] =
            dot_across(patches[i / 2], w + i % 2 * VECTOR_BYTES / item, depth, item);
}

/* One patch by two pairs. */
INLINE void dots_1x4(int32_t *sums, const char *x, const char *w, int depth, int item) {
    ROLLED for (int i = 0; i < 4; i++)
        sums[i] = dot_across(x, w + (i / 2 * 2 * depth + i % 2) * VECTOR_BYTES / item, depth, item);
}

INLINE ints high_half(ints a, ints b) {
    return CONVERT(CONVERT(a, longs) * CONVERT(b, longs) >> 32, ints);
}

INLINE ints half_products(shorts a, shorts b, int odd) {
    return odd ? ((ints)a >> 16) * ((ints)b >> 16) : ((ints)a << 16 >> 16) * ((ints)b << 16 >> 16);
}

/* Ties go up. `shift` is not above 0. */
INLINE ints shift_to_nearest(ints x, ints shift) { return (x >> -shift) + ((x + x) >> -shift & 1); }
#endif

struct clamp {
    ints low, high;
    int32_t zero;
};

INLINE struct clamp clamp_of(struct output o) {
    return (struct clamp){splat(o.low - o.zero), splat(o.high - o.zero), o.zero};
}

INLINE ints clamped(ints steps, struct clamp to) { return between(steps, to.low, to.high); }

OUTLINE ints steps_by_any_rule(ints sum, const struct epilogue_state *f, int channel) {
    const struct channel_factors k = factors_at(f, channel, f->rule);
    if (f->rule == RULE_DOUBLE) return steps_from_sum(sum, f, &k, 0, RULE_DOUBLE);
    if (f->rule == RULE_FIXED) return steps_from_sum(sum, f, &k, 0, RULE_FIXED);
    return steps_from_sum(sum, f, &k, 0, RULE_FLOAT);
}

/* The `path` is a constant. The sum has its bias. */
INLINE ints steps_on_path(ints sum, const struct epilogue_state *f, int channel, ints factor,
                          ints shift, const int path) {
    if (path == ANY_RULE) return steps_by_any_rule(sum, f, channel);
    if (path == IN_FLOAT) return nearest_ints(CONVERT(sum, floats) * (floats)factor);
    if (path == IN_FLOAT_16) {
        const floats most = splat_float(0x1p17f), steps = CONVERT(sum, floats) * (floats)factor;
        return (ints)(LESSER(GREATER(steps, -most), most) + 0x1.8p23f) - 0x4B400000;
    }
    if (path == FIXED_16) return shift_to_nearest(high_half(sum, factor), shift);
    sum = high_product(sum, factor);
    return path == ONLY_SCALED_DOWN ? shift_right(sum, -shift) : shift_to_nearest(sum, shift);
}

INLINE int path_item(int path) { return path >= IN_FLOAT_16 ? 2 : 1; }

/* Whether a path can store fewer channels than it computes. */
INLINE int takes_rest(int path) { return path == ANY_RULE || path_item(path) == 2; }

/* Runs the body with `path` as a constant. */
#define FOR_PATH(value, is_rest, ...) \
    do { \
        const int way = (is_rest) && !takes_rest(value) ? ANY_RULE : (value); \
        if (way <= IN_FLOAT) SPECIALIZE(path, way, ANY_RULE, IN_FLOAT, __VA_ARGS__); \
        else if (way >= IN_FLOAT_16) SPECIALIZE(path, way, IN_FLOAT_16, FIXED_16, __VA_ARGS__); \
        else SPECIALIZE(path, way, ONLY_SCALED_DOWN, ALSO_RECTIFIED, __VA_ARGS__); \
    } while (0)

/* Some pixels: where each one's patch is, and the offset of its results in y. */
struct patch_block {
    const char *patches[MOST_PATCHES];
    int y_at[MOST_PATCHES], count;
    int32_t sums[MOST_PATCHES * LANES];
};

/* For one vector of channels. Six sums take all the registers that a dot product can add to. */
INLINE void dots(struct patch_block *b, const char *weights, int depth, const int item) {
    const char *const *patches = b->patches, *const *end = patches + b->count;
    const char *others = weights + 2 * depth * VECTOR_BYTES / item;
    int32_t *sums = b->sums;
    for (; end - patches >= PATCH_ROWS; patches += PATCH_ROWS, sums += PATCH_ROWS * LANES) {
        dots_3x2(sums, patches, weights, depth, item);
        dots_3x2(sums + 2, patches, others, depth, item);
    }
    for (; patches != end; patches++, sums += LANES) dots_1x4(sums, *patches, weights, depth, item);
}

OUTLINE void FOR_ISA(dots_S8S8)(struct patch_block *b, const char *weights, int depth) {
    dots(b, weights, depth, 1);
}

OUTLINE void FOR_ISA(dots_S16S8)(struct patch_block *b, const char *weights, int depth) {
    dots(b, weights, depth, 2);
}

INLINE void store_dots(const struct patch_block *b, const struct epilogue_state *f, char *y,
                       struct clamp to, int channel, int count, const int path) {
    const ints bias = LOAD(ints, f->bias + 4 * channel),
               factor = LOAD(ints, f->factors + 4 * channel),
               shift = LOAD(ints, f->shifts + 4 * channel);
    const int32_t *sums = b->sums;
    const int *y_at = b->y_at;
    ROLLED for (unsigned left = b->count; left; left--, sums += LANES, y_at++) {
        const ints sum = LOAD(ints, sums) + bias,
                   steps = steps_on_path(sum, f, channel, factor, shift, path);
        store_values(y + channel * path_item(path) + *y_at, clamped(steps, to) + to.zero,
                     path_item(path), takes_rest(path) ? count : LANES);
    }
}

/* Appends runs at `end`, and gives the new end. A run's last vector spills into the next one's
   place, or past a patch's end, where its weights are 0. */
INLINE char *append_runs(char *end, const char *x, const int32_t *taps, const int32_t *last,
                         unsigned run) {
    const unsigned vectors = (run + VECTOR_BYTES - 1) / VECTOR_BYTES;
    do {
        const char *from = x + *taps;
        char *to = end;
        unsigned left = vectors;
        ROLLED do {
            STORE(to, LOAD(bytes, from));
            from += VECTOR_BYTES, to += VECTOR_BYTES;
        } while (--left);
        end += run;
    } while (++taps != last);
    return end;
}

struct place {
    int column, row, image;
};

/* Adds the pixels from `at` to their row's end, as far as the block has room for them. */
OUTLINE char *place_patches(struct patch_block *b, const struct patch_conv *s, const char *x,
                            const int32_t *taps, char *end, struct place *at) {
    const struct grid *g = &s->grid;
    const int in_row = (int)g->width - at->column, room = (int)s->block - b->count;
    const int count = in_row < room ? in_row : room, x_step = g->x_pixel, y_step = g->y_pixel;
    const int run = s->run, length = (int)s->tap_count * run;
    const int32_t *last = taps + s->tap_count, *fresh = last - s->fresh;
    int y = at->image * g->y_image + at->row * g->y_row + at->column * y_step;
    x += at->image * g->x_image + at->row * g->x_row + at->column * x_step;
    const char **patch = b->patches + b->count;
    int *y_at = b->y_at + b->count;
    b->count += count;
    if ((at->column += count) == g->width) at->column = 0, at->row++;
    if (at->row == g->height) at->row = 0, at->image++;
    ROLLED for (int i = 0; i < count; i++) y_at[i] = y + i * y_step;
    if (length == run) {
        ROLLED for (int i = 0; i < count; i++) patch[i] = x + *taps + i * x_step;
        return end;
    }
    for (const char **stop = patch + count; patch != stop; x += x_step, taps = fresh) {
        end = append_runs(end, x, taps, last, run);
        *patch++ = end - length;
    }
    return end;
}

LARGE_KERNEL(patch_conv) {
    if (LANES != 4 || first == last) return;
    const struct epilogue_state f = load_epilogue(&s->epilogue, spaces);
    const struct clamp to = clamp_of(s->epilogue.output);
    const int channels = s->channels, depth = s->depth, block = s->block, quick = s->path;
    const char *weights = AT(s->weights);
    char *y = AT(s->y);
    struct patch_block b;
    struct place at = {0, 0, 0};
    for (int left = s->grid.pixels; left; left -= b.count) {
        char *end = AT(s->patches);
        for (b.count = 0; b.count < block && b.count < left;)
            end = place_patches(&b, s, AT(s->x), (const int32_t *)AT(s->taps), end, &at);
        for (int channel = 0; channel < channels; channel += LANES) {
            const int start = channel * depth * VECTOR_BYTES;
            if (path_item(quick) == 2) FOR_ISA(dots_S16S8)(&b, weights + start / 2, depth);
            else FOR_ISA(dots_S8S8)(&b, weights + start, depth);
            FOR_PATH(quick, channels - channel < LANES,
                     store_dots(&b, &f, y, to, channel, channels - channel, path));
        }
    }
}

/* Two pixels of 2 x LANES channels, `x_step` and `y_step` apart. The even channels' sums make one
   vector and the odd ones' another, and the epilogue's values are in that order. */
INLINE void depthwise_pair(const char *x, char *y, int x_step, int y_step, const int16_t *weights,
                           const int32_t *taps, int tap_count, const struct epilogue_state *f,
                           struct clamp to, int channel, int count, const int path) {
    ints sums[4];
    UNROLL for (int j = 0; j < 4; j++)
        sums[j] = LOAD(ints, f->bias + 4 * (channel + j % 2 * LANES));
    const char *pixels[2] = {x, x + x_step};
    ROLLED for (unsigned left = tap_count; left; left--, taps++, weights += 2 * LANES)
        UNROLL for (int j = 0; j < 4; j++) {
            const char *from = pixels[j / 2] + *taps;
            const shorts values = path_item(path) == 2 ? LOAD(shorts, from) : load_widened(from);
            sums[j] += half_products(values, LOAD(shorts, weights), j % 2);
        }
    UNROLL for (int j = 0; j < 4; j++) {
        const int own = channel + j % 2 * LANES;
        sums[j] = clamped(steps_on_path(sums[j], f, own, LOAD(ints, f->factors + 4 * own),
                                        LOAD(ints, f->shifts + 4 * own), path),
                          to);
    }
    UNROLL for (int p = 0; p < 2; p++) {
        const ints both = (sums[2 * p] & 0xFFFF) | sums[2 * p + 1] << 16;
        const shorts wide = (shorts)both + (int16_t)to.zero;
        const int kept = takes_rest(path) ? count : 2 * LANES;
        char *at = y + p * y_step;
        if (path_item(path) == 2) store_first(at, (const char *)&wide, sizeof wide, 2 * kept);
        else store_narrowed(at, wide, kept);
    }
}

LARGE_KERNEL(paired_depthwise) {
    if (LANES != 4) return;
    const struct epilogue_state f = load_epilogue(&s->epilogue, spaces);
    const struct clamp to = clamp_of(s->epilogue.output);
    const int channels = s->channels, tap_count = s->tap_count, quick = s->path,
              x_pixel = s->grid.x_pixel, y_pixel = s->grid.y_pixel, height = s->grid.height;
    const int32_t *taps = (const int32_t *)AT(s->taps);
    for (int task = first; task < (int)last; task++)
        for (int channel = 0; channel < channels; channel += 2 * LANES) {
            const int image = task / height, row = task % height, count = channels - channel;
            const int16_t *weights = (const int16_t *)AT(s->weights) + channel * tap_count;
            const int start = channel * path_item(quick);
            const char *x = AT(s->x) + image * s->grid.x_image + row * s->grid.x_row + start;
            char *y = AT(s->y) + image * s->grid.y_image + row * s->grid.y_row + start;
            /* A last pixel that has no partner is done twice. */
            FOR_PATH(quick, count < 2 * LANES,
                     for (int left = s->grid.width; left > 0;
                          left -= 2, x += 2 * x_pixel, y += 2 * y_pixel)
                         depthwise_pair(x, y, left > 1 ? x_pixel : 0, left > 1 ? y_pixel : 0,
                                        weights, taps, tap_count, &f, to, channel, count, path));
        }
}
