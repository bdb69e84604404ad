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

const char *tamis_status_name(tamis_status status) {
    static const char *const names[] = {
        [TAMIS_OK] = "ok",
        [TAMIS_INVALID_ARGUMENT] = "invalid argument",
        [TAMIS_UNSUPPORTED] = "unsupported",
        [TAMIS_OUT_OF_MEMORY] = "out of memory",
        [TAMIS_TOO_SMALL] = "too little room",
        [TAMIS_NO_DEVICE] = "no such device",
        [TAMIS_DEVICE_ERROR] = "device error",
        [TAMIS_IO_ERROR] = "input or output error",
        [TAMIS_BAD_FILE] = "bad file",
        [TAMIS_CANCELLED] = "cancelled",
    };
    return (unsigned)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

#define SPELL(major, minor, patch) #major "." #minor "." #patch
#define SPELL_VALUES(major, minor, patch) SPELL(major, minor, patch)

const char *tamis_version(void) {
    return SPELL_VALUES(TAMIS_VERSION_MAJOR, TAMIS_VERSION_MINOR, TAMIS_VERSION_PATCH);
}
