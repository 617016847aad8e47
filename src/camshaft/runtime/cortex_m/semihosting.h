/* Arm's semihosting: an emulator or a debugger serves these calls with its own machine's files. */
#pragma once
#include <stdint.h>

enum {
    SYS_OPEN = 0x01,
    SYS_CLOSE = 0x02,
    SYS_WRITE = 0x05,
    SYS_READ = 0x06,
    SYS_GET_CMDLINE = 0x15,
    SYS_EXIT_EXTENDED = 0x20,
};

static inline int semihosting_call(int operation, uintptr_t *arguments) {
    register int r0 __asm__("r0") = operation;
    register uintptr_t *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

/* Runs `main` on the host's command line, and ends with its status. */
void semihosting_main(void);
void semihosting_exit(int status);
