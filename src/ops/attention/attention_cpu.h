// An attention step on the CPU. The result does not depend on the number of threads.
#pragma once

#include "base/context.h"
#include "ops/attention/attention.h"

void attention_cpu(const struct cpu_settings *cpu, const struct attention *step);
