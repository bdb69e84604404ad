// Typed members of a config.json. Errors name the member, but not the path.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "io/json.h"

// As a getter's fallback.
enum { SETTING_REQUIRED = -1 };

// From 1 to the limit, unless it is the fallback.
tamis_status setting_size(struct error *error, const json_object *object, const char *name, int fallback,
                          int limit, int *value);

// The same, but it may be 0, which is also the fallback.
tamis_status setting_count(struct error *error, const json_object *object, const char *name, int limit,
                           int *value);

// Positive, unless it is the fallback.
tamis_status setting_real(struct error *error, const json_object *object, const char *name, double fallback,
                          double *value);
tamis_status setting_float(struct error *error, const json_object *object, const char *name, double fallback,
                           float *value);

tamis_status setting_flag(struct error *error, const json_object *object, const char *name, bool fallback,
                          bool *value);

// The fallback is for a NULL item.
const char *setting_text(const json_object *item, const char *fallback);

// Always fails. The value may be empty.
tamis_status setting_refuse(struct error *error, const char *setting, const char *value);
