/* The executive on POSIX threads: one for the clock, and one for each stage that has code.

   A preempted stage waits in a signal's handler. So it stops at any instruction, under any policy,
   and the program needs no privilege. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "ecu_state.h"

enum { SUSPEND = SIGUSR1, RESUME = SIGUSR2, STACK_BYTES = 8 << 20 };

typedef struct {
    camshaft_ecu *ecu;
    int stage, started, in_segment;
    atomic_int suspended;
    pthread_t thread;
    pthread_cond_t woken;
} worker;

struct ecu_threads {
    pthread_mutex_t lock;
    pthread_cond_t sooner, ended; /* for the clock's thread, and for the caller's */
    enum { OPEN, RUNNING, STOPPED } state;
    uint64_t origin_ns, alarm_ns;
    pthread_t clock;
    int clock_started, taking;
    worker *workers;
};

static _Thread_local worker *self;

uint64_t camshaft_ecu_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void lock(camshaft_ecu *ecu) { pthread_mutex_lock(&ecu->threads->lock); }
static void unlock(camshaft_ecu *ecu) { pthread_mutex_unlock(&ecu->threads->lock); }

/* Gives whether the time has come. */
static int wait_until(struct ecu_threads *threads, pthread_cond_t *event, uint64_t until_ns) {
    if (until_ns == CAMSHAFT_NEVER) return pthread_cond_wait(event, &threads->lock);
    const uint64_t clock_ns = threads->origin_ns + until_ns;
    const struct timespec time = {clock_ns / 1000000000, clock_ns % 1000000000};
    return pthread_cond_timedwait(event, &threads->lock, &time);
}

/* Brings the plan up to this moment, at which the segment of the stage `ended` does, unless -1. */
static void update(camshaft_ecu *ecu, int ended) {
    struct ecu_threads *threads = ecu->threads;
    const uint64_t clock_ns = camshaft_ecu_clock_ns(), alarm_ns = threads->alarm_ns;
    if (threads->state != RUNNING || clock_ns < threads->origin_ns) return;
    camshaft_ecu_pass_time(ecu, clock_ns - threads->origin_ns);
    if (ended >= 0) camshaft_ecu_end_segment(ecu, ended);
    threads->alarm_ns = camshaft_ecu_dispatch(ecu);
    if (threads->alarm_ns < alarm_ns) pthread_cond_signal(&threads->sooner);
    if (threads->taking && camshaft_ecu_oldest_untaken(ecu)) pthread_cond_signal(&threads->ended);
}

static void *keep_time(void *given) {
    camshaft_ecu *ecu = given;
    struct ecu_threads *threads = ecu->threads;
#ifdef __linux__
    prctl(PR_SET_TIMERSLACK, 1); /* a timer would otherwise be 50 us late */
#endif
    lock(ecu);
    while (threads->state == RUNNING)
        if (wait_until(threads, &threads->sooner, threads->alarm_ns)) update(ecu, -1);
    return unlock(ecu), NULL;
}

/* ---- The stages' threads -------------------------------------------------------------------- */

static void on_signal(int number) {
    const int error = errno;
    sigset_t all_but_resume;
    sigfillset(&all_but_resume), sigdelset(&all_but_resume, RESUME);
    while (number == SUSPEND && self && self->suspended) sigsuspend(&all_but_resume);
    errno = error;
}

void camshaft_ecu_suspend(camshaft_ecu *ecu, int stage) {
    worker *each = &ecu->threads->workers[stage];
    each->suspended = 1;
    pthread_kill(each->thread, SUSPEND);
}

void camshaft_ecu_resume(camshaft_ecu *ecu, int stage) {
    worker *each = &ecu->threads->workers[stage];
    if (atomic_exchange(&each->suspended, 0)) pthread_kill(each->thread, RESUME);
    each->in_segment = 1, pthread_cond_signal(&each->woken);
}

