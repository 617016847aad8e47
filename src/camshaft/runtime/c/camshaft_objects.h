/* What a decoder gives. */
#pragma once
#include <stdint.h>

/* A detection, or one of a classifier's best classes, whose box is zero. On the ground, both
   corners are the object's centre, in metres. */
struct camshaft_object {
    float box[4]; /* x1, y1, x2, y2 */
    float score;
    int32_t class_id;
};

struct camshaft_objects {
    int32_t count;
    struct camshaft_object items[]; /* the best first */
};
