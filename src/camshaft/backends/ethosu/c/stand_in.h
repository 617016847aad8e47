/* What the stand-in knows of its NPU, and of each part in Vela's files. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { WEIGHTS, ARENA, FAST, REGIONS };

struct place {
    size_t offset, bytes;
};

struct known_part {
    uint32_t payload_sum, weight_sum; /* Adler-32 */
    size_t sizes[REGIONS];
    int input_count, output_count;
    const struct place *places; /* in the arena: the inputs, and then the outputs */
    int (*compute)(const void *const *inputs, void *const *outputs, void *room);
};

struct known_npu {
    uint32_t product, log2_macs; /* as in its register CONFIG */
    size_t fast_bytes, room_bytes;
    int part_count;
    const struct known_part *parts;
};

extern const struct known_npu known_npu;