/* It heeds SUSPEND only while it works, and so never while it has the lock. */
static void *work(void *given) {
    camshaft_ecu *ecu = (self = given)->ecu;
    sigset_t suspend;
    sigemptyset(&suspend), sigaddset(&suspend, SUSPEND);
    lock(ecu);
    while (ecu->threads->state != STOPPED) {
        if (!self->in_segment) {
            pthread_cond_wait(&self->woken, &ecu->threads->lock);
            continue;
        }
        camshaft_frame *frame = &job_at(ecu, self->stage)->frame->frame;
        const int segment = ecu->stages[self->stage].segment, failed = frame->status;
        camshaft_job step = {0};
        unlock(ecu);
        pthread_sigmask(SIG_UNBLOCK, &suspend, NULL);
        const int status = failed ? 0 : camshaft_ecu_work(ecu, self->stage, segment, frame, &step);
        pthread_sigmask(SIG_BLOCK, &suspend, NULL);
        lock(ecu);
        self->in_segment = 0, self->suspended = 0;
        camshaft_ecu_count_segment(ecu, self->stage, status, &step);
        update(ecu, self->stage);
    }
    return unlock(ecu), NULL;
}

/* ---- Starting and stopping ------------------------------------------------------------------ */

int camshaft_ecu_make_threads(camshaft_ecu *ecu) {
    struct ecu_threads *threads = camshaft_ecu_reserve(ecu, sizeof *threads);
    worker *workers = camshaft_ecu_reserve(ecu, ecu->plan->stage_count * sizeof *workers);
    if (!threads || !workers) return CAMSHAFT_BAD_MEMORY;
    pthread_mutexattr_t inheriting;
    pthread_condattr_t monotonic;
    pthread_mutexattr_init(&inheriting), pthread_condattr_init(&monotonic);
    pthread_mutexattr_setprotocol(&inheriting, PTHREAD_PRIO_INHERIT);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    if (pthread_mutex_init(&threads->lock, &inheriting)) pthread_mutex_init(&threads->lock, NULL);
    pthread_cond_init(&threads->sooner, &monotonic), pthread_cond_init(&threads->ended, &monotonic);
    pthread_mutexattr_destroy(&inheriting), pthread_condattr_destroy(&monotonic);
    for (int i = 0; i < ecu->plan->stage_count; i++)
        workers[i].ecu = ecu, workers[i].stage = i, pthread_cond_init(&workers[i].woken, NULL);
    threads->workers = workers, ecu->threads = threads;
    return 0;
}

static int keep_on_core(pthread_t thread, int core) {
#ifdef __linux__
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(core, &only);
    return pthread_setaffinity_np(thread, sizeof only, &only);
#else
    return (void)thread, (void)core, ENOTSUP;
#endif
}

static int start_threads(camshaft_ecu *ecu, const pthread_attr_t *attributes, char *message) {
    struct ecu_threads *threads = ecu->threads;
    int error = 0;
    for (int i = 0; i < ecu->plan->stage_count && !error; i++) {
        worker *each = &threads->workers[i];
        const int core = ecu->options.cores ? ecu->options.cores[ecu->plan->stages[i].engine] : -1;
        if (ecu->stages[i].counters.stand_in) continue;
        each->started = !(error = pthread_create(&each->thread, attributes, work, each));
        if (error || core < 0 || !keep_on_core(each->thread, core)) continue;
        snprintf(message, CAMSHAFT_MESSAGE_BYTES, "No thread can be kept on processor %d.", core);
        return CAMSHAFT_FAILED;
    }
    if (error || (error = pthread_create(&threads->clock, attributes, keep_time, ecu))) {
        snprintf(message, CAMSHAFT_MESSAGE_BYTES, "A thread does not start: %s.", strerror(error));
        return CAMSHAFT_FAILED;
    }
    threads->clock_started = 1;
    int policy;
    struct sched_param own;
    pthread_getschedparam(pthread_self(), &policy, &own);
    if (policy == SCHED_FIFO || policy == SCHED_RR)
        pthread_setschedprio(threads->clock, own.sched_priority + 1);
    return 0;
}

