/* The runtime's core. A session's memory starts with its counters, and a job's with its tables. */
#include "camshaft.h"

static void zero(char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) bytes[i] = 0;
}

static int fits(const void *memory, size_t bytes, size_t needed) {
    return memory && bytes >= needed && (uintptr_t)memory % CAMSHAFT_ALIGNMENT == 0;
}

static camshaft_call call_without_job(camshaft_session *session, int index) {
    void *state = session->memory + session->model->stages[index].state_offset;
    return (camshaft_call){
        NULL, NULL, NULL, state, NULL, session->message, &session->emulated, &session->options};
}

int camshaft_open(camshaft_session *session, const camshaft_model *model, void *memory,
                  size_t bytes, const camshaft_options *options) {
    zero((char *)session, sizeof *session);
    if (!fits(memory, bytes, model->session_bytes)) return CAMSHAFT_BAD_MEMORY;
    if (!model->supported()) return CAMSHAFT_UNSUPPORTED;
    zero(memory, model->session_bytes); /* so the first frame also waits for no page */
    session->model = model;
    session->emulated = model->emulated;
    session->memory = memory;
    session->stages = memory;
    session->busy_ns = (uint64_t *)(session->stages + model->stage_count);
    camshaft_reset(session);
    if (options) session->options = *options;
    if (!session->options.folder) session->options.folder = ".";
    if (!session->options.deadline_ns) session->options.deadline_ns = model->deadline_ns;
    while (session->opened < model->stage_count) {
        const camshaft_call call = call_without_job(session, session->opened);
        camshaft_function *open = model->stages[session->opened++].open;
        const int status = open ? open(&call) : 0;
        if (status) return camshaft_close(session), status;
    }
    return 0;
}

void camshaft_close(camshaft_session *session) {
    while (session->opened) {
        const camshaft_call call = call_without_job(session, --session->opened);
        camshaft_function *close = session->model->stages[session->opened].close;
        if (close) close(&call);
    }
}

void *camshaft_allocate(camshaft_session *session, size_t bytes) {
    for (int i = 0; i < session->opened; i++) {
        const camshaft_call call = call_without_job(session, i);
        camshaft_allocator *allocate = session->model->stages[i].allocate;
        if (allocate) return allocate(&call, bytes);
    }
    return NULL;
}

void camshaft_reset(camshaft_session *session) {
    for (int i = 0; i < session->model->buffer_count; i++) {
        const camshaft_buffer *buffer = &session->model->buffers[i];
        for (size_t at = 0; buffer->home == CAMSHAFT_STATE && at < buffer->bytes; at++)
            session->memory[buffer->offset + at] = (char)buffer->start[at & (buffer->alignment - 1)];
    }
}

static void *home_of(const camshaft_job *job, int index) {
    const camshaft_buffer *buffer = &job->session->model->buffers[index];
    if (buffer->home == CAMSHAFT_CALLER) return NULL;
    return (buffer->home == CAMSHAFT_JOB ? job->memory : job->session->memory) + buffer->offset;
}

int camshaft_init_job(camshaft_job *job, camshaft_session *session, void *memory, size_t bytes) {
    const camshaft_model *model = session->model;
    zero((char *)job, sizeof *job);
    if (!fits(memory, bytes, model->job_bytes)) return CAMSHAFT_BAD_MEMORY;
    zero(memory, model->job_bytes);
    job->session = session;
    job->memory = memory;
    job->spans = memory;
    job->buffers = (void **)(job->spans + model->stage_count);
    job->operands = job->buffers + model->buffer_count;
    job->bound = (unsigned char *)(job->operands + model->most_operands);
    for (int i = 0; i < model->buffer_count; i++) job->buffers[i] = home_of(job, i);
    return 0;
}

int camshaft_bind(camshaft_job *job, int index, const void *data, size_t bytes) {
    const camshaft_model *model = job->session->model;
    if (index < 0 || index >= model->buffer_count) return CAMSHAFT_BAD_BUFFER;
    const camshaft_buffer *buffer = &model->buffers[index];
    if (buffer->home != CAMSHAFT_CALLER && buffer->home != CAMSHAFT_JOB) return CAMSHAFT_BAD_BUFFER;
    /* A refused buffer unbinds the last, so that no run takes an old frame for the new one. */
    job->buffers[index] = home_of(job, index), job->bound[index] = 0;
    if (!data) return 0;
    if (bytes != buffer->bytes) return CAMSHAFT_BAD_SIZE;
    if ((uintptr_t)data % buffer->alignment) return CAMSHAFT_BAD_MEMORY;
    job->buffers[index] = (void *)(uintptr_t)data, job->bound[index] = 1;
    return 0;
}

void *camshaft_data(const camshaft_job *job, int index) {
    return index >= 0 && index < job->session->model->buffer_count ? job->buffers[index] : NULL;
}

