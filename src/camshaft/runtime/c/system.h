/* All that the program `run` needs of its system. The library needs none of it. */
#ifndef CAMSHAFT_SYSTEM_H
#define CAMSHAFT_SYSTEM_H

#include <stddef.h>
#include <stdint.h>

enum { SYSTEM_OUTPUT = 1, SYSTEM_ERRORS = 2 }; /* files that are always open */

/* These give a negative number if they fail. A read may be short, and gives 0 at the end. */
int system_open(const char *path, int writing);
long system_read(int file, void *bytes, size_t count);
long system_write(int file, const void *bytes, size_t count);
int system_close(int file);

/* Makes one folder, if it can and if that is missing. */
void system_make_folder(const char *path);

/* The folder that holds the program. */
const char *system_folder(void);

/* Memory for the program's whole life, aligned to 64 bytes, or NULL. Only start-up asks. */
void *system_reserve(size_t bytes);

uint64_t system_now_ns(void);
void system_sleep_ns(uint64_t ns);

/* Starts a second thread, which calls `work` once for each system_begin. system_end waits for that
   call. Gives a negative number where there are no threads. */
int system_thread(void (*work)(void));
void system_begin(void);
void system_end(void);

#endif
