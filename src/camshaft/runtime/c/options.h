/* The command line of `run`. */
#pragma once
#include "print.h"

enum { DONE, FAILED, BAD_INPUT }; /* the exit status */
enum { MOST_RUNS = 1000000, MOST_MS = 3600000 };

static const char USAGE[] =
    "Usage: run INPUT... [OPTION]...\n"
    "Runs the model on one raw file for each input.\n\n"
    "  --json         Print one JSON document.\n"
    "  --repeat N     Time N runs, and give their median.\n"
    "  -o FOLDER      Write the source model's outputs as output-N.raw.\n"
    "  --overlap      Prepare each frame on a second thread, while the last one runs.\n"
    "  --deadline MS  Count the runs that take longer. The default is the latency budget.\n"
    "  --stream       Read frame after frame until the files end, with a JSON line for each.\n"
    "  --period MS    Start the frames this far apart.\n"
    "  --ports        Read and write the network's own ports, as in an NPU's test vectors.\n";

static struct {
    char **files;
    const char *output;
    int file_count, help, json, overlap, stream, ports;
    long repeat;
    uint64_t deadline_ns, period_ns;
} options = {.repeat = 1};

/* What follows `name` at the start of `word`, or NULL. */
static const char *after(const char *word, const char *name) {
    while (*name && *name == *word) name++, word++;
    return *name ? NULL : word;
}

static int is_word(const char *word, const char *name) {
    const char *rest = after(word, name);
    return rest && !*rest;
}

/* The value of `NAME VALUE` or `NAME=VALUE`; "" if it is missing; NULL for another option. */
static const char *value_of(char ***word, const char *name) {
    const char *rest = after(**word, name);
    if (!rest || *rest) return rest && *rest == '=' ? rest + 1 : NULL;
    return (*word)[1] ? *++*word : "";
}

/* A plain decimal that may end in `unit`, or 0 for anything else. */
static double decimal(const char *text, const char *unit) {
    double value = 0, scale = 1;
    for (; *text >= '0' && *text <= '9'; text++) value = value * 10 + (*text - '0');
    if (*text == '.')
        for (text++; *text >= '0' && *text <= '9'; text++) value += (*text - '0') * (scale /= 10);
    return !*text || is_word(text, unit) ? value : 0;
}

static int refuse(const char *text, const char *word) {
    complain(text), print_quoted(word), print(". See run --help.\n");
    return BAD_INPUT;
}

static int read_ms(const char *value, uint64_t *ns) {
    const double ms = decimal(value, "ms");
    if (ms < 1e-6 || ms > MOST_MS) return refuse("Give milliseconds, such as 33.3, not ", value);
    *ns = (uint64_t)(ms * 1e6 + 0.5);
    return DONE;
}

/* `words` ends with NULL. The files are gathered at its start. */
static int read_options(char **words) {
    options.files = words;
    for (char **word = words; *word; word++) {
        const char *value;
        if (**word != '-') options.files[options.file_count++] = *word;
        else if (is_word(*word, "--help") || is_word(*word, "-h")) options.help = 1;
        else if (is_word(*word, "--json")) options.json = 1;
        else if (is_word(*word, "--overlap")) options.overlap = 1;
        else if (is_word(*word, "--stream")) options.stream = 1;
        else if (is_word(*word, "--ports")) options.ports = 1;
        else if ((value = value_of(&word, "-o")) || (value = value_of(&word, "--output"))) {
            if (!*value || *value == '-') return refuse("-o takes a folder, not ", value);
            options.output = value;
        } else if ((value = value_of(&word, "--repeat"))) {
            const double count = decimal(value, "");
            if (count < 1 || count > MOST_RUNS || count != (long)count)
                return refuse("--repeat takes a whole number from 1 to 1000000, not ", value);
            options.repeat = (long)count;
        } else if ((value = value_of(&word, "--deadline"))) {
            if (read_ms(value, &options.deadline_ns)) return BAD_INPUT;
        } else if ((value = value_of(&word, "--period"))) {
            if (read_ms(value, &options.period_ns)) return BAD_INPUT;
        } else {
            return refuse("There is no option ", *word);
        }
    }
    return DONE;
}
