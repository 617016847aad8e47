/* Stands in for the allocator of a board's libcdsprpc.so, and says what it does on stderr. */
#define _GNU_SOURCE
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static int file, size;

void *rpcmem_alloc(int heap, unsigned flags, int bytes) {
    fputs("allocated\n", stderr);
    if (ftruncate(file = memfd_create("rpcmem", 0), size = bytes)) return NULL;
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

void rpcmem_free(void *data) { fputs("freed\n", stderr), munmap(data, size), close(file); }
int rpcmem_to_fd(void *data) { return file; }
void remote_register_buf_attr2(void *data, size_t bytes, int file, int attributes) {}
