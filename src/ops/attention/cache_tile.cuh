// A warp's running softmax for four heads of one token, over tiles of 16 cached positions.
//
// Keys and values go from memory straight into the tensor cores' first operand. The second has eight columns,
// so each head takes two: a half, and what rounding to it left over. That keeps queries and weights as
// precise as floats. Lane l works for head l % 4.
//
// Of a head longer than 128, each warp of a team has a slice. They add up their scores through shared memory,
// and so keep the same softmax.
#pragma once

#include <float.h>

#include "ops/attention/attention_plan.h"
#include "ops/attention/cached_heads.cuh"
#include "ops/attention/rotation.cuh"

constexpr int LANE_GROUPS = WARP_LANES / BLOCK_HEADS;

// Weights are raised by this, so that small ones stay above the halves' subnormals.
constexpr float WEIGHT_GAIN = 0x1p14F;

DEVICE int lane_head() {
    return thread_index_anew() % BLOCK_HEADS;
}

DEVICE int lane_group() {
    return lane_index_anew() / BLOCK_HEADS;
}

DEVICE __half2 half_and_rest(float value) {
    const __half rounded = __float2half_rn(value);
    return __halves2half2(rounded, __float2half_rn(value - __half2float(rounded)));
}

template <int SIZE> struct head_slice {
    static constexpr int TEAM = ATTENTION_TEAM(SIZE), ELEMENTS = SIZE / TEAM;

    DEVICE int team() {
        return (unsigned)warp_index_anew() / TEAM;
    }

    // The warp's first element.
    DEVICE int start() {
        return TEAM == 1 ? 0 : (unsigned)warp_index_anew() % TEAM * ELEMENTS;
    }
};

// `scores` is shared memory with a place for each thread. A team's tiles take turns between two of those, so
// one barrier a tile is enough.
template <int SIZE> DEVICE float2 add_over_team(float2 own, float2 *scores) {
    constexpr int TEAM = ATTENTION_TEAM(SIZE), FIRST_BARRIER = 2; // see sync_first
    if (TEAM == 1)
        return own;
    const unsigned thread = thread_index_anew(), team = thread / (TEAM * WARP_LANES);
    scores[thread] = own;
    asm volatile("bar.sync %0, %1;" ::"r"(FIRST_BARRIER + team), "n"(TEAM * WARP_LANES) : "memory");
    float2 sum = {0, 0};
    for_items<TEAM>(TEAM, [&](int member) {
        const float2 part = scores[(team * TEAM + member) * WARP_LANES + thread % WARP_LANES];
        sum = {sum.x + part.x, sum.y + part.y};
    });
    return sum;
}

// The token that attends, rotated, in shared memory.
template <int SIZE> struct new_token {
    alignas(16)
        __half queries[2 * BLOCK_HEADS][SIZE + 32]; // the padding spreads neighbouring rows over the banks
    alignas(16) __half key[SIZE], value[SIZE];
};

// What some positions add to a head: their largest score, and the sums of their weights and weighted values.
template <int SIZE> struct softmax_part {
    float largest, total;
    alignas(8) float values[SIZE];
};

// The order of a head's elements is free, so a lane takes whole 16-byte words of the rows that the fragments
// give it.
template <int SIZE> struct cache_tile {
    using slice = head_slice<SIZE>;
    static constexpr int KEY_WORDS = slice::ELEMENTS / 8 / BLOCK_HEADS,
                         VALUE_WORDS = slice::ELEMENTS / 8 / LANE_GROUPS;
    uint4 keys[2][KEY_WORDS], values[4][VALUE_WORDS];

    // Calls action(word, is_key, row, element, down, across) for each of the lane's words. The first two
    // numbers say where the lane's first key or value lies, and the others, which are constants, how far this
    // word is from there. The lane is found anew, or all that follows from it would keep registers.
    template <typename Action> __device__ __forceinline__ void for_words(Action action) {
        const unsigned lane = lane_index_anew();
        const int head = lane % BLOCK_HEADS, group = lane / BLOCK_HEADS, start = slice::start();
        UNROLL
        for (int i = 0; i < 2 * KEY_WORDS; i++)
            action(keys[i % 2][i / 2], true, group, start + 8 * head, i % 2 * 8, i / 2 * 8 * BLOCK_HEADS);
        UNROLL
        for (int i = 0; i < 4 * VALUE_WORDS; i++)
            action(values[i % 4][i / 4], false, 2 * head, start + 8 * group, i % 2 + i % 4 / 2 * 8,
                   i / 4 * 8 * LANE_GROUPS);
    }

    // The rows of `size` halves from `first` to below `end`. The rest become zeros, since garbage would make
    // a NaN even of a weight of 0. With WHOLE, `size` is SIZE.
    template <bool WHOLE = false>
    __device__ __forceinline__ void load(const f16_element *first_key, const f16_element *first_value,
                                         int size, int first, int end) {
        for_words([&](uint4 &word, bool is_key, int row, int element, int down, int across) {
            const f16_element *own = (is_key ? first_key : first_value) + (row * size + element);
            word = make_uint4(0, 0, 0, 0);
            if (row + down >= first && row + down < end && (WHOLE || element + across < size))
                word = __ldcg((const uint4 *)(own + down * size + across));
        });
    }

    // As for_words, with a constant type before the other arguments.
    template <typename Action>
    __device__ __forceinline__ void for_typed_words(enum cache_type key_type, enum cache_type value_type,
                                                    Action action) {
        for_items<2>(2, [&](int part) {
            with_cache_type(part == CACHED_KEYS ? key_type : value_type, [&](enum cache_type type) {
                for_words([&](uint4 &word, bool is_key, int row, int element, int down, int across) {
                    if (is_key == (part == CACHED_KEYS))
                        action(type, word, is_key, row, element, down, across);
                });
            });
        });
    }

    // As `load`, from a cache of any type. The words stay as they are stored, so nothing waits for them
    // before `expand`. With WHOLE, all the rows are wanted too.
    template <bool WHOLE = false>
    __device__ __forceinline__ void load_any(cached_heads first_key, cached_heads first_value, int size,
                                             int first, int end) {
        for_typed_words(
            first_key.type, first_value.type,
            [&](enum cache_type type, uint4 &word, bool is_key, int row, int element, int down, int across) {
                // A row and `across` are whole blocks, unless the type has none.
                const unsigned own = row * size + element, rest = down * size + across;
                const cached_heads &heads = is_key ? first_key : first_value;
                const cached_heads words = {heads.rows + (own >> type) + (rest >> type),
                                            heads.scales + own / CACHE_BLOCK + rest / CACHE_BLOCK, type};
                word = make_uint4(0, 0, 0, 0);
                if (WHOLE || (row + down >= first && row + down < end && element + across < size))
                    word = load_stored(words, 0);
            });
    }

    __device__ __forceinline__ void expand(enum cache_type key_type, enum cache_type value_type) {
        for_typed_words(key_type, value_type,
                        [&](enum cache_type type, uint4 &word, bool, int, int, int, int) {
                            word = expand_stored(type, word);
                        });
    }

    __device__ __forceinline__ void insert(const new_token<SIZE> &token, int at_row) {
        for_words([&](uint4 &word, bool is_key, int row, int element, int down, int across) {
            if (row + down == at_row)
                word = *(const uint4 *)((is_key ? token.key : token.value) + element + across);
        });
    }
};

