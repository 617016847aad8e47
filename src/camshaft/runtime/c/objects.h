/* From a model's ports to objects: a detector's boxes after NMS, or a classifier's best classes. */
#pragma once
#include "candidates.h"

/* Writes a candidate's corners, and returns whether they are finite. */
INLINE int box_of(const struct decoder *d, const struct head *h, ports x, int32_t row, float *box) {
    const int32_t cells = h->rows * h->columns, anchor = row < cells ? 0 : row / cells;
    const int32_t cell[2] = {(row - anchor * cells) % h->columns,
                             (row - anchor * cells) / h->columns};
    const int32_t bins = d->coding == DISTANCES ? h->boxes.columns / 4 : 1;
    double b[4] = {0, 0, 0, 0};
    for (int32_t i = 0; i < 4 && i < h->boxes.columns; i++) {
        if (bins > 1) {
            const struct softmax s = softmax_of(&h->boxes, x, row, i * bins, bins);
            b[i] = s.weighted / s.sum;
        } else {
            b[i] = real_of(&h->boxes, x, row, i);
        }
        if (d->coding == YOLOV5) b[i] = 2 * (d->activation == SIGMOID ? sigmoid(b[i]) : b[i]);
    }
    for (int axis = 0; axis < 2; axis++) {
        double centre = cell[axis] + (h->offsets.count ? real_of(&h->offsets, x, row, axis) : 0.5);
        double size = b[axis], low = b[axis], high = b[axis + 2];
        if (d->coding == CENTRE) centre = low, size = high;
        if (d->coding == YOLOX)
            centre = cell[axis] + low, size = exponential(high > 80 ? 80 : high);
        if (d->coding == YOLOV5) {
            centre = cell[axis] + low - 0.5;
            size = high * high * h->anchors[2 * anchor + axis] / h->unit[axis];
        }
        if (d->coding == DISTANCES) low = centre - low, high = centre + high;
        else if (d->coding != CORNERS) low = centre - size / 2, high = centre + size / 2;
        box[axis] = (float)(low * h->unit[axis] + h->origin[axis]);
        box[axis + 2] = (float)(high * h->unit[axis] + h->origin[axis]);
    }
    return box[0] * 0 + box[1] * 0 + box[2] * 0 + box[3] * 0 == 0;
}

/* LANES boxes that were kept. */
struct kept {
    float left[LANES], top[LANES], right[LANES], bottom[LANES], area[LANES];
    int32_t class_id[LANES];
};

INLINE float area_of(const float *box) {
    const float width = box[2] - box[0], height = box[3] - box[1];
    return (width > 0 ? width : 0) * (height > 0 ? height : 0);
}

/* Whether one of the first `count` boxes has the object's class, and overlaps it by over `iou`. */
INLINE int is_covered(const struct kept *k, int32_t count, const struct camshaft_object *o,
                      float iou) {
    const floats zero = {0}, left = splat_float(o->box[0]), top = splat_float(o->box[1]),
                 right = splat_float(o->box[2]), bottom = splat_float(o->box[3]);
    const float area = area_of(o->box);
    ints covered = {0};
    for (; count > 0; count -= LANES, k++) {
        const floats width =
            LESSER(LOAD(floats, k->right), right) - GREATER(LOAD(floats, k->left), left);
        const floats height =
            LESSER(LOAD(floats, k->bottom), bottom) - GREATER(LOAD(floats, k->top), top);
        const floats shared = GREATER(width, zero) * GREATER(height, zero);
        covered |= (shared > iou * (LOAD(floats, k->area) + area - shared)) &
                   (LOAD(ints, k->class_id) == o->class_id) & first_lanes(count);
    }
    return bits_of_mask((bytes)covered) != 0;
}

INLINE void keep(struct kept *k, int32_t at, const struct camshaft_object *o) {
    k += at / LANES, at %= LANES;
    k->left[at] = o->box[0], k->top[at] = o->box[1], k->right[at] = o->box[2];
    k->bottom[at] = o->box[3], k->area[at] = area_of(o->box), k->class_id[at] = o->class_id;
}

INLINE void to_frame(const struct decoder *d, float *box) {
    for (int i = 0; i < 4; i++) {
        const float place = (box[i] - d->shift[i % 2]) * d->gain[i % 2];
        const float low = d->low[i % 2], high = d->high[i % 2];
        box[i] = place < low ? low : place > high ? high : place;
    }
}

/* Greedy NMS, which stops at `max_boxes`. So only the candidates that it reaches are sorted and get
   a box. `scratch` holds `max_candidates` keys, and then the kept boxes. */
SHARED void detect(const struct decoder *d, ports x, void *scratch,
                   struct camshaft_objects *found) {
    uint64_t *const keys = scratch;
    struct kept *const kept = (struct kept *)(keys + d->max_candidates);
    int32_t count = 0;
    for (int32_t left = best_candidates(d, x, keys); left-- && count < d->max_boxes;) {
        const uint64_t key = keys[0];
        sink(keys, left, 0, keys[left]);
        const uint32_t number = ~(uint32_t)key;
        const struct head *h = d->heads + d->head_count - 1;
        while (number < h->first) h--;
        const int32_t row = (int32_t)((number - h->first) / (uint32_t)h->values.columns);
        struct camshaft_object *const o = found->items + count;
        if (!box_of(d, h, x, row, o->box)) continue;
        o->score = float_of_bits((uint32_t)(key >> 32));
        o->class_id = h->classes.count
                          ? class_named(real_of(&h->classes, x, row, 0), -1, 0x1p22f)
                          : (int32_t)((number - h->first) % (uint32_t)h->values.columns);
        o->class_id += h->first_class;
        if (d->iou < 1 && is_covered(kept, count, o, d->iou)) continue;
        keep(kept, count++, o);
        to_frame(d, o->box);
    }
    found->count = count;
}

/* The `max_boxes` best classes. Scores that hold a NaN give none. */
SHARED void classify(const struct decoder *d, ports x, struct camshaft_objects *found) {
    const struct view *values = &d->heads->values;
    struct camshaft_object *const best = found->items;
    if (values->columns == 1) {
        const float value = real_of(values, x, 0, 0), score = activated(d, value);
        const int is_named = d->heads->classes.count, is_over = value > d->threshold;
        *best = (struct camshaft_object){{0, 0, 0, 0}, is_over ? score : 1 - score, is_over};
        if (is_named) best->score = 1, best->class_id = class_named(value, 0, UINT16_MAX);
        found->count = value == value;
        return;
    }
    int32_t count = found->count = 0;
    for (int32_t column = 0; column < values->columns; column++) {
        const float value = real_of(values, x, 0, column);
        if (value != value) return;
        if (count == d->max_boxes && value <= best[count - 1].score) continue;
        int32_t at = count < d->max_boxes ? count++ : count - 1;
        for (; at && value > best[at - 1].score; at--) best[at] = best[at - 1];
        best[at] = (struct camshaft_object){{0, 0, 0, 0}, value, column};
    }
    struct softmax s = {0, 0, 0};
    if (d->activation == SOFTMAX) s = softmax_of(values, x, 0, 0, values->columns);
    for (struct camshaft_object *o = best; o < best + count; o++)
        o->score = d->activation == SOFTMAX ? share_of(s, o->score) : activated(d, o->score);
    found->count = count;
}
