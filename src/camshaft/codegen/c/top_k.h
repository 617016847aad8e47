/* TopK: by counting in vectors or, for a long result or 64-bit values, by a heap. */
#pragma once
#include "plain_ops.h"

/* The places of a row, and those of its heap, are `inner` values apart. */
#define PLACE(start, index, item) ((start) + (index) * s->inner * (item))
#define HEAP(place) LOAD(int32_t, PLACE(heap, place, 4))

/* A number that rises with the rank of a row's value. NaN is above all, and the zeros are equal. */
INLINE int64_t rank_key(const struct top_k *s, const char *row, int64_t index) {
    int64_t key = item_of(s->type) == 4 ? LOAD(int32_t, PLACE(row, index, 4))
                                        : LOAD(int64_t, PLACE(row, index, 8));
    if (s->type == U64) key ^= INT64_MIN;
    if (s->type == F32) {
        const int64_t size = key & INT32_MAX;
        key = size > 0x7F800000 ? INT32_MAX : key < 0 ? -size : size;
    }
    return s->largest ? key : ~key;
}

INLINE int ranks_below(const struct top_k *s, const char *row, int32_t i, int32_t j) {
    const int64_t a = rank_key(s, row, i), b = rank_key(s, row, j);
    return a < b || (a == b && i > j);
}

/* Puts `index` at or under `place`, in a heap of indices whose root ranks lowest. */
OUTLINE void sift_down(const struct top_k *s, const char *row, char *heap, int64_t size,
                       int64_t place, int32_t index) {
    for (int64_t child; (child = 2 * place + 1) < size; place = child) {
        child += child + 1 < size && ranks_below(s, row, HEAP(child + 1), HEAP(child));
        const int32_t lower = HEAP(child);
        if (!ranks_below(s, row, lower, index)) break;
        STORE(PLACE(heap, place, 4), lower);
    }
    STORE(PLACE(heap, place, 4), index);
}

/* The heap is the output itself, and is sorted in place. */
OUTLINE void top_by_heap(const struct top_k *s, const char *row, char *heap) {
    for (int64_t i = s->k - 1; i >= 0; i--) sift_down(s, row, heap, s->k, i, i);
    for (int64_t i = s->k; i < s->count; i++)
        if (ranks_below(s, row, HEAP(0), i)) sift_down(s, row, heap, s->k, 0, i);
    for (int64_t size = s->k - 1; size > 0; size--) {
        const int32_t lowest = HEAP(0);
        sift_down(s, row, heap, size, 0, HEAP(size));
        STORE(PLACE(heap, size, 4), lowest);
    }
}

/* Counting takes k^2 / LANES steps, so past this k the heap is quicker. */
enum { MOST_COUNTED = 4 * LANES * LANES, SPARE_CANDIDATES = 4 * LANES };

/* The values that may be among the best, in their order. The lowest key fills the last vector. */
struct candidates {
    int32_t count, keys[2 * MOST_COUNTED + SPARE_CANDIDATES + 2 * LANES],
        indices[2 * MOST_COUNTED + SPARE_CANDIDATES + 2 * LANES];
};

/* `rank_key` of the values from `index` on, and the lowest key past the row's end. */
INLINE ints rank_keys(const struct top_k *s, const char *row, int64_t index) {
    const int64_t count = least(s->count - index, LANES);
    ints keys = {0};
    if (s->inner > 1) ROLLED
        for (int i = 0; i < count; i++) keys[i] = LOAD(int32_t, PLACE(row, index + i, 4));
    else if (count < LANES) keys = (ints)load_part(row + 4 * index, 4 * count);
    else keys = LOAD(ints, row + 4 * index);
    if (s->type == F32) {
        const ints size = keys & INT32_MAX;
        keys = SELECT(size > 0x7F800000, splat(INT32_MAX), SELECT(keys < 0, -size, size));
    }
    return SELECT(first_lanes(count), s->largest ? keys : ~keys, splat(INT32_MIN));
}

INLINE int32_t count_above(const struct candidates *c, int32_t key) {
    ints counts = splat(0);
    for (int32_t i = 0; i < c->count; i += LANES) counts -= LOAD(ints, c->keys + i) > key;
    return sum_of_lanes(counts);
}

