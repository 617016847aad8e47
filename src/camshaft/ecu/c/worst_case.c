// Simulated annealing towards the latest response of one job. Most steps bring a rival's stage to
// an engine just ahead of that job, or of a job that delayed it.
#include "schedule.h"

#define STEPS 3000   // of one annealing
#define PULL 2.5     // the most that an annealing makes of the pressure, beside the response
#define WARMTH 0.06  // at first, a step may shorten the response by up to this share

typedef struct {
    const Job *job;
    Int position;
} Visit;

static double uniform(Search *s) {
    s->random = s->random * 6364136223846793005u + 1442695040888963407u;
    return (double)(s->random >> 11) * 0x1p-53;
}

static Int below(Search *s, Int count) { return (Int)(uniform(s) * (double)count); }
static int chance(Search *s, double share) { return uniform(s) < share; }
static Int within(Int value, Int most) { return value < 0 ? 0 : value > most ? most : value; }

static void copy(const Search *s, const Int *from, Int *to) {
    for (Int n = 0; n < s->gene_count; n++) to[n] = from[n];
}

// A stage of the victim, or an earlier stage of a job that ran ahead of it.
static Visit delayed(Search *s, const Schedule *last) {
    Visit at = {last->victim, below(s, s->tasks[s->victim].stage_count)};
    while (chance(s, 0.4)) {
        Int engine = stage_of(s, at.job, at.position)->engine, count = 0;
        const Int *span = at.job->reached_ns + at.position;
        for (const Job *job = last->jobs; job < last->jobs + last->job_count; job++)
            for (Int n = 0; n < job->position; n++) {
                Int end = job->reached_ns[n + 1];
                if (span[0] < end && end < span[1] && stage_of(s, job, n)->engine == engine)
                    if (!below(s, ++count)) at = (Visit){job, below(s, n)};
            }
    }
    return at;
}

// Another job's stage on this engine, which reaches it within about a period of `at_ns`.
static Visit rival(Search *s, const Schedule *last, const Job *own, Int engine, Int at_ns) {
    Visit found = {0, 0};
    Int task = -1, count = 0, nearest = NEVER;
    for (Int t = 0; t < s->task_count; t++)
        for (Int n = 0; n < s->tasks[t].stage_count; n++)
            if (s->tasks[t].stages[n].engine == engine && (t != own->task || chance(s, 0.3)))
                if (!below(s, ++count)) task = t, found.position = n;
    if (task < 0) return found;
    Int period = s->tasks[task].period_ns / s->tasks[task].period_divisor;
    at_ns += below(s, 2 * period) - period * 5 / 4;
    for (Int n = last->first_jobs[task]; n < last->first_jobs[task + 1]; n++) {
        const Job *job = &last->jobs[n];
        if (job == own || job->position < found.position) continue;
        Int gap = job->reached_ns[found.position] - at_ns;
        if (gap < 0) gap = -gap;
        if (gap < nearest) nearest = gap, found.job = job;
    }
    return found;
}

// Moves a task, and each other but `fixed` by this chance. Those on the clock move only together.
static void shift(Search *s, Int *genes, Int task, Int fixed, double others, Int by_ns) {
    int clock_moves = s->tasks[task].clocked;
    for (Int t = 0; t < s->task_count; t++)
        if (s->tasks[t].clocked ? clock_moves : t == task || (t != fixed && chance(s, others)))
            genes[s->tasks[t].first_gene] += by_ns;
}

// Makes a job reach a stage earlier or later, through its delay or an earlier stage's time.
static void trim(Search *s, Int *genes, Visit at, Int by_ns) {
    const Task *task = &s->tasks[at.job->task];
    Int place = task->jitter_ns ? below(s, at.position + 1) : 1 + below(s, at.position);
    Int *gene = &genes[at.job->first_gene + place];
    if (!place) *gene = within(*gene + by_ns, task->jitter_ns);
    if (!place || !at.position) return;
    const Stage *stage = &task->stages[place - 1];
    double room = (double)stage->time_ns * (1 - stage->least) / s->engines[stage->engine].speed;
    if (room < 1) return;
    double share = (double)*gene + (double)by_ns / room * WHOLE;
    *gene = share < 0 ? 0 : share > WHOLE ? WHOLE : (Int)share;
}

