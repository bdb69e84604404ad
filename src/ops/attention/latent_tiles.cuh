// What a block keeps in shared memory for latent_step.cuh, and how an item's tiles get there.
#pragma once

#include "cuda/mbarrier.cuh"
#include "ops/attention/attention_items.cuh"
#include "ops/attention/cached_heads.cuh"

constexpr int LATENT_WARPS = STEP_THREADS / WARP_LANES, SCORE_SLICES = LATENT_WARPS / 2;
constexpr int FEW_HEADS = 8; // one column of the tensor cores' fragments
constexpr unsigned HALF_BYTES = sizeof(__half);
// Of two heads, padded to spread over the banks.
constexpr unsigned PAIR_SCORES = SCORE_SLICES * LATENT_KEYS + 4;

// The padding spreads rows over the banks, and takes what lies past a key's end.
struct alignas(16) latent_row {
    __half at[ATTENTION_MAX_KEY_SIZE + 8];
};

// The order of a tile's keys is free, so eight rows of a fragment come from eight groups. Then only the
// groups need padding, and each is one copy.
struct latent_tile {
    static constexpr unsigned GROUPS = 8, GROUP_KEYS = LATENT_KEYS / GROUPS;
    alignas(16) __half groups[GROUPS][GROUP_KEYS * ATTENTION_MAX_KEY_SIZE + 8];

    DEVICE unsigned key_of_row(unsigned row) {
        return row % GROUPS * GROUP_KEYS + row / GROUPS;
    }

    // In bytes.
    DEVICE unsigned offset_of(unsigned key) {
        return key * ATTENTION_MAX_KEY_SIZE * HALF_BYTES + key / GROUP_KEYS * 8 * HALF_BYTES;
    }
};

struct latent_shared {
    latent_tile tiles[2];
    union {
        float2 scores[LATENT_HEADS / 2 * PAIR_SCORES];
        struct {
            latent_row few_queries[FEW_HEADS];
            float new_key[ATTENTION_MAX_KEY_SIZE + 1]; // on its way to a quantized cache
        };
    };
    latent_row stored_key; // the row's own, as the cache holds it
    alignas(16) __half weights[LATENT_HEADS][LATENT_KEYS + 8];
    float2 decays[LATENT_HEADS / 2];
    float factors[LATENT_HEADS]; // of the last sums
    alignas(16) float squares[LATENT_WARPS];
    uint64_t landed[2]; // mbarriers for the tiles

    // Many take the place of the second tile.
    template <bool FEW> __device__ __forceinline__ latent_row *queries() {
        static_assert(LATENT_HEADS * sizeof(latent_row) <= sizeof(latent_tile));
        return FEW ? few_queries : (latent_row *)&tiles[1];
    }
};
static_assert(sizeof(latent_shared) <= LATENT_SHARED_BYTES);

