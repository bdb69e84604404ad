// A layer's experts that lie in pinned host memory come to a staging area on the GPU for each pass of prompt
// rows. The GPU routes and copies by itself, so the host never waits, and only experts that some row chose
// cross the bus.
#pragma once

#include "ops/experts/experts_kernels.h"

enum {
    EXPERT_MAX_STACKS = 3, // gate, up and down, unless the first two are one tensor
    COPY_EXPERTS_THREADS = 256,
};

struct staged_stack {
    const uint8_t *host;
    uint8_t *staged; // [experts]
    int64_t bytes;   // of one expert: a multiple of 16
};

// Layers share its memory.
struct expert_staging {
    struct staged_stack stacks[EXPERT_MAX_STACKS];
    int stack_count; // 0 for a resident layer
    int32_t *needed; // how many experts are, and then their ids
};

// Whether the step's matrices can be copied in 16-byte words.
bool expert_staging_suits(const struct experts *step);

struct expert_staging expert_staging_carve(struct carver *memory, const struct experts *step);

// The step as it reads its weights after they have been fetched.
struct experts expert_staging_step(const struct expert_staging *staging, const struct experts *step);

struct fetch_job {
    struct expert_staging staging;
    struct routing routing;
    int tokens;
};

C_LINKAGE int list_experts_launch(const struct launch *launch, void *stream, const struct fetch_job *job);
C_LINKAGE int copy_experts_launch(const struct launch *launch, void *stream, const struct fetch_job *job);
