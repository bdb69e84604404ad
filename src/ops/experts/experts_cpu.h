// Mixtures of experts on the CPU. A token's result depends neither on the other tokens nor on the number of
// threads.
//
// Scratch is aligned to CARVE_ALIGNMENT and may hold anything. Its size depends only on shapes and types, and
// also suits the same step with fewer tokens.
#pragma once

#include <stddef.h>

#include "base/context.h"
#include "ops/experts/experts.h"

// A token's `chosen` ids, from the lowest up, and the weight of each.
void route_token(const struct routing *routing, int64_t token, int32_t *ids, float *weights);

// The output of gate_and_up serves as more scratch.
size_t experts_cpu_scratch_bytes(const struct experts *step);
void experts_cpu(const struct cpu_settings *cpu, const struct experts *step, void *scratch);

size_t expert_product_cpu_scratch_bytes(const struct expert_product *product);
void expert_product_cpu(const struct cpu_settings *cpu, const struct expert_product *product, void *scratch);