/* Keeps the best k, and gives the lowest of their keys, which it finds a bit at a time. */
OUTLINE int32_t keep_best(struct candidates *c, int32_t k) {
    int32_t lowest = INT32_MIN, kept = 0;
    for (uint32_t bit = 1u << 31; bit; bit >>= 1)
        lowest += count_above(c, lowest + bit - 1) >= k ? bit : 0;
    for (int32_t i = 0, count = c->count, ties = k - count_above(c, lowest); i < count; i++) {
        const int32_t key = c->keys[i], tie = key == lowest;
        c->keys[kept] = key, c->indices[kept] = c->indices[i];
        kept += (key > lowest) | (tie & (ties > 0)), ties -= tie;
    }
    c->count = k;
    STORE(c->keys + k, splat(INT32_MIN));
    return lowest;
}

/* A candidate's place is the count of those that are greater, or are equal and earlier. */
INLINE void place_candidates(const struct top_k *s, const struct candidates *c, char *y) {
    for (int32_t at = 0, count = c->count; at < count; at += LANES) {
        const ints own = LOAD(ints, c->keys + at), places = lane_numbers() + at;
        ints ranks = splat(0);
        int32_t i = 0;
        for (; i < at; i++) ranks -= c->keys[i] >= own;
        for (; i < least(at + LANES, count); i++)
            ranks -= (c->keys[i] > own) | ((c->keys[i] == own) & (i < places));
        for (; i < count; i++) ranks -= c->keys[i] > own;
        ROLLED for (i = 0; i < least(LANES, count - at); i++) {
            int32_t unused;
            STORE(ranks[i] < s->k ? PLACE(y, ranks[i], 4) : (char *)&unused, c->indices[at + i]);
        }
    }
}

/* A key that at least k values reach, if k is at most LANES: the kth best of the lanes' bests. */
INLINE int32_t reached_by_k(const struct top_k *s, const char *row) {
    ints best = splat(INT32_MIN), ranks = splat(0);
    for (int64_t at = 0; at < s->count; at += LANES) best = GREATER(best, rank_keys(s, row, at));
    UNROLL for (int i = 0; i < LANES; i++)
        ranks -= best[i] >= best;
    return greatest_lane(SELECT(ranks >= (int32_t)s->k, best, splat(INT32_MIN)));
}

/* Once k values are known to be over a key, only those that are become candidates. */
OUTLINE void top_by_counting(const struct top_k *s, const char *row, char *y) {
    struct candidates c;
    const int32_t room = 2 * s->k + SPARE_CANDIDATES;
    const int32_t reached = s->k <= LANES ? reached_by_k(s, row) : INT32_MIN;
    int32_t count = 0, lowest = reached - 1, thinned = reached > INT32_MIN;
    for (int64_t at = 0; at < s->count; at += LANES) {
        const ints keys = rank_keys(s, row, at);
        if (!thinned) {
            STORE(c.keys + count, keys);
            STORE(c.indices + count, lane_numbers() + (int32_t)at);
            count += least(s->count - at, LANES);
        } else if (greatest_lane(keys) > lowest) {
            UNROLL for (int i = 0; i < LANES; i++)
                c.keys[count] = keys[i], c.indices[count] = at + i, count += keys[i] > lowest;
        }
        const int ends = at + LANES >= s->count;
        if (count < room && !ends) continue;
        c.count = count;
        STORE(c.keys + count, splat(INT32_MIN));
        if (count > s->k + SPARE_CANDIDATES)
            lowest = keep_best(&c, s->k), count = s->k, thinned = 1;
        if (ends) place_candidates(s, &c, y);
    }
}

LARGE_KERNEL(top_k) {
    const int counts = item_of(s->type) == 4 && s->k <= MOST_COUNTED;
    for (int64_t task = first; task < last; task++) {
        const int64_t column = task % s->inner, outer = task - column;
        const char *row = AT(s->x) + (outer * s->count + column) * item_of(s->type);
        char *y = AT(s->y) + (outer * s->k + column) * 4;
        if (counts) top_by_counting(s, row, y);
        else top_by_heap(s, row, y);
    }
}
#undef HEAP
#undef PLACE
