/* Elementwise arithmetic and reductions on values that are not quantized.

   No sum's order depends on LANES, so every instruction set gives the same floats. */
#pragma once
#include "float_math.h"
#include "movement.h"

enum { BLOCK_VALUES = 256 };

INLINE int64_t item_of(int64_t type) { return type == F32 || type == S32 ? 4 : 8; }

/* `count` values of an operand from `first` on, side by side and with room for whole vectors. */
OUTLINE const char *operand_block(const struct operand *o, char *const *spaces, int64_t item,
                                  int64_t first, int64_t count, char *room) {
    if (!o->rank && count % LANES == 0) return AT(o->x) + first * item;
    if (!o->rank) return copy_bytes(room, AT(o->x) + first * item, count * item), room;
    const struct loop *loops = (const struct loop *)AT(o->loops), run = loops[o->rank - 1];
    int64_t row = first / run.count, column = first % run.count;
    char *to = room;
    for (struct loop at = {0}; count; row++, column = 0, at.count--, at.a += loops[o->rank - 2].a) {
        if (!at.count) at = locate(loops, o->rank - 1, row);
        const char *x = AT(o->x) + at.a + column * run.a;
        const int64_t length = least(run.count - column, count);
        if (run.a) copy_bytes(to, x, length * item);
        else if (item == 4) fill_bytes(to, (bytes)splat(LOAD(int32_t, x)), length * 4);
        else fill_bytes(to, (bytes)((half_longs){0} + LOAD(int64_t, x)), length * 8);
        to += length * item, count -= length;
    }
    return room;
}

/* As NumPy's, they give 0 for a divisor of 0. Neither may trap on the lowest value over -1. */
INLINE int64_t quotient(int64_t a, int64_t b, int is_signed) {
    if (!b) return 0;
    return !is_signed ? (int64_t)((uint64_t)a / (uint64_t)b) : b == -1 ? -a : a / b;
}

INLINE int64_t modulus(int64_t a, int64_t b, int is_signed) {
    const int64_t rest = b ? a - quotient(a, b, is_signed) * b : 0;
    return is_signed && rest && (rest ^ b) < 0 ? rest + b : rest;
}

#define TRUTHS(mask) (CONVERT(mask, lane_bytes) & 1)
#define BY_LANE(function, a, b) \
    ({ \
        __auto_type result_ = a; \
        ROLLED for (int j = 0; j < LANES; j++) \
            result_[j] = function(a[j], b[j], is_signed); \
        result_; \
    })
#define OPERAND(name, index) \
    __attribute__((unused)) const vector name = LOAD(vector, from[index] + i * sizeof(vector))
#define CASE(name, ...) \
    case name: \
        ROLLED for (int64_t i = 0; i < vectors; i++) { \
            OPERAND(a, 0); \
            OPERAND(b, 1); \
            OPERAND(c, 2); \
            const __auto_type result = __VA_ARGS__; \
            STORE(y + i * sizeof result, result); \
        } \
        break;
#define FLOAT_CASE(name, ...) \
    CASE(name, ({ \
             __attribute__((unused)) const doubles x = CONVERT(a, doubles); \
             CONVERT(__VA_ARGS__, floats); \
         }))

OUTLINE void pointwise_f32(const struct pointwise *s, char *y, const char *const *restrict from,
                           int64_t vectors) {
    typedef floats vector;
    const floats p = splat_float(s->p), q = splat_float(s->q);
    switch (s->function) { FLOAT_FUNCTIONS(FLOAT_CASE) }
}

#define DEFINE(name, type, signs) \
    OUTLINE void name(const struct pointwise *s, char *y, const char *const *restrict from, \
                      int64_t vectors) { \
        typedef type vector; \
        const int is_signed = signs; \
        switch (s->function) { INTEGER_FUNCTIONS(CASE) } \
    }
DEFINE(pointwise_s32, ints, 1)
DEFINE(pointwise_s64, longs, 1)
DEFINE(pointwise_u64, natural_longs, 0)
#undef DEFINE
#undef FLOAT_CASE
#undef CASE
#undef OPERAND

/* Operands are spread out a block at a time, so that the arithmetic only sees whole vectors. */
LARGE_KERNEL(pointwise) {
    char rooms[4][8 * BLOCK_VALUES] __attribute__((aligned(64)));
    const struct operand *operands[] = {&s->a, &s->b, &s->c};
    for (; first < last; first += BLOCK_VALUES) {
        const int64_t count = least(BLOCK_VALUES, last - first),
                      vectors = (count + LANES - 1) / LANES;
        const char *from[] = {rooms[0], rooms[0], rooms[0]};
        for (int i = 0; i < s->operand_count; i++)
            from[i] = operand_block(operands[i], spaces, item_of(s->type), first, count, rooms[i]);
        char *y = AT(s->y) + first * s->y_item, *to = count % LANES ? rooms[3] : y;
        if (s->type == F32) pointwise_f32(s, to, from, vectors);
        else if (s->type == S32) pointwise_s32(s, to, from, vectors);
        else if (s->type == S64) pointwise_s64(s, to, from, vectors);
        else pointwise_u64(s, to, from, vectors);
        if (to != y) copy_bytes(y, to, count * s->y_item);
    }
}