// Over the lanes that work for the same head.
template <typename Combine> DEVICE float across_groups(float value, Combine combine) {
    UNROLL
    for (int distance = BLOCK_HEADS; distance < WARP_LANES; distance *= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

template <int SIZE> struct running_softmax {
    using tile = cache_tile<SIZE>;
    float largest, total;                 // the total is of the lane's own positions
    float sums[4 * tile::VALUE_WORDS][4]; // each for two elements, from the weights' halves and their rests

    // Not -inf, which would make a NaN of an empty part.
    __device__ __forceinline__ running_softmax() : largest(-FLT_MAX), total(0), sums{} {}

    // The tile starts `earlier` positions before the token, which sees `reach` positions.
    __device__ __forceinline__ void absorb(const tile &cached, const new_token<SIZE> &token, int earlier,
                                           unsigned reach, float2 *exchange) {
        float dots[2][4] = {}; // two chains, to halve the wait
        UNROLL
        for (int i = 0; i < tile::KEY_WORDS; i++) {
            const uint4 query = ((const uint4 *)(token.queries[lane_group()] +
                                                 tile::slice::start()))[lane_head() + i * BLOCK_HEADS];
            const uint4 u = cached.keys[0][i], l = cached.keys[1][i];
            multiply_fragments(dots[0], {u.x, l.x, u.y, l.y}, query.x, query.y);
            multiply_fragments(dots[1], {u.z, l.z, u.w, l.w}, query.z, query.w);
        }
        const auto score_of = [&](int i) {
            return (dots[0][2 * i] + dots[1][2 * i]) + (dots[0][2 * i + 1] + dots[1][2 * i + 1]);
        };
        const float2 both = add_over_team<SIZE>({score_of(0), score_of(1)}, exchange);
        const unsigned back = earlier - lane_group();
        const float scores[] = {back < reach ? both.x : -INFINITY, back - 8 < reach ? both.y : -INFINITY};
        const float top = across_groups(fmaxf(largest, fmaxf(scores[0], scores[1])),
                                        [](float a, float b) { return fmaxf(a, b); });
        const float decay = power_of_two(largest - top);
        largest = top, total *= decay;
        uint32_t weights[2];
        for_items<2>(2, [&](int i) {
            const float weight = power_of_two(scores[i] - top) * WEIGHT_GAIN;
            total += weight;
            weights[i] = transpose_fragment(bits_of(half_and_rest(weight)));
        });
        UNROLL
        for (int i = 0; i < 4 * tile::VALUE_WORDS; i++) {
            const auto pair = [&](int row, uint32_t choices) {
                const auto word_of = [&](uint4 four) {
                    return i % 4 == 0 ? four.x : i % 4 == 1 ? four.y : i % 4 == 2 ? four.z : four.w;
                };
                return __byte_perm(word_of(cached.values[row][i / 4]), word_of(cached.values[row + 1][i / 4]),
                                   choices);
            };
            for_items<4>(4, [&](int j) { sums[i][j] *= decay; });
            multiply_fragments(sums[i], {pair(0, 0x5410), pair(0, 0x7632), pair(2, 0x5410), pair(2, 0x7632)},
                               weights[0], weights[1]);
        }
    }

    __device__ __forceinline__ void store(softmax_part<SIZE> (&parts)[BLOCK_HEADS]) const {
        softmax_part<SIZE> &part = parts[lane_head()];
        const float whole = across_groups(total, [](float a, float b) { return a + b; });
        const int start = tile::slice::start();
        if (lane_group() == 0 && start == 0)
            part.largest = largest, part.total = whole;
        UNROLL
        for (int i = 0; i < 4 * tile::VALUE_WORDS; i++)
            ((float2 *)(part.values + start))[4 * (lane_group() + i / 4 * LANE_GROUPS) + i % 4] = {
                sums[i][0] + sums[i][1], sums[i][2] + sums[i][3]};
    }
};
