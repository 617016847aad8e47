/* Tables of a model's values, read where they lie in its ports. */
#pragma once
#include "halves.h"
#include "vector.h"

#define SHARED static __attribute__((noinline, unused))

#define NUMBER_TYPES(F) \
    F(AS_INT8, int8_t) F(AS_UINT8, uint8_t) F(AS_INT16, int16_t) F(AS_UINT16, uint16_t) \
    F(AS_INT32, int32_t) F(AS_UINT32, uint32_t) F(AS_INT64, int64_t) F(AS_UINT64, uint64_t) \
    F(AS_FLOAT32, float) F(AS_FLOAT64, double)
#define NAME_OF(name, type) name,
enum stored_as { NUMBER_TYPES(NAME_OF) AS_FLOAT16 };
#undef NAME_OF

/* What the source model's own type does to a real value. */
enum cast { NO_CAST, TO_HALF, TO_WHOLE };

/* A rectangle of a table. Its value (i, j) is element offset + i row_step + j column_step of the
   port, and stands for (stored - zero) x scale. */
struct block {
    int32_t port, type, cast, row, rows, column, columns, offset, row_step, column_step;
    float scale, zero;
};

/* The blocks run row by row, `across` of them side by side. A table that a model lacks has none. */
struct view {
    const struct block *blocks;
    int32_t count, across, columns;
};

typedef const void *const *ports;

INLINE float stored_at(const void *port, int32_t type, int32_t at) {
    switch (type) {
#define CASE(name, type) \
    case name: return (float)LOAD(type, (const char *)port + at * sizeof(type));
        NUMBER_TYPES(CASE)
#undef CASE
    default: return float_of_half(LOAD(uint16_t, (const char *)port + at * sizeof(uint16_t)));
    }
}

/* Lanes from `count` on repeat the first. */
INLINE floats stored_lanes(const void *port, int32_t type, int32_t at, int32_t step,
                           int32_t count) {
#define LANES_OF(type, to) \
    ({ \
        const char *from = (const char *)port + at * sizeof(type); \
        VECTOR(type, LANES) v = {0}; \
        if (step == 1 && count >= LANES) v = LOAD(__typeof__(v), from); \
        else UNROLL for (int i = 0; i < LANES; i++) \
            v[i] = LOAD(type, from + (i < count ? i * step : 0) * sizeof(type)); \
        CONVERT(v, to); \
    })
    switch (type) {
    case AS_INT8: return CONVERT(LANES_OF(int8_t, ints), floats);
    case AS_UINT8: return CONVERT(LANES_OF(uint8_t, ints), floats);
    case AS_INT16: return CONVERT(LANES_OF(int16_t, ints), floats);
    case AS_UINT16: return CONVERT(LANES_OF(uint16_t, ints), floats);
    case AS_FLOAT32: return LANES_OF(float, floats);
    case AS_FLOAT16: return floats_of_halves(LANES_OF(uint16_t, naturals));
    }
#undef LANES_OF
    floats v = {0};
    ROLLED for (int i = 0; i < LANES; i++)
        v[i] = stored_at(port, type, at + (i < count ? i * step : 0));
    return v;
}

SHARED float cast_of(float real, int32_t cast) {
    if (cast == TO_HALF) return float_of_half(half_of_float(real));
    return real > -0x1p23f && real < 0x1p23f ? (float)(int32_t)real : real;
}

INLINE float real_at(const struct block *b, ports x, int32_t at) {
    const float real = (stored_at(x[b->port], b->type, at) - b->zero) * b->scale;
    return b->cast ? cast_of(real, b->cast) : real;
}

INLINE floats reals_of(const struct block *b, floats stored) {
    floats reals = (stored - b->zero) * b->scale;
    if (b->cast) ROLLED for (int i = 0; i < LANES; i++) reals[i] = cast_of(reals[i], b->cast);
    return reals;
}

INLINE int32_t place_in(const struct block *b, int32_t row, int32_t column) {
    return b->offset + (row - b->row) * b->row_step + (column - b->column) * b->column_step;
}

