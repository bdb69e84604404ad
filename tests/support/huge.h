// Arrays too large to hold twice, which exist only on the device.
#pragma once

#include "support/harness.h"

// Skips the test, saying so, unless so many bytes and some to spare are free.
void require_memory(tamis_context *context, int64_t bytes);

// Device memory that repeats the pattern, which the caller frees with tamis_free.
uint8_t *device_repeated(tamis_context *context, const void *pattern, int64_t pattern_bytes, int64_t bytes);