// From sm_90 on, one warp has the copy engine bring keys of the full size. Otherwise twelve threads bring a
// key of each tile, and pad it with zeros: halves are copied straight to their buffer, and quantized runs
// wait in registers. Keys that the row does not see may be anything.
template <bool QUANTIZED> struct latent_loader {
    static constexpr unsigned LANES = STEP_THREADS / LATENT_KEYS, WORDS = ATTENTION_MAX_KEY_SIZE / 8 / LANES;
    static constexpr unsigned RUN_WORDS = QUANTIZED ? 2 : 1;
    static constexpr unsigned COPYING_WARP = LATENT_WARPS - 2; // it weighs only in the largest items
    const struct latent_plan &plan;
    const attention_item &item;
    latent_shared &shared;
    bool copies = warp_uniform(warp_index_anew()) == COPYING_WARP;

    // A lookup would wait behind the loads before it, so each lane has the page of one tile.
    const f16_element *pages;
    uint4 runs[WORDS / 2];
    uint32_t scales[WORDS / 2];

    __device__ __forceinline__ bool by_engine() const {
#if __CUDA_ARCH__ >= 900
        return !QUANTIZED && __builtin_expect(plan.by_engine, true);
#else
        return false;
#endif
    }

    // From a thread's first word to another.
    DEVICE constexpr unsigned across(unsigned word) {
        return 8 * (word % RUN_WORDS + word / RUN_WORDS * RUN_WORDS * LANES);
    }

    DEVICE unsigned first_element(unsigned thread) {
        return thread % LANES * RUN_WORDS * 8;
    }

    // Tiles are counted from the item's first.
    __device__ __forceinline__ uint4 *place(unsigned thread, int turn, int word) const {
        return (uint4 *)((uint8_t *)&shared.tiles[turn & 1] + latent_tile::offset_of(thread / LANES) +
                         (first_element(thread) + across(word)) * HALF_BYTES);
    }

    __device__ __forceinline__ void look_up_pages(int turn) {
        const int tile = min(item.first_tile + turn + lane_index_anew(), item.end_tile - 1);
        pages = attention_page(&plan.step, item.first_page, tile * LATENT_KEYS);
    }

    // Asks L2 for the first few tiles that have to wait for a buffer. Later it would only crowd out the
    // loads.
    __device__ __forceinline__ void prefetch(int first_turn) const {
        constexpr unsigned TILES = 3;
        const int turn = lane_index_anew(), tile = item.first_tile + turn;
        if (turn - first_turn < TILES && tile < item.end_tile)
            prefetch_rows(pages, QUANTIZED ? plan.step.key_type : CACHE_F16,
                          attention_cached_size(plan.step.head_size), tile * LATENT_KEYS % PAGE_POSITIONS,
                          LATENT_KEYS);
    }

    __device__ __forceinline__ void copy_groups(int turn, const f16_element *page, unsigned top) const {
#if __CUDA_ARCH__ >= 900
        constexpr int GROUP_HALVES = latent_tile::GROUP_KEYS * ATTENTION_MAX_KEY_SIZE;
        const unsigned landed = shared_address(&shared.landed[turn & 1]),
                       tile = shared_address(&shared.tiles[turn & 1]);
        page += top % PAGE_POSITIONS * ATTENTION_MAX_KEY_SIZE;
        if (!is_elected())
            return;
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(landed),
                     "n"(latent_tile::GROUPS * GROUP_HALVES * HALF_BYTES)
                     : "memory");
#pragma unroll 1
        for (unsigned group = tile; group != tile + (unsigned)sizeof(latent_tile);
             group += sizeof(latent_tile::groups[0]), page += GROUP_HALVES)
            asm volatile("cp.async.bulk" TO_SHARED " [%0], [%1], %2, [%3];" ::"r"(group), "l"(page),
                         "n"(GROUP_HALVES * HALF_BYTES), "r"(landed)
                         : "memory");
#endif
    }

    __device__ __forceinline__ void load_key(int turn, const f16_element *page, unsigned top) {
        const unsigned thread = thread_index_anew(), size = attention_cached_size(plan.step.head_size),
                       position = top + thread / LANES;
        const unsigned first = position % PAGE_POSITIONS * size + first_element(thread);
        const int left = position < item.position ? size - first_element(thread) : 0;
        if (!QUANTIZED)
            return for_items<WORDS>(WORDS, [&](int i) {
                copy_word(place(thread, turn, i), page + first + across(i), (int)across(i) < left);
            });
        with_quantized_type(plan.step.key_type, [&](enum cache_type type) {
            const f16_element *own = page + (first >> type),
                              *own_scales = page + ((PAGE_POSITIONS * size >> type) + first / CACHE_BLOCK);
            for_items<WORDS / 2>(WORDS / 2, [&](int i) {
                scales[i] = 0; // which makes zeros of any integers
                if ((int)across(2 * i) < left)
                    load_run(type, own + (across(2 * i) >> type), runs[i]),
                        scales[i] = __ldcg(own_scales + across(2 * i) / CACHE_BLOCK);
            });
        });
    }

    // For each tile in turn, after `open`.
    __device__ __forceinline__ void start(int turn) {
        if (by_engine() && !copies)
            return;
        if (const int tile = item.first_tile + turn; tile < item.end_tile) {
            const f16_element *page = (const f16_element *)__shfl_sync(ALL_LANES, (uintptr_t)pages, turn);
            by_engine() ? copy_groups(turn, page, tile * LATENT_KEYS)
                        : load_key(turn, page, tile * LATENT_KEYS);
            if (turn % WARP_LANES == WARP_LANES - 1)
                look_up_pages(turn + 1);
        }
        if (!QUANTIZED)
            end_copy_group();
    }

    // Starts so many tiles. A barrier must follow before any is used.
    __device__ __forceinline__ void open(int tiles) {
        if (by_engine() && !copies)
            return;
        look_up_pages(0);
#if __CUDA_ARCH__ >= 900
        if (by_engine() && is_elected())
            for_items<2>(2, [&](int i) { ((mbarrier &)shared.landed[i]).open(1); });
        __syncwarp();
#endif
#pragma unroll 1
        for (int turn = 0; turn < tiles; turn++)
            start(turn);
        if (copies)
            prefetch(tiles);
    }

    // Once the tile's buffer is free, and halves after the next one's start. A barrier then shows it to all.
    __device__ __forceinline__ void finish(int turn) const {
        if (!QUANTIZED)
            return await_own_copies<1>();
        with_quantized_type(plan.step.key_type, [&, thread = thread_index_anew()](enum cache_type type) {
            for_items<WORDS / 2>(WORDS / 2, [&](int i) {
                expand_run(type, runs[i], halves_of(scales[i] * 0x10001), *place(thread, turn, 2 * i),
                           *place(thread, turn, 2 * i + 1));
            });
        });
    }

    // After that barrier.
    __device__ __forceinline__ latent_tile &take(int turn) const {
#if __CUDA_ARCH__ >= 900
        if (by_engine())
            ((mbarrier &)shared.landed[turn & 1]).await(turn >> 1 & 1);
#endif
        return shared.tiles[turn & 1];
    }

    // After a barrier that follows the last `take`. The mbarriers' memory is then free for other uses.
    __device__ __forceinline__ void close() const {
#if __CUDA_ARCH__ >= 900
        if (by_engine() && copies && lane_index_anew() < 2)
            asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(
                             shared_address(&shared.landed[lane_index_anew()]))
                         : "memory");
#endif
    }
};
