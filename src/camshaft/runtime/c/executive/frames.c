/* The executive's memory: the models' sessions, and the frames that a job's stages share. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ecu_state.h"

#define SAY(...) (snprintf(message, CAMSHAFT_MESSAGE_BYTES, __VA_ARGS__), CAMSHAFT_FAILED)
#define NO_MEMORY SAY("There is not enough memory.")
#define RESERVE(pointer, count) ((pointer) = camshaft_ecu_reserve(ecu, (count) * sizeof *(pointer)))

/* It is zeroed, so that no job waits for a page. Each block starts with the address of the last. */
void *camshaft_ecu_reserve(camshaft_ecu *ecu, size_t bytes) {
    void *block;
    if (posix_memalign(&block, CAMSHAFT_ALIGNMENT, bytes + CAMSHAFT_ALIGNMENT)) return NULL;
    memset(block, 0, bytes + CAMSHAFT_ALIGNMENT);
    *(void **)block = ecu->blocks, ecu->blocks = block;
    return (char *)block + CAMSHAFT_ALIGNMENT;
}

static void *reserve_shared(camshaft_ecu *ecu, camshaft_session *session, size_t bytes) {
    void *shared = camshaft_allocate(session, bytes);
    return shared ? shared : camshaft_ecu_reserve(ecu, bytes);
}

/* Gives where a buffer lies, and first finds room for one that lies nowhere. */
static void *provide(camshaft_ecu *ecu, camshaft_job *job, int buffer) {
    const size_t bytes = job->session->model->buffers[buffer].bytes;
    if (!camshaft_data(job, buffer))
        camshaft_bind(job, buffer, reserve_shared(ecu, job->session, bytes), bytes);
    return camshaft_data(job, buffer);
}

static int open_model(camshaft_ecu *ecu, ecu_frame *frame, int index, char *message) {
    const camshaft_plan_model *planned = &ecu->plan->tasks[frame->frame.task].models[index];
    const camshaft_model *model = planned->model;
    const ecu_frame *owner = planned->one_session ? ecu->tasks[frame->frame.task].frames : frame;
    camshaft_session *session = &owner->sessions[index];
    camshaft_job *job = &frame->frame.models[index];
    if (owner == frame) {
        const camshaft_options options = {NULL, 0, ecu->options.folder, ecu->options.user};
        void *memory = camshaft_ecu_reserve(ecu, model->session_bytes);
        if (!memory) return NO_MEMORY;
        const int status = camshaft_open(session, model, memory, model->session_bytes, &options);
        const char *said = *session->message ? session->message : camshaft_message(status);
        if (status) return SAY("%.64s: %.189s", planned->label, said);
    }
    void *memory = reserve_shared(ecu, session, model->job_bytes);
    if (camshaft_init_job(job, session, memory, model->job_bytes)) return NO_MEMORY;
    for (int i = 0; i < model->outputs.count && (ecu->options.outputs || !model->results.count);
         i++)
        if (!provide(ecu, job, model->outputs.items[i])) return NO_MEMORY;
    for (int i = 0; i < planned->link_count; i++) {
        const camshaft_link link = planned->links[i];
        const void *data = provide(ecu, &frame->frame.models[link.from_model], link.output);
        if (!data) return NO_MEMORY;
        camshaft_bind(job, link.input, data, model->buffers[link.input].bytes);
    }
    return 0;
}

static int shares_sessions(const camshaft_plan_task *planned) {
    for (int i = 0; i < planned->model_count; i++)
        if (!planned->models[i].one_session) return 0;
    return 1;
}

