// A warp's registers for a tile of 16 cached positions. Keys and values go from memory straight into the
// tensor cores' operands. Of a head longer than 128, each warp of a team has a slice.
#pragma once

#include "ops/attention/attention_plan.h"
#include "ops/attention/cached_heads.cuh"

// A fragment's row belongs to a group of four lanes.
constexpr unsigned GROUP_LANES = 4, LANE_GROUPS = WARP_LANES / GROUP_LANES;

// A thread's place. Where registers are short it is found anew, or all that follows from it would keep some.
template <int SIZE> struct tile_lane {
    static constexpr unsigned TEAM = ATTENTION_TEAM(SIZE), SLICE = SIZE / TEAM;
    unsigned thread = thread_index_anew();

    __device__ __forceinline__ unsigned group() const {
        return thread / GROUP_LANES % LANE_GROUPS;
    }

    __device__ __forceinline__ unsigned in_group() const {
        return thread % GROUP_LANES;
    }

    // The warp's first element.
    __device__ __forceinline__ unsigned start() const {
        return thread / WARP_LANES % TEAM * SLICE;
    }
};

// A tile's keys or its values. The order of a head's elements is free, so a lane takes whole 16-byte words of
// halves, of the rows that the fragments give it. In a quantized cache it takes runs of two, which are one
// load.
//
// Garbage would make a NaN even of a weight of 0. So what the token does not see is not loaded, and those
// words stay zeros, or what an earlier tile left.
template <int SIZE, bool QUANTIZED, cached_part PART> struct cache_tile {
    using lane = tile_lane<SIZE>;
    static constexpr bool KEYS = PART == CACHED_KEYS;
    static constexpr int ROWS = KEYS ? 2 : 4, ROW_LANES = KEYS ? GROUP_LANES : LANE_GROUPS;
    static constexpr int WORDS = lane::SLICE / 8 / ROW_LANES, RUN_WORDS = QUANTIZED ? 2 : 1;
    static_assert(!QUANTIZED || lane::SLICE == 4 * CACHE_BLOCK, "lanes share out four scales of a row");

    uint4 words[ROWS][WORDS];
    uint32_t scales[2]; // of one block, in a row of the tile's first eight and in one of its last

    // Where the lane's first word lies.
    DEVICE int first_row(lane own) {
        return KEYS ? own.group() : 2 * own.in_group();
    }

    DEVICE int first_element(lane own) {
        return own.start() + 8 * RUN_WORDS * (KEYS ? own.in_group() : own.group());
    }

    // How far its others are from there.
    DEVICE constexpr int down(int row) {
        return KEYS ? 8 * row : row % 2 + row / 2 * 8;
    }

    DEVICE constexpr int across(int word) {
        return 8 * (word % RUN_WORDS + word / RUN_WORDS * RUN_WORDS * ROW_LANES);
    }

    // Calls action(row, word) with constants, for every STRIDE-th word.
    template <int STRIDE = 1, typename Action> DEVICE void for_words(Action action) {
        for_items<ROWS * WORDS / STRIDE>(ROWS * WORDS, [&](int i) { action(i % ROWS, i / ROWS * STRIDE); });
    }

    // From a plane with rows of `size` halves, of which `top` is the tile's first. Of the tile's rows,
    // `count` are seen from `first` on. With WHOLE, `size` is SIZE.
    template <bool WHOLE = false>
    __device__ __forceinline__ void load_halves(const f16_element *plane, unsigned top, unsigned size,
                                                int first, unsigned count) {
        const lane own;
        const unsigned row = first_row(own), element = first_element(own);
        plane += (top + row) * size + element;
        for_words([&](int i, int j) {
            load_word_if(row - first + down(i) < count && (WHOLE || element + across(j) < size),
                         plane + down(i) * size + across(j), words[i][j]);
        });
    }

    // The same from a quantized plane. The words stay as they are stored, so nothing waits for them before
    // `expand`. Any integers are zeros with a scale of 0. With WHOLE, all rows are seen too.
    template <bool WHOLE = false>
    __device__ __forceinline__ void load_runs(enum cache_type type, const f16_element *plane, unsigned top,
                                              unsigned size, int first, unsigned count, lane own = {}) {
        const unsigned row = first_row(own), element = first_element(own), blocks = size / CACHE_BLOCK;
        const unsigned scales_row = row + (KEYS ? 0 : own.group() % 2),
                       block = own.start() / CACHE_BLOCK + (KEYS ? own.in_group() : own.group() / 2);
        const f16_element *runs = plane + (top * (size >> type) + ((row * size + element) >> type)),
                          *own_scales = plane + (top * blocks + ((PAGE_POSITIONS * size >> type) +
                                                                 scales_row * blocks + block));
        for_words<RUN_WORDS>([&](int i, int j) {
            if (WHOLE || (row - first + down(i) < count && element + across(j) < size))
                load_run(type, runs + down(i) * (size >> type) + (across(j) >> type), words[i][j]);
        });
        for_items<2>(2, [&](int i) {
            scales[i] = WHOLE || (scales_row - first + 8 * i < count && block < blocks)
                            ? __ldcg(own_scales + 8 * i * blocks)
                            : 0;
        });
    }

    __device__ __forceinline__ void expand(enum cache_type type, lane own = {}) {
        // For a key's two runs, or a value's even rows and its odd ones.
        __half2 pairs[2];
        for_items<2>(2, [&, both = __byte_perm(scales[0], scales[1], 0x5410)](int i) {
            const int source =
                KEYS ? (own.thread & ~3) + 2 * i + own.in_group() / 2 : (own.thread & ~4) + 4 * i;
            pairs[i] = halves_of(__shfl_sync(ALL_LANES, both, source));
        });
        for_words<RUN_WORDS>([&](int i, int j) {
            const __half2 pair = pairs[KEYS ? j / RUN_WORDS : i % 2];
            expand_run(type, words[i][j], down(i) < 8 ? __low2half2(pair) : __high2half2(pair), words[i][j],
                       words[i][j + 1]);
        });
    }

    // `head` is in shared memory.
    __device__ __forceinline__ void insert(const __half *head, int at_row) {
        const lane own;
        head += first_element(own);
        for_words([&](int i, int j) {
            if (first_row(own) + down(i) == at_row)
                words[i][j] = *(const uint4 *)(head + across(j));
        });
    }
};
