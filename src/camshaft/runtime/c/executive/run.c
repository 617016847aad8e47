/* The example program: it executes an ECU's plan on raw files. `run --help` lists its options. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "camshaft_ecu.h"
#include "run_options.h"
#include "run_report.h"

extern const camshaft_plan CAMSHAFT_PLAN;
extern const camshaft_own_stage camshaft_own_stages[];
static const camshaft_plan *const plan = &CAMSHAFT_PLAN;

enum { PATH_BYTES = 4096, POLL_NS = 100000000, PROGRESS_NS = 1000000000, LEAD_NS = 5000000 };
enum { SPARE_FRAMES = 14 };

/* The frames of one input, which its task's jobs take in turn. */
typedef struct {
    int task, model, position;
    char *frames;
    size_t count;
} feed;

static feed *feeds;
static int feed_count;
static char message[CAMSHAFT_MESSAGE_BYTES], path[PATH_BYTES];
static volatile sig_atomic_t interrupted;

static int failed(const char *said) {
    complain("");
    for (; *said; said++) print_char((unsigned char)*said < ' ' ? '?' : *said);
    return print("\n"), FAILED;
}

static int bad_file(const char *name, const char *words) {
    complain("The file "), print_quoted(name), print(words), print("\n");
    return BAD_INPUT;
}

/* ---- Inputs --------------------------------------------------------------------------------- */

static const camshaft_plan_model *model_of(const feed *from) {
    return &plan->tasks[from->task].models[from->model];
}

static int buffer_of(const feed *from) {
    return model_of(from)->model->inputs.items[from->position];
}
static size_t bytes_of(const feed *from) {
    return model_of(from)->model->buffers[buffer_of(from)].bytes;
}

/* State and fills need no file, and nor does an earlier model's output. */
static int needs_file(const feed *from) {
    const camshaft_plan_model *planned = model_of(from);
    for (int i = 0; i < planned->link_count; i++)
        if (planned->links[i].input == buffer_of(from)) return 0;
    return planned->model->buffers[buffer_of(from)].home == CAMSHAFT_CALLER;
}

/* Fills `feeds` unless that is NULL, and gives their count. */
static int list_feeds(void) {
    int count = 0;
    for (feed at = {0}; at.task < plan->task_count; at.task++)
        for (at.model = 0; at.model < plan->tasks[at.task].model_count; at.model++)
            for (at.position = 0; at.position < model_of(&at)->model->inputs.count; at.position++) {
                if (feeds && needs_file(&at)) feeds[count] = at;
                count += needs_file(&at);
            }
    return count;
}

static void print_feed(const feed *from) {
    const camshaft_buffer *buffer = &model_of(from)->model->buffers[buffer_of(from)];
    print_quoted(buffer->name), print(" of "), print(model_of(from)->label), print(", ");
    print(buffer->type), print(", "), print_count(buffer->bytes), print(" bytes a frame\n");
}

static void print_feeds(void) {
    for (int i = 0; i < feed_count; i++) PRINTF("  %d: ", i), print_feed(&feeds[i]);
}

static int load(feed *into, const char *name) {
    struct stat about;
    if (stat(name, &about)) return bad_file(name, " cannot be read.");
    if (!S_ISREG(about.st_mode)) return bad_file(name, " is not a regular file.");
    const size_t size = (size_t)about.st_size;
    if (!size || size % bytes_of(into)) {
        complain("The file "), print_quoted(name), print(" has "), print_count(size);
        print(" bytes, which are not whole frames of the input "), print_feed(into);
        return BAD_INPUT;
    }
    if (!(into->frames = system_reserve(size))) return failed("There is not enough memory.");
    FILE *file = fopen(name, "rb");
    into->count = file ? fread(into->frames, bytes_of(into), size / bytes_of(into), file) : 0;
    if (file) fclose(file);
    return into->count == size / bytes_of(into) ? DONE : bad_file(name, " cannot be read.");
}

