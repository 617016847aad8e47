/* What an executive's `run` prints. */
#pragma once
#include <stdio.h>

#include "camshaft_ecu.h"
#include "print.h"

#define PRINTF(...) (snprintf(formatted, sizeof formatted, __VA_ARGS__), print(formatted))
static char formatted[256];

static void print_named(int index, const char *name) {
    print(index ? ", {\"name\": " : "{\"name\": "), print_quoted(name);
}

static void print_whole(const char *key, uint64_t count) { print_key(key), print_count(count); }

static void print_ms_if(int known, const char *key, uint64_t ns) {
    if (known) print_ms(key, ns);
    else print_key(key), print("null");
}

static uint64_t missed_in_all(const camshaft_plan *plan, const camshaft_ecu_counters *seen) {
    uint64_t missed = 0;
    for (int i = 0; i < plan->task_count; i++) missed += seen->tasks[i].missed;
    return missed;
}

static double load_of(const camshaft_ecu_counters *seen, int engine) {
    return seen->elapsed_ns ? (double)seen->busy_ns[engine] / seen->elapsed_ns : 0;
}

static void print_task(const camshaft_plan *plan, const camshaft_ecu_counters *seen, int index) {
    const camshaft_plan_task *task = &plan->tasks[index];
    const camshaft_mode *mode = &plan->levels[seen->level];
    const camshaft_rate *rate = &mode->rates[index];
    const camshaft_task_counters *own = &seen->tasks[index];
    print_named(index, task->name), print_flag("dropped", !rate->jobs);
    print_ms("deadline_ms", rate->deadline_ns);
    print_ms_if(rate->bound_ns != CAMSHAFT_NEVER, "bound_ms", rate->bound_ns);
    print_whole("finished", own->responses.count), print_whole("missed", own->missed);
    print_whole("skipped", own->skipped), print_whole("over_bound", own->over_bound);
    print_whole("out_of_range", own->out_of_range), print_key("percentiles_ms"), print("{");
    if (own->responses.count) {
        print("\"p50\": "), print_number(own->p50_ns / 1e6);
        print_ms("p90", own->p90_ns), print_ms("p99", own->p99_ns);
    }
    print("}"), print_ms_if(own->responses.count > 0, "longest_ms", own->responses.max_ns);
    print_key("stages"), print("[");
    for (int i = task->first_stage; i < task->first_stage + task->stage_count; i++) {
        const camshaft_stage_counters *stage = &seen->stages[i];
        print_named(i - task->first_stage, plan->stages[i].name);
        print_key("engine"), print_quoted(plan->engines[plan->stages[i].engine].name);
        print_key("stand_in"), stage->stand_in ? print_quoted(stage->stand_in) : print("null");
        print_whole("segments", plan->stages[i].segment_count);
        print_whole("preempted", stage->preempted), print_ms("planned_ms", mode->costs_ns[i]);
        print_ms_if(stage->times.count > 0, "longest_ms", stage->times.max_ns), print("}");
    }
    print("]}");
}

/* `state` is "running", "interrupted" or "ended". */
static void print_document(const camshaft_plan *plan, const camshaft_ecu_counters *seen,
                           const char *state) {
    const camshaft_mode *mode = &plan->levels[seen->level];
    print("{\"ecu\": "), print_quoted(plan->name), print_key("state"), print_quoted(state);
    print_key("duration_s"), print_number(seen->elapsed_ns / 1e9);
    print_flag("met", !missed_in_all(plan, seen)), print_flag("schedulable", mode->schedulable);
    print_whole("level", seen->level), print_key("point"), print_quoted(mode->point);
    print_flag("time_triggered", mode->table != NULL), print_key("tasks"), print("[");
    for (int i = 0; i < plan->task_count; i++) print_task(plan, seen, i);
    print("]"), print_key("engines"), print("[");
    for (int i = 0; i < plan->engine_count; i++) {
        print_named(i, plan->engines[i].name), print_ms("busy_ms", seen->busy_ns[i]);
        print_key("utilisation"), print_number(load_of(seen, i));
        print_key("planned"), print_number(mode->loads[i]), print("}");
    }
    print("]}\n");
}

static void print_cell(int known, uint64_t ns) {
    if (known) PRINTF("%10.3f", ns / 1e6);
    else print("         -");
}

