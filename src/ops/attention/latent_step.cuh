// Latent attention for decoding rows, by a block's first STEP_THREADS. All heads share one key, which is
// their value too, so an *item* is up to 24 heads of a row over one split of its positions, and reads those
// once. Its queries stay in registers. Tiles of 32 positions pass through two buffers, and for each:
//
//   1. score   a warp has a sixth of the queries' elements, and multiplies half of the keys
//   2. weigh   a warp adds the sixths for two heads, and keeps their running softmax
//   3. add     a warp has 48 elements of every head's sums
//
// A barrier precedes each stage. An item leaves a part for each head. Those are too large for one block to
// merge, so that is a step of its own. The splits follow from the row's position alone.
#pragma once

#include <float.h>

#include "ops/attention/head_tile.cuh"

constexpr int LATENT_WARPS = STEP_THREADS / WARP_LANES, HEAD_COLUMNS = LATENT_HEADS / 8;
constexpr int KEY_STEPS = ATTENTION_MAX_KEY_SIZE / 16, SCORE_SLICES = LATENT_WARPS / 2;
constexpr int SCORE_STEPS = KEY_STEPS / SCORE_SLICES, VALUE_STEPS = KEY_STEPS / LATENT_WARPS;
static_assert(LATENT_HEADS == 2 * LATENT_WARPS && LATENT_KEYS == WARP_LANES && KEY_STEPS % LATENT_WARPS == 0);

struct latent_item {
    int row, position, first_page; // no item has row -1
    int first_head, split;
    int first_tile, end_tile;
    unsigned index;
};

// The rows of scores and of weights are padded, to spread them over the banks.
struct latent_shared {
    uint4 tiles[2][LATENT_KEYS * ATTENTION_MAX_KEY_SIZE / 8]; // the second starts with the queries
    union {
        float2 scores[SCORE_SLICES][LATENT_HEADS / 2][LATENT_KEYS + 4];
        float new_key[ATTENTION_MAX_KEY_SIZE]; // not yet divided by its RMS
    };
    alignas(16) __half weights[LATENT_HEADS][LATENT_KEYS + 8];
    alignas(16) __half stored_key[ATTENTION_MAX_KEY_SIZE];
    float2 decays[LATENT_HEADS / 2];
    float squares[LATENT_WARPS];
    // These are here to spare registers. Every thread finds and writes the same.
    latent_item item;
    cached_heads appended;
};
static_assert(sizeof(latent_shared) <= LATENT_SHARED_BYTES);

DEVICE int latent_splits(const struct latent_plan &plan, const struct segment &segment) {
    return segment.rows ? min(min(segment.position, plan.reach - 1) / LATENT_SPLIT + 1, plan.max_splits) : 0;
}

DEVICE latent_part *latent_parts(const struct latent_plan &plan, int row, int head) {
    return plan.parts + ((row - plan.first_row) * plan.step.heads + head) * plan.max_splits;
}

// By a whole warp. Items are numbered by row, then by split, then by heads.
DEVICE latent_item latent_item_at(const struct latent_plan &plan, const struct segment *segments,
                                  unsigned index) {
    const int own =
        lane_index_anew() < plan.rows ? latent_splits(plan, segments[plan.first_row + lane_index_anew()]) : 0;
    const int end = warp_running_sum(own), place = index / plan.head_blocks;
    const int lane = __popc(__ballot_sync(ALL_LANES, end <= place));
    if (lane == WARP_LANES)
        return {-1};
    const unsigned splits = __shfl_sync(ALL_LANES, own, lane),
                   split = place - __shfl_sync(ALL_LANES, end - own, lane);
    const struct segment &segment = segments[plan.first_row + lane];
    const unsigned skipped = attention_window_start(plan.reach, segment.position) / LATENT_KEYS,
                   tiles = segment.position / LATENT_KEYS + 1 - skipped;
    return {plan.first_row + lane,
            segment.position,
            segment.first_page,
            ((int)index - place * plan.head_blocks) * LATENT_HEADS,
            (int)split,
            (int)(skipped + tiles * split / splits),
            (int)(skipped + tiles * (split + 1) / splits),
            index};
}

// A thread's two elements of the new key and of every query: two that rotate together, or else neighbours.
struct element_pair {
    int at[2]; // those past the head's end are zeros
    float cosine = 1, sine = 0;

