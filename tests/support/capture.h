// A call that is captured in a CUDA graph, on a stream of its own. A build without CUDA lacks the functions.
#pragma once

#include "support/harness.h"

struct capture {
    void *stream, *graph, *instance;
};

struct capture capture_begin(void);

// `status` is that of the call. The capture ends even if the call failed, so that later cases can run.
void capture_end(struct capture *capture, const tamis_context *context, tamis_status status);

// Runs the graph after all earlier work, and waits for it.
void capture_replay(const struct capture *capture);

// The same for several graphs at once, each so many times.
void captures_replay(const struct capture *captures, size_t count, int times);

void capture_destroy(const struct capture *capture);
