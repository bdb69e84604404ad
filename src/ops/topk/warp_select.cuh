// The few largest of up to 1,024 keys that one warp holds in its registers.
#pragma once

#include "cuda/primitives.cuh"

constexpr int WARP_SELECT_KEYS = 32 * WARP_LANES;

// Each lane holds so many consecutive keys.
DEVICE int warp_select_items(int keys) {
    return keys <= 4 * WARP_LANES ? 4 : keys <= 8 * WARP_LANES ? 8 : keys <= 16 * WARP_LANES ? 16 : 32;
}

// Calls action with that number as a constant.
template <typename Action> DEVICE auto with_warp_select_items(int keys, Action action) {
    const int items = warp_select_items(keys);
    return items == 4    ? action(std::integral_constant<int, 4>())
           : items == 8  ? action(std::integral_constant<int, 8>())
           : items == 16 ? action(std::integral_constant<int, 16>())
                         : action(std::integral_constant<int, 32>());
}

// One key a round, of equal ones the first.
template <int ITEMS> DEVICE uint32_t select_in_order(const uint32_t (&keys)[ITEMS], int k) {
    uint32_t chosen = 0;
#pragma unroll 1
    for (int round = 0; round < k; round++) {
        uint32_t best = 0, bit = 0;
        for_items<ITEMS>(ITEMS, [&](int i) {
            if (keys[i] > best && !(chosen >> i & 1))
                best = keys[i], bit = 1U << i;
        });
        const unsigned holders = __ballot_sync(ALL_LANES, best == warp_max(best));
        if ((holders & -holders) == 1U << lane_index())
            chosen |= bit;
    }
    return chosen;
}

// Returns a bit for each of the lane's keys that is among the k largest. Of equal keys the first wins.
// Padding is 0, and at least k keys are more.
//
// A round finds the next lower key with one reduction: less the bound, lower keys wrap around to the top.
// Only ties leave more than k keys at the last bound.
template <int ITEMS> DEVICE uint32_t warp_select(const uint32_t (&keys)[ITEMS], int k) {
    uint32_t bound = 0, chosen = 0;
#pragma unroll 1
    for (int round = 0; round < k; round++) {
        uint32_t nearest[2] = {};
        for_items<ITEMS>(ITEMS, [&](int i) { nearest[i % 2] = max(nearest[i % 2], keys[i] - bound); });
        bound += warp_max(max(nearest[0], nearest[1]));
    }
    for_items<ITEMS>(ITEMS, [&](int i) { chosen |= (keys[i] >= bound) << i; });
    return warp_sum((uint32_t)__popc(chosen)) == k ? chosen : select_in_order(keys, k);
}
