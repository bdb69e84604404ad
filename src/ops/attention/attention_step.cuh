// Attention for decoding rows, an item at a time: up to four heads that share keys and values, over one split
// of the positions that a row sees. A fixed number of chains take the split's tiles in turn, each with a
// running softmax. The block merges the chains, and the last block of a row's heads to finish merges the
// splits, both in order. So the sums depend on the row's position alone, however many warps run the chains. A
// sink joins the total once, after the last merge.
//
//   1. gather         barrier: the item's queries, and the new key and value, are in shared memory
//   2. prepare_token  barrier: they are rotated, and the cache has the new ones
//   3. absorb         barrier: every chain's part is in shared memory
//   4. finish_heads
//
// A short row's time is all latency. So whatever does not depend on its input is asked for before the wait
// for that, and afterwards the input is the only trip to memory.
#pragma once

#include "cuda/crossed.cuh"
#include "ops/attention/cache_tile.cuh"
#include "ops/attention/rotation.cuh"

// The new token's vectors: the queries come first.
enum { KEY_SLOT = BLOCK_HEADS, VALUE_SLOT, TOKEN_SLOTS };

template <int SIZE> struct attention_shared {
    new_token<SIZE> token;
    union {
        rotation rotations[SIZE];
        float gates[BLOCK_HEADS][SIZE]; // from stage 3 on
    };
    union {
        float gathered[TOKEN_SLOTS][SIZE];                                // times their norms' weights
        float2 exchanges[2][ATTENTION_TEAM(SIZE) > 1 ? STEP_THREADS : 1]; // see add_over_team
    };
    float squares[TOKEN_SLOTS][SIZE / WARP_LANES];
    cached_heads appended[2];              // where the new key and value go
    float sinks[BLOCK_HEADS], query_scale; // for a softmax in powers of two
    softmax_part<SIZE> parts[ATTENTION_CHAINS(SIZE)][BLOCK_HEADS];
};

struct attention_item {
    int row, position, first_page;
    int head_block, kv_head, first_head, heads;
    bool appends; // one item of each key head writes the cache
    int split, splits;
    int first_tile, end_tile;
    int draft; // as in its segment
};

// Until there are as many as the plan allows, a split has a tile for each chain.
DEVICE int splits_of(const attention_items &items, const struct segment &segment) {
    const int earlier = min(segment.position, items.reach - 1);
    if (earlier < ATTENTION_FIRST_SPLIT)
        return segment.rows;
    return min(earlier / (ATTENTION_CHAINS(items.padded_size) * TILE_POSITIONS) + 1, items.max_splits);
}

// Items are numbered by row, then by split, then by heads. One warp writes where each row's splits end.
DEVICE void count_splits(const attention_items &items, const struct segment *segments, int *ends) {
    const int rows = items.rows;
    int earlier = 0;
#pragma unroll 4
    for (int first = 0; first < rows; first += WARP_LANES) {
        const int row = first + lane_index_anew();
        const int end = earlier + warp_running_sum(row < rows ? splits_of(items, segments[row]) : 0);
        if (row < rows)
            ends[row] = end;
        earlier = __shfl_sync(ALL_LANES, end, WARP_LANES - 1);
    }
}

DEVICE int item_count(const attention_items &items, const int *ends) {
    return ends[items.rows - 1] * items.head_blocks;
}

DEVICE attention_item item_at(const attention_items &items, const struct segment *segments, const int *ends,
                              unsigned item) {
    const int place = item / items.head_blocks, head_block = item - place * items.head_blocks;
    int row = 0;
    for (int last = items.rows - 1; row < last;) {
        const int middle = (row + last) / 2;
        if (ends[middle] > place)
            last = middle;
        else
            row = middle + 1;
    }
    const int first = row ? ends[row - 1] : 0, position = segments[row].position;
    const unsigned split = place - first, splits = ends[row] - first;
    const unsigned skipped = (unsigned)attention_window_start(items.reach, position) / TILE_POSITIONS;
    const unsigned tiles = position / TILE_POSITIONS + 1 - skipped;
    const int kv_head = (unsigned)head_block / items.group_blocks;
    const int in_group = (head_block - kv_head * items.group_blocks) * BLOCK_HEADS;
    return {row,
            position,
            segments[row].first_page,
            head_block,
            kv_head,
            kv_head * items.group + in_group,
            min(items.group - in_group, BLOCK_HEADS),
            split == 0 && in_group == 0,
            (int)split,
            (int)splits,
            (int)(skipped + tiles * split / splits),
            (int)(skipped + tiles * (split + 1) / splits),
            segments[row].draft};
}

