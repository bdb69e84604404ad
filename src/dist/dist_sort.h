// The distributed sort, for a caller that keeps memory from one call to the next.
#pragma once

#include "tamis/dist.h"

enum { MOST_SUMMING_RANKS = 16 }; // that tell one another their counts by a sum, and not by an exchange

// The threads of one process take turns in CUDA's driver, so each copy of probes that one rank makes delays
// all. With pinned memory for them there is none.
size_t dist_sort_pinned_bytes(int ranks);

// As tamis_dist_sort. `pinned` has so many bytes, or is NULL.
tamis_status dist_sort(tamis_context *context, const tamis_exec *exec, const tamis_transport *transport,
                       tamis_part *part, const tamis_dist_options *options, void *pinned);
