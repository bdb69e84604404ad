// A DeltaNet step on the CPU. A row's result does not depend on the number of threads.
#pragma once

#include "base/context.h"
#include "ops/delta_net/delta_net.h"

void delta_net_cpu(const struct cpu_settings *cpu, const struct delta_net *step);
