/* From reset to the program on qemu's mps3-an547, a Corstone-300; and its clock and memory. */
#include "semihosting.h"
#include "system.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CPACR REGISTER(0xE000ED88)
#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define SYST_CVR REGISTER(0xE000E018)
#define ICSR REGISTER(0xE000ED04)

enum { FLOATS_AND_HELIUM = 0xF << 20, COUNT_WITH_INTERRUPT = 7, TICK_PENDING = 1 << 26 };
enum { CLOCK_MHZ = 32, PERIOD = 1 << 24 };

extern char stack_limit[], stack_end[], free_start[], free_end[]; /* from the linker script */

static volatile uint32_t periods;
static void tick(void) { periods++; }

uint64_t system_now_ns(void) {
    uint32_t before, left;
    do before = periods, left = SYST_CVR;
    while (!left || (ICSR & TICK_PENDING) || before != periods);
    return ((uint64_t)before * PERIOD + PERIOD - left) * 1000 / CLOCK_MHZ;
}

void *system_reserve(size_t bytes) {
    static size_t used;
    char *start = free_start + used;
    if (bytes > (uintptr_t)free_end - (uintptr_t)start) return NULL;
    used += (bytes + 63) / 64 * 64;
    return start;
}

static void fault(void) {
    static const char TEXT[] = "The processor took a fault.\n";
    system_write(SYSTEM_ERRORS, TEXT, sizeof TEXT - 1);
    semihosting_exit(1);
}

/* qemu loads the variables in their places, and its memory starts as zeros. */
void _start(void) {
    CPACR |= FLOATS_AND_HELIUM;
    __asm__ volatile("dsb\nisb\nmsr msplim, %0" : : "r"(stack_limit) : "memory");
    SYST_RVR = PERIOD - 1, SYST_CVR = 0, SYST_CSR = COUNT_WITH_INTERRUPT;
    semihosting_main();
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*reset)(void), (*faults[13])(void), (*tick)(void);
} vectors = {stack_end, _start, {fault, fault}, tick};
