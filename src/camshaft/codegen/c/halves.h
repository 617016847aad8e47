/* FP16 by hand, as _Float16 would need the compiler's runtime library. */
#pragma once
#include "vector.h"

INLINE float float_of_bits(uint32_t bits) { return LOAD(float, &bits); }
INLINE uint32_t bits_of_float(float real) { return LOAD(uint32_t, &real); }

INLINE float float_of_half(uint32_t half) {
    uint32_t size = (half & 0x7FFF) << 13;
    size = size >= 0x0F800000 ? size | 0x7F800000 : bits_of_float(float_of_bits(size) * 0x1p112f);
    return float_of_bits(size | (half & 0x8000) << 16);
}

INLINE uint16_t half_of_float(float real) {
    uint32_t sign = bits_of_float(real) >> 16 & 0x8000, size = bits_of_float(real) & 0x7FFFFFFF;
    if (size >= 0x47800000) return sign | (size > 0x7F800000 ? 0x7E00 : 0x7C00);
    if (size < 0x38800000) return sign | (bits_of_float(float_of_bits(size) + 0.5f) - 0x3F000000);
    return sign | (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13;
}

INLINE floats floats_of_halves(naturals halves) {
    const ints size = (ints)(halves & 0x7FFF) << 13, normal = size + 0x38000000;
    const ints tiny = (ints)((floats)(normal + 0x00800000) - 0x1p-14f);
    const ints bits = SELECT(size < 0x00800000, tiny, normal) | ((size >= 0x0F800000) & 0x7F800000);
    return (floats)(bits | (ints)((halves & 0x8000) << 16));
}
