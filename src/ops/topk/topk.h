// Selecting the first k keys of each row's order. They come out in the order of their columns, so that a
// stable sort of them is all that a sorted top-k adds.
#pragma once

#include <stddef.h>

#include "base/context.h"
#include "format/keys.h"
#include "ops/rows.h"

// rows and k are at least 1. A row of fewer than k keys ends in indices of all ones and values of
// padding_key.
struct select_job {
    int64_t rows, columns, k;
    struct key_order order;
    struct row_bounds bounds;
    struct rows keys;
    struct rows input_indices; // or absent, to report columns
    struct rows indices;
    struct rows values; // or absent
    bool last_ties;     // ties for the last places go to the last columns
    bool sorts;         // they come out in the order of the keys instead; only if select_gpu_can_sort
};

// The scratch is aligned to CARVE_ALIGNMENT and may hold anything. Its size depends only on shapes and
// widths.
size_t select_cpu_scratch_bytes(const struct cpu_settings *cpu, const struct select_job *job);
void select_cpu(const struct cpu_settings *cpu, const struct select_job *job, void *scratch);

// A few keys are sorted sooner by the kernel that selects them than another can start.
bool select_gpu_can_sort(const tamis_context *context, const struct select_job *job);

// The context's device must be current.
size_t select_gpu_scratch_bytes(const tamis_context *context, const struct select_job *job);
tamis_status select_gpu(tamis_context *context, void *stream, const struct select_job *job, void *scratch);
