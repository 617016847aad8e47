/* The example program: it runs a deployed model on raw files. `run --help` lists its options. */
#include "camshaft.h"
#include "options.h"
#include "report.h"

extern const camshaft_model CAMSHAFT_MODEL;
static const camshaft_model *const model = &CAMSHAFT_MODEL;

enum { END = -1 }; /* of the frames */
enum { PATH_BYTES = 4096 };

typedef struct {
    const char *path;
    int buffer, file; /* the file is negative while it is closed */
    char *state;      /* the file's content, where that takes the fed-back state's place */
} feed;

static camshaft_session session;
static camshaft_job jobs[2];
static feed *feeds;
static long frames_read, plays;
static uint64_t origin_ns;

static camshaft_list inputs(void) { return options.ports ? model->input_ports : model->inputs; }
static camshaft_list outputs(void) { return options.ports ? model->output_ports : model->outputs; }
static int is_state(int buffer) { return model->buffers[buffer].home == CAMSHAFT_STATE; }

static int is_filled(int buffer) {
    return !options.ports && model->buffers[buffer].home == CAMSHAFT_JOB;
}

static void print_buffer(int index) {
    const camshaft_buffer *buffer = &model->buffers[index];
    print_quoted(buffer->name), print(", "), print(buffer->type), print(", ");
    print_count(buffer->bytes), print(" bytes");
}

static void list_buffers(const char *title, camshaft_list list, int are_inputs) {
    print(title);
    for (int i = 0; i < list.count; i++) {
        print("  "), print_count(i), print(": "), print_buffer(list.items[i]);
        if (is_state(list.items[i])) print("; without its file, it is fed back");
        if (are_inputs && is_filled(list.items[i])) print("; without its file, it has its fill");
        print("\n");
    }
}

static int failed(int status, const char *message) {
    complain(*message ? message : camshaft_message(status)), print("\n");
    return FAILED;
}

static int out_of_memory(void) { return failed(0, "There is not enough memory."); }

/* ---- Reading frames ------------------------------------------------------------------------- */

/* There is a file for each input, or for each that needs one. A stream takes none for its state. */
static int match_files(void) {
    const camshaft_list all = inputs();
    int states = 0, fills = 0;
    for (int i = 0; i < all.count; i++)
        states += is_state(all.items[i]), fills += is_filled(all.items[i]);
    const int count = all.count - states - fills;
    const int with_state = options.file_count == all.count && !options.stream;
    const int with_fills = with_state || options.file_count == count + fills;
    if (!with_fills && options.file_count != count) {
        complain("Give one raw file for each input: "), print_count(count), print(", not ");
        print_count(options.file_count), list_buffers(". See run --help.\n", all, 1);
        return BAD_INPUT;
    }
    if (!(feeds = system_reserve(all.count * sizeof *feeds))) return out_of_memory();
    for (int i = 0, used = 0; i < all.count; i++)
        if (is_state(all.items[i]) ? with_state : with_fills || !is_filled(all.items[i]))
            feeds[used] = (feed){options.files[used], all.items[i], -1, NULL}, used++;
    return DONE;
}

/* A second thread may be the reader, so its fault is kept for the first to tell. */
static struct {
    const feed *from;
    const char *words;
    int64_t bytes; /* negative if the size is not at fault */
} fault;

static int bad_file(const feed *from, const char *words, int64_t bytes) {
    fault.from = from, fault.words = words, fault.bytes = bytes;
    return BAD_INPUT;
}

static int tell_fault(void) {
    complain("The file "), print_quoted(fault.from->path), print(fault.words);
    if (fault.bytes >= 0) {
        print_count(fault.bytes), print(" bytes, which is the wrong size for the input ");
        print_buffer(fault.from->buffer);
    }
    for (int i = 0; i < model->input_ports.count && !options.ports; i++)
        if ((int64_t)model->buffers[model->input_ports.items[i]].bytes == fault.bytes) {
            print(". If it is a test vector, add --ports");
            break;
        }
    print(".\n");
    return BAD_INPUT;
}