    __device__ __forceinline__ element_pair(const struct attention &step, int position) {
        const int size = step.latent.size, pair = (int)thread_index_anew() - (size + 1) / 2;
        at[0] = pair < 0 ? 2 * thread_index_anew() : size + 2 * pair;
        at[1] = at[0] + 1 == size ? ATTENTION_MAX_KEY_SIZE : at[0] + 1;
        if (pair < 0 || 2 * pair >= step.rotary_size)
            return;
        const rotation turn = rotation_of(step, step.rotary_halves ? pair : 2 * pair, position);
        at[0] = size + turn.element, at[1] = size + turn.partner;
        cosine = turn.cosine, sine = turn.sine;
    }

    // `first` is where the first lies.
    __device__ __forceinline__ float2 load(const float *first, int size) const {
        return {at[0] < size ? __ldcg(first) : 0, at[1] < size ? __ldcg(first + (at[1] - at[0])) : 0};
    }

    // Calls action(element, value) for each.
    template <typename Action> __device__ __forceinline__ void rotate(float2 values, Action action) const {
        if (at[0] < ATTENTION_MAX_KEY_SIZE)
            action(at[0], fmaf(values.x, cosine, values.y * sine));
        if (at[1] < ATTENTION_MAX_KEY_SIZE)
            action(at[1], fmaf(values.y, cosine, values.x * -sine));
    }
};

struct latent_block {
    using tile = head_tile<ATTENTION_MAX_KEY_SIZE, LATENT_KEYS>;
    static constexpr int TILES_AHEAD = 2; // on their way to L2, since one buffer's copies leave memory idle

    const struct latent_plan &plan;
    const latent_item &item;
    latent_shared &shared;

    uint2 queries[SCORE_STEPS][HEAD_COLUMNS];
    float sums[VALUE_STEPS][HEAD_COLUMNS][4];
    float largest[2], totals[2]; // of the warp's two heads; the latter of the lane's own keys

    __device__ __forceinline__ cached_heads keys_at(int position) const {
        return attention_cached(&plan.step, attention_page(&plan.step, item.first_page, position),
                                CACHED_KEYS, 0, position);
    }

    __device__ __forceinline__ tile buffer(int index) const {
        return {shared.tiles[(index - item.first_tile) & 1]};
    }

    // Outside what the row sees lies garbage, and even a weight of 0 would make a NaN of some.
    __device__ __forceinline__ void start_load(int index, cached_heads keys) const {
        const int earlier = item.position - index * LATENT_KEYS;
        buffer(index).fetch_any<STEP_THREADS>(keys, attention_cached_size(plan.step.head_size),
                                              earlier + 1 - plan.reach, earlier);
    }

    // By a thread that has no part in loading.
    __device__ __forceinline__ void prefetch(int index) const {
        if (thread_index_anew() != LATENT_KEYS * tile::FETCHING_LANES || index >= item.end_tile)
            return;
        prefetch_heads(keys_at(index * LATENT_KEYS), LATENT_KEYS, attention_cached_size(plan.step.head_size));
    }

    template <bool QUERIES = true, typename Await>
    __device__ __forceinline__ void gather(Await await_input) const {
        const struct attention &step = plan.step;
        const struct latent &latent = step.latent;
        const element_pair pair(step, item.position);
        const bool plain = pair.at[0] < latent.size;
        const int stride = plain ? latent.size : latent.query_stride;
        const float *query = (plain ? step.qkv : latent.rotary_queries - latent.size) + pair.at[0] +
                             (int64_t)(item.row * step.heads + item.first_head) * stride;
        const float2 weights =
            plain && step.key_norm ? pair.load(step.key_norm + pair.at[0], latent.size) : float2{1, 1};
        const float growth = attention_query_growth(&step, item.position);
        await_input();

        const int size = step.head_size, heads = QUERIES ? step.heads - item.first_head : 0;
        const float2 key = pair.load(latent.keys + (int64_t)item.row * latent.key_stride + pair.at[0], size);
        float2 loaded[LATENT_HEADS];
        for_items<LATENT_HEADS>(
            LATENT_HEADS, [&](int i) { loaded[i] = pair.load(query + i * stride, i < heads ? size : 0); });
        pair.rotate({key.x * weights.x, key.y * weights.y},
                    [&](int element, float value) { shared.new_key[element] = value; });
        shared.squares[warp_index_anew()] = lanes_sum(plain ? fmaf(key.x, key.x, key.y * key.y) : 0);
        if (!QUERIES)
            return;
        for_items<LATENT_HEADS>(LATENT_HEADS, [&](int i) {
            pair.rotate(loaded[i], [&](int element, float value) {
                tile{shared.tiles[1]}.at(i, element) = __float2half_rn(value * growth);
            });
        });
    }