/* Thin rows are taken several at a time, so that their totals do not wait for each other. */
#define REDUCE_ROWS(type, total_type, combined) \
    for (int64_t at = 0; at < stride; at += BLOCK_VALUES) { \
        const int64_t width = least(BLOCK_VALUES, stride - at); \
        const char *x = AT(s.x) + (task * size + at) * sizeof(type); \
        char *y = AT(s.y) + (task * s.inner + at) * sizeof(type); \
        total_type totals[BLOCK_VALUES], a, b; \
        ROLLED for (int64_t j = 0; j < width; j++) \
            totals[j] = LOAD(type, x + j * sizeof(type)); \
        for (int64_t i = stride; i < size; i += stride) ROLLED \
            for (int64_t j = 0; j < least(width, size - i); j++) \
                a = totals[j], b = LOAD(type, x + (i + j) * sizeof(type)), totals[j] = combined; \
        ROLLED for (int64_t j = width - s.inner - 1; j >= 0; j--) \
            a = totals[j], b = totals[j + s.inner], totals[j] = combined; \
        ROLLED for (int64_t j = 0; j < least(width, s.inner); j++) \
            STORE(y + j * sizeof(type), (type)totals[j]); \
    }
#define REDUCE_TYPE(type, sum_type, is_nan) \
    do { \
        if (s.function == SUM) REDUCE_ROWS(type, sum_type, a + b) \
        else if (s.function == MAX) REDUCE_ROWS(type, type, a > b || is_nan ? a : b) \
        else REDUCE_ROWS(type, type, a < b || is_nan ? a : b) \
    } while (0)

/* The same steps for a row of at least 16 floats, with the totals in registers. */
INLINE float reduce_floats(const char *x, int64_t count, int64_t function) {
    enum { VECTORS = 16 / LANES };
    floats most[VECTORS];
    doubles sums[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++)
        most[v] = LOAD(floats, x + v * VECTOR_BYTES), sums[v] = CONVERT(most[v], doubles);
#define BETTER(a, b) SELECT((function == MAX ? a > b : a < b) | (a != a), a, b)
    for (int64_t at = 16; at < count; at += 16) UNROLL
        for (int v = 0; v < VECTORS; v++) {
            const int64_t left = count - at - v * LANES;
            if (left <= 0) break;
            const char *from = x + 4 * at + v * VECTOR_BYTES;
            const floats next =
                left < LANES ? (floats)load_part(from, 4 * left) : LOAD(floats, from);
            if (function == SUM) sums[v] += CONVERT(next, doubles);
            else most[v] = SELECT(first_lanes(left), BETTER(most[v], next), most[v]);
        }
    if (function == SUM) {
        double sum = sums[VECTORS - 1][LANES - 1];
        UNROLL for (int j = 14; j >= 0; j--)
            sum = sums[j / LANES][j % LANES] + sum;
        return sum;
    }
    UNROLL for (int v = 1; v < VECTORS; v++)
        most[0] = BETTER(most[0], most[v]);
#undef BETTER
    /* As integers, the floats of one sign are in order. NaN is given the best place. */
    const ints flip = splat(-(function == MIN)), bits = (ints)most[0],
               keys = bits ^ (bits >> 31 & INT32_MAX) ^ flip;
    const int32_t key = greatest_lane(SELECT(most[0] != most[0], splat(INT32_MAX), keys)) ^ flip[0],
                  best = key ^ (key >> 31 & INT32_MAX);
    return LOAD(float, &best);
}

KERNEL(plain_reduce) {
    const int64_t size = s.count * s.inner, together = s.inner < 16 ? 16 / s.inner : 1,
                  stride = least(together, s.count) * s.inner;
    for (int64_t task = first; task < last; task++)
        if (s.type == F32 && s.inner == 1 && s.count >= 16)
            STORE(AT(s.y) + 4 * task, reduce_floats(AT(s.x) + 4 * task * size, size, s.function));
        else if (s.type == F32) REDUCE_TYPE(float, double, a != a);
        else if (s.type == S32) REDUCE_TYPE(int32_t, int32_t, 0);
        else if (s.type == S64) REDUCE_TYPE(int64_t, int64_t, 0);
        else REDUCE_TYPE(uint64_t, uint64_t, 0);
}
#undef REDUCE_TYPE
#undef REDUCE_ROWS
