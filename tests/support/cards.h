// The limits of cards that planners must serve, most of which cannot be tested on.
#pragma once

#include "base/context.h"

static const struct gpu_limits cards[] = {
    {.multiprocessors = 14, .shared_bytes = 64 << 10, .architecture = 75},
    {.multiprocessors = 108, .shared_bytes = 163 << 10, .architecture = 80},
    {.multiprocessors = 82, .shared_bytes = 99 << 10, .architecture = 86},
    {.multiprocessors = 132, .shared_bytes = 227 << 10, .architecture = 90, .cluster = 16},
    {.multiprocessors = 132,
     .shared_bytes = 227 << 10,
     .architecture = 90,
     .cluster = 16,
     .warpgroups = true},
    {.multiprocessors = 132, .shared_bytes = 227 << 10, .architecture = 75},
    {.multiprocessors = 170, .shared_bytes = 99 << 10, .architecture = 120, .cluster = 8},
};
