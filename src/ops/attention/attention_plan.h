// How an attention step is laid over a GPU. Decoding rows have one kernel, or with a latent two. Prompt rows
// are appended by another, and attend in a third: by warpgroups, by warps, or by warps for wide heads.
#pragma once

#include "base/portable.h"
#include "cuda/launch.h"
#include "cuda/tma.h"
#include "ops/attention/attention.h"

enum {
    TILE_POSITIONS = 16,
    // Combining splits costs about as much as one block spends on this many positions.
    ATTENTION_FIRST_SPLIT = 384,
    // One block merges up to so many bytes of splits. Beyond that, others first merge groups of them.
    ATTENTION_MERGE_BYTES = 384 << 10,
    ATTENTION_MERGE_GROUP = 8,
    // With many rows, several small blocks share a multiprocessor, so that one loads while another merges.
    NARROW_THREADS = 128,
    NARROW_BLOCKS = 4,
    ATTENTION_ITEMS_BYTES = 128, // of shared memory, for the kernel's current item and its next
};

// A warp has registers for a tile of 128 elements, so a longer head takes a team of warps.
#define ATTENTION_TEAM(padded_size) ((padded_size) > 128 ? (padded_size) / 128 : 1)

// The most heads of an item. See running_softmax.cuh.
#define ATTENTION_HEADS(padded_size) ((padded_size) > 128 ? 8 : 4)

// The running softmaxes that share out a split's tiles. A whole block has a team for each.
#define ATTENTION_CHAINS(padded_size) (STEP_THREADS / WARP_THREADS / ATTENTION_TEAM(padded_size))

// Enough for an attention_shared.
#define ATTENTION_SHARED_BYTES(padded_size) ((padded_size) > 128 ? 50 << 10 : 56 * ((padded_size) + 4) * 4)

// See attention_items.cuh. Layers for which this is equal have the same items.
struct attention_items {
    int rows;
    int tile_shift;                   // a tile has 1 << tile_shift positions
    int first_split, split_positions; // see splits_of
    int max_splits, most_merged;      // the latter by one block
    int group;                        // the heads that share a key head
    int group_blocks, block_heads;    // they are so many blocks of heads, of at most so many
    int head_blocks;                  // of a row
    int room, most_cuts;              // see cuts_of
    int padded_size;                  // of a head in the kernel: 64, 128, 256 or 512
    int reach;                        // the most positions that a row sees
};

struct attention_plan {
    struct launch launch;
    struct attention step;
    struct attention_items items;
    float score_scale;       // for a softmax in powers of two
    uint16_t *output_halves; // NULL, or where the output also goes as crossed halves
    unsigned *tickets;       // counts the items that blocks have claimed
    unsigned *arrivals;      // [rows][head_blocks][max_splits / 2]
    void *parts;             // [rows][heads][head_parts] of softmax_part: the splits', and then the groups'
    int head_parts;
    // These follow from the step, and spare a short row's latency.
    int first_planes[2], plane_halves[2]; // for keys and for values, in a layer's part of a page
    int input_floats, cache_inputs[2];    // a row's, and where its keys and its values start
    bool outputs_words;                   // every head of the output starts on a 16-byte word
};

PORTABLE unsigned attention_plane(const struct attention_plan *plan, int part, int kv_head) {
    return (unsigned)(plan->first_planes[part] + kv_head * plan->plane_halves[part]);
}

// For the decoding rows. The scratch is as attention_gpu takes it.
struct attention_plan attention_plan(const struct gpu_limits *gpu, const struct attention *step,
                                     struct carver *scratch);

C_LINKAGE int attention_launch(const struct attention_plan *plan, void *stream);

enum { APPEND_THREADS = 256, FLASH_WARPS = 4, FLASH_MAX_HEAD_SIZE = 256 };

struct append_plan {
    struct launch launch;
    struct attention step;
    const void *scratch;
    f16_element *queries; // [kv_heads][rows][group][cached size], rotated
    int first_row;
    int padded_size; // of a head in the kernel: a power of two from 64 on
};

// The place among those of the first query that a row has for a key head.
PORTABLE int64_t appended_queries(const struct attention *step, int kv_head, int row, int group) {
    return ((int64_t)kv_head * step->segments.rows + row) * group;
}

// For the prompt rows.
struct append_plan append_plan(const struct gpu_limits *gpu, const struct attention *step,
                               struct carver *scratch);

struct flash_plan {
    struct tma_descriptor heads_map; // by warpgroups; the planner leaves it to the caller
    struct launch launch;
    struct attention step;
    const f16_element *queries;
    const void *map_origin; // from which that map counts addresses
    int padded_size;        // of a head in the kernel: a power of two from 64 on, or a latent's 576
    bool by_warpgroups;
    int block_queries; // 64, or 128 with heads up to 128 or up to 256 by warpgroups
    unsigned items;    // see flash_rows.cuh
    int reach;
    float score_scale;
};

// The keys that a block takes at a time: as many as registers hold.
#define FLASH_KEYS(padded_size) ((padded_size) > 128 ? 32 : 64)

enum {
    FLASH_WARPGROUPS_THREADS = 384,
    FLASH_MAX_PLACES = 5,
    FLASH_SIGNAL_BYTES = 384,
    FLASH_TMA_ROWS = 64, // of a box
    FLASH_TMA_ELEMENTS = 64,
    FLASH_TMA_SPAN_BITS = 34, // an address is two coordinates: within a span of bytes, and which span
};

// The same by warpgroups; an item's queries; and how many items' queries, and tiles of keys or values, shared
// memory holds.
#define FLASH_WARPGROUPS_KEYS(padded_size) ((padded_size) > 128 ? 64 : 128)
#define FLASH_WARPGROUPS_QUERIES(padded_size) ((padded_size) > FLASH_MAX_HEAD_SIZE ? 64 : 128)
#define FLASH_QUERY_PLACES(padded_size) ((padded_size) > 128 ? 1 : 2)
#define FLASH_PLACES(padded_size) ((padded_size) > FLASH_MAX_HEAD_SIZE ? 2 : FLASH_MAX_PLACES)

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
    LATENT_SPLIT = 2 * LATENT_KEYS,       // the positions of a split, until a lone row fills the card
    LATENT_FIRST_SPLIT = 5 * LATENT_KEYS, // merging costs about as much as three tiles
    LATENT_ROWS = WARP_THREADS,           // in a launch, which bounds the scratch for their parts
    LATENT_MAX_SPLITS = 144,              // as many as a warp loads at once to merge
    LATENT_MERGE_THREADS = 128,
    LATENT_MERGED_ELEMENTS = 16, // by a warp
    LATENT_SHARED_BYTES = 99328,
    LATENT_ITEM_BYTES = 256, // in a kernel of its own, for its item and where the rows' items end
};

// What one split adds to a head.
struct __attribute__((aligned(16))) latent_part {
    float sums[ATTENTION_MAX_HEAD_SIZE]; // of every 16, the first and the last eight take turns
    float reference, total;              // as in a softmax_part
};

struct latent_plan {
    struct launch launch, merge_launch;
    struct attention step;
    int first_row;
    struct attention_items items; // their rows count from there
    float score_scale;
    unsigned *arrivals;        // for the persistent decoder's wait before it merges
    bool by_engine;            // see latent_loader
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
C_LINKAGE int latent_launch(const struct latent_plan *plan, void *stream);
