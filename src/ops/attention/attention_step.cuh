// Attention for one token. A block owns up to four heads that share keys and values, and a split of the
// positions, whose tiles its warps take in turn. Their running softmaxes are merged within the block, and
// then by the last of those heads' blocks to finish, always in the same order.
//
//   1. prepare_token  barrier: the rotated queries, and the new key and value, are in shared memory
//   2. absorb         barrier: so is every warp's part
//   3. finish_heads
#pragma once

#include "ops/attention/cache_tile.cuh"
#include "ops/attention/rotation.cuh"

template <int SIZE> struct warp_part {
    float largest, total;
    alignas(8) float values[SIZE];
};

template <int SIZE> struct attention_shared {
    new_token<SIZE> token;
    warp_part<SIZE> parts[ATTENTION_THREADS(SIZE) / WARP_LANES][BLOCK_HEADS];
};

struct block_heads {
    int kv_head, first, count;
    bool appends; // one block of each key head writes the cache
};

// A thread keeps to one element of the queries, the key and the value that it takes.
template <int SIZE>
DEVICE void prepare_token(const struct attention_plan &plan, block_heads heads, int position, rotation turn,
                          new_token<SIZE> &token) {
    constexpr int KEY = BLOCK_HEADS, VALUE = KEY + 1, TOGETHER = ATTENTION_THREADS(SIZE) / SIZE;
    constexpr int ITEMS = (VALUE + TOGETHER) / TOGETHER;
    const struct attention &step = plan.step;
    const int element = turn.element, cached_size = attention_cached_size(step.head_size);
    const auto slot_of = [](int i) { return (int)threadIdx.x / SIZE + i * TOGETHER; };
    float loaded[ITEMS];
    const auto load = [&](bool normed) {
        for_items<ITEMS>(ITEMS, [&](int i) {
            const int slot = slot_of(i);
            const int head = slot < KEY ? heads.first + min(slot, heads.count - 1)
                                        : step.heads + (slot == KEY ? 0 : step.kv_heads) + heads.kv_head;
            const float *norm = !normed || slot > KEY ? NULL : slot < KEY ? step.query_norm : step.key_norm;
            loaded[i] = rotated(step, step.qkv + head * step.head_size, norm,
                                slot <= KEY ? turn : rotation{element, element, 1, 0});
        });
    };
    step.query_norm ? load(true) : load(false); // without a norm, no branch lies between the loads
    for_items<ITEMS>(ITEMS, [&](int i) {
        const int slot = slot_of(i);
        if (slot < KEY) {
            const __half2 both = half_and_rest(loaded[i] * plan.score_scale);
            token.queries[2 * slot][element] = __low2half(both),
                              token.queries[2 * slot + 1][element] = __high2half(both);
        } else if (slot <= VALUE) {
            (slot == KEY ? token.key : token.value)[element] = __float2half_rn(loaded[i]);
            const int64_t at = ((int64_t)heads.kv_head * step.capacity + position) * cached_size + element;
            if (heads.appends && element < cached_size)
                (slot == KEY ? step.keys : step.values)[at] = f16_from_float(loaded[i]);
        }
    });
}

struct merged {
    float largest, total, value;
};

// part_at(i) gives part i. They are read BATCH at a time.
template <int BATCH, typename PartAt> DEVICE merged merge_parts(int count, int element, PartAt part_at) {
    merged all = {-FLT_MAX, 0, 0};
#pragma unroll 1
    for (int first = 0; first < count; first += BATCH) {
        merged parts[BATCH];
        float top = all.largest;
        for_items<BATCH>(BATCH, [&](int i) {
            const auto &part = part_at(min(first + i, count - 1));
            parts[i] = {part.largest, part.total, part.values[element]};
            top = fmaxf(top, parts[i].largest);
        });
        const float decay = exp2f(all.largest - top);
        all = {top, all.total * decay, all.value * decay};
        for_items<BATCH>(BATCH, [&](int i) {
            const float share = first + i < count ? exp2f(parts[i].largest - top) : 0;
            all.total = fmaf(share, parts[i].total, all.total);
            all.value = fmaf(share, parts[i].value, all.value);
        });
    }
    return all;
}

template <int SIZE>
DEVICE void finish_heads(const struct attention_plan &plan, block_heads heads, int split, int splits,
                         int warps, const attention_shared<SIZE> &shared) {
    const int element = threadIdx.x % SIZE, size = plan.step.head_size;
    const auto for_heads = [&](auto action) {
#pragma unroll 1
        for (int head = threadIdx.x / SIZE; head < heads.count && element < size;
             head += ATTENTION_THREADS(SIZE) / SIZE)
            action(head, plan.parts + (heads.first + head) * plan.max_splits,
                   plan.step.output + (heads.first + head) * size + element);
    };
    for_heads([&](int head, attention_part *parts, float *output) {
        const merged all = merge_parts<8>(
            warps, element, [&](int warp) -> auto & { return shared.parts[warp][head]; });
        if (splits == 1)
            *output = all.value / all.total;
        else
            parts[split].values[element] = all.value;
        if (splits > 1 && element == 0)
            parts[split].largest = all.largest, parts[split].total = all.total;
    });
    if (splits > 1 && arrive_last(&plan.arrivals[heads.first], splits))
        for_heads([&](int, const attention_part *parts, float *output) {
            const merged all = merge_parts<16>(
                splits, element, [&](int i) -> auto & { return parts[i]; });
            *output = all.value / all.total;
        });
}

// `await_input` returns once this token's queries, key and value may be read.
template <int SIZE, typename Await>
DEVICE void attention_step(const struct attention_plan &plan, int block, int split,
                           attention_shared<SIZE> &shared, Await await_input) {
    constexpr int WARPS = ATTENTION_THREADS(SIZE) / WARP_LANES;
    const struct attention &step = plan.step;
    const int position = __ldcg(step.position);
    const int splits =
        position < ATTENTION_FIRST_SPLIT ? 1 : min(position / ATTENTION_MIN_SPLIT, plan.max_splits);
    if (split >= splits)
        return;
    const unsigned tiles = position / TILE_POSITIONS + 1;
    const int first_tile = tiles * split / splits, end_tile = tiles * (split + 1) / splits;
    const int kv_head = block / plan.group_blocks, in_group = block % plan.group_blocks * BLOCK_HEADS;
    const block_heads heads = {kv_head, kv_head * plan.group + in_group,
                               min(plan.group - in_group, BLOCK_HEADS), split == 0 && in_group == 0};

    const int size = attention_cached_size(step.head_size);
    cache_tile<SIZE> cached;
    const auto load = [&](int tile) {
        const int64_t at = ((int64_t)kv_head * step.capacity + tile * TILE_POSITIONS) * size;
        cached.load(step.keys + at, step.values + at, size,
                    tile < end_tile ? position - tile * TILE_POSITIONS : 0);
    };
    int tile = first_tile + warp_index();
    load(tile);
    const rotation turn = rotation_of(step, threadIdx.x % SIZE, position);
    await_input();
    prepare_token(plan, heads, position, turn, shared.token);
    __syncthreads();

    if (tile < end_tile) {
        running_softmax<SIZE> softmax;
        for (;; load(tile)) {
            const int earlier = position - tile * TILE_POSITIONS;
            if (earlier < TILE_POSITIONS)
                cached.insert(shared.token, earlier);
            softmax.absorb(cached, shared.token, earlier + 1);
            if ((tile += WARPS) >= end_tile)
                break;
        }
        softmax.store(shared.parts[warp_index()]);
    }
    __syncthreads();

    finish_heads(plan, heads, split, splits, min(end_tile - first_tile, WARPS), shared);
}
