#include "support/routes.h"

const struct route routes[ROUTE_COUNT] = {
    [ROUTE_PLANNED] = {.name = "planned"},
    [ROUTE_MATVEC] = {.name = "matvec", .variant = LINEAR_MATVEC},
    [ROUTE_FUSED] = {.name = "fused", .variant = LINEAR_FUSED},
    [ROUTE_WARPGROUPS] = {.name = "warpgroups", .variant = LINEAR_WARPGROUPS},
    [ROUTE_COMPACT] = {.name = "compact", .variant = LINEAR_COMPACT},
    [ROUTE_BLAS] = {.name = "cuBLAS", .variant = LINEAR_BLAS},
    [ROUTE_WITHOUT_BLAS] = {.name = "without cuBLAS", .without_blas = true},
    [ROUTE_FUSED_SPLIT] = {.name = "fused, split", .variant = LINEAR_FUSED, .small_launches = true},
    [ROUTE_WARPGROUPS_SPLIT] = {.name = "warpgroups, split",
                                .variant = LINEAR_WARPGROUPS,
                                .small_launches = true},
    [ROUTE_PLANNED_SPLIT] = {.name = "planned, split", .small_launches = true},
    [ROUTE_BLAS_SPLIT] = {.name = "cuBLAS, split", .variant = LINEAR_BLAS, .small_launches = true},
};

const struct route *next_route(const tamis_context *context, unsigned set, const struct route *route) {
    if (!context_on_gpu(context))
        return route ? NULL : &routes[ROUTE_PLANNED];
    for (route = route ? route + 1 : routes; route < routes + ROUTE_COUNT; route++)
        if (set >> (route - routes) & 1)
            return route;
    return NULL;
}

tamis_context *route_enter(tamis_context *context, const struct route *route) {
    tamis_context *entered = route->without_blas ? context_without_blas() : context;
    entered->forced.linear = route->variant;
    entered->forced.small_launches = route->small_launches;
    return entered;
}

void route_leave(tamis_context *entered) {
    entered->forced = (struct forced_variants){0};
}
