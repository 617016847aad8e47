/* The vector layer. Kernels are written once, on the compiler's generic vectors of LANES 32-bit
   values; one header for each instruction set adds the few operations that have no generic form.

   LANES comes from the command line, as it also fixes how the weights were packed. The portable
   header serves any LANES, so a program made for one processor can be built for any other. */
#pragma once
#include <stdint.h>

/* A sanitizer's checks in every inlined copy would take the compiler many minutes. */
#if defined(CAMSHAFT_SANITIZED) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define INLINE static __attribute__((noinline, unused))
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 24")
#endif
#define OUTLINE static __attribute__((noinline))
#define ROLLED _Pragma("GCC unroll 1") /* where copies would only cost time to compile */
#define VECTOR(type, count) type __attribute__((vector_size(sizeof(type) * (count))))
/* Keeps a pointer's steps where they are. Hoisted out of a short loop, they would only spill. */
#define ADVANCE(pointer, step) __asm__ volatile("" : "=r"(pointer) : "0"((pointer) + (step)))
#define CONVERT __builtin_convertvector
#define LOAD(type, from) \
    ({ \
        type value_; \
        __builtin_memcpy(&value_, from, sizeof value_); \
        value_; \
    })
#define STORE(to, value) \
    ({ \
        __auto_type value_ = (value); \
        __builtin_memcpy(to, &value_, sizeof value_); \
    })
#define SELECT(where, a, b) \
    ({ \
        __auto_type where_ = (where); \
        (__typeof__(a))((where_ & (__typeof__(where_))(a)) | (~where_ & (__typeof__(where_))(b))); \
    })
#define GREATER(a, b) \
    ({ \
        __auto_type a_ = (a); \
        __auto_type b_ = (b); \
        SELECT(a_ > b_, a_, b_); \
    })
#define LESSER(a, b) \
    ({ \
        __auto_type c_ = (a); \
        __auto_type d_ = (b); \
        SELECT(c_ < d_, c_, d_); \
    })

enum { VECTOR_BYTES = 4 * LANES, MOST_PANEL = LANES == 8 ? 2 : 4 };
enum { PICKED_BYTES = LANES == 16 ? 64 : 16 }; /* what one instruction can pick from */

typedef VECTOR(int32_t, LANES) ints;
typedef VECTOR(uint32_t, LANES) naturals;
typedef VECTOR(float, LANES) floats;
typedef VECTOR(int64_t, LANES) longs;
typedef VECTOR(int64_t, LANES / 2) half_longs;
typedef VECTOR(double, LANES) doubles; /* for sums past 32 bits: they are exact up to 2^53 */
typedef VECTOR(int8_t, 4 * LANES) bytes;
typedef VECTOR(int16_t, 2 * LANES) shorts;
typedef VECTOR(int8_t, LANES) lane_bytes;
typedef VECTOR(int16_t, LANES) lane_shorts;
typedef VECTOR(int8_t, 2 * LANES) half_bytes;
typedef VECTOR(int8_t, 16) piece;
typedef VECTOR(int8_t, PICKED_BYTES) picked;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE ints splat(int32_t value) { return (ints){0} + value; }
INLINE floats splat_float(float value) { return value - (floats){0}; }

/* Two moves that overlap cover any count between one size and the next. Where a count is a multiple
   of 4, GCC warns of the smaller moves, which it then never reaches. */
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Warray-bounds"
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#pragma GCC diagnostic ignored "-Wstringop-overread"
#endif
INLINE void copy_by_halves(char *to, const char *from, int64_t count) {
#define HALVES(size) \
    if (count >= size) { \
        __builtin_memcpy(to, from, size); \
        __builtin_memcpy(to + count - size, from + count - size, size); \
        return; \
    }
    if (LANES > 8) HALVES(32)
    if (LANES > 4) HALVES(16)
    HALVES(8) HALVES(4) HALVES(2) HALVES(1)
#undef HALVES
}
#pragma GCC diagnostic pop

