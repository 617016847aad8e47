/* A user's program, which checks what the API promises. It writes one output for each frame. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "track_model.h"

static _Alignas(CAMSHAFT_ALIGNMENT) char memory[TRACK_SESSION_BYTES], rooms[2][TRACK_JOB_BYTES];
static float image[TRACK_INPUT_0_BYTES / sizeof(float)];
static float picked[TRACK_OUTPUT_1_BYTES / sizeof(float)];
static int64_t picks[TRACK_INPUT_2_BYTES / sizeof(int64_t)];

static uint64_t ticks(void) {
    static uint64_t count;
    return ++count;
}

static void start(camshaft_job *job, camshaft_session *session, char *room) {
    assert(camshaft_init_job(job, session, room, 1) == CAMSHAFT_BAD_MEMORY);
    assert(!camshaft_init_job(job, session, room, TRACK_JOB_BYTES));
    assert(camshaft_run(job) == CAMSHAFT_NOT_BOUND);
    assert(!camshaft_bind(job, TRACK_INPUT_0, image, sizeof image));
    assert(camshaft_bind(job, TRACK_INPUT_0, image, sizeof image - 4) == CAMSHAFT_BAD_SIZE);
    assert(camshaft_run(job) == CAMSHAFT_NOT_BOUND);
    assert(camshaft_bind(job, TRACK_INPUT_0, (char *)image + 1, sizeof image) ==
           CAMSHAFT_BAD_MEMORY);
    assert(camshaft_bind(job, TRACK_INPUT_1, image, TRACK_INPUT_1_BYTES) == CAMSHAFT_BAD_BUFFER);
    assert(camshaft_bind(job, 1000, image, sizeof image) == CAMSHAFT_BAD_BUFFER);
    assert(!camshaft_bind(job, TRACK_INPUT_0, image, sizeof image));
    assert(!camshaft_bind(job, TRACK_INPUT_2, picks, sizeof picks));
    assert(!camshaft_bind(job, TRACK_OUTPUT_1, picked, sizeof picked));
    assert(camshaft_data(job, TRACK_INPUT_2) == picks && !camshaft_data(job, TRACK_OUTPUT_0));
}

int main(void) {
    camshaft_session session;
    camshaft_job first, second;
    const camshaft_options options = {.now_ns = ticks, .deadline_ns = 1};
    assert(fread(image, sizeof image, 1, stdin) && fread(picks, sizeof picks, 1, stdin));
    assert(camshaft_open(&session, &track_model, memory + 1, sizeof memory, NULL) ==
           CAMSHAFT_BAD_MEMORY);
    assert(!camshaft_open(&session, &track_model, memory, sizeof memory, &options));
    start(&first, &session, rooms[0]);
    start(&second, &session, rooms[1]);
    assert(session.frames.count == 0);

    assert(!camshaft_prepare(&first) && !camshaft_prepare(&second) && !camshaft_run(&first));
    fwrite(picked, sizeof picked, 1, stdout);
    do assert(!camshaft_step(&second));
    while (second.next);
    fwrite(picked, sizeof picked, 1, stdout);
    camshaft_reset(&session);
    assert(!camshaft_run(&second));
    fwrite(picked, sizeof picked, 1, stdout);

    uint64_t runs = 0;
    for (int i = 0; i < track_model.stage_count; i++) runs += session.stages[i].count;
    assert(session.frames.count == 3 && session.missed == 3 && second.flags == CAMSHAFT_LATE);
    assert(session.busy_ns[0] == runs && runs < 3u * track_model.stage_count);
    assert(strstr(camshaft_message(CAMSHAFT_BAD_SIZE), "size"));
    camshaft_close(&session);
    return 0;
}
