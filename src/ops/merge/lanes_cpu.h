// The inner loops of the CPU merge. Each step of a merge waits for the one before, so a loop takes turns
// among lanes: stretches of one merge, of equal length, that do not depend on one another.
#pragma once

#include <stdint.h>

// With fewer lanes the loops wait, and with more they run out of registers.
enum { MERGE_LANES = 4 };

// A lane's length is a multiple of this, and it may read so many keys past its own in each run.
enum { MERGE_STEP = 8 };

// The places of the next key of each run.
struct cursor {
    int64_t left, right;
};

struct merge_lanes {
    const void *keys, *values;
    void *merged_keys, *merged_values; // of the first lane, which the others follow
    struct cursor starts[MERGE_LANES];
    int64_t length;
    uint64_t flip; // key ^ flip ascends as an unsigned integer, for every key that a lane may read
};

// For keys of 4 bytes without values.
void merge_lanes_avx2(const struct merge_lanes *lanes);
