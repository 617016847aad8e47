/* Which job has each engine: by the engine's policy, or by the time-triggered table. */
#include "ecu_state.h"

static uint64_t sooner(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* ---- Releases ------------------------------------------------------------------------------- */

static uint64_t period_start_ns(const camshaft_rate *rate, uint64_t number) {
    const uint64_t within_ns = number % rate->jobs * rate->span_ns / rate->jobs;
    return rate->offset_ns + number / rate->jobs * rate->span_ns + within_ns;
}

static void plan_release(camshaft_ecu *ecu, int index, uint64_t number) {
    ecu_task *task = &ecu->tasks[index];
    task->next_number = number;
    task->next_arrival_ns = task->next_start_ns = period_start_ns(&ecu->mode->rates[index], number);
    if (!ecu->options.jitter) return;
    ecu->random = ecu->random * 6364136223846793005u + 1442695040888963407u; /* Knuth's */
    task->next_arrival_ns += (ecu->random >> 16) % (ecu->plan->tasks[index].jitter_ns + 1);
}

/* No task's next release comes sooner than it would have. */
void camshaft_ecu_switch_mode(camshaft_ecu *ecu, const camshaft_mode *mode) {
    ecu->mode = mode;
    for (int i = 0; i < ecu->plan->task_count; i++) {
        ecu_task *task = &ecu->tasks[i];
        const camshaft_rate *rate = &mode->rates[i];
        uint64_t from_ns = task->next_start_ns;
        if (task->next_arrival_ns == CAMSHAFT_NEVER && from_ns < ecu->now_ns) from_ns = ecu->now_ns;
        task->next_arrival_ns = CAMSHAFT_NEVER;
        if (!rate->jobs) continue;
        const uint64_t spans = from_ns / rate->span_ns;
        uint64_t number = (spans - (spans > 0)) * rate->jobs;
        while (period_start_ns(rate, number) < from_ns) number++;
        plan_release(ecu, i, number);
    }
}

static void release_jobs(camshaft_ecu *ecu, int index) {
    const camshaft_plan_task *planned = &ecu->plan->tasks[index];
    ecu_task *task = &ecu->tasks[index];
    while (task->next_arrival_ns <= ecu->now_ns) {
        const ecu_job job = {task->next_number, task->next_start_ns, task->next_arrival_ns,
                             ecu->turns++,      ecu->mode,           NULL};
        if (task->admitted - task->counters.responses.count < (uint64_t)planned->most_waiting)
            task->jobs[task->admitted++ % planned->most_waiting] = job;
        else
            task->counters.skipped++, task->counters.missed++;
        plan_release(ecu, index, job.number + 1);
        if (task->next_arrival_ns < job.ready_ns) task->next_arrival_ns = job.ready_ns;
    }
}

/* ---- Work ----------------------------------------------------------------------------------- */

void camshaft_ecu_pass_time(camshaft_ecu *ecu, uint64_t now_ns) {
    const uint64_t passed_ns = now_ns - ecu->now_ns;
    ecu->now_ns = now_ns;
    for (int i = 0; i < ecu->plan->stage_count; i++)
        if (ecu->stages[i].working) ecu->stages[i].worked_ns += passed_ns;
    for (int i = 0; i < ecu->plan->engine_count; i++)
        if (ecu->engines[i].stage >= 0) ecu->engines[i].busy_ns += passed_ns;
}

/* Whether this job has left that stage, and all that were released together with it. */
static int has_left(const camshaft_ecu *ecu, int stage, uint64_t job) {
    for (int i = ecu->plan->stages[stage].fork_first; i < ecu->plan->stages[stage].fork_end; i++)
        if (ecu->stages[i].done <= job) return 0;
    return 1;
}

void camshaft_ecu_end_segment(camshaft_ecu *ecu, int index) {
    const camshaft_plan_stage *planned = &ecu->plan->stages[index];
    const camshaft_plan_task *task = task_of(ecu, index);
    ecu_stage *stage = &ecu->stages[index];
    ecu_job *job = job_at(ecu, index);
    stage->working = 0;
    if (ecu->engines[planned->engine].stage == index) ecu->engines[planned->engine].stage = -1;
    if (++stage->segment < planned->segment_count) return;

    camshaft_times *times = &stage->counters.times;
    times->count++, times->total_ns += stage->worked_ns;
    if (stage->worked_ns > times->max_ns) times->max_ns = stage->worked_ns;
    job->frame->frame.stages[index - task->first_stage].worked_ns = stage->worked_ns;
    stage->begun = stage->segment = 0, stage->worked_ns = 0;
    if (!has_left(ecu, index, stage->done++)) return;
    job->ready_ns = ecu->now_ns, job->turn = ecu->turns++;
    if (planned->fork_end < task->first_stage + task->stage_count) return;
    camshaft_ecu_count_job(ecu, planned->task, job);
    camshaft_ecu_end_frame(ecu, job->frame);
}

/* It counts from the stage's start, so a segment that overran shortens the next. */
static uint64_t stand_in_left_ns(const camshaft_ecu *ecu, int index) {
    const camshaft_plan_stage *planned = &ecu->plan->stages[index];
    const ecu_stage *stage = &ecu->stages[index];
    const double speed = job_at(ecu, index)->mode->speeds[planned->engine];
    const uint64_t until_ns = (uint64_t)(planned->segments[stage->segment].until_ns / speed);
    return until_ns - sooner(until_ns, stage->worked_ns);
}

static void give_engine(camshaft_ecu *ecu, int index) {
    const camshaft_plan_stage *planned = &ecu->plan->stages[index];
    const int position = index - task_of(ecu, index)->first_stage;
    ecu_stage *stage = &ecu->stages[index];
    ecu_job *job = job_at(ecu, index);
    if (!job->frame) job->frame = camshaft_ecu_begin_frame(ecu, planned->task, job);
    if (!stage->begun) job->frame->frame.stages[position].start_ns = ecu->now_ns;
    ecu->engines[planned->engine].stage = index;
    if (!stage->working && !stage->counters.stand_in) camshaft_ecu_resume(ecu, index);
    stage->begun = stage->working = 1;
}

static void take_engine(camshaft_ecu *ecu, int index) {
    ecu_stage *stage = &ecu->stages[index];
    ecu->engines[ecu->plan->stages[index].engine].stage = -1;
    if (!stage->counters.stand_in && !stage->lock_free) return;
    if (!stage->counters.stand_in) camshaft_ecu_suspend(ecu, index);
    stage->working = 0, stage->counters.preempted++;
}

/* ---- Choosing ------------------------------------------------------------------------------- */

static int has_job(const camshaft_ecu *ecu, int index) {
    const camshaft_plan_stage *planned = &ecu->plan->stages[index];
    const camshaft_plan_task *task = task_of(ecu, index);
    const uint64_t done = ecu->stages[index].done;
    if (planned->after >= 0 && done && !has_left(ecu, planned->after, done - 1)) return 0;
    if (planned->fork_first > task->first_stage)
        return has_left(ecu, planned->fork_first - 1, done);
    const uint64_t begun = done - ecu->tasks[planned->task].counters.responses.count;
    return done < ecu->tasks[planned->task].admitted && begun < (uint64_t)task->most_begun;
}

typedef struct {
    int stage;
    uint64_t rank, ready_ns, turn;
    uint64_t from_ns, until_ns; /* as in its slot */
} claim;

/* Under a table the earliest slot goes first, so a job that overran delays those that follow. */
static claim claim_of(const camshaft_ecu *ecu, int index) {
    const camshaft_plan_stage *planned = &ecu->plan->stages[index];
    const camshaft_plan_engine *engine = &ecu->plan->engines[planned->engine];
    const ecu_stage *stage = &ecu->stages[index];
    const ecu_job *job = job_at(ecu, index);
    const camshaft_rate *rate = &job->mode->rates[planned->task];
    claim made = {index, 0, job->ready_ns, job->turn, 0, CAMSHAFT_NEVER};
    if (!ecu->mode->table) {
        if (engine->policy == CAMSHAFT_FIXED_PRIORITY) made.rank = task_of(ecu, index)->priority;
        if (engine->policy == CAMSHAFT_EDF) made.rank = job->period_start_ns + rate->deadline_ns;
    } else if (job->mode->table) { /* a job that is left from another mode goes first */
        const camshaft_plan_slot *slot = job->mode->table[index][job->number % rate->jobs];
        if (!engine->preemptive) slot += stage->segment;
        while (slot->until_ns <= stage->worked_ns) slot++;
        made.rank = made.from_ns = job->number / rate->jobs * rate->span_ns + slot->start_ns;
        made.until_ns = slot->until_ns;
    }
    return made;
}

static int goes_before(claim a, claim b) {
    if (a.rank != b.rank) return a.rank < b.rank;
    return a.ready_ns != b.ready_ns ? a.ready_ns < b.ready_ns : a.turn < b.turn;
}

/* Gives the time at which this engine must be looked at again. */
static uint64_t serve(camshaft_ecu *ecu, int index) {
    ecu_engine *engine = &ecu->engines[index];
    uint64_t next_ns = CAMSHAFT_NEVER;
    if (engine->stage < 0 || ecu->plan->engines[index].preemptive) {
        claim best = {.stage = -1, .until_ns = CAMSHAFT_NEVER};
        for (int i = 0; i < ecu->plan->stage_count; i++) {
            if (ecu->plan->stages[i].engine != index || !has_job(ecu, i)) continue;
            const claim made = claim_of(ecu, i);
            if (made.from_ns > ecu->now_ns) next_ns = sooner(next_ns, made.from_ns);
            else if (best.stage < 0 || goes_before(made, best)) best = made;
        }
        if (engine->stage >= 0 && engine->stage != best.stage) take_engine(ecu, engine->stage);
        if (best.stage >= 0) give_engine(ecu, best.stage);
        if (best.until_ns != CAMSHAFT_NEVER)
            next_ns =
                sooner(next_ns, ecu->now_ns + best.until_ns - ecu->stages[best.stage].worked_ns);
    }
    if (engine->stage < 0 || !ecu->stages[engine->stage].counters.stand_in) return next_ns;
    return sooner(next_ns, ecu->now_ns + stand_in_left_ns(ecu, engine->stage));
}

uint64_t camshaft_ecu_dispatch(camshaft_ecu *ecu) {
    const camshaft_plan *plan = ecu->plan;
    uint64_t next_ns = CAMSHAFT_NEVER;
    for (int i = 0; i < plan->engine_count; i++) {
        const int stage = ecu->engines[i].stage;
        if (stage >= 0 && ecu->stages[stage].counters.stand_in && !stand_in_left_ns(ecu, stage))
            camshaft_ecu_end_segment(ecu, stage);
    }
    for (int i = 0; i < plan->task_count; i++)
        release_jobs(ecu, i), next_ns = sooner(next_ns, ecu->tasks[i].next_arrival_ns);
    for (int i = 0; i < plan->engine_count; i++) next_ns = sooner(next_ns, serve(ecu, i));
    return next_ns;
}
