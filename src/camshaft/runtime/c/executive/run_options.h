/* The command line of an executive's `run`. */
#pragma once
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "camshaft_ecu.h"
#include "print.h"

enum { DONE, FAILED, BAD_INPUT, INTERRUPTED = 130 }; /* the exit status */
enum { MOST_ENGINES = 1024, MOST_CORES = 1024, MOST_SECONDS = 1000000000 };

static const char USAGE[] =
    "Usage: run [INPUT]... [OPTION]...\n"
    "Executes the plan, and shows each task's responses beside its bound.\n"
    "Give a raw file of one or more frames for each input, or none to use the stored samples.\n\n"
    "  --seconds N         Run for so long, or until Ctrl-C. The default is 10.\n"
    "  --json              Print one JSON document.\n"
    "  --progress          Print that document each second, too.\n"
    "  --stream            Print a JSON line for each job, for `camshaft monitor`.\n"
    "  --checksums         Add the Adler-32 of each output to those lines.\n"
    "  -o FOLDER           Write each model's last outputs as LABEL/output-N.raw.\n"
    "  --level N           Run the mode of this throttle level.\n"
    "  --temperature FILE  Follow the trips by this file of millidegrees, as in sysfs.\n"
    "  --core ENGINE=N     Keep an engine's stages on this processor; repeatable.\n";

static struct {
    char **files;
    const char *output, *temperature;
    int file_count, help, json, progress, stream, checksums, level;
    uint64_t duration_ns;
    int cores[MOST_ENGINES];
} options = {.duration_ns = 10000000000};

static int refuse(const char *text, const char *word) {
    complain(text), print_quoted(word), print(". See run --help.\n");
    return BAD_INPUT;
}

/* A whole number under `end`, or else -1. */
static int whole(const char *text, int end) {
    char *rest;
    const long value = strtol(text, &rest, 10);
    return rest > text && !*rest && value >= 0 && value < end ? (int)value : -1;
}

static int read_seconds(const char *text) {
    char *rest;
    const double seconds = strtod(text, &rest);
    if ((*rest && strcmp(rest, "s")) || !(seconds >= 1e-9 && seconds <= MOST_SECONDS))
        return refuse("--seconds takes a number such as 60, not ", text);
    options.duration_ns = (uint64_t)(seconds * 1e9);
    return DONE;
}

static int read_core(const camshaft_plan *plan, const char *text) {
    const char *equals = strrchr(text, '=');
    for (int i = 0; equals && i < plan->engine_count; i++) {
        const char *name = plan->engines[i].name;
        if (strlen(name) != (size_t)(equals - text) || strncmp(name, text, strlen(name))) continue;
        if ((options.cores[i] = whole(equals + 1, MOST_CORES)) >= 0) return DONE;
    }
    return refuse("--core takes an engine and a processor, such as core0=2, not ", text);
}

static int read_options(const camshaft_plan *plan, int count, char **words) {
    static const struct option known[] = {
        {"help", 0, &options.help, 1},     {"json", 0, &options.json, 1},
        {"stream", 0, &options.stream, 1}, {"checksums", 0, &options.checksums, 1},
        {"output", 1, NULL, 'o'},          {"progress", 0, &options.progress, 1},
        {"seconds", 1, NULL, 's'},         {"level", 1, NULL, 'l'},
        {"temperature", 1, NULL, 't'},     {"core", 1, NULL, 'c'},
        {0}};
    int status = DONE;
    memset(options.cores, -1, sizeof options.cores);
    for (int key; !status && (key = getopt_long(count, words, ":ho:", known, NULL)) != -1;) {
        if (key == 'h') options.help = 1;
        if (key == 'o') options.output = optarg;
        if (key == 't') options.temperature = optarg;
        if (key == 's') status = read_seconds(optarg);
        if (key == 'c') status = read_core(plan, optarg);
        if (key == 'l' && (options.level = whole(optarg, plan->level_count)) < 0)
            status = refuse("The plan has no level ", optarg);
        if (key == ':') status = refuse("A value must follow ", words[optind - 1]);
        if (key == '?' && optopt > ' ')
            status = refuse("There is no option ", (char[]){'-', optopt, 0});
        else if (key == '?') status = refuse("There is no option ", words[optind - 1]);
    }
    options.files = words + optind, options.file_count = count - optind;
    options.stream |= options.checksums;
    return status;
}
