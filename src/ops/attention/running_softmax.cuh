// A warp's running softmax for some heads of one token, over the tiles of cache_tile.cuh.
//
// Queries and weights each go to the tensor cores as a half and what rounding to it left over, which keeps
// them as precise as floats. A group of lanes works for one of eight heads, and has four positions in each
// lane. The weights' rests then take a second product. With only four heads, a second group gives those.
//
// The warps of a team add up their scores through shared memory, and so keep the same softmax.
#pragma once

#include <float.h>

#include "ops/attention/cache_tile.cuh"

// Weights are raised by this, so that small ones stay above the halves' subnormals. They are relative to a
// score that is at most so far below the largest, in powers of two, so the sums seldom need rescaling.
constexpr float WEIGHT_GAIN = 0x1p11F, WEIGHT_SLACK = 4;

// The token that attends, rotated, in shared memory.
template <int SIZE> struct new_token {
    // In the order of the fragments: see query_place. The padding spreads neighbouring heads over the banks.
    alignas(16) __half queries[ATTENTION_HEADS(SIZE)][2 * SIZE + 32];
    alignas(16) __half cached[2][SIZE]; // the key and the value
};

// Of an element's half, whose rest lies two further on. A word of a tile's keys meets two of these, and the
// lanes of a group read neighbouring ones. It only moves bits, so it may be taken of an element's parts.
template <bool QUANTIZED> DEVICE constexpr unsigned query_place(unsigned element) {
    constexpr unsigned RUN_WORDS = QUANTIZED ? 2 : 1;
    const unsigned run = element / 8 / RUN_WORDS,
                   word = element / 8 % RUN_WORDS + run / GROUP_LANES * RUN_WORDS;
    return ((2 * word + element / 4 % 2) * GROUP_LANES + run % GROUP_LANES) * 8 + element / 2 % 2 * 4 +
           element % 2;
}

// What some positions add to a head: the sums of their weighted values, the score that their weights are
// relative to, and the sum of those.
template <int SIZE> struct softmax_part {
    alignas(16) float values[SIZE];
    float reference, total;
};

