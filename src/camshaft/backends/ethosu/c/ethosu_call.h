/* Runs one of Vela's command streams on Arm's core driver, which ethosu_init must have set up. */
#pragma once
#include <ethosu_driver.h>

#include "camshaft.h"

/* Vela's regions. The stream addresses the inputs and outputs within the arena. */
enum { REGION_WEIGHTS, REGION_ARENA, REGION_FAST, REGION_COUNT };

struct npu_place {
    size_t offset, bytes;
};

struct npu_part {
    const char *stream, *weights;
    size_t stream_bytes, weight_bytes, arena_bytes, fast_bytes;
    int input_count, output_count;
    const struct npu_place *places; /* of the inputs, and then of the outputs */
};

/* Writes back and drops the whole data cache. That takes a few thousand stores, fewer than going by
   an arena's addresses, and is safe beside other dirty lines. The driver's own hooks do nothing
   unless the firmware has replaced them: if so, define CAMSHAFT_DRIVER_KEEPS_CACHE. */
static inline void npu_sync_cache(void) {
#ifndef CAMSHAFT_DRIVER_KEEPS_CACHE
    enum { CCR = 0x14 / 4, CCSIDR = 0x80 / 4, CSSELR = 0x84 / 4, DCCISW = 0x274 / 4 };
    enum { DATA_CACHE_ON = 1 << 16 };
    volatile uint32_t *const control = (volatile uint32_t *)0xE000ED00;
    if (control[CCR] & DATA_CACHE_ON) {
        control[CSSELR] = 0;
        __asm__ volatile("dsb" ::: "memory");
        const uint32_t geometry = control[CCSIDR], last_way = geometry >> 3 & 0x3FF;
        for (uint32_t set = 0; set <= (geometry >> 13 & 0x7FFF); set++)
            for (uint32_t way = 0; way <= last_way; way++)
                control[DCCISW] = set << 5 | way << __builtin_clz(last_way | 1);
    }
#endif
    __asm__ volatile("dsb\nisb" ::: "memory");
}

static inline void npu_copy(char *to, const char *from, size_t count) {
    if (to == from) return;
    for (; count >= 16; count -= 16, to += 16, from += 16) __builtin_memcpy(to, from, 16);
    while (count--) *to++ = *from++;
}

/* Without fast memory, the driver would let two regions overlap and report nothing. */
static inline int npu_check(const struct npu_part *part, const struct ethosu_driver *driver,
                            const camshaft_call *call) {
    if (!driver) return camshaft_fail(call, "The driver has no NPU: call ethosu_init first.");
    if (part->fast_bytes && (!driver->fast_memory || driver->fast_memory_size < part->fast_bytes))
        return camshaft_fail(call, "ethosu_init was given too little fast memory. The model's "
                                   "header gives the size, as FAST_MEMORY_BYTES.");
    return 0;
}

static inline int npu_open(const struct npu_part *part, const camshaft_call *call) {
    struct ethosu_driver *driver = ethosu_reserve_driver();
    const int status = npu_check(part, driver, call);
    if (driver) ethosu_release_driver(driver);
    return status;
}

/* The arena follows the part's outputs. */
static inline int npu_run(const struct npu_part *part, const camshaft_call *call) {
    char *arena = call->outputs[part->output_count];
    const struct npu_place *place = part->places;
    for (int i = 0; i < part->input_count; i++, place++)
        npu_copy(arena + place->offset, call->inputs[i], place->bytes);

    /* The driver puts its own fast memory in the place of the last. */
    uint64_t bases[REGION_COUNT] = {(uintptr_t)part->weights, (uintptr_t)arena, (uintptr_t)arena};
    const size_t sizes[REGION_COUNT] = {part->weight_bytes, part->arena_bytes, part->fast_bytes};
    struct ethosu_driver *driver = ethosu_reserve_driver();
    int status = npu_check(part, driver, call); /* a board with several NPUs may give another */
    if (!status) {
        npu_sync_cache();
        if (ethosu_invoke_v3(driver, part->stream, (int)part->stream_bytes, bases, sizes,
                             REGION_COUNT, call->options->user))
            status = camshaft_fail(call, "ethosu_invoke_v3 failed. The driver's log says why.");
        npu_sync_cache();
    }
    if (driver) ethosu_release_driver(driver);

    for (int i = 0; i < part->output_count && !status; i++, place++)
        npu_copy(call->outputs[i], arena + place->offset, place->bytes);
    return status;
}
