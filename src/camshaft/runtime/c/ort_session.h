/* Runs an ONNX model on ONNX Runtime, in the caller's buffers.

   The libraries are loaded when a session opens: from the deployed folder's lib/, or else from
   where they were on the machine that deployed it, or else from wherever the system finds them. */
#ifndef CAMSHAFT_ORT_SESSION_H
#define CAMSHAFT_ORT_SESSION_H

#include "camshaft.h"

typedef struct {
    const char *name;
    const char *installed; /* its path on the machine that deployed it, or NULL */
} camshaft_ort_library;

/* Memory that a provider's device reads and writes with no copy. */
typedef struct {
    const char *library; /* of the system; there is such memory only where this loads */
    const char *option;  /* of the provider, which is set to 1 */
    const char *name;
    uint32_t vendor;
} camshaft_ort_sharing;

typedef struct {
    const char *name; /* NULL for ONNX Runtime's own CPU provider */
    camshaft_ort_library library;
    const char *backend; /* the library beside that one which drives the device */
    size_t option_count;
    const char *const *keys, *const *values;
    camshaft_ort_sharing sharing;
} camshaft_ort_provider;

typedef struct {
    int type; /* as ONNX numbers them */
    size_t bytes, rank;
    const int64_t *shape;
} camshaft_ort_tensor;

typedef struct {
    const char *file; /* in the deployed folder */
    camshaft_ort_library runtime;
    camshaft_ort_provider provider;
    const camshaft_ort_library *custom_ops; /* ends with one of no name */
    size_t input_count, output_count;
    const char *const *names; /* of the inputs and then the outputs, as are the tensors */
    const camshaft_ort_tensor *tensors;
} camshaft_ort_model;

/* Zeroed before it opens. */
typedef struct {
    struct camshaft_ort_session *session;
} camshaft_ort;

/* Open one session at a time, and close it even if it failed to open. */
int camshaft_ort_open(camshaft_ort *ort, const camshaft_ort_model *model,
                      const camshaft_call *call);
int camshaft_ort_run(camshaft_ort *ort, const void *const *inputs, void *const *outputs,
                     const camshaft_call *call);
void camshaft_ort_close(camshaft_ort *ort);

/* The provider's shared memory, which lasts until the session closes. NULL if it has none. */
void *camshaft_ort_allocate(camshaft_ort *ort, size_t bytes);

#endif
