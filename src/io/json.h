// JSON files, through cJSON.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <cJSON.h>

#include "base/error.h"
#include "io/json_limits.h"

// Loads the file `name` in a folder; it must hold one object. The caller frees it with cJSON_Delete. Errors
// name the path. For an optional file, ask folder_has (io/mapping.h) first.
tamis_status json_load(struct error *error, const char *folder, const char *name, struct json_limits limits,
                       cJSON **object);

// The same for text that is not NUL-terminated. Errors name no path.
tamis_status json_parse(struct error *error, const char *text, int64_t bytes, struct json_limits limits,
                        cJSON **object);

// The member of that exact name; NULL if it is absent or null, or if the object is NULL.
const cJSON *json_member(const cJSON *object, const char *name);

// False unless the item is a whole number within minimum to maximum, which lie within 2^53 of zero.
bool json_integer(const cJSON *item, int64_t minimum, int64_t maximum, int64_t *value);
