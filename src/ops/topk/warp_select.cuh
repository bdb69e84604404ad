// The few largest of up to 1,024 keys that one warp holds in its registers.
#pragma once

#include "cuda/primitives.cuh"

constexpr int WARP_SELECT_ITEMS = 32, WARP_SELECT_GRAIN = 4;

// Each lane holds so many consecutive keys.
DEVICE int warp_select_items(int keys) {
    return (keys + WARP_SELECT_GRAIN * WARP_LANES - 1) / (WARP_SELECT_GRAIN * WARP_LANES) * WARP_SELECT_GRAIN;
}

// Returns a bit for each of the lane's keys that is among the k largest. Of equal
// keys the first wins. Padding is 0, and at least k keys are more.
DEVICE uint32_t warp_select(const uint32_t (&keys)[WARP_SELECT_ITEMS], int items, int k) {
    uint32_t chosen = 0;
#pragma unroll 1
    for (int round = 0; round < k; round++) {
        uint32_t best = 0, bit = 0;
        for_items<WARP_SELECT_ITEMS, WARP_SELECT_GRAIN>(items, [&](int i) {
            if (keys[i] > best && !(chosen >> i & 1))
                best = keys[i], bit = 1U << i;
        });
        const unsigned holders = __ballot_sync(ALL_LANES, best == warp_max(best));
        if ((holders & -holders) == 1U << lane_index())
            chosen |= bit;
    }
    return chosen;
}
