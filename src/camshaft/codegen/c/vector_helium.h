/* Armv8.1-M with Helium and its floats: Cortex-M55 and M85. Its vectors flush subnormal floats. */
#include <arm_mve.h>

#define FOR_ISA(name) name##_helium
#define IS_HELIUM

/* It has no vectors of doubles. Clang would convert them by library calls, and not on the FPU. */
#undef CONVERT
#define CONVERT(vector, type) \
    ({ \
        const __auto_type from_ = (vector); \
        type to_ = __builtin_convertvector(from_, type); \
        if (sizeof to_[0] == 8 || sizeof from_[0] == 8) UNROLL \
            for (int lane_ = 0; lane_ < LANES; lane_++) to_[lane_] = from_[lane_]; \
        to_; \
    })

/* The micro-kernels of across.h. Compilers spill in these loops, or miss their free branch. A load
   overlaps the product before it, so they take turns. The first step has no sums to add to. */
#define NEXT(q, from) "vldrb.8 " #q ", [%[" #from "]], #16\n"
#define WIDENED(q, from) "vldrb.s16 " #q ", [%[" #from "]], #8\n"
#define DOT(kind, sum, x, w) "vmladav" kind " %[" #sum "], " #x ", " #w "\n"
#define LOOP(count, body) count "\nwls lr, lr, 2f\n1:\n" body "le lr, 1b\n2:\n"
#define FOUR(step) step step step step
#define REPEATED(WEIGHTS, type) \
    STEP(WEIGHTS, type) LOOP("and lr, %[more], #3", STEP(WEIGHTS, "a" type)) \
        LOOP("lsr lr, %[more], #2", FOUR(STEP(WEIGHTS, "a" type)))
#define FOR_ITEM(...) \
    if (item == 1) __asm__(REPEATED(NEXT, ".s8") : __VA_ARGS__); \
    else __asm__(REPEATED(WIDENED, ".s16") : __VA_ARGS__)

INLINE void dots_3x2(int32_t *sums, const char *const *patches, const char *w, int depth,
                     const int item) {
    const char *x = patches[0], *y = patches[1], *z = patches[2];
    int32_t a, b, c, d, e, f;
#define STEP(WEIGHTS, kind) \
    WEIGHTS(q0, w) NEXT(q1, x) DOT(kind, a, q1, q0) NEXT(q2, y) DOT(kind, c, q2, q0) NEXT(q3, z) \
    DOT(kind, e, q3, q0) WEIGHTS(q0, w) DOT(kind, b, q1, q0) DOT(kind, d, q2, q0) \
    DOT(kind, f, q3, q0)
    FOR_ITEM([a] "=&Te"(a), [b] "=&Te"(b), [c] "=&Te"(c), [d] "=&Te"(d), [e] "=&Te"(e),
             [f] "=&Te"(f), [w] "+&l"(w), [x] "+&r"(x), [y] "+&r"(y), [z] "+&r"(z)
             : [more] "r"(depth - 1)
             : "q0", "q1", "q2", "q3", "lr", "memory");
#undef STEP
    sums[0] = a, sums[1] = b, sums[4] = c, sums[5] = d, sums[8] = e, sums[9] = f;
}

