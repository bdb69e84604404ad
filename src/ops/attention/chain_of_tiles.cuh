// A team's walk over the tiles of one chain, a round for each. A warp has only one counter for its loads, so
// they overlap best with its own work when all of a tile's start early and together.
#pragma once

#include "ops/attention/attention_items.cuh"
#include "ops/attention/running_softmax.cuh"

template <int SIZE, bool QUANTIZED> struct chain_of_tiles {
    using softmax = running_softmax<SIZE, QUANTIZED>;
    using lane = tile_lane<SIZE>;
    using exchanges = float4[2][lane::TEAM == 1 ? 1 : STEP_THREADS]; // see add_over_team
    static constexpr int CHAINS = ATTENTION_CHAINS(SIZE);

    const struct attention_plan &plan;
    const attention_item &mine;
    int tile;
    // A lookup would wait behind the loads before it, so each lane has the page of one round.
    const f16_element *pages;
    int round;
    typename softmax::key_tile keys;
    typename softmax::value_tile values;

    __device__ __forceinline__ void look_up_pages() {
        const int own = min(tile + lane_index_anew() * CHAINS, mine.end_tile - 1);
        pages = attention_page(&plan.step, mine.first_page, own * TILE_POSITIONS), round = 0;
    }

    __device__ __forceinline__ const f16_element *page() const {
        return (const f16_element *)__shfl_sync(ALL_LANES, (uintptr_t)pages, round);
    }

    __device__ __forceinline__ void advance() {
        tile += CHAINS;
        if (++round == WARP_LANES)
            look_up_pages();
    }

    DEVICE unsigned top_of(unsigned index) {
        return index * TILE_POSITIONS % PAGE_POSITIONS;
    }

    __device__ __forceinline__ enum cache_type type_of(int part) const {
        return !QUANTIZED ? CACHE_F16 : part == CACHED_KEYS ? plan.step.key_type : plan.step.value_type;
    }

    __device__ __forceinline__ unsigned plane_of(int part) const {
        return attention_plane(&plan, part, mine.kv_head);
    }

    template <enum cached_part PART>
    __device__ __forceinline__ void load(cache_tile<SIZE, QUANTIZED, PART> &cached, bool whole) const {
        const int earlier = mine.position - tile * TILE_POSITIONS,
                  first = max(earlier + 1 - plan.items.reach, 0);
        const unsigned count = earlier + plan.step.shares_cache - first;
        unsigned size = attention_cached_size(plan.step.head_size);
        asm volatile("" : "+r"(size)); // or every word's offset would keep a register from tile to tile
        const f16_element *plane = page() + plane_of(PART);
        if constexpr (QUANTIZED)
            if (type_of(PART) != CACHE_F16)
                return with_quantized_type(type_of(PART), [&](enum cache_type type) {
                    cached.load_runs(type, plane, top_of(tile), size, first, count);
                });
        whole ? cached.template load_halves<true>(plane, top_of(tile), SIZE, first, count)
              : cached.load_halves(plane, top_of(tile), size, first, count);
    }

    // The usual head has constant offsets.
    __device__ __forceinline__ bool is_whole() const {
        return __builtin_expect(!QUANTIZED && plan.step.head_size > SIZE - 8, true);
    }

    // Then the tile can be loaded only once the item has appended those.
    __device__ __forceinline__ bool has_earlier_rows() const {
        return mine.earlier_rows && (tile + 1) * TILE_POSITIONS > mine.position - mine.earlier_rows;
    }

    // After look_up_pages.
    __device__ __forceinline__ void start() {
        is_whole() ? (load(keys, true), load(values, true)) : (load(keys, false), load(values, false));
    }

    // With so few bytes it is instructions that limit a quantized cache. This takes the fewest, for as long
    // as the token sees all of the next tile, and loads that before it starts on this one.
    __device__ __forceinline__ void stream(enum cache_type type, softmax &running,
                                           const new_token<SIZE> &token, exchanges &places) {
        const lane own;
        const int position = mine.position, end = min(mine.end_tile, position / TILE_POSITIONS);
        const unsigned planes[] = {plane_of(CACHED_KEYS), plane_of(CACHED_VALUES)}, reach = plan.items.reach;
#pragma unroll 1
        while (tile + CHAINS < end) {
            const int earlier = position - tile * TILE_POSITIONS, turn = round % 2;
            auto own_keys = keys;
            auto own_values = values;
            keys = {}, values = {}; // or the words that no run fills would keep their registers
            advance();
            const f16_element *next = page();
            keys.template load_runs<true>(type, next + planes[0], top_of(tile), SIZE, 0, 0, own);
            values.template load_runs<true>(type, next + planes[1], top_of(tile), SIZE, 0, 0, own);
            own_keys.expand(type, own);
            running.score(own_keys, token, own);
            running.add_over_team(places[turn], own);
            running.weigh(earlier, reach, own);
            own_values.expand(type, own);
            running.add(own_values);
        }
    }

    template <enum cached_part PART>
    __device__ __forceinline__ void complete(cache_tile<SIZE, QUANTIZED, PART> &cached,
                                             const new_token<SIZE> &token, int earlier) const {
        if constexpr (QUANTIZED)
            if (type_of(PART) != CACHE_F16)
                with_quantized_type(type_of(PART), [&](enum cache_type type) { cached.expand(type); });
        if (earlier < TILE_POSITIONS && !plan.step.shares_cache)
            cached.insert(token.cached[PART], earlier);
    }

    // After start.
    __device__ __forceinline__ void run(softmax &running, const new_token<SIZE> &token, exchanges &places) {
        if constexpr (QUANTIZED)
            if (plan.step.head_size == SIZE && plan.step.key_type == plan.step.value_type)
                with_quantized_type(plan.step.key_type,
                                    [&](enum cache_type type) { stream(type, running, token, places); });
#pragma unroll 1
        while (true) {
            const int earlier = mine.position - tile * TILE_POSITIONS, turn = round % 2;
            complete(keys, token, earlier);
            running.score(keys, token);
            const bool more = tile + CHAINS < mine.end_tile;
            if (more)
                advance(), is_whole() ? load(keys, true) : load(keys, false);
            running.add_over_team(places[turn]);
            running.weigh(earlier, plan.items.reach);
            complete(values, token, earlier);
            running.add(values);
            if (!more)
                return;
            is_whole() ? load(values, true) : load(values, false);
        }
    }
};