template <int SIZE, bool QUANTIZED> struct running_softmax {
    using lane = tile_lane<SIZE>;
    using key_tile = cache_tile<SIZE, QUANTIZED, CACHED_KEYS>;
    using value_tile = cache_tile<SIZE, QUANTIZED, CACHED_VALUES>;
    static constexpr int HEADS = ATTENTION_HEADS(SIZE), HEAD_GROUPS = LANE_GROUPS / HEADS;
    static constexpr int PAIRS = 4 * value_tile::WORDS;

    // Not -inf, which would make a NaN of an empty part.
    float reference = -FLT_MAX, total = 0; // the total is of the lane's own positions
    float sums[PAIRS][4] = {};             // each for two elements and two groups
    float scores[4];                       // of the positions that the lane's values have
    uint32_t weights[2], rests[2];

    __device__ __forceinline__ void score(const key_tile &keys, const new_token<SIZE> &token, lane own = {}) {
        float dots[2][4] = {};
        const uint4 *queries =
            (const uint4 *)(token.queries[own.group() / HEAD_GROUPS] + 2 * own.start()) + own.in_group();
        for_items<2 * key_tile::WORDS>(2 * key_tile::WORDS, [&](int i) {
            const uint4 query = queries[i * GROUP_LANES];
            for_items<2>(2, [&](int row) {
                const uint4 key = keys.words[row][i / 2];
                multiply_fragments(dots[row], query, i % 2 ? key.z : key.x, i % 2 ? key.w : key.y);
            });
        });
        for_items<4>(4, [&](int i) { scores[i] = dots[i / 2][i % 2] + dots[i / 2][2 + i % 2]; });
    }

    // `places` is shared memory with one for each thread. A team's tiles take turns between two of those, so
    // one barrier a tile is enough.
    __device__ __forceinline__ void add_over_team(float4 *places, lane own = {}) {
        constexpr unsigned TEAM = lane::TEAM, FIRST_BARRIER = 2; // see sync_first
        if constexpr (TEAM > 1) {
            const unsigned team = own.thread / (TEAM * WARP_LANES);
            places[own.thread] = {scores[0], scores[1], scores[2], scores[3]};
            asm volatile("bar.sync %0, %1;" ::"r"(FIRST_BARRIER + team), "n"(TEAM * WARP_LANES) : "memory");
            for_items<TEAM>(
                TEAM, [&, first = places + team * TEAM * WARP_LANES + own.thread % WARP_LANES](int member) {
                    const float4 part = first[member * WARP_LANES];
                    const float terms[] = {part.x, part.y, part.z, part.w};
                    for_items<4>(4, [&](int i) { scores[i] = member ? scores[i] + terms[i] : terms[i]; });
                });
        }
    }

    // The tile starts `earlier` positions before the token, which sees `reach` positions. A head's bits do
    // not depend on the others.
    __device__ __forceinline__ void weigh(int earlier, unsigned reach, lane own = {}) {
        const unsigned back = earlier - value_tile::first_row(own);
        for_items<4>(4,
                     [&](int i) { scores[i] = back - value_tile::down(i) < reach ? scores[i] : -INFINITY; });
        const float own_top = fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3]));
        if (__any_sync(ALL_LANES, own_top > reference + WEIGHT_SLACK)) {
            const float old = reference, top = lanes_max(own_top, GROUP_LANES);
            reference = top > old + WEIGHT_SLACK ? top : old;
            const float decay = power_of_two(old - reference);
            total *= decay;
            for_items<2>(2, [&](int column) {
                const float columns =
                    __shfl_sync(ALL_LANES, decay, (2 * own.in_group() + column) * GROUP_LANES);
                for_items<2 * PAIRS>(2 * PAIRS, [&](int i) { sums[i / 2][i % 2 * 2 + column] *= columns; });
            });
        }
        for_items<2>(2, [&](int i) {
            const float first = power_of_two(scores[2 * i] - reference) * WEIGHT_GAIN,
                        second = power_of_two(scores[2 * i + 1] - reference) * WEIGHT_GAIN;
            total += first + second;
            const __half2 rounded = __floats2half2_rn(first, second);
            rests[i] =
                bits_of(__floats2half2_rn(first - __low2float(rounded), second - __high2float(rounded)));
            weights[i] = own.group() % HEAD_GROUPS ? rests[i] : bits_of(rounded);
        });
    }

    __device__ __forceinline__ void add(const value_tile &values) {
        for_items<PAIRS>(PAIRS, [&](int i) {
            const auto pair = [&](int row, uint32_t choices) {
                const auto word_of = [&](uint4 four) {
                    return i % 4 == 0 ? four.x : i % 4 == 1 ? four.y : i % 4 == 2 ? four.z : four.w;
                };
                return __byte_perm(word_of(values.words[row][i / 4]), word_of(values.words[row + 1][i / 4]),
                                   choices);
            };
            const uint4 operand = {pair(0, 0x5410), pair(0, 0x7632), pair(2, 0x5410), pair(2, 0x7632)};
            multiply_fragments(sums[i], operand, weights[0], weights[1]);
            if (HEAD_GROUPS == 1)
                multiply_fragments(sums[i], operand, rests[0], rests[1]);
        });
    }

    __device__ __forceinline__ void store(softmax_part<SIZE> (&parts)[HEADS], int heads) const {
        const lane own;
        const float whole = lanes_sum(total, GROUP_LANES);
        if (own.thread % (GROUP_LANES * HEAD_GROUPS) == 0 && own.start() == 0)
            *(float2 *)&parts[own.group() / HEAD_GROUPS].reference = {reference, whole};
        const int first = 2 * own.in_group() / HEAD_GROUPS;
        for_items<2 / HEAD_GROUPS, 1>(heads, [&](int column) {
            const auto sum = [&](int i, int at) {
                return HEAD_GROUPS == 1 ? sums[i][at + column] : sums[i][at] + sums[i][at + 1];
            };
            float *values = parts[first + column].values + value_tile::first_element(own);
            if (first + column < heads)
                for_items<PAIRS / 2>(PAIRS, [&](int i) {
                    *(float4 *)&values[value_tile::across(i / 2) + i % 2 * 4] = {
                        sum(2 * i, 0), sum(2 * i, 2), sum(2 * i + 1, 0), sum(2 * i + 1, 2)};
                });
        });
    }
};