INLINE void dots_1x4(int32_t *sums, const char *x, const char *w, int depth, const int item) {
    const char *v = w + 2 * depth * VECTOR_BYTES / item;
    int32_t a, b, c, d;
#define STEP(WEIGHTS, kind) \
    NEXT(q0, x) WEIGHTS(q1, w) DOT(kind, a, q0, q1) WEIGHTS(q2, w) DOT(kind, b, q0, q2) \
    WEIGHTS(q1, v) DOT(kind, c, q0, q1) WEIGHTS(q2, v) DOT(kind, d, q0, q2)
    FOR_ITEM([a] "=&Te"(a), [b] "=&Te"(b), [c] "=&Te"(c), [d] "=&Te"(d), [w] "+&l"(w),
             [v] "+&l"(v), [x] "+&r"(x)
             : [more] "r"(depth - 1)
             : "q0", "q1", "q2", "lr", "memory");
#undef STEP
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

/* `count` times four steps of a GEMM micro-kernel, for one pixel. The loads deal four vectors of
   weights out by channel, so that each channel takes one dot product. */
INLINE ints dots_dealt(ints sums, const char *x, const char *w, int count, const int item) {
    int32_t a = sums[0], b = sums[1], c = sums[2], d = sums[3];
#define DEAL(part, after) "vld4" #part ".32 {q0, q1, q2, q3}, [%[w]]" after "\n"
#define DEALT(kind) \
    __asm__(LOOP("mov lr, %[count]", \
                 DEAL(0, "") DEAL(1, "") DEAL(2, "") DEAL(3, "!") NEXT(q4, x) DOT(kind, a, q4, q0) \
                 DOT(kind, b, q4, q1) DOT(kind, c, q4, q2) DOT(kind, d, q4, q3)) \
            : [a] "+Te"(a), [b] "+Te"(b), [c] "+Te"(c), [d] "+Te"(d), [w] "+r"(w), [x] "+r"(x) \
            : [count] "r"(count) \
            : "q0", "q1", "q2", "q3", "q4", "lr", "memory")
    if (item == 1) DEALT("a.s8");
    else DEALT("a.s16");
#undef DEALT
#undef DEAL
    return (ints){a, b, c, d};
}
#undef NEXT
#undef WIDENED
#undef DOT
#undef LOOP
#undef FOUR
#undef REPEATED
#undef FOR_ITEM

INLINE ints high_half(ints a, ints b) { return (ints)vmulhq_s32((int32x4_t)a, (int32x4_t)b); }

INLINE ints half_products(shorts a, shorts b, int odd) {
    return (ints)(odd ? vmulltq_int_s16((int16x8_t)a, (int16x8_t)b)
                      : vmullbq_int_s16((int16x8_t)a, (int16x8_t)b));
}

INLINE ints shift_to_nearest(ints x, ints shift) {
    return (ints)vrshlq_s32((int32x4_t)x, (int32x4_t)shift);
}

/* Ties go up, so a negative value that is shifted at all first loses 1. */
#define HAS_ROUNDING_SHIFT
INLINE ints shift_right(ints x, ints bits) {
    return shift_to_nearest((ints)vqaddq_s32((int32x4_t)x, (int32x4_t)((x & -bits) >> 31)), -bits);
}

INLINE ints add_halves(shorts v) { return ((ints)v << 16 >> 16) + ((ints)v >> 16); }

INLINE ints dot4_8bit(ints sum, ints x, ints w) {
    return sum + add_halves((shorts)vmullbq_int_s8((int8x16_t)x, (int8x16_t)w)) +
           add_halves((shorts)vmulltq_int_s8((int8x16_t)x, (int8x16_t)w));
}

INLINE ints dot2_16bit(ints sum, ints x, ints w) {
    return sum + half_products((shorts)x, (shorts)w, 0) + half_products((shorts)x, (shorts)w, 1);
}

INLINE ints high_product(ints a, ints b) { return (ints)vqrdmulhq_s32((int32x4_t)a, (int32x4_t)b); }

INLINE ints high_sums(ints a, ints b, half_longs even, half_longs odd) {
    even += (half_longs)vmullbq_int_s32((int32x4_t)a, (int32x4_t)b);
    odd += (half_longs)vmulltq_int_s32((int32x4_t)a, (int32x4_t)b);
    return __builtin_shufflevector((ints)even, (ints)odd, 1, 5, 3, 7);
}

INLINE ints nearest_ints(floats v) { return (ints)vcvtnq_s32_f32((float32x4_t)v); }

/* NaN becomes the lowest value. */
INLINE ints round_to_ints(floats v) { return nearest_ints(GREATER(v, splat_float(INT16_MIN))); }

INLINE lane_bytes narrow_bytes(ints v) { return CONVERT(v, lane_bytes); }
INLINE lane_shorts narrow_shorts(ints v) { return CONVERT(v, lane_shorts); }

/* Its loads widen and its stores narrow. GCC would take such short vectors a lane at a time. */
INLINE ints load_values(const char *from, int64_t item) {
    return (ints)(item == 1 ? vldrbq_s32((const int8_t *)from) : vldrhq_s32((const int16_t *)from));
}

INLINE void store_values(char *to, ints v, int64_t item, int64_t count) {
    if (item == 1 && count >= LANES) vstrbq_s32((int8_t *)to, (int32x4_t)v);
    else if (item == 1) vstrbq_p_s32((int8_t *)to, (int32x4_t)v, vctp32q(count));
    else if (count >= LANES) vstrhq_s32((int16_t *)to, (int32x4_t)v);
    else vstrhq_p_s32((int16_t *)to, (int32x4_t)v, vctp32q(count));
}

INLINE shorts load_widened(const char *from) { return (shorts)vldrbq_s16((const int8_t *)from); }

INLINE void store_narrowed(char *to, shorts v, int count) {
    if (count >= 2 * LANES) vstrbq_s16((int8_t *)to, (int16x8_t)v);
    else vstrbq_p_s16((int8_t *)to, (int16x8_t)v, vctp16q(count));
}

INLINE ints between(ints v, ints low, ints high) {
    return (ints)vminq_s32(vmaxq_s32((int32x4_t)v, (int32x4_t)low), (int32x4_t)high);
}

/* Through memory, as only its stores narrow without interleaving. */
INLINE bytes saturate_bytes(const ints *v, shorts zero) {
    const ints low = splat(INT8_MIN - zero[0]), high = splat(INT8_MAX - zero[0]);
    int8_t all[16];
    UNROLL for (int j = 0; j < 4; j++)
        vstrbq_s32(all + 4 * j, (int32x4_t)(LESSER(GREATER(v[j], low), high) + zero[0]));
    return LOAD(bytes, all);
}

INLINE ints gather_ints(const int32_t *table, ints indices) {
    return (ints)vldrwq_gather_shifted_offset_s32(table, (uint32x4_t)indices);
}

INLINE bytes lookup_bytes(const char *table, bytes indices) {
    return (bytes)vldrbq_gather_offset_s8((const int8_t *)table, (uint8x16_t)indices);
}

INLINE piece pick_bytes(piece from, piece indices) {
    const piece sources[2] = {from, {0}};
    return lookup_bytes((const char *)sources, indices & 31);
}
