// What a pass of so many decoding rows costs, where one row costs 1. It starts from what is usual for the
// device, and learns from the ratio of each pass's time to the one before, which neither a growing context
// nor a busy machine changes much.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_DRAFT_ROWS = 32 }; // in a pass that has drafts

struct pass_costs {
    float added[MAX_DRAFT_ROWS + 1]; // by the row of this number, counting from 1
    float usual[MAX_DRAFT_ROWS + 1];
    bool is_fixed; // by a test or a benchmark
    // The last pass.
    int32_t sequences, rows;
    double seconds;
};

// What takes most of a pass's time. The CPU also stands for a GPU that leaves experts to it.
enum pass_bound { BOUND_BY_CPU, BOUND_BY_GPU, BOUND_BY_BUS };

// It starts as zeros, which describe a dense model.
struct expert_load {
    float share;  // of the bytes that one row reads, those of its experts
    float chosen; // the share of a layer's experts that it takes
};

struct pass_costs pass_costs_usual(enum pass_bound bound, struct expert_load experts);

float pass_cost(const struct pass_costs *costs, int32_t rows);

// Call it for every pass, with 0 rows for one that has prompt rows.
void pass_costs_learn(struct pass_costs *costs, int32_t sequences, int32_t rows, double seconds);

// An estimate that is too high stops the work that would correct it, so each pass moves it back a little.
static inline float cost_relaxed(float cost, float usual) {
    return cost + (usual - cost) / 512;
}

// The part of a measurement's difference from an estimate to adopt. An outlier counts for little.
float cost_correction(float estimate, double measured);
