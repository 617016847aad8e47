/* Stands in for the Ethos-U and its driver, which qemu lacks.

   It refuses what the driver would, and follows the addresses in the command stream. It cannot run
   the commands, so Camshaft's kernels compute the same part from the inputs in the arena. Like the
   NPU, it leaves nothing else in the arena or the fast memory as it was. */
#include "stand_in.h"

#include "ethosu_driver.h"
#include "system.h"

enum { MAGIC = 'C' | 'O' << 8 | 'P' << 16 | '1' << 24, CONFIG = 1, STREAM = 2, NOP = 5 };
enum { STOP, CONV = 2, DEPTHWISE, POOL = 5, ELEMENTWISE, RESIZE, DMA = 0x10, HAS_WORD = 0x4000 };
enum { IFM, IFM2, OFM, WEIGHT, SCALE, DMA_FROM, DMA_TO, OPERANDS };
enum { U85 = 2, INTERNAL = 0x100, CHAINED = 2 };

/* An operand's registers, and the commands that set them: 0 where it has no such register. */
enum { REGION, ADDRESS, LENGTH, PRECISION, REGISTERS };
static const uint16_t SETS[OPERANDS][REGISTERS] = {
    {0x10F, 0x4000, 0, 0x105},  {0x18F, 0x4080, 0, 0x185},  {0x11F, 0x4010, 0, 0x114},
    {0x128, 0x4020, 0x4021, 0}, {0x129, 0x4022, 0x4023, 0}, {0x130, 0x4030, 0, 0},
    {0x131, 0x4031, 0, 0},
};

static struct ethosu_driver driver;
static char *room; /* for the kernels, which an NPU would not need */

static int refuse(const char *why) {
    static const char START[] = "The NPU's stand-in: ";
    size_t length = 0;
    while (why[length]) length++;
    system_write(SYSTEM_ERRORS, START, sizeof START - 1);
    system_write(SYSTEM_ERRORS, why, length), system_write(SYSTEM_ERRORS, ".\n", 2);
    return -1;
}

static uint32_t adler32(const void *data, size_t count) {
    uint32_t low = 1, high = 0;
    for (const uint8_t *byte = data; count--; byte++)
        low = (low + *byte) % 65521, high = (high + low) % 65521;
    return high << 16 | low;
}

static unsigned operands_of(uint32_t command) {
    const unsigned maps = 1 << IFM | 1 << OFM;
    if (command == CONV || command == DEPTHWISE) return maps | 1 << WEIGHT | 1 << SCALE;
    if (command == POOL || command == ELEMENTWISE || command == RESIZE) return maps;
    return command == DMA ? 1 << DMA_FROM | 1 << DMA_TO : 0;
}

/* The U85 passes some results straight on to the next operation. */
static int is_in_memory(const uint32_t *operand) {
    const int chained = known_npu.product == U85 && operand[PRECISION] >> 14 >= CHAINED;
    return !chained && !(operand[REGION] & INTERNAL);
}

/* Every operand must start within its region, and some operation must write to each output. */
static int check_commands(const uint32_t *word, const uint32_t *end, const struct known_part *part,
                          const size_t *sizes) {
    uint32_t operands[OPERANDS][REGISTERS] = {{0}};
    const struct place *outputs = part->places + part->input_count;
    char written[part->output_count];
    for (int y = 0; y < part->output_count; y++) written[y] = 0;
    for (uint32_t command = 1; command != STOP;) {
        if (word >= end) return refuse("the command stream does not stop");
        command = *word & 0xFFFF;
        const uint32_t value = command & HAS_WORD ? word[1] : *word >> 16;
        word += command & HAS_WORD ? 2 : 1;
        for (int i = 0; i < OPERANDS; i++) {
            for (int r = 0; r < REGISTERS; r++)
                if (command && command == SETS[i][r]) operands[i][r] = value;
            if (!(operands_of(command) >> i & 1) || !is_in_memory(operands[i])) continue;
            const uint32_t region = operands[i][REGION] & 7, address = operands[i][ADDRESS];
            if (region >= REGIONS || (uint64_t)address + operands[i][LENGTH] > sizes[region])
                return refuse("the command stream reaches past a region");
            for (int y = 0; y < part->output_count && (i == OFM || i == DMA_TO); y++)
                written[y] |= region == ARENA && address - outputs[y].offset < outputs[y].bytes;
        }
    }
    for (int y = 0; y < part->output_count; y++)
        if (!written[y]) return refuse("the command stream leaves an output unwritten");
    return 0;
}

