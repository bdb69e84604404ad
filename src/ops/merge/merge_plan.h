// A merge on a GPU: a tree of passes, each of which merges pairs of neighbouring runs. See merge_pass.cu.
#pragma once

#include "cuda/launch.h"
#include "ops/merge/merge.h"

enum {
    MERGE_PASS_THREADS = 256,
    MERGE_PASS_ITEMS = 15, // a thread's; odd, so that threads' outputs share no bank
    MERGE_PASS_TILE = MERGE_PASS_THREADS * MERGE_PASS_ITEMS,
    MERGE_CUT_THREADS = 64,
};

// Two runs, of which the second may be empty, and the first of the tiles that their merged keys make.
struct run_pair {
    int64_t start, middle, end, first_tile;
};

// Where a tile's keys come from in each run, and go.
struct tile_sources {
    int64_t left, right, output;
    int left_count, right_count;
};

struct merge_pass {
    struct key_order order;
    int value_bytes;
    const void *keys, *values;
    void *merged_keys, *merged_values;
    const struct run_pair *pairs;
    int pair_count;
    struct tile_sources *tiles;
    int64_t tile_count;
};

C_LINKAGE int merge_cut_launch(const struct launch *launch, void *stream, const struct merge_pass *pass);
C_LINKAGE int merge_pass_launch(const struct launch *launch, void *stream, const struct merge_pass *pass);
