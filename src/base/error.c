#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    for (char *at = error->text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
}

void error_prefix(struct error *error, const char *subject) {
    const struct error cause = *error;
    // The end of a long path names the file, and the cause must still fit behind it.
    enum { MAX_SUBJECT = 300 };
    const size_t length = strlen(subject), skipped = length > MAX_SUBJECT ? length - MAX_SUBJECT : 0;
    error_set(error, "%s%s: %s", skipped ? "..." : "", subject + skipped, cause.text);
}
