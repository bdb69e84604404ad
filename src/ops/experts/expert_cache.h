// A layer's experts that lie in pinned host memory, of which a GPU keeps those that were used last. The GPU
// routes, evicts and copies by itself, so the host never waits, and a graph can hold the step. It computes
// every expert with the usual kernels, so the results are those of a resident layer, whatever is cached.
#pragma once

#include "ops/experts/experts_kernels.h"

enum {
    EXPERT_MAX_STACKS = 3, // gate, up and down, unless the first two are one tensor
    COPY_EXPERTS_THREADS = 256,
};

struct cached_stack {
    const uint8_t *host;
    uint8_t *cached; // [slots]
    uint8_t *staged; // [experts]
    int64_t bytes;   // of one expert: a multiple of 16
};

// -1 stands for the host, and for nowhere.
struct expert_move {
    int16_t expert, from_slot, to_slot;
};

// A pass that may need more experts than there are slots gathers them in the staging area, which layers
// share. All else must start zeroed.
struct expert_cache {
    struct cached_stack stacks[EXPERT_MAX_STACKS];
    int stack_count; // 0 for a resident layer
    int slots;
    uint64_t *clock;     // counts passes
    uint64_t *last_used; // [slots]
    int16_t *owners;     // [slots]: each one's expert plus 1, or 0
    int16_t *slot_of;    // [experts]: it holds only if that slot's owner agrees
    int32_t *move_count;
    struct expert_move *moves; // [experts]
};

// Whether the step's matrices can be copied in 16-byte words.
bool expert_cache_suits(const struct experts *step);

struct expert_cache expert_cache_carve(struct carver *own, struct carver *staging, const struct experts *step,
                                       int slots);

// The step as it reads its weights after they have been fetched.
struct experts expert_cache_step(const struct expert_cache *cache, const struct experts *step);

struct fetch_job {
    struct expert_cache cache;
    struct routing routing;
    const struct segment *segments; // as in struct experts
    int tokens;
    bool stages;
};

struct fetch_job expert_cache_job(const struct expert_cache *cache, const struct experts *step);

C_LINKAGE int choose_slots_launch(const struct launch *launch, void *stream, const struct fetch_job *job);
C_LINKAGE int copy_experts_launch(const struct launch *launch, void *stream, const struct fetch_job *job);
