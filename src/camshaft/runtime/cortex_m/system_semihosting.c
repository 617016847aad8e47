/* system.h on bare metal, with the files of an emulator's or a debugger's machine.

   The firmware adds system_now_ns and system_reserve, and calls semihosting_main. If it has a
   `main` of its own, compile this file and run.c with -Dmain=example_main. */
#include "semihosting.h"
#include "system.h"

enum { READING = 1, WRITING = 5, APPENDING = 9 }; /* fopen's "rb", "wb" and "ab" */
enum { FIRST_FILE = 3, APPLICATION_EXIT = 0x20026, LINE_BYTES = 8192, MOST_WORDS = 256 };

int main(int count, char **words);

static int consoles[FIRST_FILE];

static int opened(const char *path, int mode) {
    size_t length = 0;
    while (path[length]) length++;
    return semihosting_call(SYS_OPEN, (uintptr_t[]){(uintptr_t)path, mode, length});
}

static uintptr_t handle_of(int file) {
    return file < FIRST_FILE ? consoles[file] : file - FIRST_FILE;
}

int system_open(const char *path, int writing) {
    const int handle = opened(path, writing ? WRITING : READING);
    return handle < 0 ? handle : handle + FIRST_FILE;
}

/* The host answers with the count of bytes that it did not move. */
static long moved(int operation, int file, const void *bytes, size_t count) {
    const int left =
        semihosting_call(operation, (uintptr_t[]){handle_of(file), (uintptr_t)bytes, count});
    return left < 0 ? left : (long)count - left;
}

long system_read(int file, void *bytes, size_t count) {
    return moved(SYS_READ, file, bytes, count);
}

long system_write(int file, const void *bytes, size_t count) {
    const long done = moved(SYS_WRITE, file, bytes, count);
    return count && !done ? -1 : done;
}

int system_close(int file) { return semihosting_call(SYS_CLOSE, (uintptr_t[]){handle_of(file)}); }
void system_make_folder(const char *path) { (void)path; /* semihosting has no such call */ }
const char *system_folder(void) { return "."; }

void system_sleep_ns(uint64_t ns) {
    for (const uint64_t end_ns = system_now_ns() + ns; system_now_ns() < end_ns;) continue;
}

int system_thread(void (*work)(void)) { return (void)work, -1; }
void system_begin(void) {}
void system_end(void) {}

void semihosting_exit(int status) {
    for (;;) semihosting_call(SYS_EXIT_EXTENDED, (uintptr_t[]){APPLICATION_EXIT, status});
}

/* The host joins the words with spaces, so within a word a backslash comes before a space or a
   backslash. Gives their count, or 0 if they are too many. */
static int split(char *line, char **words) {
    int count = 0;
    words[count++] = line;
    char *to = line;
    for (const char *from = line; *from; from++, to++) {
        if (*from == '\\' && (from[1] == ' ' || from[1] == '\\')) *to = *++from;
        else if (*from != ' ') *to = *from;
        else if (count == MOST_WORDS) return 0;
        else words[count++] = to + 1, *to = 0;
    }
    *to = 0;
    return count;
}

void semihosting_main(void) {
    static const char TOO_LONG[] = "The command line is too long.\n";
    static char line[LINE_BYTES], *words[MOST_WORDS + 1];
    consoles[SYSTEM_OUTPUT] = opened(":tt", WRITING);
    consoles[SYSTEM_ERRORS] = opened(":tt", APPENDING);
    uintptr_t room[] = {(uintptr_t)line, LINE_BYTES};
    const int count = semihosting_call(SYS_GET_CMDLINE, room) ? 0 : split(line, words);
    if (!count) system_write(SYSTEM_ERRORS, TOO_LONG, sizeof TOO_LONG - 1);
    semihosting_exit(count ? main(count, words) : 2);
}
