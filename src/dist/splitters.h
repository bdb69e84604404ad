// Finds where each rank's sorted keys must be cut, so that every rank receives exactly its share.
#pragma once

#include "dist/local.h"

// A round's samples, over all ranks. With these, eight ranks split 2^28 keys in three rounds, and their
// traffic is a few thousandths of the keys'.
enum { SPLITTERS_MIN_SAMPLES = 4096 };

struct splitters {
    int64_t *targets; // [ranks + 1], for the caller to fill: how many keys end up before each rank
    int64_t *cuts;    // [ranks + 1], the result: how many of this rank's own are among those
    // The rest is room to work in.
    struct edge *lows, *highs;
    uint64_t *probes;
    int words; // of a probe
    int64_t *positions;
    uint64_t *totals; // at least SPLITTERS_MIN_SAMPLES
};

// On the device.
size_t splitters_staging_bytes(int ranks, int words);

// Lays out all the host memory that is needed, from `targets` on, and returns its bytes. It may be NULL.
size_t splitters_carve(void *memory, int ranks, int words, struct splitters *splitters);

// `staging` is NULL if that memory is pinned.
tamis_status splitters_find(struct ranks *ranks, const struct sorted_part *part, void *staging,
                            const struct splitters *splitters);
