/* Text and JSON for `run`, with no C library. A line is written when it ends. */
#pragma once
#include "system.h"

static int printing_to = SYSTEM_OUTPUT, printing_failed;

static int write_all(int file, const char *bytes, size_t count) {
    for (long written; count; bytes += written, count -= written)
        if ((written = system_write(file, bytes, count)) <= 0) return -1;
    return 0;
}

static void print_char(char c) {
    static char line[4096];
    static size_t length;
    line[length++] = c;
    if (c != '\n' && length < sizeof line) return;
    printing_failed |= write_all(printing_to, line, length);
    length = 0;
}

static void print(const char *text) {
    while (*text) print_char(*text++);
}

static void print_count(uint64_t count) {
    if (count >= 10) print_count(count / 10);
    print_char('0' + count % 10);
}

/* Nine significant digits, which tell any two floats apart. JSON has no NaN and no infinity. */
static void print_number(double value) {
    if (value - value != 0) {
        print("null");
        return;
    }
    if (value < 0) print_char('-'), value = -value;
    int exponent = 0;
    for (; value >= 1e15; value /= 10) exponent++;
    if (value && value < 1e-6)
        for (; value < 1; value *= 10) exponent--;
    uint64_t unit = 1;
    while (value && value * unit < 1e8) unit *= 10;
    const uint64_t digits = (uint64_t)(value * unit + 0.5);
    print_count(digits / unit);
    uint64_t rest = digits % unit;
    if (rest) print_char('.');
    for (; rest; rest %= unit) unit /= 10, print_char('0' + rest / unit);
    if (exponent < 0) print("e-"), print_count(-exponent);
    if (exponent > 0) print("e"), print_count(exponent);
}

/* Users' names go through this, so that they can act on neither a terminal nor a JSON reader. */
static void print_quoted(const char *text) {
    print_char('"');
    for (unsigned char c; (c = *text++);) {
        if (c == '"' || c == '\\') print_char('\\');
        if (c >= ' ' && c != 0x7F) print_char(c);
        else print("\\u00"), print_char('0' + c / 16), print_char("0123456789abcdef"[c % 16]);
    }
    print_char('"');
}

/* Starts a member of a JSON object, but not its first. */
static void print_key(const char *key) { print(", "), print_quoted(key), print(": "); }

static void print_ms(const char *key, uint64_t ns) { print_key(key), print_number(ns / 1e6); }
static void print_flag(const char *key, int set) { print_key(key), print(set ? "true" : "false"); }

/* Starts a message, which the caller ends with its line. */
static void complain(const char *text) {
    printing_to = SYSTEM_ERRORS;
    print("Error: "), print(text);
}
