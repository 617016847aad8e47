/* Runs a TensorRT engine that trtexec built. It needs TensorRT 8.6 to 10.x. */
#ifndef CAMSHAFT_TRT_H
#define CAMSHAFT_TRT_H

#include "camshaft.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *name;
    int type, format; /* as nvinfer1's DataType and TensorFormat number them */
    size_t values;    /* of its shape */
    size_t bytes;     /* with the format's padding */
} camshaft_trt_port;

typedef struct {
    const char *folder; /* in the deployed one; it holds build.sh, which writes the engine there */
    const char *file;
    int dla_core; /* or -1 for the GPU alone */
    int input_count, output_count;
    const camshaft_trt_port *ports; /* the inputs, and then the outputs */
} camshaft_trt_engine;

/* These keep one pointer in call->state. */
int camshaft_trt_open(const camshaft_trt_engine *engine, const camshaft_call *call);
int camshaft_trt_run(const camshaft_call *call);
int camshaft_trt_close(const camshaft_call *call);

#ifdef __cplusplus
}
#endif
#endif
