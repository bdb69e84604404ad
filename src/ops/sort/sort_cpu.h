// The CPU's side of sort.h.
#pragma once

#include "ops/sort/sort.h"

size_t sort_cpu_scratch_bytes(const struct cpu_settings *cpu, const struct sort_job *job);
void sort_cpu(const struct cpu_settings *cpu, const struct sort_job *job, void *scratch);
