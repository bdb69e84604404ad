#include "report.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { EXIT_USAGE = 2, LINE_BYTES = 2 * PATH_MAX };

void note(const char *format, ...) {
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *at = line; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    (void)fprintf(stderr, "%s\n", line);
}

void usage_error(const char *command, const char *format, ...) {
    char cause[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    note("tamis: %s; see tamis %s%s--help", cause, command ? command : "", command ? " " : "");
    exit(EXIT_USAGE);
}

bool finish_output(void) {
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    const int cause = errno;
    clearerr(stdout);
    return cause == EPIPE || FAIL("cannot write to standard output: %s", strerror(cause));
}

bool print_json(const cJSON *document) {
    char *text = cJSON_Print(document);
    if (!text)
        return FAIL("there is too little memory for the results");
    puts(text);
    cJSON_free(text);
    return true;
}

struct short_text format_text(const char *format, ...) {
    struct short_text result;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

struct short_text format_bytes(double bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    for (; bytes >= 999.5 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1000;
    return format_text("%.3g %s", bytes, units[unit]);
}

struct short_text escape(const char *text) {
    struct short_text result = {""};
    for (size_t used = 0; *text && used + sizeof "\\xNN" <= sizeof result.text; text++) {
        const unsigned char byte = *text;
        const bool plain = byte >= ' ' && byte <= '~';
        used += snprintf(result.text + used, sizeof result.text - used, plain ? "%c" : "\\x%02x", byte);
    }
    return result;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}
