/* Camshaft's runtime. It runs a deployed model: a list of stages over a list of buffers.

   It allocates nothing, has no global variable and needs no C library. A session holds what lasts
   from frame to frame, and a job holds one frame. A function that gives an int gives 0 for success,
   and camshaft_message explains any other status. */
#ifndef CAMSHAFT_H
#define CAMSHAFT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    CAMSHAFT_BAD_MEMORY = -10, /* too small, or not aligned */
    CAMSHAFT_BAD_BUFFER = -11, /* no such buffer, or not one that can be bound */
    CAMSHAFT_BAD_SIZE = -12,
    CAMSHAFT_NOT_BOUND = -13,
    CAMSHAFT_UNSUPPORTED = -14, /* the processor lacks instructions that the model needs */
    CAMSHAFT_NOT_WRITTEN = -15, /* a function in the folder user/ is still to be written */
    CAMSHAFT_FAILED = -16,      /* a driver failed */
};

#define CAMSHAFT_ALIGNMENT 64
#define CAMSHAFT_MESSAGE_BYTES 256
#define CAMSHAFT_OUT_OF_RANGE 1u /* in a job's flags: it saturated far more than calibration did */
#define CAMSHAFT_LATE 2u         /* it missed the deadline */

typedef struct camshaft_model camshaft_model; /* your model's header declares one */
typedef struct camshaft_session camshaft_session;
typedef struct camshaft_job camshaft_job;

typedef struct {
    uint64_t (*now_ns)(void); /* a monotonic clock; without one, every time is 0 */
    uint64_t deadline_ns;     /* from a job's first stage to its last; 0 for none */
    const char *folder;       /* the deployed folder, where an NPU's driver finds its files */
    void *user;               /* for the functions that you write */
} camshaft_options;

/* ---- Starting and stopping ------------------------------------------------------------------ */

/* `memory` has NAME_SESSION_BYTES, and is aligned to CAMSHAFT_ALIGNMENT. `options` may be NULL. */
int camshaft_open(camshaft_session *session, const camshaft_model *model, void *memory,
                  size_t bytes, const camshaft_options *options);
void camshaft_close(camshaft_session *session);

/* `memory` has NAME_JOB_BYTES, and is aligned too. A job serves any number of frames in turn. */
int camshaft_init_job(camshaft_job *job, camshaft_session *session, void *memory, size_t bytes);

/* Memory that the NPU reaches with no copy, for a job or for your own buffers; NULL if the driver
   has none. Ask at start-up. It lasts until the session closes. */
void *camshaft_allocate(camshaft_session *session, size_t bytes);

/* ---- Running a frame ------------------------------------------------------------------------ */

/* Has the job read an input from your buffer, or write an output to it, with no copy. It stays
   bound until you bind another, or NULL. Outputs that you leave unbound are not converted.
   You may bind an input's ports in its place, and so skip its conversion. */
int camshaft_bind(camshaft_job *job, int buffer, const void *data, size_t bytes);

int camshaft_run(camshaft_job *job);

/* The first stages of a run, which camshaft_run then leaves out. One thread may prepare a job while
   another runs a second job of the same session. Nothing else in a session may happen at once. */
int camshaft_prepare(camshaft_job *job);

/* Runs the stage job->next alone. That is 0 again once the frame is done, or has failed. */
int camshaft_step(camshaft_job *job);

/* Where a buffer lies, such as NAME_DETECTIONS, a port or the fed-back state. NULL if nowhere. */
void *camshaft_data(const camshaft_job *job, int buffer);

/* Sets the fed-back state to what it is at the start of a clip: zero, or else its fill. */
void camshaft_reset(camshaft_session *session);

/* A status in words. A stage that fails may say more, in its job's or session's `message`. */
const char *camshaft_message(int status);

/* ---- Counters: read them between runs ------------------------------------------------------- */

typedef struct {
    uint64_t start_ns, end_ns; /* both 0 for a stage that was skipped */
} camshaft_span;