// The block's threads take the elements of the new token's vectors in turn, so a warp stays within one
// vector.
template <int SIZE, int THREADS> struct token_slots {
    static constexpr int ITEMS = (TOKEN_SLOTS * SIZE + THREADS - 1) / THREADS;
    static constexpr bool KEEPS_ELEMENT = THREADS % SIZE == 0; // a thread has the same one of each vector

    // Calls action(i, slot, element), with a constant i.
    template <typename Action> DEVICE void for_slots(Action action) {
        for_items<ITEMS>(ITEMS, [&](int i) {
            const unsigned thread = thread_index_anew(), at = thread + i * THREADS;
            const int slot = KEEPS_ELEMENT ? thread / SIZE + i * (THREADS / SIZE) : at / SIZE;
            if (slot < TOKEN_SLOTS)
                action(i, slot, (int)((KEEPS_ELEMENT ? thread : at) % SIZE));
        });
    }
};

// A thread's elements of the new token.
template <int SIZE, int THREADS> struct token_input {
    using slots = token_slots<SIZE, THREADS>;
    const float *row;
    int offsets[slots::ITEMS]; // -1 past a head's end
    float weights[slots::ITEMS], gates[slots::ITEMS];
    unsigned normed = 0; // a bit for each

    __device__ __forceinline__ token_input(const struct attention &step, const attention_item &mine)
        : row(step.qkv + mine.row * attention_input_floats(&step)), offsets{}, weights{}, gates{} {
        slots::for_slots([&](int i, int slot, int element) {
            const int head = slot < KEY_SLOT || step.shares_cache
                                 ? attention_query_input(&step, mine.first_head + min(slot, mine.heads - 1))
                                 : attention_cache_input(
                                       &step, slot == KEY_SLOT ? CACHED_KEYS : CACHED_VALUES, mine.kv_head);
            const float *norm = slot == VALUE_SLOT ? NULL
                                : slot == KEY_SLOT ? step.key_norm
                                                   : step.query_norm;
            offsets[i] = element < step.head_size ? head * step.head_size + element : -1;
            weights[i] = norm && element < step.head_size ? __ldg(norm + element) : 1;
            normed |= (slot == VALUE_SLOT ? step.value_norm : norm != NULL) << i;
            if (THREADS == STEP_THREADS)
                asm volatile("" : "+r"(offsets[i])); // or the compiler would find it only after the wait
        });
    }

    __device__ __forceinline__ void gather(const struct attention &step, attention_shared<SIZE> &shared) {
        float loaded[slots::ITEMS] = {};
        slots::for_slots([&](int i, int, int) { loaded[i] = offsets[i] < 0 ? 0 : __ldcg(row + offsets[i]); });
        if (step.gated)
            slots::for_slots([&](int i, int slot, int) {
                if (slot < KEY_SLOT && offsets[i] >= 0)
                    gates[i] = __ldcg(row + offsets[i] + step.head_size);
            });
        slots::for_slots(
            [&](int i, int slot, int element) { shared.gathered[slot][element] = loaded[i] * weights[i]; });
        if (normed)
            slots::for_slots([&](int i, int slot, int element) {
                shared.squares[slot][element / WARP_LANES] = lanes_sum(loaded[i] * loaded[i]);
            });
    }

    __device__ __forceinline__ void leave_gates(attention_shared<SIZE> &shared) const {
        slots::for_slots([&](int i, int slot, int element) {
            if (slot < KEY_SLOT)
                shared.gates[slot][element] = gates[i];
        });
    }
};

