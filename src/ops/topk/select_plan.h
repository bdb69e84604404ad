// Which kernels select from a job's rows on a GPU, and how they are laid over it.
//
//   SELECT_BLOCK    a block holds a row in registers, and narrows in on its k-th key a digit at a time. For a
//                   few keys of a short row, 1 to 32 lanes do, and find one value at a time
//   SELECT_PYRAMID  one read reduces each group of columns to its best key, and those again, until a
//                   block can hold them. The k best keys lie in the k best groups, so a block then
//                   selects on each level among only the groups that it chose on the level above. No
//                   data makes that slow or wrong.
//   SELECT_RADIX    for a larger k: a team of blocks reads a row once, keeps the keys that pass a bound
//                   from a sample, and narrows in among those
#pragma once

#include <math.h>
#include <stdalign.h>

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

    LANES_THREADS = 128,
    LANES_ITEMS = 16, // a lane's, at most
    LANES_MAX_K = 16,

    TEAM_THREADS = 512, // each warp repeats the bookkeeping, so more would take longer
    TEAM_WARPS = TEAM_THREADS / 32,
    TEAM_SAMPLE_BITS = 10,
    TEAM_SAMPLE = 1 << TEAM_SAMPLE_BITS,
    TEAM_BIN_BITS = 10,
    TEAM_BINS = 1 << TEAM_BIN_BITS,
    TEAM_PIECES = 5, // of up to 16 bytes, that a thread tests in a step; odd, so that threads share no bank
    TEAM_MAX_STAGES = 4,
    TEAM_WRITE_ITEMS = 11,         // a thread's neighbours; odd, so that threads share no bank
    TEAM_PEERS = 16,               // whose bins one warp adds up
    TEAM_LIST_KEYS = TEAM_THREADS, // so few are compared with one another, in place of more rounds
    TEAM_MAX_BLOCKS = TEAM_WARPS * TEAM_PEERS,
};

// Keys that a thread of the pyramid's reduction loads at once. It never exceeds a group.
#define BESTS_WIDTH(key_bytes) ((key_bytes) == 1 ? 8 : 16 / (int)(key_bytes))

// A thread's keys in a step of a team's read.
#define TEAM_ITEMS(key_bytes) (TEAM_PIECES * ((key_bytes) == 8 ? 2 : 4))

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

// A block's counts of one round, for its team to read.
struct team_outbox {
    uint32_t bins[TEAM_BINS];
    uint32_t sums[WARP_THREADS]; // of 32 bins each
};

// Keys below `low` are chosen, and `wanted` of those from `low` to `high`, which are `within`.
struct team_progress {
    uint64_t low, high;
    int64_t wanted, within;
    int64_t earlier_below, earlier_within; // in the blocks before this one
    int own_below, own_within;
    bool missed; // fewer than k keys passed the sample's bound
};

struct team_shared {
    uint32_t bins[TEAM_BINS + 2];   // and spare ones
    struct team_outbox outboxes[2]; // rounds take turns
    uint32_t warp_totals[2][TEAM_WARPS];
    uint64_t landed[TEAM_MAX_STAGES]; // mbarriers
    struct team_progress progress;
    union {
        alignas(128) uint8_t stage[TEAM_THREADS * TEAM_PIECES * 16];
        int64_t partial_sums[2][TEAM_WARPS][2][WARP_THREADS];
        uint64_t listed[TEAM_LIST_KEYS + TEAM_WARPS];
        uint16_t chosen[TEAM_THREADS * TEAM_WRITE_ITEMS];
    };
    // Then the other stages, and any candidates.
};

PORTABLE int team_shared_bytes(int key_bytes, int stages) {
    return (int)sizeof(struct team_shared) + (stages - 1) * TEAM_THREADS * TEAM_ITEMS(key_bytes) * key_bytes;
}

struct team_select {
    struct select_job job;
    int capacity;        // of a block's candidates: their places in 4 bytes each, and then their keys
    bool no_margin;      // for tests: the sample's bound is too tight half of the time
    int stages;          // of the ring
    bool spills;         // the candidates are in the workspace, and not in shared memory
    uint8_t *candidates; // [rows][blocks]
    // For a team of several blocks that is no cluster, in a cooperative launch.
    bool cooperative;
    unsigned *arrivals;           // [rows]
    struct team_outbox *outboxes; // [rows][2][blocks]
    uint64_t *lists;              // [rows][TEAM_LIST_KEYS]
};

struct select_plan {
    enum select_variant variant;
    struct launch launch; // of the block or the radix select, but for the number of rows
    int64_t batch_rows;
    struct pyramid pyramid;
    struct team_select team;
    int row_lanes; // that share a short row; 0 if a block has it
};

// Carves the levels or the buffers, alike whether or not the job has data.
void select_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                 const struct select_job *job, struct carver *scratch, struct select_plan *plan);

// For a stream that has only part of the card, and refuses a team. The plan keeps its buffers, and a team of
// one block waits for no other. False if the teams cannot be smaller.
bool select_halve_teams(struct select_plan *plan);

PORTABLE int64_t level_length(int64_t length, int shift, int level) {
    return ((length - 1) >> shift * level) + 1;
}

// Which of a sample's keys, counted from the best, has k of the row's at or before it, if so many of the
// sample's are expected among those k. By Poisson's tail, it is wrong for one row in 100,000, whatever the
// data.
PORTABLE float safe_rank(float expected) {
    return expected + 4.3F * sqrtf(expected) + 4;
}

C_LINKAGE int group_bests_launch(const struct launch *launch, void *stream, const struct pyramid *pyramid,
                                 int level);
C_LINKAGE int block_select_launch(const struct launch *launch, void *stream, const struct pyramid *pyramid);
C_LINKAGE int lanes_select_launch(const struct launch *launch, void *stream, const struct select_job *job,
                                  int row_lanes);
C_LINKAGE int team_select_launch(const struct launch *launch, void *stream, const struct team_select *select);
