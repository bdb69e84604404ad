// How sampling is laid over a GPU: a cluster of blocks shares a row, and each keeps a slice of it for the
// whole call.
//
//   SAMPLE_CLUSTER      native clusters (sm_90), whose blocks read one another's shared memory
//   SAMPLE_COOPERATIVE  emulated clusters, whose blocks exchange through the workspace; as many as can run
//                       together make a launch
//   SAMPLE_SPILLED      the same, with the slices in the workspace too, for a row that no cluster can hold
#pragma once

#include <stdalign.h>

#include "cuda/launch.h"
#include "ops/sample/sample.h"

enum {
    SAMPLE_THREADS = 256,
    SAMPLE_WARPS = SAMPLE_THREADS / WARP_THREADS,
    MAX_CLUSTER = 32,  // a lane for each block
    LINE_TOKENS = 128, // what a warp loads at once
    SWEPT_LINES = 2,   // in one step; each warp has the same number of steps
    SAMPLE_BINS = 2048,
    SAMPLE_CLASSES = 32, // a lane for each
    SAMPLE_LIST = TAMIS_MAX_TOP_LOGPROBS,
};

// The measure of some tokens, and the range of their logits as words of rank keys. All zeros stand for none.
struct class_sum {
    alignas(16) uint32_t low;
    uint32_t high; // shared memory has no quick 64-bit atomics
    uint32_t not_first, last;
};

// What a warp or a block has: a measure, and a number of tokens.
struct sample_sum {
    alignas(16) uint64_t measure;
    uint32_t count;
};

// What a block shows to its cluster. Exchanges take turns, so that one need not wait until the last has been
// read.
struct sample_outbox {
    struct sample_sum sums[2];
    uint32_t group_bests[WARP_THREADS]; // of the tokens that the same lane of each warp has
    union {
        uint64_t listed[SAMPLE_LIST];
        uint64_t gathered[SAMPLE_THREADS]; // from the other blocks' bins; not shown
        struct {
            struct class_sum classes[2][SAMPLE_CLASSES]; // rounds take turns
            uint64_t kept[MAX_CLUSTER];                  // each block's measure down to the cut; not shown
            struct sample_sum warp_sums[SAMPLE_WARPS];   // not shown
        } search;
    };
    float units[WARP_THREADS]; // the measures of runs of bins
    union {
        uint32_t bins[SAMPLE_BINS];
        struct {
            uint64_t keys[SAMPLE_LIST];
            uint32_t weights[SAMPLE_LIST];
        } list;
    };
};

// Where a cut is likely, as places among the bins, of which bin b has those from b to b + 1.
struct guess {
    alignas(16) float first;
    float last;
    float middle, reach; // around which it is likeliest, if each bin's tokens are spread evenly
};

enum search_state { SEARCH_GUESSED, SEARCH_NARROWED, SEARCH_FOUND, SEARCH_FELL_SHORT };

// What the first warp tells the others in the search for a cut.
struct verdict {
    alignas(8) enum search_state state;
    float high, low; // the logits that are left
    uint32_t ties;   // that the block keeps, once `low` is found to be the cut's logit
    // The next round's inner classes are of equal width in words from this one on.
    uint32_t first_word;
    float classes_a_word;
};

// What all threads would hold alike is here, since each exchange empties the cache that registers spill to.
struct sample_shared {
    struct sample_outbox outbox;
    struct sample_sum warp_sums[SAMPLE_WARPS];
    uint64_t run_totals[SAMPLE_WARPS];
    struct guess guess;
    struct verdict verdict;
    uint64_t target; // of a search, from the top of its bracket
    uint64_t random_bits;
    struct row_rules rules;
    bool valid; // the row's settings
    uint32_t count, found;
    // Then the slice.
};

struct sample_plan {
    struct launch launch;
    struct sample_job job;
    enum sample_variant variant;
    int cluster_blocks;
    int slice;      // tokens
    int mark_shift; // a word has a bit for every 2^this of a warp's lines
    int64_t first_row, launch_rows;
    unsigned *arrivals;             // [launch_rows], from zero; NULL for a native cluster or a lone block
    struct sample_outbox *outboxes; // [launch_rows][2][cluster_blocks], likewise
    float *slices;                  // [launch_rows][cluster_blocks][slice] if spilled
};

// Carves what the clusters need, alike whether or not the job has data.
void sample_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                 const struct sample_job *job, struct carver *scratch, struct sample_plan *plan);

C_LINKAGE int sample_launch(const struct sample_plan *plan, void *stream);