/* Each header defines:
     FOR_ISA(name)          the name with the instruction set's after it
     dot4_8bit(sum, x, w)   adds four products of bytes to each lane; from 8 lanes on x is unsigned,
                            and with 8 the sum of two neighbours' products must fit 16 bits
     dot2_16bit(sum, x, w)   adds two products of 16-bit values to each lane
     high_product(a, b)     a x b / 2^31, ties up
     high_sums(a, b, even, odd)   with fewer than 16 lanes: the upper half of a x b plus 64 bits
     nearest_ints(v)        ties to even; v is under 2^31, and past 16 bits may only keep its sign
     round_to_ints(v)       the same for any v
     floor_of_sum(x, high, low, nudge)   with 16 lanes: x (high + low) + nudge + 1/2, rounded down
     saturate_bytes(v, zero)      four vectors plus `zero`; each 16 bytes take 4 lanes of each
     narrow_bytes(v), narrow_shorts(v)   the low bits of each lane
     gather_ints(table, indices), lookup_bytes(table, indices)
     short_product(a, b)    with HAS_SHORT_STEPS: a x b / 2^15, ties up; not both are -2^15
     lookup_shorts(found, table, indices)   with the same: two vectors, by their low four bits; the
                            16 entries are followed by their low bytes, and then their high ones
     pick_bytes(from, indices)           0 where an index is -1
     permute_bytes(from, indices)        with 16 lanes: the same, where none is
     store_first(to, from, size, count)  at most `size`: a whole, half or quarter vector
     store_part(to, v, count), load_part(from, count)   for count <= VECTOR_BYTES */
#if LANES == 16 && __AVX512VNNI__ && __AVX512VBMI__ && __AVX512BW__
#include "vector_avx512.h"
#elif LANES == 8 && __AVX2__
#include "vector_avx2.h"
#elif LANES == 4 && __aarch64__ && __ARM_FEATURE_DOTPROD
#include "vector_neon.h"
#elif LANES == 4 && __ARM_FEATURE_MVE == 3
#include "vector_helium.h"
#else
#include "vector_portable.h"
#endif

#ifndef HAS_MASKS
INLINE void store_first(char *to, const char *from, const int size, int64_t count) {
    if (count >= size) __builtin_memcpy(to, from, size);
    else copy_by_halves(to, from, count & (size - 1));
}

INLINE void store_part(char *to, bytes v, int64_t count) {
    copy_by_halves(to, (const char *)&v, count);
}

INLINE bytes load_part(const char *from, int64_t count) {
    bytes v = {0};
    copy_by_halves((char *)&v, from, count);
    return v;
}

INLINE void copy_part(char *to, const char *from, int64_t count) {
    copy_by_halves(to, from, count);
}

INLINE void store_piece(char *to, piece v, int64_t count) {
    if (count >= 16) STORE(to, v);
    else copy_by_halves(to, (const char *)&v, count & 15);
}

INLINE void store_lane_bytes(char *to, lane_bytes v, int64_t count) {
    copy_by_halves(to, (const char *)&v, count & (LANES - 1));
}

INLINE void store_lane_shorts(char *to, lane_shorts v, int64_t count) {
    copy_by_halves(to, (const char *)&v, 2 * (count & (LANES - 1)));
}
#endif

#ifndef HAS_SHORT_STEPS
INLINE shorts short_product(shorts a, shorts b) {
    const ints even = ((ints)a << 16 >> 16) * ((ints)b << 16 >> 16) + 0x4000,
               odd = ((ints)a >> 16) * ((ints)b >> 16) + 0x4000;
    return (shorts)((even >> 15 & 0xFFFF) | odd >> 15 << 16);
}

INLINE void lookup_shorts(shorts *found, const char *table, const shorts *indices) {
    ROLLED for (int i = 0; i < 4 * LANES; i++)
        ((int16_t *)found)[i] = ((const int16_t *)table)[((const int16_t *)indices)[i] & 15];
}
#endif

#ifndef HAS_GATHERS
/* The four bytes at each offset, which need not be aligned. */
INLINE ints gather_words(const char *from, ints offsets) {
    UNROLL for (int i = 0; i < LANES; i++)
        offsets[i] = LOAD(int32_t, from + offsets[i]);
    return offsets;
}
#endif

/* The value of 1, 2 or 4 bytes with which each word starts. */
INLINE ints first_values(ints words, int64_t item) {
    return words << (int32_t)(32 - 8 * item) >> (int32_t)(32 - 8 * item);
}

/* F(i) for each 16 bytes of a vector. */
#if LANES == 16
#define PIECES(F) F(0), F(1), F(2), F(3)
#elif LANES == 8
#define PIECES(F) F(0), F(1)
#else
#define PIECES(F) F(0)
#endif