    __device__ __forceinline__ void take_queries() {
        const tile staged = {shared.tiles[1]};
        for_items<SCORE_STEPS>(SCORE_STEPS, [&](int i) {
            const int element = (warp_index_anew() % SCORE_SLICES * SCORE_STEPS + i) * 16;
            const uint4 first = staged.fragments<false>(0, element),
                        last = staged.fragments<false>(FRAGMENT_ROWS, element);
            queries[i][0] = {first.x, first.z}, queries[i][1] = {first.y, first.w};
            queries[i][2] = {last.x, last.z};
        });
    }

    // A warp has a block of a quantized key at a time.
    __device__ __forceinline__ void append_key() const {
        const struct attention &step = plan.step;
        float squares = 0;
        for_items<LATENT_WARPS>(LATENT_WARPS, [&](int warp) { squares += shared.squares[warp]; });
        const float factor =
            step.key_norm ? rsqrtf(__fdividef(squares, (float)step.latent.size) + step.norm_epsilon) : 1;
        for (int element = thread_index_anew(); element < ATTENTION_MAX_KEY_SIZE; element += STEP_THREADS)
            shared.stored_key[element] = store_element(
                shared.appended, element, shared.new_key[element] * (element < step.latent.size ? factor : 1),
                item.first_head == 0 && element < attention_cached_size(step.head_size));
    }

    __device__ __forceinline__ void score(tile keys) const {
        const int slice = warp_index_anew() % SCORE_SLICES,
                  first_key = warp_index_anew() / SCORE_SLICES * FRAGMENT_ROWS;
        float scores[HEAD_COLUMNS][4] = {};
        for_items<SCORE_STEPS>(SCORE_STEPS, [&](int i) {
            const uint4 key = keys.fragments<false>(first_key, (slice * SCORE_STEPS + i) * 16);
            for_items<HEAD_COLUMNS>(HEAD_COLUMNS, [&](int column) {
                multiply_fragments(scores[column], key, queries[i][column].x, queries[i][column].y);
            });
        });
        for_items<2 * HEAD_COLUMNS>(2 * HEAD_COLUMNS, [&](int i) {
            const float *pair = &scores[i / 2][i % 2 * 2];
            shared.scores[slice][i / 2 * ROW_LANES + lane_index_anew() % ROW_LANES]
                         [first_key + i % 2 * 8 + lane_index_anew() / ROW_LANES] = {pair[0], pair[1]};
        });
    }

    // The tile starts `earlier` positions before the row, and a lane has one key.
    __device__ __forceinline__ void weigh(int earlier) {
        float scores[2] = {}, decays[2];
        for_items<SCORE_SLICES>(SCORE_SLICES, [&](int slice) {
            const float2 part = shared.scores[slice][warp_index_anew()][lane_index_anew()];
            scores[0] += part.x, scores[1] += part.y;
        });
        const bool seen = (unsigned)(earlier - lane_index_anew()) < (unsigned)plan.reach;
        for_items<2>(2, [&](int i) {
            const float score = seen ? scores[i] * plan.score_scale : -INFINITY;
            const float top = fmaxf(largest[i], lanes_max(score)), weight = power_of_two(score - top);
            decays[i] = power_of_two(largest[i] - top);
            largest[i] = top, totals[i] = fmaf(totals[i], decays[i], weight);
            shared.weights[2 * warp_index_anew() + i][lane_index_anew()] = __float2half_rn(weight);
        });
        shared.decays[warp_index_anew()] = {decays[0], decays[1]};
    }

