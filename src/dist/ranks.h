// One rank's side of a distributed call: its transport with the limit on time, and the agreement that opens
// it.
#pragma once

#include "base/context.h"
#include "tamis/dist.h"

// The least struct_size of each: where it ended when it was first published. Not sizeof, which would turn
// older callers away once a field is added.
enum {
    LEAST_PART_BYTES = offsetof(tamis_part, report) + sizeof(void *),
    LEAST_TRANSPORT_BYTES = offsetof(tamis_transport, destroy) + sizeof(void (*)(void *)),
};

// Runs of bytes, an element for each rank.
struct runs {
    int64_t *offsets, *bytes;
};

struct ranks {
    tamis_context *context;
    tamis_transport transport;
    tamis_collective call;
    void *previous_device;
    bool entered, committed;
    // [ranks + 1] each: where each rank's keys start in the whole array, and the room in the ranks before it.
    int64_t *firsts, *rooms;
    struct runs sends, receives; // for ranks_exchange
    tamis_dist_report report;
};

// The first term of an offer. A call whose collectives change takes a new number, so that ranks of different
// releases refuse one another. The offer's own form must never change.
enum { TOPK_CALL = 2, SORT_CALL = 3 };

// What must be the same on every rank.
struct term {
    const char *name;
    int64_t value;
};

enum { TERMS = 6 };

struct offer {
    tamis_status status;    // if it is a failure, the context holds its text, and the rest may be unset
    double timeout_seconds; // 0 for the default
    struct term terms[TERMS];
    int64_t count, room;
};

tamis_status dist_options_read(tamis_context *context, const tamis_dist_options *theirs, uint32_t known_flags,
                               tamis_dist_options *options);
tamis_status ranks_check_count(tamis_context *context, int32_t count);

// Enters the device. It fails only if the other ranks cannot be reached at all. Call ranks_close in any case.
tamis_status ranks_open(tamis_context *context, const tamis_transport *transport, struct ranks *ranks);

// The same status on every rank. On success, it fills in `firsts` and `rooms`.
tamis_status ranks_agree(struct ranks *ranks, const struct offer *offer);

// From here on, a failure is this rank's alone, and ranks_close breaks off the call for all.
void ranks_commit(struct ranks *ranks);

tamis_status ranks_sum(struct ranks *ranks, uint64_t *values, int64_t count);

// By `sends` and `receives`. It adds the bytes for other ranks to *counted.
tamis_status ranks_exchange(struct ranks *ranks, const void *send, void *receive, int64_t *counted);

// Returns the status of the whole call.
tamis_status ranks_close(struct ranks *ranks, tamis_status status);

static inline int64_t ranks_total(const struct ranks *ranks) {
    return ranks->firsts[ranks->transport.ranks];
}
