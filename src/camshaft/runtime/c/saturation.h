/* Whether a frame is far from all that calibration saw, by the figures of data/saturation.py. */
#pragma once
#include "views.h"

/* A stored value x gain + shift is 0 and 1 at the ends of the calibrated range. */
struct channel {
    const int32_t *pairs; /* the element of a value, and that of its neighbour */
    int32_t count;
    float gain, shift, low, high, padding, padding_margin;
};

struct watch {
    const struct channel *channels;
    int32_t channel_count, type, is_image;
    float at_low, at_high, at_either, at_both, contrast, roughness; /* the limits */
};

INLINE int is_out_of_range(const struct watch *w, const void *port) {
    int32_t count = 0, at_low = 0, at_high = 0;
    float near = 0, far = 0;
    for (const struct channel *c = w->channels; c < w->channels + w->channel_count; c++) {
        const int32_t before = count;
        float first = 0, last = 0;
        for (const int32_t *pair = c->pairs; pair < c->pairs + 2 * c->count; pair += 2) {
            const float own = stored_at(port, w->type, pair[0]) * c->gain + c->shift;
            const float neighbour = stored_at(port, w->type, pair[1]) * c->gain + c->shift;
            if (__builtin_fabsf(own - c->padding) <= c->padding_margin) continue;
            if (count++ == before) first = last = own;
            at_low += own <= c->low, at_high += own >= c->high;
            near += __builtin_fabsf(own - neighbour), far += __builtin_fabsf(own - last);
            last = own;
        }
        far += __builtin_fabsf(first - last);
    }
    const float all = count ? (float)count : 1;
    if (far * 0 != 0) return 1; /* a value is not finite */
    if (w->is_image && (far < w->contrast * all || near > w->roughness * far)) return 1;
    if ((float)(at_low < at_high ? at_low : at_high) > w->at_both * all) return 1;
    return (float)at_low > w->at_low * all || (float)at_high > w->at_high * all ||
           (float)(at_low + at_high) > w->at_either * all;
}
