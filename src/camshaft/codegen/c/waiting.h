/* Threads that wait for a count to change. They spin for a moment, and on Linux they then sleep. */
#pragma once
#include "steps.h"

/* About as long as it takes to wake a thread, so that neither way of waiting costs much. */
enum { SPINS = 2000 };

#if __linux__ && (__x86_64__ || __aarch64__) && __LP64__
#define CAN_SLEEP 1
#else
#define CAN_SLEEP 0
#endif

/* Linux's futex, on the lower half of the count. The library has no C library to call it through.
 */
enum { FUTEX_SLEEP = 128, FUTEX_WAKE_UP = 129 };
static inline void futex(int64_t *count, long what, long value) {
#if CAN_SLEEP && __x86_64__
    long number = 202;
    register long no_timeout __asm__("r10") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(count), "S"(what), "d"(value), "r"(no_timeout)
                     : "rcx", "r11", "memory");
#elif CAN_SLEEP
    register long x8 __asm__("x8") = 98, x0 __asm__("x0") = (long)count, x1 __asm__("x1") = what,
                     x2 __asm__("x2") = value, no_timeout __asm__("x3") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(no_timeout) : "memory");
#else
    (void)count, (void)what, (void)value;
#endif
}

static inline int64_t count_of(struct event *e) {
    return __atomic_load_n(&e->count, __ATOMIC_SEQ_CST);
}

/* Gives the count, once it is no longer the one that was `seen`. */
static inline int64_t await_change(struct event *e, int64_t seen) {
    for (int spins = 0; count_of(e) == seen;) {
        if (!CAN_SLEEP || spins < SPINS) {
            spins += CAN_SLEEP;
#if __x86_64__
            __builtin_ia32_pause(); /* the other thread may be on this very core */
#elif __aarch64__
            __asm__ volatile("isb");
#endif
            continue;
        }
        __atomic_fetch_add(&e->sleepers, 1, __ATOMIC_SEQ_CST);
        futex(&e->count, FUTEX_SLEEP, (uint32_t)seen); /* it returns at once if that is stale */
        __atomic_fetch_sub(&e->sleepers, 1, __ATOMIC_SEQ_CST);
    }
    return count_of(e);
}

static inline void await_count(struct event *e, int64_t wanted) {
    for (int64_t now = count_of(e); now != wanted;) now = await_change(e, now);
}

static inline void add_and_wake(struct event *e, int64_t change) {
    __atomic_fetch_add(&e->count, change, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&e->sleepers, __ATOMIC_SEQ_CST)) futex(&e->count, FUTEX_WAKE_UP, INT32_MAX);
}