/* Where each frame needs sessions of its own, spare ones would cost too much. */
static int open_task(camshaft_ecu *ecu, int index, char *message) {
    const camshaft_plan_task *planned = &ecu->plan->tasks[index];
    ecu_task *task = &ecu->tasks[index];
    task->frame_count = planned->frame_count;
    if (shares_sessions(planned)) task->frame_count += ecu->options.spare_frames;
    if (!RESERVE(task->jobs, planned->most_waiting) || !RESERVE(task->bins, BINS) ||
        !RESERVE(task->frames, task->frame_count))
        return NO_MEMORY;
    for (ecu_frame *each = task->frames; each < task->frames + task->frame_count; each++) {
        camshaft_frame *frame = &each->frame;
        frame->task = index;
        if (!RESERVE(each->sessions, planned->model_count) ||
            !RESERVE(frame->models, planned->model_count) ||
            !RESERVE(frame->stages, planned->stage_count) ||
            !RESERVE(frame->sources, planned->source_count))
            return NO_MEMORY;
        for (int i = 0; i < planned->stage_count; i++) {
            const camshaft_own_stage *own = ecu->stages[planned->first_stage + i].own;
            if (!own || !own->buffer_bytes) continue;
            frame->stages[i].buffer = camshaft_ecu_reserve(ecu, own->buffer_bytes);
            if (!frame->stages[i].buffer) return NO_MEMORY;
        }
        for (int i = 0; i < planned->model_count; i++)
            if (open_model(ecu, each, i, message)) return CAMSHAFT_FAILED;
    }
    return 0;
}

static int adopt(camshaft_ecu *ecu, const camshaft_own_stage *own, char *message) {
    for (int i = 0; i < ecu->plan->stage_count; i++) {
        ecu_stage *stage = &ecu->stages[i];
        if (!stage->counters.stand_in || strcmp(own->task, task_of(ecu, i)->name) ||
            strcmp(own->stage, ecu->plan->stages[i].name))
            continue;
        stage->own = own, stage->lock_free = own->lock_free, stage->counters.stand_in = NULL;
        return 0;
    }
    return SAY("No stand-in is named %.80s/%.80s, so your code for it has no place in the plan.",
               own->task, own->stage);
}

static int open_all(camshaft_ecu *ecu, char *message) {
    const camshaft_plan *plan = ecu->plan;
    if (!RESERVE(ecu->tasks, plan->task_count) || !RESERVE(ecu->read.tasks, plan->task_count) ||
        !RESERVE(ecu->stages, plan->stage_count) || !RESERVE(ecu->read.stages, plan->stage_count) ||
        !RESERVE(ecu->engines, plan->engine_count) ||
        !RESERVE(ecu->read.busy_ns, plan->engine_count) || camshaft_ecu_make_threads(ecu))
        return NO_MEMORY;
    for (int i = 0; i < plan->engine_count; i++) ecu->engines[i].stage = -1;
    for (int i = 0; i < plan->stage_count; i++) {
        ecu->stages[i].lock_free = plan->stages[i].lock_free;
        ecu->stages[i].counters.stand_in = plan->stages[i].stand_in;
    }
    for (const camshaft_own_stage *own = ecu->options.own_stages; own && own->task; own++)
        if (adopt(ecu, own, message)) return CAMSHAFT_FAILED;
    for (int i = 0; i < plan->task_count; i++)
        if (open_task(ecu, i, message)) return CAMSHAFT_FAILED;
    camshaft_ecu_switch_mode(ecu, plan->levels);
    return 0;
}

camshaft_ecu *camshaft_ecu_open(const camshaft_plan *plan, const camshaft_ecu_options *options,
                                char message[CAMSHAFT_MESSAGE_BYTES]) {
    camshaft_ecu *ecu = calloc(1, sizeof *ecu);
    if (!ecu) return (void)NO_MEMORY, NULL;
    ecu->plan = plan;
    if (options) ecu->options = *options;
    return open_all(ecu, message) ? camshaft_ecu_close(ecu), NULL : ecu;
}

void camshaft_ecu_close(camshaft_ecu *ecu) {
    camshaft_ecu_end_threads(ecu);
    for (int i = 0; ecu->tasks && i < ecu->plan->task_count; i++) {
        const camshaft_plan_task *planned = &ecu->plan->tasks[i];
        const ecu_frame *frames = ecu->tasks[i].frames;
        for (int k = 0; frames && k < ecu->tasks[i].frame_count && frames[k].sessions; k++)
            for (int m = 0; m < planned->model_count; m++) camshaft_close(&frames[k].sessions[m]);
    }
    for (void *block = ecu->blocks, *last; block; block = last) last = *(void **)block, free(block);
    free(ecu);
}

