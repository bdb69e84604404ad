// The experts that a skinny step's tokens use. Every block finds them for itself, which is sooner done than
// another wait for all blocks.
//
// The *used* experts are those that any token has chosen, in the order of their ids. Their gate and up
// matrices are taken as one tall matrix, and their down matrices, side by side, as one wide one. So an expert
// is read once, and meets all the tokens. What a token did not choose is never stored or added.
#pragma once

#include "ops/experts/routing.cuh"
#include "ops/matmul/skinny/skinny_plan.h"

struct skinny_routes {
    int own_groups, chunks;        // of the tall matrix and of the wide one; for one token the plan has them
    int16_t ids[SKINNY_MAX_PAIRS]; // by used expert
    alignas(4) int8_t choice_of[SKINNY_MAX_TOKENS][SKINNY_MAX_PAIRS]; // by token and used expert, or -1
    uint32_t bits[SKINNY_MAX_TOKENS][WARP_LANES]; // of the chosen experts, as route_token returns them
    // By pair.
    choice choices[SKINNY_MAX_PAIRS];
    struct alignas(8) {
        int first_chunk;
        float weight; // with the matrix's scale
    } terms[SKINNY_MAX_PAIRS];
};
static_assert(sizeof(skinny_routes) <= SKINNY_ROUTES_BYTES && SKINNY_MAX_PAIRS == 4 * WARP_LANES);

DEVICE skinny_routes &routes_of(const struct skinny_plan &plan) {
    extern __shared__ __align__(128) uint8_t shared[];
    return *(skinny_routes *)(shared + plan.experts.routes_offset);
}

// For a team of `warps`, of which each takes a token. `sync` is their barrier, and another must follow. With
// a lone token, one thread calls `on_ids` as soon as the units' weights can be found.
template <typename Sync, typename OnIds>
DEVICE void find_routes(const struct skinny_plan &plan, int warp, int warps, Sync sync, OnIds on_ids) {
    const skinny_experts &experts = plan.experts;
    skinny_routes &routes = routes_of(plan);
    const int chosen = experts.routing.chosen, lane = lane_index();
#pragma unroll 1
    for (int token = warp; token < plan.tokens; token += warps) {
        ((uint32_t *)routes.choice_of[token])[lane] = UINT32_MAX;
        routes.bits[token][lane] =
            route_token(experts.routing, token, routes.choices + token * chosen, experts.mailed, [&] {
                if (plan.tokens > 1)
                    return;
                if (lane < chosen)
                    routes.ids[lane] = (int16_t)routes.choices[lane].id;
                __syncwarp();
                if (lane == 0)
                    on_ids();
            });
    }
    if (plan.tokens > 1)
        sync();
#pragma unroll 1
    for (int token = warp; token < plan.tokens; token += warps) {
        const int pair = token * chosen + min(lane, chosen - 1);
        const choice made = routes.choices[pair];
        int used = lane;
        if (plan.tokens > 1) {
            uint32_t any = 0;
            for_items<SKINNY_MAX_TOKENS>(SKINNY_MAX_TOKENS,
                                         [&](int t) { any |= t < plan.tokens ? routes.bits[t][lane] : 0; });
            const int through = warp_running_sum(__popc(any)),
                      items = warp_select_items(experts.routing.experts);
            const int holder = made.id / items;
            used = __shfl_sync(ALL_LANES, through, holder) -
                   __popc(__shfl_sync(ALL_LANES, any, holder) >> (made.id - holder * items));
            const int count = __shfl_sync(ALL_LANES, through, WARP_LANES - 1);
            if (lane < chosen)
                routes.ids[used] = (int16_t)made.id;
            if (lane == 0 && token == 0) {
                routes.own_groups =
                    (count * experts.groups.value + plan.blocks - 1 - (int)blockIdx.x) / plan.blocks;
                routes.chunks = count * experts.chunks.value;
            }
        }
        if (lane < chosen) {
            routes.choice_of[token][used] = (int8_t)lane;
            routes.terms[pair] = {used * experts.chunks.value, experts.down_scale
                                                                   ? made.weight * experts.down_scale[made.id]
                                                                   : made.weight};
        }
    }
}
