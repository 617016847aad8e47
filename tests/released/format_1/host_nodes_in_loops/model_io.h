/* How to feed and read the artifact. Written by Camshaft; manifest.json says the same.
 *
 * A port is a slice of a tensor of the source model, then transposed. The source's value is
 * (stored - zero_point) * scale.
 */
#ifndef CAMSHAFT_MODEL_IO_H
#define CAMSHAFT_MODEL_IO_H

#include <stdint.h>

#define CAMSHAFT_IO_RANK 4
#define CAMSHAFT_INPUT_COUNT 1
#define CAMSHAFT_OUTPUT_COUNT 1

typedef struct {
    const char *name, *dtype, *source;
    int32_t rank, shape[CAMSHAFT_IO_RANK];
    int32_t slice_axis, slice_start, slice_stop; /* the axis is -1 for the whole tensor */
    int32_t transpose[CAMSHAFT_IO_RANK];
    float scale;
    int32_t zero_point;
} camshaft_port;

static const camshaft_port camshaft_inputs[] = {
    {"image", "uint8", "image",
     4, {1, 8, 8, 3}, -1, 0, 0, {0, 2, 3, 1}, 2.731552348e-02f, 143},
};

static const camshaft_port camshaft_outputs[] = {
    {"result", "uint8", "result",
     4, {1, 4, 4, 4}, -1, 0, 0, {0, 2, 3, 1}, 2.278700471e-02f, 109},
};

#endif
