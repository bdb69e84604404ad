// What a distributed call asks of its own device, whichever back end that is. The device is current, and work
// goes to the call's stream.
#pragma once

#include "dist/probe.h"
#include "dist/ranks.h"

// Between the host and the device or within either. A source on the host may be changed as soon as it
// returns.
tamis_status local_copy(struct ranks *ranks, void *destination, const void *source, int64_t bytes);
tamis_status local_copy_rows(struct ranks *ranks, const struct rows *destination, const struct rows *source,
                             int64_t rows, int64_t columns);
tamis_status local_finish(struct ranks *ranks);

// The lookup's probes and positions are on the host, and it is done on return. A GPU passes them through
// `staging`, which has room for as many of both, or is NULL if they are pinned.
tamis_status local_look_up(struct ranks *ranks, const struct lookup *lookup, void *staging);

tamis_status local_number(struct ranks *ranks, const struct numbering *job);
