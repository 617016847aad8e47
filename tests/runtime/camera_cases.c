/* Runs the camera's pass on each case of cases.h, and writes the ports to the standard output.
   The passes are data here, so that one build serves them all. */
#include "vector.h"
#undef UNROLL
#define UNROLL ROLLED
#include "camera.h"

typedef struct {
    camera_pass pass;
    long scratch_bytes, port_bytes[2];
    char before[2]; /* what each port holds at first */
} camera_case;
#include "cases.h"

#ifdef __aarch64__
long call_linux(long, long, long, long, long, long, long number);
#define write(file, from, size) call_linux(file, (long)(from), size, 0, 0, 0, 64)
#define mmap(...) call_linux(__VA_ARGS__, 222)
#define mprotect(at, size, rights) call_linux((long)(at), size, rights, 0, 0, 0, 226)
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

enum { PAGE = 1 << 16, READ_WRITE = 3, PRIVATE_ANONYMOUS = 0x22 };
static int at_start;

/* A block that lies against memory which must not be touched. */
static char *take(long size) {
    const long room = (size + PAGE - 1) / PAGE * PAGE;
    char *pages = (char *)mmap(0, room + 2 * PAGE, 0, PRIVATE_ANONYMOUS, -1, 0) + PAGE;
    mprotect(pages, room, READ_WRITE);
    return at_start ? pages : pages + room - size;
}

static char *filled(long size, char value) {
    char *block = take(size);
    for (long i = 0; i < size; i++) block[i] = value;
    return block;
}

int main(void) {
    const int count = sizeof cases / sizeof *cases;
    for (int turn = 0; turn < 2 * count; turn++, at_start = turn >= count) {
        const camera_case *each = &cases[turn % count];
        const uint32_t size = each->pass.frames * each->pass.frame_bytes;
        char *frames = take(size);
        for (uint32_t i = 0; i < size; i++) frames[i] = (char)(i * i * 2654435761u >> 24);
        void *ports[2];
        for (int i = 0; i < each->pass.port_count; i++)
            ports[i] = filled(each->port_bytes[i], each->before[i]);
        run_camera_pass(&each->pass, frames, ports, filled(each->scratch_bytes, 77));
        for (int i = 0; i < each->pass.port_count; i++)
            if (write(1, ports[i], each->port_bytes[i]) != each->port_bytes[i]) return 1;
    }
    return 0;
}
