/* An ONNX Runtime library with one operator, test.Square. It leaves the file MARK when it is used.
 *
 * The wheel has no header. The C API is a table of functions whose places never change. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { VERSION = 13, FLOAT = 1, MOST_AXES = 8 };
enum {
    CREATE_DOMAIN = 26, ADD_TO_DOMAIN = 27, ADD_DOMAIN = 28, GET_DATA = 51, GET_RANK = 61,
    GET_SIZES = 62, GET_COUNT = 64, GET_SHAPE = 65, GET_INPUT = 90, GET_OUTPUT = 91,
    RELEASE_SHAPE = 99
};

static void *const *api;
#define CALL(place, ...) ((void *(*)(__VA_ARGS__))api[place])

static void compute(void *kernel, void *context) {
    void *input, *output, *shape;
    float *x, *y;
    int64_t sizes[MOST_AXES];
    size_t rank, count;
    CALL(GET_INPUT, void *, size_t, void **)(context, 0, &input);
    CALL(GET_SHAPE, void *, void **)(input, &shape);
    CALL(GET_RANK, void *, size_t *)(shape, &rank);
    CALL(GET_SIZES, void *, int64_t *, size_t)(shape, sizes, rank);
    CALL(GET_COUNT, void *, size_t *)(shape, &count);
    CALL(RELEASE_SHAPE, void *)(shape);
    CALL(GET_OUTPUT, void *, size_t, int64_t *, size_t, void **)(context, 0, sizes, rank, &output);
    CALL(GET_DATA, void *, float **)(input, &x);
    CALL(GET_DATA, void *, float **)(output, &y);
    for (size_t i = 0; i < count; i++) y[i] = x[i] * x[i];
}

static void *nothing(void) { return NULL; }
static const char *name(void) { return "Square"; }
static int type(void) { return FLOAT; }
static size_t one(void) { return 1; }

static struct {
    uint32_t version;
    void *functions[32];
} square = {
    VERSION,
    {nothing, name, nothing, type, one, type, one, compute, nothing, nothing, nothing, nothing},
};

void *RegisterCustomOps(void *options, void *const *(*const *base)(uint32_t)) {
    void *domain;
    api = base[0](VERSION);
    CALL(CREATE_DOMAIN, const char *, void **)("test", &domain);
    CALL(ADD_TO_DOMAIN, void *, void *)(domain, &square);
    fclose(fopen(MARK, "w"));
    return CALL(ADD_DOMAIN, void *, void *)(options, domain);
}