/* Interleaves the lower or the upper halves of each 16 bytes. */
#define ZIP_2(i, size) i, i + size, i + 1, i + 1 + size
#define ZIP_4(i, size) ZIP_2(i, size), ZIP_2(i + 2, size)
INLINE bytes zip_bytes(bytes a, bytes b, int upper) {
#define LOWER(i) ZIP_4(16 * i, 4 * LANES), ZIP_4(16 * i + 4, 4 * LANES)
#define UPPER(i) ZIP_4(16 * i + 8, 4 * LANES), ZIP_4(16 * i + 12, 4 * LANES)
    return upper ? __builtin_shufflevector(a, b, PIECES(UPPER))
                 : __builtin_shufflevector(a, b, PIECES(LOWER));
#undef LOWER
#undef UPPER
}

INLINE ints zip_pairs(bytes a, bytes b, int upper) {
#define LOWER(i) ZIP_4(8 * i, 2 * LANES)
#define UPPER(i) ZIP_4(8 * i + 4, 2 * LANES)
    return (ints)(upper ? __builtin_shufflevector((shorts)a, (shorts)b, PIECES(UPPER))
                        : __builtin_shufflevector((shorts)a, (shorts)b, PIECES(LOWER)));
#undef LOWER
#undef UPPER
}

/* What `saturate_bytes` gave, as one vector after another. */
INLINE bytes in_order(bytes v) {
#define PLACE(lane) (lane) % (LANES / 4) * 4 + (lane) / (LANES / 4)
#define PLACES(i) PLACE(4 * i), PLACE(4 * i + 1), PLACE(4 * i + 2), PLACE(4 * i + 3)
    return (bytes)__builtin_shufflevector((ints)v, (ints)v, PIECES(PLACES));
#undef PLACE
#undef PLACES
}

/* The low 16 bits of each lane, of one vector and then of the other. */
INLINE shorts narrow_pair(ints a, ints b) {
#define EVEN_4(i) i, i + 2, i + 4, i + 6
#define EVEN(i) EVEN_4(16 * i), EVEN_4(16 * i + 8)
    return __builtin_shufflevector((shorts)a, (shorts)b, PIECES(EVEN));
#undef EVEN_4
#undef EVEN
}

INLINE ints sign_bits(void) {
    ints bits = splat((int32_t)0x80808080);
#ifdef HAS_MASKS
    __asm__("" : "+v"(bits)); /* or Clang flips a value before it spreads it, in two steps more */
#endif
    return bits;
}

INLINE int32_t load_value(const char *from, int64_t item) {
    return item == 1 ? LOAD(int8_t, from) : LOAD(int16_t, from);
}

#ifndef IS_HELIUM
INLINE ints load_values(const char *from, int64_t item) {
    return item == 1 ? CONVERT(LOAD(lane_bytes, from), ints)
                     : CONVERT(LOAD(lane_shorts, from), ints);
}

/* The first `count` lanes, or all if there are fewer. */
INLINE void store_values(char *to, ints v, int64_t item, int64_t count) {
    if (item == 1) {
        if (count >= LANES) STORE(to, narrow_bytes(v));
        else store_lane_bytes(to, narrow_bytes(v), count);
    } else {
        if (count >= LANES) STORE(to, narrow_shorts(v));
        else store_lane_shorts(to, narrow_shorts(v), count);
    }
}
#endif

INLINE void copy_bytes(char *to, const char *from, int64_t count) {
    if (count <= VECTOR_BYTES) {
        copy_part(to, from, count);
        return;
    }
    for (int64_t i = 0; i < count - VECTOR_BYTES; i += VECTOR_BYTES)
        STORE(to + i, LOAD(bytes, from + i));
    STORE(to + count - VECTOR_BYTES, LOAD(bytes, from + count - VECTOR_BYTES));
}

INLINE ints lane_numbers(void) {
    ints numbers;
    UNROLL for (int i = 0; i < LANES; i++)
        numbers[i] = i;
    return numbers;
}

/* All ones in the first `count` lanes. */
INLINE ints first_lanes(int64_t count) { return lane_numbers() < (int32_t)least(count, LANES); }

INLINE int32_t sum_of_lanes(ints v) {
    int32_t sum = 0;
    UNROLL for (int i = 0; i < LANES; i++)
        sum += v[i];
    return sum;
}

INLINE int32_t greatest_lane(ints v) {
    int32_t most = v[0];
    UNROLL for (int i = 1; i < LANES; i++)
        most = v[i] > most ? v[i] : most;
    return most;
}