/* The first of the blocks that hold a row. */
INLINE const struct block *blocks_of(const struct view *view, int32_t row) {
    const struct block *b = view->blocks;
    if (view->count == view->across) return b;
    for (int32_t left = view->count / view->across; left > 1; left -= left / 2)
        if (b[left / 2 * view->across].row <= row) b += left / 2 * view->across;
    return b;
}

SHARED float real_of(const struct view *view, ports x, int32_t row, int32_t column) {
    const struct block *b = blocks_of(view, row);
    while (column >= b->column + b->columns) b++;
    return real_at(b, x, place_in(b, row, column));
}

/* The values along a line of a block whose stored form is at least `least`. */
struct scan {
    const void *port;
    int32_t type, at, step, count;
    float least;
    int32_t first, done; /* `bits` has one for each value from `first` on */
    uint64_t bits;
};

/* A stored value under which nothing stands for as much as `real`, however that is rounded. */
INLINE float least_stored(const struct block *b, float real) {
    const float steps = (real - (b->cast == TO_WHOLE ? 1 : 1e-7f)) / b->scale;
    return steps * (steps > 0 ? 0.999f : 1.001f) + (b->zero - 1e-6f * __builtin_fabsf(b->zero));
}

INLINE struct scan scan_of(const struct block *b, ports x, int32_t at, int32_t step,
                           int32_t count) {
    return (struct scan){x[b->port], b->type, at, step, count, 0, 0, 0, 0};
}

/* The top bit of each byte. Elsewhere than on x86, a product gathers eight at a time. */
INLINE uint64_t bits_of_mask(bytes mask) {
#if LANES == 16 && defined HAS_MASKS
    return _mm512_movepi8_mask((__m512i)mask);
#elif LANES == 8 && __AVX2__
    return (uint32_t)_mm256_movemask_epi8((__m256i)mask);
#else
    uint64_t any = 0, bits = 0;
    UNROLL for (int i = 0; i < LANES / 2; i++) any |= (uint64_t)((half_longs)mask)[i];
    if (!any) return 0;
    UNROLL for (int i = 0; i < LANES / 2; i++) {
        const uint64_t tops = (uint64_t)((half_longs)mask)[i] & 0x8080808080808080;
        bits |= tops * 0x0002040810204081 >> 56 << 8 * i;
    }
    return bits;
#endif
}

INLINE void advance_in_bytes(struct scan *s) {
    const int8_t flip = s->type == AS_UINT8 ? INT8_MIN : 0;
    const float from = s->least + (float)flip;
    int32_t at = from > INT8_MAX ? s->count : s->done;
    const int32_t lowest = from > INT8_MIN && from <= INT8_MAX ? (int32_t)from : INT8_MIN;
    const bytes bound = (bytes){0} + (int8_t)(lowest + (from > (float)lowest));
    const char *const line = (const char *)s->port + s->at;
    for (const int32_t count = s->count; at < count; at += VECTOR_BYTES) {
        const int32_t left = count - at;
        const bytes v = left >= VECTOR_BYTES ? LOAD(bytes, line + at) : load_part(line + at, left);
        const uint64_t bits = bits_of_mask((v ^ flip) >= bound);
        if (!bits) continue;
        s->bits = bits & (left < 64 ? (1ull << left) - 1 : ~0ull);
        break;
    }
    s->first = at, s->done = at + VECTOR_BYTES;
}

/* Moves on to the next vector that holds such a value. */
SHARED void advance(struct scan *s) {
    if (s->step == 1 && s->type <= AS_UINT8) return advance_in_bytes(s);
    int32_t at = s->done;
    for (; at < s->count; at += LANES) {
        const floats v =
            stored_lanes(s->port, s->type, s->at + at * s->step, s->step, s->count - at);
        const ints mask = (v >= s->least) & first_lanes(s->count - at);
        if (!bits_of_mask((bytes)mask)) continue;
        s->bits = (uint32_t)sum_of_lanes(mask & splat(1) << lane_numbers());
        break;
    }
    s->first = at, s->done = at + LANES;
}

/* The next one's place on the line, or -1. */
INLINE int32_t next_of(struct scan *s) {
    if (!s->bits && s->done < s->count) advance(s);
    if (!s->bits) return -1;
    const int32_t found = s->first + __builtin_ctzll(s->bits);
    s->bits &= s->bits - 1;
    return found;
}
