// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a pure function of a key and a counter.
#pragma once

#include <stdint.h>

#include "base/portable.h"

PORTABLE void philox(uint32_t counter[4], uint32_t key_low, uint32_t key_high) {
    UNROLL
    for (int round = 0; round < 10; round++) {
        const uint64_t first = (uint64_t)0xd2511f53 * counter[0], second = (uint64_t)0xcd9e8d57 * counter[2];
        counter[0] = (uint32_t)(second >> 32) ^ counter[1] ^ key_low;
        counter[1] = (uint32_t)second;
        counter[2] = (uint32_t)(first >> 32) ^ counter[3] ^ key_high;
        counter[3] = (uint32_t)first;
        key_low += 0x9e3779b9;
        key_high += 0xbb67ae85;
    }
}

// The key is the seed and the counter is (step, 0), low words first. So are the two words that are used.
PORTABLE uint64_t random_draw(uint64_t seed, uint64_t step) {
    uint32_t counter[4] = {(uint32_t)step, (uint32_t)(step >> 32), 0, 0};
    philox(counter, (uint32_t)seed, (uint32_t)(seed >> 32));
    return (uint64_t)counter[1] << 32 | counter[0];
}
