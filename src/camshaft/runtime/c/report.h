/* What `run` prints of its frames. */
#pragma once
#include "camshaft.h"
#include "print.h"

typedef struct {
    uint64_t median_ns, p99_ns, max_ns;
} summary;

/* The times of every run: a row for each stage, one for the parts together, and one for all. */
static struct {
    uint64_t *ns;
    long runs;
} timed;

static int reserve_times(const camshaft_model *model, long runs) {
    timed.runs = runs;
    timed.ns = system_reserve(sizeof *timed.ns * runs * (model->stage_count + 2));
    return timed.ns != NULL;
}

static void keep_times(const camshaft_job *job, long run) {
    const camshaft_model *model = job->session->model;
    uint64_t *ns = timed.ns + run, parts_ns = 0;
    for (int i = 0; i < model->stage_count; i++, ns += timed.runs) {
        *ns = job->spans[i].end_ns - job->spans[i].start_ns;
        if (i >= model->first_part && i < model->first_part + model->part_count) parts_ns += *ns;
    }
    ns[0] = parts_ns, ns[timed.runs] = job->latency_ns;
}

static summary summarise(int row) {
    const long count = timed.runs;
    uint64_t *ns = timed.ns + row * count;
    for (long gap = count; (gap = gap == 2 ? 1 : gap * 5 / 11);) /* Shell's sort */
        for (long i = gap, j; i < count; i++) {
            const uint64_t moved = ns[i];
            for (j = i; j >= gap && ns[j - gap] > moved; j -= gap) ns[j] = ns[j - gap];
            ns[j] = moved;
        }
    const uint64_t median_ns = (ns[(count - 1) / 2] + ns[count / 2]) / 2;
    return (summary){median_ns, ns[(count * 99 + 99) / 100 - 1], ns[count - 1]};
}

static void print_summary(const char *name, const char *engine, int row) {
    const summary times = summarise(row);
    print("{\"name\": "), print_quoted(name);
    if (engine) print_key("engine"), print_quoted(engine);
    print_ms("ms", times.median_ns), print_ms("p99_ms", times.p99_ns);
    print_ms("max_ms", times.max_ns), print("}");
}

static void print_results(camshaft_job *job) {
    static const camshaft_json out = {print, print_number};
    camshaft_report(job, &out);
}

static void print_document(camshaft_job *job, uint64_t elapsed_ns) {
    const camshaft_session *session = job->session;
    const camshaft_model *model = session->model;
    const summary whole = summarise(model->stage_count + 1);
    print("{\"model\": "), print_quoted(model->name);
    print_key("target"), print_quoted(model->target);
    print_key("verdict"), print_quoted(model->verdict);
    print_key("emulated"), session->emulated ? print_quoted(session->emulated) : print("null");
    print_key("runs"), print_count(timed.runs);
    print_ms("latency_ms", whole.median_ns), print_ms("p99_latency_ms", whole.p99_ns);
    print_ms("max_latency_ms", whole.max_ns);
    print_key("frames_per_s"), print_number(elapsed_ns ? timed.runs * 1e9 / elapsed_ns : 0);
    print_flag("out_of_range", session->out_of_range != 0);
    print_key("missed_deadlines"), print_count(session->missed);
    print_key("inference"), print_summary("inference", NULL, model->stage_count);
    print_key("stages"), print("[");
    for (int i = 0, listed = 0; i < model->stage_count; i++) {
        if (!session->stages[i].count) continue;
        if (listed++) print(", ");
        print_summary(model->stages[i].name, model->engines[model->stages[i].engine], i);
    }
    print("]"), print_key("engines"), print("[");
    for (int i = 0; i < model->engine_count; i++) {
        print(i ? ", {\"name\": " : "{\"name\": "), print_quoted(model->engines[i]);
        print_ms("busy_ms", session->busy_ns[i]), print("}");
    }
    print("]"), print_results(job), print("}\n");
}

static void print_time(uint64_t ns) {
    const uint64_t us = (ns + 500) / 1000;
    for (uint64_t place = 10000000; place > 1000 && place > us; place /= 10) print_char(' ');
    print_count(us / 1000), print_char('.');
    for (int place = 100; place; place /= 10) print_char('0' + us / place % 10);
    print(" ms  ");
}

/* The space before a character of a stage's JSON: a line for each object of a list. */
static void space_before(char c) {
    static char last;
    if (c == '{' && (last == '[' || last == ',')) print("\n  ");
    else if (last == ',' || last == ':') print(" ");
    last = c;
}

static void print_member_text(const char *json) {
    static int depth;
    for (; *json; json++) {
        if (*json == '"' || *json == ' ') continue;
        const char c = *json == ',' && !depth ? '\n' : *json;
        space_before(c), print_char(c);
        depth += (c == '{' || c == '[') - (c == '}' || c == ']');
    }
}

static void print_member_number(double value) { space_before('0'), print_number(value); }

static void print_table(camshaft_job *job, uint64_t elapsed_ns) {
    static const camshaft_json out = {print_member_text, print_member_number};
    const camshaft_session *session = job->session;
    const camshaft_model *model = session->model;
    for (int i = 0; i < model->stage_count; i++) {
        if (!session->stages[i].count) continue;
        print_time(summarise(i).median_ns), print(model->stages[i].name), print(", on ");
        for (const char *c = model->engines[model->stages[i].engine]; *c; c++)
            print_char((unsigned char)*c < ' ' ? '?' : *c);
        print("\n");
    }
    print_time(summarise(model->stage_count + 1).median_ns), print("in all");
    if (timed.runs > 1 && elapsed_ns) {
        print(": the median of "), print_count(timed.runs), print(" runs, at ");
        print_number((uint64_t)(timed.runs * 1e10 / elapsed_ns) / 10.0), print(" frames a second");
    }
    if (session->emulated) print("\nThese are not a board's times: "), print(session->emulated);
    if (session->missed) print("\nMissed deadlines: "), print_count(session->missed);
    if (session->out_of_range) print("\nThe input is out of the range that calibration saw.");
    camshaft_report(job, &out), print("\n");
}

/* One line of the stream that `camshaft monitor` reads. */
static void print_frame(camshaft_job *job, uint64_t origin_ns) {
    const camshaft_session *session = job->session;
    const camshaft_model *model = session->model;
    int first = 0;
    while (first < model->first_part && !job->spans[first].end_ns) first++;
    print("{\"model\": "), print_quoted(model->name);
    print_key("frame"), print_count(session->frames.count - 1);
    print_ms("start_ms", job->spans[first].start_ns - origin_ns);
    print_ms("latency_ms", job->latency_ns);
    if (session->options.deadline_ns) print_ms("deadline_ms", session->options.deadline_ns);
    else print_key("deadline_ms"), print("null");
    print_flag("late", job->flags & CAMSHAFT_LATE);
    print_flag("out_of_range", job->flags & CAMSHAFT_OUT_OF_RANGE);
    print_key("stages"), print("[");
    for (int i = first; i < model->stage_count; i++) {
        const camshaft_span span = job->spans[i];
        if (!span.end_ns) continue;
        print(i > first ? ", {\"name\": " : "{\"name\": "), print_quoted(model->stages[i].name);
        print_key("engine"), print_quoted(model->engines[model->stages[i].engine]);
        print_ms("start_ms", span.start_ns - origin_ns);
        print_ms("ms", span.end_ns - span.start_ns), print("}");
    }
    print("]"), print_results(job), print("}\n");
}
