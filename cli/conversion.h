// tamis_convert, as the commands use it.
#pragma once

#include <tamis/tamis.h>

#include "report.h"

// The names of the types, between commas.
struct short_text conversion_types(void);

// The library's spelling of a type, or NULL.
const char *conversion_find(const char *name);

// The same for a type that the user named. Exits on an unknown one.
const char *conversion_type(const char *command, const char *name);

// Converts with a progress bar, and reports the outcome. Call it while signals are put off.
tamis_status convert(tamis_context *context, const char *source, const char *destination, const char *type);
