// The GPU's side of sort.h.
#pragma once

#include "ops/sort/sort.h"

size_t sort_gpu_scratch_bytes(const tamis_context *context, const struct sort_job *job);
tamis_status sort_gpu(tamis_context *context, void *stream, const struct sort_job *job, void *scratch);