static camshaft_call call_of(camshaft_job *job, int index) {
    camshaft_session *session = job->session;
    const camshaft_stage *stage = &session->model->stages[index];
    void **inputs = job->operands, **outputs = inputs + stage->inputs.count;
    for (int i = 0; i < stage->inputs.count; i++) inputs[i] = job->buffers[stage->inputs.items[i]];
    for (int i = 0; i < stage->outputs.count; i++)
        outputs[i] = job->buffers[stage->outputs.items[i]];
    char *scratch = index < session->model->prepare_count ? job->memory : session->memory;
    return (camshaft_call){(const void *const *)inputs,
                           outputs,
                           scratch + stage->scratch_offset,
                           session->memory + stage->state_offset,
                           &job->flags,
                           job->message,
                           &session->emulated,
                           &session->options};
}

enum { RUN, SKIP };

/* A stage is skipped if the caller gives all the ports that it makes, or wants none of its work. */
static int decide(const camshaft_job *job, int index) {
    const camshaft_model *model = job->session->model;
    const camshaft_stage *stage = &model->stages[index];
    int given = 0, wanted = 0;
    for (int i = 0; i < stage->outputs.count; i++) {
        const int buffer = stage->outputs.items[i];
        given += index < model->first_part && job->bound[buffer];
        wanted += job->buffers[buffer] != NULL;
    }
    if (stage->outputs.count && (given == stage->outputs.count || !wanted)) return SKIP;
    for (int i = 0; i < stage->inputs.count; i++)
        if (!job->buffers[stage->inputs.items[i]]) return CAMSHAFT_NOT_BOUND;
    return given ? CAMSHAFT_NOT_BOUND : RUN;
}

static void add_time(camshaft_times *times, uint64_t ns) {
    times->count++;
    times->total_ns += ns;
    if (ns > times->max_ns) times->max_ns = ns;
}

/* Only the thread that ends a frame writes the session's counters, so they need no lock. */
static void count_frame(camshaft_job *job) {
    camshaft_session *session = job->session;
    uint64_t start_ns = 0, end_ns = 0;
    for (int i = session->model->stage_count - 1; i >= 0; i--) {
        const camshaft_span span = job->spans[i];
        if (!span.end_ns) continue;
        add_time(&session->stages[i], span.end_ns - span.start_ns);
        session->busy_ns[session->model->stages[i].engine] += span.end_ns - span.start_ns;
        start_ns = span.start_ns;
        if (!end_ns) end_ns = span.end_ns;
    }
    job->latency_ns = end_ns - start_ns;
    add_time(&session->frames, job->latency_ns);
    const uint64_t deadline_ns = session->options.deadline_ns;
    if (deadline_ns && job->latency_ns > deadline_ns) job->flags |= CAMSHAFT_LATE;
    session->missed += (job->flags & CAMSHAFT_LATE) != 0;
    session->out_of_range += (job->flags & CAMSHAFT_OUT_OF_RANGE) != 0;
}

int camshaft_step(camshaft_job *job) {
    const camshaft_model *model = job->session->model;
    uint64_t (*now_ns)(void) = job->session->options.now_ns;
    const int index = job->next;
    camshaft_span *span = &job->spans[index];
    if (!index) job->flags = 0, job->message[0] = 0;
    span->start_ns = span->end_ns = 0;
    int status = decide(job, index);
    if (status == RUN) {
        const camshaft_call call = call_of(job, index);
        if (now_ns) span->start_ns = now_ns();
        status = model->stages[index].run(&call);
        if (now_ns) span->end_ns = now_ns();
    } else if (status == SKIP) {
        status = 0;
    }
    job->next = status || index + 1 == model->stage_count ? 0 : index + 1;
    if (!status && !job->next) count_frame(job);
    return status;
}

int camshaft_prepare(camshaft_job *job) {
    int status = 0;
    job->next = 0; /* a frame that was prepared and never run is dropped */
    while (!status && job->next < job->session->model->prepare_count) status = camshaft_step(job);
    return status;
}

int camshaft_run(camshaft_job *job) {
    int status;
    do status = camshaft_step(job);
    while (job->next);
    return status;
}

void camshaft_report(camshaft_job *job, const camshaft_json *out) {
    const camshaft_model *model = job->session->model;
    for (int i = 0; i < model->stage_count; i++) {
        const camshaft_call call = call_of(job, i);
        if (model->stages[i].report) model->stages[i].report(&call, out);
    }
}

int camshaft_fail(const camshaft_call *call, const char *text) {
    int length = 0;
    for (; text[length] && length < CAMSHAFT_MESSAGE_BYTES - 1; length++)
        call->message[length] = text[length];
    call->message[length] = 0;
    return CAMSHAFT_FAILED;
}

const char *camshaft_message(int status) {
    switch (status) {
    case 0: return "done";
    case CAMSHAFT_BAD_MEMORY: return "the memory is too small, or is not aligned";
    case CAMSHAFT_BAD_BUFFER: return "there is no such buffer to bind";
    case CAMSHAFT_BAD_SIZE: return "the buffer has the wrong size";
    case CAMSHAFT_NOT_BOUND: return "bind each input, or else all of its ports";
    case CAMSHAFT_UNSUPPORTED: return "this processor lacks instructions that the model needs";
    case CAMSHAFT_NOT_WRITTEN: return "a function in the folder user/ is still to be written";
    default: return "a stage failed";
    }
}
