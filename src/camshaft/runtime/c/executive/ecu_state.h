/* What the executive's files share. One lock guards all of it. */
#pragma once
#include "camshaft_ecu.h"

/* A histogram of responses has this many bins for each doubling, up to a day. */
enum { BIN_BITS = 10, BINS = 38 << BIN_BITS };

typedef struct {
    camshaft_frame frame; /* first, so that a pointer to it also points to this */
    camshaft_session *sessions;
    int holders;
    uint64_t turn; /* when its job ended */
    int untaken;
} ecu_frame;

typedef struct {
    uint64_t number, period_start_ns;
    uint64_t ready_ns, turn; /* of its arrival at its present stage, by which equals are served */
    const camshaft_mode *mode;
    ecu_frame *frame;
} ecu_job;

typedef struct {
    ecu_job *jobs; /* a ring of most_waiting */
    uint64_t admitted;
    uint64_t next_number, next_start_ns, next_arrival_ns;
    ecu_frame *frames, *newest;
    int frame_count;
    uint64_t *bins;
    int least_bin;
    camshaft_task_counters counters;
} ecu_task;

/* A task's jobs pass each stage in their order, so a stage has only its oldest to offer. */
typedef struct {
    uint64_t done; /* jobs */
    int begun, segment;
    int working; /* it has its engine, or else cannot be stopped */
    uint64_t worked_ns;
    int lock_free;
    const camshaft_own_stage *own;
    camshaft_stage_counters counters;
} ecu_stage;

typedef struct {
    int stage; /* that has it, or -1 */
    uint64_t busy_ns;
} ecu_engine;

struct camshaft_ecu {
    const camshaft_plan *plan;
    camshaft_ecu_options options;
    const camshaft_mode *mode;
    uint64_t now_ns, turns, random;
    ecu_task *tasks;
    ecu_stage *stages;
    ecu_engine *engines;
    ecu_frame *lent;
    camshaft_ecu_counters read;
    char failure[CAMSHAFT_MESSAGE_BYTES];
    void *blocks;
    struct ecu_threads *threads;
};

static inline const camshaft_plan_task *task_of(const camshaft_ecu *ecu, int stage) {
    return &ecu->plan->tasks[ecu->plan->stages[stage].task];
}

static inline ecu_job *job_at(const camshaft_ecu *ecu, int stage) {
    ecu_job *jobs = ecu->tasks[ecu->plan->stages[stage].task].jobs;
    return &jobs[ecu->stages[stage].done % task_of(ecu, stage)->most_waiting];
}

/* dispatch.c decides, and reads no clock. */
void camshaft_ecu_switch_mode(camshaft_ecu *ecu, const camshaft_mode *mode);
void camshaft_ecu_pass_time(camshaft_ecu *ecu, uint64_t now_ns);
void camshaft_ecu_end_segment(camshaft_ecu *ecu, int stage);
uint64_t camshaft_ecu_dispatch(camshaft_ecu *ecu); /* gives the time at which to call it again */

/* counters.c */
void camshaft_ecu_count_job(camshaft_ecu *ecu, int task, const ecu_job *job);
void camshaft_ecu_count_segment(camshaft_ecu *ecu, int stage, int status, const camshaft_job *step);
void camshaft_ecu_copy_counters(camshaft_ecu *ecu);

/* frames.c has the memory and the models. */
void *camshaft_ecu_reserve(camshaft_ecu *ecu, size_t bytes);
ecu_frame *camshaft_ecu_begin_frame(camshaft_ecu *ecu, int task, const ecu_job *job);
void camshaft_ecu_end_frame(camshaft_ecu *ecu, ecu_frame *frame);
camshaft_frame *camshaft_ecu_lend(camshaft_ecu *ecu, ecu_frame *frame);
ecu_frame *camshaft_ecu_oldest_untaken(const camshaft_ecu *ecu);
int camshaft_ecu_work(const camshaft_ecu *ecu, int stage, int segment, camshaft_frame *frame,
                      camshaft_job *step); /* gets the flags and the message */

/* threads.c carries the decisions out, for the stages that are no stand-ins. */
int camshaft_ecu_make_threads(camshaft_ecu *ecu);
void camshaft_ecu_end_threads(camshaft_ecu *ecu);
void camshaft_ecu_resume(camshaft_ecu *ecu, int stage); /* or starts its next segment */
void camshaft_ecu_suspend(camshaft_ecu *ecu, int stage);
