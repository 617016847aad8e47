/* The part of ONNX Runtime's C API that we call, so that building needs none of its headers.

   The API is a table of functions that only ever grows at its end, so a function keeps its place.
   Every handle is opaque, and every enum is an int. A function that gives a pointer to a status
   gives NULL for success. */
#ifndef CAMSHAFT_ORT_API_H
#define CAMSHAFT_ORT_API_H

#include <stddef.h>
#include <stdint.h>

enum {
    CAMSHAFT_ORT_VERSION = 23, /* of the table: the first with all of these */
    CAMSHAFT_ORT_LOG_ERRORS = 3,
    CAMSHAFT_ORT_NO_OPTIMIZATION = 0,
    CAMSHAFT_ORT_DEVICE_ALLOCATOR = 0,
    CAMSHAFT_ORT_DEFAULT_MEMORY = 0,
    CAMSHAFT_ORT_CPU = 0,
    CAMSHAFT_ORT_HOST_ACCESSIBLE = 5,
};

typedef struct camshaft_ort_status camshaft_ort_status;

/* Each function's place in the table, its result, its name and its parameters. */
#define CAMSHAFT_ORT_FUNCTIONS(F) \
    F(2, const char *, GetErrorMessage, (const camshaft_ort_status *)) \
    F(3, camshaft_ort_status *, CreateEnv, (int level, const char *name, void **env)) \
    F(6, camshaft_ort_status *, DisableTelemetryEvents, (const void *env)) \
    F(7, camshaft_ort_status *, CreateSession, \
      (const void *env, const char *path, const void *options, void **session)) \
    F(9, camshaft_ort_status *, Run, \
      (void *session, const void *options, const char *const *input_names, void *const *inputs, \
       size_t input_count, const char *const *output_names, size_t output_count, void **outputs)) \
    F(10, camshaft_ort_status *, CreateSessionOptions, (void **options)) \
    F(23, camshaft_ort_status *, SetSessionGraphOptimizationLevel, (void *options, int level)) \
    F(24, camshaft_ort_status *, SetIntraOpNumThreads, (void *options, int threads)) \
    F(49, camshaft_ort_status *, CreateTensorWithDataAsOrtValue, \
      (const void *memory, void *data, size_t bytes, const int64_t *shape, size_t rank, int type, \
       void **value)) \
    F(69, camshaft_ort_status *, CreateCpuMemoryInfo, (int allocator, int type, void **memory)) \
    F(75, camshaft_ort_status *, AllocatorAlloc, (void *allocator, size_t bytes, void **data)) \
    F(76, camshaft_ort_status *, AllocatorFree, (void *allocator, void *data)) \
    F(92, void, ReleaseEnv, (void *)) \
    F(93, void, ReleaseStatus, (camshaft_ort_status *)) \
    F(94, void, ReleaseMemoryInfo, (void *)) \
    F(95, void, ReleaseSession, (void *)) \
    F(96, void, ReleaseValue, (void *)) \
    F(100, void, ReleaseSessionOptions, (void *)) \
    F(131, camshaft_ort_status *, CreateAllocator, \
      (const void *session, const void *memory, void **allocator)) \
    F(132, void, ReleaseAllocator, (void *)) \
    F(228, camshaft_ort_status *, RegisterCustomOpsLibrary_V2, (void *options, const char *path)) \
    F(301, camshaft_ort_status *, RegisterExecutionProviderLibrary, \
      (void *env, const char *name, const char *path)) \
    F(303, camshaft_ort_status *, GetEpDevices, \
      (const void *env, const void *const **devices, size_t *count)) \
    F(304, camshaft_ort_status *, SessionOptionsAppendExecutionProvider_V2, \
      (void *options, void *env, const void *const *devices, size_t device_count, \
       const char *const *keys, const char *const *values, size_t count)) \
    F(312, const char *, EpDevice_EpName, (const void *device)) \
    F(320, camshaft_ort_status *, CreateMemoryInfo_V2, \
      (const char *name, int device_type, uint32_t vendor, int32_t device, int memory_type, \
       size_t alignment, int allocator, void **memory))

typedef void (*camshaft_ort_entry)(void);

/* What OrtGetApiBase gives. */
typedef struct {
    const camshaft_ort_entry *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} camshaft_ort_base;

typedef struct {
#define CAMSHAFT_ORT_MEMBER(place, result, name, parameters) result(*name) parameters;
    CAMSHAFT_ORT_FUNCTIONS(CAMSHAFT_ORT_MEMBER)
#undef CAMSHAFT_ORT_MEMBER
} camshaft_ort_api;

#endif
