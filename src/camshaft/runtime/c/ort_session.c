#define _XOPEN_SOURCE 700 /* for realpath and setenv */
#include "ort_session.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ort_api.h"

enum { PATH_BYTES = 4096, MOST_DEVICES = 8, MOST_OPTIONS = 32 };

typedef struct block {
    struct block *next;
    void *data;
    size_t bytes;
} block;

typedef struct camshaft_ort_session {
    const camshaft_ort_model *model;
    camshaft_ort_api api;
    void *env, *options, *handle, *plain, *shared, *allocator;
    block *blocks;  /* of shared memory */
    void *values[]; /* for each tensor, during a run */
} session;

#define FAIL(...) (snprintf(call->message, CAMSHAFT_MESSAGE_BYTES, __VA_ARGS__), CAMSHAFT_FAILED)

/* Of a long message it keeps both ends, as the cause may follow a place in the library's sources. */
static int check(const session *s, camshaft_ort_status *status, const camshaft_call *call) {
    if (!status) return 0;
    const char *text = s->api.GetErrorMessage(status);
    const size_t length = strlen(text);
    if (call && length < CAMSHAFT_MESSAGE_BYTES) camshaft_fail(call, text);
    else if (call) (void)FAIL("%.100s ... %.150s", text, text + length - 150);
    s->api.ReleaseStatus(status);
    return CAMSHAFT_FAILED;
}

#define TRY(function, ...) \
    do { \
        if (check(s, s->api.function(__VA_ARGS__), call)) return CAMSHAFT_FAILED; \
    } while (0)

/* With links followed, as a library looks for others beside itself. NULL if there is no such file. */
static const char *find(const char *first, const char *second, const char *third, char *found) {
    char path[PATH_BYTES];
    const int length = snprintf(path, sizeof path, "%s%s%s", first, second, third);
    return length < PATH_BYTES ? realpath(path, found) : NULL;
}

static const char *locate(const camshaft_ort_library *library, const camshaft_call *call,
                          char *found) {
    if (find(call->options->folder, "/lib/", library->name, found)) return found;
    return library->installed && find(library->installed, "", "", found) ? found : library->name;
}

static int load_runtime(session *s, const camshaft_call *call) {
    char path[PATH_BYTES];
    /* The library reads this as it loads, and would otherwise report to its maker. */
    setenv("ORT_DISABLE_TELEMETRY", "1", 0);
    /* It is never unloaded, as it leaves handlers that run at exit. */
    void *library = dlopen(locate(&s->model->runtime, call, path), RTLD_NOW);
    const camshaft_ort_base *(*get_base)(void) = NULL;
    if (library) *(void **)&get_base = dlsym(library, "OrtGetApiBase");
    if (!get_base)
        return FAIL("ONNX Runtime does not load, so put it in lib/. %s", dlerror());
    const camshaft_ort_entry *table = get_base()->GetApi(CAMSHAFT_ORT_VERSION);
    if (!table)
        return FAIL("ONNX Runtime %s is too old: put a newer one in lib/.",
                    get_base()->GetVersionString());
#define TAKE(place, result, name, parameters) s->api.name = (result(*) parameters)table[place];
    CAMSHAFT_ORT_FUNCTIONS(TAKE)
    TRY(CreateEnv, CAMSHAFT_ORT_LOG_ERRORS, "camshaft", &s->env);
    TRY(DisableTelemetryEvents, s->env);
    return 0;
}

static int find_devices(session *s, const void **found, size_t *count, const camshaft_call *call) {
    const void *const *devices;
    size_t all;
    TRY(GetEpDevices, s->env, &devices, &all);
    for (size_t i = 0; i < all && *count < MOST_DEVICES; i++)
        if (!strcmp(s->api.EpDevice_EpName(devices[i]), s->model->provider.name))
            found[(*count)++] = devices[i];
    return 0;
}

static int add_provider(session *s, const camshaft_call *call) {
    const camshaft_ort_provider *provider = &s->model->provider;
    const void *devices[MOST_DEVICES];
    size_t device_count = 0;
    char path[PATH_BYTES], backend[2 * PATH_BYTES];
    const char *library = locate(&provider->library, call, path), *slash = strrchr(library, '/');
    snprintf(backend, sizeof backend, "%.*s%s", slash ? (int)(slash + 1 - library) : 0, library,
             provider->backend);
    /* A process has one environment, in which another session may have registered it. */
    if (find_devices(s, devices, &device_count, call)) return CAMSHAFT_FAILED;
    if (!device_count) {
        TRY(RegisterExecutionProviderLibrary, s->env, provider->name, library);
        if (find_devices(s, devices, &device_count, call)) return CAMSHAFT_FAILED;
    }
    if (!device_count) return FAIL("%s finds no device of its own here.", provider->name);

    const char *keys[MOST_OPTIONS] = {"backend_path"}, *values[MOST_OPTIONS] = {backend};
    size_t count = 1;
    for (size_t i = 0; i < provider->option_count && count < MOST_OPTIONS - 1; i++)
        keys[count] = provider->keys[i], values[count++] = provider->values[i];
    const camshaft_ort_sharing *sharing = &provider->sharing;
    if (sharing->library && dlopen(sharing->library, RTLD_NOW)) {
        keys[count] = sharing->option, values[count++] = "1";
        TRY(CreateMemoryInfo_V2, sharing->name, CAMSHAFT_ORT_CPU, sharing->vendor, 0,
            CAMSHAFT_ORT_HOST_ACCESSIBLE, 0, CAMSHAFT_ORT_DEVICE_ALLOCATOR, &s->shared);
    }
    TRY(SessionOptionsAppendExecutionProvider_V2, s->options, s->env, devices, device_count, keys,
        values, count);
    return 0;
}

