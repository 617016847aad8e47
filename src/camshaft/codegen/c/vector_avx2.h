/* AVX2: Haswell, Zen and later. */
#include <immintrin.h>

#define FOR_ISA(name) name##_avx2
#define HAS_SHORT_STEPS

INLINE ints dot2_16bit(ints sum, ints x, ints w) {
    sum += (ints)_mm256_madd_epi16((__m256i)x, (__m256i)w);
    __asm__ volatile("" : "+x"(sum)); /* or all the products are hoisted, and the sums spill */
    return sum;
}

/* vpmaddubsw saturates, so the weights must rule that out. No register is left for the ones. */
INLINE ints dot4_8bit(ints sum, ints x, ints w) {
    static const shorts ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    __m256i products = _mm256_maddubs_epi16((__m256i)x, (__m256i)w);
    __asm__ volatile("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0"
                     : "+x"(sum), "+x"(products)
                     : "m"(ones));
    return sum;
}

INLINE ints high_product(ints a, ints b) {
    __m256i half = _mm256_set1_epi64x(1 << 30);
    __m256i even = _mm256_mul_epi32((__m256i)a, (__m256i)b) + half;
    __m256i odd =
        _mm256_mul_epi32(_mm256_srli_epi64((__m256i)a, 32), _mm256_srli_epi64((__m256i)b, 32)) +
        half;
    return (ints)_mm256_blend_epi32(_mm256_srli_epi64(even, 31), odd + odd, 0xAA);
}

INLINE ints high_sums(ints a, ints b, half_longs even, half_longs odd) {
    even += (half_longs)_mm256_mul_epi32((__m256i)a, (__m256i)b);
    odd += (half_longs)_mm256_mul_epi32(_mm256_srli_epi64((__m256i)a, 32),
                                        _mm256_srli_epi64((__m256i)b, 32));
    return (ints)_mm256_blend_epi32(_mm256_srli_epi64((__m256i)even, 32), (__m256i)odd, 0xAA);
}

INLINE ints nearest_ints(floats v) { return (ints)_mm256_cvtps_epi32((__m256)v); }

/* What does not fit becomes the lowest value, as NaN should. */
INLINE ints round_to_ints(floats v) {
    return (ints)_mm256_cvtps_epi32(_mm256_min_ps(_mm256_set1_ps(INT16_MAX), (__m256)v));
}

INLINE bytes saturate_bytes(const ints *v, shorts zero) {
    __m256i low = _mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]);
    __m256i high = _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]);
    return (bytes)_mm256_packs_epi16(_mm256_adds_epi16(low, (__m256i)zero),
                                     _mm256_adds_epi16(high, (__m256i)zero));
}

INLINE lane_bytes narrow_bytes(ints v) {
    __m256i low = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0C080400));
    __m128i both =
        _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    return LOAD(lane_bytes, &both);
}

INLINE lane_shorts narrow_shorts(ints v) { return CONVERT(v, lane_shorts); }

INLINE ints gather_ints(const int32_t *table, ints indices) {
    return (ints)_mm256_i32gather_epi32(table, (__m256i)indices, 4);
}

#define HAS_GATHERS
INLINE ints gather_words(const char *from, ints offsets) {
    return (ints)_mm256_i32gather_epi32((const int *)from, (__m256i)offsets, 1);
}

/* Sixteen entries at a time. An index that counts down by 16 meets every row up to its own before
   it turns negative and picks 0, so the differences of those rows add up to its entry. */
INLINE bytes lookup_bytes(const char *table, bytes indices) {
    __m256i found = _mm256_setzero_si256();
    UNROLL for (int half = 0; half < 2; half++, table += 128) {
        __m256i i = (__m256i)(half ? indices ^ -128 : indices), before = _mm256_setzero_si256();
        UNROLL for (int row = 0; row < 8; row++) {
            __m256i entries = _mm256_broadcastsi128_si256(LOAD(__m128i, table + 16 * row));
            found ^= _mm256_shuffle_epi8(entries ^ before, i);
            before = entries, i = _mm256_subs_epi8(i, _mm256_set1_epi8(16));
        }
    }
    return (bytes)found;
}

INLINE shorts short_product(shorts a, shorts b) {
    return (shorts)_mm256_mulhrs_epi16((__m256i)a, (__m256i)b);
}

INLINE void lookup_shorts(shorts *found, const char *table, const shorts *indices) {
    const bytes both = (bytes)_mm256_packs_epi16((__m256i)indices[0], (__m256i)indices[1]) & 15;
    __m256i planes[2];
    UNROLL for (int i = 0; i < 2; i++)
        planes[i] = _mm256_shuffle_epi8(
            _mm256_broadcastsi128_si256(LOAD(__m128i, table + 32 + 16 * i)), (__m256i)both);
    found[0] = (shorts)_mm256_unpacklo_epi8(planes[0], planes[1]);
    found[1] = (shorts)_mm256_unpackhi_epi8(planes[0], planes[1]);
}

INLINE piece pick_bytes(piece from, piece indices) {
    return (piece)_mm_shuffle_epi8((__m128i)from, (__m128i)indices);
}
