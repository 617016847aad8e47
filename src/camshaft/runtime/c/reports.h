/* A decoder's results as JSON. A map is only summed up. */
#pragma once
#include "camshaft.h"
#include "maps.h"
#include "objects.h"

INLINE void put(const camshaft_json *out, const char *before, double number) {
    out->text(before);
    out->number(number);
}

SHARED void report_objects(const struct camshaft_objects *found, int boxes,
                           const camshaft_json *out) {
    out->text("[");
    for (const struct camshaft_object *o = found->items; o < found->items + found->count; o++) {
        out->text(o > found->items ? ", {" : "{");
        for (int i = 0; i < 4 && boxes; i++) put(out, i ? ", " : "\"box\": [", o->box[i]);
        put(out, boxes ? "], \"score\": " : "\"score\": ", o->score);
        put(out, ", \"class\": ", o->class_id);
        out->text("}");
    }
    out->text("]");
}

INLINE int32_t report_grid(const struct decoder *d, const camshaft_json *out) {
    put(out, "{\"height\": ", d->heads->rows);
    put(out, ", \"width\": ", d->heads->columns);
    return d->heads->rows * d->heads->columns;
}

/* How many pixels each class has, counted for 256 classes at a time. */
SHARED void report_mask(const struct decoder *d, const char *mask, int item,
                        const camshaft_json *out) {
    const int32_t size = report_grid(d, out);
    out->text(", \"classes\": [");
    for (int32_t first = 0, told = 0; told < size; first += 256) {
        int32_t pixels[256];
        for (int32_t i = 0; i < 256; i++) pixels[i] = 0;
        for (int32_t i = 0; i < size; i++) {
            const int32_t class_id =
                item == 1 ? LOAD(uint8_t, mask + i) : LOAD(uint16_t, mask + 2 * i);
            pixels[class_id % 256] += class_id / 256 == first / 256;
        }
        for (int32_t i = 0; i < 256; told += pixels[i++]) {
            if (!pixels[i]) continue;
            put(out, told ? ", {\"class\": " : "{\"class\": ", first + i);
            put(out, ", \"pixels\": ", pixels[i]);
            out->text("}");
        }
    }
    out->text("]}");
}

SHARED void report_planes(const struct decoder *d, const float *planes, const camshaft_json *out) {
    const int32_t size = report_grid(d, out);
    for (int32_t plane = 0; plane < d->heads->values.columns; plane++) {
        double sum = 0;
        for (int32_t i = 0; i < size; i++) sum += planes[plane * size + i];
        put(out, plane ? ", " : ", \"mean\": [", sum / size);
    }
    out->text("]}");
}
