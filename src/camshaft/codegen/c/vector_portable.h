/* Any little-endian processor that GCC or Clang can build for. */

#define FOR_ISA(name) name##_portable
#define IS_PORTABLE

INLINE ints add_halves(shorts v) { return ((ints)v << 16 >> 16) + ((ints)v >> 16); }

INLINE ints dot4_8bit(ints sum, ints x, ints w) {
    shorts even = (shorts)x << 8 >> 8, odd = (shorts)x >> 8;
    if (LANES >= 8) even &= 255, odd &= 255;
    return sum + add_halves(even * ((shorts)w << 8 >> 8)) + add_halves(odd * ((shorts)w >> 8));
}

INLINE ints dot2_16bit(ints sum, ints x, ints w) {
    return sum + (x << 16 >> 16) * (w << 16 >> 16) + (x >> 16) * (w >> 16);
}

INLINE ints high_product(ints a, ints b) {
    return CONVERT((CONVERT(a, longs) * CONVERT(b, longs) + (1 << 30)) >> 31, ints);
}

INLINE ints high_sums(ints a, ints b, half_longs even, half_longs odd) {
    const half_longs x = (half_longs)a, y = (half_longs)b;
    even += (x << 32 >> 32) * (y << 32 >> 32), odd += (x >> 32) * (y >> 32);
    return (ints)((even >> 32 & 0xFFFFFFFF) | (odd >> 32 << 32));
}

INLINE ints round_to_ints(floats v) {
    v = LESSER(GREATER(v, splat_float(INT16_MIN)), splat_float(INT16_MAX));
    return (ints)(v + 0x1.8p23f) - 0x4B400000;
}

INLINE ints nearest_ints(floats v) { return round_to_ints(v); }

INLINE ints floor_of_sum(floats x, floats high, floats low, floats nudge) {
    const doubles sum = CONVERT(x, doubles) * (CONVERT(high, doubles) + CONVERT(low, doubles)) +
                        (CONVERT(nudge, doubles) + 0.5);
    const ints toward_zero = CONVERT(sum, ints);
    return toward_zero + CONVERT(CONVERT(toward_zero, doubles) > sum, ints);
}

INLINE bytes saturate_bytes(const ints *v, shorts zero) {
    const ints low = splat(INT8_MIN - zero[0]), high = splat(INT8_MAX - zero[0]);
    ints all = splat(0);
    UNROLL for (int j = 0; j < 4; j++) {
        const lane_bytes part = CONVERT(LESSER(GREATER(v[j], low), high) + zero[0], lane_bytes);
        UNROLL for (int i = 0; i < LANES / 4; i++)
            all[4 * i + j] = LOAD(int32_t, (const char *)&part + 4 * i);
    }
    return (bytes)all;
}

INLINE lane_bytes narrow_bytes(ints v) { return CONVERT(v, lane_bytes); }
INLINE lane_shorts narrow_shorts(ints v) { return CONVERT(v, lane_shorts); }

INLINE ints gather_ints(const int32_t *table, ints indices) {
    for (int i = 0; i < LANES; i++) indices[i] = table[indices[i]];
    return indices;
}

INLINE bytes lookup_bytes(const char *table, bytes indices) {
    for (int i = 0; i < VECTOR_BYTES; i++) indices[i] = table[(uint8_t)indices[i]];
    return indices;
}

INLINE picked pick_bytes(picked from, picked indices) {
    const picked sources[2] = {from, {0}};
    UNROLL for (int i = 0; i < PICKED_BYTES; i++)
        indices[i] = ((const int8_t *)sources)[indices[i] & (2 * PICKED_BYTES - 1)];
    return indices;
}

#if LANES == 16
OUTLINE bytes permute_bytes(bytes from, bytes indices) { return pick_bytes(from, indices); }
#endif
