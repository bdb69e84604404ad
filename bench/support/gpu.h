// The GPU's side of measure.h.
#pragma once

#include "base/portable.h"
#include "measure.h"

void time_graph_rounds(tamis_context *context, timed_call call, void *user, int calls, double *seconds,
                       int rounds);

// Reads all of the memory, and may overwrite its first word. Returns a cudaError_t.
C_LINKAGE int read_launch(void *memory, size_t bytes, int blocks, void *stream);
