// Reads one tool call in any format, and tells which format a template writes.
#pragma once

#include "text/calls/formats.h"
#include "text/calls/scanner.h"
#include "text/calls/tools.h"

// It starts as zeros, and serves call after call.
struct call {
    struct buffer name, arguments; // the second is a JSON object
    bool lacks_memory;
};

// Passes the marker `before`, and then a call. Without one, the position stays.
bool scan_call(struct scanner *scanner, const struct call_format *format, const char *before,
               const struct tools *tools, struct call *call);

void call_free(struct call *call);

// Whether a call with this name can be read back.
bool call_format_takes_name(const struct call_format *format, const char *name);

// The format in which a template's rendered text holds a call of `name` whose arguments hold `argument`, or
// else the one that its source hints at, or NULL. The text may be empty.
tamis_status call_format_recognise(struct error *error, const char *source, struct gguf_string text,
                                   const char *name, const char *argument, const struct call_format **found);
