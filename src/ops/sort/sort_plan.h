// Which kernels sort a job on a GPU, and how they are laid over it.
//
//   SORT_NETWORK  short rows: a bitonic network in the registers of part of a warp
//   SORT_BLOCK    a block sorts a row in shared memory, a digit at a time
//   SORT_MERGE    a few long rows: blocks sort tiles, and one or two launches merge many of them at once
//   SORT_RADIX    anything else: a launch for each digit, over all rows of a batch
#pragma once

#include "cuda/launch.h"
#include "ops/sort/sort.h"

enum {
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS,

    NETWORK_ITEMS = 8, // a lane's; with more, the block sort does less work
    NETWORK_MAX_COLUMNS = 32 * NETWORK_ITEMS,
    NETWORK_THREADS = 128,

    BLOCK_SORT_MAX_THREADS = 1024,
    BLOCK_SORT_KEY_BYTES = 64, // of keys in a thread's registers
    BLOCK_SORT_GRAIN = 2,      // a thread's items are a multiple of this

    MERGE_THREADS = 256,
    MERGE_MAX_WAYS = 9, // a thread searches the other 8 at once

    COUNT_THREADS = 512,
    COUNT_MAX_THREADS = 1024, // of a block whose copies of the counts fill a multiprocessor
    COUNT_ITEMS = 8,

    // Larger tiles write longer runs. Two such blocks fill a multiprocessor, and one alone leaves it idle at
    // barriers.
    RADIX_THREADS = 384,
    RADIX_MAX_THREADS = 2 * RADIX_THREADS, // where each tile has a multiprocessor to itself

    TAIL_THREADS = 256,
};

// A thread's keys and values in a radix pass, which fill most of its 80 registers.
#define RADIX_ITEMS(key_bytes, value_bytes)                                                                  \
    ((key_bytes) + (value_bytes) == 4 ? 32 : 192 / ((key_bytes) + ((value_bytes) == 2 ? 4 : (value_bytes))))

// What the launches of a radix sort share, for a batch of rows. It starts as zeros.
struct radix_tables {
    uint64_t *bins;     // [rows][passes][DIGITS]: first how many keys have each digit, then where they start
    unsigned *arrivals; // [rows], of the blocks that count
    unsigned *tickets;  // hands out tiles in the order in which blocks start
    uint32_t *states;   // [tiles of a launch][DIGITS]: what each tile tells those behind it
    uint64_t *carries;  // [2][DIGITS]: where each digit goes on, for a row that takes several launches
    size_t bytes;
};

struct radix_shared {
    int64_t shifts[DIGITS];
    uint32_t warp_totals[31];
    uint32_t ticket;
    // Then the tile's keys and values, and uint32_t counters[warps][DIGITS].
};

struct sort_plan {
    enum sort_variant variant;
    struct launch launch; // of the network, the block sort or a radix pass, but for the number of blocks
    int64_t batch_rows;   // sorted at a time; the spare arrays and the tables serve so many
    int passes;           // over the data; each writes all of it
    int tile;             // columns that a block sorts or moves, or for a network that a row is padded to
    int ways;             // runs that a merge joins
    int64_t launch_tiles; // the most of one row in a radix launch
    int value_bytes;      // between passes; columns travel in 4 bytes if they fit
    struct rows spare_keys[2], spare_values[2];
    struct radix_tables tables;
};

// Carves the spare arrays and the tables, alike whether or not the job has data.
void sort_plan(const struct gpu_limits *gpu, const struct forced_variants *forced, const struct sort_job *job,
               struct carver *scratch, struct sort_plan *plan);

// A pass is a job of its own, from where the last pass wrote to where the next will read.
struct sort_pass {
    struct sort_job job;
    bool keeps_mapped; // nobody wants the keys themselves, so they are written as mapped
};

struct radix_pass {
    struct sort_pass pass;
    struct radix_tables tables;
    int digit, digits;
    int key_digit;    // where that digit is in the keys as this pass reads them
    int dropped_bits; // from the keys that it writes
    int value_bytes;
    int64_t first_tile; // of the row, for a launch that goes on with it
    unsigned row_tiles; // in this launch
    unsigned first_ticket;
    unsigned lead;          // a block prefetches the tile so many tickets on; 0 for none
    unsigned launch_number; // from 1; tells this launch's states from earlier ones'
};

C_LINKAGE int network_launch(const struct launch *launch, void *stream, const struct sort_job *job,
                             int row_lanes);
C_LINKAGE int block_sort_launch(const struct launch *launch, void *stream, const struct sort_pass *pass,
                                int tile);
C_LINKAGE int merge_launch(const struct launch *launch, void *stream, const struct sort_pass *pass, int run,
                           int ways);
C_LINKAGE int count_digits_launch(const struct launch *launch, void *stream, const struct sort_job *job,
                                  const struct radix_tables *tables, int digits, int copies);
C_LINKAGE int radix_launch(const struct launch *launch, void *stream, const struct radix_pass *pass);
C_LINKAGE int tails_launch(const struct launch *launch, void *stream, const struct sort_job *job);