DEVICE float turned(float own, float partner, rotation turn) {
    return fmaf(own, turn.cosine, partner * turn.sine);
}

DEVICE float norm_factor(const struct attention &step, float squares) {
    return rsqrtf(__fdividef(squares, (float)step.head_size) + step.norm_epsilon);
}

// A warp has a block of a quantized key or value. attention_drafts.cuh must get the same bits for those.
template <int SIZE, int THREADS, bool QUANTIZED>
DEVICE void prepare_token(const struct attention &step, const attention_item &mine, unsigned normed,
                          attention_shared<SIZE> &shared) {
    new_token<SIZE> &token = shared.token;
    using slots = token_slots<SIZE, THREADS>;
    const rotation first_turn = shared.rotations[thread_index_anew() % SIZE];
    slots::for_slots([&](int i, int slot, int element) {
        const rotation turn = slots::KEEPS_ELEMENT ? first_turn : shared.rotations[element];
        const float own = shared.gathered[slot][element], partner = shared.gathered[slot][turn.partner];
        float value = slot == VALUE_SLOT ? own : turned(own, partner, turn);
        if (normed >> i & 1) {
            float squares = 0;
            for_items<SIZE / WARP_LANES>(SIZE / WARP_LANES,
                                         [&](int j) { squares += shared.squares[slot][j]; });
            value *= norm_factor(step, squares);
        }
        if (QUANTIZED && slot != VALUE_SLOT && attention_spreads_keys(&step))
            value = hadamard(value);
        if (slot < KEY_SLOT) {
            const __half2 both = half_and_rest(value * shared.query_scale);
            token.queries[2 * slot][element] = __low2half(both);
            token.queries[2 * slot + 1][element] = __high2half(both);
            return;
        }
        cached_heads head = shared.appended[slot - KEY_SLOT];
        head.type = QUANTIZED ? head.type : CACHE_F16;
        (slot == KEY_SLOT ? token.key : token.value)[element] =
            store_element(head, element, value, head.rows && element < attention_cached_size(step.head_size));
    });
}

struct merged {
    float largest, total;
    float2 values;
};

// part_at(i) gives part i. They are read BATCH at a time.
template <int BATCH, typename PartAt> DEVICE merged merge_parts(int count, int element, PartAt part_at) {
    constexpr int GRAIN = BATCH % 4 ? 3 : 4;
    merged all = {-FLT_MAX, 0, {0, 0}};
#pragma unroll 1
    for (int first = 0; first < count; first += BATCH) {
        merged parts[BATCH] = {};
        float top = all.largest;
        for_items<BATCH, GRAIN>(count - first, [&](int i) {
            const auto &part = part_at(min(first + i, count - 1));
            parts[i] = {part.largest, part.total, *(const float2 *)&part.values[element]};
        });
        for_items<BATCH, GRAIN>(count - first, [&](int i) { top = fmaxf(top, parts[i].largest); });
        const float decay = power_of_two(all.largest - top);
        all = {top, all.total * decay, {all.values.x * decay, all.values.y * decay}};
        for_items<BATCH, GRAIN>(count - first, [&](int i) {
            const float share = first + i < count ? power_of_two(parts[i].largest - top) : 0;
            all.total = fmaf(share, parts[i].total, all.total);
            all.values.x = fmaf(share, parts[i].values.x, all.values.x);
            all.values.y = fmaf(share, parts[i].values.y, all.values.y);
        });
    }
    return all;
}

