// A merge on a GPU: a tree of passes, each of which merges groups of up to eight neighbouring runs. See
// merge_pass.cu.
#pragma once

#include "cuda/launch.h"
#include "ops/merge/merge.h"

enum {
    MERGE_PASS_WAYS = 8,
    MERGE_PASS_GROUPS = 32, // of a launch, in whose arguments they travel
    MERGE_PASS_THREADS = 256,
    MERGE_CUT_THREADS = 128,
};

// A thread's keys; odd, so that threads' outputs share no bank.
#define MERGE_PASS_ITEMS(key_bytes) ((key_bytes) == 8 ? 15 : 23)
// Each pair of runs in a tile may leave one thread short of keys.
#define MERGE_PASS_TILE(key_bytes) ((MERGE_PASS_THREADS - MERGE_PASS_WAYS / 2) * MERGE_PASS_ITEMS(key_bytes))

struct run_group {
    int64_t starts[MERGE_PASS_WAYS + 1]; // the runs beyond `ways` are empty
    int64_t first_tile;                  // of those that the merged keys make
    int ways;
};

struct merge_pass {
    struct key_order order;
    int value_bytes;
    const void *keys, *values;
    void *merged_keys, *merged_values;
    int64_t *cuts; // [tiles][MERGE_PASS_WAYS]: where a tile's keys end in each run
    int64_t tile_count;
    int group_count;
    struct run_group groups[MERGE_PASS_GROUPS];
};

C_LINKAGE int merge_cut_launch(const struct launch *launch, void *stream, const struct merge_pass *pass);
C_LINKAGE int merge_pass_launch(const struct launch *launch, void *stream, const struct merge_pass *pass);
