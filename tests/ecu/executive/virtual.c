/* The executive on a clock that is only a number, in place of threads.c.

   virtual PLAN UNTIL_NS [AT_NS LEVEL]... prints a line for each job, and then for each task. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "ecu_state.h"

extern const camshaft_plan *const plans[];

int camshaft_ecu_make_threads(camshaft_ecu *ecu) { return !ecu; }
void camshaft_ecu_end_threads(camshaft_ecu *ecu) { (void)ecu; }
void camshaft_ecu_resume(camshaft_ecu *ecu, int stage) { (void)ecu, (void)stage, abort(); }
void camshaft_ecu_suspend(camshaft_ecu *ecu, int stage) { (void)ecu, (void)stage, abort(); }

static void print_jobs(camshaft_ecu *ecu) {
    for (camshaft_frame *x; (x = camshaft_ecu_lend(ecu, camshaft_ecu_oldest_untaken(ecu)));) {
        printf("job %d %" PRIu64 " %" PRIu64, x->task, x->period_start_ns, x->response_ns);
        for (int i = 0; i < ecu->plan->tasks[x->task].stage_count; i++)
            printf(" %" PRIu64, x->stages[i].start_ns);
        printf("\n");
    }
}

int main(int count, char **words) {
    char message[CAMSHAFT_MESSAGE_BYTES];
    const camshaft_plan *plan = plans[atoi(words[1])];
    camshaft_ecu *ecu = camshaft_ecu_open(plan, NULL, message);
    const uint64_t until_ns = atoll(words[2]);
    int word = 3;
    for (uint64_t now_ns = 0; now_ns <= until_ns; print_jobs(ecu)) {
        camshaft_ecu_pass_time(ecu, now_ns);
        if (word < count && now_ns >= (uint64_t)atoll(words[word]))
            camshaft_ecu_switch_mode(ecu, &plan->levels[atoi(words[word + 1])]), word += 2;
        now_ns = camshaft_ecu_dispatch(ecu);
    }
    camshaft_ecu_pass_time(ecu, until_ns), camshaft_ecu_copy_counters(ecu);
    for (int i = 0; i < plan->task_count; i++) {
        const camshaft_task_counters x = ecu->read.tasks[i];
        printf("task %d %" PRIu64 " %" PRIu64 " %" PRIu64, i, x.missed, x.skipped, x.over_bound);
        printf(" %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", x.p50_ns, x.p90_ns, x.p99_ns);
    }
    camshaft_ecu_close(ecu);
}
