// The ways in which a GPU can be made to run a linear step. The CPU has only the first.
#pragma once

#include "support/harness.h"

struct route {
    const char *name;
    enum linear_variant variant;
    bool small_launches;
    bool without_blas;
    size_t scratch_limit; // 0 for none
};

enum {
    ROUTE_PLANNED,
    ROUTE_MATVEC,
    ROUTE_FUSED,
    ROUTE_WARPGROUPS, // the fused route again on a card without them
    ROUTE_COMPACT,    // the same for a step that it cannot take
    ROUTE_BLAS,
    ROUTE_WITHOUT_BLAS,
    ROUTE_FUSED_SPLIT,
    ROUTE_WARPGROUPS_SPLIT,
    ROUTE_BLAS_SPLIT,
    ROUTE_PLANNED_SPLIT, // gives the skinny kernel few blocks and little shared memory
    ROUTE_COUNT
};

extern const struct route routes[ROUTE_COUNT];

// A set of routes has a bit for each.
enum {
    ONLY_PLANNED = 1 << ROUTE_PLANNED,
    ONLY_MATVEC = 1 << ROUTE_MATVEC,
    FUSED_ROUTES = 1 << ROUTE_FUSED | 1 << ROUTE_WARPGROUPS,
    SPLIT_FUSED_ROUTES = 1 << ROUTE_FUSED_SPLIT | 1 << ROUTE_WARPGROUPS_SPLIT,
    UNSPLIT_ROUTES = (1 << ROUTE_FUSED_SPLIT) - 1,
    ALL_ROUTES = (1 << ROUTE_PLANNED_SPLIT) - 1, // of SUMS_FASTEST
    // Of the other orders. Small launches split the columns in another way, so each set agrees only within
    // itself.
    USUAL_ROUTES = ONLY_PLANNED | FUSED_ROUTES,
    SMALL_ROUTES = 1 << ROUTE_PLANNED_SPLIT | SPLIT_FUSED_ROUTES,
};

// The route of the set that follows `route`, or the first if that is NULL; NULL after the last. On the CPU
// every set is the planned route alone.
const struct route *next_route(const tamis_context *context, unsigned set, const struct route *route);

#define FOR_EACH_ROUTE(name, context, set)                                                                   \
    for (const struct route *(name) = NULL; ((name) = next_route(context, set, name));)

// The context that takes the route, on the same device. Leave it before any check that can fail.
tamis_context *route_enter(tamis_context *context, const struct route *route);
void route_leave(tamis_context *entered);
