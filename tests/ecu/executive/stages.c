/* A user's stages, which check the executive from within. */
#define _POSIX_C_SOURCE 200809L
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "camshaft_ecu.h"

static atomic_int spinning, released;
static atomic_long spins;

/* With SPIN, it ends only once `interrupt` has seen it stand still. */
static int spin(camshaft_frame *frame, int segment, void *user) {
    (void)segment, (void)user;
    for (spinning = 1; getenv("SPIN") && !released;) spins++;
    spinning = 0;
    *(uint64_t *)frame->stages[0].buffer = frame->number;
    return getenv("SPIN_FAILS") ? CAMSHAFT_FAILED : 0;
}

static int interrupt(camshaft_frame *frame, int segment, void *user) {
    (void)segment, (void)user;
    const struct timespec pause = {0, 2000000};
    for (long before = -1; spinning && !released; nanosleep(&pause, NULL)) {
        if (spins == before) released = 1;
        before = spins;
    }
    const camshaft_frame *source = frame->sources[0];
    return source && *(const uint64_t *)source->stages[0].buffer != source->number;
}

const camshaft_own_stage camshaft_own_stages[] = {
    {"low", "spin", spin, sizeof(uint64_t), 1},
    {"high", "interrupt", interrupt, 0, 0},
    {0},
};