static int load_all(void) {
    if (options.file_count && options.file_count != feed_count) {
        complain("Give a raw file for each input, or none: "), print_count(feed_count);
        print(", not "), print_count(options.file_count), print(". See run --help.\n"),
            print_feeds();
        return BAD_INPUT;
    }
    int status = DONE;
    for (int i = 0; i < feed_count && !status; i++) {
        snprintf(path, sizeof path, "%s/data/samples/%s_%d.raw", system_folder(),
                 model_of(&feeds[i])->model->name, feeds[i].position);
        status = load(&feeds[i], options.file_count ? options.files[i] : path);
    }
    return status;
}

static void bind_inputs(camshaft_frame *frame, void *unused) {
    (void)unused;
    for (const feed *from = feeds; from < feeds + feed_count; from++)
        if (from->task == frame->task)
            camshaft_bind(&frame->models[from->model], buffer_of(from),
                          from->frames + frame->number % from->count * bytes_of(from),
                          bytes_of(from));
}

/* ---- Outputs -------------------------------------------------------------------------------- */

static int write_buffer(const camshaft_job *job, int buffer, const char *label, const char *name) {
    const int length = snprintf(path, sizeof path, "%s/%s/%s.raw", options.output, label, name);
    for (char *c = path + 1; *c; c++)
        if (*c == '/') *c = 0, system_make_folder(path), *c = '/';
    const int file = length < PATH_BYTES ? system_open(path, 1) : -1;
    if (file >= 0) {
        const size_t bytes = job->session->model->buffers[buffer].bytes;
        const int status = write_all(file, camshaft_data(job, buffer), bytes);
        if (system_close(file) >= 0 && !status) return DONE;
    }
    return bad_file(path, " cannot be written.");
}

static int write_outputs(const camshaft_frame *frame) {
    int status = DONE;
    for (int m = 0; frame && m < plan->tasks[frame->task].model_count; m++) {
        const camshaft_plan_model *planned = &plan->tasks[frame->task].models[m];
        const camshaft_model *model = planned->model;
        char name[32];
        for (int i = 0; i < model->outputs.count && !status; i++) {
            snprintf(name, sizeof name, "output-%d", i);
            status = write_buffer(&frame->models[m], model->outputs.items[i], planned->label, name);
        }
        for (int i = 0; i < model->results.count && !status; i++) {
            const int buffer = model->results.items[i];
            status = write_buffer(&frame->models[m], buffer, planned->label,
                                  model->buffers[buffer].name);
        }
    }
    return status;
}

/* ---- Running -------------------------------------------------------------------------------- */

static void interrupt(int number) { interrupted = number; }

static int follow_temperature(camshaft_ecu *ecu) {
    FILE *file = fopen(options.temperature, "r");
    long millidegrees;
    char more;
    const int read = file && fscanf(file, "%ld %c", &millidegrees, &more) == 1;
    if (file) fclose(file);
    if (read) camshaft_ecu_set_temperature(ecu, millidegrees / 1e3);
    return read;
}

static void print_frames(camshaft_ecu *ecu, uint64_t origin_ns, uint64_t until_ns) {
    for (camshaft_frame *frame; (frame = camshaft_ecu_take(ecu, until_ns));) {
        if (!frame->status) print_frame(plan, frame, options.checksums);
        if (camshaft_ecu_clock_ns() - origin_ns >= until_ns && until_ns) break;
    }
}

