// Snapshots of recurrent state from within a pass, so that a long prompt need not stop for each. The pass's
// rows are cut at its snapshots into *stretches*. A DeltaNet step runs on one stretch after another, and its
// layer's part of the state is copied in between. All other steps run on the whole pass.
#pragma once

#include "executor/executor.h"

// Writes the segments of each stretch in turn, with rows that count from its own first. Returns their number.
int32_t snapshots_cut_segments(const struct pass *pass, struct segment *cut);

// How a device runs a step, and copies within its memory.
struct stretch_runner {
    void *device;
    tamis_status (*run)(void *device, const struct delta_net *step);
    tamis_status (*copy)(void *device, void *destination, const void *source, size_t bytes);
};

// For a step of a pass that has snapshots, whose cut segments are in the buffers.
tamis_status snapshots_run_step(const struct buffers *buffers, const struct pass *pass,
                                const struct delta_net *step, struct stretch_runner runner);