static void print_tables(const camshaft_plan *plan, const camshaft_ecu_counters *seen) {
    const camshaft_mode *mode = &plan->levels[seen->level];
    PRINTF("Responses in ms, measured over %.1f s, at level %d, ", seen->elapsed_ns / 1e9,
           seen->level);
    print_quoted(mode->point), print(mode->table ? ", by the table\n" : "\n");
    print("    Jobs       p50       p99   Longest     Bound  Deadline  Misses  Task\n");
    for (int i = 0; i < plan->task_count; i++) {
        const camshaft_task_counters *own = &seen->tasks[i];
        const camshaft_rate *rate = &mode->rates[i];
        const int any = own->responses.count > 0;
        PRINTF("%8llu", (unsigned long long)own->responses.count);
        print_cell(any, own->p50_ns), print_cell(any, own->p99_ns);
        print_cell(any, own->responses.max_ns);
        print_cell(rate->bound_ns != CAMSHAFT_NEVER, rate->bound_ns),
            print_cell(1, rate->deadline_ns);
        PRINTF("%8llu  ", (unsigned long long)own->missed), print_quoted(plan->tasks[i].name);
        print(rate->jobs ? "" : ", dropped at this level");
        if (own->out_of_range) print(", frames out of range: "), print_count(own->out_of_range);
        print("\n");
    }
    print("\n   Longest   Planned  Stage\n");
    for (int i = 0; i < plan->stage_count; i++) {
        const camshaft_plan_stage *planned = &plan->stages[i];
        const camshaft_stage_counters *stage = &seen->stages[i];
        print_cell(stage->times.count > 0, stage->times.max_ns), print_cell(1, mode->costs_ns[i]);
        print("  "), print_quoted(plan->tasks[planned->task].name), print(" ");
        print_quoted(planned->name), print(": ");
        if (stage->stand_in) print("a stand-in, as "), print_quoted(stage->stand_in);
        else print(planned->stand_in ? "your code" : "its bundle");
        if (planned->segment_count > 1) PRINTF(", in %d segments", planned->segment_count);
        print("\n");
    }
    print("\n      Load   Planned  Engine\n");
    for (int i = 0; i < plan->engine_count; i++) {
        PRINTF("%9.1f%%%9.1f%%  ", 100 * load_of(seen, i), 100 * mode->loads[i]);
        print_quoted(plan->engines[i].name), print("\n");
    }
    if (!mode->schedulable) print("\nBy its analysis, this plan can miss a deadline.\n");
}

static uint32_t adler32(const unsigned char *bytes, size_t count) {
    uint64_t low = 1, high = 0;
    for (size_t at = 0; at < count; low %= 65521, high %= 65521)
        for (const size_t end = count - at > 1 << 20 ? at + (1 << 20) : count; at < end; at++)
            high += low += bytes[at];
    return (uint32_t)(high << 16 | low);
}

/* One line of the stream that `camshaft monitor` reads. */
static void print_frame(const camshaft_plan *plan, camshaft_frame *frame, int checksums) {
    static const camshaft_json out = {print, print_number};
    const camshaft_plan_task *task = &plan->tasks[frame->task];
    print("{\"model\": "), print_quoted(task->name), print_whole("frame", frame->number);
    print_ms("start_ms", frame->period_start_ns), print_ms("latency_ms", frame->response_ns);
    print_ms("deadline_ms", frame->deadline_ns), print_flag("late", frame->flags & CAMSHAFT_LATE);
    print_flag("out_of_range", frame->flags & CAMSHAFT_OUT_OF_RANGE);
    print_key("stages"), print("[");
    for (int i = 0; i < task->stage_count; i++) {
        const camshaft_plan_stage *stage = &plan->stages[task->first_stage + i];
        print_named(i, stage->name), print_key("engine"),
            print_quoted(plan->engines[stage->engine].name);
        print_ms("start_ms", frame->stages[i].start_ns), print_ms("ms", frame->stages[i].worked_ns);
        print("}");
    }
    print("]"), print_key("results"), print("[");
    for (int m = 0; m < task->model_count; m++) {
        const camshaft_model *model = task->models[m].model;
        print_named(m, task->models[m].label), camshaft_report(&frame->models[m], &out);
        if (checksums) print_key("checksums"), print("[");
        for (int i = 0; checksums && i < model->outputs.count; i++) {
            const int buffer = model->outputs.items[i];
            print(i ? ", " : "");
            print_count(
                adler32(camshaft_data(&frame->models[m], buffer), model->buffers[buffer].bytes));
        }
        print(checksums ? "]}" : "}");
    }
    print("]}\n");
}
