/* The kernels, and the loop that runs a program's steps. Nothing here needs a C library. */
#include "gemm.h"
#include "thin.h"
#include "depthwise.h"
#include "across.h"
#include "winograd.h"
#include "movement.h"
#include "elementwise.h"
#include "pools.h"
#include "rows.h"
#include "norms.h"
#include "matmul.h"
#include "softmax.h"
#include "plain_ops.h"
#include "top_k.h"
#include "float_gemm.h"
#include "sampling.h"
#include "suppression.h"

static int call_host(const struct host *s, const struct call *call) {
    char *const *spaces = call->spaces;
    const void *inputs[s->count + 1];
    for (int64_t i = 0; i < s->count; i++)
        inputs[i] = AT(s->x) + ((const int64_t *)AT(s->offsets))[i];
    return call->host ? call->host(call->user, s->node, inputs, AT(s->y)) : -1;
}

/* A bit for each kernel's id. A model that is compiled with its kernels names only its own. */
#ifndef KERNELS_USED
#define KERNELS_USED (~0ull)
#endif

static int run_tasks(const struct step *step, const struct call *call, int64_t first,
                     int64_t last) {
#define CASE(id, name) \
    case id: \
        if (KERNELS_USED >> id & 1) \
            name(*(const struct name *)step->arguments, call->spaces, first, last); \
        return 0;
#define LARGE_CASE(id, name) \
    case id: \
        if (KERNELS_USED >> id & 1) name(step->arguments, call->spaces, first, last); \
        return 0;
    switch (step->kernel) {
        KERNELS(CASE, LARGE_CASE)
    default:
        return call_host(step->arguments, call);
    }
#undef CASE
#undef LARGE_CASE
}

#if __GCC_ATOMIC_LLONG_LOCK_FREE == 2
#include "waiting.h"

INLINE int64_t grains_taken(int64_t both) { return (both & 0xFFFFFFFF) + (both >> 32); }

/* Threads wait for tasks to be done, not for each other, so one that starts late holds none up.
   They work from the two ends, so that each mostly reads what its own cache holds, and take a share
   of what is left, so that they seldom meet at the counter. */
static int share_tasks(const struct step *step, const struct call *call, struct progress *shared,
                       int from_end, struct progress *whole) {
    const int64_t grains = (step->tasks + step->grain - 1) / step->grain;
    const int64_t threads = __atomic_load_n(&whole->taken, __ATOMIC_RELAXED);
    int64_t done = 0, left;
    while ((left = grains - grains_taken(__atomic_load_n(&shared->taken, __ATOMIC_RELAXED))) > 0) {
        const int64_t wanted = (left + threads) / (threads + 1),
                      before = __atomic_fetch_add(&shared->taken, wanted << 32 * from_end,
                                                  __ATOMIC_RELAXED),
                      count = least(wanted, grains - grains_taken(before));
        if (count <= 0) break;
        const int64_t grain = from_end ? grains - (before >> 32) - count : before & 0xFFFFFFFF,
                      first = grain * step->grain,
                      last = least(first + count * step->grain, step->tasks),
                      failure = run_tasks(step, call, first, last);
        if (failure) __atomic_store_n(&whole->done.count, failure, __ATOMIC_RELAXED);
        done += last - first;
    }
    if (done) add_and_wake(&shared->done, done);
    await_count(&shared->done, step->tasks);
    return __atomic_load_n(&whole->done.count, __ATOMIC_RELAXED);
}

/* The last `progress` counts the threads in `taken`, and has the status in `done`. */
static int share_steps(const struct call *call) {
    struct progress *whole = call->progress + call->count;
    const int from_end = __atomic_fetch_add(&whole->taken, 1, __ATOMIC_RELAXED) % 2;
    int status = 0;
    for (int64_t i = 0; i < call->count && !status; i++)
        status = share_tasks(call->steps + i, call, call->progress + i, from_end, whole);
    return status;
}
#else
#define share_steps(call) (-2) /* unsupported: a microcontroller has no 64-bit atomics to link */
#endif

CAMSHAFT_LINKAGE int camshaft_execute(const struct call *call) {
    if (call->progress) return share_steps(call);
    int status = 0;
    for (int64_t i = 0; i < call->count && !status; i++)
        status = run_tasks(call->steps + i, call, 0, call->steps[i].tasks);
    return status;
}
