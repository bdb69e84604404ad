// How an attention step is laid over a GPU. Decoding rows have one kernel, or with a latent two. Prompt rows
// are appended by another, and attend in a third: one of flash_rows.cuh's two, or one of two for wide heads.
#pragma once

#include "base/portable.h"
#include "cuda/launch.h"
#include "ops/attention/attention.h"

enum {
    BLOCK_HEADS = 4, // with two columns each, they fill the tensor cores' narrowest operand
    TILE_POSITIONS = 16,
    // Combining splits costs about as much as one block spends on this many positions.
    ATTENTION_FIRST_SPLIT = 384,
    // With many rows, several small blocks share a multiprocessor, so that one loads while another merges.
    NARROW_THREADS = 128,
    NARROW_BLOCKS = 4,
    ATTENTION_ITEMS_BYTES = 112, // of shared memory, for the kernel's current item and its next
};

// A warp has registers for a tile of 128 elements, so a longer head takes a team of warps.
#define ATTENTION_TEAM(padded_size) ((padded_size) > 128 ? (padded_size) / 128 : 1)

// The running softmaxes that share out a split's tiles. A whole block has a team for each.
#define ATTENTION_CHAINS(padded_size) (STEP_THREADS / WARP_THREADS / ATTENTION_TEAM(padded_size))

// Enough for an attention_shared.
#define ATTENTION_SHARED_BYTES(padded_size)                                                                  \
    ((ATTENTION_CHAINS(padded_size) * BLOCK_HEADS + 16) * ((padded_size) + 2) * 4 + 512)

// An *item* is up to four heads of one decoding row, over one split of its cache. Layers for which this is
// equal have the same items.
struct attention_items {
    int rows;
    int max_splits;
    int group, group_blocks; // the heads that share a key head, and the items that they take
    int head_blocks;         // the items of one split
    int padded_size;         // of a head in the kernel: 64, 128, 256 or 512
    int reach;               // the most positions that a row sees
};

struct attention_plan {
    struct launch launch;
    struct attention step;
    struct attention_items items;
    float score_scale;       // for a softmax in powers of two
    uint16_t *output_halves; // NULL, or where the output also goes as crossed halves
    unsigned *tickets;       // counts the items that blocks have claimed
    unsigned *arrivals;      // [rows][head_blocks]
    void *parts;             // [rows][heads][max_splits] of softmax_part
};

// For the decoding rows. The scratch is as attention_gpu takes it.
struct attention_plan attention_plan(const struct gpu_limits *gpu, const struct attention *step,
                                     struct carver *scratch);

C_LINKAGE int attention_launch(const struct attention_plan *plan, void *stream);

enum { APPEND_THREADS = 256, FLASH_WARPS = 4, FLASH_MAX_HEAD_SIZE = 256 };

struct append_plan {
    struct launch launch;
    struct attention step;
    f16_element *queries; // [rows][heads][cached size], rotated
    int first_row;
    int padded_size; // of a head in the kernel: a power of two from 64 on
};

// For the prompt rows.
struct append_plan append_plan(const struct gpu_limits *gpu, const struct attention *step,
                               struct carver *scratch);

struct flash_plan {
    struct launch launch;
    struct attention step;
    const f16_element *queries;
    int padded_size; // of a head in the kernel: a power of two from 64 on
    bool by_warpgroups;
    int block_queries; // 64, or 128 with heads up to 128 or up to 256 by warpgroups
    unsigned items;    // see flash_rows.cuh
    int reach;
    float score_scale;
};

// The keys that a block takes at a time: as many as registers hold.
#define FLASH_KEYS(padded_size) ((padded_size) > 128 ? 32 : 64)

enum {
    FLASH_WARPGROUPS_QUERIES = 128,
    FLASH_WARPGROUPS_THREADS = 384,
    FLASH_MAX_PLACES = 6,
    FLASH_SIGNAL_BYTES = 192,
    WIDE_WARPGROUPS_ROWS = 64, // queries of an item, and keys of a tile
    WIDE_WARPGROUPS_PLACES = 2,
};

// The same by warpgroups, and how many such tiles of keys or values shared memory holds beside the queries.
#define FLASH_WARPGROUPS_KEYS(padded_size) ((padded_size) > 128 ? 64 : 128)
#define FLASH_PLACES(padded_size) ((padded_size) > 128 ? 5 : FLASH_MAX_PLACES)

// For the prompt rows. Their bits depend on the kernel, so the number of rows has no say in that. Wide heads
// have such a plan only by warpgroups.
struct flash_plan flash_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                             const struct append_plan *append);

enum {
    WIDE_THREADS = 256,
    WIDE_QUERIES = 32,
    WIDE_KEYS = 32,
    WIDE_MOST_BUFFERS = 4,
    WIDE_SHARED_BYTES = 47 * 512, // before the ring of tiles
};

struct wide_plan {
    struct launch launch;
    struct attention step;
    const f16_element *queries;
    int group, reach;
    int buffers; // tiles in the ring
    float score_scale;
};

PORTABLE bool attention_is_wide(const struct attention *step) {
    return step->head_size > FLASH_MAX_HEAD_SIZE || step->latent.size;
}

// For the prompt rows.
struct wide_plan wide_plan(const struct gpu_limits *gpu, const struct append_plan *append,
                           bool force_short_ring);

enum {
    LATENT_HEADS = 24, // of an item
    LATENT_KEYS = 32,
    LATENT_SPLIT = 2 * LATENT_KEYS, // the positions of a split, until a lone row fills the card
    LATENT_ROWS = WARP_THREADS,     // in a launch, which bounds the scratch for their parts
    LATENT_SHARED_BYTES = 97792,
};

// What one split adds to a head.
struct __attribute__((aligned(16))) latent_part {
    float sums[ATTENTION_MAX_HEAD_SIZE];
    float largest, total;
};

struct latent_plan {
    struct launch launch, merge_launch;
    struct attention step;
    int first_row, rows;
    int head_blocks; // the items of one split
    int max_splits, reach;
    float score_scale;
    struct latent_part *parts; // [rows][heads][max_splits]
};

// For a latent's next LATENT_ROWS decoding rows, from `first_row` on.
struct latent_plan latent_plan(const struct gpu_limits *gpu, const struct attention *step, int first_row,
                               struct carver *scratch);

// Whether a block of the card has the shared memory for the step.
bool attention_fits(const struct gpu_limits *gpu, const struct attention *step);

C_LINKAGE int append_launch(const struct append_plan *plan, void *stream);
C_LINKAGE int flash_launch(const struct flash_plan *plan, void *stream);
C_LINKAGE int flash_warpgroups_launch(const struct flash_plan *plan, void *stream);
C_LINKAGE int wide_launch(const struct wide_plan *plan, void *stream);
C_LINKAGE int wide_warpgroups_launch(const struct flash_plan *plan, void *stream);
C_LINKAGE int latent_launch(const struct latent_plan *plan, void *stream);
