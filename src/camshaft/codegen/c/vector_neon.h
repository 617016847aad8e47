/* AArch64 with the dot-product extension: Cortex-A55, A76 and later. */
#include <arm_neon.h>

INLINE ints dot_quads(ints sum, ints x, ints w) {
    return (ints)vdotq_s32((int32x4_t)sum, (int8x16_t)x, (int8x16_t)w);
}

INLINE ints dot_pairs(ints sum, ints x, ints w) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)x), vget_low_s16((int16x8_t)w));
    return sum + (ints)vpaddq_s32(low, vmull_high_s16((int16x8_t)x, (int16x8_t)w));
}

INLINE ints high_product(ints a, ints b) { return (ints)vqrdmulhq_s32((int32x4_t)a, (int32x4_t)b); }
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

INLINE piece pick_bytes(piece from, piece indices) {
    return (piece)vqtbl1q_u8((uint8x16_t)from, (uint8x16_t)indices);
}
