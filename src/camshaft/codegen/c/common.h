/* What the kernels share: addresses, loop nests and the rounding rules. */
#pragma once
#include "steps.h"
#include "vector.h"

#ifdef __FAST_MATH__
#error "The kernels need exact float steps: build them without -ffast-math"
#endif

/* A kernel runs the tasks from `first` up to `last`. It takes its arguments by value, so that the
   compiler knows that no store changes them. */
#define KERNEL(name) \
    OUTLINE void name(const struct name s, char *const *spaces, int64_t first, int64_t last)
/* The same by address, where a copy would be so large as to call the C library. */
#define LARGE_KERNEL(name) \
    OUTLINE void name(const struct name *s, char *const *spaces, int64_t first, int64_t last)
#define AT(where) (spaces[(where) >> OFFSET_BITS] + ((where) & (((ref)1 << OFFSET_BITS) - 1)))

/* Runs the body with `name` as a constant, so that each case gets a loop of its own. */
#define SPECIALIZE(name, value, one, other, ...) \
    do { \
        if ((value) == (one)) { \
            const int64_t name = one; \
            __VA_ARGS__; \
        } else { \
            const int64_t name = other; \
            __VA_ARGS__; \
        } \
    } while (0)
#define FOR_OUTPUT(output, ...) \
    SPECIALIZE(item, (output).item, 1, 2, \
               SPECIALIZE(rule, (output).rule, RULE_FLOAT, RULE_FIXED, __VA_ARGS__))

struct loop {
    int64_t count, a, b, y;
};

/* The offsets of one turn of a nest, and how many turns its innermost loop has left. */
INLINE struct loop locate(const struct loop *loops, int64_t rank, int64_t turn) {
    struct loop at = {loops[rank - 1].count - turn % loops[rank - 1].count, 0, 0, 0};
    for (int64_t axis = rank - 1; turn; axis--) {
        int64_t index = turn % loops[axis].count;
        turn /= loops[axis].count;
        at.a += index * loops[axis].a, at.b += index * loops[axis].b, at.y += index * loops[axis].y;
    }
    return at;
}

/* A factor and the output's range, in every lane. Limits are counted from the zero point. */
struct scaling {
    floats real;
    ints multiplier, left, right;
};
struct limits {
    ints zero, low, high;
    floats real_low, real_high;
};

INLINE struct scaling scaling_of_lanes(floats real, ints multiplier, ints shift) {
    return (struct scaling){real, multiplier, GREATER(shift, splat(0)), GREATER(-shift, splat(0))};
}

INLINE struct scaling scaling_of(struct factor f) {
    return scaling_of_lanes(splat_float(f.real), splat(f.multiplier), splat(f.shift));
}

INLINE struct limits limits_of(struct output o) {
    int32_t low = o.low - o.zero, high = o.high - o.zero;
    return (struct limits){splat(o.zero), splat(low), splat(high), splat_float(low),
                           splat_float(high)};
}

#ifndef HAS_ROUNDING_SHIFT
/* x / 2^bits, ties away from zero. A true comparison is -1. */
INLINE ints shift_right(ints x, ints bits) {
    ints mask = (ints)((naturals)splat(1) << (naturals)bits) - 1;
    return (x >> bits) - ((x & mask) > (mask >> 1) - (x >> 31));
}
#endif

INLINE ints scale_fixed(ints x, struct scaling by) {
    return shift_right(high_product(x << by.left, by.multiplier), by.right);
}

/* The `stored` functions give the output's values in the low 16 bits of each lane. */
INLINE ints stored_from_steps(ints steps, struct limits to) {
    return LESSER(GREATER(steps, to.low), to.high) + to.zero;
}

/* Adding 1.5 x 2^23 rounds to a whole number, ties to even, and leaves it in the low bits. */
INLINE ints rounded_within(floats steps, struct limits to) {
    return (ints)(LESSER(GREATER(steps, to.real_low), to.real_high) + 0x1.8p23f);
}

INLINE ints stored_from_real(floats steps, struct limits to) {
    return rounded_within(steps, to) + to.zero;
}

INLINE ints stored_from_sum(ints sum, int64_t rule, struct scaling by, struct limits to) {
    if (rule == RULE_FLOAT) return stored_from_real(CONVERT(sum, floats) * by.real, to);
    return stored_from_steps(scale_fixed(sum, by), to);
}

struct byte_limits {
    shorts zero;
    bytes low, high;
    int clamps;
};

INLINE struct byte_limits byte_limits_of(struct output o) {
    return (struct byte_limits){(shorts){0} + (int16_t)o.zero, (bytes){0} + (int8_t)o.low,
                                (bytes){0} + (int8_t)o.high, o.low > INT8_MIN || o.high < INT8_MAX};
}

/* Of four vectors of steps, in the order of `saturate_bytes`. */
INLINE bytes stored_bytes(const ints *steps, struct byte_limits to) {
    bytes stored = saturate_bytes(steps, to.zero);
    return __builtin_expect(to.clamps, 0) ? LESSER(GREATER(stored, to.low), to.high) : stored;
}

INLINE longs whole(doubles v) { return (longs)(v + 0x1.8p52) - 0x4338000000000000; }

INLINE ints stored_from_wide_sum(doubles sum, int64_t rule, struct scaling by, struct limits to) {
    if (rule == RULE_FLOAT) return stored_from_real(CONVERT(sum, floats) * by.real, to);
    if (rule == RULE_FIXED) return stored_from_sum(CONVERT(whole(sum), ints), rule, by, to);
    ints reduced = LESSER(((by.multiplier >> 15) + 1) >> 1, splat(0x7FFF));
    longs bits = CONVERT(GREATER(14 + by.right - by.left, splat(0)), longs);
    longs steps = ((whole(sum) * CONVERT(reduced, longs) >> bits) + 1) >> 1;
    return CONVERT(LESSER(GREATER(steps, CONVERT(to.low, longs)), CONVERT(to.high, longs)), ints) +
           to.zero;
}