    // The sums have an element in each row, and a head in each column.
    __device__ __forceinline__ void add(tile values) {
        uint4 weights[HEAD_COLUMNS];
        for_items<HEAD_COLUMNS>(HEAD_COLUMNS, [&](int column) {
            weights[column] = load_fragments<false>(shared_address(
                &shared.weights[8 * column + lane_index_anew() % 8][lane_index_anew() / 8 * 8]));
            const float2 decays = shared.decays[column * ROW_LANES + lane_index_anew() % ROW_LANES];
            for_items<4 * VALUE_STEPS>(
                4 * VALUE_STEPS, [&](int i) { sums[i / 4][column][i % 4] *= i % 2 ? decays.y : decays.x; });
        });
        for_items<2 * VALUE_STEPS>(2 * VALUE_STEPS, [&](int i) {
            const int half = i / VALUE_STEPS, step = i % VALUE_STEPS;
            const uint4 value =
                values.fragments<true>(half * FRAGMENT_ROWS, (warp_index_anew() * VALUE_STEPS + step) * 16);
            for_items<HEAD_COLUMNS>(HEAD_COLUMNS, [&](int column) {
                const uint4 four = weights[column];
                multiply_fragments(sums[step][column], {value.x, value.z, value.y, value.w},
                                   half ? four.z : four.x, half ? four.w : four.y);
            });
        });
    }

    __device__ __forceinline__ void store_parts() const {
        latent_part *parts = latent_parts(plan, item.row, item.first_head) + item.split;
        const int heads = plan.step.heads - item.first_head;
        const int first = warp_index_anew() * VALUE_STEPS * 16 + lane_index_anew() / ROW_LANES,
                  elements = plan.step.latent.size - first;
        for_items<2 * HEAD_COLUMNS>(2 * HEAD_COLUMNS, [&](int i) {
            const int head = i / 2 * 8 + lane_index_anew() % ROW_LANES * 2 + i % 2;
            float *own = parts[head * plan.max_splits].sums + first;
            for_items<2 * VALUE_STEPS>(2 * VALUE_STEPS, [&](int j) {
                if (head < heads && 8 * j < elements)
                    __stcg(own + 8 * j, sums[j / 2][i / 2][j % 2 * 2 + i % 2]);
            });
        });
        for_items<2>(2, [&](int i) {
            const int head = 2 * warp_index_anew() + i;
            const float total = lanes_sum(totals[i]);
            if (head < heads && lane_index_anew() == 0)
                __stcg((float2 *)&parts[head * plan.max_splits].largest, {largest[i], total});
        });
    }

    template <typename Await> __device__ __forceinline__ void run(Await await_input) {
        shared.appended = keys_at(item.position);
        start_load(item.first_tile, keys_at(item.first_tile * LATENT_KEYS));
        for (int ahead = 1; ahead <= TILES_AHEAD; ahead++)
            prefetch(item.first_tile + ahead);
        gather(await_input);
        sync_first(STEP_THREADS);
        take_queries();
        if (item.position / LATENT_KEYS < item.end_tile) {
            append_key();
            sync_first(STEP_THREADS);
        }
        for_items<4 * VALUE_STEPS * HEAD_COLUMNS>(4 * VALUE_STEPS * HEAD_COLUMNS, [&](int i) {
            sums[i / 4 / HEAD_COLUMNS][i / 4 % HEAD_COLUMNS][i % 4] = 0;
        });
        largest[0] = largest[1] = -FLT_MAX, totals[0] = totals[1] = 0;
#pragma unroll 1
        for (int index = item.first_tile; index < item.end_tile; index++) {
            // Pages are looked up before the next copies start, or they would wait behind those.
            const cached_heads next = keys_at(min(index + 1, item.end_tile - 1) * LATENT_KEYS);
            prefetch(index + 1 + TILES_AHEAD);
            await_own_copies<0>();
            if (index == item.position / LATENT_KEYS)
                buffer(index).replace_row(item.position % LATENT_KEYS, (const uint4 *)shared.stored_key);
            sync_first(STEP_THREADS);
            if (index + 1 < item.end_tile)
                start_load(index + 1, next);
            score(buffer(index));
            sync_first(STEP_THREADS);
            weigh(item.position - index * LATENT_KEYS);
            sync_first(STEP_THREADS);
            add(buffer(index));
        }
        store_parts();
    }
};

// For an item of a draft, as in attention_drafts.cuh.
static __device__ __noinline__ void
append_earlier_latents(const struct latent_plan &plan, latent_item earlier, int rows, latent_shared &shared) {
    earlier.first_head = 0;
#pragma unroll 1
    for (; rows > 0; rows--) {
        earlier.row--, earlier.position--;
        const latent_block block = {plan, earlier, shared};
        shared.appended = block.keys_at(earlier.position);
        block.gather<false>([] {});
        sync_first(STEP_THREADS);
        block.append_key();
        sync_first(STEP_THREADS);
    }
}

