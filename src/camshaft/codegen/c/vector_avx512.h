/* AVX-512 with VNNI and VBMI: Ice Lake, Zen 4 and later. */
#include <immintrin.h>

#define FOR_ISA(name) name##_avx512vnni
#define HAS_MASKS
#define HAS_SHORT_STEPS

INLINE ints dot4_8bit(ints sum, ints x, ints w) {
    return (ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)x, (__m512i)w);
}

/* Clang would split the intrinsic into a product and a sum, which is twice the work. */
INLINE ints dot2_16bit(ints sum, ints x, ints w) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
}

INLINE ints high_product(ints a, ints b) {
    __m512i half = _mm512_set1_epi64(1 << 30);
    __m512i even = _mm512_mul_epi32((__m512i)a, (__m512i)b) + half;
    __m512i odd =
        _mm512_mul_epi32(_mm512_srli_epi64((__m512i)a, 32), _mm512_srli_epi64((__m512i)b, 32)) +
        half;
    return (ints)_mm512_mask_blend_epi32(0xAAAA, _mm512_srli_epi64(even, 31), odd + odd);
}

/* Each step rounds down, to a grid on which every whole number still lies: see epilogue.py. */
INLINE ints floor_of_sum(floats x, floats high, floats low, floats nudge) {
#define DOWN (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)
    __m512 sum = _mm512_fmadd_round_ps((__m512)x, (__m512)low, (__m512)nudge, DOWN);
    sum = _mm512_fmadd_round_ps((__m512)x, (__m512)high, sum, DOWN);
    return (ints)_mm512_cvt_roundps_epi32(_mm512_add_round_ps(sum, _mm512_set1_ps(0.5f), DOWN),
                                          DOWN);
#undef DOWN
}

INLINE ints nearest_ints(floats v) { return (ints)_mm512_cvtps_epi32((__m512)v); }

/* What does not fit becomes the lowest value, as NaN should. */
INLINE ints round_to_ints(floats v) {
    return (ints)_mm512_cvtps_epi32(_mm512_min_ps(_mm512_set1_ps(INT16_MAX), (__m512)v));
}

INLINE bytes saturate_bytes(const ints *v, shorts zero) {
    __m512i low = _mm512_packs_epi32((__m512i)v[0], (__m512i)v[1]);
    __m512i high = _mm512_packs_epi32((__m512i)v[2], (__m512i)v[3]);
    return (bytes)_mm512_packs_epi16(_mm512_adds_epi16(low, (__m512i)zero),
                                     _mm512_adds_epi16(high, (__m512i)zero));
}

INLINE lane_bytes narrow_bytes(ints v) { return (lane_bytes)_mm512_cvtepi32_epi8((__m512i)v); }
INLINE lane_shorts narrow_shorts(ints v) { return (lane_shorts)_mm512_cvtepi32_epi16((__m512i)v); }

INLINE ints gather_ints(const int32_t *table, ints indices) {
    return (ints)_mm512_i32gather_epi32((__m512i)indices, table, 4);
}

#define HAS_GATHERS
INLINE ints gather_words(const char *from, ints offsets) {
    return (ints)_mm512_i32gather_epi32((__m512i)offsets, from, 1);
}

INLINE bytes lookup_bytes(const char *table, bytes indices) {
    __m512i i = (__m512i)indices;
    __m512i low = _mm512_permutex2var_epi8(LOAD(__m512i, table), i, LOAD(__m512i, table + 64));
    __m512i high =
        _mm512_permutex2var_epi8(LOAD(__m512i, table + 128), i, LOAD(__m512i, table + 192));
    return (bytes)_mm512_mask_blend_epi8(_mm512_movepi8_mask(i), low, high);
}

INLINE shorts short_product(shorts a, shorts b) {
    return (shorts)_mm512_mulhrs_epi16((__m512i)a, (__m512i)b);
}

INLINE void lookup_shorts(shorts *found, const char *table, const shorts *indices) {
    const __m512i entries = _mm512_broadcast_i64x4(LOAD(__m256i, table));
    UNROLL for (int i = 0; i < 2; i++)
        found[i] = (shorts)_mm512_permutexvar_epi16((__m512i)indices[i], entries);
}

INLINE bytes permute_bytes(bytes from, bytes indices) {
    return (bytes)_mm512_permutexvar_epi8((__m512i)indices, (__m512i)from);
}

INLINE picked pick_bytes(picked from, picked indices) {
    const __m512i i = (__m512i)indices;
    return (picked)_mm512_maskz_permutexvar_epi8(~_mm512_movepi8_mask(i), i, (__m512i)from);
}

INLINE uint64_t first_bits(int64_t count) { return _bzhi_u64(~0ull, count); }

INLINE void store_part(char *to, bytes v, int64_t count) {
    _mm512_mask_storeu_epi8(to, first_bits(count), (__m512i)v);
}

INLINE bytes load_part(const char *from, int64_t count) {
    return (bytes)_mm512_maskz_loadu_epi8(first_bits(count), from);
}

INLINE void copy_part(char *to, const char *from, int64_t count) {
    copy_by_halves(to, from, count);
}

INLINE void store_piece(char *to, piece v, int64_t count) {
    _mm_mask_storeu_epi8(to, first_bits(least(count, 16)), (__m128i)v);
}

INLINE void store_first(char *to, const char *from, const int size, int64_t count) {
    if (count >= size) __builtin_memcpy(to, from, size);
    else if (size == 16) _mm_mask_storeu_epi8(to, first_bits(count), LOAD(__m128i, from));
    else if (size == 32) _mm256_mask_storeu_epi8(to, first_bits(count), LOAD(__m256i, from));
    else store_part(to, LOAD(bytes, from), count);
}

INLINE void store_lane_bytes(char *to, lane_bytes v, int64_t count) {
    _mm_mask_storeu_epi8(to, first_bits(count), (__m128i)v);
}

INLINE void store_lane_shorts(char *to, lane_shorts v, int64_t count) {
    _mm256_mask_storeu_epi16(to, first_bits(count), (__m256i)v);
}
