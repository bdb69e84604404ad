// Decoding rows meet the experts that lie on the host there, on the CPU: a row is far smaller than its
// experts, and memory is faster than the bus. The context's device must be current for every call.
#pragma once

#include "executor/steps.h"

struct host_experts;

// It waits for the stream. *host is NULL if the list has no such experts. Otherwise it is set even on
// failure, and must be destroyed.
tamis_status host_experts_create(tamis_context *context, void *stream, const struct step_list *list,
                                 struct host_experts **host);

// Runs step `index` for the first so many rows. It waits for the stream, computes, and queues the copy back.
tamis_status host_experts_run(struct host_experts *host, int index, int rows);

// Once the stream is idle. NULL is ignored.
void host_experts_destroy(struct host_experts *host);
