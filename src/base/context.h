// The inside of a context. src/device makes one; everything else only reads it and leaves errors in it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "tamis/context.h"

// Each includes those before it. VNNI is that of AVX-512.
enum instruction_set { INSTRUCTIONS_PORTABLE, INSTRUCTIONS_AVX2, INSTRUCTIONS_VNNI };

// Tests and benchmarks may lower the instruction set to reach the other paths.
struct cpu_settings {
    int threads;
    enum instruction_set instructions;
    struct workers *workers; // see cpu/workers.h
};

// All that planners know of a card.
struct gpu_limits {
    int multiprocessors;
    int shared_bytes; // the most that one block can have
    int architecture; // what the kernels were compiled for, such as 75: it may be older than the card
    int cluster;  // the most blocks in a cluster, however much shared memory they take; 0 if there are none
    bool overlap; // a kernel can start before the one ahead of it ends
    bool bf16;    // the card multiplies it, whatever the kernels were compiled for
    bool warpgroups; // the kernels were compiled for sm_90a, with its asynchronous products
    bool integrated; // its memory is the host's, as on Jetson and DGX Spark
};

// Tests set these to reach, on small inputs, the kernels that a planner would not choose for them. A variant
// that cannot take a job is passed over.
enum sort_variant { SORT_ANY, SORT_NETWORK, SORT_BLOCK, SORT_MERGE, SORT_RADIX };
enum select_variant { SELECT_ANY, SELECT_BLOCK, SELECT_PYRAMID, SELECT_RADIX };

// LINEAR_MATVEC reads the weights again for each token. LINEAR_BLAS dequantizes them, unless they are floats.
// A forced fused kernel takes its tokens in as few tiles as it can, and only small launches split its
// columns.
enum linear_variant {
    LINEAR_ANY,
    LINEAR_MATVEC,
    LINEAR_FUSED,
    LINEAR_BLAS,
    LINEAR_WARPGROUPS,
    LINEAR_COMPACT
};
enum sample_variant { SAMPLE_ANY, SAMPLE_CLUSTER, SAMPLE_COOPERATIVE, SAMPLE_SPILLED };
enum forced_draw { DRAW_RANDOM, DRAW_ZEROS, DRAW_ONES }; // in place of the random bits

struct forced_variants {
    enum linear_variant linear;

    enum sort_variant sort;
    enum select_variant select;
    enum sample_variant sample;
    enum forced_draw draw;
    bool large_attention_blocks;
    bool attention_by_warps; // for prompts, as on a card without warpgroups
    bool small_launches;     // as little work a launch or a block as can be, and a pyramid's most levels
};

// cuBLAS is opened when a product first wants it. Tests set BLAS_ABSENT on a new context to go without.
enum blas_state { BLAS_UNTRIED, BLAS_OPEN, BLAS_ABSENT };

struct blas {
    enum blas_state state;
    struct blas_library *library;
    struct error description; // its version, or why it is absent
};

struct tamis_context {
    tamis_backend backend; // TAMIS_BACKEND_AUTO if creation failed
    int device;
    struct cpu_settings cpu;
    struct gpu_limits gpu;
    struct {
        int (*get_current)(void **cuda_context);
        int (*set_current)(void *cuda_context);
        void (*encode_map)(void); // cuTensorMapEncodeTiled, or NULL
    } driver;
    struct blas blas;
    struct forced_variants forced;
    uint64_t memory_limit;
    uint64_t memory_allocated;
    struct allocation *allocations;
    char name[256];
    char kernels[64];
    struct error why_not_gpu;
    struct error error;
};

// The first check of every public call. A context that failed to be created keeps the reason as its error.
static inline tamis_status context_check(const tamis_context *context) {
    return context && context->backend != TAMIS_BACKEND_AUTO ? TAMIS_OK : TAMIS_INVALID_ARGUMENT;
}

static inline bool context_on_gpu(const tamis_context *context) {
    return context->backend == TAMIS_BACKEND_CUDA;
}