static int check_payload(const uint32_t *word, const uint32_t *end, const struct known_part *part,
                         const size_t *sizes) {
    if (*word++ != MAGIC) return refuse("the payload is not Vela's");
    for (; word < end; word++) {
        const uint32_t action = *word & 0xFF, count = (*word & 0xFF00) << 8 | *word >> 16;
        if (action == CONFIG) {
            if (word[1] >> 28 != known_npu.product || (word[1] & 15) != known_npu.log2_macs)
                return refuse("the command stream is for another NPU");
            word += 2;
        } else if (action == STREAM) {
            if ((uintptr_t)++word % 16) return refuse("the command stream is not aligned");
            if (count > (size_t)(end - word)) break;
            return check_commands(word, word + count, part, sizes);
        } else if (action != NOP) {
            break;
        }
    }
    return refuse("the payload has no whole command stream");
}

static int compute(const struct known_part *part, char *arena, char *fast) {
    void *ports[part->input_count + part->output_count], **outputs = ports + part->input_count;
    const struct place *output_places = part->places + part->input_count;
    char *rest = room;
    for (int i = 0; i < part->input_count; i++) ports[i] = arena + part->places[i].offset;
    for (int i = 0; i < part->output_count; i++)
        outputs[i] = rest, rest += (output_places[i].bytes + 63) / 64 * 64;
    if (part->compute((const void *const *)ports, outputs, rest))
        return refuse("the part holds an operator that has no kernel");
    for (size_t at = 0; at < part->sizes[ARENA]; at++) arena[at] = 0x5A;
    for (size_t at = 0; at < part->sizes[FAST]; at++) fast[at] = 0x5A;
    for (int i = 0; i < part->output_count; i++)
        for (size_t at = 0; at < output_places[i].bytes; at++)
            arena[output_places[i].offset + at] = ((const char *)outputs[i])[at];
    return 0;
}

int ethosu_invoke_v3(struct ethosu_driver *npu, const void *payload, const int payload_bytes,
                     uint64_t *const bases, const size_t *sizes, const int count, void *user) {
    (void)user;
    if (npu != &driver || !driver.reserved) return refuse("the driver was not reserved");
    if (count < REGIONS || payload_bytes % 4) return refuse("a region or a word is missing");
    if (driver.fast_memory) {
        if (sizes[FAST] > driver.fast_memory_size) return refuse("the fast memory is too small");
        bases[FAST] = driver.fast_memory;
    }
    for (int i = 0; i < count; i++)
        if (bases[i] % 16) return refuse("a region is not aligned to 16 bytes");

    const uint32_t payload_sum = adler32(payload, payload_bytes),
                   weight_sum = adler32((const void *)(uintptr_t)bases[WEIGHTS], sizes[WEIGHTS]);
    const struct known_part *part = known_npu.parts, *end = part + known_npu.part_count;
    while (part < end && (part->payload_sum != payload_sum || part->weight_sum != weight_sum))
        part++;
    if (part == end) return refuse("the stream or the weights are not those that Vela wrote");
    for (int i = 0; i < REGIONS; i++)
        if (sizes[i] < part->sizes[i]) return refuse("a region is smaller than Vela planned");
    if (check_payload(payload, (const uint32_t *)payload + payload_bytes / 4, part, sizes))
        return -1;
    return compute(part, (char *)(uintptr_t)bases[ARENA], (char *)(uintptr_t)bases[FAST]);
}

/* The first call does what a firmware's ethosu_init would. */
struct ethosu_driver *ethosu_reserve_driver(void) {
    if (!room) {
        room = system_reserve(known_npu.room_bytes);
        driver.fast_memory_size = known_npu.fast_bytes;
        if (known_npu.fast_bytes)
            driver.fast_memory = (uintptr_t)system_reserve(known_npu.fast_bytes);
    }
    if (driver.reserved || !room) return NULL;
    driver.reserved = 1;
    return &driver;
}

void ethosu_release_driver(struct ethosu_driver *npu) { npu->reserved = 0; }
