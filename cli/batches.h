// Runs an operation over the rows of a .npy file, as many at a time as suit the device's memory.
#pragma once

#include "npy_file.h"

enum { MAX_RESULTS = 2 };

// The same rows of each file, on the device.
struct batch {
    tamis_array input;
    tamis_array results[MAX_RESULTS];
    int result_count;
};

struct row_operation {
    tamis_status (*measure)(tamis_context *context, const struct batch *batch, const void *options,
                            size_t *workspace_bytes);
    tamis_status (*run)(tamis_context *context, const tamis_exec *exec, const struct batch *batch,
                        const void *options);
    bool in_place; // the first result may take the input's memory
};

struct row_job {
    const struct row_operation *operation;
    const void *options;
    struct npy_input input;
    struct npy_output results[MAX_RESULTS]; // each with the input's rows
    int result_count;
};

// Announces the device, and writes every row of the results. Once interrupted() it fails without a word.
bool run_in_batches(tamis_context *context, const struct row_job *job);
