// How an attention step is laid over a GPU. Decoding rows have one kernel. Prompt rows are appended by a
// second, and attend in a third.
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

// The running softmaxes that share out a split's tiles. A wide block has a warp for each. A tile of long
// heads needs more registers.
#define ATTENTION_CHAINS(padded_size) ((padded_size) > 128 ? 8 : STEP_THREADS / WARP_THREADS)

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
    int padded_size;         // of a head in the kernel: 64, 128 or 256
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

enum { APPEND_THREADS = 512, FLASH_WARPS = 4 };

struct flash_plan {
    struct launch append_launch, launch;
    struct attention step;
    f16_element *queries; // [rows][heads][cached size], rotated
    int padded_size;      // of a head in the kernels: 64, 128 or 256
    int block_queries;    // 64, or 128 with heads up to 128
    int reach;
    float score_scale;
};

// The keys that a block takes at a time: as many as registers hold.
#define FLASH_KEYS(padded_size) ((padded_size) > 128 ? 32 : 64)

// For the prompt rows.
struct flash_plan flash_plan(const struct gpu_limits *gpu, const struct attention *step, bool force_large,
                             struct carver *scratch);

C_LINKAGE int append_launch(const struct flash_plan *plan, void *stream);
C_LINKAGE int flash_launch(const struct flash_plan *plan, void *stream);