int camshaft_ecu_warm(camshaft_ecu *ecu, char message[CAMSHAFT_MESSAGE_BYTES]) {
    for (int i = 0; i < ecu->plan->task_count; i++) {
        const camshaft_plan_task *planned = &ecu->plan->tasks[i];
        for (int k = 0; k < (shares_sessions(planned) ? 1 : planned->frame_count); k++) {
            camshaft_frame *frame = &ecu->tasks[i].frames[k].frame;
            if (ecu->options.feed) ecu->options.feed(frame, ecu->options.user);
            for (int m = 0; m < planned->model_count; m++) {
                camshaft_job *job = &frame->models[m];
                const int status = camshaft_run(job);
                const char *said = *job->message ? job->message : camshaft_message(status);
                if (status) return SAY("%.64s: %.189s", planned->models[m].label, said);
                camshaft_reset(job->session);
            }
        }
    }
    return 0;
}

/* One that was taken goes first, the last of those as the caches hold it; and else the oldest. */
static int is_sooner_reused(const ecu_frame *a, const ecu_frame *b) {
    if (a->untaken != b->untaken) return b->untaken;
    return a->untaken ? a->turn < b->turn : a->turn > b->turn;
}

/* A task has a frame for each that can be held, so one is always free. */
ecu_frame *camshaft_ecu_begin_frame(camshaft_ecu *ecu, int index, const ecu_job *job) {
    const camshaft_plan_task *planned = &ecu->plan->tasks[index];
    ecu_frame *frames = ecu->tasks[index].frames, *taken = NULL;
    for (ecu_frame *each = frames; each < frames + ecu->tasks[index].frame_count; each++)
        if (!each->holders && (!taken || is_sooner_reused(each, taken))) taken = each;
    camshaft_frame *frame = &taken->frame;
    ecu->tasks[index].counters.untaken += taken->untaken;
    taken->holders = 1, taken->untaken = 0;
    frame->number = job->number, frame->period_start_ns = job->period_start_ns;
    frame->deadline_ns = job->mode->rates[index].deadline_ns;
    frame->response_ns = 0, frame->flags = 0, frame->status = 0;
    for (int i = 0; i < planned->source_count; i++) {
        ecu_frame *newest = ecu->tasks[planned->sources[i]].newest;
        if (newest) newest->holders++;
        frame->sources[i] = (camshaft_frame *)newest;
    }
    if (ecu->options.feed) ecu->options.feed(frame, ecu->options.user);
    return taken;
}

void camshaft_ecu_end_frame(camshaft_ecu *ecu, ecu_frame *ended) {
    camshaft_frame *frame = &ended->frame;
    ecu_frame **newest = &ecu->tasks[frame->task].newest;
    for (int i = 0; i < ecu->plan->tasks[frame->task].source_count; i++) {
        if (frame->sources[i]) ((ecu_frame *)frame->sources[i])->holders--;
        frame->sources[i] = NULL;
    }
    ended->turn = ++ecu->turns, ended->untaken = 1;
    ecu_frame *let_go = frame->status ? ended : *newest;
    if (let_go) let_go->holders--;
    if (!frame->status) *newest = ended;
}

ecu_frame *camshaft_ecu_oldest_untaken(const camshaft_ecu *ecu) {
    ecu_frame *oldest = NULL;
    for (int i = 0; i < ecu->plan->task_count; i++)
        for (int k = 0; k < ecu->tasks[i].frame_count; k++) {
            ecu_frame *each = &ecu->tasks[i].frames[k];
            if (each->untaken && (!oldest || each->turn < oldest->turn)) oldest = each;
        }
    return oldest;
}

camshaft_frame *camshaft_ecu_lend(camshaft_ecu *ecu, ecu_frame *frame) {
    if (ecu->lent) ecu->lent->holders--;
    if ((ecu->lent = frame)) frame->holders++, frame->untaken = 0;
    return (camshaft_frame *)frame;
}

/* Two stages may work on one model at once, so each steps a view of the frame's job. */
int camshaft_ecu_work(const camshaft_ecu *ecu, int stage, int segment, camshaft_frame *frame,
                      camshaft_job *step) {
    const camshaft_plan_stage *planned = &ecu->plan->stages[stage];
    const camshaft_own_stage *own = ecu->stages[stage].own;
    if (own) return own->run(frame, segment, ecu->options.user);
    *step = frame->models[planned->model];
    void *operands[step->session->model->most_operands];
    int status = 0;
    step->operands = operands, step->flags = 0;
    for (int i = planned->segments[segment].first; i < planned->segments[segment].end && !status;
         i++)
        step->next = i, status = camshaft_step(step);
    step->operands = NULL;
    return status;
}