template <int SIZE, int THREADS>
DEVICE void finish_heads(const struct attention_plan &plan, const attention_item &mine,
                         const attention_shared<SIZE> &shared) {
    const int chains = min(mine.end_tile - mine.first_tile, ATTENTION_CHAINS(SIZE)),
              size = plan.step.head_size;
    const int64_t first_head = (int64_t)mine.row * plan.step.heads + mine.first_head;
    // A thread takes two neighbouring elements.
    const auto for_pairs = [&](auto action) {
#pragma unroll 1
        for (unsigned at = 2 * thread_index_anew(); at < mine.heads * SIZE; at += 2 * THREADS)
            if (at % SIZE < size)
                action(at / SIZE, at % SIZE,
                       (softmax_part<SIZE> *)plan.parts + (first_head + at / SIZE) * plan.items.max_splits);
    };
    const auto deliver = [&](int head, int element, merged all) {
        const int at = (int)(first_head + head) * size + element;
        if (plan.step.sinks)
            all.total = fmaf(power_of_two(shared.sinks[head] - all.largest), WEIGHT_GAIN, all.total);
        float values[] = {__fdividef(all.values.x, all.total), __fdividef(all.values.y, all.total)};
        for (int i = 0; i < 2 && element + i < size; i++) {
            if (plan.step.gated)
                values[i] = __fdividef(values[i], 1 + __expf(-shared.gates[head][element + i]));
            plan.step.output[at + i] = values[i];
            if (plan.output_halves)
                store_crossed(plan.output_halves, at + i, values[i]);
        }
    };
    for_pairs([&](int head, int element, softmax_part<SIZE> *parts) {
        const merged all = merge_parts<ATTENTION_CHAINS(SIZE)>(
            chains, element, [&](int chain) -> auto & { return shared.parts[chain][head]; });
        if (mine.splits == 1)
            return deliver(head, element, all);
        *(float2 *)&parts[mine.split].values[element] = all.values;
        if (element == 0)
            parts[mine.split].largest = all.largest, parts[mine.split].total = all.total;
    });
    if (mine.splits > 1 && arrive_last(&plan.arrivals[mine.row * plan.items.head_blocks + mine.head_block],
                                       mine.splits, THREADS))
        for_pairs([&](int head, int element, const softmax_part<SIZE> *parts) {
            deliver(head, element,
                    merge_parts<16>(
                        mine.splits, element, [&](int i) -> auto & { return parts[i]; }));
        });
}

// By one warp. None of this depends on the row's input.
template <int SIZE>
DEVICE void find_constants(const struct attention_plan &plan, const attention_item &mine,
                           attention_shared<SIZE> &shared) {
    const int lane = lane_index_anew();
    if (lane == 0)
        shared.query_scale = plan.score_scale * attention_query_growth(&plan.step, mine.position);
    if (lane <= CACHED_VALUES) {
        shared.appended[lane] =
            attention_cached(&plan.step, attention_page(&plan.step, mine.first_page, mine.position),
                             (enum cached_part)lane, mine.kv_head, mine.position);
        if (!mine.appends || plan.step.shares_cache)
            shared.appended[lane].rows = NULL;
    }
    if (plan.step.sinks && lane < mine.heads)
        shared.sinks[lane] = plan.step.sinks[mine.first_head + lane] * (float)M_LOG2E;
}

