// Arrays too large to hold twice, which exist only on the device.
#pragma once

#include "support/mirror.h"

// Skips the test, saying so, unless so many bytes and some to spare are free.
void require_memory(tamis_context *context, int64_t bytes);