/* Gives how many bytes it read, which is fewer only at the end, or a negative number. */
static long read_bytes(int file, char *bytes, size_t count) {
    size_t done = 0;
    for (long got = 1; got && done < count; done += got)
        if ((got = system_read(file, bytes + done, count - done)) < 0) return got;
    return done;
}

/* Counts on for a while only, as a device has no end. */
static int require_end(const feed *from, uint64_t bytes) {
    static char rest[4096];
    uint64_t more = 0;
    long got = 0;
    while (more < 1 << 26 && (got = read_bytes(from->file, rest, sizeof rest)) > 0) more += got;
    return more ? bad_file(from, got > 0 ? " has at least " : " has ", bytes + more) : DONE;
}

static int read_frame(camshaft_job *job) {
    const feed *ended = NULL;
    int going_on = 0;
    for (feed *from = feeds; from < feeds + options.file_count; from++) {
        const size_t bytes = model->buffers[from->buffer].bytes;
        const int opening = from->file < 0;
        if (opening) from->file = system_open(from->path, 0);
        char *room = from->state ? from->state : camshaft_data(job, from->buffer);
        const long got = from->file < 0 ? -1 : read_bytes(from->file, room, bytes);
        if (got < 0) return bad_file(from, " cannot be read", -1);
        if (!got && !opening) ended = from;
        else if ((size_t)got < bytes) return bad_file(from, opening ? " has " : " ends in ", got);
        else if (!options.stream && require_end(from, bytes)) return BAD_INPUT;
        else going_on = 1;
    }
    if (ended && going_on) return bad_file(ended, " holds fewer frames than another", -1);
    return going_on || !options.stream ? DONE : END;
}

/* A stream is played as often as --repeat says. Otherwise the one frame is read only once. */
static int next_frame(camshaft_job *job) {
    if (!options.stream) return frames_read == options.repeat ? END : DONE;
    const int status = read_frame(job);
    if (status != END || ++plays == options.repeat) return status;
    for (feed *from = feeds; from < feeds + options.file_count; from++)
        system_close(from->file), from->file = -1;
    return read_frame(job);
}

/* ---- Writing outputs ------------------------------------------------------------------------ */

static char *append(char *end, const char *text, const char *path) {
    while (*text && end < path + PATH_BYTES - 1) *end++ = *text++;
    *end = 0;
    return end;
}

static char *append_number(char *end, int number, const char *path) {
    if (number >= 10) end = append_number(end, number / 10, path);
    return append(end, (char[]){'0' + number % 10, 0}, path);
}

/* FOLDER/NAME.raw, with the number after the name unless it is negative. */
static int write_buffer(camshaft_job *job, int buffer, const char *name, int number) {
    static char path[PATH_BYTES];
    char *end = append(append(append(path, options.output, path), "/", path), name, path);
    end = append(number < 0 ? end : append_number(end, number, path), ".raw", path);
    for (char *c = path + 1; *c; c++)
        if (*c == '/') *c = 0, system_make_folder(path), *c = '/';
    const int file = end < path + PATH_BYTES - 1 ? system_open(path, 1) : -1;
    if (file >= 0) {
        const size_t bytes = model->buffers[buffer].bytes;
        const int status = write_all(file, camshaft_data(job, buffer), bytes);
        if (system_close(file) >= 0 && !status) return DONE;
    }
    complain("The file "), print_quoted(path), print(" cannot be written.\n");
    return BAD_INPUT;
}

static int write_outputs(camshaft_job *job) {
    int status = DONE;
    for (int i = 0; i < outputs().count && !status; i++)
        status = write_buffer(job, outputs().items[i], "output-", i);
    for (int i = 0; i < model->results.count && !status; i++) {
        const int buffer = model->results.items[i];
        status = write_buffer(job, buffer, model->buffers[buffer].name, -1);
    }
    return status;
}

/* ---- Running -------------------------------------------------------------------------------- */

static void *reserve(size_t bytes) {
    void *shared = camshaft_allocate(&session, bytes);
    return shared ? shared : system_reserve(bytes);
}