// The jobs after this one hurry to this stage, and there take their longest.
static void bunch(Search *s, const Schedule *last, Int *genes, Visit at) {
    const Task *task = &s->tasks[at.job->task];
    const Job *stop = last->jobs + last->first_jobs[at.job->task + 1];
    if (chance(s, 0.5) && !task->clocked) {  // it arrives when it did, but late in its period
        genes[task->first_gene] -= task->jitter_ns - genes[at.job->first_gene];
        genes[at.job->first_gene] = task->jitter_ns;
    }
    for (const Job *job = at.job; job < stop; job++)
        genes[job->first_gene + 1 + at.position] = WHOLE;
    for (Int place = 0; place <= at.position; place++)
        if (chance(s, 0.8))
            for (const Job *job = at.job + chance(s, 0.8); job < stop; job++)
                genes[job->first_gene + place] = 0;
}

// From this moment on, every job hurries to this engine and there takes its longest. That turns a
// backlog elsewhere into a burst.
static void drain(const Search *s, const Schedule *last, Int *genes, Int engine, Int from_ns) {
    for (const Job *job = last->jobs; job < last->jobs + last->job_count; job++) {
        int bound_for_it = 0;
        for (Int n = s->tasks[job->task].stage_count; n-- && job->begun_ns[n] >= from_ns;) {
            int here = stage_of(s, job, n)->engine == engine;
            if (here || (bound_for_it && job != last->victim))
                genes[job->first_gene + 1 + n] = here * WHOLE;
            bound_for_it |= here;
        }
    }
}

// Changes one phase, or the delay or one stage's time in a stretch of one task's jobs.
static void at_random(Search *s, const Schedule *last, Int *genes) {
    const Job *job = chance(s, 0.5) ? delayed(s, last).job : &last->jobs[below(s, last->job_count)];
    Int t = job->task, first = job - last->jobs, stop = first + 1;
    const Task *task = &s->tasks[t];
    if (chance(s, 0.25)) {
        double share = uniform(s) - 0.5, period = (double)(task->period_ns / task->period_divisor);
        if (task->clocked && chance(s, 0.5)) genes[0] += chance(s, 0.5) ? 1 : -1;
        else shift(s, genes, t, -1, 0, (Int)(share * uniform(s) * uniform(s) * 2 * period));
        return;
    }
    if (chance(s, 0.35)) first = last->first_jobs[t];
    if (chance(s, 0.35)) stop = last->first_jobs[t + 1];
    Int place = task->jitter_ns ? below(s, task->stage_count + 1) : 1 + below(s, task->stage_count);
    Int most = place ? WHOLE : task->jitter_ns;
    Int value = chance(s, 0.55) ? most : chance(s, 0.7) ? 0 : below(s, most);
    while (first < stop) genes[last->jobs[first++].first_gene + place] = value;
}

static void step(Search *s, const Schedule *last, Int *genes) {
    Visit at = delayed(s, last);
    const Stage *stage = stage_of(s, at.job, at.position);
    const Engine *engine = &s->engines[stage->engine];
    Int at_ns = (chance(s, 0.15) ? at.job->begun_ns : at.job->reached_ns)[at.position];
    if (chance(s, s->before_ns > 4 * s->after_ns ? 0.1 : 0.01)) {
        Int ago_ns = (Int)(uniform(s) * uniform(s) * (double)s->after_ns);
        return drain(s, last, genes, stage->engine, at_ns - ago_ns);
    }
    Visit other = rival(s, last, at.job, stage->engine, at_ns);
    if (!other.job || chance(s, 0.3)) return at_random(s, last, genes);
    if (chance(s, 0.3)) {
        bunch(s, last, genes, other);
        if (chance(s, 0.4)) return;
    }
    Int from_ns = other.job->reached_ns[other.position];
    if (chance(s, 0.2) && other.job->begun_ns[other.position] != NEVER)
        from_ns = other.job->begun_ns[other.position];
    if (engine->policy != FIFO && !engine->preemptive) {  // any of its segments may block
        const Stage *its = stage_of(s, other.job, other.position);
        Int share = genes[other.job->first_gene + 1 + other.position];
        for (Int n = below(s, its->segment_count); n--;)
            from_ns += (Int)((double)work_ns(its, n, share) / engine->speed);
    }
    Int by_ns = at_ns - from_ns - ((Int)1 << 2 * below(s, 5));
    Int task = other.job->task, own = at.job->task;
    if (task == own || (s->tasks[task].clocked && s->tasks[own].clocked) || chance(s, 0.15))
        return chance(s, 0.6) ? trim(s, genes, other, by_ns) : trim(s, genes, at, -by_ns);
    shift(s, genes, task, own, chance(s, 0.65) ? 0 : chance(s, 0.6) ? 1 : 0.5, by_ns);
}