int camshaft_ecu_start(camshaft_ecu *ecu, uint64_t clock_ns, char message[CAMSHAFT_MESSAGE_BYTES]) {
    struct sigaction action = {.sa_flags = SA_RESTART};
    action.sa_handler = on_signal, sigfillset(&action.sa_mask);
    sigaction(SUSPEND, &action, NULL), sigaction(RESUME, &action, NULL);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes), pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t blocked = action.sa_mask, before; /* the threads leave the caller's signals to it */
    sigdelset(&blocked, SIGSEGV), sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL), sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    lock(ecu);
    ecu->threads->origin_ns = clock_ns, ecu->threads->state = RUNNING;
    const int status = start_threads(ecu, &attributes, message);
    if (status) ecu->threads->state = STOPPED;
    unlock(ecu);
    pthread_sigmask(SIG_SETMASK, &before, NULL), pthread_attr_destroy(&attributes);
    return status;
}

void camshaft_ecu_stop(camshaft_ecu *ecu) {
    struct ecu_threads *threads = ecu->threads;
    lock(ecu);
    update(ecu, -1);
    threads->state = STOPPED, pthread_cond_signal(&threads->sooner);
    for (int i = 0; i < ecu->plan->stage_count; i++)
        if (threads->workers[i].started) camshaft_ecu_resume(ecu, i);
    unlock(ecu);
    if (threads->clock_started) pthread_join(threads->clock, NULL), threads->clock_started = 0;
    for (worker *each = threads->workers; each < threads->workers + ecu->plan->stage_count; each++)
        if (each->started) pthread_join(each->thread, NULL), each->started = 0;
}

void camshaft_ecu_end_threads(camshaft_ecu *ecu) {
    struct ecu_threads *threads = ecu->threads;
    if (!threads) return;
    camshaft_ecu_stop(ecu);
    for (int i = 0; i < ecu->plan->stage_count; i++)
        pthread_cond_destroy(&threads->workers[i].woken);
    pthread_cond_destroy(&threads->sooner), pthread_cond_destroy(&threads->ended);
    pthread_mutex_destroy(&threads->lock);
}

/* ---- For the caller's thread ---------------------------------------------------------------- */

camshaft_frame *camshaft_ecu_take(camshaft_ecu *ecu, uint64_t until_ns) {
    struct ecu_threads *threads = ecu->threads;
    lock(ecu);
    camshaft_ecu_lend(ecu, NULL);
    for (threads->taking = 1; threads->state == RUNNING && !camshaft_ecu_oldest_untaken(ecu);)
        if (wait_until(threads, &threads->ended, until_ns)) break;
    threads->taking = 0;
    camshaft_frame *frame = camshaft_ecu_lend(ecu, camshaft_ecu_oldest_untaken(ecu));
    return unlock(ecu), frame;
}

camshaft_frame *camshaft_ecu_newest(camshaft_ecu *ecu, int task) {
    if (task < 0 || task >= ecu->plan->task_count) return NULL;
    lock(ecu);
    camshaft_frame *frame = camshaft_ecu_lend(ecu, ecu->tasks[task].newest);
    return unlock(ecu), frame;
}

int camshaft_ecu_set_level(camshaft_ecu *ecu, int level) {
    if (level < 0 || level >= ecu->plan->level_count) return CAMSHAFT_FAILED;
    if (ecu->mode == &ecu->plan->levels[level]) return 0; /* only this thread changes it */
    lock(ecu);
    update(ecu, -1), camshaft_ecu_switch_mode(ecu, &ecu->plan->levels[level]), update(ecu, -1);
    return unlock(ecu), 0;
}

void camshaft_ecu_set_temperature(camshaft_ecu *ecu, double celsius) {
    const camshaft_mode *levels = ecu->plan->levels;
    int level = (int)(ecu->mode - levels);
    while (level && celsius < levels[level].release_c) level--;
    while (level + 1 < ecu->plan->level_count && celsius >= levels[level + 1].trip_c) level++;
    camshaft_ecu_set_level(ecu, level);
}

const camshaft_ecu_counters *camshaft_ecu_read(camshaft_ecu *ecu) {
    lock(ecu);
    update(ecu, -1), camshaft_ecu_copy_counters(ecu);
    return unlock(ecu), &ecu->read;
}
