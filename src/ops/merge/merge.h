// A stable merge of sorted runs that follow one another: equal keys keep the order of their runs.
#pragma once

#include <stddef.h>

#include "base/context.h"
#include "format/keys.h"

struct merge_job {
    struct key_order order;
    int value_bytes;       // 4, 8, or 0 for none
    int runs;              // at least 1; any may be empty
    const int64_t *starts; // [runs + 1], on the host, from 0
    void *keys, *values;   // the runs. The merge may overwrite them
    void *merged_keys,
        *merged_values; // as long, and apart from them. All four are aligned only to their elements
};

// For any job with at most so many keys and runs. At most a sixteenth of a byte a key, 64 KiB, and 256 bytes
// a run.
size_t merge_cpu_scratch_bytes(const struct cpu_settings *cpu, int64_t keys, int runs);
size_t merge_gpu_scratch_bytes(int64_t keys, int runs);

// The scratch is aligned to CARVE_ALIGNMENT and may hold anything.
void merge_cpu(const struct cpu_settings *cpu, const struct merge_job *job, void *scratch);

// Queues the job on a stream of the context's device, which must be current. It may wait for earlier work
// there.
tamis_status merge_gpu(tamis_context *context, void *stream, const struct merge_job *job, void *scratch);