static int bind_new(camshaft_job *job, int buffer) {
    const size_t bytes = model->buffers[buffer].bytes;
    void *data = reserve(bytes);
    return data && !camshaft_bind(job, buffer, data, bytes);
}

/* A repeated frame is held once, for both jobs. Outputs are converted only if they are of use. */
static int start_job(camshaft_job *job) {
    void *memory = reserve(model->job_bytes);
    if (camshaft_init_job(job, &session, memory, model->job_bytes)) return out_of_memory();
    for (feed *from = feeds; from < feeds + options.file_count; from++) {
        const size_t bytes = model->buffers[from->buffer].bytes;
        if (job != jobs && !options.stream)
            camshaft_bind(job, from->buffer, camshaft_data(jobs, from->buffer), bytes);
        else if (is_state(from->buffer) ? !(from->state = system_reserve(bytes))
                                        : !bind_new(job, from->buffer))
            return out_of_memory();
    }
    for (int i = 0; i < outputs().count && (options.output || !model->results.count); i++) {
        const int buffer = outputs().items[i];
        if (!camshaft_data(job, buffer) && !bind_new(job, buffer)) return out_of_memory();
    }
    return DONE;
}

static void give_state(camshaft_job *job) {
    for (feed *from = feeds; from < feeds + options.file_count; from++) {
        char *state = camshaft_data(job, from->buffer);
        for (size_t i = 0; from->state && i < model->buffers[from->buffer].bytes; i++)
            state[i] = from->state[i];
    }
}

static struct {
    camshaft_job *job;
    int status, failure;
} coming;

/* With --overlap this runs on the second thread. */
static void prepare(void) {
    if ((coming.status = next_frame(coming.job))) return;
    const uint64_t due_ns = origin_ns + frames_read++ * options.period_ns;
    const uint64_t now_ns = system_now_ns();
    if (due_ns > now_ns) system_sleep_ns(due_ns - now_ns);
    coming.failure = camshaft_prepare(coming.job);
}

static int run_frames(void) {
    camshaft_job *job = coming.job = jobs;
    origin_ns = system_now_ns();
    for (prepare(); coming.status == DONE;) {
        job = coming.job;
        if (coming.failure) return failed(coming.failure, job->message);
        give_state(job);
        if (options.overlap) coming.job = job == jobs ? jobs + 1 : jobs, system_begin();
        const int failure = camshaft_run(job);
        if (!failure && options.stream) print_frame(job, origin_ns);
        if (options.overlap) system_end();
        if (failure) return failed(failure, job->message);
        if (printing_failed) return FAILED;
        if (!options.stream) keep_times(job, session.frames.count - 1);
        if (!options.overlap) prepare();
    }
    const uint64_t elapsed_ns = system_now_ns() - origin_ns;
    if (coming.status != END) return tell_fault();
    if (options.output && write_outputs(job)) return BAD_INPUT;
    if (!options.stream) (options.json ? print_document : print_table)(job, elapsed_ns);
    return printing_failed ? FAILED : DONE;
}

static int run_session(void) {
    int status = start_job(jobs);
    if (!status && options.overlap) status = start_job(jobs + 1);
    if (status) return status;
    if (!options.stream && read_frame(jobs)) return tell_fault();
    if (!options.stream && !reserve_times(model, options.repeat)) return out_of_memory();
    if (options.overlap && system_thread(prepare) < 0)
        return refuse("This system has no second thread for ", "--overlap");
    return run_frames();
}

int main(int count, char **words) {
    int status = read_options(words + (count > 0));
    if (!status && options.help) {
        print(USAGE), list_buffers("\nInputs:\n", inputs(), 1);
        list_buffers("Outputs:\n", outputs(), 0);
        return DONE;
    }
    if (status || (status = match_files())) return status;
    const camshaft_options given = {system_now_ns, options.deadline_ns, system_folder(), NULL};
    void *memory = system_reserve(model->session_bytes);
    if (!memory) return out_of_memory();
    status = camshaft_open(&session, model, memory, model->session_bytes, &given);
    if (status) return failed(status, session.message);
    status = run_session();
    camshaft_close(&session);
    return status;
}
