// How a tile learns how many keys with some digit the tiles before it hold, within one launch: the decoupled
// look-back of Merrill and Garland. A tile publishes its own count at once and its running total when it
// knows it, and adds up counts backwards until it meets a total. Tiles are handed out in the order in which
// blocks start, so every tile that is waited for is already running.
#pragma once

#include "cuda/primitives.cuh"
#include "ops/sort/sort_plan.h"

// A state is one word, so it needs no fence: 2 bits of its launch's number, a flag, and the count. No word
// goes unwritten for more than two launches, so those bits tell a fresh one from a stale one.
constexpr int LAUNCH_SHIFT = 30;
constexpr uint32_t IS_TOTAL = 1U << 29, COUNT_MASK = IS_TOTAL - 1;

// Read together, since each read is a round trip to L2.
constexpr int LOOK_BACK_WINDOW = 4;

DEVICE void publish(uint32_t *state, unsigned launch_number, uint32_t flag_and_count) {
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(state),
                 "r"(launch_number << LAUNCH_SHIFT | flag_and_count));
}

DEVICE uint32_t peek(const uint32_t *state) {
    uint32_t word;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(state));
    return word;
}

// `state` is this tile's for the digit, behind those of `earlier` tiles.
DEVICE uint32_t look_back(const uint32_t *state, int earlier, unsigned launch_number) {
    const uint32_t tag = launch_number << LAUNCH_SHIFT;
    uint32_t before = 0;
    for (int back = 1;;) {
        uint32_t words[LOOK_BACK_WINDOW];
        UNROLL
        for (int i = 0; i < LOOK_BACK_WINDOW; i++)
            words[i] = back + i <= earlier ? peek(state - (back + i) * DIGITS) : tag | IS_TOTAL;
        UNROLL
        for (int i = 0; i < LOOK_BACK_WINDOW; i++) {
            if ((words[i] ^ tag) >> LAUNCH_SHIFT)
                break;
            before += words[i] & COUNT_MASK;
            if (words[i] & IS_TOTAL)
                return before;
            back++;
        }
    }
}