// The block takes item `first`, and every gridDim.x-th after it. `await_input` is called by all: once, or
// more with drafts.
template <typename Await>
DEVICE void latent_step(const struct latent_plan &plan, const struct segment *segments, unsigned first,
                        latent_shared &shared, Await await_input) {
#pragma unroll 1
    for (unsigned index = first;; index = shared.item.index + gridDim.x) {
        const latent_item item = latent_item_at(plan, segments, index);
        if (item.row < 0 && index < gridDim.x)
            await_input();
        if (item.row < 0)
            return;
        if (index >= gridDim.x)
            sync_first(STEP_THREADS);
        if (const int draft = segments[item.row].draft;
            draft && item.end_tile * LATENT_KEYS > item.position - draft) {
            await_input();
            append_earlier_latents(plan, item, draft, shared);
        }
        shared.item = item;
        latent_block{plan, shared.item, shared}.run([&] {
            if (shared.item.index < gridDim.x)
                await_input();
        });
    }
}

// By a warp: 32 elements of one head. Four groups of lanes take the splits in turn.
DEVICE void merge_latent_parts(const struct latent_plan &plan, int row, int splits, int head,
                               int first_element) {
    constexpr int GROUPS = 4, GROUP_LANES = WARP_LANES / GROUPS, BATCH = 12, GRAIN = 2;
    const int group = lane_index_anew() / GROUP_LANES,
              element = first_element + lane_index_anew() % GROUP_LANES * 4;
    const latent_part *parts = latent_parts(plan, row, head) + group;
    float largest = -FLT_MAX, sums[5] = {}; // the last is the total
    const auto rescale = [&](float top) {
        for_items<5>(5, [&, decay = power_of_two(largest - top)](int j) { sums[j] *= decay; });
        largest = top;
    };
#pragma unroll 1
    for (int left = splits; left > 0; left -= BATCH * GROUPS, parts += BATCH * GROUPS) {
        const int count = (left + GROUPS - 1) / GROUPS;
        float4 values[BATCH] = {};
        float2 softmaxes[BATCH] = {};
        for_items<BATCH, GRAIN>(count, [&](int i) {
            const bool real = i * GROUPS + group < left;
            softmaxes[i] = real ? __ldcg((const float2 *)&parts[i * GROUPS].largest) : float2{-FLT_MAX, 0};
            values[i] = real ? __ldcg((const float4 *)&parts[i * GROUPS].sums[element]) : float4{};
        });
        float top = largest;
        for_items<BATCH, GRAIN>(count, [&](int i) { top = fmaxf(top, softmaxes[i].x); });
        rescale(top);
        for_items<BATCH, GRAIN>(count, [&](int i) {
            const float terms[] = {values[i].x, values[i].y, values[i].z, values[i].w, softmaxes[i].y};
            const float share = power_of_two(softmaxes[i].x - top);
            for_items<5>(5, [&](int j) { sums[j] = fmaf(share, terms[j], sums[j]); });
        });
    }
    float top = largest;
    for (int distance = GROUP_LANES; distance < WARP_LANES; distance *= 2)
        top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, distance));
    rescale(top);
    for (int distance = GROUP_LANES; distance < WARP_LANES; distance *= 2)
        for_items<5>(5, [&](int j) { sums[j] += __shfl_xor_sync(ALL_LANES, sums[j], distance); });
    const float sum = group == 0 ? sums[0] : group == 1 ? sums[1] : group == 2 ? sums[2] : sums[3];
    deliver_element(plan.step, row, head, element + group, sum, {top, sums[4]});
}

// Once every item has ended. Its pieces go to the blocks first, and then to their warps.
DEVICE void latent_merge_step(const struct latent_plan &plan, const struct segment *segments) {
    const unsigned pieces = (plan.step.latent.size + WARP_LANES - 1) / WARP_LANES, heads = plan.step.heads;
#pragma unroll 1
    for (unsigned index = warp_index_anew() * gridDim.x + blockIdx.x; index < plan.rows * heads * pieces;
         index += LATENT_WARPS * gridDim.x) {
        const int row = plan.first_row + index / pieces / heads, splits = latent_splits(plan, segments[row]);
        if (splits)
            merge_latent_parts(plan, row, splits, index / pieces % heads, index % pieces * WARP_LANES);
    }
}
