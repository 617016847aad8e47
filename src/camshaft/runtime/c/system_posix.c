/* system.h on POSIX. */
#define _POSIX_C_SOURCE 200809L
#include "system.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

int system_open(const char *path, int writing) {
    return open(path, writing ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY, 0666);
}

long system_read(int file, void *bytes, size_t count) { return read(file, bytes, count); }
int system_close(int file) { return close(file); }
void system_make_folder(const char *path) { mkdir(path, 0777); }

/* A vendor's library may print, which would spoil the JSON. Its words join the errors. */
static int output = SYSTEM_OUTPUT;
__attribute__((constructor)) static void keep_output_apart(void) {
    output = dup(SYSTEM_OUTPUT);
    dup2(SYSTEM_ERRORS, SYSTEM_OUTPUT);
}

long system_write(int file, const void *bytes, size_t count) {
    return write(file == SYSTEM_OUTPUT ? output : file, bytes, count);
}

const char *system_folder(void) {
    static char path[4096];
    if (readlink("/proc/self/exe", path, sizeof path - 1) <= 0) return ".";
    *strrchr(path, '/') = 0;
    return path;
}

/* Each block starts with the address of the last, so that a leak checker finds them all. */
void *system_reserve(size_t bytes) {
    static void *last;
    void *block;
    if (posix_memalign(&block, 64, bytes + 64)) return NULL;
    *(void **)block = last;
    last = block;
    return (char *)block + 64;
}

uint64_t system_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void system_sleep_ns(uint64_t ns) {
    const struct timespec span = {ns / 1000000000, ns % 1000000000};
    nanosleep(&span, NULL);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static void (*work)(void);
static int busy;

static void set_busy(int value) {
    pthread_mutex_lock(&lock);
    busy = value;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
}

static void await_busy(int value) {
    pthread_mutex_lock(&lock);
    while (busy != value) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

static void *serve(void *unused) {
    for (;;) await_busy(1), work(), set_busy(0);
    return unused;
}

int system_thread(void (*function)(void)) {
    pthread_t thread;
    work = function;
    return pthread_create(&thread, NULL, serve, NULL) ? -1 : pthread_detach(thread);
}

void system_begin(void) { set_busy(1); }
void system_end(void) { await_busy(0); }
