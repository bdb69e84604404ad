// How the layers and the head, for a few decoding rows, are laid over a GPU as one kernel. See persistent.cu
// for that.
#pragma once

#include "ops/attention/attention_plan.h"
#include "ops/delta_net/delta_net_plan.h"
#include "ops/experts/router.h"
#include "ops/matmul/skinny/skinny_plan.h"
#include "ops/norm/norm.h"
#include "ops/rowwise/rowwise.h"

struct step_list;

enum {
    PERSISTENT_MAX_ROWS = SKINNY_MAX_TOKENS,
    PERSISTENT_WARPS = STEP_THREADS / WARP_THREADS, // that run the steps
    PERSISTENT_LOADERS = 4, // one warp cannot start copies as fast as memory delivers them
    PERSISTENT_THREADS = STEP_THREADS + PERSISTENT_LOADERS * WARP_THREADS,
    PERSISTENT_ITEM_KINDS = 2, // attention's items differ between layers with a window and those without
    PERSISTENT_MIN_SCRATCH_BYTES = 256, // for the sums of a step on rows
    PERSISTENT_HEADER_BYTES = 10240,    // of shared memory, before the steps' scratch and the rings
    PERSISTENT_GATES_OFFSET = PERSISTENT_HEADER_BYTES - PERSISTENT_MAX_ROWS * sizeof(float),
};

enum persistent_kind {
    PERSISTENT_LINEAR,
    PERSISTENT_ATTENTION,
    PERSISTENT_ROUTER,
    PERSISTENT_BRANCH_NORM,
    PERSISTENT_ROWWISE,
    PERSISTENT_DELTA_NET,
    PERSISTENT_LATENT,
};

// It is copied to shared memory in 16-byte words.
struct __attribute__((aligned(16))) persistent_step {
    enum persistent_kind kind;
    int next_linear;                   // the index of that step, or the number of steps
    int stamp;                         // which of the plan's it raises: experts are two steps with one
    unsigned routes_parity;            // of the layers with experts before it
    int in_flight;                     // of each loader's units
    unsigned arrivals;                 // of blocks at the ends of the steps before it
    bool independent;                  // of the step before, so it waits for nothing
    bool unawaited;                    // the next step does not wait for it, so no block arrives at its end
    const struct tma_descriptor *maps; // of a linear step's matrices, or NULL; the next one's follow
    union {
        struct skinny_plan linear;
        struct {
            int item_kind;
            union {
                struct attention_plan attention;
                struct latent_plan latent;
            };
        };
        struct {
            struct router router;
            // The first `gate_blocks` also find a sigmoid gate for each row, by which the next step
            // multiplies its outputs. As a step of its own, the gate would have to wait for those.
            struct rowwise gate;
            int gate_blocks;
        };
        struct {
            struct delta_net delta_net;
            uint16_t *delta_net_halves; // NULL, or where the output also goes as crossed halves
        };
        struct branch_norm branch_norm;
        struct rowwise rowwise;
    };
};

// For one number of rows.
struct persistent_plan {
    struct launch launch;
    int rows, step_count;
    int map_count;                 // 0 before sm_90, which has no copy engine
    int scratch_bytes, ring_bytes; // a loader has a ring of its own
    int routes_bytes;              // at the end of the scratch
    int64_t half_count;            // the most that one step hands to the next
    int64_t mail_count;            // the most logits of a router
    int item_kinds;
    struct attention_items items[PERSISTENT_ITEM_KINDS];

    // On the device.
    const struct segment *segments;
    void *attention_scratch;
    struct persistent_step *steps;
    const struct tma_descriptor *maps; // one for each matrix, in the same order for any number of rows
    uint16_t *halves;                  // [half_count]
    float *hidden;      // [half_count], where the experts' input and a dense part's must be one row
    float *mail;        // [mail_count]; it starts as zeros, and is left so
    unsigned *arrivals; // it starts at 0, and is left at 0
    uint64_t *stamps;   // NULL, or one for each of the list's steps but the embeddings: it is raised to the
                        // time at which a block ends that step
};

// For all steps but the embeddings. It leaves the addresses on the device to the caller. Returns what
// prevents it, or NULL.
const char *persistent_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                            const struct step_list *list, int rows, void *attention_scratch,
                            struct persistent_plan *plan);

// Writes what belongs at plan->steps.
void persistent_describe(const struct gpu_limits *gpu, const struct forced_variants *forced,
                         const struct step_list *list, const struct persistent_plan *plan,
                         struct persistent_step *steps);

// How the copy engine sees a matrix of blocks. It needs rows that start on 16-byte words, so each of its rows
// is several of the matrix's, and a box takes the same one of those from each. The last may reach past the
// matrix.
struct tma_shape persistent_map_shape(const struct skinny_plan *linear, int matrix);

C_LINKAGE int persistent_launch(const struct persistent_plan *plan, void *stream);
