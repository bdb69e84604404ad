// Which kernels select from a job's rows on a GPU, and how they are laid over it.
//
//   SELECT_BLOCK    a block holds a row in registers, and narrows in on its k-th key a digit at a time
//   SELECT_PYRAMID  one read reduces each group of columns to its best key, and those again, until a
//                   block can hold them. The k best keys lie in the k best groups, so a block then
//                   selects on each level among only the groups that it chose on the level above. No
//                   data makes that slow or wrong.
//   SELECT_RADIX    for a k too large for that: many blocks narrow in together, a launch a digit
#pragma once

#include "cuda/launch.h"
#include "ops/topk/topk.h"

enum {
    SELECT_MAX_THREADS = 1024,
    SELECT_KEY_BYTES = 128,  // of keys in a thread's registers
    SELECT_GRAIN = 4,        // a thread's items are a multiple of this
    SELECT_MOST_SORTED = 64, // each is compared with every other
    SELECT_BIN_BITS = 8,     // few enough bins for one warp to search

    PYRAMID_MAX_LEVELS = 12, // above the keys
    PYRAMID_MIN_SHIFT = 3,   // groups of 8 keep all levels within a seventh of the input
    BESTS_THREADS = 256,
    BESTS_LOADS = 4, // that a thread has in flight

    WIDE_BIN_BITS = 11, // three rounds for 32 bits
    WIDE_THREADS = 512,
    WIDE_WARPS = WIDE_THREADS / 32,
};

// Keys that a thread of the pyramid's reduction loads at once. It never exceeds a group.
#define BESTS_WIDTH(key_bytes) ((key_bytes) == 1 ? 8 : 16 / (int)(key_bytes))

// What a block selects from: the job's keys, under any levels of their groups' best keys, which are mapped.
struct pyramid {
    struct select_job job;
    int top;   // the number of levels above the keys
    int shift; // log2 of a group's size
    struct rows levels[PYRAMID_MAX_LEVELS + 1];
    int most_chosen; // on a level
};

struct bin_found {
    int index, before, count;
};

struct block_select_shared {
    uint32_t bins[(1 << SELECT_BIN_BITS) + 1]; // the last is spare
    uint64_t warp_lowest[32], warp_bound[32];
    uint32_t warp_totals[32];
    struct bin_found found;
    // Then uint32_t groups[2][most_chosen], in a pyramid, and uint16_t slots[most_chosen].
};

enum wide_stage { WIDE_START, WIDE_NARROW, WIDE_TALLY, WIDE_WRITE, WIDE_DONE };

// A row's progress in a radix select. It starts as zeros. Keys below `low` are chosen, and `wanted`
// from `low` to `high`, which leaves out `skipped`: the last, or with last_ties the first.
struct wide_row {
    uint64_t low, high;
    int64_t wanted, skipped;
    int64_t unused;                        // it is cleared in 16-byte words
    uint64_t seen_low_inverted, seen_high; // of this round's keys in that range
    int stage;
    unsigned arrivals;
    uint64_t bins[1 << WIDE_BIN_BITS];
};

// A warp's run of a row.
struct wide_chunk {
    int64_t below, within; // keys in it, and after the tally in the chunks before it
    int candidates;        // in its buffer: all its keys up to some bound; -1 if they have not yet fitted
    int own_below;
};

struct wide_select {
    struct select_job job;
    struct wide_row *rows;
    struct wide_chunk *chunks; // [rows][row_chunks]
    void *candidate_keys;      // [rows][row_chunks][capacity], mapped
    uint32_t *candidate_places;
    int row_chunks;
    int chunk_columns;
    int capacity;
};

struct select_plan {
    enum select_variant variant;
    struct launch launch; // of the block or the radix select, but for the number of rows
    int64_t batch_rows;
    struct pyramid pyramid;
    struct wide_select wide;
    int wide_rounds; // enough for any data
};

// Carves the levels or the buffers, alike whether or not the job has data.
void select_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                 const struct select_job *job, struct carver *scratch, struct select_plan *plan);

PORTABLE int64_t level_length(int64_t length, int shift, int level) {
    return ((length - 1) >> shift * level) + 1;
}

C_LINKAGE int group_bests_launch(const struct launch *launch, void *stream, const struct pyramid *pyramid,
                                 int level);
C_LINKAGE int block_select_launch(const struct launch *launch, void *stream, const struct pyramid *pyramid);
C_LINKAGE int wide_select_launch(const struct launch *launch, void *stream, const struct wide_select *select);
