/* Any little-endian processor that GCC or Clang can build for. */

INLINE ints add_halves(shorts v) { return ((ints)v << 16 >> 16) + ((ints)v >> 16); }

INLINE ints dot_quads(ints sum, ints x, ints w) {
    shorts even = (shorts)x << 8 >> 8, odd = (shorts)x >> 8;
    if (LANES == 16) even &= 255, odd &= 255;
    return sum + add_halves(even * ((shorts)w << 8 >> 8)) + add_halves(odd * ((shorts)w >> 8));
}

INLINE ints dot_pairs(ints sum, ints x, ints w) {
    return sum + (x << 16 >> 16) * (w << 16 >> 16) + (x >> 16) * (w >> 16);
}

INLINE ints high_product(ints a, ints b) {
    return CONVERT((CONVERT(a, longs) * CONVERT(b, longs) + (1 << 30)) >> 31, ints);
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

INLINE piece pick_bytes(piece from, piece indices) {
    const piece sources[2] = {from, {0}};
    UNROLL for (int i = 0; i < 16; i++)
        indices[i] = ((const int8_t *)sources)[indices[i] & 31];
    return indices;
}