// For a block's first THREADS. `await_input` returns once the row's queries, key and value may be read. A
// barrier must come before the block's next item.
template <int SIZE, int THREADS, bool QUANTIZED = false, typename Await>
DEVICE void attend_item(const struct attention_plan &plan, const attention_item &mine,
                        attention_shared<SIZE> &shared, Await await_input) {
    constexpr int CHAINS = ATTENTION_CHAINS(SIZE), WARPS = THREADS / WARP_LANES;
    using slice = head_slice<SIZE>;
    constexpr int TEAMS = WARPS / slice::TEAM;
    static_assert(sizeof shared <= ATTENTION_SHARED_BYTES(SIZE));
    const struct attention &step = plan.step;
    const auto page_of = [&](int tile) {
        return attention_page(&step, mine.first_page, tile * TILE_POSITIONS);
    };

    cache_tile<SIZE> cached = {};
    // A window can start within only the item's first tile.
    const auto load = [&](int tile, f16_element *page, bool may_be_first = false) {
        int size = attention_cached_size(step.head_size);
        asm volatile("" : "+r"(size)); // or every word's offset would keep a register from tile to tile
        const int first = tile * TILE_POSITIONS, earlier = mine.position - first;
        const int unseen = may_be_first ? earlier + 1 - plan.items.reach : 0,
                  rows = earlier + step.shares_cache;
        // A whole block is alone on its multiprocessor, so nothing else keeps memory busy while it computes.
        const bool prefetches =
            TEAMS == CHAINS && tile + CHAINS < mine.end_tile && lane_index_anew() < 2 && slice::start() == 0;
        const int later = (tile + CHAINS) * TILE_POSITIONS;
        if (QUANTIZED) {
            const cached_heads keys = attention_cached(&step, page, CACHED_KEYS, mine.kv_head, first),
                               values = attention_cached(&step, page, CACHED_VALUES, mine.kv_head, first);
            // With so few bytes, it is instructions that limit it, and the usual tile needs the fewest.
            if (!may_be_first && size == SIZE && rows >= TILE_POSITIONS)
                cached.template load_any<true>(keys, values, SIZE, 0, TILE_POSITIONS);
            else
                cached.load_any(keys, values, size, unseen, rows);
            if (prefetches)
                prefetch_heads(attention_cached(&step, page_of(tile + CHAINS),
                                                (enum cached_part)lane_index_anew(), mine.kv_head, later),
                               TILE_POSITIONS, size);
            return;
        }
        const int values = step.kv_heads * PAGE_POSITIONS * size;
        const f16_element *keys =
            page + (mine.kv_head * PAGE_POSITIONS + (unsigned)first % PAGE_POSITIONS) * size;
        if (size == SIZE) // the usual head has constant offsets
            cached.template load<true>(keys, keys + values, SIZE, unseen, rows);
        else
            cached.load(keys, keys + values, size, unseen, rows);
        if (prefetches)
            prefetch_to_l2(attention_key(&step, mine.first_page, mine.kv_head, later) +
                               lane_index_anew() * values,
                           TILE_POSITIONS * size * (int)sizeof(f16_element));
    };
    // The first warps have the tiles of a short row, and the last one signals for the persistent decoder. So
    // the rest goes to those between.
    const int own_tile = mine.first_tile + slice::team();
    f16_element *own_page = own_tile < mine.end_tile ? page_of(own_tile) : NULL;
    const unsigned from_last = (2 * THREADS - 2 * WARP_LANES - 1 - thread_index_anew()) % THREADS;
#pragma unroll 1
    for (unsigned element = from_last; element < SIZE; element += THREADS)
        shared.rotations[element] = rotation_of(step, element, mine.position);
    if (warp_index_anew() == WARPS - 2)
        find_constants(plan, mine, shared);
    if (own_tile < mine.end_tile)
        load(own_tile, own_page, true);
    if (THREADS < STEP_THREADS) // a narrow block has no registers to spare, and its neighbours hide its waits
        await_input();
    token_input<SIZE, THREADS> input(step, mine);
    if (THREADS == STEP_THREADS)
        await_input();
    input.gather(step, shared);
    sync_first(THREADS);
    prepare_token<SIZE, THREADS, QUANTIZED>(step, mine, input.normed, shared);
    sync_first(THREADS);
    if (step.gated)
        input.leave_gates(shared);

#pragma unroll 1
    for (int chain = slice::team(); mine.first_tile + chain < mine.end_tile;) {
        running_softmax<SIZE> softmax;
        for (int tile = mine.first_tile + chain;; load(tile, page_of(tile))) {
            const int earlier = mine.position - tile * TILE_POSITIONS;
            if (QUANTIZED)
                cached.expand(step.key_type, step.value_type);
            if (earlier < TILE_POSITIONS && !step.shares_cache)
                cached.insert(shared.token, earlier);
            softmax.absorb(cached, shared.token, earlier, plan.items.reach,
                           shared.exchanges[(unsigned)tile / CHAINS % 2]);
            if ((tile += CHAINS) >= mine.end_tile)
                break;
        }
        softmax.store(shared.parts[chain]);
        if (TEAMS == CHAINS || (chain += TEAMS) >= min(CHAINS, mine.end_tile - mine.first_tile))
            break;
        load(mine.first_tile + chain, page_of(mine.first_tile + chain));
    }
    sync_first(THREADS);
    finish_heads<SIZE, THREADS>(plan, mine, shared);
}