typedef struct {
    uint64_t count, total_ns, max_ns;
} camshaft_times;

struct camshaft_session {
    camshaft_times frames;  /* from the first stage's start to the last one's end */
    camshaft_times *stages; /* for each of model->stages */
    uint64_t *busy_ns;      /* for each of model->engines */
    uint64_t missed, out_of_range; /* frames */
    const char *emulated;          /* what stands in for the real engine, or NULL */
    char message[CAMSHAFT_MESSAGE_BYTES];
    const camshaft_model *model;
    camshaft_options options;
    char *memory;
    int opened; /* stages */
};

struct camshaft_job {
    uint64_t latency_ns;  /* of the last frame, as are the next two */
    camshaft_span *spans; /* for each of model->stages */
    unsigned flags;
    int next;
    char message[CAMSHAFT_MESSAGE_BYTES];
    camshaft_session *session;
    char *memory;
    void **buffers, **operands;
    unsigned char *bound; /* for each buffer */
};

/* ---- What a stage is given ------------------------------------------------------------------ */

typedef struct {
    const void *const *inputs; /* these three are NULL while a stage opens or closes */
    void *const *outputs;
    void *scratch;   /* aligned, and holds anything */
    void *state;     /* aligned, zeroed before the stage opens, and kept until it closes */
    unsigned *flags; /* the job's */
    char *message;   /* room for CAMSHAFT_MESSAGE_BYTES, to say why it failed */
    const char **emulated; /* the session's, which a driver may set as it opens */
    const camshaft_options *options;
} camshaft_call;

typedef int camshaft_function(const camshaft_call *call);
typedef void *camshaft_allocator(const camshaft_call *call, size_t bytes);

/* Copies a text into call->message, and gives CAMSHAFT_FAILED. */
int camshaft_fail(const camshaft_call *call, const char *text);

/* A stage may add members to the JSON of a frame. Each starts with a comma. */
typedef struct {
    void (*text)(const char *json);
    void (*number)(double value);
} camshaft_json;
typedef void camshaft_reporter(const camshaft_call *call, const camshaft_json *out);

void camshaft_report(camshaft_job *job, const camshaft_json *out);

/* ---- A model's tables ----------------------------------------------------------------------- */

typedef enum {
    CAMSHAFT_CALLER,  /* nowhere, until it is bound */
    CAMSHAFT_JOB,     /* in the job's memory, unless it is bound */
    CAMSHAFT_SESSION, /* between two stages */
    CAMSHAFT_STATE,   /* fed back from one frame to the next */
} camshaft_home;

typedef struct {
    const char *name, *type; /* the type is in words, as "float32[1, 3, 416, 416]" */
    size_t bytes, alignment, offset;
    camshaft_home home;
    unsigned char start[8]; /* what each value of a state starts as, in `alignment` bytes */
} camshaft_buffer;

typedef struct {
    int count;
    const int *items; /* of model->buffers */
} camshaft_list;

typedef struct {
    const char *name;
    int engine;
    camshaft_function *open, *run, *close;
    camshaft_reporter *report;
    camshaft_allocator *allocate;
    camshaft_list inputs, outputs;
    size_t state_offset, scratch_offset;
} camshaft_stage;

struct camshaft_model {
    const char *name, *target, *verdict;
    const char *emulated;
    size_t session_bytes, job_bytes;
    uint64_t deadline_ns; /* the bundle's latency budget, or 0 */
    int buffer_count, stage_count, engine_count, most_operands;
    int prepare_count;          /* the first stages, which camshaft_prepare runs */
    int first_part, part_count; /* the stages that are the network itself */
    int (*supported)(void);
    const camshaft_buffer *buffers;
    const camshaft_stage *stages;
    const char *const *engines;
    camshaft_list inputs, outputs; /* in the source model's order; an input may be a camera frame */
    camshaft_list input_ports, output_ports;
    camshaft_list results; /* what is decoded from the outputs */
};

#ifdef __cplusplus
}
#endif
#endif
