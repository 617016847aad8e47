/* Non-maximum suppression. */
#pragma once
#include "movement.h"

struct box {
    float low[2], high[2], area;
};

INLINE struct box box_at(const char *boxes, int64_t index) {
    struct box box;
    for (int side = 0; side < 2; side++) {
        const float a = LOAD(float, boxes + 16 * index + 4 * side),
                    b = LOAD(float, boxes + 16 * index + 4 * side + 8);
        box.low[side] = a < b ? a : b, box.high[side] = a < b ? b : a;
    }
    box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
    return box;
}

INLINE float overlap(struct box a, struct box b) {
    float shared = 1;
    for (int side = 0; side < 2; side++) {
        const float length = (a.high[side] < b.high[side] ? a.high[side] : b.high[side]) -
                             (a.low[side] > b.low[side] ? a.low[side] : b.low[side]);
        shared *= length > 0 ? length : 0;
    }
    return shared / (a.area + b.area - shared);
}

/* The boxes that are left stay in their order, so that of equal scores the earlier wins. */
LARGE_KERNEL(suppress) {
    (void)first, (void)last; /* one task, as each row's boxes follow the last row's */
    int32_t *left = (int32_t *)AT(s->left);
    char *y = AT(s->y), *const end = y + 12 * s->images * s->classes * s->most;
    for (int64_t row = 0; row < s->images * s->classes; row++) {
        const char *boxes = AT(s->x) + row / s->classes * s->count * 16,
                   *scores = AT(s->a) + row * s->count * 4;
        int64_t count = 0;
        for (int32_t i = 0; i < s->count; i++)
            if (LOAD(float, scores + 4 * i) > (float)s->least_score) left[count++] = i;
        for (int64_t kept = 0; kept < s->most && count; kept++, y += 12) {
            int32_t best = left[0];
            for (int64_t i = 1; i < count; i++)
                if (LOAD(float, scores + 4 * left[i]) > LOAD(float, scores + 4 * best))
                    best = left[i];
            STORE(y, (int32_t)(row / s->classes));
            STORE(y + 4, (int32_t)(row % s->classes));
            STORE(y + 8, best);
            const struct box chosen = box_at(boxes, best);
            const int64_t before = count;
            count = 0;
            for (int64_t i = 0; i < before; i++)
                if (left[i] != best && !(overlap(box_at(boxes, left[i]), chosen) > (float)s->iou))
                    left[count++] = left[i];
        }
    }
    fill_bytes(y, (bytes)splat(-1), end - y);
}
