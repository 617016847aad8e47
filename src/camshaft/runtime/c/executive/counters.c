/* What the executive has seen, in memory that does not grow with the run. */
#include <stdio.h>
#include <string.h>

#include "ecu_state.h"

static int bin_of(uint64_t ns) {
    int shift = 0;
    while (ns >> shift >= 2 << BIN_BITS) shift++;
    const int bin = (shift << BIN_BITS) + (int)(ns >> shift);
    return bin < BINS ? bin : BINS - 1;
}

static uint64_t top_of(int bin) {
    const int shift = bin < 2 << BIN_BITS ? 0 : (bin >> BIN_BITS) - 1;
    return ((uint64_t)(bin - (shift << BIN_BITS) + 1) << shift) - 1;
}

void camshaft_ecu_count_job(camshaft_ecu *ecu, int index, const ecu_job *job) {
    ecu_task *task = &ecu->tasks[index];
    camshaft_task_counters *counters = &task->counters;
    camshaft_frame *frame = &job->frame->frame;
    const uint64_t ns = frame->response_ns = ecu->now_ns - job->period_start_ns;
    if (ns > frame->deadline_ns) frame->flags |= CAMSHAFT_LATE, counters->missed++;
    counters->out_of_range += (frame->flags & CAMSHAFT_OUT_OF_RANGE) != 0;
    counters->failed += frame->status != 0;
    counters->over_bound += ns > job->mode->rates[index].bound_ns;
    const int bin = bin_of(ns);
    if (!counters->responses.count || bin < task->least_bin) task->least_bin = bin;
    task->bins[bin]++;
    counters->responses.count++, counters->responses.total_ns += ns;
    if (ns > counters->responses.max_ns) counters->responses.max_ns = ns;
}

void camshaft_ecu_count_segment(camshaft_ecu *ecu, int stage, int status,
                                const camshaft_job *step) {
    camshaft_frame *frame = &job_at(ecu, stage)->frame->frame;
    frame->flags |= step->flags & CAMSHAFT_OUT_OF_RANGE;
    if (status) frame->status = status;
    if (!status || *ecu->failure) return;
    snprintf(ecu->failure, sizeof ecu->failure, "%.40s/%.40s: %.170s", task_of(ecu, stage)->name,
             ecu->plan->stages[stage].name,
             *step->message ? step->message : camshaft_message(status));
}

static uint64_t percentile_ns(const ecu_task *task, uint64_t rank) {
    const camshaft_times *all = &task->counters.responses;
    int bin = task->least_bin;
    for (uint64_t seen = task->bins[bin]; seen * 100 < rank * all->count;)
        seen += task->bins[++bin];
    return top_of(bin) < all->max_ns ? top_of(bin) : all->max_ns;
}

static camshaft_task_counters counters_of(const camshaft_ecu *ecu, int index) {
    const camshaft_plan_task *planned = &ecu->plan->tasks[index];
    const ecu_task *task = &ecu->tasks[index];
    camshaft_task_counters counters = task->counters;
    counters.p50_ns = percentile_ns(task, 50);
    counters.p90_ns = percentile_ns(task, 90);
    counters.p99_ns = percentile_ns(task, 99);
    for (uint64_t i = counters.responses.count; i < task->admitted; i++) {
        const ecu_job *job = &task->jobs[i % planned->most_waiting];
        counters.missed += ecu->now_ns - job->period_start_ns > job->mode->rates[index].deadline_ns;
        counters.over_bound +=
            ecu->now_ns - job->period_start_ns > job->mode->rates[index].bound_ns;
    }
    return counters;
}

void camshaft_ecu_copy_counters(camshaft_ecu *ecu) {
    const camshaft_plan *plan = ecu->plan;
    camshaft_ecu_counters *read = &ecu->read;
    read->elapsed_ns = ecu->now_ns, read->level = (int)(ecu->mode - plan->levels);
    for (int i = 0; i < plan->task_count; i++) read->tasks[i] = counters_of(ecu, i);
    for (int i = 0; i < plan->stage_count; i++) read->stages[i] = ecu->stages[i].counters;
    for (int i = 0; i < plan->engine_count; i++) read->busy_ns[i] = ecu->engines[i].busy_ns;
    memcpy(read->failure, ecu->failure, sizeof read->failure);
}
