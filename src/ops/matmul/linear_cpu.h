// A linear step on the CPU. The result does not depend on the number of threads.
#pragma once

#include <stddef.h>

#include "base/context.h"
#include "ops/matmul/linear.h"

// From so many tokens on, unpacking the weights once is quicker than meeting them packed with each.
enum { MIN_PANEL_TOKENS_PORTABLE = 4, MIN_PANEL_TOKENS_AVX2 = 12 };

// Depends only on the step's shapes and types, and also suits the same step with fewer tokens.
size_t linear_cpu_scratch_bytes(const struct linear *step);

// The scratch is aligned to CARVE_ALIGNMENT and may hold anything.
void linear_cpu(const struct cpu_settings *cpu, const struct linear *step, void *scratch);
