/* Whether this processor has the instructions that the kernels were compiled with. */
#pragma once

#ifdef __x86_64__
#include <cpuid.h>
/* The check itself must run on any x86-64. */
#define PLAIN_CODE __attribute__((target("no-avx,no-bmi2")))
#else
#define PLAIN_CODE
#endif

#if __x86_64__ && __AMX_INT8__
/* Linux gives a process the matrix registers only once it asks, and if the processor has them. */
PLAIN_CODE static int has_matrices(void) {
    enum { ARCH_PRCTL = 158, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    long status = ARCH_PRCTL;
    __asm__ volatile("syscall"
                     : "+a"(status)
                     : "D"((long)REQUEST_PERMISSION), "S"((long)TILE_DATA)
                     : "rcx", "r11", "memory");
    return !status;
}
enum { NEEDS_MATRICES = 1 };
#else
#define has_matrices() 1
enum { NEEDS_MATRICES = 0 };
#endif

PLAIN_CODE static int has_instructions(void) {
#if __x86_64__ && __AVX2__
    unsigned a, b, c, d, saved, needed_saved = 0x06, needed_b = bit_AVX2, needed_c = 0;
#if __AVX512VNNI__
    needed_saved = 0xE6, needed_c = bit_AVX512VNNI | bit_AVX512VBMI;
    needed_b |= bit_BMI2 | bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
#endif
    __cpuid(0, a, b, c, d);
    if (a < 7) return 0;
    __cpuid(1, a, b, c, d);
    if (!(c & bit_OSXSAVE)) return 0;
    __asm__ volatile("xgetbv"
                     : "=a"(saved), "=d"(d)
                     : "c"(0)); /* the registers that the system saves */
    __cpuid_count(7, 0, a, b, c, d);
    return (saved & needed_saved) == needed_saved && (b & needed_b) == needed_b &&
           (c & needed_c) == needed_c && has_matrices();
#elif __aarch64__ && __ARM_FEATURE_DOTPROD && __linux__
    unsigned long features; /* Linux has let programs read this register since 4.11 */
    __asm__ volatile("mrs %0, ID_AA64ISAR0_EL1" : "=r"(features));
    if (!(features >> 44 & 15)) return 0;
#if __ARM_FEATURE_MATMUL_INT8
    __asm__ volatile("mrs %0, ID_AA64ISAR1_EL1" : "=r"(features));
    if (!(features >> 52 & 15)) return 0;
#endif
    return 1;
#else
    return 1;
#endif
}

#if __ARM_FEATURE_MATMUL_INT8
enum { NEEDS_I8MM = 2 };
#else
enum { NEEDS_I8MM = 0 };
#endif

/* Asking takes microseconds under a hypervisor, and the library has no variable of its own. So a
   lone thread notes a yes in the slack at the arena's end, which no kernel writes. */
PLAIN_CODE static int can_run(char *arena_end, int alone) {
    const unsigned long long yes = 0x9B1D6E47C2A5F300 + LANES + NEEDS_MATRICES + NEEDS_I8MM;
    unsigned long long noted;
    __builtin_memcpy(&noted, arena_end - sizeof yes, sizeof yes);
    if (noted == yes) return 1;
    if (!has_instructions()) return 0;
    if (alone) __builtin_memcpy(arena_end - sizeof yes, &yes, sizeof yes);
    return 1;
}