// The age at which this task's first job ahead of the victim's visit reached its stage.
static Int age_ahead(const Schedule *last, Int task, Int position, const Int *visit) {
    const Job *job = last->jobs + last->first_jobs[task];
    for (; job < last->jobs + last->first_jobs[task + 1]; job++) {
        const Int *span = job->reached_ns + position;
        if (span[1] > visit[0]) return span[1] < visit[1] ? span[0] - job->start_ns : 0;
    }
    return 0;
}

// The work that its rivals' lateness would put ahead of the victim, if jobs came as a steady flow.
// A response grows only by whole jobs, and so gives the search no slope towards the next.
static double pressure(const Search *s, const Schedule *last) {
    const Job *victim = last->victim;
    double sum = 0;
    for (Int t = 0; t < s->task_count; t++) {
        const Task *task = &s->tasks[t];
        for (Int n = 0; n < task->stage_count; n++) {
            Int oldest = 0;
            for (Int k = 0; k < victim->position; k++) {
                if (stage_of(s, victim, k)->engine != task->stages[n].engine) continue;
                Int age = age_ahead(last, t, n, victim->reached_ns + k);
                if (age > oldest) oldest = age;
            }
            double jobs = (double)oldest * (double)task->period_divisor / (double)task->period_ns;
            sum += jobs * (double)task->stages[n].time_ns;
        }
    }
    return sum;
}

// Every stage takes its longest. Jobs come late up to the victim's, and early after it.
static void begin(Search *s, Int *genes) {
    const Task *victim = &s->tasks[s->victim];
    genes[0] = victim->clocked ? below(s, 1000) : 0;
    genes[victim->first_gene] = victim->offset_ns;
    Int now = start_ns(victim, genes, genes[0]) + victim->jitter_ns;
    for (const Task *task = s->tasks; task < s->tasks + s->task_count; task++) {
        Int period = task->period_ns / task->period_divisor;
        genes[task->first_gene] = task->offset_ns;
        if (task != victim && !task->clocked)
            genes[task->first_gene] = now - task->jitter_ns - below(s, period);
        Int first = floored(now - s->before_ns - genes[task->first_gene], period);
        for (Int number = first; number < first + task->slots; number++) {
            Int *gene = &genes[slot(task, number)];
            *gene = start_ns(task, genes, number) + task->jitter_ns <= now ? task->jitter_ns : 0;
            for (Int n = 0; n < task->stage_count; n++) *++gene = WHOLE;
        }
    }
}

// Anneals until a response is over `goal_ns` or the segments are spent. Returns the latest
// response, and leaves its jobs and genes first in their arrays.
Int camshaft_worst_case(Search *s, Int goal_ns) {
    Int *best = s->genes, *current = best + s->gene_count, *trial = current + s->gene_count;
    Int first_jobs[2][s->task_count + 1], latest = 0;
    Schedule both[2] = {
        {s->jobs, 0, s->times, first_jobs[0], 0},
        {s->jobs + s->most_jobs, 0, s->times + s->most_times, first_jobs[1], 0},
    };
    do {
        Int kept = 0;
        double score = 0, pull = PULL * uniform(s);
        begin(s, trial);
        for (Int n = 0; n < STEPS && (!n || s->segments_left > 0); n++) {
            Int budget = s->segments_left, found = simulate(s, trial, &both[!kept]);
            // A try that ends early has still released all its jobs.
            if (budget - s->segments_left < both[!kept].job_count)
                s->segments_left = budget - both[!kept].job_count;
            if (found > latest) latest = found, copy(s, trial, best);
            if (latest >= s->after_ns) break;
            double allowed = WARMTH * uniform(s) * uniform(s) * (double)(STEPS - n) / STEPS;
            double worth = (double)found + pull * pressure(s, &both[!kept]);
            if (worth >= score * (1 - allowed))
                score = worth, kept = !kept, copy(s, trial, current);
            copy(s, current, trial);
            do step(s, &both[kept], trial);
            while (chance(s, 0.2));
        }
    } while (latest <= goal_ns && latest < s->after_ns && s->segments_left > 0);
    simulate(s, best, &both[0]);
    s->job_count = both[0].job_count;
    return latest;
}
