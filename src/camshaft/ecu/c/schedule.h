// A schedule as numbers that a search can vary, and the response that it gives one job.
// It follows simulator.py to the nanosecond, which replays whatever is found here.
#include <stdint.h>

typedef int64_t Int;
#define NEVER INT64_MAX
#define WHOLE (1 << 30)  // the share at which a stage takes its longest
enum { FIXED_PRIORITY, EDF, FIFO };

// worst_case.py fills in these five.
typedef struct {
    Int policy, preemptive, shared;
    double speed, contention;
} Engine;

typedef struct {
    Int engine, switch_ns, time_ns, segment_count;
    const Int *segments_ns;
    double least, dram_gb_s;
} Stage;

typedef struct {
    Int period_ns, period_divisor, clocked, offset_ns, deadline_ns, jitter_ns, priority;
    Int stage_count, slots, first_gene;
    const Stage *stages;
} Task;

typedef struct Job {
    Int task, number, start_ns, arrival_ns, first_gene, position, segment, rank, turn;
    double left_ns;
    Int *reached_ns;  // each stage, and then its end
    Int *begun_ns;
    struct Job *next;
} Job;

// Gene 0 is the number of the victim's job. A task's genes are its phase, and then a ring of
// slots, each with a job's delay and the share of each stage.
typedef struct {
    Int engine_count, task_count, gene_count, victim, before_ns, after_ns, segments_left;
    uint64_t random;
    double dram_gb_s;
    const Engine *engines;
    const Task *tasks;
    Int *genes;   // room for three sets
    Job *jobs;    // and for two
    Int *times;   // likewise
    Int most_jobs, most_times, job_count;
} Search;

typedef struct {
    Job *jobs, *victim;
    Int *times, *first_jobs, job_count;
} Schedule;

typedef struct {
    Job *queue, *running;
    const Stage *loaded;
    Int paced_ns, ends_ns;
    double loading_ns, rate;
} Unit;

static Int floored(Int a, Int b) { return a / b - (a % b < 0); }

static Int start_ns(const Task *task, const Int *genes, Int number) {
    return genes[task->first_gene] + floored(number * task->period_ns, task->period_divisor);
}

static Int slot(const Task *task, Int number) {
    Int index = number - floored(number, task->slots) * task->slots;
    return task->first_gene + 1 + index * (1 + task->stage_count);
}

static const Stage *stage_of(const Search *s, const Job *job, Int position) {
    return &s->tasks[job->task].stages[position];
}

static Int work_ns(const Stage *stage, Int segment, Int share) {
    Int most = stage->segments_ns[segment];
    double part = (double)most * (stage->least + (1 - stage->least) * ((double)share / WHOLE));
    Int rounded = (Int)part + ((double)(Int)part < part);
    return rounded < most ? rounded : most;
}

// The jobs whose periods start in the window around the victim's.
static void release(const Search *s, const Int *genes, Schedule *to) {
    Int now = start_ns(&s->tasks[s->victim], genes, genes[0]), *times = to->times;
    to->job_count = 0;
    for (Int t = 0; t < s->task_count; t++) {
        const Task *task = &s->tasks[t];
        Int since = now - s->before_ns - genes[task->first_gene], arrival = -NEVER, start;
        Int number = -floored(-since * task->period_divisor, task->period_ns);
        to->first_jobs[t] = to->job_count;
        for (; (start = start_ns(task, genes, number)) < now + s->after_ns; number++) {
            Job *job = &to->jobs[to->job_count++];
            Int gene = slot(task, number), *begun = times + task->stage_count + 1;
            if (start + genes[gene] > arrival) arrival = start + genes[gene];
            *job = (Job){t, number, start, arrival, gene, 0, 0, 0, 0, -1, times, begun, 0};
            while (times < begun + task->stage_count) *times++ = NEVER;
            job->reached_ns[0] = arrival;
            if (t == s->victim && number == genes[0]) to->victim = job;
        }
    }
    to->first_jobs[s->task_count] = to->job_count;
}

static int ahead(const Job *a, const Job *b) {
    return a->rank < b->rank || (a->rank == b->rank && a->turn < b->turn);
}

static void insert(Unit *unit, Job *job) {
    Job **place = &unit->queue;
    while (*place && ahead(*place, job)) place = &(*place)->next;
    job->next = *place;
    *place = job;
}

static void enqueue(const Search *s, Unit *units, Job *job, Int turn) {
    const Task *task = &s->tasks[job->task];
    Int engine = task->stages[job->position].engine, policy = s->engines[engine].policy;
    job->rank = policy == EDF ? job->start_ns + task->deadline_ns : policy ? 0 : task->priority;
    job->turn = turn;
    insert(&units[engine], job);
}

