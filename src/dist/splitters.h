// Finds where each rank's sorted keys must be cut, so that every rank receives exactly its share.
#pragma once

#include "dist/local.h"

struct splitters {
    int64_t *targets; // [ranks + 1], for the caller to fill: how many keys end up before each rank
    int64_t *cuts;    // [ranks + 1], the result: how many of this rank's own are among those
    // The rest is room to work in.
    struct edge *lows, *highs;
    uint64_t *probes;
    int words; // of a probe
    int64_t *positions;
    uint64_t *totals;
};

// On the device.
size_t splitters_staging_bytes(int ranks, int words);

// All the host memory that is needed, in one allocation, which the caller frees as `targets`.
tamis_status splitters_allocate(struct error *error, int ranks, int words, struct splitters *splitters);

tamis_status splitters_find(struct ranks *ranks, const struct sorted_part *part, void *staging,
                            const struct splitters *splitters);
