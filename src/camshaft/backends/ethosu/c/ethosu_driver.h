/* For qemu only: the part of Arm's core driver that the model calls, as stand_in.c has it. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct ethosu_driver {
    uint64_t fast_memory;
    size_t fast_memory_size;
    int reserved;
};

struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *driver);
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, const int payload_bytes,
                     uint64_t *const bases, const size_t *sizes, const int count, void *user);