/* A sensor that cannot be read for a while leaves the level as it is. */
static void watch(camshaft_ecu *ecu, uint64_t origin_ns) {
    uint64_t progress_ns = PROGRESS_NS;
    const camshaft_ecu_counters *seen = camshaft_ecu_read(ecu);
    while (seen->elapsed_ns < options.duration_ns &&
           !(*seen->failure || interrupted || printing_failed)) {
        if (options.progress && seen->elapsed_ns >= progress_ns)
            print_document(plan, seen, "running"), progress_ns = seen->elapsed_ns + PROGRESS_NS;
        uint64_t until_ns = (seen->elapsed_ns / POLL_NS + 1) * POLL_NS;
        if (until_ns > options.duration_ns) until_ns = options.duration_ns;
        if (options.stream) print_frames(ecu, origin_ns, until_ns);
        const uint64_t clock_ns = camshaft_ecu_clock_ns();
        if (clock_ns < origin_ns + until_ns) system_sleep_ns(origin_ns + until_ns - clock_ns);
        if (options.temperature) follow_temperature(ecu);
        seen = camshaft_ecu_read(ecu);
    }
}

/* Under a real-time policy, printing would otherwise keep a processor from a stage. */
static void go_below_the_stages(void) {
    int policy;
    struct sched_param own;
    pthread_getschedparam(pthread_self(), &policy, &own);
    if (own.sched_priority > sched_get_priority_min(policy))
        pthread_setschedprio(pthread_self(), own.sched_priority - 1);
}

static void tell_lost_lines(const camshaft_ecu_counters *seen) {
    unsigned long long lost = 0;
    for (int i = 0; i < plan->task_count; i++) lost += seen->tasks[i].untaken;
    if (lost) fprintf(stderr, "The stream lacks %llu jobs, as it fell behind them.\n", lost);
}

static int execute(camshaft_ecu *ecu) {
    camshaft_ecu_set_level(ecu, options.level);
    if (options.temperature && !follow_temperature(ecu))
        return bad_file(options.temperature, " does not hold a whole number of millidegrees.");
    if (camshaft_ecu_warm(ecu, message)) return failed(message);
    signal(SIGINT, interrupt), signal(SIGTERM, interrupt);
    const uint64_t origin_ns = camshaft_ecu_clock_ns() + LEAD_NS;
    if (camshaft_ecu_start(ecu, origin_ns, message)) return failed(message);
    go_below_the_stages(), watch(ecu, origin_ns);
    camshaft_ecu_stop(ecu);
    if (options.stream) print_frames(ecu, origin_ns, 0);
    const camshaft_ecu_counters *seen = camshaft_ecu_read(ecu);
    if (*seen->failure) return failed(seen->failure);
    if (options.stream) tell_lost_lines(seen);
    for (int i = 0; options.output && i < plan->task_count; i++)
        if (write_outputs(camshaft_ecu_newest(ecu, i))) return BAD_INPUT;
    if (options.json || options.progress)
        print_document(plan, seen, interrupted ? "interrupted" : "ended");
    else if (!options.stream) print_tables(plan, seen);
    return interrupted ? INTERRUPTED : printing_failed || missed_in_all(plan, seen) ? FAILED : DONE;
}

int main(int count, char **words) {
    int status = read_options(plan, count, words);
    if (status) return status;
    feed_count = list_feeds();
    if (!(feeds = system_reserve(feed_count * sizeof *feeds)))
        return failed("There is not enough memory.");
    list_feeds();
    if (options.help) {
        print(USAGE), print("\nLevels:\n");
        for (int i = 0; i < plan->level_count; i++)
            PRINTF("  %d: ", i), print_quoted(plan->levels[i].point), print("\n");
        print("Inputs:\n"), print_feeds();
        return DONE;
    }
    if ((status = load_all())) return status;
    const camshaft_ecu_options given = {.feed = bind_inputs,
                                        .own_stages = camshaft_own_stages,
                                        .cores = options.cores,
                                        .folder = system_folder(),
                                        .spare_frames = options.stream ? SPARE_FRAMES : 0,
                                        .outputs = options.output || options.checksums,
                                        .jitter = 1};
    camshaft_ecu *ecu = camshaft_ecu_open(plan, &given, message);
    if (!ecu) return failed(message);
    status = execute(ecu);
    camshaft_ecu_close(ecu);
    return status;
}
