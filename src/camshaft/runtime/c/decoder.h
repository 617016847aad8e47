/* A recipe's [postprocess], as the manifest resolves it. Each step equals that of the Python
   decoder which scored the build: functions are worked out in doubles, and rounded once. */
#pragma once
#include "camshaft_objects.h"
#include "views.h"

enum coding { CENTRE, CORNERS, YOLOX, YOLOV5, DISTANCES, PEAKS };
enum activation { AS_THEY_ARE, SIGMOID, SOFTMAX };

struct head {
    struct view values, classes, objectness, boxes, offsets;
    int32_t rows, columns, first_class; /* of the grid */
    uint32_t first;                     /* the number of its first candidate */
    double unit[2], origin[2];
    const double *anchors;
};

struct decoder {
    const struct head *heads;
    int32_t head_count, coding, activation, background, max_boxes, max_candidates;
    float threshold, iou;
    /* A corner in the frame is (its place in the input - shift) x gain, held from low to high. */
    float shift[2], gain[2], low[2], high[2];
};

/* 2^n e^r, with ln 2 in two parts so that r is exact. */
INLINE double exponential(double x) {
    x = x < -700 ? -700 : x > 700 ? 700 : x;
    const double biased = x * 1.4426950408889634 + 0x1.8p52, n = biased - 0x1.8p52,
                 r = x - n * 0x1.62e42feep-1 - n * 0x1.a39ef35793c76p-33;
    const uint64_t power = (LOAD(uint64_t, &biased) + 1023) << 52;
    double series = 1.0 / 479001600;
    UNROLL for (int k = 11, factorial = 39916800; k; factorial /= k--)
        series = series * r + 1.0 / factorial;
    return (series * r + 1) * LOAD(double, &power);
}

SHARED double sigmoid(double x) { return 1 / (1 + exponential(-x)); }

INLINE float activated(const struct decoder *d, float value) {
    return d->activation == SIGMOID ? (float)sigmoid(value) : value;
}

/* Of some columns of a row: the greatest, the sum of e^(x - most), and the same by their places. */
struct softmax {
    double most, sum, weighted;
};

SHARED struct softmax softmax_of(const struct view *view, ports x, int32_t row, int32_t first,
                                 int32_t count) {
    struct softmax s = {-__builtin_inf(), 0, 0};
    for (int32_t i = 0; i < count; i++) {
        const double value = real_of(view, x, row, first + i);
        s.most = value > s.most ? value : s.most;
    }
    for (int32_t i = 0; i < count; i++) {
        const double share = exponential(real_of(view, x, row, first + i) - s.most);
        s.sum += share, s.weighted += share * i;
    }
    return s;
}

INLINE float share_of(struct softmax s, float value) {
    return (float)(exponential(value - s.most) / s.sum);
}

/* The class that a model names, held from `low` to `high`. NaN is the lowest. */
INLINE int32_t class_named(float value, float low, float high) {
    return (int32_t)((value > low ? value < high ? value : high : low) + 0x1.8p23f - 0x1.8p23f);
}
