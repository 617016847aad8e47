/* system.h by Linux's system calls on AArch64. A program with no C library runs on any
   distribution, on Android, and under qemu-user. */
#include "system.h"

enum { MKDIRAT = 34, OPENAT = 56, CLOSE = 57, READ = 63, WRITE = 64, READLINKAT = 78, FUTEX = 98 };
enum { NANOSLEEP = 101, CLOCK_GETTIME = 113, MMAP = 222 };
enum { HERE = -100, WRITE_CREATE_TRUNCATE = 01101, MONOTONIC = 1, WAIT = 128, WAKE = 129 };
enum { READ_WRITE = 3, PRIVATE_ANONYMOUS = 0x22, THREAD_STACK_BYTES = 1 << 20 };

long call_linux(long a, long b, long c, long d, long e, long f, long number);
long start_thread(void (*function)(void), void *stack_end);
__asm__(".text\n.balign 4\n.globl _start, call_linux, start_thread\n"
        "_start: ldr x0, [sp]\n add x1, sp, 8\n bl main\n mov x8, 94\n svc 0\n" /* exit_group */
        "call_linux: mov x8, x6\n svc 0\n ret\n"
        /* clone with VM, FS, FILES, SIGHAND, THREAD and SYSVSEM */
        "start_thread: mov x9, x0\n mov x0, 0xF00\n movk x0, 5, lsl 16\n mov x8, 220\n svc 0\n"
        " cbnz x0, 1f\n blr x9\n1: ret\n");
#define CALL(number, a, b, c, d) call_linux((long)(a), (long)(b), (long)(c), d, -1, 0, number)

/* A compiler may call these two even in freestanding code. */
void *memset(void *to, int value, size_t count) {
    for (size_t i = 0; i < count; i++) ((char *)to)[i] = (char)value;
    return to;
}

void *memcpy(void *restrict to, const void *restrict from, size_t count) {
    for (size_t i = 0; i < count; i++) ((char *)to)[i] = ((const char *)from)[i];
    return to;
}

int system_open(const char *path, int writing) {
    return CALL(OPENAT, HERE, path, writing ? WRITE_CREATE_TRUNCATE : 0, 0666);
}

long system_read(int file, void *bytes, size_t count) { return CALL(READ, file, bytes, count, 0); }

long system_write(int file, const void *bytes, size_t count) {
    return CALL(WRITE, file, bytes, count, 0);
}

int system_close(int file) { return CALL(CLOSE, file, 0, 0, 0); }
void system_make_folder(const char *path) { CALL(MKDIRAT, HERE, path, 0777, 0); }

const char *system_folder(void) {
    static char path[4096];
    long length = CALL(READLINKAT, HERE, "/proc/self/exe", path, sizeof path - 1);
    if (length <= 0) return ".";
    while (length && path[length] != '/') length--;
    path[length] = 0;
    return path;
}

void *system_reserve(size_t bytes) {
    const long address = CALL(MMAP, 0, bytes + 1, READ_WRITE, PRIVATE_ANONYMOUS);
    return address < 0 ? NULL : (void *)address;
}

uint64_t system_now_ns(void) {
    long now[2] = {0, 0};
    CALL(CLOCK_GETTIME, MONOTONIC, now, 0, 0);
    return (uint64_t)now[0] * 1000000000 + now[1];
}

void system_sleep_ns(uint64_t ns) {
    const long span[2] = {ns / 1000000000, ns % 1000000000};
    CALL(NANOSLEEP, span, 0, 0, 0);
}

static void (*work)(void);
static int busy;

static void set_busy(int value) {
    __atomic_store_n(&busy, value, __ATOMIC_RELEASE);
    CALL(FUTEX, &busy, WAKE, 1, 0);
}

static void await_busy(int value) {
    while (__atomic_load_n(&busy, __ATOMIC_ACQUIRE) != value) CALL(FUTEX, &busy, WAIT, !value, 0);
}

static void serve(void) {
    for (;;) await_busy(1), work(), set_busy(0);
}

int system_thread(void (*function)(void)) {
    char *stack = system_reserve(THREAD_STACK_BYTES);
    work = function;
    return stack && start_thread(serve, stack + THREAD_STACK_BYTES) > 0 ? 0 : -1;
}

void system_begin(void) { set_busy(1); }
void system_end(void) { await_busy(0); }