int camshaft_ort_open(camshaft_ort *ort, const camshaft_ort_model *model,
                      const camshaft_call *call) {
    char file[PATH_BYTES], path[PATH_BYTES];
    if (!find(call->options->folder, "/", model->file, file))
        return FAIL("%s is not in the folder %s.", model->file, call->options->folder);
    const size_t count = model->input_count + model->output_count;
    session *s = ort->session = calloc(1, sizeof *s + count * sizeof s->values[0]);
    if (!s) return camshaft_fail(call, "Out of memory.");
    s->model = model;
    if (load_runtime(s, call)) return CAMSHAFT_FAILED;
    TRY(CreateCpuMemoryInfo, CAMSHAFT_ORT_DEVICE_ALLOCATOR, CAMSHAFT_ORT_DEFAULT_MEMORY, &s->plain);
    TRY(CreateSessionOptions, &s->options);
    TRY(SetIntraOpNumThreads, s->options, 1);
    /* As the bundle was scored. Fused integer kernels would round otherwise, and saturate on x86. */
    TRY(SetSessionGraphOptimizationLevel, s->options, CAMSHAFT_ORT_NO_OPTIMIZATION);
    for (const camshaft_ort_library *each = model->custom_ops; each->name; each++)
        TRY(RegisterCustomOpsLibrary_V2, s->options, locate(each, call, path));
    if (model->provider.name && add_provider(s, call)) return CAMSHAFT_FAILED;
    TRY(CreateSession, s->env, file, s->options, &s->handle);
    if (s->shared) check(s, s->api.CreateAllocator(s->handle, s->shared, &s->allocator), NULL);
    return 0;
}

void *camshaft_ort_allocate(camshaft_ort *ort, size_t bytes) {
    session *s = ort->session;
    block *made = s->allocator ? calloc(1, sizeof *made) : NULL;
    if (!made || check(s, s->api.AllocatorAlloc(s->allocator, bytes, &made->data), NULL))
        return free(made), NULL;
    made->next = s->blocks, made->bytes = bytes;
    s->blocks = made;
    return made->data;
}

static const void *memory_of(const session *s, const void *data) {
    for (const block *each = s->blocks; each && s->shared; each = each->next)
        if ((uintptr_t)data - (uintptr_t)each->data < each->bytes) return s->shared;
    return s->plain;
}

static int run(session *s, const void *const *inputs, void *const *outputs,
               const camshaft_call *call) {
    const camshaft_ort_model *model = s->model;
    const size_t first = model->input_count;
    for (size_t i = 0; i < first + model->output_count; i++) {
        const camshaft_ort_tensor *tensor = &model->tensors[i];
        void *data = i < first ? (void *)(uintptr_t)inputs[i] : outputs[i - first];
        TRY(CreateTensorWithDataAsOrtValue, memory_of(s, data), data, tensor->bytes, tensor->shape,
            tensor->rank, tensor->type, &s->values[i]);
    }
    TRY(Run, s->handle, NULL, model->names, s->values, first, model->names + first,
        model->output_count, s->values + first);
    return 0;
}

int camshaft_ort_run(camshaft_ort *ort, const void *const *inputs, void *const *outputs,
                     const camshaft_call *call) {
    session *s = ort->session;
    const int status = run(s, inputs, outputs, call);
    for (size_t i = 0; i < s->model->input_count + s->model->output_count; i++) {
        if (s->values[i]) s->api.ReleaseValue(s->values[i]);
        s->values[i] = NULL;
    }
    if (!status || !s->blocks || !s->shared) return status;
    /* A driver that will not map the shared memory can still copy from it. */
    s->api.ReleaseMemoryInfo(s->shared);
    s->shared = NULL;
    call->message[0] = 0;
    return camshaft_ort_run(ort, inputs, outputs, call);
}

void camshaft_ort_close(camshaft_ort *ort) {
    session *s = ort->session;
    if (!s) return;
    for (block *each = s->blocks, *next; each; each = next) {
        next = each->next;
        check(s, s->api.AllocatorFree(s->allocator, each->data), NULL);
        free(each);
    }
    if (s->allocator) s->api.ReleaseAllocator(s->allocator);
    if (s->handle) s->api.ReleaseSession(s->handle);
    if (s->options) s->api.ReleaseSessionOptions(s->options);
    if (s->shared) s->api.ReleaseMemoryInfo(s->shared);
    if (s->plain) s->api.ReleaseMemoryInfo(s->plain);
    if (s->env) s->api.ReleaseEnv(s->env);
    free(s);
    ort->session = NULL;
}
