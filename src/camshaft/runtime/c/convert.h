/* One value between a source model's tensor and a port. These equal the Python bit for bit. */
#pragma once
#include "camshaft.h"

#ifdef __FAST_MATH__
#error "The conversions need exact float steps: build them without -ffast-math"
#endif

/* The limits are counted from the zero point. NaN becomes the lowest. */
static inline float limited(float steps, float lowest, float highest) {
    steps = steps > lowest ? steps : lowest;
    return steps < highest ? steps : highest;
}

static inline int32_t round_to_even(float steps) {
    const float whole = steps + 0x1.8p23f; /* no fraction is left at this size */
    return (int32_t)(whole - 0x1.8p23f);
}

static inline int32_t round_away(float steps) {
    const int32_t whole = (int32_t)steps;
    return whole + (steps - (float)whole >= 0.5f) - (steps - (float)whole <= -0.5f);
}