static void advance(Unit *unit, Int now) {
    double done = (double)(now - unit->paced_ns) * unit->rate;
    if (done > unit->loading_ns) unit->running->left_ns -= done - unit->loading_ns;
    if (unit->running->left_ns < 0) unit->running->left_ns = 0;
    unit->loading_ns = done < unit->loading_ns ? unit->loading_ns - done : 0;
    unit->paced_ns = now;
}

static void plan_end(Unit *unit, Int now) {
    Int needs = (Int)((unit->loading_ns + unit->running->left_ns) / unit->rate + 1e-3);
    unit->ends_ns = now + (needs ? needs : 1);
}

static void dispatch(const Search *s, const Int *genes, Unit *unit, Int now) {
    if (unit->running) {
        advance(unit, now);
        insert(unit, unit->running);
    }
    Job *job = unit->running = unit->queue;
    const Stage *stage = stage_of(s, job, job->position);
    unit->queue = job->next;
    unit->paced_ns = now;
    unit->loading_ns = unit->loaded != stage && s->engines[stage->engine].shared;
    unit->loading_ns *= (double)stage->switch_ns;
    unit->loaded = stage;
    if (job->left_ns < 0)
        job->left_ns = work_ns(stage, job->segment, genes[job->first_gene + 1 + job->position]);
    if (job->begun_ns[job->position] == NEVER) job->begun_ns[job->position] = now;
    plan_end(unit, now);
}

static void pace(const Search *s, Unit *units, Int now) {
    double asked = 0;
    Int busy = 0;
    for (Int e = 0; e < s->engine_count; e++)
        if (units[e].running) busy++, asked += units[e].loaded->dram_gb_s * s->engines[e].speed;
    for (Int e = 0; e < s->engine_count; e++) {
        if (!units[e].running) continue;
        double slowdown = busy > 1 ? s->engines[e].contention : 1;
        if (s->dram_gb_s && units[e].loaded->dram_gb_s && asked / s->dram_gb_s > slowdown)
            slowdown = asked / s->dram_gb_s;
        if (s->engines[e].speed / slowdown == units[e].rate) continue;
        advance(&units[e], now);
        units[e].rate = s->engines[e].speed / slowdown;
        plan_end(&units[e], now);
    }
}

// Runs the schedule until the victim's job ends, and returns its response.
static Int simulate(Search *s, const Int *genes, Schedule *to) {
    Unit units[s->engine_count];
    Int coming[s->task_count], turn = 0, arrival = NEVER, contended = s->dram_gb_s > 0;
    release(s, genes, to);
    for (Int e = 0; e < s->engine_count; e++) {
        units[e] = (Unit){.ends_ns = NEVER, .rate = s->engines[e].speed};
        contended |= s->engines[e].contention > 1;
    }
    for (Int t = 0; t < s->task_count; t++) {
        coming[t] = to->first_jobs[t];
        if (coming[t] < to->first_jobs[t + 1] && to->jobs[coming[t]].arrival_ns < arrival)
            arrival = to->jobs[coming[t]].arrival_ns;
    }
    for (Int now = arrival;;) {
        for (Unit *unit = units; unit < units + s->engine_count; unit++) {
            if (unit->ends_ns != now) continue;
            Job *job = unit->running;
            unit->running = 0, unit->ends_ns = NEVER, job->left_ns = -1;
            s->segments_left--;
            if (++job->segment < unit->loaded->segment_count) {
                insert(unit, job);
                continue;
            }
            job->segment = 0;
            job->reached_ns[++job->position] = now;
            if (job->position < s->tasks[job->task].stage_count) enqueue(s, units, job, turn++);
            else if (job == to->victim) return now - job->start_ns;
        }
        if (arrival == now) {
            arrival = NEVER;
            for (Int t = 0; t < s->task_count; t++) {
                Int stop = to->first_jobs[t + 1];
                while (coming[t] < stop && to->jobs[coming[t]].arrival_ns == now)
                    enqueue(s, units, &to->jobs[coming[t]++], turn++);
                if (coming[t] < stop && to->jobs[coming[t]].arrival_ns < arrival)
                    arrival = to->jobs[coming[t]].arrival_ns;
            }
        }
        for (Int e = 0; e < s->engine_count; e++) {
            Job *first = units[e].queue, *running = units[e].running;
            if (first && (!running || (s->engines[e].preemptive && ahead(first, running))))
                dispatch(s, genes, &units[e], now);
        }
        if (contended) pace(s, units, now);
        now = arrival;
        for (Int e = 0; e < s->engine_count; e++)
            if (units[e].ends_ns < now) now = units[e].ends_ns;
    }
}
