/* Camshaft's executive. It releases the jobs of an ECU's plan, and gives each engine to them as the
   plan's analysis assumes. It needs POSIX threads, takes the signals SIGUSR1 and SIGUSR2, and
   allocates only while it opens. Times count from its start, unless their names say otherwise. */
#ifndef CAMSHAFT_ECU_H
#define CAMSHAFT_ECU_H

#include "camshaft.h"

#ifdef __cplusplus
extern "C" {
#endif

#define CAMSHAFT_NEVER UINT64_MAX

typedef struct camshaft_plan camshaft_plan; /* your plan's header declares one */
typedef struct camshaft_ecu camshaft_ecu;

/* ---- What a job works on -------------------------------------------------------------------- */

typedef struct {
    uint64_t start_ns, worked_ns; /* without its waits */
    void *buffer;                 /* of a stage of your own, if that asked for one */
} camshaft_visit;

/* All the stages of a job share its frame, so nothing is copied between them. */
typedef struct camshaft_frame {
    int task;
    uint64_t number; /* of its period */
    uint64_t period_start_ns, deadline_ns, response_ns;
    unsigned flags;         /* CAMSHAFT_LATE and CAMSHAFT_OUT_OF_RANGE */
    int status;             /* of a stage that failed; the job's later stages then do nothing */
    camshaft_job *models;   /* for each of the task's models, to use with camshaft_data */
    camshaft_visit *stages; /* for each of the task's stages */
    /* For each task that feeds this one in a chain, what was its newest frame as this job began.
       It does not change while this job lasts. NULL until that task has ended a job. */
    const struct camshaft_frame **sources;
} camshaft_frame;

/* Your code for a stage, in place of its stand-in. */
typedef struct {
    const char *task, *stage; /* their names; a list ends with NULL */
    int (*run)(camshaft_frame *frame, int segment, void *user); /* gives 0 for success */
    size_t buffer_bytes;                                        /* in each frame */
    /* Whether it may be stopped at any instruction, for which it must take no lock, as malloc and
       printf do. Otherwise it runs on beside a job that preempts it. */
    int lock_free;
} camshaft_own_stage;

/* ---- Starting and stopping ------------------------------------------------------------------ */

typedef struct {
    /* Binds a job's inputs as it begins, with camshaft_bind. Every engine waits meanwhile. */
    void (*feed)(camshaft_frame *frame, void *user);
    const camshaft_own_stage *own_stages;
    const int *cores;   /* for each engine, the processor to keep its threads on, or -1 */
    const char *folder; /* the deployed one, where drivers find their files */
    void *user;
    int spare_frames; /* more for each task, in which ended jobs wait to be taken */
    int outputs; /* converts the outputs even of a model that has a decoder */
    int jitter;  /* releases each job a random time late, within its task's jitter: for trials */
} camshaft_ecu_options;

/* Opens every model. Gives NULL if that fails, and then says why in `message`. */
camshaft_ecu *camshaft_ecu_open(const camshaft_plan *plan, const camshaft_ecu_options *options,
                                char message[CAMSHAFT_MESSAGE_BYTES]);

/* Before the start, runs each model once on what `feed` binds, so that no job is its cold first. */
int camshaft_ecu_warm(camshaft_ecu *ecu, char message[CAMSHAFT_MESSAGE_BYTES]);

/* The first periods start at this time of camshaft_ecu_clock_ns. The executive's threads take the
   caller's scheduling policy, and under a real-time one its clock goes one priority higher. */
int camshaft_ecu_start(camshaft_ecu *ecu, uint64_t clock_ns, char message[CAMSHAFT_MESSAGE_BYTES]);
uint64_t camshaft_ecu_clock_ns(void); /* CLOCK_MONOTONIC */

/* Ends the run for good, and waits for the segments under way. Frames and counters stay. */
void camshaft_ecu_stop(camshaft_ecu *ecu);
void camshaft_ecu_close(camshaft_ecu *ecu);

/* ---- While it runs: call these from one thread of yours ------------------------------------- */

/* Waits up to this time for the next job that has ended, or else gives NULL. The frame is yours
   until the next call. No job waits for you: one that you leave too long counts as `untaken`. */
camshaft_frame *camshaft_ecu_take(camshaft_ecu *ecu, uint64_t until_ns);

/* The same for a task's newest frame, with no wait. */
camshaft_frame *camshaft_ecu_newest(camshaft_ecu *ecu, int task);

/* Moves to a throttle level's mode, from each task's next release on. It sets no clock. */
int camshaft_ecu_set_level(camshaft_ecu *ecu, int level);

/* The same by the junction's temperature, with the plan's trips and their hysteresis. */
void camshaft_ecu_set_temperature(camshaft_ecu *ecu, double celsius);

typedef struct {
    camshaft_times responses;     /* of the jobs that ended, from the starts of their periods */
    uint64_t p50_ns, p90_ns, p99_ns; /* rounded up by at most 0.1% */
    uint64_t missed;              /* ended late, skipped, or still running past the deadline */
    uint64_t skipped;             /* never begun, as too many were waiting */
    uint64_t untaken;             /* ended, and overwritten before they were taken */
    uint64_t over_bound, out_of_range, failed;
} camshaft_task_counters;

typedef struct {
    camshaft_times times; /* on its engine, without its waits */
    uint64_t preempted;
    const char *stand_in; /* why it only holds its engine for the planned time; NULL if it runs */
} camshaft_stage_counters;

typedef struct {
    uint64_t elapsed_ns;
    int level;
    camshaft_task_counters *tasks;
    camshaft_stage_counters *stages;
    uint64_t *busy_ns;                    /* for each engine */
    char failure[CAMSHAFT_MESSAGE_BYTES]; /* of the first stage that failed, or empty */
} camshaft_ecu_counters;

/* The counters of this moment. They last until the next call. */
const camshaft_ecu_counters *camshaft_ecu_read(camshaft_ecu *ecu);

/* ---- A plan's tables ------------------------------------------------------------------------ */

typedef enum { CAMSHAFT_FIXED_PRIORITY, CAMSHAFT_EDF, CAMSHAFT_FIFO } camshaft_policy;

typedef struct {
    const char *name;
    camshaft_policy policy;
    int preemptive;
} camshaft_plan_engine;

typedef struct {
    uint64_t until_ns; /* the stage's planned work, up to this segment's end */
    int first, end;    /* the stages of its model that it runs */
} camshaft_segment;

typedef struct {
    const char *name;
    int task, engine;
    int fork_first, fork_end; /* the stages that are released together with it, and itself */
    int model;                /* among the task's; -1 for a stand-in */
    const char *stand_in;     /* why */
    int lock_free;
    int after; /* the stage that the job before must have left, as they share a session; or -1 */
    int segment_count;
    const camshaft_segment *segments;
} camshaft_plan_stage;

/* An input that is an earlier model's output, in the same buffer. */
typedef struct {
    int input, from_model, output;
} camshaft_link;

typedef struct {
    const char *label; /* in names of files */
    const camshaft_model *model;
    int one_session; /* for all the task's frames, or else one for each */
    int link_count;
    const camshaft_link *links;
} camshaft_plan_model;

typedef struct {
    const char *name;
    int priority; /* 1 is the highest */
    uint64_t jitter_ns;
    int first_stage, stage_count, model_count, source_count;
    const camshaft_plan_model *models;
    const int *sources;
    int most_begun, most_waiting; /* jobs at once; the second counts the first too */
    int frame_count;
} camshaft_plan_task;

/* Job n's period starts at offset_ns + n * span_ns / jobs. A task that is dropped has no jobs. */
typedef struct {
    uint64_t jobs, span_ns, offset_ns, deadline_ns, bound_ns;
} camshaft_rate;

typedef struct {
    uint64_t start_ns; /* from the start of the cycle in which its job was released */
    uint64_t until_ns; /* on a preemptive engine, the stage's work after which it must pause */
} camshaft_plan_slot;

/* What runs at one throttle level. */
typedef struct {
    const char *point;
    double trip_c, release_c;
    int schedulable;
    const camshaft_rate *rates;   /* for each task */
    const double *speeds, *loads; /* for each engine */
    const uint64_t *costs_ns;     /* for each stage, with switching and contention */
    /* The slots of each stage for each job of a cycle. NULL: the engines go by their policies. */
    const camshaft_plan_slot *const *const *table;
} camshaft_mode;

struct camshaft_plan {
    const char *name;
    int engine_count, task_count, stage_count, level_count;
    const camshaft_plan_engine *engines;
    const camshaft_plan_task *tasks;
    const camshaft_plan_stage *stages;
    const camshaft_mode *levels;
};

#ifdef __cplusplus
}
#endif
#endif
