/* The kernels, and the loop that runs a program's steps. Nothing here needs a C library. */
#include "products.h"
#include "movement.h"
#include "elementwise.h"
#include "pools.h"
#include "rows.h"
#include "softmax.h"

struct call {
    char *const *spaces;
    camshaft_host *host;
    void *user;
};

static int call_host(const struct host *s, const struct call *call) {
    char *const *spaces = call->spaces;
    const void *inputs[s->count + 1];
    for (int64_t i = 0; i < s->count; i++)
        inputs[i] = AT(s->x) + ((const int64_t *)AT(s->offsets))[i];
    return call->host ? call->host(call->user, s->node, inputs, AT(s->y)) : -1;
}

static int run_tasks(const struct step *step, const struct call *call, int64_t first,
                     int64_t last) {
#define CASE(id, name) \
    case id: \
        name(*(const struct name *)step->arguments, call->spaces, first, last); \
        return 0
    switch (step->kernel) {
        CASE(CONV, conv);
        CASE(PACK, pack);
        CASE(MATMUL, matmul);
        CASE(PAD_IMAGE, pad_image);
        CASE(COPY, copy);
        CASE(GATHER, gather);
        CASE(SHUFFLE, shuffle);
        CASE(TRANSPOSE, transpose);
        CASE(LOOKUP, lookup);
        CASE(QUANTIZE, quantize);
        CASE(DEQUANTIZE, dequantize);
        CASE(CAST, cast);
        CASE(BINARY, binary);
        CASE(MAX_POOL, max_pool);
        CASE(AVERAGE_POOL, average_pool);
        CASE(BILINEAR, bilinear);
        CASE(REDUCE, reduce);
        CASE(SOFTMAX, softmax);
        CASE(LAYER_NORM, layer_norm);
        CASE(ARGMAX, argmax);
    default:
        return call_host(step->arguments, call);
    }
#undef CASE
}

/* Threads wait for tasks to be done, not for each other, so one that starts late holds none up. */
static int share_tasks(const struct step *step, const struct call *call, int64_t *counts,
                       int64_t *status) {
    int64_t *taken = counts, *done = counts + 1, first;
    while ((first = __atomic_fetch_add(taken, step->grain, __ATOMIC_RELAXED)) < step->tasks) {
        int64_t last = least(first + step->grain, step->tasks),
                failure = run_tasks(step, call, first, last);
        if (failure) __atomic_store_n(status, failure, __ATOMIC_RELAXED);
        __atomic_fetch_add(done, last - first, __ATOMIC_RELEASE);
    }
    while (__atomic_load_n(done, __ATOMIC_ACQUIRE) < step->tasks) {
    }
    return __atomic_load_n(status, __ATOMIC_RELAXED);
}

CAMSHAFT_LINKAGE
int camshaft_execute(const struct step *steps, int64_t count, char *const *spaces,
                     camshaft_host *host, void *user, int64_t *progress) {
    const struct call call = {spaces, host, user};
    int status = 0;
    for (int64_t i = 0; i < count && !status; i++)
        status = progress ? share_tasks(steps + i, &call, progress + 2 * i, progress + 2 * count)
                          : run_tasks(steps + i, &call, 0, steps[i].tasks);
    return status;
}
