#pragma once

#include <stdbool.h>

#include "base/portable.h"

// The architecture that the kernels for the current device were compiled for. Returns a cudaError_t.
C_LINKAGE int probe_architecture(int *architecture, int *card_architecture, bool *warpgroups);

// The most blocks, each with so much shared memory, that the current device runs as one cluster; or 0.
C_LINKAGE int probe_cluster(int shared_bytes);
