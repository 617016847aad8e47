/* AArch64 with the dot-product extension: Cortex-A55, A76 and later. */
#include <arm_neon.h>

#define FOR_ISA(name) name##_neondot
#define HAS_SHORT_STEPS

INLINE ints dot4_8bit(ints sum, ints x, ints w) {
    return (ints)vdotq_s32((int32x4_t)sum, (int8x16_t)x, (int8x16_t)w);
}

INLINE ints dot2_16bit(ints sum, ints x, ints w) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)x), vget_low_s16((int16x8_t)w));
    return sum + (ints)vpaddq_s32(low, vmull_high_s16((int16x8_t)x, (int16x8_t)w));
}

/* Those two, with the four bytes at x in every lane. The instructions take them from lane 0, which
   a plain load fills: compilers would spread them first, in two steps more. */
#define HAS_LANE_PRODUCTS
INLINE ints dot_by_word(ints sum, const char *x, ints w, const int item) {
    const floats word = {LOAD(float, x)};
    if (item == 1) {
        __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(w), "w"(word));
        return sum;
    }
    const shorts apart = __builtin_shufflevector((shorts)w, (shorts)w, 0, 2, 4, 6, 1, 3, 5, 7);
    __asm__("smlal %0.4s, %1.4h, %2.h[0]" : "+w"(sum) : "w"(apart), "x"(word));
    __asm__("smlal2 %0.4s, %1.8h, %2.h[1]" : "+w"(sum) : "w"(apart), "x"(word));
    return sum;
}

INLINE ints high_product(ints a, ints b) { return (ints)vqrdmulhq_s32((int32x4_t)a, (int32x4_t)b); }

INLINE ints high_sums(ints a, ints b, half_longs even, half_longs odd) {
    const int32x4_t x = (int32x4_t)a, y = (int32x4_t)b;
    const int32x2_t low = vaddhn_s64(vmull_s32(vget_low_s32(x), vget_low_s32(y)),
                                     vzip1q_s64((int64x2_t)even, (int64x2_t)odd));
    return (ints)vaddhn_high_s64(low, vmull_high_s32(x, y),
                                 vzip2q_s64((int64x2_t)even, (int64x2_t)odd));
}

/* Ties go up, so a negative value that is shifted at all first loses 1. */
#define HAS_ROUNDING_SHIFT
INLINE ints shift_right(ints x, ints bits) {
    return (ints)vrshlq_s32(vqaddq_s32((int32x4_t)x, (int32x4_t)((x & -bits) >> 31)),
                            (int32x4_t)-bits);
}

INLINE ints nearest_ints(floats v) { return (ints)vcvtnq_s32_f32((float32x4_t)v); }

/* NaN becomes the lowest value. */
INLINE ints round_to_ints(floats v) {
    return (ints)vcvtnq_s32_f32((float32x4_t)GREATER(v, splat_float(INT16_MIN)));
}

INLINE bytes saturate_bytes(const ints *v, shorts zero) {
    int16x8_t low = vqmovn_high_s32(vqmovn_s32((int32x4_t)v[0]), (int32x4_t)v[1]);
    int16x8_t high = vqmovn_high_s32(vqmovn_s32((int32x4_t)v[2]), (int32x4_t)v[3]);
    return (bytes)vqmovn_high_s16(vqmovn_s16(vqaddq_s16(low, (int16x8_t)zero)),
                                  vqaddq_s16(high, (int16x8_t)zero));
}

INLINE lane_bytes narrow_bytes(ints v) { return CONVERT(v, lane_bytes); }
INLINE lane_shorts narrow_shorts(ints v) { return CONVERT(v, lane_shorts); }

INLINE ints gather_ints(const int32_t *table, ints i) {
    return (ints){table[i[0]], table[i[1]], table[i[2]], table[i[3]]};
}

INLINE bytes lookup_bytes(const char *table, bytes indices) {
    uint8x16_t found = vdupq_n_u8(0);
    UNROLL for (int part = 0; part < 4; part++, indices -= 64)
        found =
            vqtbx4q_u8(found, vld1q_u8_x4((const uint8_t *)table + 64 * part), (uint8x16_t)indices);
    return (bytes)found;
}

INLINE shorts short_product(shorts a, shorts b) {
    return (shorts)vqrdmulhq_s16((int16x8_t)a, (int16x8_t)b);
}

INLINE void lookup_shorts(shorts *found, const char *table, const shorts *indices) {
    const uint8x16x2_t entries = vld1q_u8_x2((const uint8_t *)table);
    UNROLL for (int i = 0; i < 2; i++)
        found[i] = (shorts)vqtbl2q_u8(entries, (uint8x16_t)((indices[i] & 15) * 0x202 + 0x100));
}

INLINE piece pick_bytes(piece from, piece indices) {
    return (piece)vqtbl1q_u8((uint8x16_t)from, (uint8x16_t)indices);
}
